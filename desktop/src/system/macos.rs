//! Through the programs that come with macOS.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::{COPIED, NOTIFIED, OPENED, clipboard_text};
use crate::tools::{Action, Outcome};

/// The texts are its arguments, and so never part of it.
const NOTIFY: &str =
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";

pub fn perform(action: Action, done: impl FnOnce(Outcome) + Send + 'static) {
    std::thread::spawn(move || done(act(action)));
}

fn act(action: Action) -> Outcome {
    match action {
        Action::Notify { title, body } => {
            run("osascript", &["-e", NOTIFY, "--", &title, &body], "").map(|_| NOTIFIED.into())
        }
        Action::ReadClipboard => clipboard_text(&run("pbpaste", &["-Prefer", "txt"], "")?),
        Action::WriteClipboard(text) => run::<&str>("pbcopy", &[], &text).map(|_| COPIED.into()),
        Action::OpenUrl(address) => run("open", &[address.url().as_str()], "").map(|_| OPENED.into()),
        Action::OpenFile(document) => {
            let viewer = match document.media_type() {
                "text/plain" => "com.apple.TextEdit",
                "text/html" | "image/svg+xml" => "com.apple.Safari",
                "audio/mpeg" | "video/mp4" => "com.apple.QuickTimePlayerX",
                _ => "com.apple.Preview",
            };
            run("open", &["-b".as_ref(), viewer.as_ref(), document.path()], "").map(|_| OPENED.into())
        }
    }
}

fn run<A: AsRef<OsStr>>(program: &str, arguments: &[A], input: &str) -> Outcome {
    let finish = || {
        let mut command = Command::new(format!("/usr/bin/{program}"));
        command.args(arguments).env("LC_ALL", "en_US.UTF-8");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input.as_bytes()))?;
        let output = child.wait_with_output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    finish().map_err(|error| format!("{program} failed: {error}"))
}
