//! The verdict on a call that a crash left open. It never guesses.

use crate::{Digest, Fact, OpenCall, Output, Probe, Progress, Recovery};

/// What the world shows of an open call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The content of a probed file now. `None`: there is no file.
    File(Option<Digest>),
    /// The file could not be read.
    Unreadable(String),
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
            | Progress::Asking
            | Progress::Dispatched(Recovery::Question(_)) => return None,
            Progress::Proposed => Ok(Output::error("not run: Rutter stopped before this call started.")),
            Progress::Dispatched(Recovery::Repeatable) => {
                Ok(Output::error("interrupted: Rutter stopped during this call. It is safe to repeat."))
            }
            Progress::Dispatched(Recovery::Probe(probe)) => judge_file(probe, evidence),
            Progress::Dispatched(Recovery::Unknown) => Err(match evidence {
                Evidence::Output(text) => format!("Its output so far:\n{text}"),
                _ => "No output of it is known.".to_owned(),
            }),
        };
        let call = self.call.clone();
        Some(match judged {
            Ok(output) => Fact::FunctionResponse { call, output, seen },
            Err(evidence) => Fact::CallParked { call, evidence },
        })
    }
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
