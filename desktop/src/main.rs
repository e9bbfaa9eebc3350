//! The GUI in a native window. This process talks to the Host, and the page only to this process.

#[cfg_attr(target_os = "macos", path = "banner/macos.rs")]
mod banner;
mod connection;
mod opening;
mod page;
mod relay;
#[cfg_attr(target_os = "macos", expect(dead_code))]
mod screen;
mod system;
mod tools;
mod window;

use std::convert::Infallible;
use std::error::Error;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use lexopt::prelude::*;
use rutter_core::{Env, SessionId};
use rutter_protocol::{Address, StateRoot};

use crate::connection::Dialer;

const USAGE: &str = "Rutter's GUI in a native window

Usage: rutter-desktop [--host URL|PROFILE] [--session ID]

Options:
      --host <URL|PROFILE>  A remote Host, in place of this machine's [env: RUTTER_HOST]
      --session <ID>        Open on this session
  -h, --help                Print help
  -V, --version             Print version";

enum Wish {
    Window { host: Option<String>, session: Option<SessionId> },
    Text(&'static str),
}

fn main() -> ExitCode {
    match parse() {
        Ok(Wish::Text(text)) => {
            writeln!(stdout(), "{text}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        Ok(Wish::Window { host, session }) => {
            let Err(error) = run(host.as_deref(), session.as_ref());
            complain(error);
            ExitCode::FAILURE
        }
        Err(error) => {
            complain(format!("{error}; see `rutter-desktop --help`"));
            ExitCode::from(2)
        }
    }
}

fn complain(error: impl std::fmt::Display) {
    writeln!(stderr(), "rutter-desktop: {error}").ok();
}

fn parse() -> Result<Wish, lexopt::Error> {
    let (mut parser, mut host, mut session) = (lexopt::Parser::from_env(), None, None);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("host") => host = Some(parser.value()?.string()?),
            Long("session") => session = Some(parser.value()?.parse()?),
            Short('h') | Long("help") => return Ok(Wish::Text(USAGE)),
            Short('V') | Long("version") => {
                return Ok(Wish::Text(concat!("rutter-desktop ", env!("CARGO_PKG_VERSION"))));
            }
            other => return Err(other.unexpected()),
        }
    }
    Ok(Wish::Window { host, session })
}

fn run(host: Option<&str>, session: Option<&SessionId>) -> Result<Infallible, Box<dyn Error>> {
    if rutter_gui::ASSETS.is_empty() {
        return Err(format!("it was built without the GUI: {}", rutter_gui::WHY_MISSING).into());
    }
    let env: Env = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let root = StateRoot::locate(&env)?;
    let dialer = Dialer::new(Address::find(&root, host, &env)?, &env)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    // The page would only say that it is not connected, and not why.
    runtime.block_on(dialer.dial())?;
    root.create()?;
    window::run(dialer, runtime, root.path().join("desktop"), &page::address(session))
}
