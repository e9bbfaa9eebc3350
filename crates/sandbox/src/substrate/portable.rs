//! This binary with its dynamic loader and libraries, which together run on a root that has another libc.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::GUEST_ARG;

const PROGRAM: &str = "rutter";

pub(crate) struct Portable {
    /// Each file's name in the guest's one folder, and its real path here.
    pub files: Vec<(OsString, PathBuf)>,
    /// A static binary has none.
    loader: Option<OsString>,
}

impl Portable {
    pub fn this_binary() -> io::Result<Self> {
        if cfg!(not(target_os = "linux")) {
            return Err(io::Error::other("it needs Rutter to run on Linux; start the Host there"));
        }
        let (program, running) = (std::env::current_exe()?, Path::new("/proc/self/exe").metadata()?);
        if !program.metadata().is_ok_and(|found| found.ino() == running.ino()) {
            return Err(io::Error::other("rutter was replaced while it ran; run `rutter host stop`"));
        }
        let mut portable = Self { files: vec![(PROGRAM.into(), program)], loader: None };
        for (path, is_loader) in loaded() {
            let Some(name) = path.file_name().filter(|_| path.is_absolute()) else { continue };
            portable.files.push((name.into(), path.canonicalize()?));
            if is_loader {
                portable.loader = Some(name.into());
            }
        }
        Ok(portable)
    }

    /// The program and arguments that start a guest whose files are in `folder`.
    pub fn command(&self, folder: &Path) -> Vec<OsString> {
        let loader = self.loader.iter();
        let loader =
            loader.flat_map(|name| [folder.join(name).into(), "--library-path".into(), folder.into()]);
        loader.chain([folder.join(PROGRAM).into(), GUEST_ARG.into()]).collect()
    }
}

/// The shared objects of this process, by the names that they were asked for, and whether each is the loader.
#[cfg(target_os = "linux")]
fn loaded() -> Vec<(PathBuf, bool)> {
    use std::ffi::{CStr, OsStr, c_int, c_void};
    use std::os::unix::ffi::OsStrExt;

    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the system passes a valid record, and `list` is the vector below.
        unsafe {
            let (info, list) = (&*info, &mut *list.cast::<Vec<(PathBuf, bool)>>());
            if !info.dlpi_name.is_null() {
                let name = OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes());
                list.push((name.into(), info.dlpi_addr == libc::getauxval(libc::AT_BASE)));
            }
        }
        0
    }
    let mut list: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    // The first is the program itself.
    list.into_iter().skip(1).collect()
}

#[cfg(not(target_os = "linux"))]
fn loaded() -> Vec<(PathBuf, bool)> {
    Vec::new()
}
