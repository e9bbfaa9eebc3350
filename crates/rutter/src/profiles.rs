//! `rutter host add`, `list` and `remove`: remote Hosts, saved by name.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use rutter_protocol::{Access, Address, AddressError, Hello, LOCAL, NAME_RULE, Profiles, Remote, is_name};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct AddArgs {
    /// What --host will call it
    name: String,
    /// Such as wss://box.example:7777
    url: String,
    /// Trust this PEM certificate for it, and no other authority
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

pub async fn add(AddArgs { name, url, ca }: AddArgs, here: &Surroundings) -> Result<(), Failure> {
    if !is_name(&name) || name == LOCAL {
        return Err(Failure::usage(format!("{NAME_RULE}, and is not `{LOCAL}`")));
    }
    let url = url.parse()?;
    let ca = ca.map(|path| {
        let pem = std::fs::File::open(&path).and_then(read_text);
        pem.map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))
    });
    let ca = ca.transpose()?;
    let token = token(here).map_err(|error| Failure::usage(format!("cannot read the token: {error}")))?;
    let remote = Remote::new(url, &token, ca)?;
    let access = Address::Remote(remote.clone()).connect().await?.call(&Hello {}).await?.access;

    let mut profiles = Profiles::load(&here.root)?;
    profiles.0.insert(name.clone(), remote);
    profiles.save(&here.root)?;
    let may = if access == Access::Watch { "watch" } else { "control" };
    output::line(format_args!("Saved {name}, which you may {may}: rutter --host {name}"))
}

fn token(here: &Surroundings) -> io::Result<String> {
    match here.env.get("RUTTER_TOKEN") {
        Some(token) => Ok(token.to_owned()),
        None if io::stdin().is_terminal() => {
            output::note("Paste its token, which will not be shown:");
            console::Term::stderr().read_secure_line()
        }
        None => read_text(io::stdin()),
    }
}

fn read_text(source: impl Read) -> io::Result<String> {
    io::read_to_string(source.take(MAX_INPUT_BYTES))
}

pub fn list(here: &Surroundings) -> Result<(), Failure> {
    let profiles = Profiles::load(&here.root)?.0;
    if profiles.is_empty() {
        output::note("no remote Host is saved; save one with: rutter host add NAME URL");
    }
    profiles.iter().try_for_each(|(name, remote)| output::line(format_args!("{name}  {}", remote.url())))
}

pub fn remove(name: &str, here: &Surroundings) -> Result<(), Failure> {
    let mut profiles = Profiles::load(&here.root)?;
    profiles.0.remove(name).ok_or(AddressError::NoProfile)?;
    Ok(profiles.save(&here.root)?)
}
