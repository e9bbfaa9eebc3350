//! Paths that a running command may change under the Host's hands.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

const MAX_LINKS: u32 = 40;
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Opens a real path. A symlink anywhere in it gives `ELOOP`, so what is opened is what was judged by name.
/// It never waits for a FIFO's other end.
pub fn open_real(path: &Path, flags: OFlags) -> Result<File, Errno> {
    #[cfg(target_os = "linux")]
    let opened = {
        let patient =
            if flags.contains(OFlags::PATH) { flags } else { flags | OFlags::NONBLOCK | OFlags::NOCTTY };
        let resolve = rustix::fs::ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(rustix::fs::CWD, path, patient | OFlags::CLOEXEC, Mode::empty(), resolve)
    };
    #[cfg(target_os = "macos")]
    let opened = {
        let nowhere = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY.cast_unsigned());
        rustix::fs::open(
            path,
            flags | nowhere | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    opened.map(File::from)
}

/// A real folder, as the start of `*at` calls.
pub fn open_folder(path: &Path) -> Result<File, Errno> {
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(target_os = "macos")]
    let access = OFlags::RDONLY;
    open_real(path, access | OFlags::DIRECTORY)
}

/// Whether there is something at this path, with no symlink on the way to it.
pub fn is_real(path: &Path) -> bool {
    let look = |(parent, name)| rustix::fs::statat(open_folder(parent)?, name, AtFlags::SYMLINK_NOFOLLOW);
    path.parent().zip(path.file_name()).is_some_and(|place| look(place).is_ok())
}

/// Makes the folders that are missing from a real path, through no symlink.
pub fn make_folders(path: &Path) -> Result<(), Errno> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| open_folder(it).err() == Some(Errno::NOENT)).collect();
    for (parent, name) in missing.iter().rev().filter_map(|folder| folder.parent().zip(folder.file_name())) {
        match rustix::fs::mkdirat(open_folder(parent)?, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => {}
            failed => return failed,
        }
    }
    Ok(())
}

/// Opens for reading whatever `path` leads to. Few paths hold a symlink, so that is not looked for first.
pub(crate) fn open_resolved(path: &Path) -> io::Result<File> {
    match open_real(path, OFlags::RDONLY) {
        Err(Errno::LOOP) => Ok(open_real(&fs::canonicalize(path)?, OFlags::RDONLY)?),
        opened => Ok(opened?),
    }
}

/// The text of a regular file of at most 1 MiB.
pub(crate) fn small_text(path: &Path) -> Option<String> {
    let file = open_resolved(path).ok()?;
    let found = file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_TEXT_BYTES)?;
    let mut bytes = Vec::with_capacity(found.len() as usize + 1);
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Like [`fs::canonicalize`], but it goes on through names that do not exist yet.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    if is_its_own_real_path(path) {
        return Ok(path.components().collect());
    }
    match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => real_path_in(path, &|_| None),
        found => found,
    }
}

/// One system call, where resolving takes one for each name. Only on Linux does resolving never respell a name.
fn is_its_own_real_path(path: &Path) -> bool {
    cfg!(target_os = "linux")
        && path.is_absolute()
        && !path.components().any(|part| part == Component::ParentDir)
        && matches!(open_folder(path), Ok(_) | Err(Errno::NOENT))
}

/// The real path of `path` in a view where `locate` has moved some folders.
pub fn real_path_in(path: &Path, locate: &dyn Fn(&Path) -> Option<PathBuf>) -> io::Result<PathBuf> {
    let name = follow(path, locate, &mut 0)?;
    let real = locate(&name).unwrap_or(name);
    // Where letter case is ignored, this gives the spelling that is on disk.
    let spelled = real.ancestors().find_map(|start| Some((fs::canonicalize(start).ok()?, start)));
    let Some((spelled, start)) = spelled else { return Ok(real) };
    Ok(spelled.components().chain(real.components().skip(start.components().count())).collect())
}

fn follow(path: &Path, locate: &dyn Fn(&Path) -> Option<PathBuf>, links: &mut u32) -> io::Result<PathBuf> {
    let mut name = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            name.pop();
            continue;
        }
        let next = name.join(part);
        name = match fs::read_link(locate(&next).as_ref().unwrap_or(&next)) {
            Ok(_) if *links >= MAX_LINKS => return Err(Errno::LOOP.into()),
            Ok(destination) => {
                *links += 1;
                follow(&name.join(destination), locate, links)?
            }
            Err(_) => next,
        };
    }
    Ok(name)
}
