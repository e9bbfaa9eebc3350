//! The turns that can be taken back, and those that can be put back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::session::{Checked, require};
use crate::text::keywords;
use crate::{
    CallId, Context, Digest, Fact, Graph, Mode, Recovery, Refusal, Sender, Seq, Session, Settings, TASKS,
    TaskId, Work,
};

/// Older turns can still be forked, but what the model saw before them is not kept in memory.
pub const MAX_UNDO_TURNS: usize = 100;
/// Beyond so many, spans are read from the log when they are needed.
pub const MAX_HELD_SPANS: usize = 1000;

keywords! {
    Direction {
        Undo = "undo",
        Redo = "redo",
    }
}

/// The workspace around one call that could change it. A snapshot that is `None` could not be taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub call: CallId,
    pub before: Option<Digest>,
    pub after: Option<Digest>,
    /// The real path of the one file that it could change. `None`: it could change any.
    pub only: Option<String>,
    /// Its T1 and T2, which tell whether spans overlap.
    pub from: Seq,
    pub to: Option<Seq>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastTurn {
    pub ended: Option<Seq>,
    /// The start of its first message.
    pub prompt: String,
    pub workspace: PathBuf,
    pub spans: Vec<Span>,
    /// The claims of the tasks' work that it brought into the workspace.
    applied: Vec<Seq>,
    /// What the model knew on the other side of it: before, or after if it is undone.
    view: Option<Box<View>>,
}

#[derive(Clone, Debug, PartialEq)]
struct View {
    /// Copied only when the turn rewrites the context. Until then it is a start of the present one.
    context: Option<Context>,
    items: usize,
    /// Copied only when the turn changes it.
    graph: Option<Graph>,
    briefings: BTreeMap<String, String>,
    told: Option<Settings>,
    tasks: Value,
}

/// An undo or redo whose files are being written. It is carried through, after a crash too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    pub direction: Direction,
    /// What to write, and all that it overwrites.
    pub plan: Digest,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Past {
    /// Oldest first, the open one included.
    pub turns: Vec<PastTurn>,
    /// The last is the next to redo.
    pub undone: Vec<PastTurn>,
    pub restoring: Option<Restore>,
    /// Spans are missing, which a new fold of the log would have.
    pub lacks_spans: bool,
}

impl Recovery {
    /// Whether the workspace is snapshotted around a call of this kind.
    pub fn may_change_files(&self, mode: Mode) -> bool {
        mode != Mode::ReadOnly && matches!(self, Self::Probe(_) | Self::Plan { .. } | Self::Unknown)
    }
}

impl PastTurn {
    pub fn can_restore(&self) -> bool {
        self.view.is_some()
    }
}

impl Past {
    pub fn has_open_span(&self) -> bool {
        self.turns.last().is_some_and(|turn| turn.spans.iter().any(|span| span.to.is_none()))
    }

    pub(crate) fn open_span(&mut self, span: Span) {
        if let Some(turn) = self.turns.last_mut() {
            turn.spans.push(span);
        }
    }

    /// Closes the span of `call`, or every open one.
    pub(crate) fn close_span(
        &mut self,
        call: Option<&CallId>,
        after: Option<Digest>,
        seq: Seq,
        among: usize,
    ) {
        let spans =
            self.turns.last_mut().into_iter().flat_map(|turn| turn.spans.iter_mut().rev().take(among));
        for span in spans.filter(|span| span.to.is_none() && call.is_none_or(|call| *call == span.call)) {
            (span.after, span.to) = (after, Some(seq));
        }
    }

    pub(crate) fn note_applied(&mut self, claims: &[Seq]) {
        if let Some(turn) = self.turns.last_mut() {
            turn.applied.extend(claims);
        }
    }

    /// Call it before the context is changed in any way but by growing.
    pub(crate) fn before_rewrite(&mut self, context: &Context) {
        if let Some(view) = self.turns.last_mut().and_then(|turn| turn.view.as_mut()) {
            view.context.get_or_insert_with(|| context.clone());
        }
    }

    pub(crate) fn before_replanning(&mut self, graph: &Graph) {
        if let Some(view) = self.turns.last_mut().and_then(|turn| turn.view.as_mut()) {
            view.graph.get_or_insert_with(|| graph.clone());
        }
    }
}

impl Session {
    /// The turn that an undo or a redo would act on.
    pub fn turn_to(&self, direction: Direction) -> Result<&PastTurn, Refusal> {
        let turns = if direction == Direction::Undo { &self.past.turns } else { &self.past.undone };
        turns.last().filter(|turn| turn.view.is_some()).ok_or(Refusal::NothingTo(direction))
    }

    /// The work of these tasks and of all that they built on, less what is in the workspace.
    pub fn unapplied_work(&self, tasks: &[TaskId]) -> Vec<Work> {
        let mut work = self.graph.work_behind(tasks);
        work.retain(|it| self.past.turns.iter().all(|turn| !turn.applied.contains(&it.claim)));
        work
    }

    pub fn begin_restore(&self, restore: Restore) -> Result<Fact, Refusal> {
        self.check_idle()?;
        if self.turn.is_some() {
            return Err(Refusal::Unfinished);
        }
        self.turn_to(restore.direction).map(|_| Fact::RestoreStarted(restore))
    }

    fn view(&self) -> Box<View> {
        let tasks = self.state.get(TASKS).map(|tasks| tasks.value.clone()).unwrap_or_default();
        let (items, briefings, told) =
            (self.context.items().len(), self.briefings.clone(), self.told.clone());
        Box::new(View { context: None, items, graph: None, briefings, told, tasks })
    }

    pub(crate) fn remember_turn(&mut self, prompt: String, workspace: PathBuf) {
        let view = Some(self.view());
        self.past.turns.push(PastTurn {
            ended: None,
            prompt,
            workspace,
            spans: Vec::new(),
            applied: Vec::new(),
            view,
        });
        self.past.undone.clear();
        if let Some(old) = self.past.turns.iter_mut().rev().nth(MAX_UNDO_TURNS) {
            (old.view, old.spans) = (None, Vec::new());
        }
    }

    /// Keeps a long session's memory flat. A task keeps its spans, as saving its work reads them.
    pub fn shed_spans(&mut self) {
        let held: usize =
            self.past.turns.iter().rev().take(MAX_UNDO_TURNS).map(|turn| turn.spans.len()).sum();
        if held > MAX_HELD_SPANS && self.summary.parent.is_none() {
            for turn in &mut self.past.turns {
                turn.spans.retain(|span| span.to.is_none());
                turn.spans.shrink_to_fit();
            }
            self.past.lacks_spans = true;
        }
    }

    pub(crate) fn start_restore(&mut self, restore: Restore) -> Checked {
        require(self.begin_restore(restore).is_ok(), "takes back no turn")?;
        self.past.restoring = Some(restore);
        Ok(())
    }

    pub(crate) fn finish_restore(&mut self) -> Checked {
        let direction = self.past.restoring.take().ok_or("finishes no undo")?.direction;
        let mut now = self.view();
        (now.context, now.graph) = (Some(self.context.clone()), Some(self.graph.clone()));
        let Past { turns, undone, .. } = &mut self.past;
        let (from, to) = if direction == Direction::Undo { (turns, undone) } else { (undone, turns) };
        let mut turn = from.pop().ok_or("finishes no undo")?;
        let view = *turn.view.replace(now).ok_or("finishes no undo")?;
        to.push(turn);
        if let Some(context) = view.context {
            self.context = context;
        }
        self.context.truncate(view.items);
        if let Some(graph) = view.graph {
            self.graph = graph;
        }
        self.unsent.retain(|unsent| unsent.sender != Sender::Rutter);
        // Before the first turn there was nothing to know, but its system text stays.
        if view.told.is_some() {
            (self.briefings, self.told) = (view.briefings, view.told);
        }
        if let Some(tasks) = self.state.get_mut(TASKS) {
            tasks.value = view.tasks;
        }
        self.seen.clear();
        self.spending.context_tokens = self.size();
        Ok(())
    }

    /// Turns from before this point belong to another session or machine, which has their snapshots.
    pub(crate) fn forget_past(&mut self) {
        self.past.turns.iter_mut().for_each(|turn| (turn.view, turn.spans) = (None, Vec::new()));
        (self.past.undone, self.past.restoring) = (Vec::new(), None);
    }
}
