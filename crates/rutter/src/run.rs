//! `rutter run` and `rutter resume`.

use std::io::IsTerminal;
use std::path::Path;

use rutter_core::{GraphUse, Limits, Message, SessionId, Source, TurnOptions};
use rutter_protocol::{
    Caller, Client, ClientError, Code, ExpandCommand, GetState, ListSessions, MAX_HOST_RESTARTS, Method,
    ResumeTurn, StartTurn, Started, new_input_id,
};
use rutter_sandbox::Repository;

use crate::asking::Terminal;
use crate::cli::{GitFlags, RunArgs, SessionFlags, TurnFlags};
use crate::failure::Failure;
use crate::follow::Follower;
use crate::surroundings::Surroundings;
use crate::upload::Upload;
use crate::{grant, output, prompt, setup};

/// How far back `--continue` looks on a fleet.
const RECENT_SESSIONS: u32 = 1000;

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

impl GitFlags {
    pub async fn source(&self, here: &Surroundings) -> Result<Option<Source>, Failure> {
        let Some(url) = &self.git else { return Ok(None) };
        Repository::parse(url).map_err(Failure::usage)?;
        if here.connect().await?.tenant().is_none() {
            return Err(Failure::usage(
                "--git works only on a fleet; name one with --host, or clone it yourself",
            ));
        }
        Ok(Some(Source::Git { url: url.trim().into(), branch: self.branch.clone() }))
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
    let (id, directory) = (new_input_id(), args.flags.kept.directory.as_deref());
    let repository = args.git.source(here).await?;
    let text = match &repository {
        Some(Source::Git { url, .. }) if args.git.git_token => {
            if args.prompt.is_empty() {
                return Err(Failure::usage("--git-token reads stdin, so give the task as an argument"));
            }
            grant::ahead(&SessionId::opened_by(&id), url, here).await?;
            args.prompt.join(" ")
        }
        _ => prompt::text(&args.prompt).await?,
    };
    let mut client = here.connect().await?;
    let session =
        if args.latest { Some(latest(&mut client, &caller, directory).await?) } else { args.session };
    let mut workspace = caller.directory.clone();
    if let Some(session) = session.clone().filter(|_| client.tenant().is_some()) {
        if directory.is_some() && !args.latest {
            return Err(Failure::usage("a session on a fleet keeps its own workspace; leave -C out"));
        }
        workspace = client.call(&GetState { session }).await?.summary.workspace;
    }
    let mut message = Message { text, options: args.flags.options(&caller), ..Message::default() };
    message.compact = message.text.split_whitespace().next() == Some("/compact");
    if !message.compact && message.text.starts_with('/') {
        let request = ExpandCommand { workspace, text: message.text.clone(), caller: caller.clone() };
        message.text = client.call(&request).await?.unwrap_or(message.text);
    }
    for path in &args.images {
        message.images.push(prompt::image(&mut client, path).await?);
    }
    message.options.keep_jobs = Some(args.flags.keep_jobs);
    if client.tenant().is_some() {
        message.options.workspace = None;
        message.options.source = match repository {
            None if session.is_none() => Some(Upload::of(directory, here)?.source(true).await?),
            repository => repository,
        };
    }
    let request = StartTurn { session, id, message, caller };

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

pub async fn latest(
    client: &mut Client,
    caller: &Caller,
    directory: Option<&Path>,
) -> Result<SessionId, Failure> {
    if client.tenant().is_some() {
        return latest_on_fleet(client, directory.unwrap_or(".".as_ref())).await;
    }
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

/// A fleet knows a folder only by its name.
async fn latest_on_fleet(client: &mut Client, directory: &Path) -> Result<SessionId, Failure> {
    let folder = directory.canonicalize().unwrap_or_else(|_| directory.into());
    let recent = ListSessions { limit: Some(RECENT_SESSIONS), hide_tasks: true, ..ListSessions::default() };
    let mut sessions = client.call(&recent).await?.into_iter();
    let found = sessions.find(|listed| listed.summary.workspace.file_name() == folder.file_name());
    let none = || {
        let name = folder.file_name().unwrap_or_default().display();
        Failure::usage(format!(
            "no recent session on the fleet works in a folder named {name}; use --session"
        ))
    };
    let session = found.ok_or_else(none)?.id;
    output::note(format_args!("going on in {session}, with the files that it has on the fleet"));
    Ok(session)
}
