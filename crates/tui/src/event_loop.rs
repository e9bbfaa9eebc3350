//! Waits for keys, news and signals, and draws when something has changed.

use std::io::{self, IsTerminal};
use std::time::Duration;

use crossterm::event::{Event, EventStream};
use futures_util::StreamExt;
use rustix::process::{Signal, kill_current_process_group};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use crate::app::{App, Errand};
use crate::screen::Frame;
use crate::terminal::{self, Terminal};
use crate::{Error, Exit, Launch, burst, shell};

/// The least time between two frames. A key does not wait for it.
const FRAME: Duration = Duration::from_millis(25);
const TICK: Duration = Duration::from_millis(100);

pub async fn run(launch: Launch) -> Result<Exit, Error> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::NoTerminal);
    }
    let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let caller = launch.caller.clone();
    let mut app = App::new(launch, terminal::size());
    let work = async {
        loop {
            let mut terminal = Terminal::take(&caller.env)?;
            let errand = interact(&mut app, &mut terminal).await?;
            terminal.draw(&app.take_finished(), &Frame::default(), terminal::size())?;
            drop(terminal);
            match errand {
                Errand::Leave(exit) => return *exit,
                Errand::Suspend => kill_current_process_group(Signal::TSTP).map_err(io::Error::from)?,
                Errand::Edit(draft) => app.edited(shell::edit(&draft, &caller).await),
            }
        }
    };
    tokio::select! {
        exit = work => exit,
        _ = terminate.recv() => Ok(Exit::Quit),
        _ = hang_up.recv() => Ok(Exit::Quit),
    }
}

/// Runs until the terminal is needed for something else.
async fn interact(app: &mut App, terminal: &mut Terminal) -> io::Result<Errand> {
    let mut events = EventStream::new();
    let (mut interrupt, mut quit) = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    let (mut drawn, mut due) = (Instant::now(), Some(Instant::now()));
    loop {
        if let Some(errand) = app.errand.take() {
            return Ok(errand);
        }
        if due.is_some_and(|due| due <= Instant::now()) {
            draw(app, terminal)?;
            drawn = Instant::now();
            due = app.is_animated().then_some(drawn + TICK);
        }
        tokio::select! {
            biased;
            event = events.next() => {
                let first = event.ok_or(io::ErrorKind::UnexpectedEof)??;
                let mut inputs = burst::gather(first)?.into_iter().peekable();
                while let Some(input) = inputs.next() {
                    app.input(input, inputs.peek().is_some_and(Event::is_key));
                }
                due = Some(Instant::now());
            }
            _ = interrupt.recv() => app.leave(),
            _ = quit.recv() => app.leave(),
            () = sleep_until(due.unwrap_or(drawn)), if due.is_some() => {}
            () = app.advance() => due = Some(drawn + FRAME),
        }
    }
}

fn draw(app: &mut App, terminal: &mut Terminal) -> io::Result<()> {
    let size = terminal::size();
    app.resize(size);
    match app.pager_view() {
        Some(lines) => terminal.cover(&lines)?,
        None => terminal.draw(&app.take_finished(), &app.frame(), size)?,
    }
    terminal::send(&std::mem::take(&mut app.signals))
}
