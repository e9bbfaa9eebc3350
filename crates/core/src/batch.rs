//! A reply whose calls have not all been answered, and the way of each call from proposal to result.

use crate::session::{Checked, require};
use crate::{
    Block, CallId, CallStatus, Exchange, Millis, Origin, Output, Permission, Question, Recovery, Step, Stop,
    text,
};

/// All that is kept of a nested call's result: enough to report it after a crash.
const NESTED_RESULT_BYTES: usize = 600;

#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub stop: Stop,
    /// The model's calls in its order, and then those that they have made.
    pub calls: Vec<OpenCall>,
    origin: Origin,
    blocks: Vec<Block>,
    /// Call blocks whose `function_call` is yet to come.
    pub(crate) unnamed: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenCall {
    pub call: CallId,
    /// The cell that made it. The model is not shown such a call.
    pub parent: Option<CallId>,
    pub name: String,
    pub arguments: String,
    pub progress: Progress,
    pub dispatched_at: Millis,
    /// What a person has allowed for this call alone.
    pub granted: Vec<Permission>,
    /// What it has asked a person while it runs.
    pub dialogue: Option<Dialogue>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Proposed,
    /// It awaits an approval.
    Asking,
    Dispatched(Recovery),
    Parked {
        evidence: String,
    },
    Answered(Output),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dialogue {
    Asked(Question),
    Answered(String),
}

impl OpenCall {
    pub fn new(call: CallId, parent: Option<CallId>, name: String, arguments: String) -> Self {
        Self {
            call,
            parent,
            name,
            arguments,
            progress: Progress::Proposed,
            dispatched_at: 0,
            granted: Vec::new(),
            dialogue: None,
        }
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.progress, Progress::Answered(_))
    }
}

impl Batch {
    pub(crate) fn new(origin: Origin, blocks: Vec<Block>, stop: Stop) -> Self {
        let unnamed = blocks.iter().filter(|block| matches!(block, Block::Call { .. })).count();
        Self { stop, calls: Vec::new(), origin, blocks, unnamed }
    }

    pub(crate) fn get(&mut self, call: &CallId) -> Checked<&mut OpenCall> {
        self.calls.iter_mut().rfind(|open| open.call == *call).ok_or("names no open call")
    }

    pub(crate) fn children<'a>(&'a self, cell: &'a CallId) -> impl Iterator<Item = &'a OpenCall> {
        self.calls.iter().filter(move |open| open.parent.as_ref() == Some(cell))
    }

    pub(crate) fn propose(&mut self, open: OpenCall) -> Checked {
        match &open.parent {
            None => {
                self.unnamed = self.unnamed.checked_sub(1).ok_or("is a call that the reply did not make")?
            }
            Some(parent) => {
                require(
                    self.get(parent)?.progress == Progress::Dispatched(Recovery::Cell),
                    "has no running cell",
                )?;
            }
        }
        self.calls.push(open);
        Ok(())
    }

    pub(crate) fn answer(&mut self, call: &CallId, mut output: Output) -> Checked {
        require(self.children(call).all(OpenCall::is_answered), "settles a cell before its calls")?;
        let open = self.get(call)?;
        require(!open.is_answered(), "answers a call again")?;
        let ran = !matches!(open.progress, Progress::Proposed | Progress::Asking);
        require(
            ran || output.status == CallStatus::Error,
            "has a result for a call that was not dispatched",
        )?;
        require(!output.text.trim().is_empty(), "is blank")?;
        if open.parent.is_some() {
            output.text = text::head(&output.text, NESTED_RESULT_BYTES).to_owned();
        }
        (open.progress, open.dialogue) = (Progress::Answered(output), None);
        Ok(())
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unnamed == 0 && self.calls.iter().all(OpenCall::is_answered)
    }

    pub(crate) fn into_step(self) -> Step {
        let exchange = |open: OpenCall| match open {
            OpenCall {
                call, parent: None, name, arguments, progress: Progress::Answered(output), ..
            } => Some(Exchange { call, name, arguments, output }),
            _ => None,
        };
        let exchanges = self.calls.into_iter().filter_map(exchange).collect();
        Step { origin: self.origin, blocks: self.blocks, exchanges, disowned: false }
    }
}
