//! The built-in tools, as the model meets them. Their own crates test their details.

use rutter_testkit::{Call, Gate, Reply, steps};
use serde_json::json;

use crate::world::{Lingerer, World, assert_holds, bash, read};

#[test]
fn a_batch_writes_finds_and_edits_a_file() {
    let world = World::new();
    let calls = vec![
        Call::new("Write", json!({"path": "src/notes.txt", "content": "one\r\ntwo\r\n"})),
        Call::new("Edit", json!({"path": "src/notes.txt", "old_string": "two", "new_string": "two\nthree"})),
        Call::new("Glob", json!({"pattern": "**/*.txt"})),
        Call::new("Grep", json!({"pattern": "thr.e"})),
        bash("grep -c . src/notes.txt; echo oops >&2; exit 7"),
    ];
    world.turn(&[], steps![Reply { calls, ..Reply::default() }, "ok"]);
    assert_eq!(world.read("src/notes.txt").unwrap(), "one\r\ntwo\r\nthree\r\n");
    let request = world.last_request();
    assert_holds(request.results()[2], &["src/notes.txt"]);
    assert_holds(request.results()[3], &["src/notes.txt", "three"]);
    assert_holds(request.results()[4], &["3", "oops", "exit code 7"]);
}

#[test]
fn write_replaces_only_what_the_session_has_seen_even_under_an_earlier_host() {
    let world = World::new();
    world.write("mine", "precious\n");
    let write = || Call::new("Write", json!({"path": "mine", "content": "new\n"}));
    let session = world.turn(&[], steps![write(), read("mine"), "ok"]);
    assert!(world.last_request().results()[0].starts_with("Error:"));
    assert_eq!(world.read("mine").unwrap(), "precious\n");
    world.rutter(&["host", "stop"]).exits(0);
    world.turn(&["--session", &session], steps![write(), "ok"]);
    assert_eq!(world.read("mine").unwrap(), "new\n");
}

#[test]
fn a_flood_of_output_keeps_its_head_and_tail() {
    let world = World::new();
    world.turn(&[], steps![bash("echo opening; seq 200000; echo closing"), "ok"]);
    let request = world.last_request();
    assert!(request.results()[0].len() < 64_000);
    assert_holds(request.results()[0], &["opening", "closing"]);
}

#[test]
fn a_background_job_ends_with_its_run() {
    let (world, gate) = (World::new(), Gate::default());
    let job = Lingerer::prepare(&world);
    let start = Call::new("Bash", json!({"command": Lingerer::COMMAND, "background": true}));
    let (client, _) = world.begin(&[], steps![start, gate.before("It is running.")]);
    job.await_start(&world);
    gate.open();
    client.wait().exits(0);
    job.await_death();
}
