//! What is measured: Rutter in some configuration, or any command.

mod command;
mod history;
mod rutter;

use std::path::Path;
use std::time::Duration;

use rutter_config::Field;
use rutter_core::{Digest, Env, Permission, Spending, Substrate};
use rutter_sandbox::{Rules, real_path};

use self::command::Command;
use self::rutter::Rutter;
pub(crate) use self::rutter::stop_host;
use crate::site::Site;
use crate::task::Task;
use crate::{Error, Machine};

/// A shorter value is a placeholder, which plain text may hold by chance.
const MIN_SECRET_BYTES: usize = 8;

pub(crate) struct Subject {
    pub name: String,
    /// All that a result depends on.
    pub fingerprint: Digest,
    /// What it may reach, beyond what its site grants.
    rules: Rules,
    env: Env,
    kind: Kind,
}

enum Kind {
    Rutter(Box<Rutter>),
    Command(Command),
}

/// What a subject did. It is kept even if the attempt is not scored.
#[derive(Default)]
pub(crate) struct Conduct {
    pub time: Duration,
    /// Why it stopped, unless it simply finished.
    pub stopped: Option<String>,
    pub spending: Option<Spending>,
    pub log: String,
    /// As JSON lines.
    pub events: String,
}

impl Subject {
    pub fn read(table: &Field, base: &Path, machine: &Machine) -> Result<Self, Error> {
        let is_command = table.fields()?.iter().any(|field| field.name == "command");
        if is_command { command::read(table, base, machine) } else { rutter::read(table, base, machine) }
    }

    /// Refuses a subject that could not be kept from what the site hides.
    pub async fn check(&self, site: &Site) -> Result<(), Error> {
        for grant in &self.rules.grants {
            if let Permission::Read(path) | Permission::Write(path) = grant
                && let Ok(path) = real_path(path)
                && let Some(hidden) = site.rules.hide.iter().find(|hidden| path.starts_with(hidden))
            {
                let hidden = hidden.display();
                return Err(Error::Mistake(format!("it may not {grant}, since {hidden} is hidden from it")));
            }
        }
        if self.rules.substrate == Substrate::Process {
            return Ok(());
        }
        let rules = Rules { hide: site.rules.hide.clone(), ..self.rules.clone() };
        site.probe(rules).await
    }

    /// When it returns, none of the subject's processes is alive.
    pub async fn run(&self, task: &Task, site: &Site, conduct: &mut Conduct) -> Result<(), Error> {
        match &self.kind {
            Kind::Rutter(rutter) => rutter.run(task, site, conduct).await,
            Kind::Command(command) => command.run(&self.rules, task, site, conduct).await,
        }
    }

    /// Takes out the keys and passed variables that it may have printed.
    pub fn redact(&self, text: &str) -> String {
        let names = self.rules.key_variables.iter().chain(&self.rules.pass_env);
        let secrets = names.filter_map(|name| Some((name, self.env.get(name)?.trim())));
        secrets
            .filter(|(_, secret)| secret.len() >= MIN_SECRET_BYTES)
            .fold(text.into(), |text: String, (name, secret)| text.replace(secret, &format!("[{name}]")))
    }
}
