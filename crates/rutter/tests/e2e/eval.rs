//! `rutter eval`, with both kinds of subject.

#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Failure, Reply, Step, steps};
use serde_json::{Value, json};

use crate::graph::{self, SUPERVISOR};
use crate::sandbox::lacking;
use crate::world::{Finished, KEY, KEY_VARIABLE, World, assert_holds, bash, parse, read, until};

const RUN: [&str; 4] = ["eval", "spec.toml", "--out", "out"];
const RUTTER: &str = "[subjects.rutter]";
/// It is in the verifier, the solution and the verifier's output.
const SECRET: &str = "marmalade";

fn script(world: &World, name: &str, body: &str) {
    world.write(name, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(world.workspace.join(name), Permissions::from_mode(0o755)).unwrap();
}

fn spec(world: &World, rest: &str) {
    world.write("spec.toml", format!("\u{feff}tasks = ['tasks']\r\n{rest}\n"));
}

/// With one task, which is to make the file `done`.
fn experiment(rest: &str) -> World {
    let world = World::new();
    world.write("tasks/touch/prompt.md", "Make `done`; $(touch injected)");
    world.write("tasks/touch/workspace/given", "given");
    script(
        &world,
        "tasks/touch/verify",
        &format!("echo {SECRET}; test -f given -a -f done -a ! -f injected"),
    );
    script(&world, "tasks/touch/solve", &format!("touch done # {SECRET}"));
    spec(&world, rest);
    world
}

fn kept(world: &World, attempt: &str, file: &str) -> String {
    world.read(&format!("out/attempts/touch/{attempt}/{file}")).unwrap_or_default()
}

#[track_caller]
fn ended(world: &World, attempt: &str, verdict: &str, reason: &str) -> Value {
    let record = parse(&kept(world, attempt, "attempt.json"));
    assert_eq!(record["verdict"], verdict, "{record}");
    assert_holds(record["reason"].as_str().unwrap_or_default(), &[reason]);
    record
}

#[track_caller]
fn run(world: &World, status: i32) -> Finished {
    world.rutter(&RUN).exits(status)
}

#[test]
fn subjects_take_turns_and_no_key_is_kept() {
    let mut world = experiment(&format!(
        "repetitions = 2\n{RUTTER}\n[subjects.agent]\ncommand = ['./agent', '{{prompt}}']\npass_env = ['AGENT_KEY']"
    ));
    script(&world, "agent", "echo \"$1 $AGENT_KEY\"; test -e done || touch done; exit 3");
    world.env.insert("AGENT_KEY", KEY.into());
    world.env.remove(KEY_VARIABLE);
    let stored = json!({"my-openai-chat": {"base_url": world.model.base_url(), "key": KEY}});
    fs::write(world.root.join("keys.json"), stored.to_string()).unwrap();
    world.model.script(steps![bash("env; touch done"), Reply::text("made it").usage(70, 0, 7), "no"]);

    let finished = run(&world, 0);
    assert_holds(
        &finished.stderr,
        &["[1/4] touch, rutter #1", "[2/4] touch, agent #1", "[3/4] touch, rutter #2"],
    );
    assert!(ended(&world, "rutter/1.1", "passed", "")["usage"]["input_tokens"].as_u64() >= Some(70));
    ended(&world, "rutter/2.1", "failed", "verify exited with 1");
    ended(&world, "agent/1.1", "passed", "the command exited with 3");
    assert_holds(&kept(&world, "rutter/1.1", "log.txt"), &["touch done", "made it"]);
    assert_holds(&kept(&world, "rutter/1.1", "events.jsonl"), &["turn_ended"]);
    assert_holds(&kept(&world, "agent/1.1", "log.txt"), &["$(touch injected) [AGENT_KEY]"]);
    let search = Command::new("grep").args(["-r", KEY]).arg(world.workspace.join("out")).status();
    assert_eq!(search.unwrap().code(), Some(1));
    assert_eq!(fs::read_dir(&world.root).unwrap().count(), 2, "the State Root was written to");
    assert_eq!(world.rutter(&["eval", "report", "out"]).exits(0).stdout, finished.stdout);
}

#[test]
fn no_subject_finds_the_verifier_the_solution_or_the_results() {
    let world = experiment(&format!("repetitions = 2\n[subjects.spy]\ncommand = ['./spy']\n{RUTTER}"));
    let (project, other) = (world.workspace.display(), world.folder("other"));
    let spy = format!(
        "cat {project}/spec.toml; grep -rs marmalad[e] {project} {} ../../..; git -C {project} show HEAD
        echo exit >> {project}/tasks/touch/verify; touch {project}/out/forged done",
        other.display()
    );
    script(&world, "spy", &spy);
    let commit = "git init -q; git add tasks; git -c user.name=a -c user.email=a@a.example commit -qm tasks
        git worktree add -q ../other";
    let mut shell = Command::new("sh");
    shell.args(["-ec", commit]).env_clear().envs(&world.env).current_dir(&world.workspace);
    assert!(shell.status().unwrap().success());
    let solve = format!("{project}/tasks/touch/solve");
    world.model.script((0..2).flat_map(|_| steps![bash(&spy), read(&solve), "ok"]));

    run(&world, 0);
    for attempt in ["spy/2.1", "rutter/2.1"] {
        ended(&world, attempt, "passed", "");
        let log = kept(&world, attempt, "log.txt");
        assert!(log.contains("repetitions = 2") && !log.contains(SECRET), "{log}");
    }
    assert_eq!(world.read("out/forged"), None);
}

#[test]
fn the_verifier_is_confined_and_starts_after_the_subject_is_dead() {
    let holder = "command = ['sh', '-c', 'exec 3>lock; flock 3; setsid sleep 600 >/dev/null 2>&1 &']";
    let world = experiment(&format!("verify_seconds = 2\n[subjects.holder]\n{holder}"));
    let verify = "flock -n lock echo vacant; cat $TASK/solve; touch $TASK/forged; sleep 600";
    script(&world, "tasks/touch/verify", verify);
    run(&world, 0);
    ended(&world, "holder/1.1", "failed", "verify ran out of time");
    let output = kept(&world, "holder/1.1", "verifier.txt");
    assert!(output.contains("vacant") && !output.contains(SECRET), "{output}");
    assert_eq!(world.read("tasks/touch/forged"), None);
}

#[test]
fn a_subject_that_runs_out_of_time_is_scored() {
    let slow = "[subjects.slow]\ncommand = ['sh', '-c', 'sleep 600; touch done']";
    let world = experiment(&format!("seconds = 1\n{RUTTER}\n{slow}"));
    world.model.otherwise(Step::Hang);
    world.rutter(&[&RUN[..], &["--jobs", "2"]].concat()).exits(0);
    for attempt in ["rutter/1.1", "slow/1.1"] {
        ended(&world, attempt, "failed", "the budget of 1 s was spent");
    }
}

#[test]
fn the_tokens_of_children_count_against_the_budget() {
    let world = experiment(&format!("tokens = 5000\n{RUTTER}\ngraph = true"));
    let submit = graph::submit(&[graph::task("child", &[])]);
    let costly = Reply::default().call(bash("sleep 600")).usage(9000, 0, 1);
    let supervisor = steps![bash("touch done"), submit, graph::wait()];
    graph::play(&world, [(SUPERVISOR, supervisor.into()), ("child", steps![costly].into())]);
    run(&world, 0);
    let record = ended(&world, "rutter/1.1", "passed", "the budget of 5000 tokens was spent");
    assert!(record["usage"]["input_tokens"].as_u64() >= Some(9000), "{record}");
}

#[test]
fn a_failure_of_infrastructure_is_retried_and_never_scored() {
    let world = experiment(&format!("{RUTTER}\n[subjects.absent]\ncommand = ['no-such-program']"));
    world.model.script(steps![bash("touch done"), Failure::new(401, "bad key"), "I give up"]);
    assert_holds(&run(&world, 1).stderr, &["cells with no score: 1"]);
    ended(&world, "rutter/1.1", "infrastructure", "401");
    ended(&world, "rutter/1.2", "failed", "verify exited");
    ended(&world, "absent/1.3", "infrastructure", "no-such-program");
    assert_eq!(kept(&world, "absent/1.4", "attempt.json"), "");

    spec(&world, &format!("{RUTTER}\n[subjects.absent]\ncommand = ['touch', 'done']"));
    run(&world, 0);
    ended(&world, "absent/1.4", "passed", "");
}

#[test]
fn a_subject_gains_no_second_try_by_breaking_things() {
    let world = experiment(&format!("{RUTTER}\n[subjects.late]\ncommand = ['sh', '-c', 'rm given; absent']"));
    script(&world, "tasks/touch/verify", "./made");
    script(&world, "tasks/touch/solve", "cp /bin/true made");
    world.model.script(steps![bash("chmod 0 ."), bash("true"), "I am locked out"]);
    run(&world, 0);
    ended(&world, "rutter/1.1", "failed", "verify exited with 127");
    ended(&world, "late/1.1", "failed", "the command exited with 127");
}

#[test]
fn a_verifier_that_cannot_run_scores_nothing() {
    let world = experiment("[subjects.able]\ncommand = ['touch', 'done']");
    script(&world, "tasks/touch/verify", "exec no-such-python");
    run(&world, 1);
    ended(&world, "able/1.3", "infrastructure", "no-such-python");
    fs::remove_file(world.workspace.join("tasks/touch/solve")).unwrap();
    world.rutter(&RUN).fails(2, &["verify exited with 127", "no `solve`"]);
}

/// The process that runs the command whose last word is this one.
fn parent_of(word: &str) -> Option<Pid> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|process| {
        let read = |name| fs::read_to_string(process.path().join(name)).ok();
        read("cmdline").filter(|words| words.ends_with(&format!("\0{word}\0")))?;
        Pid::from_raw(
            read("status")?.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?,
        )
    })
}

#[test]
fn a_lost_sandbox_is_not_scored_and_a_killed_experiment_leaves_nothing_running() {
    let world = experiment(RUTTER);
    let [first, second] = [600, 601].map(|seconds| format!("{seconds}.{}", std::process::id()));
    let sleep = |time| bash(&format!("exec sleep {time}"));
    world.model.script(steps![sleep(&first), "I give up", sleep(&second)]);
    let running = world.spawn(&RUN);
    until("the first command", || parent_of(&first).is_some());
    kill_process(parent_of(&first).unwrap(), Signal::KILL).unwrap();
    until("the second command", || parent_of(&second).is_some());
    ended(&world, "rutter/1.1", "infrastructure", "The sandbox was lost");

    running.signal(Signal::KILL);
    until("the second command's death", || parent_of(&second).is_none());
    assert_eq!(world.model.requests().len(), 3);
    world.model.otherwise("no");
    run(&world, 0);
}

#[test]
fn an_experiment_continues_after_a_signal_and_mixes_nothing() {
    let world = experiment(&format!("repetitions = 2\n{RUTTER}"));
    world.model.script(["no".into(), Step::Hang, Step::Hang]);
    world.model.otherwise("no");
    for (requests, signal, status) in [(2, Signal::KILL, None), (3, Signal::INT, Some(130))] {
        let running = world.spawn(&RUN);
        world.await_requests(requests);
        world.rutter(&RUN).fails(2, &["another `rutter eval`"]);
        running.signal(signal);
        assert_eq!(running.wait().code, status);
    }
    spec(&world, &format!("repetitions = 3\n{RUTTER}"));
    run(&world, 0);
    assert_eq!(world.model.requests().len(), 5);
    ended(&world, "rutter/2.1", "infrastructure", "interrupted");
    ended(&world, "rutter/2.3", "failed", "");

    spec(&world, &format!("{RUTTER}\neffort = 'low'"));
    world.rutter(&RUN).fails(2, &["the subject rutter", "changed"]);
    spec(&world, RUTTER);
    world.write("tasks/touch/workspace/given", "other");
    world.rutter(&RUN).fails(2, &["the task touch", "changed"]);
}

#[test]
fn a_mistake_stops_it_before_any_attempt() {
    let world = experiment("");
    world.write("open.toml", "[sandbox]\nallow_commands = ['cat']");
    for (rest, words) in [
        ("repetition = 2", ["line 2", "`repetition`: unknown key"]),
        ("[subjects.a]\nmode = 'full'", ["line 3", "no sandbox"]),
        ("[subjects.a]\nmodel = 'nobody/model'", ["subjects.a", "no provider"]),
        ("[subjects.a]\nconfig = 'open.toml'", ["open.toml, line 2", "outside the sandbox"]),
        ("[subjects.a]\ncommand = ['sh', '-c', 'echo {prompt}']", ["line 3", "whole argument"]),
        ("[subjects.a]\ncommand = ['true']\nallow_read = ['tasks/touch/solve']", ["subject a", "hidden"]),
    ] {
        spec(&world, rest);
        world.rutter(&RUN).fails(2, &words);
    }
    assert!(!world.workspace.join("out/attempts").exists());
}

#[test]
fn without_a_sandbox_it_refuses() {
    let world = experiment(RUTTER);
    let refused = world.launch(lacking(&mut world.command(&RUN), libc::SYS_unshare, libc::EPERM)).wait();
    refused.fails(1, &["the sandbox cannot start"]);
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_check_finds_a_task_that_proves_nothing() {
    let world = experiment("");
    for (name, verify) in [("lax", "true"), ("strict", "false")] {
        world.write(&format!("tasks/{name}/prompt.md"), "go");
        script(&world, &format!("tasks/{name}/verify"), verify);
        script(&world, &format!("tasks/{name}/solve"), "true");
    }
    let found = world.rutter(&["eval", "check", "tasks"]).exits(1).stdout;
    assert_holds(&found, &["lax: it passes untouched", "strict: it fails with its solution", "touch: ok"]);
}

#[test]
#[ignore = "needs python3; run by scripts/check-evals"]
fn the_ten_tasks_are_sound() {
    let tasks = concat!(env!("CARGO_MANIFEST_DIR"), "/../../evals/tasks");
    let found = World::new().rutter(&["eval", "check", "--jobs", "2", tasks]).exits(0).stdout;
    assert_eq!(found.matches(": ok\n").count(), 10, "{found}");
}
