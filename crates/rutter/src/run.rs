//! `rutter run` and `rutter resume`.

use std::io::IsTerminal;

use rutter_core::{GraphUse, Limits, Message, SessionId, TurnOptions};
use rutter_protocol::{
    Caller, Client, ClientError, Code, ExpandCommand, ListSessions, Method, ResumeTurn, StartTurn, Started,
    new_input_id,
};

use crate::asking::Terminal;
use crate::cli::{RunArgs, SessionFlags, TurnFlags};
use crate::failure::Failure;
use crate::follow::{Follower, MAX_HOST_RESTARTS};
use crate::surroundings::Surroundings;
use crate::{prompt, setup};

impl SessionFlags {
    pub fn options(&self, caller: &Caller) -> TurnOptions {
        TurnOptions {
            workspace: self.directory.is_some().then(|| caller.directory.clone()),
            mode: self.mode,
            substrate: self.substrate,
            model: self.model.clone(),
            effort: self.effort,
            graph: self.graph.then_some(GraphUse::Visible),
            ..TurnOptions::default()
        }
    }
}

impl TurnFlags {
    fn options(&self, caller: &Caller) -> TurnOptions {
        TurnOptions {
            ask: Some(self.ask || (!self.no_ask && Terminal::find().is_some())),
            keep_jobs: self.keep_jobs.then_some(true),
            limits: Limits { max_steps: self.max_steps, timeout_ms: self.timeout_ms },
            ..self.kept.options(caller)
        }
    }
}

pub async fn run(args: RunArgs, here: &Surroundings) -> Result<(), Failure> {
    let caller = here.located(args.flags.kept.directory.as_deref()).await?;
    let text = prompt::text(&args.prompt).await?;
    let mut client = here.connect().await?;
    let mut message = Message { text, options: args.flags.options(&caller), ..Message::default() };
    message.compact = message.text.split_whitespace().next() == Some("/compact");
    if !message.compact && message.text.starts_with('/') {
        let request = ExpandCommand {
            workspace: caller.directory.clone(),
            text: message.text.clone(),
            caller: caller.clone(),
        };
        message.text = client.call(&request).await?.unwrap_or(message.text);
    }
    for path in &args.images {
        message.images.push(prompt::image(&mut client, path).await?);
    }
    message.options.keep_jobs = Some(args.flags.keep_jobs);
    let session = if args.latest { Some(latest(&mut client, &caller).await?) } else { args.session };
    let request = StartTurn { session, id: new_input_id(), message, caller };

    let (started, restarts) = start(&mut client, &request, here).await?;
    Follower::new(here, client, started, request.caller, args.flags.json, restarts)?.finish().await
}

pub async fn resume(session: SessionId, flags: TurnFlags, here: &Surroundings) -> Result<(), Failure> {
    let caller = here.located(flags.kept.directory.as_deref()).await?;
    let mut client = here.connect().await?;
    let request = ResumeTurn { session, options: flags.options(&caller), caller };
    let (started, restarts) = start(&mut client, &request, here).await?;
    Follower::new(here, client, started, request.caller, flags.json, restarts)?.finish().await
}

/// Sends a request that is harmless to repeat. Also returns how many Hosts died over it.
async fn start(
    client: &mut Client,
    request: &impl Method<Reply = Started>,
    here: &Surroundings,
) -> Result<(Started, u32), Failure> {
    let has_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let (mut restarts, mut may_set_up) = (0, has_terminal && !here.address.is_remote());
    loop {
        match client.call(request).await {
            Err(ClientError::Refused(refusal)) if refusal.code == Code::NO_MODEL && may_set_up => {
                may_set_up = false;
                setup::run(setup::Args::default(), here).await?;
            }
            Err(ClientError::Disconnected) if restarts < MAX_HOST_RESTARTS => {
                restarts += 1;
                *client = here.address.reconnect().await?;
            }
            started => return Ok((started?, restarts)),
        }
    }
}

pub async fn latest(client: &mut Client, caller: &Caller) -> Result<SessionId, Failure> {
    let found = client
        .call(&ListSessions {
            workspace: Some(caller.directory.clone()),
            limit: Some(1),
            hide_tasks: true,
            ..ListSessions::default()
        })
        .await?;
    let none = || {
        Failure::usage(format!(
            "{} has no session to continue; leave --continue out",
            caller.directory.display()
        ))
    };
    found.into_iter().next().map(|listed| listed.id).ok_or_else(none)
}
