//! Approvals, questions and the task list. File tools obey the policy with no help from the kernel.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Reply, Step, steps};
use serde_json::json;

use crate::world::{Running, World, assert_holds, until};

fn write(path: &Path) -> Call {
    Call::new("Write", json!({"path": path, "content": "new\n"}))
}

fn outside(world: &World, name: &str) -> PathBuf {
    Path::new(&world.env["HOME"]).join(name)
}

fn waiting(world: &World, steps: impl IntoIterator<Item = Step>) -> (Running, String) {
    let (client, session) = world.begin(&["--ask"], steps);
    until("the question", || !world.events(&session, "run_interrupted").is_empty());
    assert_eq!(world.status(&session), "waiting");
    (client, session)
}

#[test]
fn with_nobody_to_ask_the_model_is_told_what_was_denied_and_how_to_get_it() {
    let world = World::new();
    let file = outside(&world, "notes");
    let session =
        world.turn(&[], steps![write(&file), Call::new("Ask", json!({"question": "Which?"})), "ok"]);
    let request = world.last_request();
    assert_holds(request.results()[0], &["Error: denied", file.to_str().unwrap(), "[sandbox]"]);
    assert_holds(request.results()[1], &["Error: nobody can answer"]);
    assert!(!file.exists() && world.events(&session, "tool_dispatch").is_empty());
}

#[test]
fn an_approval_survives_a_crash_and_holds_back_the_calls_after_it() {
    let world = World::new();
    let file = outside(&world, "notes");
    let batch =
        Reply::default().call(write("before".as_ref())).call(write(&file)).call(write("after".as_ref()));
    let (client, session) = waiting(&world, steps![batch, "ok"]);
    drop(client);
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(world.status(&session), "waiting");
    assert_eq!((world.read("before").is_some(), file.exists(), world.read("after")), (true, false, None));
    world.rutter(&["run", "--session", &session, "other"]).fails(1, &["rutter pending"]);
    assert_holds(
        &world.rutter(&["pending", &session]).exits(0).stdout,
        &["May Rutter write", "+new", "rutter approve"],
    );

    world.rutter(&["approve", &session]).exits(0);
    until("the turn's end", || world.status(&session) == "idle");
    assert!(file.exists() && world.read("after").is_some());
    assert_eq!(world.model.requests().len(), 2);
    world.rutter(&["approve", &session]).fails(2, &["not waiting"]);
    world.rutter(&["verify"]).exits(0);
}

#[test]
fn a_grant_lasts_as_long_as_it_says_and_reaches_no_other_path() {
    for (scope, same_session, new_session) in
        [("once", false, false), ("session", true, false), ("always", true, true)]
    {
        let world = World::new();
        let (file, other) = (outside(&world, "notes"), outside(&world, "other"));
        let (client, session) = waiting(&world, steps![write(&file), "ok"]);
        world.rutter(&["approve", &session, "--for", scope]).exits(0);
        client.wait().exits(0);
        for (flags, allowed) in [(&["--session", &session][..], same_session), (&[], new_session)] {
            fs::remove_file(&file).ok();
            world.turn(flags, steps![write(&file), write(&other), "ok"]);
            assert_eq!((file.exists(), other.exists()), (allowed, false), "{scope} {flags:?}");
        }
    }
}

#[test]
fn a_denial_carries_the_persons_words_and_a_cancel_settles_what_waits() {
    let world = World::new();
    let file = outside(&world, "notes");
    let (client, session) = waiting(&world, steps![write(&file), write(&file), "ok"]);
    world.rutter(&["deny", &session, "--note", "keep it in the project"]).exits(0);
    until("the second question", || world.events(&session, "run_interrupted").len() == 2);
    assert_holds(world.last_request().results()[0], &["Error: denied", "keep it in the project"]);
    world.rutter(&["cancel", &session]).exits(0);
    client.wait().exits(130);
    assert!(!file.exists());
    world.turn(&["--session", &session], []);
}

#[test]
fn a_question_goes_on_waiting_under_a_new_host_and_takes_a_choice_by_number() {
    let world = World::new();
    let ask = Call::new("Ask", json!({"question": "Which database?", "choices": ["SQLite", "PostgreSQL"]}));
    let (client, session) = waiting(&world, steps![ask, "ok"]);
    let first = world.host_pid();
    kill_process(Pid::from_raw(first.unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    until("the client's return", || world.events(&session, "run_interrupted").len() == 2);
    world.rutter(&["answer", &session, "2"]).exits(0);
    assert_holds(&client.wait().exits(0).stderr, &["Which database?", "2. PostgreSQL", "rutter answer"]);
    assert_eq!(world.last_request().results(), ["The user answers: PostgreSQL"]);
}

#[test]
fn a_stale_task_list_is_refused_with_the_current_one() {
    let world = World::new();
    let tasks = |text: &str| {
        Call::new("Tasks", json!({"tasks": [{"text": text, "status": "pending"}], "version": 0}))
    };
    let session = world.turn(&[], steps![tasks("first"), tasks("second"), "ok"]);
    assert_holds(world.last_request().results()[1], &["Error: not saved", "version 1", "first"]);
    assert_eq!(world.events(&session, "state_changed").len(), 1);
}
