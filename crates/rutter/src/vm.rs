//! `rutter vm`.

use std::path::PathBuf;

use rutter_sandbox::{VmSources, build_vm};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the guest image, and test whether it boots on KVM
    Build {
        /// A Linux kernel for x86-64 [default: this machine's, or else Debian's cloud kernel]
        #[arg(long, value_name = "FILE", requires = "modules")]
        kernel: Option<PathBuf>,
        /// That kernel's modules, such as /lib/modules/VERSION
        #[arg(long, value_name = "FOLDER", requires = "kernel")]
        modules: Option<PathBuf>,
        /// A static busybox [default: the one in PATH, or else Debian's]
        #[arg(long, value_name = "FILE")]
        busybox: Option<PathBuf>,
        /// qemu-system-x86_64, if it is not in PATH
        #[arg(long, value_name = "FILE")]
        qemu: Option<PathBuf>,
        /// virtiofsd, if it is not in a usual place
        #[arg(long, value_name = "FILE")]
        virtiofsd: Option<PathBuf>,
        /// Never use KVM
        #[arg(long)]
        emulate: bool,
    },
}

pub fn run(command: Command, here: &Surroundings) -> Result<(), Failure> {
    let Command::Build { kernel, modules, busybox, qemu, virtiofsd, emulate } = command;
    let sources = VmSources { kernel, modules, busybox, qemu, virtiofsd, emulate };
    let folder = build_vm(here.root.path(), sources, &|step| output::note(step)).map_err(Failure::failed)?;
    output::line(format!("The image is in {}. Use it with `--substrate microvm`.", folder.display()))
}
