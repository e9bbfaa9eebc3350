//! Runs a session's commands under a guest: a small process that speaks one protocol over a pipe and takes
//! every command with it when its Host dies.

mod folder;
mod guest;
mod launcher;
mod link;
mod output;
mod protocol;
mod run;
mod sandbox;
mod tree;

pub use folder::{Survivors, await_vacant, output_so_far, prune};
pub use guest::{GUEST_ARG, guest_main};
pub use launcher::Launcher;
pub use output::Printed;
pub use protocol::{Command, Exit};
pub use run::{Ending, Ran, Wait};
pub use sandbox::{NotStarted, Sandbox};

#[cfg(test)]
mod tests;
