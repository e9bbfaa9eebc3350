//! Notifications, the clipboard and viewers, as each system provides them.

#[cfg(not(target_os = "macos"))]
mod linux;
// It needs only the standard library, so every build checks it.
#[cfg_attr(not(target_os = "macos"), expect(dead_code))]
mod macos;

use std::time::{Duration, Instant};

#[cfg(not(target_os = "macos"))]
use linux::perform;
#[cfg(target_os = "macos")]
use macos::perform;

use crate::tools::{Action, Outcome};

const NOTIFICATION_GAP: Duration = Duration::from_secs(2);
const MAX_CLIPBOARD_BYTES: usize = 1 << 20;
const NOTIFIED: &str = "The notification was sent.";
const COPIED: &str = "The text is on the clipboard.";
const OPENED: &str = "It was handed to the user's viewer.";

/// It belongs to the main thread.
#[derive(Default)]
pub struct System {
    notified: Option<Instant>,
}

impl System {
    /// Starts the action, and does not wait for it.
    pub fn perform(&mut self, action: Action, done: impl FnOnce(Outcome) + Send + 'static) {
        // Nobody approves a notification, so a script could flood the screen with them.
        if let Action::Notify { .. } = action {
            if self.notified.is_some_and(|last| last.elapsed() < NOTIFICATION_GAP) {
                let gap = NOTIFICATION_GAP.as_secs();
                return done(Err(format!("not sent: notifications must be {gap} s apart")));
            }
            self.notified = Some(Instant::now());
        }
        perform(action, done);
    }
}

fn clipboard_text(text: &str) -> Outcome {
    match text.len() {
        0 => Err("the clipboard holds no text".into()),
        1..=MAX_CLIPBOARD_BYTES => Ok(text.into()),
        _ => Err(format!("the clipboard holds over {MAX_CLIPBOARD_BYTES} bytes")),
    }
}
