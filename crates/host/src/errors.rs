//! Turns the errors of the layers below into a code and words for a person.

use rutter_config::ConfigError;
use rutter_core::{Refusal, SessionId, WakeupRefusal};
use rutter_protocol::{Code, RpcError, view};
use rutter_runtime::Error;
use rutter_store::StoreError;

pub(crate) trait About<T> {
    fn about(self, session: &SessionId) -> Result<T, RpcError>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, session: &SessionId) -> Result<T, RpcError> {
        self.map_err(|error| match error.into() {
            Error::Refused(refusal) => refused(session, refusal),
            Error::Halted(halted) => Code::STORAGE.because(halted),
            Error::Store(StoreError::Damaged(damage)) => Code::DAMAGED.because(format!(
                "session {session} is damaged: {damage}. `rutter log {session}` still reads it"
            )),
            Error::Store(error) => storage(error),
        })
    }
}

fn refused(session: &SessionId, refusal: Refusal) -> RpcError {
    let plainly = format!("session {session}: {refusal}");
    match &refusal {
        Refusal::Parked(calls) => Code::PARKED.because(view::parked_calls(session, calls)),
        Refusal::Busy => Code::BUSY.because(format!(
            "session {session} is running a turn; wait for it, or run `rutter cancel {session}`"
        )),
        Refusal::Waiting => Code::BUSY.because(format!(
            "session {session} is waiting for a person; see `rutter pending {session}`, or run \
             `rutter cancel {session}`"
        )),
        Refusal::Unfinished => Code::BUSY.because(plainly),
        Refusal::Restoring => Code::BUSY.because(format!("{plainly}; `rutter undo {session}` finishes it")),
        Refusal::QueueFull => Code::BUSY.because(refusal),
        Refusal::Away(to) => Code::AWAY.because(format!(
            "session {session} has moved to {to}; go on there, or bring it here with `rutter push` or \
             `rutter pull`"
        )),
        Refusal::NotRunning | Refusal::NothingToResume | Refusal::NothingTo(_) => {
            Code::NO_TURN.because(plainly)
        }
        Refusal::NotParked(_)
        | Refusal::NotAsked
        | Refusal::Sent
        | Refusal::Wakeup(WakeupRefusal::Unknown(_)) => Code::NOT_FOUND.because(plainly),
        Refusal::Wakeup(_) => Code::INVALID_PARAMS.because(plainly),
        Refusal::Blank | Refusal::TooLarge | Refusal::LongReply => Code::INVALID_PARAMS.because(refusal),
    }
}

pub(crate) fn storage(error: StoreError) -> RpcError {
    match error {
        StoreError::NoSession(_) => Code::NOT_FOUND.because(format!("{error}; `rutter sessions` lists them")),
        StoreError::Quota(_) => Code::QUOTA.because(error),
        StoreError::TooLarge => Code::INVALID_PARAMS.because(error),
        StoreError::Damaged(_) => Code::DAMAGED.because(error),
        _ => Code::STORAGE.because(error),
    }
}

pub(crate) fn config(error: ConfigError) -> RpcError {
    if matches!(error, ConfigError::NoModel) { Code::NO_MODEL } else { Code::CONFIG }.because(error)
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RpcError> + Send + 'static,
) -> Result<T, RpcError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Code::INTERNAL.because(error))?
}
