//! Digesting, copying and removing whole folders.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rutter_core::Digest;
use walkdir::WalkDir;

use crate::Error;

/// Runs slow file work where it delays no other attempt's clock.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::infrastructure)?
}

/// Of names, contents and the right to execute. It refuses a link that leads out, since what lies there would be
/// neither digested nor hidden. Those in `workspace/` are the subject's to follow.
pub(crate) fn digest(top: &Path) -> Result<Digest, Error> {
    let mut digest = Digest::of(b"");
    for entry in WalkDir::new(top).sort_by_file_name() {
        let entry = entry.map_err(Error::unreadable(top))?;
        let (path, kind) = (entry.path(), entry.file_type());
        let name = path.strip_prefix(top).unwrap_or(path);
        let refuse = |what| Err(Error::Mistake(format!("{} is {what}", path.display())));
        let content = if kind.is_file() {
            file_digest(path)
        } else if kind.is_dir() {
            Ok(Digest::of(b"folder"))
        } else if !kind.is_symlink() {
            return refuse("not a file, a folder or a link; remove it");
        } else if (name.starts_with("workspace") && entry.depth() > 1)
            || path.canonicalize().is_ok_and(|real| real.starts_with(top))
        {
            fs::read_link(path).map(|target| Digest::of(target.as_os_str().as_encoded_bytes()))
        } else {
            return refuse("a link that leads out of its task; put a copy there");
        };
        let content = content.map_err(Error::unreadable(path))?;
        digest = digest.chain(name.as_os_str().as_encoded_bytes()).chain(&content.0);
    }
    Ok(digest)
}

fn file_digest(path: &Path) -> io::Result<Digest> {
    let (mut file, mut piece) = (File::open(path)?, Vec::new());
    let mut digest = Digest::of(&[u8::from(is_executable(path))]);
    while file.by_ref().take(1 << 20).read_to_end(&mut piece)? > 0 {
        digest = digest.chain(&piece);
        piece.clear();
    }
    Ok(digest)
}

/// When anything in the folder last changed, in seconds and nanoseconds.
pub(crate) async fn last_change(top: &Path) -> Result<Option<(i64, i64)>, Error> {
    let entries = WalkDir::new(top);
    blocking(move || {
        let found = entries.into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        Ok(found.map(|found| (found.ctime(), found.ctime_nsec())).max())
    })
    .await
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o100 != 0)
}

/// Copies what `from` holds into the folder `to`. Links stay links.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    fs::create_dir_all(to).map_err(Error::unwritable(to))?;
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry.map_err(Error::unreadable(from))?;
        let (path, kind) = (entry.path(), entry.file_type());
        let twin = to.join(path.strip_prefix(from).map_err(Error::infrastructure)?);
        let copied = if kind.is_dir() {
            fs::create_dir(&twin)
        } else if kind.is_symlink() {
            fs::read_link(path).and_then(|target| symlink(target, &twin))
        } else {
            fs::copy(path, &twin).map(drop)
        };
        copied.map_err(Error::unwritable(&twin))?;
    }
    Ok(())
}

pub(crate) fn open_to_owner(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Also removes folders that a subject has closed. What it cannot remove is left for the next time.
pub(crate) fn remove(top: &Path) {
    if fs::remove_dir_all(top).is_ok() {
        return;
    }
    let mut unseen = vec![top.to_owned()];
    while let Some(folder) = unseen.pop() {
        open_to_owner(&folder).ok();
        let entries = folder.read_dir().into_iter().flatten().flatten();
        unseen
            .extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    fs::remove_dir_all(top).ok();
}
