//! Takes the terminal over, and gives it back however the program ends.

use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use ratatui::text::Line;
use rutter_core::Env;

use crate::screen::{Frame, Screen, Size};

/// Bracketed paste, and keys that tell Shift-Enter from Enter where the terminal has them.
const ENTER: &str = "\x1b[?2004h\x1b[>1u";
const LEAVE: &str = "\x1b[<u\x1b[?2004l\x1b[0m\x1b[?7h\x1b[?25h";
/// The alternate screen, on which the wheel sends arrow keys.
const COVER: &str = "\x1b[?1049h\x1b[?1007h";
const UNCOVER: &str = "\x1b[?1007l\x1b[?1049l\x1b[?25h";

// Static, because the panic hook must restore the terminal before the panic is printed.
static TAKEN: AtomicBool = AtomicBool::new(false);
static COVERED: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    screen: Screen,
}

impl Terminal {
    pub fn take(env: &Env) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        // Of the terminals in common use, only xterm itself and Linux's console cut lines when they narrow.
        let multiplexed = env.get("TMUX").or(env.get("STY")).is_some();
        let cuts = env.get("XTERM_VERSION").is_some() || env.get("TERM") == Some("linux");
        let terminal =
            Self { screen: Screen::new(env.get("NO_COLOR").is_none(), multiplexed || !cuts, size()) };
        enable_raw_mode()?;
        TAKEN.store(true, Ordering::SeqCst);
        send(ENTER)?;
        Ok(terminal)
    }

    pub fn draw(&mut self, finished: &[Line], frame: &Frame, size: Size) -> io::Result<()> {
        let uncover = if COVERED.swap(false, Ordering::SeqCst) { UNCOVER } else { "" };
        send(&(uncover.to_owned() + &self.screen.update(finished, frame, size)))
    }

    pub fn cover(&mut self, lines: &[Line]) -> io::Result<()> {
        let cover = if COVERED.swap(true, Ordering::SeqCst) { "" } else { COVER };
        send(&(cover.to_owned() + &self.screen.cover(lines)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // After a panic, its message lies where the live area was.
        if TAKEN.load(Ordering::SeqCst) {
            self.draw(&[], &Frame::default(), size()).ok();
        }
        restore();
    }
}

fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let uncover = if COVERED.swap(false, Ordering::SeqCst) { UNCOVER } else { "" };
        send(&format!("{uncover}{LEAVE}")).ok();
        disable_raw_mode().ok();
    }
}

pub fn size() -> Size {
    let known =
        rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    known.map_or(Size { columns: 80, rows: 24 }, |size| Size {
        columns: size.ws_col.into(),
        rows: size.ws_row.into(),
    })
}

/// In one write: the standard library's stdout would split it at its last newline.
pub fn send(text: &str) -> io::Result<()> {
    struct Unbuffered;
    impl Write for Unbuffered {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(rustix::io::write(io::stdout(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    Unbuffered.write_all(text.as_bytes())
}
