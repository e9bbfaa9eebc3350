//! Why a browser call failed, in words for the model.

use rutter_sandbox::Refusal;

use super::driver::PATIENCE;
use super::pipe::MAX_MESSAGE_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum BrowserError {
    #[error(
        "Chromium was not found where this session's commands run. The user can install it (on Debian, \
         `apt install chromium-headless-shell`; for a container, in its image), or name it as \
         `[browser] program` in Rutter's config.toml."
    )]
    Missing,
    #[error(
        "Chromium did not start. Where the sandbox allows no Unix sockets (see `rutter doctor`), only \
         chromium-headless-shell can. It said: {0}"
    )]
    Stillborn(String),
    #[error("the browser has ended, and its tabs and cookies are lost. BrowserNavigate starts a new one.")]
    Lost,
    #[error("the tab has crashed. BrowserNavigate opens the page again.")]
    Crashed,
    #[error("the tab has closed.")]
    Closed,
    #[error("the page did not answer in {} seconds. BrowserNavigate replaces its tab.", PATIENCE.as_secs())]
    Stuck,
    #[error("it was cancelled.")]
    Cancelled,
    #[error("no page is open. Open one with BrowserNavigate.")]
    NoPage,
    #[error("there is no tab {0}. BrowserSnapshot lists the tabs.")]
    NoTab(usize),
    #[error(
        "the reference {0:?} is stale or unknown: its element or its page is gone. Nothing was done. Take a \
         BrowserSnapshot, and use a reference from that."
    )]
    Stale(String),
    #[error("nothing was done, because the element {0}.")]
    Unfit(String),
    #[error("cannot open {0}: {1}.")]
    Unopened(String, String),
    #[error(transparent)]
    Denied(#[from] Refusal),
    #[error("the page is too large: it takes over {} MiB to describe.", MAX_MESSAGE_BYTES >> 20)]
    TooBig,
    #[error("Chromium refused: {0}")]
    Refused(String),
    /// What cut an action short, once the page may have seen a part of it.
    #[error("outcome unknown, so check before you repeat it: {0}")]
    Unknown(Box<Self>),
}
