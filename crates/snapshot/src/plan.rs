//! A set of writes that is stored before it begins, so that it can be finished after a crash.

mod disk;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rutter_core::Digest;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use self::disk::{Disk, Spot};
use crate::{Difference, Entry, Error, Identity, Snapshots, quoted};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// With no symlink in it.
    pub workspace: PathBuf,
    /// Each path, the entry expected there, and the entry to write. No entry may be `NotKept`.
    pub steps: Vec<Difference>,
}

/// The folders that hold `path`, outermost first.
pub(crate) fn ancestors(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.iter().enumerate().filter(|(_, byte)| **byte == b'/').filter_map(|(at, _)| path.get(..at))
}

pub(crate) fn is_folder(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::Folder { .. }))
}

pub(crate) fn content_of(entry: &Option<Entry>) -> Option<Digest> {
    if let Some(Entry::File { content, .. }) = entry { Some(*content) } else { None }
}

fn moved(entry: &Option<Entry>) -> Option<Identity> {
    if let Some(Entry::Moved(identity)) = entry { Some(*identity) } else { None }
}

fn saved_suffix(plan: Digest) -> String {
    format!(".rutter-saved-{:.8}", plan.to_string())
}

impl Plan {
    pub fn full_path(&self, path: &[u8]) -> PathBuf {
        self.workspace.join(OsStr::from_bytes(path))
    }

    /// A line for each path where the disk is not as expected, or cannot take the write.
    pub async fn conflicts(&self) -> Result<Vec<String>, Error> {
        let plan = self.clone();
        spawn_blocking(move || {
            let disk = match Disk::open(&plan.workspace) {
                Ok(disk) => disk,
                Err(_) if plan.steps.is_empty() => return Vec::new(),
                Err(error) => return vec![error.to_string()],
            };
            let targets = plan.steps.iter().map(|(path, _, target)| (path.as_slice(), target)).collect();
            let moving =
                plan.steps.iter().filter(|(_, expected, target)| moved(expected).or(moved(target)).is_some());
            let moving: BTreeSet<_> = moving.map(|(path, ..)| path.as_slice()).collect();
            let conflict = |step: &Difference| {
                if ancestors(&step.0).any(|folder| moving.contains(folder)) {
                    return Some(format!(
                        "{} was changed in an ignored folder that was moved",
                        quoted(&step.0)
                    ));
                }
                let why = obstacle(&disk, step, &targets).map(|why| why.map(str::to_owned));
                let why = why.unwrap_or_else(|error| Some(format!("cannot be checked: {error}")))?;
                Some(format!("{} {why}", quoted(&step.0)))
            };
            plan.steps.iter().filter_map(conflict).collect()
        })
        .await
        .map_err(Error::from)
    }

    /// Whatever now lies where a move starts is what will be moved. Its identity tells later how far it has got.
    fn pin_moves(&mut self) {
        let starts = self
            .steps
            .iter()
            .filter_map(|(path, expected, _)| Some((moved(expected)?, Identity::at(&self.full_path(path))?)));
        let present: HashMap<_, _> = starts.collect();
        for entry in self.steps.iter_mut().flat_map(|(_, expected, target)| [expected, target]) {
            if let Some(old) = moved(entry) {
                *entry = present.get(&old).copied().map(Entry::Moved);
            }
        }
    }

    fn write(&self, id: Digest, content: impl Fn(Digest) -> Result<Vec<u8>, Error>) -> Result<(), Error> {
        let (disk, suffix) = (Disk::open(&self.workspace)?, saved_suffix(id));
        // `makes`: missing folders on the way are made.
        let at = |path: &[u8], makes: bool, work: &dyn Fn(&Spot) -> std::io::Result<()>| {
            let done = disk.spot(path, makes).and_then(|spot| spot.as_ref().map_or(Ok(()), work));
            done.map_err(Error::at(&self.full_path(path)))
        };
        for (path, expected, target) in &self.steps {
            if is_folder(expected) || is_folder(target) {
                at(path, false, &|spot| spot.set_folder_mode(|mode| mode | 0o700))?;
            }
        }
        let holds =
            |path: &[u8], entry| moved(entry).filter(|it| Some(*it) == Identity::at(&self.full_path(path)));
        // What is moved waits in the top folder, as the folders at both ends may come or go.
        for (path, expected, _) in &self.steps {
            if let Some(identity) = holds(path, expected) {
                at(path, false, &|spot| spot.move_to(&disk.top(&identity.staging())?))?;
            }
        }
        let steps =
            Vec::from_iter(self.steps.iter().filter(|(path, _, target)| holds(path, target).is_none()));
        // A folder is emptied before it is removed.
        for (path, expected, target) in steps.iter().rev() {
            at(path, false, &|spot| match spot.look()? {
                None => Ok(()),
                Some(Entry::Folder { .. }) if is_folder(target) => Ok(()),
                Some(Entry::Folder { .. }) if spot.remove_if_empty()? || target.is_none() => Ok(()),
                found if found == *target => Ok(()),
                found if found != *expected || is_folder(&found) => spot.set_aside(&suffix),
                _ if target.is_none() || is_folder(target) => spot.remove(),
                _ => Ok(()),
            })?;
        }
        for (path, expected, target) in steps {
            let Some(entry) = target else { continue };
            let bytes = content_of(target).map(&content).transpose()?.unwrap_or_default();
            at(path, true, &|spot| {
                let found = spot.look()?;
                if found == *target || (is_folder(&found) && is_folder(target)) {
                    return Ok(());
                }
                if found.is_some() && found != *expected {
                    spot.set_aside(&suffix)?;
                }
                if let Entry::Moved(identity) = entry {
                    return disk.top(&identity.staging())?.move_to(spot);
                }
                spot.write(entry, &bytes, &format!(".rutter-{:.8}.tmp", id.to_string()))
            })?;
        }
        let mut synced = BTreeSet::new();
        for (path, _, target) in self.steps.iter().rev() {
            if let Some(Entry::Folder { mode }) = target {
                at(path, false, &|spot| spot.set_folder_mode(|_| *mode))?;
            }
            for held in ancestors(path).chain([path.as_slice()]) {
                if synced.insert(ancestors(held).next_back()) {
                    at(held, false, &Spot::sync_folder)?;
                }
            }
        }
        Ok(())
    }
}

fn obstacle(
    disk: &Disk,
    (path, expected, target): &Difference,
    targets: &BTreeMap<&[u8], &Option<Entry>>,
) -> std::io::Result<Option<&'static str>> {
    let spot = disk.spot(path, false)?;
    if let Some(spot) = spot.as_ref().filter(|_| moved(expected).is_some()) {
        let can_move = spot.is_writable() && disk.top("")?.is_writable() && disk.shares_device_with(spot)?;
        return Ok((!can_move).then_some("cannot be moved back"));
    }
    let expected = if moved(expected).is_some() { &None } else { expected };
    let found = spot.as_ref().map(Spot::look).transpose()?.flatten();
    let is_done = found == *target || (is_folder(&found) && is_folder(target));
    let folder_fits =
        if is_folder(expected) { is_folder(&found) || is_done } else { is_folder(target) && is_done };
    if found != *expected && !folder_fits {
        return Ok(Some("has changed since"));
    }
    let Some(spot) = spot else {
        for folder in ancestors(path).filter(|folder| target.is_some() && !targets.contains_key(folder)) {
            let found = disk.spot(folder, false)?.as_ref().map(Spot::look).transpose()?.flatten();
            if found.is_some() && !is_folder(&found) {
                return Ok(Some("is in a folder that a file or link has replaced"));
            }
        }
        return Ok(None);
    };
    let becomes_file = |path| targets.get(path).is_some_and(|target| target.is_some() && !is_folder(target));
    if is_folder(&found) && ancestors(path).chain([path.as_slice()]).any(becomes_file) {
        let is_planned = |name: &Vec<u8>| targets.contains_key(crate::tree::join(path, name).as_slice());
        if !spot.names()?.iter().all(is_planned) {
            return Ok(Some("must make way for a file, but holds other files"));
        }
    }
    let is_opened = ancestors(path).next_back().is_some_and(|folder| targets.contains_key(folder));
    Ok((!is_opened && !spot.is_writable()).then_some("is in a folder that cannot be written"))
}

impl Snapshots {
    /// It is refused unless all that it would write is in the store.
    pub async fn keep_plan(&self, plan: &Plan) -> Result<Digest, Error> {
        let mut plan = plan.clone();
        plan.steps.sort_by(|a, b| a.0.cmp(&b.0));
        plan.pin_moves();
        plan.steps.retain(|(_, expected, target)| expected.is_some() || target.is_some());
        self.check_plan(&plan).await?;
        self.put(postcard::to_stdvec(&plan)?).await
    }

    pub async fn plan(&self, plan: Digest) -> Result<Plan, Error> {
        self.object(plan).await
    }

    async fn check_plan(&self, plan: &Plan) -> Result<(), Error> {
        if let Some(fence) = self.fence.as_ref().filter(|_| !plan.steps.is_empty()) {
            let real = plan.workspace.canonicalize().map_err(Error::at(&plan.workspace))?;
            if real != plan.workspace || !real.starts_with(fence) {
                return Err(Error::at(&plan.workspace)(std::io::Error::other("it is not this session's")));
            }
        }
        let is_barred =
            |name: &[u8]| matches!(name, b"" | b"." | b"..") || name.eq_ignore_ascii_case(b".git");
        for (path, expected, target) in &plan.steps {
            let not_kept = [expected, target].iter().any(|entry| matches!(entry, Some(Entry::NotKept(_))));
            // A repository is moved whole, and never written into.
            let whole = path.strip_suffix(b".git").filter(|_| moved(expected).or(moved(target)).is_some());
            let path_checked = whole.map_or_else(|| path.clone(), |start| [start, b"git"].concat());
            if not_kept || path_checked.split(|byte| *byte == b'/').any(is_barred) {
                return Err(Error::at(&plan.full_path(path))(std::io::Error::other(
                    "snapshots do not cover it",
                )));
            }
            if let Some(content) = content_of(target) {
                self.content(content).await?;
            }
        }
        Ok(())
    }

    /// Writes whatever of the plan is not yet written. Anything that is neither what it expects nor what it
    /// writes is first moved to `NAME.rutter-saved-…`: see [`Self::saved_by`].
    pub async fn carry_out(&self, id: Digest) -> Result<(), Error> {
        let plan = self.plan(id).await?;
        if plan.steps.is_empty() {
            return Ok(());
        }
        self.check_plan(&plan).await?;
        let (store, runtime) = (Arc::clone(&self.store), Handle::current());
        spawn_blocking(move || plan.write(id, |digest| Ok(runtime.block_on(store.get(digest))?))).await?
    }

    /// The paths to which carrying it out has moved something.
    pub async fn saved_by(&self, id: Digest) -> Result<Vec<Vec<u8>>, Error> {
        let (plan, suffix) = (self.plan(id).await?, saved_suffix(id));
        let find = move || {
            let paths = plan.steps.iter().map(|(path, ..)| [path, suffix.as_bytes()].concat());
            paths.filter(|path| plan.full_path(path).symlink_metadata().is_ok()).collect()
        };
        Ok(spawn_blocking(find).await?)
    }

    /// Its own blob, and all that it writes or overwrites.
    pub async fn reachable_from_plan(&self, id: Digest) -> Result<Vec<Digest>, Error> {
        let steps = self.plan(id).await?.steps;
        let contents =
            steps.iter().flat_map(|(_, expected, target)| [expected, target]).filter_map(content_of);
        Ok(contents.chain([id]).collect())
    }
}
