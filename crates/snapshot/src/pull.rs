//! Brings into a folder what has changed between two images. It never writes over work that was done there.

mod git;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_core::Digest;
use rutter_store::Blobs;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::index::{GIT, Index};
use crate::listing::Part;
use crate::objects::{Batch, open_file};
use crate::plan::ancestors;
use crate::tracker::{Kind, Tracker};
use crate::tree::{join, split};
use crate::{Entry, Error, Hidden, Merged, Reason, Snapshots, merge, quoted};

/// No more of a file is read to compare or merge it.
const MAX_READ_BYTES: u64 = rutter_core::git_index::MAX_BYTES;

type Parts = BTreeMap<Vec<u8>, Part>;

/// Where a pull writes.
#[derive(Clone)]
pub struct Destination {
    /// A real path. If it is missing or empty, it gets the whole workspace.
    pub folder: PathBuf,
    /// What an upload of it leaves out.
    pub hidden: Hidden,
    /// Whether other programs run a path later, outside any sandbox.
    pub runs_later: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
}

/// What a pull would do.
#[derive(Default)]
pub struct Pull {
    /// With any of these, it cannot be written.
    pub conflicts: Vec<String>,
    /// Changes that are not brought back.
    pub held: Vec<String>,
    /// What a new folder gets that other programs run.
    pub runs_later: Vec<String>,
    /// New refs, to the commits that branches leave.
    pub kept: Vec<String>,
    /// `None` removes.
    steps: BTreeMap<Vec<u8>, Option<Part>>,
    folder: PathBuf,
    /// The folder as it was seen. `None`: it is new.
    seen: Option<Index>,
}

struct Planner<'a> {
    store: Arc<dyn Blobs>,
    place: &'a Destination,
    is_new: bool,
    base: &'a Parts,
    ours: &'a Parts,
    theirs: &'a Parts,
    pull: Pull,
}

impl Snapshots {
    /// `base` is the image that the folder and `theirs` both come from. It writes nothing.
    pub async fn plan_pull(
        &self,
        base: Option<Digest>,
        theirs: Digest,
        place: Destination,
    ) -> Result<Pull, Error> {
        let is_new = !place.folder.exists()
            || place.folder.read_dir().map_err(Error::at(&place.folder))?.next().is_none();
        let theirs = self.listing(theirs).await?.parts;
        let base = match base.filter(|_| !is_new) {
            Some(base) => Some(self.listing(base).await?.parts),
            None => None,
        };
        let (store, state_root) = (self.store.clone(), self.state_root.clone());
        spawn_blocking(move || {
            let seen = (!is_new).then(|| look_at(&place, state_root, store.clone())).transpose()?;
            let mut ours = seen.as_ref().map(parts_of).unwrap_or_default();
            // In a subfolder of a repository, a `.git` from elsewhere would take that one's place.
            if !is_new && (place.hidden)(&place.folder.join(OsStr::from_bytes(GIT))) {
                ours.insert(GIT.to_vec(), Entry::NotKept(Reason::Ignored).into());
            }
            if !is_new && !resembles(&ours, base.as_ref().unwrap_or(&theirs)) {
                return Err(Error::Unrelated(place.folder));
            }
            let (base, pull) = (&base.unwrap_or_default(), Pull::default());
            let mut planner =
                Planner { store, place: &place, is_new, base, ours: &ours, theirs: &theirs, pull };
            planner.plan()?;
            Ok(Pull { folder: place.folder.clone(), seen, ..planner.pull })
        })
        .await?
    }
}

fn look_at(place: &Destination, state_root: PathBuf, store: Arc<dyn Blobs>) -> Result<Index, Error> {
    let mut tracker = Tracker::new(place.folder.clone(), state_root, Kind::Export);
    (tracker.hidden, tracker.out_of_watches) = (Some(place.hidden.clone()), true);
    tracker.refresh(None, Batch::discarding(store), &CancellationToken::new())?;
    Ok(tracker.index)
}

fn parts_of(index: &Index) -> Parts {
    let items = index.0.iter().flat_map(|(folder, it)| it.items.iter().map(move |item| (folder, item)));
    items.map(|(folder, ((_, name), item))| (join(folder, name), item.child.entry.clone().into())).collect()
}

/// Whether the folder has at least half of the names at the top of an image. In any other, all that it lacks would
/// pass for deleted.
fn resembles(ours: &Parts, image: &Parts) -> bool {
    let names =
        image.iter().filter(|(path, part)| !path.contains(&b'/') && *path != GIT && !is_unknown(part));
    let (present, absent): (Vec<_>, Vec<_>) = names.partition(|(path, _)| ours.contains_key(*path));
    present.len() >= absent.len()
}

fn is_unknown(part: &Part) -> bool {
    matches!(part.entry, Entry::NotKept(_))
}

fn is_folder(part: Option<&Part>) -> bool {
    matches!(part, Some(Part { entry: Entry::Folder { .. }, .. }))
}

fn same(a: Option<&Part>, b: Option<&Part>) -> bool {
    a.map(|part| &part.entry) == b.map(|part| &part.entry) || is_folder(a) && is_folder(b)
}

/// What was left out that `path` is, or lies in.
fn left_out<'p>(parts: &Parts, path: &'p [u8]) -> Option<&'p [u8]> {
    ancestors(path).chain([path]).find(|path| parts.get(*path).is_some_and(is_unknown))
}

/// What lies in a folder, at any depth.
fn below<'a>(parts: &'a Parts, folder: &[u8]) -> impl Iterator<Item = (&'a Vec<u8>, &'a Part)> + use<'a> {
    // `0` follows `/`.
    parts.range([folder, b"/"].concat()..[folder, b"0"].concat())
}

impl<'a> Planner<'a> {
    fn sides(&self, path: &[u8]) -> [Option<&'a Part>; 3] {
        [self.base, self.ours, self.theirs].map(|parts| parts.get(path).filter(|part| !is_unknown(part)))
    }

    fn plan(&mut self) -> Result<(), Error> {
        let (mut of_git, mut named) = (Vec::new(), BTreeSet::new());
        for path in BTreeSet::from_iter(self.base.keys().chain(self.theirs.keys())) {
            let [base, ours, theirs] = self.sides(path);
            if same(base, theirs) || same(ours, theirs) || left_out(self.theirs, path).is_some() {
                continue;
            }
            if let Some(outermost) = left_out(self.ours, path) {
                if named.insert(outermost) {
                    self.pull.held.push(quoted(outermost));
                }
            } else if path.split(|byte| *byte == b'/').any(|name| name.eq_ignore_ascii_case(GIT)) {
                of_git.push(path.as_slice());
            } else if !self.withholds(path, theirs) {
                self.lay(path)?;
            }
        }
        self.plan_git(&of_git)?;
        self.make_room();
        Ok(())
    }

    fn withholds(&mut self, path: &[u8], theirs: Option<&Part>) -> bool {
        // As a link, `.vscode` could lead to files that are guarded by no name of their own.
        let is_link = matches!(theirs, Some(Part { entry: Entry::Symlink { .. }, .. }));
        let real = self.place.folder.join(OsStr::from_bytes(path));
        if is_folder(theirs)
            || !(is_link && split(path).1.starts_with(b".") || (self.place.runs_later)(&real))
        {
            return false;
        }
        // A new folder is like a clone: it would be broken without them.
        if self.is_new {
            self.pull.runs_later.push(quoted(path))
        } else {
            self.hold(path)
        }
        !self.is_new
    }

    fn hold(&mut self, path: &[u8]) {
        if !is_folder(self.theirs.get(path).or(self.base.get(path))) {
            self.pull.held.push(quoted(path));
        }
    }

    fn conflict(&mut self, path: &[u8], why: &str) {
        self.pull.conflicts.push(format!("{} ({why})", quoted(path)));
    }

    fn take_theirs(&mut self, path: &[u8]) {
        self.pull.steps.insert(path.to_vec(), self.theirs.get(path).cloned());
    }

    /// For a path that has changed there, and is otherwise here.
    fn lay(&mut self, path: &[u8]) -> Result<(), Error> {
        match self.sides(path) {
            [base, ours, _] if same(base, ours) => self.take_theirs(path),
            [Some(base), Some(ours), Some(theirs)] => match self.merged(path, [base, ours, theirs])? {
                Some(merged) if merged.entry == ours.entry => {}
                Some(merged) => _ = self.pull.steps.insert(path.to_vec(), Some(merged)),
                None => self.conflict(path, "changed on both sides"),
            },
            [_, None, _] => self.conflict(path, "deleted here, and changed there"),
            [_, _, None] => self.conflict(path, "changed here, and deleted there"),
            [None, ..] => self.conflict(path, "added on both sides"),
        }
        Ok(())
    }

    fn merged(&self, path: &[u8], [base, ours, theirs]: [&Part; 3]) -> Result<Option<Part>, Error> {
        let (Entry::File { mode: old, .. }, Entry::File { mode: here, .. }, Entry::File { mode: there, .. }) =
            (&base.entry, &ours.entry, &theirs.entry)
        else {
            return Ok(None);
        };
        if base.chunks.len() > 1 || theirs.chunks.len() > 1 {
            return Ok(None);
        }
        let [base, ours, theirs] = self.texts(path)?;
        let Merged::Clean(bytes) = merge(&base, &ours, &theirs) else { return Ok(None) };
        Ok(Some(Part::file(if there == old { *here } else { *there }, bytes)))
    }

    /// A file's content on each side. What is no file is empty.
    fn texts(&self, path: &[u8]) -> Result<[Vec<u8>; 3], Error> {
        let real = self.place.folder.join(OsStr::from_bytes(path));
        let ([base, ours, theirs], mut here) = (self.sides(path), Vec::new());
        if let Some(Part { entry: Entry::File { .. }, .. }) = ours {
            let file = open_file(&self.place.folder, path).map_err(Error::at(&real))?;
            file.take(MAX_READ_BYTES + 1).read_to_end(&mut here).map_err(Error::at(&real))?;
        }
        let check = |bytes: &[u8]| {
            let fits = bytes.len() as u64 <= MAX_READ_BYTES;
            fits.then_some(()).ok_or_else(|| Error::at(&real)(std::io::ErrorKind::FileTooLarge))
        };
        let stored = |part: Option<&Part>| {
            let mut bytes = Vec::new();
            for chunk in part.iter().flat_map(|part| &part.chunks) {
                bytes.extend(Handle::current().block_on(self.store.get(*chunk))?);
                check(&bytes)?;
            }
            Ok::<_, Error>(bytes)
        };
        check(&here)?;
        Ok([stored(base)?, here, stored(theirs)?])
    }

    /// Sees that what is written has folders above it, and takes the place of no folder that must stay.
    fn make_room(&mut self) {
        let written = self.pull.steps.iter().filter(|(_, part)| part.is_some());
        for path in Vec::from_iter(written.map(|(path, _)| path.clone())) {
            for folder in ancestors(&path) {
                let planned = self.pull.steps.get(folder).map(Option::as_ref);
                match planned.unwrap_or(self.ours.get(folder)) {
                    None => {
                        _ = self
                            .pull
                            .steps
                            .insert(folder.to_vec(), Some(Entry::Folder { mode: 0o755 }.into()))
                    }
                    part if is_folder(part) => {}
                    Some(_) => self.conflict(&path, "it needs a folder where a file or link is"),
                }
            }
            let goes = |(inner, _): (&Vec<u8>, _)| self.pull.steps.get(inner) == Some(&None);
            if !is_folder(self.pull.steps.get(&path).and_then(Option::as_ref))
                && !below(self.ours, &path).all(goes)
            {
                self.conflict(&path, "a folder with files here, and no folder there");
            }
        }
    }
}
