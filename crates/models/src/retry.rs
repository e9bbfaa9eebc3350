//! When to send a failed request again.

use std::time::Duration;

use crate::{ErrorKind, ModelError};

const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The wait doubles this often, up to 16 s.
const DOUBLINGS: u32 = 5;
const TRANSIENT_RETRIES: u32 = 7;
const UNREACHABLE_RETRIES: u32 = 3;
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

impl ModelError {
    /// How long to wait before the same request is sent again, or `None` to give up.
    ///
    /// `attempt` counts the failures so far, from 1. Any number will do as `jitter`; it adds up to a quarter.
    pub fn retry_wait(&self, attempt: u32, jitter: u64) -> Option<Duration> {
        let (retries, told) = match self.kind {
            ErrorKind::Transient { retry_after } => (TRANSIENT_RETRIES, retry_after.unwrap_or_default()),
            ErrorKind::Unreachable => (UNREACHABLE_RETRIES, Duration::ZERO),
            _ => return None,
        };
        let back_off = FIRST_WAIT * (1 << attempt.saturating_sub(1).min(DOUBLINGS));
        let spread = back_off * u32::from(jitter as u8) / 1_024;
        (attempt <= retries && told <= LONGEST_RETRY_AFTER).then(|| back_off.max(told) + spread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(kind: ErrorKind, jitter: u64) -> Vec<u128> {
        let error = ModelError { kind, cause: String::new(), advice: "" };
        (1..).map_while(|attempt| error.retry_wait(attempt, jitter)).map(|wait| wait.as_millis()).collect()
    }

    fn told(seconds: u64) -> ErrorKind {
        ErrorKind::Transient { retry_after: Some(Duration::from_secs(seconds)) }
    }

    #[test]
    fn waits_double_and_end() {
        let transient = ErrorKind::Transient { retry_after: None };
        assert_eq!(waits(transient, 0), [500, 1_000, 2_000, 4_000, 8_000, 16_000, 16_000]);
        assert!((59_000..60_000).contains(&waits(transient, u64::MAX).iter().sum::<u128>()));
        assert_eq!(waits(ErrorKind::Unreachable, 0), [500, 1_000, 2_000]);
    }

    #[test]
    fn retry_after_is_obeyed_within_reason() {
        assert_eq!(waits(told(3), 0)[..4], [3_000, 3_000, 3_000, 4_000]);
        assert_eq!(waits(told(120), 0)[0], 120_000);
        assert!(waits(told(121), 0).is_empty() && waits(told(u64::MAX), 9).is_empty());
    }

    #[test]
    fn a_refused_request_is_never_sent_again_unchanged() {
        for kind in [
            ErrorKind::Fatal,
            ErrorKind::Rejected,
            ErrorKind::Overflow,
            ErrorKind::Reasoning,
            ErrorKind::Image,
        ] {
            assert!(waits(kind, 0).is_empty());
        }
    }
}
