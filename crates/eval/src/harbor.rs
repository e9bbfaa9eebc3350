//! A task folder of Terminal-Bench or Harbor, in the container substrate.

mod engine;
mod reward;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use rutter_config::read_text;
use rutter_core::{Permission, Substrate};
use rutter_sandbox::{Mount, Rules};
use tokio::sync::OnceCell;

use self::engine::{Image, Job, last_words};
use self::settings::Settings;
use crate::site::{Site, Step};
use crate::task::{Format, Judgement, Loaded};
use crate::{Error, tree};

const DOCKERFILE: &str = "environment/Dockerfile";
/// The exit status of podman or Docker when the fault is its own.
const ENGINE_FAILED: i32 = 125;
const COPY_LIMIT: Duration = Duration::from_mins(10);
/// Its arguments are the working folder, and who must own the copy.
const COPY: &str = r#"mkdir -p "$1" && cp -a "$1/." /.rutter && chown -hR "$2" /.rutter"#;
const VERIFY: &str = r#"cd "$1" && chmod +x /tests/test.sh && /tests/test.sh"#;

struct Harbor {
    folder: PathBuf,
    settings: Settings,
    image: OnceCell<Image>,
    /// Why the task's own solution does not pass here, if it does not.
    objection: OnceCell<Option<String>>,
}

pub(crate) fn load(folder: &Path) -> Result<Loaded, Error> {
    let settings = Settings::read(&folder.join("task.toml"))?;
    let has = |name: &str| folder.join(name).is_file();
    let has_files = || folder.join("environment").read_dir().is_ok_and(|mut files| files.next().is_some());
    let problems = [
        (!has("task.toml"), "it has no task.toml"),
        (has("environment/docker-compose.yaml"), "it has a compose file, which only Harbor can run"),
        (!has(DOCKERFILE) && settings.image.is_none(), "it has no environment/Dockerfile or `docker_image`"),
        (!has(DOCKERFILE) && has_files(), "it has files in environment/, but no Dockerfile to copy them"),
        (!has("tests/test.sh"), "it has no tests/test.sh"),
        (!has("solution/solve.sh"), "it has no solution/solve.sh to show that it can be passed here"),
    ];
    if let Some((_, problem)) = problems.iter().find(|(holds, _)| *holds) {
        return Err(Error::Mistake(format!("the task {}: {problem}", folder.display())));
    }
    let prompt = without_canary(&read_text(&folder.join("instruction.md"))?);
    let (budget, folder) = (settings.budget, folder.into());
    let format = Harbor { folder, settings, image: OnceCell::new(), objection: OnceCell::new() };
    Ok(Loaded { prompt, budget, format: Box::new(format) })
}

/// Comments at the top mark a benchmark's text, to keep it out of training. Harbor shows them to no agent.
fn without_canary(instruction: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim().to_lowercase();
        let is_comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
        is_comment && line.contains("canary")
    };
    instruction.split_inclusive('\n').skip_while(is_canary).collect()
}

#[async_trait]
impl Format for Harbor {
    async fn set_up(&self, site: &mut Site) -> Result<(), Error> {
        let image = self.image(site).await?;
        self.bind(&mut site.rules, image);
        match self.objection.get_or_try_init(|| self.rehearse(site)).await? {
            Some(objection) => Err(Error::infrastructure(objection)),
            None => self.fill(site).await,
        }
    }

    /// As in Harbor, only the verifier judges a solution that has ended.
    async fn solve(&self, site: &Site, limit: Duration) -> Result<Judgement, Error> {
        let mut container = site.rules.container.clone();
        let solution = Mount::read_only(&self.folder.join("solution"), "/solution".as_ref());
        container.arguments.push(solution.argument().map_err(Error::infrastructure)?);
        let step = Step {
            name: "solve",
            program: "bash".into(),
            arguments: vec!["/solution/solve.sh".into()],
            variables: self.settings.solution_variables.clone(),
            container: Some(container),
            limit,
            ..Step::default()
        };
        let finished = site.run(step).await?;
        let failure = finished.exit.is_none().then(|| "the solution ran out of time".into());
        Ok(Judgement { failure, is_broken: false, output: finished.output })
    }

    /// Verifiers install their own tools, so this container has a writable root, which goes with it.
    async fn verify(&self, site: &Site, limit: Duration) -> Result<Judgement, Error> {
        let image = self.image(site).await?;
        let (tests, logs) = (site.state_root("tests")?, site.state_root("logs")?);
        let (original, copy) = (self.folder.join("tests"), tests.clone());
        tree::blocking(move || tree::copy(&original, &copy)).await?;
        let job = Job {
            script: VERIFY,
            arguments: vec![image.folder.clone()],
            mounts: vec![
                Mount::writable(&site.workspace, image.folder.as_ref()),
                // What the subject made, such as a virtual environment, may hold this path.
                Mount::writable(&site.workspace, &site.workspace),
                Mount::writable(&tests, "/tests".as_ref()),
                Mount::writable(&logs, "/logs/verifier".as_ref()),
            ],
            variables: &self.settings.verifier_variables,
            has_network: self.settings.verifier_has_network(),
            limit,
        };
        let (status, output) = job.run(site, image).await?;
        let (failure, is_broken) = match (status, reward::read(&logs)) {
            (None, _) => (Some("the verifier ran out of time".into()), false),
            (_, Ok(reward)) => ((reward < 1.0).then(|| format!("the reward was {reward}")), false),
            (Some(status), Err(problem)) => {
                let problem = format!("{problem}{}", last_words(&output));
                if status.code() == Some(ENGINE_FAILED) {
                    return Err(Error::Infrastructure(problem));
                }
                (Some(problem), true)
            }
        };
        Ok(Judgement { failure, is_broken, output })
    }
}

impl Harbor {
    async fn image(&self, site: &Site) -> Result<&Image, Error> {
        self.image.get_or_try_init(|| Image::of(site, &self.folder, &self.settings)).await
    }

    fn bind(&self, rules: &mut Rules, image: &Image) {
        let Settings { cpus, memory_bytes, variables, .. } = &self.settings;
        rules.substrate = Substrate::Container;
        rules.quotas.memory_bytes = memory_bytes.or(rules.quotas.memory_bytes);
        rules.container.image = Some(image.id.clone());
        rules.container.workspace = Some(image.folder.clone().into());
        rules.container.arguments.extend(cpus.map(|cpus| format!("--cpus={cpus}")));
        rules.container.arguments.extend(variables.iter().map(engine::variable));
        if !self.settings.subject_has_network() {
            rules.grants.retain(|grant| !matches!(grant, Permission::Host(_) | Permission::PrivateHost(_)));
        }
    }

    /// Copies the image's working folder to the workspace.
    async fn fill(&self, site: &Site) -> Result<(), Error> {
        let image = self.image(site).await?;
        let job = Job {
            script: COPY,
            arguments: vec![image.folder.clone(), image.owner.clone()],
            mounts: vec![Mount::writable(&site.workspace, "/.rutter".as_ref())],
            variables: &[],
            has_network: false,
            limit: COPY_LIMIT,
        };
        match job.run(site, image).await? {
            (Some(status), _) if status.success() => Ok(()),
            (_, output) => Err(Error::Infrastructure(format!(
                "cannot copy {} out of the image, which needs bash, cp and chown{}",
                image.folder,
                last_words(&output)
            ))),
        }
    }

    /// Harbor lets an agent change the whole system. A subject here can change only the working folder, so
    /// it is scored only on a task whose own solution passes on those terms.
    async fn rehearse(&self, site: &Site) -> Result<Option<String>, Error> {
        let folder = site.state_root("rehearsal")?;
        let workspace = folder.join("workspace");
        fs::create_dir(&workspace).map_err(Error::unwritable(&workspace))?;
        let site = Site { folder, workspace, env: site.env.clone(), rules: site.rules.clone() };
        self.fill(&site).await?;
        let solved = self.solve(&site, self.settings.budget.time()).await?;
        let verified = self.verify(&site, self.settings.budget.verify_time()).await?;
        if let Judgement { failure: Some(failure), is_broken: true, .. } = verified {
            // The cause may be brief, so this is not remembered as an objection.
            return Err(Error::Infrastructure(format!("with its own solution, {failure}")));
        }
        Ok(solved.failure.or(verified.failure).map(|failure| {
            format!(
                "its own solution does not pass here ({failure}). It may need a host that is not allowed, or to \
                 change more than its working folder, which only Harbor lets it do{}",
                last_words(&solved.output)
            )
        }))
    }
}
