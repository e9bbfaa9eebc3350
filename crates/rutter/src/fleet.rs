//! `rutter fleet`.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use indicatif::HumanBytes;
use rutter_fleet::backend::{Backend, Error};
use rutter_fleet::store::{self, Collection};
use rutter_fleet::tenants::{self, QuotaChanges, Tenant};
use rutter_protocol::{Access, view};
use serde::Serialize;

use crate::failure::Failure;
use crate::surroundings::Surroundings;
use crate::{output, token};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a tenant, or change its quotas
    Tenant {
        name: String,
        /// Sessions that may run at once
        #[arg(long, value_name = "N|none")]
        max_running: Option<Quota<i32>>,
        /// Model tokens that it may spend in a day
        #[arg(long, value_name = "N|none")]
        max_daily_tokens: Option<Quota<i64>>,
        /// MiB that it may keep in the bucket
        #[arg(long, value_name = "N|none")]
        max_storage_mb: Option<Quota<i32>>,
    },
    /// Delete a tenant and all its sessions for good, once its tokens are revoked
    Remove { tenant: String },
    /// List the tenants, with their use and their quotas
    Tenants {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Issue, list and revoke a tenant's tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Check the database and the bucket, and count the sessions
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove from the bucket what no session needs; workers may be running
    Gc {
        /// Report, and remove nothing
        #[arg(long)]
        dry_run: bool,
        /// Keep the snapshots of turns this recent; older turns can no longer be undone
        #[arg(long, value_name = "DAYS", default_value_t = Collection::default().keep_days)]
        keep_days: u32,
        /// Keep whatever was stored or needed this recently
        #[arg(long, value_name = "MINUTES", default_value_t = 60)]
        grace_minutes: u32,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Restore sessions from the bucket's manifests, after the database was lost
    Rebuild {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Subcommand)]
enum TokenCommand {
    /// Print a new token, which is shown only this once
    Issue {
        tenant: String,
        /// Whose it is, such as `laptop`
        name: String,
        /// It may read the tenant's sessions, and change nothing
        #[arg(long)]
        watch: bool,
    },
    /// List a tenant's tokens by name
    List {
        tenant: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// End a token, and its connections at every gateway
    Revoke { tenant: String, name: String },
}

/// `None` is no limit.
#[derive(Clone)]
struct Quota<T>(Option<T>);

impl<T: TryFrom<u64>> FromStr for Quota<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        let number: u64 = text.parse().map_err(|_| "give a whole number, or `none` for no limit")?;
        number.try_into().map(|number| Self(Some(number))).map_err(|_| "it is too large; `none` is no limit")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Setting(_)) { Self::usage(error) } else { Self::failed(error) }
    }
}

pub async fn run(Args { command }: Args, here: &Surroundings) -> Result<(), Failure> {
    let backend = &Backend::connect(&here.env).await?;
    match command {
        Command::Tenant { name, max_running, max_daily_tokens, max_storage_mb } => {
            let changes = QuotaChanges {
                max_running: max_running.map(|quota| quota.0),
                max_daily_tokens: max_daily_tokens.map(|quota| quota.0),
                max_bytes: max_storage_mb.map(|quota| quota.0.map(|mb| i64::from(mb) << 20)),
            };
            Ok(tenants::save(backend, &name, changes).await?)
        }
        Command::Remove { tenant } => Ok(tenants::remove(backend, &tenant).await?),
        Command::Tenants { json: true } => output::json(&tenants::list(backend).await?),
        Command::Tenants { json: false } => list(&tenants::list(backend).await?),
        Command::Token(command) => run_token(command, backend).await,
        Command::Status { json } => report(&tenants::totals(backend).await?, json),
        Command::Gc { dry_run, keep_days, grace_minutes, json } => {
            let grace = Duration::from_mins(grace_minutes.into());
            let collection = Collection { keep_days, grace, dry_run, ..Collection::default() };
            if dry_run {
                output::note("this is a dry run, so nothing is removed");
            }
            report(&store::collect(backend, &collection).await.map_err(Failure::failed)?, json)
        }
        Command::Rebuild { json } => report(&store::rebuild(backend).await.map_err(Failure::failed)?, json),
    }
}

fn report(report: &(impl Serialize + Display), json: bool) -> Result<(), Failure> {
    if json { output::json(report) } else { output::line(report.to_string().trim_end()) }
}

fn list(tenants: &[Tenant]) -> Result<(), Failure> {
    if tenants.is_empty() {
        output::note("no tenants yet; make one with: rutter fleet tenant NAME");
        return Ok(());
    }
    let row = |[name, sessions, running, tokens, storage]: [&str; 5]| {
        output::line(format_args!("{name:16}  {sessions:8}  {running:12}  {tokens:16}  {storage}"))
    };
    let share = |used: i64, quota: Option<i64>, show: fn(u64) -> String| {
        let quota = quota.map(|quota| format!(" of {}", show(quota.unsigned_abs())));
        show(used.unsigned_abs()) + &quota.unwrap_or_default()
    };
    row(["NAME", "SESSIONS", "RUNNING", "TOKENS TODAY", "STORAGE"])?;
    tenants.iter().try_for_each(|Tenant { name, sessions, running, tokens_today, bytes, quotas }| {
        row([
            name,
            &sessions.to_string(),
            &share(*running, quotas.max_running.map(i64::from), |count| count.to_string()),
            &share(*tokens_today, quotas.max_daily_tokens, view::count),
            &share(*bytes, quotas.max_bytes, |bytes| HumanBytes(bytes).to_string()),
        ])
    })
}

async fn run_token(command: TokenCommand, backend: &Backend) -> Result<(), Failure> {
    match command {
        TokenCommand::Issue { tenant, name, watch } => {
            let access = if watch { Access::Watch } else { Access::Control };
            output::line(tenants::issue(backend, &tenant, &name, access).await?)
        }
        TokenCommand::List { tenant, json } => {
            let tokens = tenants::tokens(backend, &tenant).await?;
            if json {
                output::json(&tokens)
            } else {
                token::list(&tokens, &format!("fleet token issue {tenant}"))
            }
        }
        TokenCommand::Revoke { tenant, name } => Ok(tenants::revoke(backend, &tenant, &name).await?),
    }
}
