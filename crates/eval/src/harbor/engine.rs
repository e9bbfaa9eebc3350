//! What the container substrate does not do: building a task's image, and running the task's own scripts in it.

use std::io;
use std::path::{Component, Path};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rutter_core::Digest;
use rutter_core::text::{one_line, tail};
use rutter_sandbox::{Engine, Mount};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::pipe;
use tokio::process::Command;

use super::settings::{Settings, Variable};
use crate::Error;
use crate::site::{MAX_OUTPUT_BYTES, Site};

const LAST_WORDS_BYTES: usize = 600;

pub(super) struct Image {
    pub id: String,
    /// The working folder, such as /app.
    pub folder: String,
    /// Who owns, in a container, the files that are the user's outside.
    pub owner: String,
    engine: Engine,
}

impl Image {
    /// As in Harbor, an image that the task names comes before its Dockerfile.
    pub async fn of(site: &Site, task: &Path, settings: &Settings) -> Result<Self, Error> {
        let engine = Engine::find(&site.policy(&site.state_root("engine")?, site.rules.clone()));
        let engine = engine.map_err(Error::infrastructure)?;
        let name = match &settings.image {
            Some(name) => name.clone(),
            None => build(&engine, task, settings.build_time).await?,
        };
        engine.require(&name).await.map_err(Error::infrastructure)?;
        let said = engine.ask(&["image", "inspect", &name]).await.map_err(Error::infrastructure)?;
        let said: Value = serde_json::from_str(&said).map_err(Error::infrastructure)?;
        let text = |pointer| said.pointer(pointer).and_then(Value::as_str).unwrap_or_default();

        let folder =
            settings.workdir.as_deref().unwrap_or(text("/0/Config/WorkingDir")).trim_end_matches('/');
        let problem = if !folder.starts_with('/')
            || Path::new(folder).components().any(|it| it == Component::ParentDir)
        {
            "has no working folder below /"
        } else if !matches!(text("/0/Config/User").split(':').next(), Some("" | "0" | "root")) {
            "runs as a user other than root"
        } else if !text("/0/Config/Entrypoint/0").is_empty() {
            "has an ENTRYPOINT"
        } else {
            let owner = engine.user().await.map_err(Error::infrastructure)?;
            return Ok(Self { id: text("/0/Id").into(), folder: folder.into(), owner, engine });
        };
        Err(Error::Infrastructure(format!("its image {problem}, so only Harbor can run it")))
    }
}

async fn build(engine: &Engine, task: &Path, limit: Duration) -> Result<String, Error> {
    let name = format!("localhost/rutter-task:{:.16}", Digest::of(task.as_os_str().as_encoded_bytes()));
    let mut command = engine.command();
    command.args(["build", "--force-rm", "--tag", &name]).arg(task.join("environment"));
    let (ending, output) = match watch(command, limit).await.map_err(Error::infrastructure)? {
        (Some(status), _) if status.success() => return Ok(name),
        (Some(_), output) => ("failed", output),
        (None, output) => ("ran out of time", output),
    };
    Err(Error::Infrastructure(format!("{engine}'s build of its image {ending}{}", last_words(&output))))
}

/// A bash script, run by root in a container of its own.
pub(super) struct Job<'a> {
    pub script: &'static str,
    pub arguments: Vec<String>,
    pub mounts: Vec<Mount>,
    pub variables: &'a [Variable],
    pub has_network: bool,
    pub limit: Duration,
}

impl Job<'_> {
    /// It has no status if it ran out of time.
    pub async fn run(self, site: &Site, image: &Image) -> Result<(Option<ExitStatus>, String), Error> {
        let name = format!("rutter-task-{:016x}", fastrand::u64(..));
        let mut command = image.engine.command();
        command.args(["run", "--rm", "--pull=never", "--user=0:0", "--workdir=/", "--name", &name]);
        command.args(["--log-driver=none", "--stop-timeout=0", "--security-opt=label=disable"]);
        command.args(image.engine.is_podman().then_some("--http-proxy=false"));
        command.args((!self.has_network).then_some("--network=none"));
        command.args(site.rules.quotas.memory_bytes.map(|bytes| format!("--memory={bytes}")));
        for mount in &self.mounts {
            command.arg(mount.argument().map_err(Error::infrastructure)?);
        }
        command.args(&site.rules.container.arguments).args(self.variables.iter().map(variable));
        command.args(["--entrypoint=bash", &image.id, "-c", self.script, "bash"]).args(self.arguments);

        let mut remover = Remover { engine: &image.engine, name: Some(name) };
        let ended = watch(command, self.limit).await.map_err(Error::infrastructure)?;
        remover.name.take_if(|_| ended.0.is_some());
        Ok(ended)
    }
}

/// A container outlives the engine's command, if that is killed.
struct Remover<'a> {
    engine: &'a Engine,
    name: Option<String>,
}

impl Drop for Remover<'_> {
    fn drop(&mut self) {
        let Some(name) = &self.name else { return };
        let mut command = self.engine.command();
        command.args(["rm", "--force", "--volumes", name]).stdout(Stdio::null()).stderr(Stdio::null());
        let _ = command.as_std_mut().status();
    }
}

/// Keeps the end of what it prints.
async fn watch(mut command: Command, limit: Duration) -> io::Result<(Option<ExitStatus>, String)> {
    let (writer, mut reader) = pipe()?;
    let writer = writer.into_blocking_fd()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true).spawn()?;
    // It holds the pipe open.
    drop(command);
    let mut output = Vec::new();
    let ended = tokio::time::timeout(limit, async {
        while reader.read_buf(&mut output).await? > 0 {
            if output.len() > 2 * MAX_OUTPUT_BYTES {
                output.drain(..output.len() - MAX_OUTPUT_BYTES);
            }
        }
        child.wait().await
    });
    let status = ended.await.ok().transpose()?;
    Ok((status, tail(&String::from_utf8_lossy(&output), MAX_OUTPUT_BYTES).into()))
}

pub(super) fn variable((name, value): &Variable) -> String {
    format!("--env={name}={value}")
}

/// For the end of a message.
pub(super) fn last_words(output: &str) -> String {
    match one_line(tail(output.trim(), LAST_WORDS_BYTES), LAST_WORDS_BYTES) {
        words if words.is_empty() => words,
        words => format!(". It printed: {words}"),
    }
}
