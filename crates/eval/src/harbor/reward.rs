//! What a verifier leaves in /logs/verifier.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use rustix::fs::OFlags;
use rutter_sandbox::open_real;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum NoReward {
    #[error("the verifier wrote no reward.txt or reward.json in /logs/verifier")]
    Missing,
    #[error("the verifier's reward.txt does not hold a number")]
    Text,
    #[error("the verifier's reward.json must hold one number, or name one `reward`")]
    Json,
}

/// As in Harbor, the JSON comes first.
pub(super) fn read(logs: &Path) -> Result<f64, NoReward> {
    if let Some(text) = text_of(&logs.join("reward.json")) {
        let rewards: BTreeMap<String, f64> = serde_json::from_str(&text).map_err(|_| NoReward::Json)?;
        let only = rewards.values().next().filter(|_| rewards.len() == 1);
        return rewards.get("reward").or(only).copied().ok_or(NoReward::Json);
    }
    let text = text_of(&logs.join("reward.txt")).ok_or(NoReward::Missing)?;
    text.trim().parse().ok().filter(|reward: &f64| reward.is_finite()).ok_or(NoReward::Text)
}

/// The container chose what is there, so no symlink is followed.
fn text_of(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open_real(path, OFlags::RDONLY).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
#[test]
fn only_a_clear_number_is_a_reward() {
    let folder = tempfile::tempdir().unwrap();
    let logs = folder.path().canonicalize().unwrap();
    assert_eq!(read(&logs), Err(NoReward::Missing));
    for (name, text, reward) in [
        ("reward.txt", "", Err(NoReward::Text)),
        ("reward.txt", "NaN", Err(NoReward::Text)),
        ("reward.txt", "1\r\n", Ok(1.0)),
        ("reward.json", r#"{"accuracy": 0.5}"#, Ok(0.5)),
        ("reward.json", r#"{"a": 1, "reward": 0}"#, Ok(0.0)),
        ("reward.json", r#"{"a": 1, "b": 0}"#, Err(NoReward::Json)),
    ] {
        std::fs::write(logs.join(name), text).unwrap();
        assert_eq!(read(&logs), reward, "{text}");
    }
}
