//! `rutter schedule` and `rutter webhook`.

mod times;

use clap::builder::Resettable;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rutter_core::{SessionId, Source, Trigger, WakeupId, text};
use rutter_protocol::{
    AddWakeup, AddedWakeup, Address, ChangeWakeup, Client, GetEndpoint, ListWakeups, WakeupAction,
    WakeupEntry, When, new_input_id,
};

pub use self::times::when;
use crate::cli::{GitFlags, SessionFlags};
use crate::failure::Failure;
use crate::surroundings::Surroundings;
use crate::upload::Upload;
use crate::{grant, output, prompt};

pub const HOST_STOPPED: &str = "schedules and webhooks wait until a Host runs again, which the next rutter \
                                command starts; `rutter host service install` keeps one running";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct ScheduleArgs {
    #[command(subcommand)]
    command: Option<ScheduleCommand>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Subcommand)]
enum ScheduleCommand {
    /// Send a prompt at a time, at an interval or by cron, and print the schedule's id
    Add {
        #[command(flatten)]
        timing: Timing,
        /// The time zone of --cron or --at, such as Europe/Lisbon [default: this machine's]
        #[arg(long, value_name = "ZONE", conflicts_with_all = ["after", "every"])]
        tz: Option<String>,
        #[command(flatten)]
        task: Box<Task>,
    },
    #[command(flatten)]
    Shared(Shared),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct WebhookArgs {
    #[command(subcommand)]
    command: Option<WebhookCommand>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Subcommand)]
enum WebhookCommand {
    /// Send a prompt, with the payload, on each signed call; print the URL and the secret
    Add(Box<Task>),
    /// Print the URL and the secret again
    Show { id: WakeupId },
    #[command(flatten)]
    Shared(Shared),
}

#[derive(clap::Subcommand)]
enum Shared {
    /// List them (the default)
    List(ListArgs),
    /// Remove one; its session stays
    Remove { id: WakeupId },
    /// Keep one from firing
    Pause { id: WakeupId },
    /// Let a paused one fire again
    Resume { id: WakeupId },
}

#[derive(clap::Args)]
struct ListArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Timing {
    /// Once, at a time such as 17:30, "2030-05-01 09:00" or 2030-05-01T09:00Z
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Once, after a while such as 90s, 15m or 2h30m
    #[arg(long = "in", value_name = "DURATION", value_parser = times::duration)]
    after: Option<u64>,
    /// Again and again, the first time one interval from now
    #[arg(long, value_name = "DURATION", value_parser = times::duration)]
    every: Option<u64>,
    /// By minute, hour, day, month and weekday, such as "30 9 * * 1-5"
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
}

#[derive(clap::Args)]
// As `run` has it, --git also conflicts with --continue, which is not here.
#[command(mut_arg("git", |git| git.conflicts_with(Resettable::Reset).conflicts_with_all(["session", "directory"])))]
struct Task {
    /// What each turn is asked. `-` reads it from stdin
    #[arg(required = true)]
    prompt: Vec<String>,
    /// Wake this session, with its own folder, mode and model [default: a new one]
    #[arg(short, long, value_name = "ID")]
    #[arg(conflicts_with_all = ["model", "effort", "mode", "substrate", "graph", "directory"])]
    session: Option<SessionId>,
    #[command(flatten)]
    git: GitFlags,
    #[command(flatten)]
    flags: SessionFlags,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Schedule,
    Webhook,
}

impl Kind {
    fn word(self) -> &'static str {
        if self == Self::Webhook { "webhook" } else { "schedule" }
    }

    async fn all(self, client: &mut Client) -> Result<Vec<WakeupEntry>, Failure> {
        let mut all = client.call(&ListWakeups { session: None }).await?;
        all.retain(|entry| (entry.standing.wakeup.trigger == Trigger::Webhook) == (self == Self::Webhook));
        Ok(all)
    }

    async fn find(self, id: &WakeupId, client: &mut Client) -> Result<WakeupEntry, Failure> {
        let found = self.all(client).await?.into_iter().find(|entry| entry.standing.wakeup.id == *id);
        found.ok_or_else(|| {
            Failure::usage(format!("there is no {0} {id}; `rutter {0}` lists them", self.word()))
        })
    }
}

pub async fn schedule(args: ScheduleArgs, here: &Surroundings) -> Result<(), Failure> {
    match args.command.unwrap_or(ScheduleCommand::Shared(Shared::List(args.list))) {
        ScheduleCommand::Shared(command) => manage(Kind::Schedule, command, here).await,
        ScheduleCommand::Add { timing, tz, task } => {
            let added = add(timing.read(tz)?, *task, here).await?;
            output::line(&added.wakeup)?;
            let due = added.due.map(times::local).unwrap_or_default();
            let (rutter, session) = (&here.rutter, &added.session);
            output::note(format_args!("it first fires on {due}; `{rutter} log {session}` shows its turns"));
            advise(&added, here);
            Ok(())
        }
    }
}

pub async fn webhook(args: WebhookArgs, here: &Surroundings) -> Result<(), Failure> {
    match args.command.unwrap_or(WebhookCommand::Shared(Shared::List(args.list))) {
        WebhookCommand::Shared(command) => manage(Kind::Webhook, command, here).await,
        WebhookCommand::Show { id } => {
            let session = Kind::Webhook.find(&id, &mut here.connect().await?).await?.session;
            show(session, id, here).await
        }
        WebhookCommand::Add(task) => {
            let added = add(When::Webhook, *task, here).await?;
            show(added.session.clone(), added.wakeup.clone(), here).await?;
            output::note("sign each call by Standard Webhooks, or give GitHub the secret and choose JSON");
            advise(&added, here);
            Ok(())
        }
    }
}

impl Timing {
    fn read(self, zone: Option<String>) -> Result<When, Failure> {
        let unknown =
            |name| Failure::usage(format!("there is no time zone {name:.64}; give one like Europe/Lisbon"));
        let zone = match &zone {
            Some(name) => TimeZone::get(name).map_err(|_| unknown(name))?,
            None => TimeZone::system(),
        };
        match self {
            Self { after: Some(ms), .. } => Ok(When::In { ms }),
            Self { every: Some(ms), .. } => Ok(When::Every { ms }),
            Self { cron: Some(expression), .. } => {
                let nameless = || Failure::usage("this machine's time zone has no name; give one with --tz");
                Ok(When::Cron { expression, zone: zone.iana_name().ok_or_else(nameless)?.to_owned() })
            }
            Self { at, .. } => {
                let at = at.and_then(|text| times::instant(&text, &zone, Timestamp::now()));
                let unread = || {
                    Failure::usage(
                        "--at takes a time such as 17:30 or \"2030-05-01 09:00\"; --tz gives its zone",
                    )
                };
                Ok(When::At { at: at.ok_or_else(unread)? })
            }
        }
    }
}

async fn add(when: When, task: Task, here: &Surroundings) -> Result<AddedWakeup, Failure> {
    let Task { prompt, session, git, flags } = task;
    let (id, repository) = (new_input_id(), git.source(here).await?);
    if let Some(Source::Git { url, .. }) = repository.as_ref().filter(|_| git.git_token) {
        if prompt == ["-"] {
            return Err(Failure::usage("--git-token reads stdin, so give the prompt as an argument"));
        }
        grant::ahead(&SessionId::opened_by(&id), url, here).await?;
    }
    let prompt = if prompt == ["-"] { prompt::text(&prompt).await? } else { prompt.join(" ") };
    let caller = here.located(flags.directory.as_deref()).await?;
    let mut client = here.connect().await?;
    let mut options = flags.options(&caller);
    if client.tenant().is_some() && session.is_none() {
        options.workspace = None;
        options.source = match repository {
            None => Some(Upload::of(flags.directory.as_deref(), here)?.source(true).await?),
            repository => repository,
        };
    }
    Ok(client.call(&AddWakeup { session, id, prompt, when, options, caller }).await?)
}

fn advise(added: &AddedWakeup, here: &Surroundings) {
    if !here.address.is_remote() {
        output::note("the Host stays up for it; to outlast a reboot, it needs `rutter host service install`");
    }
    if let Some(warning) = &added.warning {
        output::note(format_args!("warning: {}", text::printable(warning)));
    }
}

async fn show(session: SessionId, wakeup: WakeupId, here: &Surroundings) -> Result<(), Failure> {
    let endpoint = here.call(GetEndpoint { session: session.clone(), wakeup: wakeup.clone() }).await?;
    let url = match &here.address {
        Address::Remote(remote) => remote.url().to_string().replacen("ws", "http", 1) + &endpoint.path,
        Address::Local(_) => endpoint.loopback.unwrap_or(endpoint.path),
    };
    let secret = endpoint.secret;
    output::line(text::printable(&format!(
        "id       {wakeup}\nsession  {session}\nurl      {url}\nsecret   {secret}"
    )))
}

async fn manage(kind: Kind, command: Shared, here: &Surroundings) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    let (wakeup, action) = match command {
        Shared::List(ListArgs { json: true }) => return output::json(&kind.all(&mut client).await?),
        Shared::List(_) => return list(kind, &kind.all(&mut client).await?),
        Shared::Remove { id } => (id, WakeupAction::Remove),
        Shared::Pause { id } => (id, WakeupAction::Pause),
        Shared::Resume { id } => (id, WakeupAction::Resume),
    };
    let session = kind.find(&wakeup, &mut client).await?.session;
    client
        .call(&ChangeWakeup { session: session.clone(), id: new_input_id(), wakeup: wakeup.clone(), action })
        .await?;
    if action == WakeupAction::Resume {
        let all = client.call(&ListWakeups { session: Some(session) }).await?;
        let resumed = all.iter().map(|entry| &entry.standing.wakeup).find(|it| it.id == wakeup);
        if let Some(due) = resumed.and_then(|it| it.due) {
            output::note(format_args!("it next fires on {}", times::local(due)));
        }
    }
    Ok(())
}

fn list(kind: Kind, all: &[WakeupEntry]) -> Result<(), Failure> {
    if all.is_empty() {
        output::note(format_args!("no {0}s; `rutter {0} add --help` shows how to make one", kind.word()));
    }
    for WakeupEntry { session, standing, waiting, obstacle, .. } in all {
        let wakeup = &standing.wakeup;
        let next = wakeup.due.map(|due| format!("next on {}", times::local(due)));
        let state = if standing.paused { Some("paused".to_owned()) } else { next };
        let state = state.map(|state| format!(", {state}")).unwrap_or_default();
        output::line(format_args!("{}  session {session}  {}{state}", wakeup.id, when(&wakeup.trigger)))?;
        let details = [
            Some(text::one_line(&wakeup.prompt, 100)),
            standing.fired_at.map(|at| format!("last fired on {}", times::local(at))),
            standing.failure.as_ref().map(|why| format!("its last turn failed: {why}")),
            (*waiting > 0).then(|| format!("firings that wait for their turn: {waiting}")),
            obstacle.as_ref().map(|why| format!("held up: {why}")),
        ];
        for detail in details.into_iter().flatten() {
            output::line(format_args!("    {}", text::one_line(&detail, 600)))?;
        }
    }
    Ok(())
}

/// Whether anything would be missed with no Host. One too old to have wake-ups has none.
pub async fn any_armed(client: &mut Client) -> bool {
    let listed =
        tokio::time::timeout(std::time::Duration::from_secs(2), client.call(&ListWakeups { session: None }));
    listed.await.is_ok_and(|all| all.is_ok_and(|all| all.iter().any(|entry| !entry.standing.paused)))
}
