//! How a guest comes to run.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use crate::GUEST_ARG;

#[derive(Clone, Debug)]
pub struct Launcher {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Launcher {
    /// A program that calls [`guest_main`](crate::guest_main). It may print a few lines before that.
    pub fn new(program: PathBuf, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { program, arguments: arguments.into_iter().map(Into::into).collect() }
    }

    pub fn this_binary() -> io::Result<Self> {
        // The link leads to the running image even after an upgrade has replaced the file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        Ok(Self::new(program, [GUEST_ARG]))
    }

    /// The guest gets `presence` as its stderr, the one spare descriptor that needs no `fork` to hand over.
    pub(crate) fn launch(&self, presence: File) -> io::Result<tokio::process::Child> {
        tokio::process::Command::new(&self.program)
            .arg0("rutter")
            .args(&self.arguments)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(presence)
            .spawn()
    }
}
