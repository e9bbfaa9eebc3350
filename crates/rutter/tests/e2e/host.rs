//! The Host's life: who starts it, who owns the State Root, and when it ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;
use rutter_testkit::{Gate, Step, steps};

use crate::world::{Lingerer, Running, World, bash, parse, until};

fn serve(world: &World, flags: &[&str]) -> Running {
    let host = world.spawn(&[&["host", "serve"], flags].concat());
    until("the Host's start", || world.host_pid().is_some());
    host
}

#[test]
fn status_starts_no_host_and_stop_waits_for_its_end() {
    let world = World::new();
    world.rutter(&["host", "status"]).exits(1);
    world.rutter(&["host", "status", "--json"]).exits(1);
    world.sessions();
    let status = parse(&world.rutter(&["host", "status", "--json"]).exits(0).stdout);
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert!(world.rutter(&["host", "status"]).exits(0).stdout.contains(&status["pid"].to_string()));
    world.rutter(&["host", "stop"]).exits(0);
    assert_eq!(world.host_pid(), None);
}

#[test]
fn a_live_host_is_never_displaced() {
    let world = World::new();
    let host = serve(&world, &[]);
    world.rutter(&["host", "serve"]).fails(1, &["already"]);
    world.turn(&[], steps!["ok"]);
    assert_eq!(world.host_pid(), Some(host.child.id().into()));
    host.signal(Signal::TERM);
    host.wait().exits(0);
}

#[test]
fn many_clients_start_one_host() {
    let (world, gate) = (World::new(), Gate::default());
    world
        .model
        .otherwise(gate.before(Step::computed(|request| Step::from(*request.user_texts().last().unwrap()))));
    let clients: Vec<Running> = (0..16).map(|n| world.spawn(&["run", &format!("task {n}.")])).collect();
    world.await_requests(16);
    assert_eq!(world.sessions().iter().filter(|session| session["status"] == "running").count(), 16);
    gate.open();
    for (n, client) in clients.into_iter().enumerate() {
        assert!(client.wait().exits(0).stdout.contains(&format!("task {n}.")));
    }
}

#[test]
fn a_started_host_does_not_hold_its_clients_pipes() {
    let world = World::new();
    world.model.script(steps!["ok"]);
    // `output` reads to the end of both pipes, as `$(rutter run …)` does.
    assert_eq!(world.command(&["run", "go"]).output().unwrap().stdout, b"ok\n");
    assert!(world.host_pid().is_some());
}

#[test]
fn a_state_root_may_be_longer_than_a_socket_address() {
    let world = World::with_root(&["a long name with spaces"; 12].join("/"));
    let session = world.turn(&[], steps![bash("true"), "ok"]);
    assert_eq!(world.status(&session), "idle");
    assert!(world.host_pid().is_some());
}

#[test]
fn the_default_state_root_is_private() {
    let mut world = World::new();
    world.env.remove("RUTTER_HOME");
    world.sessions();
    let root = fs::metadata(Path::new(&world.env["HOME"]).join(".rutter")).unwrap();
    assert_eq!(root.permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_state_root_that_is_a_file_is_named() {
    let world = World::new();
    world.write("in the way", "");
    let mut command = world.command(&["run", "go"]);
    command.env("RUTTER_HOME", world.workspace.join("in the way"));
    world.launch(&mut command).wait().fails(2, &["in the way"]);
}

#[test]
fn an_idle_host_exits() {
    let world = World::new();
    world.rutter(&["host", "serve", "--idle-seconds", "1"]).exits(0);
    assert_eq!(world.host_pid(), None);
}

#[test]
fn a_turn_with_no_client_keeps_the_host_alive() {
    let world = World::new();
    let host = serve(&world, &["--idle-seconds", "2"]);
    // The command outlasts the idle time.
    let (client, session) = world.begin(&[], steps![bash("sleep 3"), "ok"]);
    drop(client);
    host.wait().exits(0);
    assert_eq!(world.events(&session, "turn_ended")[0]["outcome"], "completed");
}

#[test]
fn a_killed_host_takes_its_commands_along_and_loses_nothing() {
    let world = World::new();
    let command = Lingerer::prepare(&world);
    let host = serve(&world, &[]);
    let (client, session) = world.begin(&[], steps![bash(Lingerer::COMMAND)]);
    command.await_start(&world);
    let before = world.log(&session);
    drop(client);
    host.signal(Signal::KILL);
    host.wait();
    command.await_death();
    assert!(world.log(&session).starts_with(&before));
    assert_ne!(world.status(&session), "running");
    world.turn(&[], steps!["A new Host serves."]);
}
