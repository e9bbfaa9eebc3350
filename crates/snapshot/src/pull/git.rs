//! Brings back commits, branches and the index. Of a repository, only what is listed here is ever written.

use std::collections::{BTreeMap, BTreeSet};

use rutter_core::{Digest, git_index};

use super::{Parts, Planner, below, is_folder, left_out, same};
use crate::commits::{packed_refs, rescue_name};
use crate::index::GIT;
use crate::listing::Part;
use crate::plan::ancestors;
use crate::scrub::harmless_settings;
use crate::tree::{join, split};
use crate::{Entry, Error, quoted};

/// They are merged as any file is.
const STATE: [&[u8]; 7] =
    [b"HEAD", b"MERGE_HEAD", b"MERGE_MODE", b"MERGE_MSG", b"CHERRY_PICK_HEAD", b"REVERT_HEAD", b"shallow"];
/// What git can do without, and nobody would miss.
const TRIVIA: [&[u8]; 8] = [
    b"COMMIT_EDITMSG",
    b"FETCH_HEAD",
    b"ORIG_HEAD",
    b"AUTO_MERGE",
    b"description",
    b"branches",
    b"gc.log",
    b"rr-cache",
];

/// By path from the repository, what each names.
type Refs = BTreeMap<Vec<u8>, Vec<u8>>;

/// A `.git` folder, or a submodule's in one.
fn is_repository(parts: &Parts, folder: &[u8]) -> bool {
    let has = |name: &[u8]| parts.contains_key(&join(folder, name));
    let is_placed = split(folder).1 == GIT || folder.windows(13).any(|it| it == b".git/modules/");
    is_placed && has(b"HEAD") && has(b"objects")
}

fn is_object(path: &[u8]) -> bool {
    path.starts_with(b"lfs/objects/")
        || path.starts_with(b"sharedindex.")
        || path.starts_with(b"objects/pack/pack-")
        || path.strip_prefix(b"objects/").is_some_and(|rest| rest.get(2) == Some(&b'/'))
}

fn is_ref_name(path: &[u8]) -> bool {
    let is_plain = |name: &[u8]| !name.is_empty() && !name.starts_with(b".") && !name.contains(&0);
    path.split(|byte| *byte == b'/').all(is_plain)
}

/// What an index stages, without the dates that any `git status` changes.
fn staged(index: &[u8], hash_bytes: usize) -> Digest {
    let mut digest = Digest::of(b"");
    let read = git_index::entries(index, hash_bytes, |mode, hash, path| {
        digest = digest.chain(&[&mode.to_be_bytes(), hash, path].concat());
    });
    read.map_or_else(|| Digest::of(index), |()| digest)
}

impl Planner<'_> {
    /// `changed` are the paths with a `.git` in them that have changed there, and are otherwise here.
    pub(super) fn plan_git(&mut self, changed: &[&[u8]]) -> Result<(), Error> {
        let mut repositories = BTreeSet::new();
        for path in changed {
            let holder = ancestors(path).rev().find(|folder| is_repository(self.theirs, folder));
            let is_plain =
                matches!(self.theirs.get(*path), None | Some(Part { entry: Entry::File { .. }, .. }));
            match holder.filter(|_| is_plain) {
                Some(repository) => {
                    repositories.insert(repository);
                    self.plan_file(path, path.get(repository.len() + 1..).unwrap_or_default())?;
                }
                // One line tells of a repository that has gone.
                None if !self.theirs.contains_key(*path) && split(path).1 != b"HEAD" => {}
                None if self.links_new_submodule(path)? => self.take_theirs(path),
                None => self.hold(path),
            }
        }
        repositories.into_iter().try_for_each(|repository| self.plan_repository(repository))
    }

    /// Whether `path` is a `.git` file that names a repository of which this pull writes all, and so only what is
    /// harmless. Among refs, any text could pass for a config.
    fn links_new_submodule(&self, path: &[u8]) -> Result<bool, Error> {
        let (mut folder, name) = split(path);
        if name != GIT || self.ours.contains_key(path) {
            return Ok(false);
        }
        let [.., text] = self.texts(path)?;
        let Some(mut rest) = text.strip_prefix(b"gitdir: ").and_then(|it| it.strip_suffix(b"\n")) else {
            return Ok(false);
        };
        while let Some(inner) = rest.strip_prefix(b"../").filter(|_| !folder.is_empty()) {
            (folder, rest) = (split(folder).0, inner);
        }
        let git = join(folder, rest);
        let is_plain = !git.iter().any(u8::is_ascii_control)
            && !git.split(|byte| *byte == b'/').any(|name| name.eq_ignore_ascii_case(b"refs"));
        let is_new = !self.base.contains_key(&git)
            && !self.ours.contains_key(&git)
            && left_out(self.ours, &git).is_none();
        Ok(is_plain && is_new && is_repository(self.theirs, &git))
    }

    fn plan_file(&mut self, path: &[u8], inner: &[u8]) -> Result<(), Error> {
        let [base, ours, theirs] = self.sides(path);
        match inner.split(|byte| *byte == b'/').next().unwrap_or_default() {
            _ if is_object(inner) && ours.is_none() => self.take_theirs(path),
            _ if STATE.contains(&inner) => self.lay(path)?,
            b"reftable" => self.lay(path)?,
            // A log may be all that keeps a commit, such as an older stash, so it only grows.
            b"logs" if same(base, ours) && theirs.is_some() => {
                let [_, here, there] = self.texts(path)?;
                if there.starts_with(&here) {
                    self.take_theirs(path);
                }
            }
            b"config" if ours.is_none() => {
                let [.., theirs] = self.texts(path)?;
                self.pull.steps.insert(path.to_vec(), Some(Part::file(0o644, harmless_settings(&theirs))));
            }
            b"info" if inner == b"info/exclude" && same(base, ours) => self.take_theirs(path),
            b"info" if inner == b"info/refs" => {}
            b"objects" | b"refs" | b"packed-refs" | b"index" | b"logs" => {}
            name if TRIVIA.contains(&name) || is_object(inner) || inner.ends_with(b".sample") => {}
            _ => self.hold(path),
        }
        Ok(())
    }

    fn plan_repository(&mut self, git: &[u8]) -> Result<(), Error> {
        if self.base.contains_key(git) && !self.ours.contains_key(git) {
            self.conflict(git, "deleted here, and changed there");
            return Ok(());
        }
        for needed in [b"objects".as_slice(), b"refs"].map(|name| join(git, name)) {
            if !is_folder(self.ours.get(&needed)) {
                self.pull.steps.insert(needed, Some(Entry::Folder { mode: 0o755 }.into()));
            }
        }
        let [base, ours, theirs] = &self.refs(git)?;
        let mut left = Vec::new();
        // A ref that was deleted there stays, as it may be all that keeps its commits.
        for (name, new) in
            theirs.iter().filter(|(name, new)| ![base, ours].iter().any(|it| it.get(*name) == Some(new)))
        {
            if ours.get(name) == base.get(name) {
                self.set_ref(git, name, new);
                left.extend(ours.get_key_value(name).filter(|_| !name.starts_with(b"refs/remotes/")));
            } else if !name.starts_with(b"refs/remotes/") {
                self.conflict(&join(git, name), "moved on both sides");
            }
        }
        let (index, head) = (join(git, b"index"), join(git, b"HEAD"));
        for (name, commit) in left {
            self.keep_commit(git, name, commit);
        }
        if self.pull.steps.contains_key(&head) {
            let [_, detached, _] = self.texts(&head)?;
            self.keep_commit(git, b"HEAD", detached.trim_ascii());
        }
        let [.., config] = self.texts(&join(git, b"config"))?;
        let hash_bytes =
            if String::from_utf8_lossy(&config).contains("objectformat = sha256") { 32 } else { 20 };
        let [was, here, there] = self.texts(&index)?.map(|index| staged(&index, hash_bytes));
        let [old_head, our_head, their_head] = self.sides(&head);
        if there != was && !same(our_head, old_head) && !same(our_head, their_head) {
            self.conflict(&head, "another branch is checked out here");
        } else if there != was && here == was {
            self.take_theirs(&index);
        } else if there != was && here != there {
            self.conflict(&index, "changes were staged or committed on both sides");
        }
        Ok(())
    }

    fn set_ref(&mut self, git: &[u8], name: &[u8], target: &[u8]) {
        self.pull.steps.insert(join(git, name), Some(Part::file(0o644, [target, b"\n"].concat())));
    }

    /// For a ref that moves. Only git could tell whether history was rewritten, so its commit is always kept.
    fn keep_commit(&mut self, git: &[u8], name: &[u8], commit: &[u8]) {
        if let Some(keeper) = rescue_name(name, commit) {
            self.set_ref(git, &keeper, commit);
            self.pull.kept.push(quoted(&if git == GIT { keeper } else { join(git, &keeper) }));
        }
    }

    fn refs(&self, git: &[u8]) -> Result<[Refs; 3], Error> {
        let mut sides = self.texts(&join(git, b"packed-refs"))?.map(|text| {
            let packed = packed_refs(&text).into_iter();
            Refs::from_iter(
                packed.filter_map(|(path, it)| Some((path.strip_prefix(b".git/")?.to_vec(), it.to_vec()))),
            )
        });
        let folder = join(git, b"refs");
        let loose = [self.base, self.ours, self.theirs].into_iter().flat_map(|parts| below(parts, &folder));
        for path in BTreeSet::from_iter(loose.map(|(path, _)| path)) {
            let name = path.get(git.len() + 1..).unwrap_or_default();
            let [base, ours, theirs] = self.sides(path);
            if same(base, ours) && same(base, theirs) {
                sides.iter_mut().for_each(|refs| _ = refs.remove(name));
                continue;
            }
            for (refs, text) in sides.iter_mut().zip(self.texts(path)?).filter(|(_, text)| !text.is_empty()) {
                refs.insert(name.to_vec(), text.trim_ascii().to_vec());
            }
        }
        sides.iter_mut().for_each(|refs| refs.retain(|name, _| is_ref_name(name)));
        Ok(sides)
    }
}
