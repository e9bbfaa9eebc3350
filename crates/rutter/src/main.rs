//! The binary: arguments and wiring.

mod acp;
mod archive;
mod asking;
mod cli;
mod doctor;
mod eval;
mod failure;
mod fleet;
mod follow;
mod gateway;
mod gc;
mod grant;
mod gui;
mod host;
mod jobs;
mod library;
mod manual;
mod mcp;
mod models;
mod moving;
mod output;
mod profiles;
mod progress;
mod prompt;
mod run;
mod service;
mod sessions;
mod setup;
mod surroundings;
mod token;
mod transcript;
mod trust;
mod tui;
mod undo;
mod upload;
mod vm;
mod wakeups;
mod worker;

use std::process::ExitCode;

use clap::CommandFactory;
use rutter_core::{Direction, Grant};
use rutter_protocol::{Archive, Delete, Fork, Rename, new_input_id};

use crate::cli::{Cli, Command, HostCommand};
use crate::failure::Failure;
use crate::surroundings::{Reach, Surroundings};

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == rutter_sandbox::GUEST_ARG) {
        return rutter_sandbox::guest_main();
    }
    start(Cli::read()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn start(cli: Cli) -> Result<(), Failure> {
    let mut builder = match &cli.command {
        Some(Command::Host(HostCommand::Serve(serve))) => {
            serve.detach();
            tokio::runtime::Builder::new_multi_thread()
        }
        Some(Command::Worker(_) | Command::Gateway(_) | Command::Fleet(_)) => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().map_err(Failure::failed)?;
    let result = runtime.block_on(execute(cli));
    // A thread that is blocked on stdin or a dead disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn execute(cli: Cli) -> Result<(), Failure> {
    let here =
        &Surroundings::find(cli.host.as_deref(), cli.command.as_ref().map_or(Reach::Any, Command::reach))?;
    let Some(command) = cli.command else { return tui::run(cli.tui, here).await };
    match command {
        Command::Run(args) => run::run(args, here).await,
        Command::Resume { session, flags } => run::resume(session, flags, here).await,
        Command::Cancel { session } => sessions::cancel(session, here).await,
        Command::Resolve { session, call, decision } => {
            sessions::resolve(session, call, decision, here).await
        }
        Command::Pending { session, json } => asking::pending(session, json, here).await,
        Command::Approve { session, approval, grant } => {
            asking::decide(session, approval, grant, None, here).await
        }
        Command::Deny { session, approval, note } => {
            asking::decide(session, approval, Grant::Deny, note, here).await
        }
        Command::Answer { session, text } => asking::answer(session, &text, here).await,
        Command::Diff { session } => undo::diff(session, here).await,
        Command::Undo(args) => undo::restore(args, Direction::Undo, here).await,
        Command::Redo(args) => undo::restore(args, Direction::Redo, here).await,
        Command::Fork { session, turn } => output::line(here.call(Fork { session, turn }).await?),
        Command::RestoreGit { session } => undo::restore_git(session, here).await,
        Command::Jobs(args) => jobs::run(args, here).await,
        Command::Trust(args) => trust::run(args, here).await,
        Command::Sessions(args) => library::list(args, here).await,
        Command::Rename { session, title } => here.call(Rename { session, id: new_input_id(), title }).await,
        Command::Archive { session, undo } => {
            here.call(Archive { session, id: new_input_id(), archived: !undo }).await
        }
        Command::Delete { session } => here.call(Delete { session }).await,
        Command::Log { session, json, full } => sessions::log(session, json, full, here).await,
        Command::Request { session, number } => sessions::request(session, number, here).await,
        Command::Verify { session } => sessions::verify(session, here).await,
        Command::Blob { digest } => sessions::blob(digest, here).await,
        Command::Export { session, markdown: true } => sessions::log(session, false, true, here).await,
        Command::Export { session, markdown: false } => archive::export(session, here).await,
        Command::Import { file } => archive::import(&file, here).await,
        Command::Schedule(args) => wakeups::schedule(args, here).await,
        Command::Webhook(args) => wakeups::webhook(args, here).await,
        Command::Push(args) => moving::push(args, here).await,
        Command::Pull(args) => moving::pull(args, here).await,
        Command::Grant(args) => grant::run(args, here).await,
        Command::Worker(args) => worker::run(args, here).await,
        Command::Gateway(args) => gateway::run(args, here).await,
        Command::Fleet(args) => fleet::run(args, here).await,
        Command::Eval(args) => eval::run(args, here).await,
        Command::Man => manual::print(),
        Command::Acp(args) => acp::run(args, here).await,
        Command::Setup(args) => setup::run(args, here).await,
        Command::Models(args) => models::run(args, here).await,
        Command::Mcp(command) => mcp::run(command, here).await,
        Command::Gc(args) => gc::run(args, here).await,
        Command::Gui(args) => gui::run(args, here).await,
        Command::Token(command) => token::run(command, here).await,
        Command::Vm(command) => vm::run(command, here),
        Command::Doctor => doctor::run(here).await,
        Command::Host(HostCommand::Status { json }) => host::status(json, here).await,
        Command::Host(HostCommand::Stop) => host::stop(here).await,
        Command::Host(HostCommand::Serve(args)) => host::serve(args, here).await,
        Command::Host(HostCommand::Service(command)) => service::run(command, here),
        Command::Host(HostCommand::Add(args)) => profiles::add(args, here).await,
        Command::Host(HostCommand::List) => profiles::list(here),
        Command::Host(HostCommand::Remove { name }) => profiles::remove(&name, here),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rutter", &mut script);
            output::bytes(&script)
        }
    }
}
