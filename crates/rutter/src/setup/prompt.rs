//! Questions on a terminal, which is left as it was found however they end.

use std::fmt::Display;
use std::io;
use std::str::FromStr;
use std::time::Duration;

use console::{Term, style};
use dialoguer::theme::ColorfulTheme;
use dialoguer::{FuzzySelect, Input, Password, Select};
use indicatif::ProgressBar;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rutter_core::text::one_line;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure};
use crate::output;

/// A longer list is filtered by typing.
const ROWS: usize = 15;

/// Runs `dialogue`. After Ctrl-C a thread may still be reading the terminal, so the process must end.
pub async fn guarded<T>(dialogue: impl Future<Output = io::Result<Option<T>>>) -> Result<T, Failure> {
    let broken = |cause: io::Error| Failure::failed(format!("cannot use the terminal: {cause}"));
    let modes = tcgetattr(io::stdin()).map_err(|errno| broken(errno.into()))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(broken)?;
    let outcome = tokio::select! {
        outcome = dialogue => outcome,
        _ = interrupt.recv() => Err(io::ErrorKind::Interrupted.into()),
    };
    // These fail only when the terminal is gone. Flushing keeps half a typed key from the shell.
    let _ = tcsetattr(io::stdin(), OptionalActions::Flush, &modes);
    let _ = Term::stderr().show_cursor();
    match outcome {
        Ok(Some(answer)) => Ok(answer),
        Ok(None) => Err(Failure::failed("nothing was saved")),
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {
            output::note("\nCancelled; nothing was saved.");
            Err(Failure::new(Exit::Cancelled, ""))
        }
        Err(cause) => Err(broken(cause)),
    }
}

async fn ask<T: Send + 'static>(
    question: impl FnOnce(&ColorfulTheme) -> dialoguer::Result<T> + Send + 'static,
) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(move || question(&ColorfulTheme::default())).await??)
}

/// The value beside the label that was picked. Escape cancels, like Ctrl-C.
pub async fn pick<T>(prompt: &'static str, options: Vec<(String, T)>) -> io::Result<T> {
    let (labels, values): (Vec<_>, Vec<_>) = options.into_iter().unzip();
    let picked = ask(move |theme| {
        if labels.len() <= ROWS {
            return Select::with_theme(theme).with_prompt(prompt).items(labels).default(0).interact_opt();
        }
        let list = FuzzySelect::with_theme(theme).with_prompt(format!("{prompt} (type to filter)"));
        list.items(labels).default(0).max_length(ROWS).interact_opt()
    });
    let picked = picked.await?.and_then(|index| values.into_iter().nth(index));
    picked.ok_or_else(|| io::ErrorKind::Interrupted.into())
}

pub async fn text(prompt: &'static str, default: Option<String>) -> io::Result<String> {
    let answer = ask(move |theme| {
        let input = Input::<String>::with_theme(theme).with_prompt(prompt);
        default.into_iter().fold(input, Input::default).interact_text()
    });
    Ok(answer.await?.trim().into())
}

/// Asks until the answer parses.
pub async fn parsed<T: FromStr<Err: Display>>(
    prompt: &'static str,
    default: Option<String>,
) -> io::Result<T> {
    loop {
        match text(prompt, default.clone()).await?.parse() {
            Ok(value) => return Ok(value),
            Err(problem) => complain(problem),
        }
    }
}

pub async fn hidden(prompt: String) -> io::Result<String> {
    ask(|theme| Password::with_theme(theme).with_prompt(prompt).allow_empty_password(true).interact()).await
}

pub fn complain(problem: impl Display) {
    output::note(format_args!("{} {}", style("✘").red().for_stderr(), one_line(&problem.to_string(), 600)));
}

/// Shows a spinner for as long as `work` takes.
pub async fn waiting<T>(message: String, work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}
