//! The command line.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
use rutter_core::text::UnknownWord;
use rutter_core::{CallId, Decision, Digest, Effort, Grant, Mode, Seq, SessionId, Substrate};

use crate::surroundings::Reach;
use crate::{gui, host, jobs, library, mcp, models, profiles, service, setup, token, trust, tui, undo};

/// A local-first agent workspace. Every step is logged before it happens.
///
/// With no command, it opens the terminal UI.
#[derive(Parser)]
#[command(name = "rutter", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub tui: tui::Args,
    /// Use this Host: a saved name, a URL, or `local` [env: RUTTER_HOST]
    #[arg(long, global = true, value_name = "NAME|URL", display_order = 100)]
    pub host: Option<String>,
}

impl Cli {
    /// Only `--host` may come before a command. The other flags there are the terminal UI's.
    pub fn read() -> Self {
        let mut parser = Self::command();
        let matches = parser.get_matches_mut();
        let stray = parser.get_arguments().find(|arg| {
            let id = arg.get_id();
            id != "host"
                && matches.ids().any(|given| given == id)
                && matches.value_source(id.as_str()) == Some(ValueSource::CommandLine)
        });
        if let Some((flag, command)) = stray.map(ToString::to_string).zip(matches.subcommand_name()) {
            parser
                .error(ErrorKind::ArgumentConflict, format!("'{flag}' cannot come before '{command}'"))
                .exit();
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one turn and print the answer
    Run(RunArgs),
    /// Continue an interrupted turn
    Resume {
        session: SessionId,
        #[command(flatten)]
        flags: TurnFlags,
    },
    /// Cancel a session's turn
    Cancel { session: SessionId },
    /// Say what became of a call that a crash cut off
    Resolve {
        session: SessionId,
        call: CallId,
        /// `unknown` tells the model to check
        #[arg(long = "as", value_parser = one_of::<Decision>(Decision::WORDS))]
        decision: Decision,
    },
    /// Show the approvals and questions that a session waits for
    Pending {
        session: SessionId,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Allow what a session has asked for
    Approve {
        session: SessionId,
        /// Which one, if there are several
        approval: Option<Seq>,
        /// How long the grant lasts
        #[arg(long = "for", default_value = "once", value_parser = one_of::<Grant>(&["once", "session", "always"]))]
        grant: Grant,
    },
    /// Refuse what a session has asked for
    Deny {
        session: SessionId,
        /// Which one, if there are several
        approval: Option<Seq>,
        /// Tell the model why, or what to do instead
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Answer a session's question
    Answer {
        session: SessionId,
        /// Your own words, or the number of a choice
        text: String,
    },
    /// Show the last turn's file changes as a unified diff
    Diff { session: SessionId },
    /// Take back the last turn: its file changes and its conversation
    Undo(undo::Args),
    /// Put back the turn that was undone last
    Redo(undo::Args),
    /// Start a session that shares this one's history, and print its id
    Fork {
        session: SessionId,
        /// Share it through this turn [default: the last]
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        turn: Option<u64>,
    },
    /// Put back the commits and refs that a session's last turns deleted from .git
    RestoreGit { session: SessionId },
    /// Have a session wake at a time, at an interval or by cron
    Schedule(crate::wakeups::ScheduleArgs),
    /// Have a session wake on a signed HTTP request
    Webhook(crate::wakeups::WebhookArgs),
    /// Move a session and its workspace to a fleet
    Push(crate::moving::PushArgs),
    /// Bring a session and its changes from a fleet
    Pull(crate::moving::PullArgs),
    /// Let a session on a fleet use a git repository for a while
    Grant(crate::grant::Args),
    /// Measure agents on tasks, and compare them
    Eval(crate::eval::Args),
    /// Print the manual page, in roff
    Man,
    /// Run a fleet's sessions
    Worker(crate::worker::Args),
    /// Serve a fleet to its clients
    Gateway(crate::gateway::Args),
    /// Operate a fleet: tenants, tokens, quotas, garbage collection
    Fleet(crate::fleet::Args),
    /// List or stop a session's background jobs
    Jobs(jobs::Args),
    /// Consent to this project's own configuration
    Trust(trust::Args),
    /// List sessions, newest first
    Sessions(library::ListArgs),
    /// Give a session a title
    Rename { session: SessionId, title: String },
    /// Leave a session out of the list until it is used again
    Archive {
        session: SessionId,
        /// Bring it back
        #[arg(long)]
        undo: bool,
    },
    /// Delete a session for good
    Delete { session: SessionId },
    /// Show a session's transcript
    Log {
        session: SessionId,
        /// Print its events, one JSON object a line
        #[arg(long)]
        json: bool,
        /// Show reasoning, and every call and result whole
        #[arg(long, conflicts_with = "json")]
        full: bool,
    },
    /// Print the exact body of a session's Nth model request
    Request {
        session: SessionId,
        #[arg(value_name = "N", value_parser = value_parser!(u64).range(1..))]
        number: u64,
    },
    /// Check that a session's log is whole, or every session's
    Verify { session: Option<SessionId> },
    /// Print stored content, such as a file as it was before an edit
    Blob {
        #[arg(value_parser = |hex: &str| Digest::try_from(hex.to_owned()))]
        digest: Digest,
    },
    /// Write a session and its blobs to stdout
    Export {
        session: SessionId,
        /// Write a Markdown transcript instead
        #[arg(long)]
        markdown: bool,
    },
    /// Add an exported session, and print its id
    Import {
        /// `-` for stdin
        file: PathBuf,
    },
    /// Serve an editor: the Agent Client Protocol on stdio
    Acp(crate::acp::Args),
    /// Serve the graphical UI on loopback, and open it
    Gui(gui::Args),
    /// Choose a provider or a local server, and test it
    Setup(setup::Args),
    /// List the models that can be used
    Models(models::Args),
    /// Add, list, remove or sign in to MCP servers
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Report disk use, and remove what no session needs
    Gc(crate::gc::Args),
    /// Prepare the microVM that `--substrate microvm` runs commands in
    #[command(subcommand)]
    Vm(crate::vm::Command),
    /// Check the installation, and say how to mend it
    Doctor,
    /// Issue, list or revoke the tokens of remote clients
    #[command(subcommand)]
    Token(token::Command),
    /// Inspect, stop or run the process that runs every agent, or save a remote one
    #[command(subcommand)]
    Host(HostCommand),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn reach(&self) -> Reach {
        use HostCommand::{Add, List, Remove, Serve, Service, Stop};
        match self {
            Self::Acp(_)
            | Self::Doctor
            | Self::Eval(_)
            | Self::Gui(_)
            | Self::Mcp(_)
            | Self::Setup(_)
            | Self::Token(_)
            | Self::Trust(_)
            | Self::Vm(_)
            | Self::Host(Stop | Serve(_) | Service(_)) => Reach::Local,
            Self::Completions { .. }
            | Self::Man
            | Self::Worker(_)
            | Self::Gateway(_)
            | Self::Fleet(_)
            | Self::Host(Add(_) | List | Remove { .. }) => Reach::Neither,
            _ => Reach::Any,
        }
    }
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Describe the running Host; exit 1 if there is none
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Stop the Host; its running turns can be resumed
    Stop,
    /// Run the Host in the foreground
    Serve(host::ServeArgs),
    /// Have systemd or launchd run the Host
    #[command(subcommand)]
    Service(service::Command),
    /// Save a remote Host under a name. Its token is asked for, or read from stdin or RUTTER_TOKEN
    Add(profiles::AddArgs),
    /// List the saved Hosts
    List,
    /// Forget a saved Host
    Remove { name: String },
}

#[derive(Args)]
pub struct RunArgs {
    /// The task. Piped stdin is added to it, or stands for it
    pub prompt: Vec<String>,
    /// Go on in this session
    #[arg(short, long, value_name = "ID")]
    pub session: Option<SessionId>,
    /// Go on in this directory's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "session")]
    pub latest: bool,
    /// Attach a picture
    #[arg(short, long = "image", value_name = "FILE")]
    pub images: Vec<PathBuf>,
    #[command(flatten)]
    pub git: GitFlags,
    #[command(flatten)]
    pub flags: TurnFlags,
}

#[derive(Args)]
pub struct GitFlags {
    /// On a fleet, start from this repository instead of a folder
    #[arg(long, value_name = "URL", conflicts_with_all = ["session", "latest", "directory"])]
    pub git: Option<String>,
    /// The branch of --git to check out
    #[arg(long, requires = "git")]
    pub branch: Option<String>,
    /// Read a token for --git from stdin, or ask for one
    #[arg(long, requires = "git")]
    pub git_token: bool,
}

#[derive(Args)]
pub struct SessionFlags {
    /// The model to use from now on
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    pub model: Option<String>,
    /// How hard the model should think
    #[arg(long, value_parser = one_of::<Effort>(Effort::WORDS))]
    pub effort: Option<Effort>,
    /// How far the tools may reach [default: workspace]
    #[arg(long, value_parser = one_of::<Mode>(Mode::WORDS))]
    pub mode: Option<Mode>,
    /// The lightest place where commands may run [default: process]
    #[arg(long, value_parser = one_of::<Substrate>(Substrate::WORDS))]
    pub substrate: Option<Substrate>,
    /// Show the model its tools for running tasks side by side
    #[arg(long)]
    pub graph: bool,
    /// Work in this directory, which is on the Host's machine. A fleet is sent one from this machine
    #[arg(short = 'C', value_name = "DIR")]
    pub directory: Option<PathBuf>,
}

#[derive(Args)]
pub struct TurnFlags {
    #[command(flatten)]
    pub kept: SessionFlags,
    /// Fail after this many replies of the model
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_steps: Option<u64>,
    /// Fail after this long, not counting waits for an approval or an answer
    #[arg(long = "timeout", value_name = "SECONDS", value_parser = seconds_as_millis)]
    pub timeout_ms: Option<u64>,

    /// Wait for `rutter approve` and `answer` even with no terminal
    #[arg(long)]
    pub ask: bool,
    /// Deny whatever needs approval, even on a terminal
    #[arg(long, conflicts_with = "ask")]
    pub no_ask: bool,
    /// Leave background jobs running after the turn
    #[arg(long)]
    pub keep_jobs: bool,
    /// Print events and the result as JSON lines
    #[arg(long)]
    pub json: bool,
}

pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = UnknownWord> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse())
}

fn seconds_as_millis(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds.map(|seconds| (seconds * 1e3).round() as u64).ok_or("expected a number of seconds above zero")
}
