//! Copies a tree, sharing its blocks where the file system can. A hard link would let a task write the original.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rutter_sandbox::{Policy, open_real};

const MAX_NAMES: usize = 1_000_000;
/// Of files whose blocks cannot be shared.
const MAX_BYTES: u64 = 4_000_000_000;
const MAX_IGNORED_BYTES: u64 = 2_000_000_000;

pub(super) struct Copier<'a> {
    pub(super) policy: &'a Policy,
    from: &'a Path,
    to: &'a Path,
    names_left: usize,
    bytes_left: u64,
    shares_blocks: bool,
    pub(super) left_out: Vec<(PathBuf, String)>,
    /// The symlinks that it made.
    pub(super) links: Vec<PathBuf>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(from: &'a Path, to: &'a Path, policy: &'a Policy) -> Self {
        let (names_left, bytes_left) = (MAX_NAMES, MAX_BYTES);
        let (left_out, links) = Default::default();
        Self { policy, from, to, names_left, bytes_left, shares_blocks: false, left_out, links }
    }

    /// What is not ignored must fit. An ignored folder comes whole or not at all: half of one would mislead a build.
    pub(super) fn copy_all(&mut self) -> io::Result<()> {
        let policy = self.policy.clone();
        let Sorted { kept, ignored } = sort(self.from, move |path| policy.can_read(path))?;
        let (from, to) = (self.from, self.to);
        let twin = |path: &Path| to.join(path.strip_prefix(from).unwrap_or(Path::new("")));
        for path in &kept {
            self.entry(path, &twin(path))?;
        }
        let (repositories, ignored): (Vec<_>, Vec<_>) =
            ignored.into_iter().partition(|it| it.ends_with(".git"));
        for path in repositories {
            self.tree(&path, &twin(&path))?;
        }
        self.bytes_left = MAX_IGNORED_BYTES;
        for path in ignored {
            let fits = !self.policy.can_read(&path) || self.fits(&path);
            let copied = if fits { self.tree(&path, &twin(&path)) } else { Err(too_large()) };
            if let Err(error) = copied {
                remove(&twin(&path))?;
                self.left_out.push((path, error.to_string()));
            }
        }
        Ok(())
    }

    fn fits(&self, tree: &Path) -> bool {
        let mut left = (self.names_left, if self.shares_blocks { u64::MAX } else { self.bytes_left });
        below(tree).all(|(_, found)| {
            let rest = left.0.checked_sub(1).zip(left.1.checked_sub(found.len()));
            rest.map(|rest| left = rest).is_some()
        })
    }

    pub(super) fn tree(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let mut unseen = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = unseen.pop() {
            if from.ends_with(".git") {
                super::git::borrow(self, &from, &to)?;
            } else if self.entry(&from, &to)? {
                unseen.extend(entries(&from).map(|entry| (entry.path(), to.join(entry.file_name()))));
            }
        }
        Ok(())
    }

    /// Says whether it made a folder. What has gone meanwhile is skipped, as are sockets, pipes and devices.
    fn entry(&mut self, from: &Path, to: &Path) -> io::Result<bool> {
        self.names_left = self.names_left.checked_sub(1).ok_or_else(too_large)?;
        let copied = from.symlink_metadata().and_then(|found| {
            if !self.policy.can_read(from) {
                self.left_out.push((from.into(), "hidden".into()));
            } else if found.is_dir() {
                return fs::read_dir(from).and_then(|_| fs::create_dir_all(to)).map(|()| true);
            } else if found.is_symlink() {
                symlink(fs::read_link(from)?, to)?;
                self.links.push(to.into());
            } else if found.is_file() {
                // A running command may have put a symlink in the path since it was judged.
                self.file(open_real(from, OFlags::RDONLY)?, to)?;
            }
            Ok(false)
        });
        copied.or_else(|error| {
            match error.kind() {
                ErrorKind::NotFound => {}
                ErrorKind::PermissionDenied => self.left_out.push((from.into(), "unreadable".into())),
                _ => return Err(error),
            }
            Ok(false)
        })
    }

    fn file(&mut self, mut source: File, to: &Path) -> io::Result<()> {
        let found = source.metadata()?;
        let (mut copy, is_shared) = share_blocks(&source, to)?;
        self.shares_blocks = is_shared;
        if !is_shared {
            self.bytes_left = self.bytes_left.checked_sub(found.len()).ok_or_else(too_large)?;
            io::copy(&mut source, &mut copy)?;
        }
        // Build tools go by these times.
        copy.set_modified(found.modified()?)?;
        copy.set_permissions(Permissions::from_mode(found.permissions().mode() & 0o777))
    }
}

/// A new file, and whether it has the content of `source` already.
#[cfg(target_os = "linux")]
fn share_blocks(source: &File, to: &Path) -> io::Result<(File, bool)> {
    let copy = File::create_new(to)?;
    let is_shared = rustix::fs::ioctl_ficlone(&copy, source).is_ok();
    Ok((copy, is_shared))
}

#[cfg(target_os = "macos")]
fn share_blocks(source: &File, to: &Path) -> io::Result<(File, bool)> {
    match rustix::fs::fclonefileat(source, rustix::fs::CWD, to, rustix::fs::CloneFlags::empty()) {
        Ok(()) => Ok((File::open(to)?, true)),
        Err(_) => Ok((File::create_new(to)?, false)),
    }
}

fn too_large() -> io::Error {
    io::Error::other("too large: a copy takes 1,000,000 names, 4 GB of files and 2 GB of ignored files")
}

pub(super) struct Sorted {
    /// Each folder before what it holds.
    pub(super) kept: Vec<PathBuf>,
    /// The outermost paths that are ignored or not admitted, and each `.git`.
    pub(super) ignored: Vec<PathBuf>,
}

pub(super) fn sort(
    root: &Path,
    admits: impl Fn(&Path) -> bool + Send + Sync + 'static,
) -> io::Result<Sorted> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).ignore(false).parents(false).git_global(false).require_git(false);
    walk.filter_entry(move |entry| entry.file_name() != ".git" && admits(entry.path()));
    let (mut kept, mut folders) = (Vec::new(), Vec::new());
    for entry in walk.build().flatten() {
        if kept.len() >= MAX_NAMES {
            return Err(too_large());
        }
        folders.extend(entry.file_type().is_some_and(|kind| kind.is_dir()).then(|| entry.path().to_owned()));
        kept.push(entry.into_path());
    }
    let known: HashSet<_> = kept.iter().collect();
    let all = folders.iter().flat_map(|folder| entries(folder)).map(|entry| entry.path());
    let mut ignored: Vec<_> = all.filter(|path| !known.contains(path)).collect();
    ignored.sort();
    Ok(Sorted { kept, ignored })
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// `tree` and all in it. A folder is listed only after it has been given out.
pub(super) fn below(tree: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let (mut unseen, mut unlisted) = (vec![tree.to_owned()], None::<PathBuf>);
    std::iter::from_fn(move || {
        unseen.extend(unlisted.take().iter().flat_map(|folder| entries(folder)).map(|entry| entry.path()));
        loop {
            let path = unseen.pop()?;
            if let Ok(found) = path.symlink_metadata() {
                unlisted = found.is_dir().then(|| path.clone());
                return Some((path, found));
            }
        }
    })
}

/// Removes whatever is there, also with closed folders such as Go's.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(found) if !found.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            for (folder, _) in below(path).filter(|(_, found)| found.is_dir()) {
                fs::set_permissions(folder, Permissions::from_mode(0o700))?;
            }
            fs::remove_dir_all(path)
        }),
    }
}
