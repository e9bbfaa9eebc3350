//! A policy's layers as an engine's mounts. The image supplies all the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rutter_core::Digest;

use crate::confine::Plan;
use crate::policy::Layer;
use crate::{Policy, folder, make_folders, open_real};

/// In the session's temp folder, where no command can write: what covers hidden paths.
const COVERS: &str = "covers";

/// A file or folder of this machine, as a container shows it.
pub struct Mount {
    source: PathBuf,
    target: PathBuf,
    is_writable: bool,
}

pub(super) struct Mounts {
    /// Outermost first.
    pub list: Vec<Mount>,
    layers: BTreeMap<PathBuf, Layer>,
    inodes: Vec<(OsString, u64)>,
}

impl Mount {
    pub fn read_only(source: &Path, target: &Path) -> Self {
        Self { source: source.into(), target: target.into(), is_writable: false }
    }

    pub fn writable(source: &Path, target: &Path) -> Self {
        Self { is_writable: true, ..Self::read_only(source, target) }
    }

    /// Engines read this as a line of CSV, so in quotes a path may hold commas and colons.
    pub fn argument(&self) -> io::Result<String> {
        let field =
            |key: &str, path: &Path| match path.to_str().filter(|text| !text.contains(char::is_control)) {
                Some(text) => Ok(format!("\"{key}={}\"", text.replace('"', "\"\""))),
                None => Err(io::Error::other(format!(
                    "a container cannot mount {path:?}; give it a plainer name"
                ))),
            };
        let (source, target) = (field("source", &self.source)?, field("target", &self.target)?);
        Ok(format!("--mount=type=bind,{source},{target}{}", if self.is_writable { "" } else { ",readonly" }))
    }
}

impl Mounts {
    /// It blocks.
    pub fn of(policy: &Policy, plan: &Plan) -> io::Result<Self> {
        let mut mounts = Self { list: Vec::new(), layers: shown(policy, plan), inodes: Vec::new() };
        let covers = folder::temp(policy.session()).join(COVERS);
        let mut laid: Vec<(Mount, bool)> = Vec::new();
        for (target, layer) in &mounts.layers {
            let source = match layer {
                Layer::Read | Layer::Write | Layer::Guard => target.clone(),
                Layer::Temp(own) => own.into(),
                Layer::Hidden | Layer::Substitute(_) => cover(&covers, target, layer)?,
            };
            let found = match open_real(&source, OFlags::RDONLY | OFlags::NONBLOCK) {
                Ok(file) => file.metadata()?,
                Err(rustix::io::Errno::NOENT) => continue,
                Err(errno) => unreadable(&source, errno)?,
            };
            // An engine cannot make a mount point in a read-only cover, and may own one that it makes elsewhere.
            if let Some((outer, true)) = laid.iter().rfind(|(outer, _)| target.starts_with(&outer.target))
                && let Ok(rest) = target.strip_prefix(&outer.target)
            {
                make_mount_point(&outer.source.join(rest), found.is_dir())?;
            }
            mounts.inodes.push((target.into(), found.ino()));
            let (is_writable, is_ours) = (matches!(layer, Layer::Write | Layer::Temp(_)), source != *target);
            laid.push((Mount { source, target: target.clone(), is_writable }, is_ours));
        }
        mounts.list = laid.into_iter().map(|(mount, _)| mount).collect();
        if let Some(second) = policy.second_path() {
            mounts.repeat(policy.workspace(), second)?;
        }
        Ok(mounts)
    }

    /// Shows the workspace at `second` too, with all that guards or hides a part of it.
    fn repeat(&mut self, workspace: &Path, second: &Path) -> io::Result<()> {
        if let Some(other) = self.layers.keys().find(|it| it.starts_with(second) || second.starts_with(it)) {
            return Err(io::Error::other(format!(
                "cannot show the workspace at {}, since that overlaps {}; move one of them",
                second.display(),
                other.display()
            )));
        }
        let repeated = self.list.iter().zip(&self.inodes).filter_map(|(mount, (_, inode))| {
            let rest = mount.target.strip_prefix(workspace).ok()?;
            let target: PathBuf = second.components().chain(rest.components()).collect();
            let inode = (target.clone().into_os_string(), *inode);
            Some((Mount { source: mount.source.clone(), target, is_writable: mount.is_writable }, inode))
        });
        let (list, inodes): (Vec<_>, Vec<_>) = repeated.unzip();
        self.list.extend(list);
        self.inodes.extend(inodes);
        Ok(())
    }

    pub fn layers(&self) -> Vec<(OsString, Layer)> {
        self.layers.iter().map(|(path, layer)| (path.into(), layer.clone())).collect()
    }

    /// What the guest must find at each path. An engine follows symlinks, and a job may put one in meanwhile.
    pub fn inodes(&self) -> Vec<(OsString, u64)> {
        self.inodes.clone()
    }
}

/// The plan shows the whole machine but for its layers. A container shows only what commands work on.
fn shown(policy: &Policy, plan: &Plan) -> BTreeMap<PathBuf, Layer> {
    let shared: BTreeSet<_> = policy.shared().filter(|path| policy.can_read(path)).collect();
    let mut layers: BTreeMap<PathBuf, Layer> = plan.layers().collect();
    for path in &shared {
        layers.entry(path.into()).or_insert(if plan.is_writable(path) { Layer::Write } else { Layer::Read });
    }
    layers.retain(|path, layer| {
        matches!(layer, Layer::Write | Layer::Temp(_)) || path.ancestors().any(|it| shared.contains(it))
    });
    // A mount point cannot be renamed.
    let pins = Policy::pins(&layers);
    layers.extend(pins.into_iter().map(|pin| (pin, Layer::Write)));
    layers.remove(Path::new("/"));
    layers
}

/// Guests that overlap share a cover, so its name comes from all that it depends on.
fn cover(covers: &Path, target: &Path, layer: &Layer) -> io::Result<PathBuf> {
    let cover = covers.join(format!("{:.32}", Digest::of(format!("{target:?}{layer:?}").as_bytes())));
    fs::create_dir_all(covers)?;
    match layer {
        Layer::Substitute(text) => fs::write(&cover, text)?,
        _ => fs::create_dir_all(&cover)?,
    }
    Ok(cover)
}

/// A file that cannot be opened, such as a socket, can still be mounted. A symlink cannot.
fn unreadable(source: &Path, errno: rustix::io::Errno) -> io::Result<fs::Metadata> {
    if source.canonicalize().is_ok_and(|real| real == source) {
        return source.symlink_metadata();
    }
    Err(io::Error::other(format!(
        "cannot mount {}: {errno}; a container cannot mount a symlink",
        source.display()
    )))
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| !is_folder) else {
        return Ok(make_folders(path)?);
    };
    make_folders(parent)?;
    let flags = OFlags::CREATE | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::openat(crate::open_folder(parent)?, name, flags, rustix::fs::Mode::RUSR)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_options_to_its_mount() {
        let path = Path::new("/a:b\",readonly=false");
        assert_eq!(
            Mount::read_only(path, "/c,d".as_ref()).argument().unwrap(),
            r#"--mount=type=bind,"source=/a:b"",readonly=false","target=/c,d",readonly"#
        );
        assert!(Mount::read_only("/a\nb".as_ref(), path).argument().is_err());
    }
}
