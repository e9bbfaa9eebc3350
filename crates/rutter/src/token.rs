//! `rutter token`.

use rutter_protocol::{Access, IssueToken, ListTokens, RevokeToken, TokenEntry};

use crate::failure::Failure;
use crate::output;
use crate::sessions::local_time;
use crate::surroundings::Surroundings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token, which is shown only this once
    Issue {
        /// Whose it is, such as `laptop`
        name: String,
        /// It may read every session, and change nothing
        #[arg(long)]
        watch: bool,
    },
    /// List the tokens by name
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// End a token and its connections
    Revoke { name: String },
}

pub async fn run(command: Command, here: &Surroundings) -> Result<(), Failure> {
    match command {
        Command::Issue { name, watch } => {
            let access = if watch { Access::Watch } else { Access::Control };
            output::line(here.call(IssueToken { name, access }).await?)
        }
        Command::List { json: true } => output::json(&here.call(ListTokens {}).await?),
        Command::List { json: false } => list(&here.call(ListTokens {}).await?, "token issue"),
        Command::Revoke { name } => here.call(RevokeToken { name }).await,
    }
}

pub fn list(tokens: &[TokenEntry], issuing: &str) -> Result<(), Failure> {
    if tokens.is_empty() {
        output::note(format_args!("no tokens yet; make one with: rutter {issuing} NAME"));
        return Ok(());
    }
    let row = |access: &str, issued: &str, name: &str| {
        output::line(format_args!("{access:7}  {issued:16}  {name}"))
    };
    row("ACCESS", "ISSUED", "NAME")?;
    tokens.iter().try_for_each(|token| {
        let access = if token.access == Access::Watch { "watch" } else { "control" };
        row(access, &local_time(token.issued_at), &token.name)
    })
}
