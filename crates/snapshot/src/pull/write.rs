//! Writes a pull. Cut off anywhere, it leaves a folder in which the same pull finds only what is left to do.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rutter_store::Blobs;
use tokio::task::spawn_blocking;

use super::{Pull, is_folder};
use crate::commits::RESCUED;
use crate::index::{Index, Item};
use crate::listing::{Contents, Listing, Part};
use crate::objects::open_folder;
use crate::scan::in_any_git;
use crate::tree::split;
use crate::{Entry, Error, Snapshots, unpack};

const DRAFT: &str = ".rutter-pull.tmp";

impl Pull {
    /// How many files and links it writes or removes, outside `.git`.
    pub fn changes(&self) -> usize {
        self.steps.iter().filter(|(path, part)| !in_any_git(path) && !is_folder(part.as_ref())).count()
    }
}

impl Snapshots {
    /// When it returns, the changes are on the disk. It writes nothing if there is a conflict.
    pub async fn write_pull(&self, pull: Pull) -> Result<(), Error> {
        let (Pull { conflicts, steps, folder, seen, .. }, store) = (pull, self.store.clone());
        if let Some(conflict) = conflicts.into_iter().next() {
            return Err(Error::at(&folder)(io::Error::other(conflict)));
        }
        spawn_blocking(move || {
            match seen {
                Some(mut seen) => change(&folder, &mut seen, Vec::from_iter(steps), &*store)?,
                None => {
                    let mut listing = Listing::default();
                    listing.parts.extend(steps.into_iter().filter_map(|(path, part)| Some((path, part?))));
                    unpack::make(&listing, &*store, &folder)?;
                }
            }
            #[cfg(target_os = "linux")]
            File::open(&folder).and_then(|top| Ok(fs::syncfs(top)?)).map_err(Error::at(&folder))?;
            #[cfg(not(target_os = "linux"))]
            fs::sync();
            Ok(())
        })
        .await?
    }
}

fn change(
    top: &Path,
    seen: &mut Index,
    mut steps: Vec<(Vec<u8>, Option<Part>)>,
    store: &dyn Blobs,
) -> Result<(), Error> {
    let real = |path: &[u8]| top.join(OsStr::from_bytes(path));
    for (path, part) in steps.iter().rev() {
        let Some(item) = seen.item(path) else { continue };
        let was_folder = matches!(item.child.entry, Entry::Folder { .. });
        if part.is_none() || was_folder != is_folder(part.as_ref()) {
            remove(top, path, item).map_err(Error::at(&real(path)))?;
            seen.set(path, None);
        }
    }
    // Objects come before whatever names them, and the ref that keeps a commit before the one that leaves it.
    let holds = |path: &[u8], part: &[u8]| path.windows(part.len()).any(|it| it == part);
    let names_objects = |path: &[u8]| in_any_git(path) && !holds(path, b"/objects/") && !holds(path, RESCUED);
    steps.sort_by_key(|(path, part)| (!is_folder(part.as_ref())).then(|| names_objects(path)));
    let mut contents = Contents::of(store, steps.iter().filter_map(|(_, part)| part.as_ref()));
    for (path, part) in &steps {
        let Some(part) = part else { continue };
        let (real, (folder, name), old) = (real(path), split(path), seen.item(path));
        let folder = open_folder(top, folder).map_err(Error::at(&real))?;
        fs::unlinkat(&folder, DRAFT, AtFlags::empty()).ok();
        match &part.entry {
            Entry::Folder { mode } => {
                fs::mkdirat(&folder, name, Mode::from_raw_mode(*mode as _) | Mode::RWXU)
                    .map_err(Error::at(&real))?;
                continue;
            }
            Entry::Symlink { target } => fs::symlinkat(target, &folder, DRAFT).map_err(Error::at(&real))?,
            Entry::File { mode, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file =
                    File::from(fs::openat(&folder, DRAFT, flags, Mode::RUSR).map_err(Error::at(&real))?);
                contents.write(part, &mut file, &real)?;
                file.set_permissions(Permissions::from_mode(*mode)).map_err(Error::at(&real))?;
                if old.is_some() {
                    file.sync_data().map_err(Error::at(&real))?;
                }
            }
            Entry::NotKept(_) | Entry::Moved(_) => continue,
        }
        if let Err(error) = check_unchanged(&real, old.as_deref()) {
            fs::unlinkat(&folder, DRAFT, AtFlags::empty()).ok();
            return Err(Error::at(&real)(error));
        }
        fs::renameat(&folder, DRAFT, &folder, name).map_err(Error::at(&real))?;
    }
    Ok(())
}

/// A folder that holds anything stays.
fn remove(top: &Path, path: &[u8], seen: &Item) -> io::Result<()> {
    let (folder, name) = split(path);
    let folder = open_folder(top, folder)?;
    if let Entry::Folder { .. } = seen.child.entry {
        return match fs::unlinkat(&folder, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            removed => Ok(removed?),
        };
    }
    check_unchanged(&top.join(OsStr::from_bytes(path)), Some(seen))?;
    Ok(fs::unlinkat(&folder, name, AtFlags::empty())?)
}

fn check_unchanged(real: &Path, seen: Option<&Item>) -> io::Result<()> {
    let is_unchanged = match (real.symlink_metadata(), seen) {
        (Ok(now), Some(seen)) => seen.stamp.map_or(now.is_symlink(), |stamp| stamp.has_content_of(&now)),
        (now, _) => now.is_err(),
    };
    let why = "it was changed during the pull, or another name differs from it only in letter case";
    is_unchanged.then_some(()).ok_or_else(|| io::Error::other(why))
}
