//! From a policy to what the kernel enforces. The Host makes a [`Plan`], and the guest enters it.

mod cgroup;
mod closed;
mod contained;
mod disk;
#[cfg(target_os = "linux")]
pub(crate) mod export;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod linux;
mod made;
#[cfg(target_os = "linux")]
mod mounts;
mod quotas;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
mod sweep;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub(crate) use self::cgroup::Cgroup;
pub(crate) use self::contained::{ARRIVED, IN_CONTAINER, fit_to_image};
pub(crate) use self::disk::DiskQuota;
#[cfg(target_os = "linux")]
use self::linux as system;
pub(crate) use self::made::Made;
pub(crate) use self::quotas::Limits;
pub(crate) use self::quotas::{Meter, quota_note};
#[cfg(target_os = "macos")]
use self::seatbelt as system;
pub(crate) use self::sweep::Watch;
pub(crate) use self::system::describe;
use crate::policy::Layer;
#[cfg(target_os = "linux")]
use crate::substrate::microvm::{Machine, monitor};
use crate::{Policy, folder};

/// Set for a guest whose stdin starts with a plan.
pub(crate) const PLAN_VARIABLE: &str = "RUTTER_PLAN";
/// What a guest prints once it is confined.
pub(crate) const CONFINED: &str = "confined\n";

/// Paths are `OsString` here, because serde refuses a `PathBuf` that is not UTF-8.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    layers: Vec<(OsString, Layer)>,
    pins: Vec<OsString>,
    /// Symlinks to make, each with its target.
    links: Vec<(OsString, OsString)>,
    /// The user and network namespaces to join.
    pub network: Option<[String; 2]>,
    reserved_ports: Vec<u16>,
    cgroups: Vec<OsString>,
    limits: Limits,
    contained: Option<contained::Contained>,
    /// The sandbox holds this in place of a guest.
    #[cfg(target_os = "linux")]
    machine: Option<Machine>,
}

impl Plan {
    /// It blocks while it surveys the workspace.
    pub fn make(policy: Policy, cgroup: &OnceLock<Arc<Cgroup>>) -> io::Result<(Self, Meter, Watch)> {
        let cache_in_use = folder::occupy(policy.cache().parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        for folder in policy.own_folders() {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            File::open(&folder)?.set_modified(std::time::SystemTime::now())?;
        }
        policy.furnish_home();
        let cgroup = cgroup.get_or_init(|| Arc::new(Cgroup::create()));
        let meter = Meter::new(&policy, cgroup.clone());
        let (watch, guards) = Watch::begin(policy.clone(), cache_in_use);
        let layers = policy.layers(&guards);
        let plan = Self {
            pins: Policy::pins(&layers).into_iter().map(Into::into).collect(),
            layers: layers.into_iter().map(|(path, layer)| (path.into(), layer)).collect(),
            links: policy.links().map(|(link, target)| (link.into(), target.into())).collect(),
            network: None,
            reserved_ports: policy.rules().reserved_ports.clone(),
            cgroups: cgroup.folders().map(Into::into).collect(),
            limits: meter.limits(),
            contained: None,
            #[cfg(target_os = "linux")]
            machine: None,
        };
        Ok((plan, meter, watch))
    }

    #[cfg(target_os = "linux")]
    pub fn holding(self, machine: Machine, cgroup: &Cgroup) -> Self {
        Self { machine: Some(machine), cgroups: cgroup.folders().map(Into::into).collect(), ..self }
    }

    /// Commands can write in the cache, so only a confined process may follow a path there.
    fn make_links(&self) {
        for (link, target) in &self.links {
            let _ = Path::new(link).parent().map(fs::create_dir_all);
            let _ = std::os::unix::fs::symlink(target, link);
        }
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok([&body.len().to_ne_bytes()[..], &body].concat())
    }

    fn receive() -> io::Result<Self> {
        // Unbuffered, because requests follow.
        let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut length = [0; size_of::<usize>()];
        stdin.read_exact(&mut length)?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        stdin.read_exact(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }
}

/// Keeps a session's private network alive between its guests.
pub(crate) struct Network([File; 2]);

impl Network {
    pub fn of(guest: u32) -> io::Result<Self> {
        let namespace = |kind| File::open(format!("/proc/{guest}/ns/{kind}"));
        Ok(Self([namespace("user")?, namespace("net")?]))
    }

    pub fn paths(&self) -> [String; 2] {
        self.0
            .each_ref()
            .map(|namespace| format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()))
    }
}

/// Confines this process for good, if its launcher asks for that. The process must have one thread, and must
/// run nothing after an error.
pub(crate) fn enter() -> io::Result<()> {
    if std::env::var_os(PLAN_VARIABLE).is_none() {
        return Ok(());
    }
    if contained::is_in_container() {
        io::stdout().write_all(ARRIVED.as_bytes())?;
    }
    let plan = Plan::receive()?;
    #[cfg(target_os = "linux")]
    if let Some(machine) = &plan.machine {
        match monitor::run(&plan, machine)? {}
    }
    match &plan.contained {
        Some(contained) => contained::confine(&plan, contained)?,
        None => system::confine(&plan)?,
    }
    plan.limits.impose()?;
    plan.make_links();
    io::stdout().write_all(CONFINED.as_bytes())
}
