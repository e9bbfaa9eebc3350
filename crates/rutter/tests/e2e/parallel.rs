//! Calls side by side: what overlaps, what waits, and what a cancel leaves.

use std::fs;
use std::os::unix::fs::symlink;

use rutter_testkit::{Call, Gate, Step, steps};
use serde_json::json;

use crate::world::{World, assert_holds, bash, batch, edit, read, until};

#[test]
fn commands_overlap_and_the_model_gets_their_results_in_its_own_order() {
    let world = World::new();
    // Each waits for the next, so they can only end together, and the last ends first.
    let command = |n| bash(&format!("until [ -e {} ]; do sleep 0.01; done; echo {n}; touch {n}", n + 1));
    world.write("8", "");
    world.turn(&[], steps![batch((0..8).map(command)), "ok"]);
    let request = world.last_request();
    assert_eq!(request.results().concat().replace('\n', ""), "01234567");
}

#[test]
fn edits_through_every_alias_of_a_file_keep_their_order() {
    let world = World::new();
    world.write("sub/file", "<0>\n");
    let file = world.workspace.join("sub/file");
    symlink(&file, world.workspace.join("soft")).unwrap();
    symlink("sub", world.workspace.join("folder")).unwrap();
    fs::hard_link(&file, world.workspace.join("hard")).unwrap();
    let aliases = ["sub/file", "hard", "soft", "folder/file", "./sub/../sub/file", file.to_str().unwrap()];
    // Each edit finds its text only after the one before it.
    let edits = aliases
        .repeat(4)
        .into_iter()
        .zip(0..)
        .map(|(path, n)| edit(path, &format!("<{n}>"), &format!("<{}>", n + 1)));
    world.turn(&[], steps![batch(edits), "ok"]);
    for alias in aliases {
        assert_eq!(world.read(alias).unwrap(), "<24>\n", "{alias}: {:#?}", world.last_request().results());
    }
    assert!(world.workspace.join("soft").is_symlink());
}

#[test]
fn reads_searches_and_commands_see_the_writes_before_them() {
    let world = World::new();
    let grep = || Call::new("Grep", json!({"pattern": "version"}));
    let glob = || Call::new("Glob", json!({"pattern": "**/*.txt"}));
    let create = |path| Call::new("Write", json!({"path": path, "content": "version-0\n"}));
    let mut calls = vec![glob(), create("new/file.txt"), glob()];
    for n in 0..8 {
        let change = edit("new/file.txt", &format!("version-{n}"), &format!("version-{}", n + 1));
        calls.extend([read("new/file.txt"), grep(), change]);
    }
    calls.push(bash("cat new/file.txt"));
    world.turn(&[], steps![batch(calls), "ok"]);

    let request = world.last_request();
    let results = request.results();
    assert!(!results[0].contains("file.txt") && results[1].contains("file.txt"), "{results:#?}");
    assert_holds(results[2], &["new/file.txt"]);
    for (n, round) in results[3..27].chunks(3).enumerate() {
        assert_holds(round[0], &[&format!("version-{n}")]);
        assert_holds(round[1], &[&format!("version-{n}")]);
    }
    assert_holds(results[27], &["version-8"]);
}

#[test]
fn sessions_that_share_a_file_lose_no_edit() {
    let (world, gate) = (World::new(), Gate::default());
    world.write("shared", "END\n");
    let line = |session, n| format!("{session}-{n}");
    let append =
        |session| batch((0..10).map(|n| edit("shared", "END", &format!("{}\nEND", line(session, n)))));
    let clients: Vec<_> = (0..4).map(|session| world.begin(&[], [gate.before(append(session))]).0).collect();
    world.await_requests(4);
    world.model.otherwise("ok");
    gate.open();
    for client in clients {
        client.wait().exits(0);
    }
    let shared = world.read("shared").unwrap();
    for session in 0..4 {
        let own: Vec<_> = shared.lines().filter(|text| text.starts_with(&format!("{session}-"))).collect();
        assert_eq!(own, (0..10).map(|n| line(session, n)).collect::<Vec<_>>());
    }
}

#[test]
fn a_cancel_settles_the_running_commands_and_never_starts_the_queued() {
    const SLOTS: usize = 32;
    const COMMANDS: usize = 40;
    let world = World::new();
    world.write("note", "readable\n");
    let commands = (0..COMMANDS).map(|n| bash(&format!("echo {n} >> started; sleep 600")));
    let (client, session) = world.begin(&[], [Step::from(batch(commands.chain([read("note")])))]);
    let started = || world.read("started").unwrap_or_default().lines().count();
    until("every slot to fill", || started() >= SLOTS);
    // Full slots hold up neither a read nor another session's command.
    until("the read", || client.stdout().contains("readable"));
    world.turn(&[], steps![bash("true"), "ok"]);

    world.rutter(&["cancel", &session]).exits(0);
    client.wait().exits(130);
    let dispatched: Vec<_> =
        world.events(&session, "tool_dispatch").into_iter().map(|t1| t1["call"].clone()).collect();
    let responses = world.events(&session, "function_response");
    assert_eq!((started(), dispatched.len(), responses.len()), (SLOTS, SLOTS + 1, COMMANDS + 1));
    for response in responses {
        let not_run = response["text"].as_str().unwrap().contains("not run");
        assert_eq!(not_run, !dispatched.contains(&response["call"]), "{response}");
    }
    world.turn(&["--session", &session], steps![bash("true"), "The slots are free again."]);
}

#[test]
fn the_reads_of_a_batch_share_their_commits() {
    const READS: usize = 60;
    let world = World::new();
    world.write("small", "text");
    world.turn(&[], steps![batch((0..READS).map(|_| read("small"))), "ok"]);
    // After SQLite's header of 32 bytes, each page has one of 24, whose second word is set if it ends a commit.
    let wal = fs::read(world.root.join("rutter.db-wal")).unwrap();
    let commits = wal[32..].chunks(24 + 4096).filter(|frame| frame[4..8] != [0; 4]).count();
    assert!((3..READS / 2).contains(&commits), "{commits} commits");
}
