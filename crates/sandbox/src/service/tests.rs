use rutter_core::{Env, Mode};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::tests::{AS_GUEST, bash};
use crate::{Launcher, Places, Rules, Sandbox, await_vacant};

/// Answers each line with how many it has read.
const COUNTER: &str = "echo warning >&2; while read -r line; do echo $((++n)); done";

fn world() -> (TempDir, Sandbox, Policy) {
    let root = tempdir().unwrap();
    let session = root.path().join("session");
    let places =
        Places { workspace: root.path().into(), state_root: session.clone(), session: session.clone() };
    let sandbox = Sandbox::new(Launcher::new(std::env::current_exe().unwrap(), AS_GUEST), session);
    (root, sandbox, Policy::new(Mode::Full, places, &Env::default(), Rules::default()))
}

async fn count(service: &Service) -> Bytes {
    service.write("\n");
    service.read().await.unwrap()
}

#[tokio::test]
async fn it_outlasts_a_turn_and_its_successor_says_why_it_ended() {
    let (root, sandbox, policy) = world();
    let hold = || sandbox.service(&policy, "counter", bash(COUNTER, root.path()));
    let first = hold().await.unwrap();
    assert_eq!((first.is_new, first.replaces.clone(), count(&first).await), (true, None, "1\n".into()));
    assert!(first.notes(false).await.is_empty() && first.last_words() == "warning\n");
    drop(first);
    sandbox.end_turn().await;
    assert!(sandbox.jobs().is_empty());

    let again = hold().await.unwrap();
    assert_eq!((again.is_new, count(&again).await), (false, "2\n".into()));
    again.interrupt();
    assert_eq!(again.read().await, None);
    let next = hold().await.unwrap();
    assert_eq!(next.replaces, Some(Loss::Exited(Exit::Signal("SIGINT".into()))));
    assert_eq!((next.is_new, count(&next).await), (true, "1\n".into()));
}

#[tokio::test]
async fn more_than_a_frame_passes_both_ways() {
    let (root, sandbox, policy) = world();
    let service = sandbox.service(&policy, "echo", bash("exec cat", root.path())).await.unwrap();
    let sent: Vec<u8> = (0..=250).cycle().take(9 << 20).collect();
    service.write(sent.clone());
    let mut received = Vec::new();
    while received.len() < sent.len() {
        received.extend_from_slice(&service.read().await.unwrap());
    }
    assert!(received == sent);
}

#[tokio::test]
async fn an_idle_one_is_reclaimed_with_all_its_processes_even_while_paused() {
    let (root, mut sandbox, policy) = world();
    sandbox.services.idle_limit = Duration::ZERO;
    let hold = || sandbox.service(&policy, "sleeper", bash("sleep 600 & echo; wait", root.path()));
    hold().await.unwrap().read().await.unwrap();
    sandbox.end_turn().await;
    sandbox.services_ended().await;
    await_vacant(&root.path().join("session"), keeper::PATIENCE).await.unwrap();
    assert_eq!(hold().await.unwrap().replaces, Some(Loss::Idle));
}

#[tokio::test]
async fn it_ends_with_its_sandbox() {
    let (root, sandbox, policy) = world();
    let service = sandbox.service(&policy, "counter", bash(COUNTER, root.path())).await.unwrap();
    drop(sandbox);
    assert_eq!((service.read().await, service.loss()), (None, Some(Loss::Stopped)));
    await_vacant(&root.path().join("session"), keeper::PATIENCE).await.unwrap();
}
