//! The terminal UI: a client of the protocol, and of nothing else.

mod app;
mod burst;
mod call;
pub mod composer;
mod event_loop;
mod feed;
mod link;
mod pager;
mod past;
mod prompt;
mod proposal;
pub mod render;
mod reply;
mod screen;
mod shell;
mod status;
mod terminal;
mod transcript;
mod turn;

use std::rc::Rc;

pub use event_loop::run;
use futures_util::future::LocalBoxFuture;
use rutter_core::{SessionId, Source, TurnOptions};
use rutter_protocol::{Address, Caller, StateRoot};

type Lines = Vec<ratatui::text::Line<'static>>;

#[derive(Clone, Debug)]
pub struct Launch {
    /// This machine's, which keeps the composer's history.
    pub root: StateRoot,
    pub address: Address,
    pub caller: Caller,
    pub session: Option<SessionId>,
    pub options: TurnOptions,
    /// Sent at once.
    pub prompt: Option<String>,
    /// Set if the Host is a fleet.
    pub fleet: Option<Uploader>,
}

/// Gives a fleet what a new session's workspace is made from. It prints nothing.
#[derive(Clone)]
pub struct Uploader(pub Rc<dyn Fn() -> LocalBoxFuture<'static, Result<Source, String>>>);

impl std::fmt::Debug for Uploader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Uploader")
    }
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one in a run")]
pub enum Exit {
    Quit,
    /// Run the set-up dialogue, and then start again with this.
    Setup(Launch),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the terminal UI needs a terminal; in a script, use `rutter run`")]
    NoTerminal,
    #[error("cannot use the terminal: {0}")]
    Terminal(#[from] std::io::Error),
    #[error(transparent)]
    Host(#[from] rutter_protocol::ClientError),
}
