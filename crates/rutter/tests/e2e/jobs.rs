//! Jobs, terminals and tunnels in a real sandbox.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rutter_testkit::{Call, Gate, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash, until};

fn start(command: &str, kind: &str) -> Call {
    Call::new("Bash", json!({"command": command, kind: true}))
}

fn job(arguments: Value) -> Call {
    Call::new("Job", arguments)
}

#[test]
#[ignore = "needs namespaces and python3; run by scripts/check-sandbox"]
fn a_terminal_works_in_the_sandbox() {
    let world = World::new();
    let input = |text| job(json!({"action": "input", "id": "c1", "text": text}));
    let wait = job(json!({"action": "wait", "id": "c1"}));
    let typed = "print(open('/dev/tty').isatty(), 6 * 7); import time; time.sleep(600)\n";
    world.turn(
        &[],
        steps![start("python3 -q", "tty"), input(typed), input("\u{3}"), input("exit(5)\n"), wait, "ok"],
    );
    assert_holds(
        &world.last_request().results().join("\n"),
        &["True 42", "KeyboardInterrupt", "exit code 5"],
    );
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs namespaces and python3; run by scripts/check-sandbox"]
fn a_server_opens_on_the_users_loopback_for_as_long_as_it_runs() {
    let world = World::new();
    world.write("big", vec![b'x'; 20_000_000]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let serve = format!("exec python3 -m http.server --bind 127.0.0.1 {port}");
    let up = bash(&format!("until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.05; done; sleep 2"));
    let (fetched, list) = (Gate::default(), job(json!({"action": "list"})));
    let stop = job(json!({"action": "stop", "id": "c1"}));
    let (client, _) =
        world.begin(&[], steps![start(&serve, "background"), up, list, fetched.before(stop), "ok"]);
    world.await_requests(4);

    let listed = world.last_request().results()[2].to_owned();
    let address = listed.split_once("http://").unwrap().1;
    assert!(address.starts_with("127.0.0.1:") && !address.ends_with(&format!(":{port}")), "{listed}");
    let [mut stalled, mut stream] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
    for stream in [&mut stalled, &mut stream] {
        stream.write_all(b"GET /big HTTP/1.0\r\n\r\n").unwrap();
    }
    assert!(stream.read_to_end(&mut Vec::new()).unwrap() > 20_000_000);
    fetched.open();
    client.wait().exits(0);
    until("the port to close", || TcpListener::bind(address).is_ok());
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs namespaces and python3; run by scripts/check-sandbox"]
fn a_server_never_gets_a_port_that_pages_send_their_tokens_to() {
    let mut world = World::new();
    world.write("index.html", "");
    world.env.insert("RUTTER_GUI_DIR", world.workspace.clone().into());
    let host = world.spawn(&["host", "serve", "--listen", "127.0.0.1:0"]);
    until("the Host's URL", || host.stdout().contains('\n'));
    let urls = [host.stdout(), world.rutter(&["gui", "--no-open"]).exits(0).stdout];
    world.rutter(&["host", "stop"]).exits(0);
    host.wait().exits(0);

    for url in urls {
        let port = url.trim().split([':', '/']).nth(4).unwrap();
        let serve = start(&format!("exec python3 -m http.server --bind 127.0.0.1 {port}"), "background");
        let up = format!("until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.05; done; sleep 2");
        world.turn(&[], steps![serve, bash(&up), job(json!({"action": "list"})), "ok"]);
        let listed = world.last_request().results()[2].to_owned();
        assert_ne!(listed.split_once("http://127.0.0.1:").unwrap().1, port);
    }
}

#[test]
#[ignore = "needs namespaces and curl; run by scripts/check-sandbox"]
fn a_denial_says_how_to_ask() {
    let world = World::new();
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = outside.local_addr().unwrap();
    let curl = bash(&format!("curl -sf --noproxy '' http://{address}/"));
    world.turn(&[], steps![bash("echo x > ~/outside"), curl, "ok"]);
    let request = world.last_request();
    assert_holds(request.results()[0], &["access", "write:PATH"]);
    assert_holds(request.results()[1], &[&address.to_string()]);
}

#[test]
#[ignore = "needs namespaces, python3 and curl; run by scripts/check-sandbox"]
fn a_grant_for_once_keeps_the_private_network_and_serves_no_later_command() {
    let world = World::new();
    world.write("page", "served");
    let outside = world.folder("outside");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = start(&format!("exec python3 -m http.server --bind 127.0.0.1 {port}"), "background");
    let fetch = format!("curl -sS --retry 30 --retry-connrefused --retry-delay 1 127.0.0.1:{port}/page");
    let asking =
        |command: String, access: String| Call::new("Bash", json!({"command": command, "access": [access]}));
    let steps = steps![
        serve,
        asking(format!("{fetch} > ../outside/a"), format!("write:{}", outside.display())),
        bash("echo x > ../outside/b"),
        asking("touch ../outside/c".into(), "unconfined".into()),
        bash("touch ../outside/d"),
        "ok"
    ];
    let (client, session) = world.begin(&["--ask"], steps);
    for count in 1..=2 {
        until("an approval", || world.events(&session, "approval_requested").len() == count);
        world.rutter(&["approve", &session]).exits(0);
    }
    client.wait().exits(0);
    let contents = ["a", "b", "c", "d"].map(|name| std::fs::read_to_string(outside.join(name)).ok());
    assert_eq!(contents, [Some("served".into()), None, Some(String::new()), None]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn commands_stay_with_their_jobs_after_git_init_or_are_told() {
    let world = World::new();
    let look = || bash("grep -l '^sleep' /proc/[0-9]*/comm | wc -l");
    let gate = Gate::default();
    let steps =
        steps![start("exec sleep 600", "background"), bash("git init -q"), look(), gate.before(look()), "ok"];
    let (client, _) = world.begin(&[], steps);
    world.await_requests(4);
    world.write(".envrc", "");
    gate.open();
    client.wait().exits(0);
    let request = world.last_request();
    assert_holds(request.results()[0], &["Job wait"]);
    assert_eq!(request.results()[2], "1");
    assert_holds(request.results()[3], &["cannot see the processes"]);
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn what_a_kept_job_plants_is_set_aside_while_it_runs() {
    let world = World::new();
    let plant = start("until [ -e go ]; do sleep 0.05; done; touch .envrc; sleep 600", "background");
    world.turn(&["--keep-jobs"], steps![plant, "ok"]);
    world.write("go", "");
    until("a sweep", || world.read(".envrc.untrusted").is_some());
}
