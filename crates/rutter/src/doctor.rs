//! `rutter doctor`: everything that a turn depends on, and how to fix what is wrong.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use console::style;
use indicatif::HumanBytes;
use rustix::fs::{Access, access, statvfs};
use rutter_config::{Choice, Config, probe};
use rutter_core::text::one_line;
use rutter_core::{Env, Mode, Substrate};
use rutter_models::{Http, context_window};
use rutter_protocol::Client;
use rutter_sandbox::{Container, Launcher, Places, Policy, Rules};
use tokio::process::Command;
use tokio::time::timeout;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const MIN_FREE_BYTES: u64 = 100 << 20;
const WAIT: Duration = Duration::from_secs(10);

/// What was found, or a problem with its fix.
type Finding = Result<String, String>;

#[derive(Default)]
struct Report {
    problems: usize,
}

impl Report {
    fn add(&mut self, subject: &str, finding: Finding) -> Result<(), Failure> {
        self.problems += usize::from(finding.is_err());
        let (mark, text) = match finding {
            Ok(text) => (style("ok     ").green(), text),
            Err(text) => (style("problem").red(), text),
        };
        output::line(format_args!("{mark}  {subject:<10}  {}", one_line(&text, 1000)))
    }
}

pub async fn run(here: &Surroundings) -> Result<(), Failure> {
    let mut report = Report::default();
    let root = here.root.path();
    report.add("State Root", state_root(root))?;
    report.add("Disk", free_space(root))?;
    report.add("bash", program("bash", &here.env).await)?;
    report.add("git", program("git", &here.env).await)?;
    report.add("Sandbox", sandbox(here, Rules::default()).await)?;
    substrates(&mut report, here).await?;
    report.add("Host", host(here).await)?;
    match Config::load(root) {
        Ok(config) => configuration(&mut report, &config, &here.env).await?,
        Err(error) => report.add("Config", Err(error.to_string()))?,
    }
    match report.problems {
        0 => Ok(()),
        1 => Err(Failure::failed("found 1 problem")),
        count => Err(Failure::failed(format!("found {count} problems"))),
    }
}

fn state_root(root: &Path) -> Finding {
    let shown = root.display();
    let elsewhere = "or point RUTTER_HOME at another folder";
    let writable = |folder: &Path| {
        access(folder, Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|cause| format!("cannot write in {}: {cause}; fix that, {elsewhere}", folder.display()))
    };
    match fs::metadata(root) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            writable(nearest_folder(root)).map(|()| format!("{shown} will be made at first use"))
        }
        Err(cause) => Err(format!("cannot read {shown}: {cause}; fix that, {elsewhere}")),
        Ok(found) if !found.is_dir() => Err(format!("{shown} is not a folder; move it, {elsewhere}")),
        Ok(found) if found.uid() != rustix::process::geteuid().as_raw() => {
            Err(format!("{shown} belongs to another user; `chown` it, {elsewhere}"))
        }
        Ok(_) => private(root, "700").and_then(|()| writable(root)).map(|()| shown.to_string()),
    }
}

fn private(path: &Path, mode: &str) -> Result<(), String> {
    match fs::metadata(path) {
        Ok(found) if found.mode() & 0o077 != 0 => {
            Err(format!("{} is open to other users; run `chmod {mode}` on it", path.display()))
        }
        _ => Ok(()),
    }
}

fn nearest_folder(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.is_dir()).unwrap_or(path)
}

fn free_space(root: &Path) -> Finding {
    let disk = statvfs(nearest_folder(root)).map_err(|cause| format!("cannot measure it: {cause}"))?;
    match disk.f_bavail.saturating_mul(disk.f_frsize) {
        free if free < MIN_FREE_BYTES => {
            Err(format!("only {} free; make room on the disk of {}", HumanBytes(free), root.display()))
        }
        free => Ok(format!("{} free", HumanBytes(free))),
    }
}

async fn program(name: &str, env: &Env) -> Finding {
    let mut command = Command::new(name);
    command.arg("--version").env_clear().envs(&env.0).stdin(Stdio::null()).kill_on_drop(true);
    match timeout(WAIT, command.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or(name).into())
        }
        Ok(Err(cause)) => Err(format!("cannot start it: {cause}; install {name}, and put it on PATH")),
        _ => Err(format!("`{name} --version` fails; install {name} again")),
    }
}

/// One that does not work is a problem only if the config asks for it.
async fn substrates(report: &mut Report, here: &Surroundings) -> Result<(), Failure> {
    let workspace = std::env::current_dir().unwrap_or_default();
    let rules = Config::load(here.root.path()).and_then(|config| config.rules(&workspace, &here.env));
    let Rules { substrate: minimum, container, python_image, quotas, .. } = rules.unwrap_or_default().0;
    let image = container.image.clone().or(python_image);
    for (subject, substrate, is_wanted) in [
        ("Container", Substrate::Container, minimum == Substrate::Container || image.is_some()),
        ("MicroVM", Substrate::Microvm, minimum == Substrate::Microvm),
    ] {
        let container = Container { image: image.clone(), ..container.clone() };
        match sandbox(here, Rules { substrate, container, quotas, ..Rules::default() }).await {
            Err(why) if !is_wanted => report.add(subject, Ok(format!("not in use; {why}")))?,
            finding => report.add(subject, finding)?,
        }
    }
    Ok(())
}

/// Starts a real one, in a scratch folder.
async fn sandbox(here: &Surroundings, rules: Rules) -> Finding {
    let started = async {
        let scratch = tempfile::tempdir()?;
        let workspace = scratch.path().canonicalize()?;
        let state_root = workspace.join("state");
        let mut places = Places { session: state_root.join("session"), workspace, state_root };
        if rules.substrate == Substrate::Microvm {
            // Its image is in the real one.
            places.state_root = rutter_sandbox::real_path(here.root.path())?;
        }
        Launcher::this_binary()?.probe(&Policy::new(Mode::Workspace, places, &here.env, rules)).await
    };
    started.await.map_err(|error: io::Error| error.to_string())
}

async fn host(here: &Surroundings) -> Finding {
    Ok(match Client::existing(&here.root).await.map_err(|error| error.to_string())? {
        Some(client) => {
            format!("version {}, running as process {}", client.host().version, client.host().pid)
        }
        None => "not running; it starts when it is needed".into(),
    })
}

/// Each check needs the one before it, so the first problem ends them.
async fn configuration(report: &mut Report, config: &Config, env: &Env) -> Result<(), Failure> {
    let path = config.path();
    let absent = if path.exists() { "" } else { " does not exist, so the defaults apply" };
    report.add("Config", Ok(format!("{}{absent}", path.display())))?;
    if let Err(problem) = private(&config.keys_path(), "600") {
        report.add("Keys", Err(problem))?;
    }
    let chosen =
        config.current(env).and_then(|(provider, _)| Ok((provider, config.choose(None, None, env)?)));
    let (provider, choice) = match chosen {
        Ok(chosen) => chosen,
        Err(error) => return report.add("Model", Err(error.to_string())),
    };
    let window = context_window(&choice.origin, &choice.tuning);
    let key = config.key_source(provider, env).map_or("no key".into(), |source| source.to_string());
    report.add("Model", Ok(format!("{}, with a window of {window} tokens and {key}", choice.name)))?;
    report.add("Provider", answers(&choice, env).await)
}

async fn answers(choice: &Choice, env: &Env) -> Finding {
    let start = Instant::now();
    probe::test(&Http::default(), choice, env).await.map_err(|error| error.to_string())?;
    Ok(format!("{} answered in {} ms", choice.endpoint.base_url, start.elapsed().as_millis()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_state_root_must_be_a_private_folder() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("state");
        assert!(state_root(&root).unwrap().contains("will be made"));
        fs::create_dir(&root).unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(state_root(&root).unwrap_err().contains("chmod 700"));
        fs::write(root.join("file"), "").unwrap();
        assert!(state_root(&root.join("file")).unwrap_err().contains("not a folder"));
    }
}
