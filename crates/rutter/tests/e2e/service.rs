//! A Host that systemd or launchd runs.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use rutter_testkit::{Step, steps};

use crate::remote::give_the_host_its_key;
use crate::world::{KEY, Running, World, assert_holds, until};

fn service(world: &World) -> Running {
    let host = world.spawn(&["host", "serve", "--service"]);
    until("the service's start", || host.stderr().contains("serving"));
    host
}

fn kill(host: Running) {
    host.signal(Signal::KILL);
    host.wait();
}

#[test]
fn install_writes_one_file_with_no_key_and_uninstall_removes_it() {
    let world = World::new();
    world.rutter(&["host", "service", "install", "--listen", "0.0.0.0:7777"]).fails(2, &["TLS"]);
    let installed = world.rutter(&["host", "service", "install", "--listen", "127.0.0.1:7777"]).exits(0);
    let file = Path::new(installed.stdout.trim());
    assert!(file.starts_with(&world.env["HOME"]));
    let text = fs::read_to_string(file).unwrap();
    assert_holds(&text, &["--service", "--listen=127.0.0.1:7777", world.root.to_str().unwrap()]);
    assert!(!text.contains(KEY));
    world.rutter(&["host", "service", "uninstall"]).exits(0);
    assert!(!file.exists());
    world.rutter(&["host", "service", "uninstall"]).exits(0);
}

#[test]
fn a_service_takes_over_from_an_idle_host_and_resumes_what_was_stopped() {
    let world = World::new();
    give_the_host_its_key(&world);
    let (client, session) = world.begin(&[], steps![Step::Hang, "Finished."]);
    world.await_requests(1);
    world.rutter(&["host", "stop"]).exits(0);
    client.wait().exits(1);
    assert_eq!(world.status(&session), "interrupted");

    let host = service(&world);
    until("the turn's end", || world.status(&session) == "idle");
    assert_eq!(world.events(&session, "turn_ended")[0]["outcome"], "completed");
    assert_eq!(world.host_pid(), Some(host.child.id().into()));
}

#[test]
fn a_service_gives_up_on_a_turn_whose_host_keeps_dying() {
    let world = World::new();
    give_the_host_its_key(&world);
    world.model.otherwise(Step::Hang);
    let mut host = service(&world);
    let (client, session) = world.begin(&[], []);
    drop(client);
    for requests in 1..=4 {
        world.await_requests(requests);
        kill(host);
        host = service(&world);
    }
    until("the refusal", || fs::read_to_string(world.root.join("host.log")).unwrap().contains("keeps dying"));
    assert_eq!(world.status(&session), "interrupted");
}
