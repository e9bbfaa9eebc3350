//! What a turn's commands moved into, out of, or among the paths that snapshots do not keep.
//!
//! Where one end of a move is kept, it stands for the other end too. Where neither is, both are `Entry::Moved`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rutter_core::Millis;

use crate::changes::{Sides, not_kept};
use crate::index::GIT;
use crate::plan::ancestors;
use crate::tree::{Child, Compared, split};
use crate::{Entry, Identity, Reason, quoted};

const WAS: usize = 0;
const IS: usize = 1;

/// Follows one turn, from command to command.
#[derive(Default)]
pub(crate) struct Moves {
    workspace: PathBuf,
    began: Millis,
    /// A line for each path that undo leaves.
    pub(crate) left: BTreeSet<String>,
    /// Paths that are not kept, yet are to be restored from where they went.
    pub(crate) sources: BTreeSet<Vec<u8>>,
    /// All that has left its path.
    departed: HashSet<Identity>,
    /// The files that commands made, in order.
    made: Vec<Vec<u8>>,
    /// What is not kept, and was not there before the turn.
    appeared: BTreeSet<Vec<u8>>,
    /// What is not kept and is gone without trace, each with how many files had been made by then.
    lost: Vec<(Vec<u8>, usize)>,
}

fn identity(side: &Option<Child>) -> Option<Identity> {
    side.as_ref()?.identity
}

fn is_kept(side: &Option<Child>) -> bool {
    side.as_ref().is_some_and(|child| !matches!(child.entry, Entry::NotKept(_)))
}

/// The paths in `folder`, at any depth. `0` follows `/`.
pub(crate) fn below(folder: &[u8]) -> std::ops::Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, b"0"].concat()
}

fn replaced(compared: &Compared) -> impl Iterator<Item = (&Vec<u8>, &[Option<Child>; 2])> {
    compared.iter().filter(|(_, [was, is])| identity(was) != identity(is))
}

/// Where each moved thing was, and where it is.
fn routes(compared: &Compared) -> HashMap<Identity, [Vec<u8>; 2]> {
    let from: HashMap<_, _> =
        replaced(compared).filter_map(|(path, [was, _])| Some((identity(was)?, path))).collect();
    let route = |to: &Vec<u8>, moved| Some((moved, [from.get(&moved)?.to_vec(), to.clone()]));
    replaced(compared).filter_map(|(to, [_, is])| route(to, identity(is)?)).collect()
}

/// For the moves with an end that is not kept: by path, what was taken from it, and what was put there.
fn carried(compared: &Compared) -> [BTreeMap<Vec<u8>, Option<Entry>>; 2] {
    let (routes, mut ends) = (routes(compared), [BTreeMap::new(), BTreeMap::new()]);
    for (moved, route @ [from, to]) in &routes {
        let (Some([was, in_its_place]), Some([_, is])) = (compared.get(from), compared.get(to)) else {
            continue;
        };
        // Such as a log that was rotated: nothing is lost or split if both stay.
        let is_rotated =
            !is_kept(was) && !is_kept(is) && in_its_place.is_some() && split(from).0 == split(to).0;
        if is_rotated || is_kept(was) && is_kept(is) {
            continue;
        }
        let side = if is_kept(was) { WAS } else { IS };
        let is_whole = route.iter().any(|path| split(path).1 == GIT);
        let known = &route[side];
        for (path, sides) in compared.get_key_value(known).into_iter().chain(compared.range(below(known))) {
            let Some(child) = &sides[side] else { continue };
            let entry = match (&child.entry, child.identity) {
                _ if is_whole => (path == known).then_some(Entry::Moved(*moved)),
                (_, Some(own)) if own != *moved && routes.contains_key(&own) => continue,
                (Entry::NotKept(_), Some(own)) => Some(Entry::Moved(own)),
                (Entry::NotKept(_), None) => continue,
                (entry, _) => Some(entry.clone()),
            };
            for (end, top) in ends.iter_mut().zip(route) {
                end.insert([top, path.get(known.len()..).unwrap_or_default()].concat(), entry.clone());
            }
        }
    }
    ends
}

impl Moves {
    pub(crate) fn new(workspace: PathBuf, began: Millis) -> Self {
        Self { workspace, began, ..Self::default() }
    }

    fn on_disk(&self, path: &[u8]) -> Option<std::fs::Metadata> {
        self.workspace.join(OsStr::from_bytes(path)).symlink_metadata().ok()
    }

    pub(crate) fn leave_late(&mut self, path: &[u8]) {
        self.left.insert(format!("{} was changed after Rutter stopped", quoted(path)));
    }

    /// Drops what was changed late, and both ends of what was moved late.
    fn drop_late(&mut self, compared: &mut Compared, late: &BTreeSet<Vec<u8>>) {
        for route in routes(compared).into_values().filter(|[_, to]| late.contains(to)) {
            for path in route {
                compared.extract_if(below(&path), |_, _| true).for_each(drop);
                compared.remove(&path).inspect(|_| self.leave_late(&path));
            }
        }
        for path in late {
            compared.remove(path).inspect(|_| self.leave_late(path));
        }
    }

    /// What one command changed, or several that overlap. `late` is not their work, and they did not make `brought`.
    pub(crate) fn follow(
        &mut self,
        mut compared: Compared,
        late: &BTreeSet<Vec<u8>>,
        brought: &BTreeSet<Vec<u8>>,
    ) -> BTreeMap<Vec<u8>, Sides> {
        self.drop_late(&mut compared, late);
        self.departed.extend(replaced(&compared).filter_map(|(_, [was, _])| identity(was)));
        let [taken, put] = carried(&compared);
        let (mut sides, mut lost) = (BTreeMap::<_, Sides>::new(), Vec::new());
        for (path, [was, is]) in compared {
            let is_new =
                identity(&is).is_none_or(|it| !self.departed.contains(&it)) && !put.contains_key(&path);
            let is_old = identity(&is).is_some_and(|it| {
                Some(it) != identity(&was) && (it.is_older_than(self.began) || brought.contains(&path))
            });
            let is_linked = || self.on_disk(&path).is_some_and(|meta| !meta.is_dir() && meta.nlink() > 1);
            if is_new && is_old && is_kept(&is) && (was.is_none() || is_kept(&was)) && !is_linked() {
                self.left.insert(format!(
                    "{} was moved here from a place that snapshots do not cover",
                    quoted(&path)
                ));
                continue;
            }
            let [was, is] = [was, is].map(|side| side.map(|child| child.entry));
            match (&was, &is) {
                (None, Some(Entry::File { .. })) if is_new => self.made.push(path.clone()),
                (None, Some(Entry::NotKept(_))) if is_new => _ = self.appeared.insert(path.clone()),
                (Some(Entry::NotKept(Reason::Special)), _) => {}
                (Some(Entry::NotKept(_)), None) if !taken.contains_key(&path) && path != GIT => {
                    lost.push(path.clone())
                }
                _ => {}
            }
            if was != is || not_kept(&is).is_some() {
                sides.insert(path, (was, is));
            }
        }
        lost.retain(|path| {
            !ancestors(path).chain([path.as_slice()]).any(|path| self.appeared.contains(path))
        });
        self.lost.extend(lost.into_iter().map(|path| (path, self.made.len())));
        for (path, entry) in taken {
            let (was, is) = sides.entry(path.clone()).or_default();
            // Whatever has taken its place is then found to be in the way.
            is.take_if(|is| matches!(is, Entry::NotKept(_)));
            *was = entry;
            self.sources.insert(path);
        }
        for (path, entry) in put {
            let (was, is) = sides.entry(path.clone()).or_default();
            if let Some(why) = not_kept(was) {
                self.left.insert(format!("what {} held before {why}", quoted(&path)));
                *was = None;
            }
            *is = entry;
        }
        sides
    }

    /// Drops each `Moved` whose other end is gone. Gives a line for each thing that an undo may lose for good.
    pub(crate) fn finish(&mut self, sides: &mut BTreeMap<Vec<u8>, Sides>) -> Vec<String> {
        let mut ends = HashMap::<Identity, [bool; 2]>::new();
        for (side, entry) in sides.values().flat_map(|(was, is)| [(WAS, was), (IS, is)]) {
            if let Some(Entry::Moved(moved)) = entry {
                ends.entry(*moved).or_default()[side] = true;
            }
        }
        for entry in sides.values_mut().flat_map(|(was, is)| [was, is]) {
            entry
                .take_if(|entry| matches!(entry, Entry::Moved(moved) if ends.get(moved) != Some(&[true; 2])));
        }
        let deleted =
            self.made.iter().enumerate().find(|(_, path)| matches!(sides.get(*path), Some((None, Some(_)))));
        let Some((first, copy)) = deleted else { return Vec::new() };
        let at_risk = self.lost.iter().filter(|(path, made)| first < *made && self.on_disk(path).is_none());
        let line = |(path, _): &(Vec<u8>, _)| {
            let (path, copy) = (quoted(path), quoted(copy));
            format!(
                "{path} is gone and no snapshot holds it, so a new file such as {copy} may be its only copy (if you do not need it, make an empty {path})"
            )
        };
        at_risk.map(line).collect()
    }
}
