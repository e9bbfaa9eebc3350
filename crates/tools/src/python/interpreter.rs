//! Starting the driver, and reading what it answers.

use std::path::Path;

use rutter_core::Env;
use rutter_sandbox::{Command, Pipes};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::bash::unattended;

const DRIVER: &str = include_str!("driver.py");

/// The workspace is left out of the path at first, or a `json.py` in it would be taken for the driver's.
const BOOTSTRAP: &str = "import os, sys; sys.path[:] = filter(None, sys.path); \
    exec(compile(os.environ.pop('RUTTER_DRIVER'), '<rutter>', 'exec'))";

/// It runs in the sandbox, since only there can one tell which Python works.
const FIND_PYTHON: &str = r#"
for venv in "$PWD/.venv" "$PWD/venv" ${VIRTUAL_ENV:+"$VIRTUAL_ENV"}; do
  [ -x "$venv/bin/python" ] && VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH exec "$venv/bin/python" "$@"
done
for python in python3 python; do
  command -v $python >/dev/null && exec $python "$@"
done
echo "There is no Python in .venv, venv, VIRTUAL_ENV or PATH." >&2
exit 127"#;

const SETTINGS: [(&str, &str); 4] = [
    ("RUTTER_DRIVER", DRIVER),
    ("PYTHONIOENCODING", "utf-8:backslashreplace"),
    ("MPLBACKEND", "Agg"),
    // Tables are cut to fit this.
    ("COLUMNS", "200"),
];

const MAX_LINE_BYTES: usize = 16 << 10;
/// The driver's own limits keep within these.
const MAX_IMAGES: usize = 8;
const MAX_IMAGE_BYTES: usize = 12 << 20;

/// An image brings its own Python, and any other place gets the workspace's.
pub fn command(workspace: &Path, env: Env, has_image: bool) -> Command {
    let mut env = unattended(env);
    env.0.extend(SETTINGS.map(|(name, value)| (name.into(), value.into())));
    let (program, first): (_, &[_]) =
        if has_image { ("python3", &[]) } else { ("sh", &["-c", FIND_PYTHON, "sh"]) };
    let arguments = first.iter().chain(&["-c", BOOTSTRAP]).map(|&argument| argument.into()).collect();
    Command { program: program.into(), arguments, directory: workspace.into(), env, terminal: false }
}

pub struct Reply {
    /// The cell raised no exception.
    pub ok: bool,
    pub images: Vec<Vec<u8>>,
}

/// Each method gives `None` if the driver has ended, or makes no sense.
pub struct Replies<'a> {
    pipes: &'a Pipes,
    unread: Vec<u8>,
}

impl<'a> Replies<'a> {
    pub fn new(pipes: &'a Pipes) -> Self {
        Self { pipes, unread: Vec::new() }
    }

    /// Which Python it is. What a start-up script printed before that is passed over.
    pub async fn greeting(&mut self) -> Option<String> {
        loop {
            let line = self.line().await?;
            let greeting = parse::<String>(&line).filter(|it| it.starts_with("Python "));
            if greeting.is_some() {
                return greeting;
            }
        }
    }

    pub async fn reply(&mut self) -> Option<Reply> {
        #[derive(Deserialize)]
        struct Header {
            ok: bool,
            images: Vec<usize>,
        }
        let Header { ok, images: sizes } = parse(&self.line().await?)?;
        if sizes.len() > MAX_IMAGES || sizes.iter().any(|&size| size > MAX_IMAGE_BYTES) {
            return None;
        }
        let mut images = Vec::new();
        for size in sizes {
            while self.unread.len() < size {
                self.unread.extend_from_slice(&self.pipes.read().await?);
            }
            images.push(self.unread.drain(..size).collect());
        }
        Some(Reply { ok, images })
    }

    async fn line(&mut self) -> Option<Vec<u8>> {
        loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(end) => return Some(self.unread.drain(..=end).collect()),
                None if self.unread.len() > MAX_LINE_BYTES => return None,
                None => self.unread.extend_from_slice(&self.pipes.read().await?),
            }
        }
    }
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line).ok()
}
