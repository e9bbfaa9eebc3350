//! The Host's part: it sizes a machine, and starts the sandbox that holds it.

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::image::{Image, KVM_DEVICE};
use super::init::Settings;
use crate::confine::{Cgroup, Meter, PLAN_VARIABLE, Plan, Watch};
use crate::launcher::{Launched, await_confined};
use crate::{Launcher, Policy};

/// A kernel's tables, and the time to fill them, grow with its memory.
const MOST_DEFAULT_MEMORY: u64 = 4 << 30;
/// Beyond what commands may use: the machine's kernel, and then qemu and virtiofsd.
const KERNEL_MB: u64 = 128;
const PROGRAMS_MB: u64 = 512;
const PROGRAMS_THREADS: u64 = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(super) image: Image,
    pub(super) settings: Settings,
}

impl Machine {
    /// What qemu needs in /dev that a command would not get.
    pub fn device(&self) -> Option<&'static str> {
        self.image.kvm.then_some(KVM_DEVICE)
    }

    pub(super) fn memory_mb(&self) -> u64 {
        let quota = self.settings.memory_bytes >> 20;
        quota + quota / 32 + KERNEL_MB
    }
}

/// Says what is missing, and what to install, without starting anything.
pub(crate) fn check(policy: &Policy) -> io::Result<()> {
    image(policy).map(drop)
}

/// It returns once qemu starts. The guest's greeting follows the boot.
pub(crate) async fn launch(launcher: &Launcher, policy: &Policy, presence: File) -> io::Result<Launched> {
    let policy = policy.clone();
    let (plan, meter, watch) = tokio::task::spawn_blocking(move || plan(policy)).await??;
    let mut child = launcher.command(presence).env(PLAN_VARIABLE, "stdin").spawn()?;
    await_confined(&mut child, &plan).await?;
    Ok(Launched { child, own_processes: true, meter: Some(meter), watch: Some(watch), remover: None })
}

fn image(policy: &Policy) -> io::Result<Image> {
    Image::load(&Image::folder_in(policy.state_root()))
}

fn plan(policy: Policy) -> io::Result<(Plan, Meter, Watch)> {
    let image = image(&policy)?;
    let most_memory = policy.rules().quotas.memory_bytes.is_none().then_some(MOST_DEFAULT_MEMORY);
    // The quotas hold inside. The cgroup outside must leave room for the machine itself.
    let (plan, mut meter, watch) = Plan::make(policy, &OnceLock::from(Arc::default()))?;
    let outer = Arc::new(Cgroup::create());
    let (memory_bytes, processes, limits) = meter.leave_to_machine(most_memory, outer.clone());
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let machine = Machine { image, settings: Settings { user, group, memory_bytes, processes, limits } };
    outer.limit_memory((machine.memory_mb() + PROGRAMS_MB).saturating_mul(1 << 20));
    outer.limit_processes(PROGRAMS_THREADS);
    Ok((plan.holding(machine, &outer), meter, watch))
}
