//! `rutter run`: its streams, flags and exit statuses.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use rutter_testkit::{Call, Failure, Gate, Reply, Step, steps};
use serde_json::json;

use crate::world::{Finished, Lingerer, World, assert_holds, bash, read, until};

fn piped(world: &World, args: &[&str], input: &[u8]) -> Finished {
    let mut client = world.launch(world.command(args).stdin(Stdio::piped()));
    client.child.stdin.take().unwrap().write_all(input).unwrap();
    client.wait()
}

#[test]
fn the_answer_goes_to_stdout_and_progress_to_stderr_as_it_happens() {
    let (world, gate) = (World::new(), Gate::default());
    let step = Reply::text("One moment.").reasoning("hmm").call(bash("echo counting"));
    world.model.script(steps![step, gate.before("Two lines,\n\tone indented.")]);
    let client = world.spawn(&["run", "go"]);
    until("the call on stderr", || client.stderr().contains("echo counting"));
    assert_eq!(client.stdout(), "");
    gate.open();
    let run = client.wait().exits(0);
    assert_eq!(run.stdout, "Two lines,\n\tone indented.\n");
    assert_holds(run.stderr.lines().last().unwrap(), &["token"]);
}

#[test]
fn json_runs_from_started_to_result() {
    let world = World::new();
    let (client, session) = world.begin(&[], steps![bash("echo noise"), "Done."]);
    let run = client.wait().exits(0);
    assert_eq!(run.lines()[0], json!({"type": "started", "session": session}));
    assert!(run.lines().iter().all(|line| line["type"].is_string()));
    let result = run.result();
    assert_eq!([&result["session"], &result["status"], &result["text"]], [&session, "completed", "Done."]);

    let failed = world.begin(&[], steps![Failure::new(403, "Not for you")]).0.wait().exits(1);
    assert_eq!(failed.result()["status"], "failed");
}

#[test]
fn stdin_is_the_prompt_or_context_for_it() {
    let world = World::new();
    world.model.otherwise("ok");
    piped(&world, &["run"], b"only piped\n").exits(0);
    assert_holds(&world.last_request().user_texts().concat(), &["only piped"]);
    piped(&world, &["run", "why is this?"], b"caf\xe9 crashed\r\n").exits(0);
    assert_holds(&world.last_request().user_texts().concat(), &["why is this?", "crashed"]);
}

#[test]
fn bad_usage_exits_2_and_starts_nothing() {
    let world = World::new();
    world.write("file", "");
    let cases: [(&[&str], &str); 9] = [
        (&[], "prompt"),
        (&[" \n"], "prompt"),
        (&["go", "--mode", "reckless"], "reckless"),
        (&["go", "--max-steps", "0"], "--max-steps"),
        (&["go", "--timeout", "soon"], "--timeout"),
        (&["go", "-C", "nowhere"], "nowhere"),
        (&["go", "-C", "file"], "file"),
        (&["go", "--session", "unheard-of"], "unheard-of"),
        (&["go", "--continue"], "session"),
    ];
    for (args, word) in cases {
        world.rutter(&[&["run", "--json"], args].concat()).fails(2, &[word]);
    }
    assert_eq!((world.sessions().len(), world.model.requests().len()), (0, 0));
}

#[test]
fn continue_takes_the_latest_session_of_this_directory() {
    let world = World::new();
    let elsewhere = world.folder("elsewhere");
    world.turn(&[], steps!["older"]);
    let latest = world.turn(&[], steps!["latest"]);
    world.turn(&["-C", elsewhere.to_str().unwrap()], steps!["elsewhere"]);
    assert_eq!(world.turn(&["--continue"], steps!["ok"]), latest);
    assert_eq!(world.last_request().assistant_texts(), ["latest"]);
}

#[test]
fn a_session_keeps_its_workspace() {
    let world = World::new();
    world.write("sub dir/marker", "");
    let session = world.turn(&["-C", "sub dir"], steps![bash("echo one > made"), "ok"]);
    world.turn(&["--session", &session], steps![bash("echo two >> made"), "ok"]);
    assert_eq!((world.read("sub dir/made").as_deref(), world.read("made")), (Some("one\ntwo\n"), None));
}

#[test]
fn a_turn_has_the_environment_of_its_own_client() {
    let mut world = World::new();
    let show = || steps![bash("echo \"[$FIRST|$SECOND]\""), "ok"];
    world.env.insert("FIRST", "one".into());
    let session = world.turn(&[], show());
    world.env.remove("FIRST");
    world.env.insert("SECOND", "two".into());
    world.turn(&["--session", &session], show());
    assert_holds(&world.last_request().results().concat(), &["[one|]", "[|two]"]);
}

#[test]
fn max_steps_ends_one_turn_only() {
    let world = World::new();
    world.model.script(steps![bash("echo 1"), bash("echo 2")]);
    world.rutter(&["run", "go", "--max-steps", "2"]).fails(1, &["2 steps"]);
    world.turn(&["--continue"], steps![bash("echo 3"), bash("echo 4"), "ok"]);
    assert_eq!(world.last_request().results().len(), 4);
}

#[test]
fn timeout_ends_a_turn_that_waits_for_the_model() {
    let world = World::new();
    world.model.otherwise(Step::Hang);
    let (client, session) = world.begin(&["--timeout", "1"], []);
    assert_eq!(client.wait().exits(1).result()["status"], "failed");
    assert_eq!(world.status(&session), "idle");
}

#[test]
fn timeout_kills_a_running_command() {
    let world = World::new();
    let command = Lingerer::prepare(&world);
    world.model.script(steps![bash(Lingerer::COMMAND)]);
    world.rutter(&["run", "go", "--timeout", "2"]).fails(1, &["time"]);
    command.await_death();
}

#[test]
fn ctrl_c_kills_the_command_and_leaves_the_session_usable() {
    let world = World::new();
    let command = Lingerer::prepare(&world);
    let (client, session) = world.begin(&[], steps![bash(Lingerer::COMMAND)]);
    command.await_start(&world);
    assert!(command.is_alive());
    client.signal(Signal::INT);
    assert_eq!(client.wait().exits(130).result()["status"], "cancelled");
    command.await_death();
    world.turn(&["--session", &session], steps!["ok"]);
    assert_holds(world.last_request().results()[0], &["Error:", "cancelled"]);
}

#[test]
fn a_turn_outlives_its_client() {
    let (world, gate) = (World::new(), Gate::default());
    let (client, session) =
        world.begin(&[], steps![gate.before(bash("echo late > made")), "Finished alone."]);
    client.signal(Signal::KILL);
    client.wait();
    gate.open();
    until("the turn's end", || world.status(&session) == "idle");
    assert_eq!(world.read("made").unwrap(), "late\n");
    assert_eq!(world.events(&session, "turn_ended")[0]["outcome"], "completed");
}

#[test]
fn a_busy_session_refuses_a_second_run() {
    let (world, gate) = (World::new(), Gate::default());
    let (client, session) = world.begin(&[], [gate.before("ok")]);
    world.rutter(&["run", "--json", "--session", &session, "me too"]).fails(1, &[&session]);
    gate.open();
    client.wait().exits(0);
    assert_eq!(world.events(&session, "user_message").len(), 1);
}

#[test]
fn a_loop_of_identical_failing_calls_is_ended() {
    for call in [read("missing"), bash("exit 3")] {
        let world = World::new();
        world.model.otherwise(call);
        world.rutter(&["run", "go", "--max-steps", "50"]).fails(1, &["same"]);
        assert!((3..=12).contains(&world.model.requests().len()));
        world.turn(&["--continue"], steps!["I will try another way."]);
    }
}

#[test]
fn a_failing_check_between_fixes_is_no_loop() {
    let world = World::new();
    let rounds = (0..12).flat_map(|round| steps![bash(&format!("echo {round} > attempt")), bash("exit 1")]);
    world.turn(&[], rounds.chain(steps!["ok"]));
    assert_eq!(world.model.requests().len(), 25);
}

#[test]
fn no_control_sequence_reaches_the_screen() {
    let world = World::new();
    let noise = "a\x1b[2Jb\x1b]0;title\x07c\u{9b}1md\re\x08";
    world.write("noisy", noise);
    let calls = vec![
        bash("cat noisy; exit 1"),
        bash(&format!("echo '{noise}'")),
        read(noise),
        Call::new(noise, json!({})),
    ];
    let retry = Failure::new(503, noise);
    world.model.script(steps![
        Reply { calls, ..Reply::text(noise).reasoning(noise) },
        retry,
        Failure::new(403, noise)
    ]);
    let progress = world.rutter(&["run", noise]).exits(1).stderr;
    let session = world.sessions()[0]["id"].as_str().unwrap().to_owned();
    let [list, transcript] =
        [&["sessions"][..], &["log", &session]].map(|args| world.rutter(args).exits(0).stdout);
    for screen in [progress, list, transcript] {
        assert!(
            !screen.is_empty() && !screen.contains(|c: char| c.is_control() && !"\n\t".contains(c)),
            "{screen:?}"
        );
    }
}
