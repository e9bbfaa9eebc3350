//! What a running turn does next.

use crate::{Fact, Interruption, Millis, OpenCall, Outcome, Phase, Progress, Repair, Session, Stop};

/// A batch that has failed this often, with no success in between, earns a warning.
const WARN_AT_REPEATS: u32 = 3;
/// At this many the turn ends.
const MAX_REPEATS: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Log these facts and send the request that the last one stands for.
    Ask(Vec<Fact>),
    Call {
        calls: Vec<OpenCall>,
        stop: Stop,
    },
    /// Log these facts and look again.
    Settle(Vec<Fact>),
    /// Commit, and look again when the log has changed, or at this time.
    Wait {
        until: Option<Millis>,
    },
    /// Log these facts and leave the loop.
    Leave(Vec<Fact>),
}

pub(crate) const TAG: &str = "<rutter>";

/// Marks Rutter's own words, so that the model does not take them for the person's.
pub(crate) fn tagged(text: impl std::fmt::Display) -> String {
    format!("{TAG}{text}</rutter>")
}

impl Fact {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::TurnEnded { outcome: Outcome::Failed, reason: Some(reason.into()) }
    }

    pub(crate) fn ended(outcome: Outcome) -> Self {
        Self::TurnEnded { outcome, reason: None }
    }

    pub fn notice(text: impl std::fmt::Display) -> Self {
        Self::Notice { text: tagged(text) }
    }
}

impl Session {
    /// `must_stop` is a reason from outside to leave, which yields to open calls and to the turn's own end.
    /// Returns `None` unless a turn is running.
    pub fn next(&self, must_stop: Option<Fact>, now: Millis) -> Option<Next> {
        let turn = self.turn.as_ref().filter(|turn| turn.interrupted.is_none())?;
        let mode = self.settings.as_ref().map(|settings| settings.mode);
        let reconfigured = self.chosen.mode.is_some() && self.chosen.mode != mode;
        let must_stop =
            must_stop.or(reconfigured.then_some(Fact::RunInterrupted { cause: Interruption::Reconfigured }));
        let steered = self.is_steered();
        let max_steps = self.settings.as_ref().and_then(|settings| settings.limits.max_steps);
        let end = match &turn.phase {
            Phase::Calling(batch) => {
                let calls: Vec<_> = self.runnable_calls().cloned().collect();
                match must_stop {
                    _ if turn.cancel_requested => Some(Fact::ended(Outcome::Cancelled)),
                    Some(end @ Fact::TurnEnded { .. }) => Some(end),
                    Some(change @ Fact::RunInterrupted { cause: Interruption::Reconfigured })
                        if !calls.is_empty() =>
                    {
                        Some(change)
                    }
                    _ if !calls.is_empty() => return Some(Next::Call { calls, stop: batch.stop }),
                    _ if let Some(facts) = self.end_wait(now) => return Some(Next::Settle(facts)),
                    _ if !self.can_ask() && !self.give_up_asking().is_empty() => {
                        return Some(Next::Settle(self.give_up_asking()));
                    }
                    None if self.graph.is_active() => {
                        return Some(Next::Wait {
                            until: batch.calls.iter().filter_map(OpenCall::deadline).min(),
                        });
                    }
                    Some(interruption) if self.graph.is_active() => Some(interruption),
                    _ => Some(Fact::RunInterrupted { cause: Interruption::Waiting }),
                }
            }
            _ if turn.cancel_requested => Some(Fact::ended(Outcome::Cancelled)),
            // A turn lasts as long as its tasks.
            Phase::Answered(Stop::Finished) if !steered && let Some(facts) = self.wake_supervisor() => {
                return Some(Next::Settle(facts));
            }
            Phase::Answered(Stop::Finished) if !steered && self.graph.is_active() => match must_stop {
                None => return Some(Next::Wait { until: None }),
                must_stop => must_stop,
            },
            Phase::Answered(stop) if !steered => Some(match stop {
                Stop::Finished => Fact::ended(Outcome::Completed),
                Stop::Length => Fact::failed(
                    "the reply was cut short by the model's token limit; ask it to go on, \
                     or raise max_output_tokens",
                ),
                Stop::Refused => {
                    Fact::failed("the model or its provider refused to answer; reword the request")
                }
            }),
            _ if turn.repeats >= MAX_REPEATS && !steered => Some(Fact::failed(format!(
                "the model made the same failing call {MAX_REPEATS} times; tell it what to do instead"
            ))),
            _ if max_steps.is_some_and(|max| turn.steps >= max) => {
                Some(Fact::failed(format!("the limit of {} steps was reached (--max-steps)", turn.steps)))
            }
            _ => must_stop,
        };
        Some(match end {
            None => match self.compaction() {
                Some(facts) if matches!(facts.last(), Some(Fact::SummaryRequest(_))) => Next::Ask(facts),
                Some(facts) => Next::Settle(facts),
                None => Next::Ask(self.request(turn.repeats)),
            },
            Some(Fact::TurnEnded { .. }) if self.graph.is_active() => match self.stop_tasks() {
                stops if stops.is_empty() => Next::Wait { until: None },
                stops => Next::Settle(stops),
            },
            Some(end @ Fact::TurnEnded { .. }) => Next::Leave(self.wind_up(end)),
            Some(interruption) => Next::Leave(vec![interruption]),
        })
    }

    /// A call that awaits approval holds back those after it, which may depend on it.
    pub(crate) fn runnable_calls(&self) -> impl Iterator<Item = &OpenCall> {
        let ahead = self.open_calls().iter().take_while(|open| open.progress != Progress::Asking);
        ahead.filter(|open| open.progress == Progress::Proposed)
    }

    fn request(&self, repeats: u32) -> Vec<Fact> {
        // A retry finds the warning at the end of the context already.
        let fresh = !self.context.ends_unanswered();
        let warning = (fresh && repeats == WARN_AT_REPEATS).then(|| {
            Fact::notice(format_args!(
                "This exact call has now failed {repeats} times. Repeating it will end the turn. \
                 Read the error, then try another way or say what blocks you."
            ))
        });
        let room = self
            .context
            .room_for(self.unsent.iter().flat_map(|unsent| &unsent.message.images))
            .map(Fact::ContextRepaired);
        warning.into_iter().chain(room).chain([Fact::ModelRequest]).collect()
    }

    /// Whether this repair would change the next request. An unchanged one is never sent after a refusal.
    pub fn can_repair(&self, repair: Repair) -> bool {
        if self.turn.as_ref().is_some_and(|turn| turn.digestion.is_some()) {
            return false;
        }
        match repair {
            Repair::Reasoning => self.context.has_owned_steps(),
            Repair::Images { .. } => self.context.has_images(),
            Repair::Excess { bytes } => self.context.longest_in_steps() > bytes,
            Repair::Unanswered => self.context.has_unanswered_person(),
        }
    }
}
