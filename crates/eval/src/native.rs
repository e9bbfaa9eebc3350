//! Rutter's own format of a task: a prompt, a workspace and three scripts.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use rutter_config::{Source, read_text};
use rutter_core::{Permission, text};

use crate::site::{Site, Step};
use crate::task::{Budget, Format, Judgement, Loaded};
use crate::{Error, tree};

pub(crate) const PROMPT: &str = "prompt.md";
const SET_UP_TIME: Duration = Duration::from_mins(10);

struct Native(PathBuf);

pub(crate) fn load(folder: &Path) -> Result<Loaded, Error> {
    for script in ["setup", "solve", "verify"].map(|name| folder.join(name)) {
        if script.exists() || script.ends_with("verify") {
            check_script(&script)?;
        }
    }
    let path = &folder.join("task.toml");
    let source = Source { path, text: &read_text(path)? };
    let mut budget = Budget::default();
    for field in source.root(source.document()?.as_item()).fields()? {
        if !budget.read(&field)? {
            return Err(field.unknown(Budget::KEYS).into());
        }
    }
    Ok(Loaded { prompt: read_text(&folder.join(PROMPT))?, budget, format: Box::new(Native(folder.into())) })
}

fn check_script(path: &Path) -> Result<(), Error> {
    let refuse = |problem| Err(Error::Mistake(format!("{} {problem}", path.display())));
    if !tree::is_executable(path) {
        return refuse("must be an executable file; add it, or run `chmod +x` on it");
    }
    let mut first = Vec::new();
    let read =
        File::open(path).and_then(|file| BufReader::new(file.take(4096)).read_until(b'\n', &mut first));
    read.map_err(Error::unreadable(path))?;
    if first.starts_with("\u{feff}".as_bytes()) || (first.starts_with(b"#!") && first.ends_with(b"\r\n")) {
        return refuse("has a byte order mark or CRLF line ends, so it cannot run; save it without them");
    }
    Ok(())
}

impl Native {
    async fn run(&self, script: &'static str, site: &Site, limit: Duration) -> Result<Judgement, Error> {
        // The verifier runs the subject's code, which must not find the solution even then.
        let solution = ["solve", "solution"].map(|name| self.0.join(name));
        let step = Step {
            name: script,
            program: self.0.join(script).display().to_string(),
            variables: vec![("TASK".into(), self.0.display().to_string())],
            grants: vec![Permission::Read(self.0.clone())],
            hide: if script == "solve" { Vec::new() } else { solution.into() },
            limit,
            ..Step::default()
        };
        Ok(site.run(step).await?.judge(script))
    }
}

#[async_trait]
impl Format for Native {
    async fn set_up(&self, site: &mut Site) -> Result<(), Error> {
        let (from, to) = (self.0.join("workspace"), site.workspace.clone());
        if from.exists() {
            tree::blocking(move || tree::copy(&from, &to)).await?;
        }
        if self.0.join("setup").exists()
            && let Judgement { failure: Some(failure), output, .. } =
                self.run("setup", site, SET_UP_TIME).await?
        {
            return Err(Error::Infrastructure(format!("{failure}: {}", text::tail(&output, 500))));
        }
        Ok(())
    }

    async fn solve(&self, site: &Site, limit: Duration) -> Result<Judgement, Error> {
        if !self.0.join("solve").exists() {
            return Err(Error::Mistake(
                "it has no `solve` to show that it can be passed here; add one".into(),
            ));
        }
        self.run("solve", site, limit).await
    }

    async fn verify(&self, site: &Site, limit: Duration) -> Result<Judgement, Error> {
        self.run("verify", site, limit).await
    }
}
