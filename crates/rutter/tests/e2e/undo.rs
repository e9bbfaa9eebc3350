//! Diff, undo, redo and fork.

use std::fs;
use std::process::Command;

use rutter_testkit::{Call, Gate, steps};
use serde_json::json;

use crate::world::{World, assert_holds, bash, edit};

const FULL: &[&str] = &["--mode", "full"];

fn sh(world: &World, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env_clear().envs(&world.env).current_dir(&world.workspace);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn tree(world: &World) -> String {
    sh(
        world,
        "find . | sort; find . -type l; find . -type f -perm -100; find . -type f -exec cksum {} + | sort",
    )
}

#[test]
fn every_kind_of_change_is_undone_and_redone() {
    let world = World::new();
    sh(
        &world,
        "mkdir d empty; echo in > d/in; echo f > f; echo x > x; ln -s f link; echo one > h; ln h twin",
    );
    let before = tree(&world);
    let change = "rm -r d f empty link; echo d > d; mkdir -p f/g; printf '\\0' > f/g/bin; chmod +x x; ln -s /tmp link; echo two > h";
    let write = Call::new("Write", json!({"path": "new/deep/file", "content": "text"}));
    let session = world.turn(FULL, steps![bash(change), write, "done"]);
    let after = tree(&world);
    assert_holds(
        &world.rutter(&["undo", &session, "--dry-run"]).exits(0).stdout,
        &["create d/in", "delete f/g/bin"],
    );
    assert_eq!(tree(&world), after);
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(tree(&world), before);
    world.rutter(&["undo", &session]).fails(1, &["no turn to undo"]);
    world.rutter(&["redo", &session]).exits(0);
    assert_eq!(tree(&world), after);
    sh(&world, "test h -ef twin");
}

#[test]
fn git_applies_the_diff() {
    let world = World::new();
    sh(&world, "printf 'a\\r\\nb\\rc\\n' > crlf; echo gone > 'a b'; echo x > x; echo l > l");
    let change =
        "printf 'a\\r\\nB\\rc' > crlf; rm 'a b' l; chmod +x x; ln -s x l; : > empty; echo odd > 'q\"\nr'";
    let session = world.turn(FULL, steps![bash(change), "done"]);
    let (after, patch) = (tree(&world), world.folder("patches").join("turn.diff"));
    fs::write(&patch, world.rutter(&["diff", &session]).exits(0).stdout).unwrap();
    world.rutter(&["undo", &session]).exits(0);
    sh(&world, &format!("git apply '{}'", patch.display()));
    assert_eq!(tree(&world), after);
}

#[test]
fn an_edit_between_calls_is_kept_or_named() {
    for (mine, undone) in [("A\n1\nmine\n3\nz\n", Some("a\n1\nmine\n3\nz\n")), ("mine\n1\n2\n3\nz\n", None)] {
        let (world, gate) = (World::new(), Gate::default());
        world.write("f", "a\n1\n2\n3\nz\n");
        let second = gate.before(bash("sed s/z/Z/ f > g; mv g f"));
        let (client, session) = world.begin(FULL, steps![edit("f", "a", "A"), second, "done"]);
        world.await_requests(2);
        world.write("f", mine);
        world.write("other", "mine");
        gate.open();
        client.wait().exits(0);
        let after = world.read("f");
        if undone.is_some() {
            world.rutter(&["undo", &session]).exits(0);
            assert_eq!(world.read("f").as_deref(), undone);
            world.rutter(&["redo", &session]).exits(0);
        } else {
            world.rutter(&["undo", &session]).fails(1, &["f was edited between"]);
        }
        assert_eq!((world.read("f"), world.read("other").as_deref()), (after, Some("mine")));
    }
}

#[test]
fn what_snapshots_do_not_cover_is_named_and_left() {
    let world = World::new();
    world.write(".gitignore", "*.log\n");
    let outside = world.folder("elsewhere").join("note");
    let write = Call::new("Write", json!({"path": outside, "content": "text"}));
    let session = world.turn(FULL, steps![bash("mkdir d; echo x > d/run.log; echo y > d/y"), write, "done"]);
    assert_holds(
        &world.rutter(&["undo", &session]).exits(0).stderr,
        &["d/run.log is ignored", "note is outside"],
    );
    assert_eq!(
        (world.read("d/run.log").as_deref(), world.read("d/y"), outside.exists()),
        (Some("x\n"), None, true)
    );
}

#[test]
fn an_interrupted_turn_is_left_out_of_a_fork_and_can_be_undone() {
    let (world, gate) = (World::new(), Gate::default());
    let session = world.turn(FULL, steps!["first answer"]);
    let (client, _) = world.begin(&["--session", &session], steps![bash("echo x > x"), gate.before("never")]);
    world.await_requests(3);
    world.rutter(&["undo", &session]).fails(1, &["running"]);
    world.rutter(&["fork", &session, "--turn", "2"]).fails(2, &["1 to 1"]);
    let fork = world.rutter(&["fork", &session]).exits(0).stdout;
    assert_eq!(world.status(fork.trim()), "idle");
    world.rutter(&["host", "stop"]).exits(0);
    client.wait();
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(world.read("x"), None);
    world.rutter(&["verify"]).exits(0);
}

#[test]
fn deleted_commits_come_back() {
    let world = World::new();
    sh(&world, "git init -q; git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m kept");
    let session = world.turn(FULL, steps![bash("rm -rf .git"), "done"]);
    world.rutter(&["restore-git", &session]).exits(0);
    assert_eq!(sh(&world, "git log --format=%s"), "kept\n");
}
