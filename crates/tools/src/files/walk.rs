//! The files that Glob and Grep look at, and their findings in an order that no thread decides.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use globset::{GlobBuilder, GlobSet};
use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use rutter_sandbox::{Policy, is_real};
use serde_json::Value;

use super::calls::Found;
use super::error::{FileError, invalid};
use super::excerpt;
use super::target::{self, Target};
use crate::exec::MAX_DATA_BYTES;
use crate::{Context, ToolError};

/// The most that a search returns, without its notes.
const MAX_FINDINGS_BYTES: usize = 32_000;
const NOTES_BYTES: usize = 200;
const MAX_GLOB_BYTES: usize = 1_000;

pub(super) struct Scope {
    /// The path that the model gave.
    base: Target,
    /// Where the walk starts: the base, and then the folders that the glob spells out.
    root: Target,
    filter: Option<Filter>,
}

struct Filter {
    /// The glob as a plain path, since `app/[id].tsx` may be meant as one.
    spelled: String,
    glob: GlobSet,
    excludes: bool,
    /// How far below the root a match can lie.
    depth: Option<usize>,
}

impl Scope {
    pub fn new(path: Option<&str>, glob: Option<&str>, context: &Context) -> Result<Self, ToolError> {
        let base = Target::resolve_to_read(path.filter(|path| !path.is_empty()).unwrap_or("."), context)?;
        let Some(glob) = glob.filter(|glob| !glob.is_empty()) else {
            return Ok(Self { root: base.clone(), base, filter: None });
        };
        if glob.len() > MAX_GLOB_BYTES {
            return Err(invalid(format_args!("a glob has at most {MAX_GLOB_BYTES} bytes")));
        }
        let (glob, excludes) = glob.strip_prefix('!').map_or((glob, false), |rest| (rest, true));
        let glob = if glob.ends_with('/') { format!("{glob}**") } else { glob.into() };
        let glob = if glob.contains('/') { glob } else { format!("**/{glob}") };
        let plain = glob.split(['*', '?', '[', '{', '\\']).next().filter(|_| !excludes).unwrap_or_default();
        let (folders, rest) = glob.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));

        let compiled = GlobBuilder::new(rest).literal_separator(true).build();
        let filter = Filter {
            spelled: rest.trim_start_matches("**/").into(),
            glob: compiled.and_then(|glob| GlobSet::new([glob])).map_err(invalid)?,
            excludes,
            depth: (!excludes && !rest.contains("**")).then(|| rest.split('/').count()),
        };
        Ok(Self { root: root_of(&base, folders, context)?, base, filter: Some(filter) })
    }

    /// What must be readable. Below it, whatever is hidden is passed over.
    pub fn start(&self) -> &Target {
        self.lone_file().unwrap_or(&self.root)
    }

    /// The path that the model gave, if it is no folder.
    pub fn lone_file(&self) -> Option<&Target> {
        Some(&self.base).filter(|base| !base.path().is_dir())
    }

    /// Shows every entry but folders to a visitor, one for each thread, which says if it could read it.
    /// Gives a note on what could not be read, which is usually empty.
    pub fn walk<V>(&self, context: &Context, visitor: impl Fn() -> V) -> Result<String, ToolError>
    where
        V: FnMut(&DirEntry, String) -> bool + Send,
    {
        let root = self.root.path();
        if !self.base.path().exists() {
            return Err(FileError::Missing.about(&self.base.name));
        }
        if !root.exists() {
            return Ok(String::new());
        }
        if let Some(folder) = root.ancestors().find(|folder| rules_would_block(folder)) {
            return Err(FileError::UnreadableRules.about(&folder.join(".gitignore").to_string_lossy()));
        }
        let unreadable = Arc::new(AtomicUsize::new(0));
        self.walker(context.policy.clone(), unreadable.clone()).build_parallel().run(|| {
            let (mut visit, unreadable) = (visitor(), &unreadable);
            Box::new(move |entry| {
                let readable = entry.is_ok_and(|entry| {
                    let name = || {
                        let in_temp = context.policy.name_of(entry.path());
                        target::shown(in_temp.as_deref().unwrap_or(entry.path()), &context.workspace)
                    };
                    !self.wants(&entry) || visit(&entry, name())
                });
                if !readable {
                    unreadable.fetch_add(1, Ordering::Relaxed);
                }
                if context.cancel.is_cancelled() { WalkState::Quit } else { WalkState::Continue }
            })
        });
        match unreadable.load(Ordering::Relaxed) {
            _ if context.cancel.is_cancelled() => Err(FileError::Cancelled.about(&self.base.name)),
            0 => Ok(String::new()),
            count => Ok(format!("\n[Files or folders that are hidden or could not be read: {count}.]")),
        }
    }

    fn walker(&self, policy: Arc<Policy>, unreadable: Arc<AtomicUsize>) -> WalkBuilder {
        let root = self.root.path();
        // Requiring git where there is git keeps the rules of folders above the repository out.
        let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
        let mut walker = WalkBuilder::new(root);
        walker.hidden(false).ignore(false).git_global(false).require_git(in_repository);
        walker.max_depth(self.filter.as_ref().and_then(|filter| filter.depth));
        walker.filter_entry(move |entry| {
            // The walker lists by name, so a job could swap a folder for a link to another tenant's.
            let has_strayed = policy.is_for_tenant() && !is_real(entry.path());
            if has_strayed
                || !policy.can_read(entry.path())
                || (is_folder(entry) && rules_would_block(entry.path()))
            {
                unreadable.fetch_add(1, Ordering::Relaxed);
                return false;
            }
            entry.file_name() != ".git"
        });
        walker
    }

    fn wants(&self, entry: &DirEntry) -> bool {
        let passes = |filter: &Filter| {
            let relative = match entry.path().strip_prefix(self.root.path()) {
                Ok(relative) if entry.depth() > 0 => relative,
                _ => Path::new(entry.file_name()),
            };
            (filter.glob.is_match(relative) || relative.ends_with(&filter.spelled)) != filter.excludes
        };
        !is_folder(entry) && self.filter.as_ref().is_none_or(passes)
    }
}

fn root_of(base: &Target, folders: &str, context: &Context) -> Result<Target, ToolError> {
    if folders.is_empty() {
        return Ok(base.clone());
    }
    let from_workspace = Target::resolve_to_read(folders, context)?;
    if folders.starts_with('/') || folders.starts_with("~/") {
        return Ok(from_workspace);
    }
    // Models often repeat the path in the glob: `src` with `src/**/*.rs`.
    let from_base = Target::resolve_to_read(&format!("{}/{folders}", base.real), context)?;
    let repeats = !from_base.path().exists() && from_workspace.path().starts_with(base.path());
    Ok(if repeats { from_workspace } else { from_base })
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

/// The walker opens each .gitignore itself, and would wait for ever on a FIFO.
fn rules_would_block(folder: &Path) -> bool {
    folder.join(".gitignore").metadata().is_ok_and(|rules| !rules.is_file() && !rules.is_dir())
}

/// The lines found for each path. Only the paths that sort first, and fill a result, are kept.
/// For a script, each line is one JSON value.
pub(super) struct Findings {
    kept: Mutex<Kept>,
    pub room: usize,
}

#[derive(Default)]
struct Kept {
    lines: BTreeMap<String, String>,
    bytes: usize,
}

impl Findings {
    pub fn new(context: &Context) -> Self {
        let shown = MAX_FINDINGS_BYTES.min(context.room.saturating_sub(NOTES_BYTES));
        Self { kept: Mutex::default(), room: if context.is_nested() { MAX_DATA_BYTES } else { shown } }
    }

    /// All the findings as an array, or else an error.
    pub fn for_script(&self, scope: &Scope, note: &str) -> Result<Found, ToolError> {
        let (lines, true) = self.text() else {
            return Err(FileError::TooMuchData("Narrow the pattern or path.").about(&scope.base.name));
        };
        let items: Vec<Value> = lines.lines().flat_map(serde_json::from_str).collect();
        let text = format!("{}.{note}", excerpt::count(items.len(), "result"));
        Ok(Found { text, data: Some(items.into()), ..Found::default() })
    }

    /// Whether nothing found for `path` could change the result.
    pub fn is_past(&self, path: &str) -> bool {
        let kept = self.kept.lock();
        kept.bytes > self.room && kept.lines.last_key_value().is_some_and(|(last, _)| path > last.as_str())
    }

    /// Each of the `lines` ends in a newline.
    pub fn add(&self, path: String, lines: &str) {
        let Kept { lines: kept, bytes } = &mut *self.kept.lock();
        *bytes += lines.len();
        kept.entry(path).or_default().push_str(lines);
        while let Some(last) = kept.last_entry()
            && *bytes - last.get().len() > self.room
        {
            *bytes -= last.remove().len();
        }
    }

    /// The lines that fit in a result, and whether those are all.
    pub fn text(&self) -> (String, bool) {
        let mut text: String = self.kept.lock().lines.values().map(String::as_str).collect();
        let complete = text.len() <= self.room;
        text.truncate(rutter_core::text::head(&text, self.room).rfind('\n').unwrap_or(0));
        (text, complete)
    }
}
