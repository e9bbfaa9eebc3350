//! The Host's own log: two files of bounded size.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use rutter_protocol::private_file;

const MAX_FILE_BYTES: u64 = 1 << 20;

struct LogFile {
    path: PathBuf,
    file: File,
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() >= MAX_FILE_BYTES {
            std::fs::rename(&self.path, self.path.with_extension("log.1")).ok();
            self.file = private_file(&self.path)?;
        }
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends this process's tracing and panics to `path`.
pub(crate) fn install(path: PathBuf) -> io::Result<()> {
    let file = Mutex::new(LogFile { file: private_file(&path)?, path });
    tracing_subscriber::fmt().with_writer(file).with_target(false).try_init().map_err(io::Error::other)?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_lines_in_two_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("host.log");
        let mut log = LogFile { file: private_file(&path).unwrap(), path: path.clone() };
        for n in 0..5000 {
            log.write_all(format!("{n:01023}\n").as_bytes()).unwrap();
        }
        let sizes: Vec<_> =
            folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert!(sizes.len() == 2 && sizes.iter().all(|size| *size <= MAX_FILE_BYTES), "{sizes:?}");
        assert!(std::fs::read_to_string(path).unwrap().ends_with("4999\n"));
    }
}
