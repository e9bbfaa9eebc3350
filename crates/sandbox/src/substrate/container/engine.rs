//! Finding podman or Docker, and asking it things.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, io};

use rustix::process::{getegid, geteuid};
use rutter_core::Env;
use rutter_core::text::one_line;
use tokio::process::Command;

use crate::Policy;

const PATIENCE: Duration = Duration::from_secs(30);

/// The program that runs containers.
pub struct Engine {
    program: PathBuf,
    env: Env,
    is_podman: bool,
}

impl Engine {
    pub fn find(policy: &Policy) -> io::Result<Self> {
        let names =
            policy.rules().container.engine.as_deref().map_or(vec!["podman", "docker"], |name| vec![name]);
        let program = names.iter().find_map(|name| policy.find_program(name)).ok_or_else(|| {
            io::Error::other(format!("cannot find {}; install it, and put it on PATH", names.join(" or ")))
        })?;
        Ok(Self { is_podman: program.ends_with("podman"), program, env: policy.engine_environment() })
    }

    pub fn is_podman(&self) -> bool {
        self.is_podman
    }

    /// It reads no settings from a workspace, and gets no signal that was meant for the Host's group.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(&self.env.0).current_dir("/").process_group(0).stdin(Stdio::null());
        command
    }

    /// What a quick command prints.
    pub async fn ask(&self, arguments: &[&str]) -> io::Result<String> {
        let output =
            tokio::time::timeout(PATIENCE, self.command().args(arguments).kill_on_drop(true).output());
        let output = output.await.map_err(|_| io::Error::other(format!("{self} does not answer")))??;
        if !output.status.success() {
            return Err(io::Error::other(one_line(&String::from_utf8_lossy(&output.stderr), 400)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// A download can be gigabytes, so it is left to the user.
    pub async fn require(&self, image: &str) -> io::Result<()> {
        self.ask(&["image", "inspect", "--format={{.Id}}", image]).await.map(drop).map_err(|error| {
            io::Error::other(format!(
                "{self} cannot find the image {image} ({error}). Rutter never pulls one: run `{self} pull {image}`"
            ))
        })
    }

    /// Who to be inside, so that files belong to the user outside. Under a rootless engine that is root.
    pub async fn user(&self) -> io::Result<String> {
        let is_root_inside = self.is_podman
            || self.ask(&["info", "--format={{.SecurityOptions}}"]).await?.contains("name=rootless");
        Ok(if is_root_inside {
            "0:0".into()
        } else {
            format!("{}:{}", geteuid().as_raw(), getegid().as_raw())
        })
    }

    /// A running container's id, and the pid of its guest.
    pub async fn identify(&self, name: &str) -> io::Result<(String, u32)> {
        let said = self.ask(&["container", "inspect", "--format={{.Id}} {{.State.Pid}}", name]).await?;
        let found = said.split_once(' ').and_then(|(id, pid)| Some((id.into(), pid.parse().ok()?)));
        found.ok_or_else(|| {
            io::Error::other(format!("it describes the container as {}", one_line(&said, 200)))
        })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_podman { "podman" } else { "docker" })
    }
}
