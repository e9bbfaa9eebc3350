//! A guest in an OCI image, on the stdin and stdout of `podman run` or `docker run`.

mod engine;
mod identity;
mod mounts;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rutter_core::text::one_line;
use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::time::timeout;

pub use self::engine::Engine;
pub use self::mounts::Mount;
use self::mounts::Mounts;
use super::portable::Portable;
use crate::Policy;
use crate::confine::{self, Cgroup, Meter, Plan};
use crate::launcher::{Launched, hand_over, hear};

/// Where the guest's own files are mounted.
const GUEST_FOLDER: &str = "/.rutter";
const PATIENCE: Duration = Duration::from_secs(60);
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_COMPLAINT_BYTES: u64 = 16 << 10;

#[rustfmt::skip]
const ALWAYS: &[&str] = &[
    "--interactive", "--rm", "--pull=never", "--network=none", "--read-only", "--cap-drop=all",
    "--security-opt=no-new-privileges", "--userns=host", "--workdir=/", "--no-healthcheck", "--stop-timeout=0",
    // The pipe carries all that commands print, which no log should keep.
    "--log-driver=none",
    // The alternative is to relabel the user's files.
    "--security-opt=label=disable",
];
/// No bytes in the pipe may detach it, and the machine's proxy may have a password.
const FOR_PODMAN: &[&str] = &["--detach-keys=", "--http-proxy=false", "--image-volume=ignore"];

/// Names the engine and the image, or says what is missing and how to get it. It starts no container.
pub(crate) async fn check(policy: &Policy) -> io::Result<String> {
    Portable::this_binary()?;
    let engine = Engine::find(policy)?;
    let image = image(policy)?;
    engine.require(image).await?;
    Ok(format!("{engine} with the image {image}"))
}

fn image(policy: &Policy) -> io::Result<&str> {
    policy
        .image()
        .ok_or_else(|| io::Error::other("no image is named; set `image` under [container] in config.toml"))
}

/// No descriptor passes through an engine, so `_presence` lasts only until the guest has taken the lock itself.
pub(crate) async fn launch(policy: &Policy, _presence: File) -> io::Result<Launched> {
    let (guest, engine, image) = (Portable::this_binary()?, Engine::find(policy)?, image(policy)?);
    let surveyed = policy.clone();
    let survey = tokio::task::spawn_blocking(move || {
        let (plan, meter, watch) =
            Plan::make(surveyed.clone(), &OnceLock::from(Arc::new(Cgroup::default())))?;
        io::Result::Ok((Mounts::of(&surveyed, &plan)?, plan, meter, watch))
    });
    let git_config = identity::git_config(policy).await;
    let (mounts, mut plan, mut meter, watch) = survey.await??;

    let name = format!("rutter-{}-{:016x}", std::process::id(), fastrand::u64(..));
    let folder = Path::new(GUEST_FOLDER);
    let own = guest.files.iter().map(|(name, source)| Mount::read_only(source, &folder.join(name)));
    let own: Vec<_> = own.collect();
    let mut start = guest.command(folder).into_iter();
    let mut command = engine.command();
    command.arg("run").args(ALWAYS).args(FOR_PODMAN.iter().filter(|_| engine.is_podman()));
    command.args(["--name", &name, "--user", &engine.user().await?]).args(quotas(&meter));
    command.arg(format!("--env={}={}", confine::PLAN_VARIABLE, confine::IN_CONTAINER));
    for mount in own.iter().chain(&mounts.list) {
        command.arg(mount.argument()?);
    }
    command.args(&policy.rules().container.arguments);
    command.arg("--entrypoint").args(start.next()).arg(image).args(start);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;

    let mut remover = engine.command();
    remover.args(["rm", "--force", "--volumes", &name]).stdout(Stdio::null()).stderr(Stdio::null());
    let settled = timeout(PATIENCE, async {
        hear(&mut child, confine::ARRIVED).await?;
        let (id, pid) = engine.identify(&name).await?;
        meter.adopt(Cgroup::of_container(&id, pid));
        plan.for_container(policy, mounts.layers(), mounts.inodes(), git_config, &meter);
        hand_over(&mut child, &plan).await
    });
    if let Err(error) = settled.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        let complaint = complaint(child).await;
        let _ = timeout(PATIENCE, remover.status()).await;
        engine.require(image).await?;
        return Err(io::Error::other(format!("{engine} could not run {image}: {error}. {complaint}")));
    }
    if let Some(mut stderr) = child.stderr.take() {
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
    }
    Ok(Launched {
        child,
        own_processes: true,
        meter: Some(meter),
        watch: Some(watch),
        remover: Some(remover),
    })
}

/// Where the engine has no cgroup for these, the guest falls back on rlimits.
fn quotas(meter: &Meter) -> [OsString; 3] {
    let (memory, processes) = meter.totals();
    [format!("--memory={memory}"), format!("--memory-swap={memory}"), format!("--pids-limit={processes}")]
        .map(Into::into)
}

/// The end of what the engine said.
async fn complaint(mut child: Child) -> String {
    drop(child.stdin.take());
    let mut said = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = timeout(COMPLAINT_PATIENCE, stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut said)).await;
    }
    let _ = child.kill().await;
    one_line(rutter_core::text::tail(&String::from_utf8_lossy(&said), 800), 800)
}
