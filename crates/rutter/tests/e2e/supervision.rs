//! What becomes of a graph's tasks when their turn is cut short, undone or given fewer rights.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Gate, Step, steps};

use crate::graph::{SUPERVISOR, apply, direct, play, requests, results, submit, task, wait};
use crate::world::{World, assert_holds, bash, until};

/// Leaves a supervisor interrupted, with task `a` about to take the steps `rest`.
fn crash_in_a_task(world: &World, flags: &[&str], rest: Vec<Step>, then: Vec<Step>) -> String {
    let mut supervisor = Vec::from(steps![submit(&[task("a", &[])]), wait()]);
    let mut child = Vec::from(steps![bash("echo work > w"), Gate::default().before("never")]);
    supervisor.extend(then);
    child.extend(rest);
    play(world, [(SUPERVISOR, supervisor), ("a", child)]);
    let (running, session) = world.begin(&[&["--graph"], flags].concat(), []);
    until("the task's second request", || requests(world, "a").len() == 2);
    until("the wait", || world.events(&session, "tool_dispatch").len() == 2);
    running.signal(Signal::KILL);
    running.wait();
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    session
}

#[test]
fn a_crashed_turn_that_is_cancelled_or_superseded_keeps_its_tasks_work() {
    for cancels in [true, false] {
        let world = World::new();
        let session = crash_in_a_task(&world, &[], Vec::new(), steps![apply(&["a"]), "done"].into());
        if cancels {
            world.rutter(&["cancel", &session]).exits(0);
        }
        world.rutter(&["run", "--session", &session, "go on"]).exits(0);
        assert_holds(&results(&world, SUPERVISOR)[1], &["a: stopped, with file changes"]);
        assert_eq!(world.read("w").as_deref(), Some("work\n"));
        assert!(world.sessions().iter().all(|listed| listed["status"] == "idle"));
        assert_eq!(fs::read_dir(world.root.join("copies")).unwrap().count(), 0);
    }
}

#[test]
fn a_task_loses_the_rights_that_its_supervisor_loses() {
    let world = World::new();
    let outside = world.folder("outside").join("file");
    let escape = bash(&format!("echo x > {}", outside.display()));
    let session =
        crash_in_a_task(&world, &["--mode", "full"], steps![escape, "tried"].into(), steps!["done"].into());
    world.rutter(&["resume", &session, "--mode", "workspace"]).exits(0);
    assert_holds(&results(&world, "a")[1], &["exit code"]);
    assert!(!outside.exists());
}

#[test]
fn a_retry_redoes_the_tasks_after_it_and_an_undo_frees_their_ids() {
    let world = World::new();
    let plan = || submit(&[task("a", &[]), task("j", &["a"])]);
    let first = steps![plan(), wait(), direct("a", "retry"), wait(), apply(&["j"]), "done"];
    let a = steps![bash("echo 1 > f"), "one", bash("echo 2 > f"), "two", "three"];
    let j = steps![bash("cp f g"), "copied", bash("cp f g"), "copied", "idle"];
    let supervisor = first.into_iter().chain(steps![plan(), wait(), "done"]).collect();
    play(&world, [(SUPERVISOR, supervisor), ("a", a.into()), ("j", j.into())]);
    let session = world.turn(&["--graph"], []);
    assert_eq!((world.read("f").as_deref(), world.read("g").as_deref()), (Some("2\n"), Some("2\n")));

    world.rutter(&["undo", &session]).exits(0);
    world.rutter(&["run", "--continue", "again"]).exits(0);
    assert_holds(&results(&world, SUPERVISOR)[1], &["three", "idle"]);
    let child = world.sessions().into_iter().find(|listed| !listed["parent"].is_null()).unwrap();
    let again = world.rutter(&["run", "--session", child["id"].as_str().unwrap(), "more"]);
    assert!(again.code != Some(0) && again.stderr.contains("ask its supervisor"), "{}", again.stderr);
}
