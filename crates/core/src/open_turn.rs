//! The turn that has started and not ended.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Approval, Batch, CallStatus, Digest, Digestion, Exchange, Interruption, Permission, Seq, Stop, ToolSpec,
    tools_tokens,
};

/// With the visible tools, well under the 128 that every provider takes.
pub const MAX_FOUND_TOOLS: usize = 96;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub started: Seq,
    /// Its latest run.
    pub run: Seq,
    pub interrupted: Option<Interruption>,
    /// Its latest request for a step.
    pub(crate) last_request: Seq,
    /// Why the last resume was refused.
    pub blocked: Option<String>,
    pub cancel_requested: bool,
    pub phase: Phase,
    pub steps: u64,
    /// Time spent running, over all its runs.
    pub spent_ms: u64,
    pub tools_used: BTreeSet<String>,
    /// Those not yet answered.
    pub approvals: BTreeMap<Seq, Approval>,
    /// What running commands have been allowed and denied.
    pub(crate) grants: Vec<Permission>,
    pub(crate) denied: Vec<Permission>,
    /// The deferred tools that are callable, oldest first.
    pub(crate) found: Vec<ToolSpec>,
    pub(crate) found_tokens: u64,
    /// The request in flight is for this summary.
    pub(crate) digestion: Option<Digestion>,
    /// Summaries that were of no use, since one was.
    pub(crate) summary_failures: u32,
    /// The last request was too large, and nothing has been done about it yet.
    pub(crate) overflowed: bool,
    /// How often each batch has failed since one last succeeded.
    pub(crate) failures: BTreeMap<Digest, u32>,
    /// How often the latest batch has.
    pub(crate) repeats: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    /// The model is to speak next.
    #[default]
    Ready,
    Asking,
    Calling(Batch),
    Answered(Stop),
}

impl Turn {
    /// The oldest found tools give way when there are too many, or they take more than `room` tokens.
    pub(crate) fn take_results(&mut self, exchanges: &[Exchange], room: u64) {
        for found in exchanges.iter().map(|exchange| &exchange.output.found).filter(|found| !found.is_empty())
        {
            for spec in found {
                match self.found.iter_mut().find(|known| known.name == spec.name) {
                    Some(known) => known.clone_from(spec),
                    None => self.found.push(spec.clone()),
                }
            }
            self.found_tokens = tools_tokens(&self.found);
            while (self.found.len() > MAX_FOUND_TOOLS || self.found_tokens > room)
                && let Some(oldest) = self.found.iter().position(|known| !found.contains(known))
            {
                self.found_tokens -= tools_tokens(&[self.found.remove(oldest)]);
            }
        }
        self.count_failure(exchanges);
    }

    fn count_failure(&mut self, exchanges: &[Exchange]) {
        if exchanges.iter().all(|exchange| exchange.output.status == CallStatus::Ok) {
            self.failures.clear();
            self.repeats = 0;
            return;
        }
        let parts = exchanges.iter().flat_map(|exchange| [&exchange.name, &exchange.arguments]);
        let fingerprint = parts.fold(Digest::START, |digest, part| digest.chain(part.as_bytes()));
        let count = self.failures.entry(fingerprint).or_default();
        *count += 1;
        self.repeats = *count;
    }
}
