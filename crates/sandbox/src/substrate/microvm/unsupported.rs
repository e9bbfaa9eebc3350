//! On a system other than Linux.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{VmError, VmSources};
use crate::launcher::Launched;
use crate::{Launcher, Policy};

pub fn build_vm(_: &Path, _: VmSources, _: &dyn Fn(&str)) -> Result<PathBuf, VmError> {
    Err(VmError::Unsupported)
}

pub(crate) fn check(_: &Policy) -> io::Result<()> {
    Err(VmError::Unsupported.into())
}

pub(crate) async fn launch(_: &Launcher, _: &Policy, _: File) -> io::Result<Launched> {
    Err(VmError::Unsupported.into())
}

pub(crate) fn boot() -> io::Result<()> {
    Ok(())
}

pub(crate) fn hits() -> Option<[u64; 2]> {
    None
}
