//! A person's side of a job: watching its output, and typing into its terminal.

use rutter_core::{CallId, Input, Sender, Session, SessionId};
use rutter_protocol::{Code, JobOutput, ReadJob, RpcError, TypeIntoJob};

use crate::errors::About;
use crate::host::Host;

/// A terminal's own limit on a line.
const MAX_INPUT_BYTES: usize = 4 << 10;
/// Of notices that the model has not been sent. More would crowd its context, and the queue of messages.
const MAX_UNSENT_BYTES: usize = 32 << 10;

fn no_job(session: &SessionId, job: &CallId) -> RpcError {
    Code::NOT_FOUND
        .because(format!("session {session} has no job {job}; none outlives a restart of the Host"))
}

fn unsent_notice_bytes(session: &Session) -> usize {
    let notices = session.unsent.iter().filter(|unsent| unsent.sender == Sender::Rutter);
    notices.map(|notice| notice.message.text.len()).sum()
}

impl Host {
    pub(crate) fn job_output(&self, ReadJob { session, job, from }: ReadJob) -> Result<JobOutput, RpcError> {
        let glimpse = self.slot(&session).sandbox.job_table().glimpse(&job, from);
        let (text, bytes) = glimpse.ok_or_else(|| no_job(&session, &job))?;
        Ok(JobOutput { text, skipped: bytes.start.saturating_sub(from), next: bytes.end })
    }

    pub(crate) async fn type_into_job(&self, request: TypeIntoJob) -> Result<(), RpcError> {
        let TypeIntoJob { session, id, job, text } = request;
        if !(1..=MAX_INPUT_BYTES).contains(&text.len()) {
            return Err(Code::INVALID_PARAMS.because("type 1 byte to 4 KiB at a time"));
        }
        let slot = self.slot(&session);
        // The desk is held to the end, so keys arrive once each and in the order of the log.
        let desk = slot.open().await?;
        if desk.journal.read(|state| state.inputs.contains_key(&id)) {
            return Ok(());
        }
        let ended = || Code::NOT_FOUND.because(format!("job {job} has ended, so nothing was typed"));
        match slot.sandbox.jobs().into_iter().find(|known| known.id == job) {
            None => return Err(no_job(&session, &job)),
            Some(known) if !known.running => return Err(ended()),
            Some(known) if !known.terminal => {
                return Err(Code::INVALID_PARAMS.because(format!("job {job} has no terminal to type into")));
            }
            Some(_) => {}
        }
        if desk.journal.read(unsent_notice_bytes) > MAX_UNSENT_BYTES {
            return Err(Code::BUSY
                .because("the model has yet to hear of much that was typed; send it a message first"));
        }
        let notice = format!("The user types into job {job}: {}", serde_json::Value::from(text.as_str()));
        desk.journal.deliver(&id, &Input::Notice { text: notice }).await.about(&session)?;
        slot.sandbox.job_table().type_into(&job, text).map_err(|_| ended())
    }
}
