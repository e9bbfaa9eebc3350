//! The verdict on a call that a crash left open. It never guesses.

use crate::{
    CallStatus, Digest, Fact, OpenCall, Output, Phase, Probe, Progress, Recovery, Session, Turn, text,
};

/// What the world shows of an open call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The content of a probed file now. `None`: there is no file.
    File(Option<Digest>),
    /// The file could not be read.
    Unreadable(String),
    /// The rest of its plan has now been written.
    CarriedOut,
    /// The end of what a command had printed.
    Output(String),
    None,
}

impl OpenCall {
    /// Settles or parks the call, unless that has been done.
    pub fn verdict(&self, evidence: Evidence) -> Option<Fact> {
        let seen = match &self.progress {
            Progress::Dispatched(Recovery::Probe(probe)) if evidence == Evidence::File(Some(probe.after)) => {
                probe.seen_after()
            }
            _ => None,
        };
        let judged = match &self.progress {
            Progress::Answered(_)
            | Progress::Parked { .. }
            | Progress::Dispatched(Recovery::Question(_) | Recovery::Tasks { .. } | Recovery::Cell) => {
                return None;
            }
            Progress::Asking if self.parent.is_none() => return None,
            Progress::Proposed | Progress::Asking => {
                Ok(Output::error("not run: Rutter stopped before this call started."))
            }
            Progress::Dispatched(Recovery::Repeatable) => {
                Ok(Output::error("interrupted: Rutter stopped during this call. It is safe to repeat."))
            }
            Progress::Dispatched(Recovery::Probe(probe)) => judge_file(probe, evidence),
            Progress::Dispatched(Recovery::Plan { .. }) => match evidence {
                Evidence::CarriedOut => Ok(Output::ok("All its changes were applied.")),
                Evidence::Unreadable(why) => Err(format!("It may have been applied in part: {why}")),
                _ => Err("It may have been applied in part.".to_owned()),
            },
            Progress::Dispatched(Recovery::Unknown) => Err(match evidence {
                Evidence::Output(text) => format!("Its output so far:\n{text}"),
                _ => "No output of it is known.".to_owned(),
            }),
        };
        let call = self.call.clone();
        Some(match judged {
            Ok(output) => Fact::FunctionResponse { call, output, seen, whole: None, snapshot: None },
            Err(evidence) => Fact::CallParked { call, evidence },
        })
    }
}

impl Session {
    /// Settles each cell that a crash cut off, once all its calls have been.
    pub fn settle_cells(&self) -> Vec<Fact> {
        let Some(Turn { phase: Phase::Calling(batch), interrupted: Some(_), .. }) = &self.turn else {
            return Vec::new();
        };
        let cells = batch.calls.iter().filter(|open| open.progress == Progress::Dispatched(Recovery::Cell));
        let ready = cells.filter(|cell| batch.children(&cell.call).all(OpenCall::is_answered));
        ready.map(|cell| Fact::response(&cell.call, interrupted_cell(batch.children(&cell.call)))).collect()
    }
}

fn interrupted_cell<'a>(calls: impl Iterator<Item = &'a OpenCall>) -> Output {
    let line = |open: &OpenCall| {
        let outcome = match &open.progress {
            Progress::Answered(output) if output.status == CallStatus::Error => {
                text::one_line(&output.text, 160)
            }
            _ => "finished".to_owned(),
        };
        format!("\n{} {} {}: {outcome}", open.call, open.name, text::one_line(&open.arguments, 120))
    };
    let calls: String = calls.map(line).collect();
    let calls = if calls.is_empty() { " none".into() } else { text::clip(&calls, 16_000) };
    Output::error(format_args!(
        "interrupted: Rutter stopped during this script, and will not run it again. Its calls:{calls}"
    ))
}

fn judge_file(probe: &Probe, evidence: Evidence) -> Result<Output, String> {
    let path = &probe.path;
    let found = match evidence {
        Evidence::File(now) if now == Some(probe.after) => {
            return Ok(Output::ok(format!("The change to {path} was applied.")));
        }
        Evidence::File(now) if now == probe.before => {
            let cause =
                format!("not applied: Rutter stopped before {path} was changed. It is safe to repeat.");
            return Ok(Output::error(cause));
        }
        Evidence::Unreadable(why) => format!("{path} cannot be read: {why}."),
        _ => format!("{path} holds neither its old content nor the new."),
    };
    Err(match probe.before {
        Some(old) => format!("{found} `rutter blob {old}` prints the old content."),
        None => format!("{found} It did not exist before."),
    })
}
