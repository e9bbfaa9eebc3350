//! `rutter grant`.

use std::io::{self, IsTerminal, Read};

use rutter_core::SessionId;
use rutter_protocol::{GitGrant, GitToken, GrantGit, ListGrants, RevokeGit};
use rutter_sandbox::Repository;

use crate::failure::Failure;
use crate::output;
use crate::sessions::local_time;
use crate::setup::prompt;
use crate::surroundings::Surroundings;

/// GitHub wants this name with an app's token, and most other servers take any.
const USER: &str = "x-access-token";
const HOUR: u64 = 3600;
/// More than any token, so that a longer input is refused and not cut short.
const MAX_STDIN_BYTES: u64 = 65_536;

#[derive(clap::Args)]
pub struct Args {
    session: SessionId,
    /// The repository. Its token is read from stdin, or asked for. Without a URL, the grants are listed
    url: Option<String>,
    /// Also allow pushing to this branch. It may be given several times
    #[arg(long, value_name = "BRANCH", requires = "url")]
    push: Vec<String>,
    /// How long it lasts, such as 30m; at most 24h [default: 1h]
    #[arg(long = "for", value_name = "TIME", value_parser = seconds, requires = "url")]
    seconds: Option<u64>,
    /// The user name that goes with the token [default: x-access-token]
    #[arg(long, requires = "url")]
    user: Option<String>,
    /// End the grant for the URL, or without one all of the session's
    #[arg(long, conflicts_with_all = ["push", "seconds", "user", "json"])]
    revoke: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| u64::try_from(time.as_secs()).ok());
    time.filter(|seconds| (1..=24 * HOUR).contains(seconds)).ok_or("give a time from 1s to 24h, such as 30m")
}

pub async fn run(args: Args, here: &Surroundings) -> Result<(), Failure> {
    let Args { session, url, push, seconds, user, revoke, json } = args;
    let url = url.as_deref().map(checked).transpose()?;
    if revoke {
        return here.call(RevokeGit { session, url }).await;
    }
    // Also before a grant, so that nobody types a token for a Host that is no fleet.
    let mut grants = here.call(ListGrants { session: session.clone() }).await?;
    if let Some(url) = url {
        let (seconds, user) = (seconds.unwrap_or(HOUR), user.unwrap_or(USER.into()));
        let token = token(&url).await?;
        grants = vec![here.call(GrantGit { session, ahead: false, url, push, seconds, user, token }).await?];
    }
    if json {
        return output::json(&grants);
    }
    if grants.is_empty() {
        output::note("no grants; make one with: rutter grant SESSION URL");
    }
    grants.iter().try_for_each(show)
}

/// Lets a session that is about to be opened clone a private repository.
pub async fn ahead(session: &SessionId, url: &str, here: &Surroundings) -> Result<(), Failure> {
    let (session, url, user) = (session.clone(), checked(url)?, USER.into());
    let token = token(&url).await?;
    here.call(GrantGit { session, ahead: true, url, push: Vec::new(), seconds: HOUR, user, token })
        .await
        .map(drop)
}

fn checked(url: &str) -> Result<String, Failure> {
    Ok(Repository::parse(url).map_err(Failure::usage)?.to_string())
}

fn show(grant: &GitGrant) -> Result<(), Failure> {
    let line = format!("{}  until {}  {}", grant.url, local_time(grant.expires_at), grant.allowance());
    output::line(rutter_core::text::printable(&line))
}

async fn token(url: &str) -> Result<GitToken, Failure> {
    let mut text = String::new();
    if io::stdin().is_terminal() {
        text = prompt::guarded(async { prompt::hidden(format!("Token for {url}")).await.map(Some) }).await?;
    } else {
        let read = io::stdin().take(MAX_STDIN_BYTES).read_to_string(&mut text);
        read.map_err(|error| Failure::usage(format!("cannot read a token from stdin: {error}")))?;
    }
    Ok(GitToken(text.trim_start_matches('\u{feff}').trim().into()))
}
