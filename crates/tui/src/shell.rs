//! The user's own programs: a `!command`, and their editor. Neither runs in the sandbox.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use ratatui::text::{Line, Span};
use rustix::process::{Pid, Signal, kill_process_group};
use rutter_core::text;
use rutter_protocol::Caller;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::Lines;
use crate::render::{self, theme};

pub const SHOWN_LINES: usize = 20;
/// The end of the output that is kept, and that the model is sent.
const KEPT_BYTES: usize = 20_000;
const OPENING: &str = "\n\n<user_command>\n";

#[derive(Default)]
pub struct Run {
    command: String,
    output: Vec<u8>,
    cut: bool,
    /// How it ended, unless it ended well.
    trouble: Option<String>,
}

pub struct Shell {
    pub run: Run,
    child: Child,
    output: Option<pipe::Receiver>,
    interrupted: bool,
}

impl Run {
    fn text(&self) -> String {
        let output = String::from_utf8_lossy(&self.output);
        // A progress bar redraws its line after a carriage return.
        let lines: Vec<_> = output.lines().filter_map(|line| line.rsplit('\r').next()).collect();
        let start = if self.cut { "[earlier output was dropped]\n" } else { "" };
        let end = self.trouble.as_ref().map(|trouble| format!("\n[{trouble}]")).unwrap_or_default();
        text::printable(format!("{start}{}{end}", render::unescaped(&lines.join("\n"))).trim_matches('\n'))
    }

    pub fn lines(&self, rows: usize, width: u16) -> Lines {
        let title = vec![Span::styled("$ ", theme::ACCENT), Span::styled(&self.command, theme::USER)];
        let mut lines = render::wrap(title.into(), width, "  ".into());
        let gutter = || Span::styled("  │ ", theme::DIM);
        let quote = |line: &str| render::wrap(vec![gutter(), line.into()].into(), width, gutter().into());
        let output: Lines = self.text().lines().flat_map(quote).collect();
        let hidden = output.len().saturating_sub(rows);
        let note = Line::styled(format!("  │ … {hidden} more above"), theme::DIM);
        lines.extend((hidden > 0).then(|| render::clip(note, width)));
        lines.extend(output.into_iter().skip(hidden));
        lines
    }

    /// What is added to the next message.
    pub fn attachment(&self) -> String {
        format!("{OPENING}$ {}\n{}\n</user_command>", self.command, self.text())
    }
}

/// A message's own words, and the commands that are attached to it.
pub fn split(message: &str) -> (&str, &str) {
    let attached = message.find(OPENING).filter(|_| message.ends_with("</user_command>"));
    message.split_at(attached.unwrap_or(message.len()))
}

impl Shell {
    pub fn start(command: String, directory: &Path, caller: &Caller) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut shell = Command::new(caller.env.get("SHELL").unwrap_or("/bin/sh"));
        shell.args(["-c", &command]).current_dir(directory).stdin(Stdio::null());
        shell.stdout(writer.try_clone()?).stderr(writer);
        // In a session of its own it has no terminal, so it cannot draw on ours or take our keys.
        // SAFETY: `setsid` is async-signal-safe, and nothing is allocated.
        unsafe { shell.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let output = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        Ok(Self { child: shell.spawn()?, output, run: Run { command, ..Run::default() }, interrupted: false })
    }

    /// Waits for more output, or for the end, and says whether it has ended. Dropping the future loses nothing.
    pub async fn advance(&mut self) -> bool {
        let readable = async { self.output.as_ref()?.readable().await.ok() };
        tokio::select! {
            Some(()) = readable => {
                self.read();
                false
            }
            status = self.child.wait() => {
                self.read();
                self.run.trouble = match status.map(|status| (status.code(), status.signal())) {
                    _ if self.interrupted => Some("interrupted".into()),
                    Ok((Some(0), _)) => None,
                    Ok((Some(code), _)) => Some(format!("exit code {code}")),
                    Ok((None, signal)) => Some(format!("signal {}", signal.unwrap_or_default())),
                    Err(error) => Some(error.to_string()),
                };
                true
            }
        }
    }

    /// The second time, it cannot be ignored.
    pub fn interrupt(&mut self) {
        let again = std::mem::replace(&mut self.interrupted, true);
        self.signal(if again { Signal::KILL } else { Signal::INT });
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(group, signal).ok();
        }
    }

    /// Takes all that the pipe holds.
    fn read(&mut self) {
        let Some(pipe) = &self.output else { return };
        let mut buffer = vec![0; 64 << 10];
        let mut read = || Ok(rustix::io::read(pipe, &mut buffer)?);
        // The end of the command can be noticed before the pipe is known to be readable.
        match pipe.try_io(&mut read).or_else(|_| read()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.output = None,
            Ok(length) => self.run.output.extend(buffer.iter().take(length)),
        }
        let excess = self.run.output.len().saturating_sub(KEPT_BYTES);
        self.run.cut |= self.run.output.drain(..excess).len() > 0;
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.signal(Signal::HUP);
    }
}

/// The draft as the user's editor leaves it.
pub async fn edit(draft: &str, caller: &Caller) -> io::Result<String> {
    let file = tempfile::Builder::new().prefix("rutter-").suffix(".md").tempfile()?;
    std::fs::write(&file, draft)?;
    let editor = caller.env.get("VISUAL").or(caller.env.get("EDITOR")).unwrap_or("vi");
    let script = format!("{editor} \"$1\"");
    let status = Command::new("/bin/sh").args(["-c", &script, "sh"]).arg(file.path()).status().await?;
    if !status.success() {
        return Err(io::Error::other(format!("`{editor}` ended with {status}")));
    }
    Ok(String::from_utf8_lossy(&std::fs::read(&file)?).trim_start_matches('\u{feff}').trim_end().to_owned())
}
