//! Runs a session's commands under a guest: a small process that speaks one protocol over a pipe and takes
//! every command with it when its Host dies.

mod brief;
mod confine;
mod folder;
mod guest;
mod jobs;
mod launcher;
mod link;
mod network;
mod output;
mod paths;
mod policy;
mod protocol;
mod proxy;
mod rules;
mod run;
mod sandbox;
mod service;
mod substrate;
mod tree;
mod tunnel;

pub use brief::{Panicked, run_blocking};
pub use folder::{Survivors, await_vacant, output_so_far, prune};
pub use guest::{GUEST_ARG, guest_main};
pub use jobs::{Attention, JobError, Jobs, Reading};
pub use launcher::Launcher;
pub use output::{Printed, Streams};
pub use paths::{is_real, make_folders, open_folder, open_real, real_path, real_path_in};
pub use policy::git::git_folders;
pub use policy::{Places, Policy, Shape, Verdict};
pub use protocol::{Command, Exit};
pub use proxy::{
    BadRepository, Credential, Gate, Lender, Loans, Refusal, Repository, Route, Target, is_branch,
    normal_host,
};
pub use rules::{Container, Quotas, Rules};
pub use run::{Ending, Ran, Wait};
pub use sandbox::{Guest, NotStarted, Order, Sandbox};
pub use service::{Loss, Pipes, SERVICE_IDLE_LIMIT, Service};
pub use substrate::container::{Engine, Mount};
pub use substrate::microvm::{VmError, VmSources, build_vm};
// For the fuzz targets.
#[doc(hidden)]
pub use {
    protocol::{Frames, News, Request, frame},
    tunnel::Tunnels,
};

#[cfg(test)]
mod tests;
