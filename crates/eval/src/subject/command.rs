//! Any program as a subject. The whole of it runs in the sandbox.

use std::path::Path;
use std::time::Instant;

use rutter_config::{Field, anchor};
use rutter_core::{Digest, Permission};
use rutter_protocol::private_folder;
use rutter_sandbox::{Exit, Rules};
use serde_json::json;

use super::{Conduct, Kind, Subject};
use crate::site::{Site, Step};
use crate::task::Task;
use crate::{Error, Machine, spec, tree};

const KEYS: &str = "command, env, pass_env, allow_hosts, allow_private_hosts, allow_read, allow_write";
const PROMPT: &str = "{prompt}";
const PROMPT_FILE: &str = "{prompt_file}";
const STEP: &str = "subject";
/// `EX_TEMPFAIL`: the command says that the fault was not its own.
const TEMPORARY_FAILURE: i32 = 75;

pub(super) struct Command {
    words: Vec<String>,
    variables: Vec<(String, String)>,
}

pub(super) fn read(table: &Field, base: &Path, machine: &Machine) -> Result<Subject, Error> {
    let mut rules = Rules { key_variables: machine.rules.key_variables.clone(), ..Rules::default() };
    let mut command = Command { words: Vec::new(), variables: Vec::new() };
    for field in table.fields()? {
        match (field.name, field.grants()) {
            ("command", _) => command.words = field.exact_list(word)?,
            ("env", _) => {
                for variable in field.fields()? {
                    command.variables.push((variable.name.into(), variable.text()?.into()));
                }
            }
            ("pass_env", _) => {
                let set = |name: &str| machine.env.get(name).map(|_| name.to_owned());
                rules.pass_env = field.list(|name| set(name).ok_or("this variable is not set; export it"))?;
            }
            (key, Some(grants)) if KEYS.contains(key) => rules.grants.extend(grants?),
            _ => return Err(field.unknown(KEYS).into()),
        }
    }
    if command.words.first().is_none_or(|program| ["", PROMPT, PROMPT_FILE].contains(&program.as_str())) {
        return Err(table.bad("`command` must start with a program").into());
    }
    let described = json!([command.words, command.variables, rules.grants, rules.pass_env]);
    let mut fingerprint = Digest::of(described.to_string().as_bytes());
    for grant in &mut rules.grants {
        if let Permission::Read(path) | Permission::Write(path) = grant {
            *path = anchor(path, base, &machine.env)?;
        }
    }
    for word in command.words.iter_mut().filter(|word| word.starts_with("./") || word.starts_with("../")) {
        if let Some(file) = spec::existing(word, base, machine).ok().filter(|path| path.is_file()) {
            fingerprint = fingerprint.chain(&tree::digest(&file)?.0);
            *word = file.display().to_string();
            rules.grants.push(Permission::Read(file));
        }
    }
    let (name, env) = (table.name.into(), machine.env.clone());
    Ok(Subject { name, fingerprint, rules, env, kind: Kind::Command(command) })
}

fn word(word: &str) -> Result<String, &'static str> {
    if [PROMPT, PROMPT_FILE].iter().any(|blank| word.contains(blank) && word != *blank) {
        return Err(
            "{prompt} and {prompt_file} must be a whole argument, so that no shell reads a prompt as code",
        );
    }
    Ok(word.into())
}

impl Command {
    pub async fn run(
        &self,
        rules: &Rules,
        task: &Task,
        site: &Site,
        conduct: &mut Conduct,
    ) -> Result<(), Error> {
        let folder = site.folder.join("prompt");
        let file = folder.join("prompt.md");
        let written = private_folder(&folder).and_then(|()| std::fs::write(&file, &task.prompt));
        written.map_err(Error::unwritable(&file))?;
        // A sandbox keeps loopback to itself, which would put a local model out of reach.
        let by_proxy =
            ["env", "no_proxy=", "NO_PROXY="].into_iter().filter(|_| rules.grants.iter().any(is_local));
        let mut words = by_proxy.chain(self.words.iter().map(String::as_str)).map(|word| match word {
            PROMPT => task.prompt.clone(),
            PROMPT_FILE => file.display().to_string(),
            word => word.into(),
        });
        let budgets = [
            ("RUTTER_EVAL_SECONDS", task.budget.time().as_secs()),
            ("RUTTER_EVAL_TOKENS", task.budget.token_limit()),
        ];
        let budgets = budgets.map(|(name, limit)| (name.to_owned(), limit.to_string()));
        let step = Step {
            name: STEP,
            program: words.next().unwrap_or_default(),
            arguments: words.collect(),
            variables: [&budgets[..], &self.variables].concat(),
            pass_env: rules.pass_env.clone(),
            grants: [&rules.grants[..], &[Permission::Read(folder)]].concat(),
            limit: task.budget.time(),
            ..Step::default()
        };
        let before = tree::last_change(&site.workspace).await?;
        let began = Instant::now();
        let mut finished = site.run(step).await?;
        conduct.time = began.elapsed().min(task.budget.time());
        conduct.log = std::mem::take(&mut finished.output);
        let notes = finished.notes.join(" ");
        // After it has begun to work, a missing program is its own mistake.
        let never_started =
            finished.lacked_a_program() && tree::last_change(&site.workspace).await? == before;
        conduct.stopped = match finished.exit {
            None => Some(task.budget.out_of_time()),
            Some(Exit::Code(code)) if code == TEMPORARY_FAILURE || never_started => {
                let last = conduct.log.trim().lines().last().unwrap_or("it printed nothing");
                return Err(Error::Infrastructure(format!("the command exited with {code}: {last}")));
            }
            _ => finished
                .judge("the command")
                .failure
                .map(|failure| format!("{failure} {notes}").trim().into()),
        };
        Ok(())
    }
}

fn is_local(grant: &Permission) -> bool {
    matches!(grant, Permission::Host(host) if ["localhost", "127.", "[::1]"].iter().any(|it| host.starts_with(it)))
}
