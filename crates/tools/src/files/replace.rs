//! Putting new content on disk so that a crash or a full disk loses nothing.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, XattrFlags, renameat, unlinkat};
use rustix::io::Errno;
use rutter_core::Digest;
use rutter_sandbox::{make_folders, open_folder};

use super::error::FileError;
use super::open::{self, Opened};

/// Linux's limit on an attribute, and on the list of their names.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// Gives `path` the content `new`, if it still has the content `before` (`None`: if it is still absent).
pub(super) fn replace(path: &Path, before: Option<Digest>, new: &[u8]) -> Result<(), FileError> {
    let Some(current) = open::to_read(path)? else {
        return if before.is_none() { create(path, new) } else { Err(FileError::Changed) };
    };
    if unchanged(&current, before)? == new {
        return Ok(());
    }
    if current.metadata.nlink() == 1 {
        match swap(path, new, Some(&current)) {
            Ok(()) => return sync_folder_of(path),
            Err(error) if !forbids_swap(&error) => return Err(FileError::Unwritten(error)),
            Err(_) => {}
        }
    }
    let current = open::to_rewrite(path)?.ok_or(FileError::Changed)?;
    rewrite(&current.file, &unchanged(&current, before)?, new)
}

fn unchanged(current: &Opened, before: Option<Digest>) -> Result<Vec<u8>, FileError> {
    let bytes = current.content()?;
    if before == Some(Digest::of(&bytes)) { Ok(bytes) } else { Err(FileError::Changed) }
}

/// The folder is closed to us, the owner or an attribute cannot be kept, or the file is a mount point.
fn forbids_swap(error: &io::Error) -> bool {
    let causes =
        [Errno::ACCESS, Errno::PERM, Errno::ROFS, Errno::INVAL, Errno::NOTSUP, Errno::RANGE, Errno::BUSY];
    Errno::from_io_error(error).is_some_and(|errno| causes.contains(&errno))
}

fn create(path: &Path, new: &[u8]) -> Result<(), FileError> {
    let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    let folders = missing.first().map_or(Ok(()), |deepest| Ok(make_folders(deepest)?));
    if let Err(error) = folders.and_then(|()| swap(path, new, None)) {
        for (parent, name) in missing.iter().filter_map(|folder| folder.parent().zip(folder.file_name())) {
            // It stays if another call has put a file in it.
            let _ = open_folder(parent).and_then(|parent| unlinkat(parent, name, AtFlags::REMOVEDIR));
        }
        return Err(FileError::Unwritten(error));
    }
    [path].into_iter().chain(missing).try_for_each(sync_folder_of)
}

/// Where the new content of `path` is put together. It is always the same, so crashes leave no pile.
pub(super) fn staging_path(path: &Path) -> PathBuf {
    let name = Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!(".rutter-{name:.16}.tmp"))
}

/// Removes what a crash during a change of the file at this real path left beside it.
pub fn remove_staged(path: &str) -> io::Result<()> {
    let staging = staging_path(Path::new(path));
    let (parent, name) = staging.parent().zip(staging.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok(unlinkat(open_folder(parent)?, name, AtFlags::empty())?)
}

fn swap(path: &Path, new: &[u8], old: Option<&Opened>) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    // Every step starts from the open folder, which a command cannot swap for a symlink.
    let (folder, staging) = (open_folder(parent)?, staging_path(path));
    let staging = staging.file_name().unwrap_or_default();
    // The old file may be private, so its successor is until it has the same mode.
    let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut file = match open::new_file(&folder, staging, mode) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            unlinkat(&folder, staging, AtFlags::empty())?;
            open::new_file(&folder, staging, mode)?
        }
        created => created?,
    };
    let swapped = file
        .write_all(new)
        .and_then(|()| old.map_or(Ok(()), |old| inherit(&file, old)))
        .and_then(|()| file.sync_all())
        .and_then(|()| Ok(renameat(&folder, staging, &folder, name)?));
    if swapped.is_err() {
        let _ = unlinkat(&folder, staging, AtFlags::empty());
    }
    swapped
}

/// The mode comes last, because a write or a change of owner clears the set-id bits.
fn inherit(file: &File, old: &Opened) -> io::Result<()> {
    let (fresh, owner, group) = (file.metadata()?, old.metadata.uid(), old.metadata.gid());
    if (fresh.uid(), fresh.gid()) != (owner, group) {
        fchown(file, Some(owner), Some(group))?;
    }
    let (wanted, given) = (xattrs(&old.file)?, xattrs(file)?);
    // A new file takes the folder's default ACL, which the old one may not have had.
    for (name, _) in given.iter().filter(|(name, _)| wanted.iter().all(|(kept, _)| kept != name)) {
        rustix::fs::fremovexattr(file, name.as_slice())?;
    }
    for (name, value) in wanted.iter().filter(|xattr| !given.contains(xattr)) {
        rustix::fs::fsetxattr(file, name.as_slice(), value, XattrFlags::empty())?;
    }
    file.set_permissions(old.metadata.permissions())
}

fn xattrs(file: &File) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut names = vec![0; MAX_XATTR_BYTES];
    match rustix::fs::flistxattr(file, names.as_mut_slice()) {
        Err(Errno::NOTSUP) => names.clear(),
        length => names.truncate(length?),
    }
    let read = |name: &[u8]| {
        let mut value = vec![0; MAX_XATTR_BYTES];
        let length = rustix::fs::fgetxattr(file, name, value.as_mut_slice())?;
        value.truncate(length);
        Ok((name.to_vec(), value))
    };
    names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}

fn sync_folder_of(path: &Path) -> Result<(), FileError> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match open::folder(path.parent().unwrap_or(path)).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and some folders can be written but not opened.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        synced => synced.map_err(FileError::Unsure),
    }
}

/// Writes in place. Growth goes first, so that a full disk shows before any old byte is lost.
fn rewrite(file: &File, old: &[u8], new: &[u8]) -> Result<(), FileError> {
    let finish = |start: &[u8], length: usize| {
        file.write_all_at(start, 0)?;
        file.set_len(length as u64)?;
        file.sync_all()
    };
    let (start, growth) = new.split_at(old.len().min(new.len()));
    let (error, to_restore) = match file.write_all_at(growth, old.len() as u64) {
        Err(error) => (error, &[][..]),
        Ok(()) => match finish(start, new.len()) {
            Ok(()) => return Ok(()),
            Err(error) => (error, old),
        },
    };
    match finish(to_restore, old.len()) {
        Ok(()) => Err(FileError::Unwritten(error)),
        Err(_) => Err(FileError::Unsure(error)),
    }
}
