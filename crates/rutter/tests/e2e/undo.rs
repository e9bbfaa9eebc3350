//! Diff, undo, redo and fork.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Gate, steps};
use serde_json::json;

use crate::world::{Lingerer, World, assert_holds, bash, batch, edit, until};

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

fn with_ignored_files() -> World {
    let world = World::new();
    world.write(".gitignore", ".env\n/data/\n*.lock\n");
    for path in [".env", "data/db", "data/x.lock", "app/m", "app/.env", "sub/a", "sub/.git/HEAD", "a.txt"] {
        world.write(path, path);
    }
    world
}

#[test]
fn what_was_moved_goes_back_whole_kept_or_not() {
    let world = with_ignored_files();
    let before = tree(&world);
    for turn in [
        vec![bash("mv .env env.bak; mv data data2")],
        vec![bash("mv app web; mv sub sub2; mv a.txt b.lock")],
        vec![bash("mv app web; mv data d2"), bash("mv web site; mv d2 d3; echo more >> d3/db")],
        vec![bash("mv app web"), edit("web/.env", "app", "web")],
        vec![bash("mv .env a.txt; mv sub/.git repository")],
        vec![bash("rm sub/a; mv sub/.git app/")],
    ] {
        let session = world.turn(FULL, turn.into_iter().map(Into::into).chain(steps!["done"]));
        let after = tree(&world);
        assert_ne!(after, before);
        for (command, expected) in [("undo", &before), ("redo", &after), ("undo", &before)] {
            let done = world.rutter(&[command, &session]).exits(0);
            assert!(!done.stderr.contains("not restored"), "{done:?}");
            assert_eq!(&tree(&world), expected);
        }
    }
}

#[test]
fn undo_refuses_to_delete_what_may_be_the_only_copy() {
    for (change, cause, mend) in [
        ("cp .env env.bak; rm .env", "env.bak may be its only copy", "cp env.bak .env"),
        ("mv .env env.bak; echo new > .env", ".env has changed", "rm .env"),
    ] {
        let world = with_ignored_files();
        let before = tree(&world);
        let session = world.turn(FULL, steps![bash(change), "done"]);
        let after = tree(&world);
        world.rutter(&["undo", &session]).fails(1, &[cause]);
        assert_eq!(tree(&world), after);
        sh(&world, mend);
        world.rutter(&["undo", &session]).exits(0);
        assert_eq!(tree(&world), before);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_moved_out_of_an_ignored_folder_stays() {
    let world = with_ignored_files();
    // Only a file that is older than the coarsest clock tick is known to be older than the turn.
    std::thread::sleep(Duration::from_millis(2200));
    let session = world.turn(FULL, steps![bash("mv data/db db; mv a.txt b.txt; ln app/m twin"), "done"]);
    assert_holds(&world.rutter(&["undo", &session]).exits(0).stderr, &["db was moved here"]);
    sh(&world, "test -f db; test -f a.txt; test ! -e b.txt; test ! -e twin");
}

fn crash(world: &World) {
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn what_changed_while_the_host_was_down_is_not_undone() {
    let world = World::new();
    sh(&world, "echo old > mine; echo old > theirs; mkdir app; echo m > app/m");
    let command = Lingerer::prepare(&world);
    let (client, session) =
        world.begin(FULL, steps![bash(&format!("echo new > theirs; {}", Lingerer::COMMAND))]);
    command.await_start(&world);
    let modified = |path: &std::path::Path| fs::metadata(path).unwrap().modified().unwrap();
    let heartbeat = sh(&world, "find \"$RUTTER_HOME\" -name heartbeat");
    let beat = || modified(heartbeat.trim().as_ref());
    until("a heartbeat", || {
        beat() > modified(&world.workspace.join("lingering")) + Duration::from_millis(20)
    });
    drop(client);
    crash(&world);
    command.await_death();
    until("the clock's next tick", || {
        world.write("newfile", "mine");
        modified(&world.workspace.join("newfile")) > beat()
    });
    sh(&world, "echo edited > mine; mv app web");
    world.status(&session);
    let call = world.events(&session, "call_parked")[0]["call"].as_str().unwrap().to_owned();
    world.rutter(&["resolve", &session, &call, "--as", "done"]).exits(0);
    assert_holds(&world.rutter(&["undo", &session]).exits(0).stderr, &["mine was changed after"]);
    assert_eq!(sh(&world, "cat theirs mine web/m newfile; test ! -e app"), "old\nedited\nm\nmine");
}

#[test]
fn a_tracked_file_is_kept_although_ignored() {
    let world = with_ignored_files();
    sh(&world, "rm -r sub; git init -q; git add -f .env");
    world.turn(FULL, steps![bash("true"), "done"]);
    sh(&world, "git add -f data/db");
    let before = tree(&world);
    let session = world.turn(FULL, steps![bash("echo changed | tee .env data/db"), "done"]);
    assert_holds(&world.rutter(&["diff", &session]).exits(0).stdout, &["+++ b/.env", "+++ b/data/db"]);
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(tree(&world), before);
}

#[test]
fn a_commit_that_its_branch_has_left_gets_a_ref() {
    let world = World::new();
    let commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m";
    let id = sh(&world, &format!("git init -qb main; {commit} one; {commit} two; git rev-parse HEAD"));
    let prune = "git reset --hard HEAD~1; git reflog expire --expire=now --all; git gc --prune=now";
    let session = world.turn(FULL, steps![bash(prune), "done"]);
    let rescued = format!("refs/rutter/{id:.12}/heads/main");
    assert_holds(&world.rutter(&["restore-git", &session]).exits(0).stdout, &[&rescued]);
    assert_eq!(sh(&world, &format!("git log --format=%s {rescued}; git log --format=%s")), "two\none\none\n");
    assert_eq!(world.rutter(&["restore-git", &session]).exits(0).stdout, "");
}

#[test]
fn file_tools_are_undone_in_a_workspace_too_large_for_snapshots() {
    let world = World::new();
    for n in 0..33 {
        fs::File::create(world.workspace.join(format!("{n}.bin"))).unwrap().set_len(32 << 20).unwrap();
    }
    world.write("src/f", "old");
    let write = Call::new("Write", json!({"path": "new/file", "content": "text"}));
    let session = world.turn(FULL, steps![edit("src/f", "old", "new"), write, "done"]);
    assert_eq!(world.rutter(&["undo", &session]).exits(0).stdout, "delete new/file\nchange src/f\n");
    assert_eq!(sh(&world, "test ! -e new; cat src/f"), "old");
}

#[test]
fn a_turn_that_gc_has_expired_says_so() {
    for command in ["undo", "redo"] {
        let world = World::new();
        let session = world.turn(FULL, steps![bash("echo x > x"), "done"]);
        if command == "redo" {
            world.rutter(&["undo", &session]).exits(0);
        }
        world.rutter(&["gc", "--keep-days", "0"]).exits(0);
        let refused = world.rutter(&[command, &session]).fails(1, &["rutter gc", "rutter fork"]);
        assert!(!refused.stderr.contains("damaged"), "{refused:?}");
    }
}

#[test]
fn repeating_an_undo_that_a_crash_cut_off_goes_no_further() {
    let world = World::new();
    let session = world.turn(FULL, steps![bash("mkdir d; for n in $(seq 2000); do : > d/$n; done"), "done"]);
    world.turn(&["--session", &session], steps![bash("rm -r d"), "done"]);
    let host = Pid::from_raw(world.host_pid().unwrap() as i32).unwrap();
    let first = world.spawn(&["undo", &session]);
    until("the first write", || world.workspace.join("d").exists());
    kill_process(host, Signal::KILL).unwrap();
    drop(first);
    assert_holds(&world.rutter(&["undo", &session]).exits(0).stderr, &["now finished"]);
    assert_eq!(fs::read_dir(world.workspace.join("d")).unwrap().count(), 2000);
    world.rutter(&["undo", &session]).exits(0);
    assert!(!world.workspace.join("d").exists());
}

#[test]
fn a_turn_with_more_changes_than_memory_holds_is_undone_and_redone() {
    let world = World::new();
    let before = tree(&world);
    let write =
        |n: usize| Call::new("Write", json!({"path": format!("f{}", n / 100), "content": n.to_string()}));
    let batches =
        (0..=rutter_core::MAX_HELD_SPANS / 100).map(|at| batch((at * 100..at * 100 + 100).map(write)).into());
    let session = world.turn(FULL, batches.chain(steps!["done"]));
    assert_eq!(world.read("f10").unwrap(), "1099");
    let after = tree(&world);
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(tree(&world), before);
    world.rutter(&["redo", &session]).exits(0);
    assert_eq!(tree(&world), after);
}
