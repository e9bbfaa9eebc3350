//! A client on one machine and its Host on another, over TLS on loopback.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use rcgen::{CertifiedKey, KeyPair};
use rustix::process::Signal;
use rutter_core::Env;
use rutter_protocol::{HostStatus, StateRoot};
use rutter_testkit::{Step, steps};
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::web::issue;
use crate::world::{KEY, KEY_VARIABLE, Running, World, assert_holds, bash, parse, until};

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());

/// A turn with no local client has only what the Host's own config gives it.
pub fn give_the_host_its_key(world: &World) {
    let config = fs::read_to_string(world.config_path()).unwrap();
    let more = format!("[environment]\n{KEY_VARIABLE} = \"{KEY}\"\nMACHINE = \"host\"\n");
    fs::write(world.config_path(), config + &more).unwrap();
}

/// Returns the Host and its URL.
fn listen(world: &World, address: &str, flags: &[&str]) -> (Running, String) {
    world.write("cert.pem", IDENTITY.cert.pem());
    world.write("key.pem", IDENTITY.signing_key.serialize_pem());
    let tls = ["host", "serve", "--listen", address, "--tls-cert", "cert.pem", "--tls-key", "key.pem"];
    let host = world.spawn(&[&tls, flags].concat());
    until("the Host's URL", || host.stdout().contains('\n'));
    let url = host.stdout().trim().to_owned();
    (host, url)
}

/// Another machine, which has saved the Host as `box` and uses it.
fn laptop(url: &str, token: &str) -> World {
    let mut laptop = World::new();
    laptop.write("ca.pem", IDENTITY.cert.pem());
    laptop.write("token", format!("{token}\n"));
    let mut add = laptop.command(&["host", "add", "box", url, "--ca", "ca.pem"]);
    laptop.launch(add.stdin(fs::File::open(laptop.workspace.join("token")).unwrap())).wait().exits(0);
    laptop.env.extend([("RUTTER_HOST", "box".into()), ("MACHINE", "laptop".into())]);
    laptop
}

/// `RUTTER_HOST` would keep the world from stopping a Host of its own.
fn put_away(mut laptop: World) {
    laptop.env.remove("RUTTER_HOST");
    assert_eq!(laptop.host_pid(), None);
}

#[test]
fn a_remote_turn_runs_in_the_hosts_folder_with_the_hosts_environment() {
    let server = World::new();
    give_the_host_its_key(&server);
    let (_host, url) = listen(&server, "127.0.0.1:0", &[]);
    let laptop = laptop(&url, &issue(&server, &["laptop"]));
    assert_eq!(laptop.root.join("hosts.json").metadata().unwrap().permissions().mode() & 0o077, 0);

    server.model.script(steps![bash("echo $MACHINE > where"), "Done.", "Again."]);
    let first = laptop.rutter(&["run", "-C", "../project", "--mode", "full", "go"]).exits(0);
    assert_eq!(first.stdout, "Done.\n");
    assert_eq!((server.read("where").as_deref(), laptop.read("where")), (Some("host\n"), None));
    laptop.rutter(&["run", "-C", "~/../project", "--continue", "more"]).exits(0);
    assert_eq!(laptop.sessions(), server.sessions());
    assert_eq!(server.sessions().len(), 1);
    assert_eq!(laptop.host_pid(), server.host_pid());

    laptop.rutter(&["run", "-C", "absent", "go"]).fails(2, &["absent", "on the Host"]);
    for local in [&["setup"][..], &["gui"], &["token", "list"], &["host", "stop"], &["mcp", "list"]] {
        laptop.rutter(local).fails(2, &["remote Host", "--host local"]);
    }
    laptop.rutter(&["--host", "local", "host", "status"]).exits(1);
    laptop.rutter(&["--continue", "run", "go"]).fails(2, &["--continue"]);
    assert_eq!(laptop.rutter(&["host", "list"]).exits(0).stdout, format!("box  {url}\n"));
    laptop.rutter(&["host", "remove", "box"]).exits(0);
    laptop.rutter(&["sessions"]).fails(2, &["host list"]);
    put_away(laptop);
}

#[test]
fn a_watcher_reads_until_it_is_revoked_and_changes_nothing() {
    let server = World::new();
    let (_host, url) = listen(&server, "127.0.0.1:0", &[]);
    let session = server.turn(&[], steps!["Seen."]);
    let laptop = laptop(&url, &issue(&server, &["viewer", "--watch"]));
    assert_eq!(laptop.log(&session), server.log(&session));
    laptop.rutter(&["run", "go"]).fails(2, &["only watch"]);
    laptop.rutter(&["delete", &session]).fails(2, &["only watch"]);
    server.rutter(&["token", "revoke", "viewer"]).exits(0);
    laptop.rutter(&["sessions"]).fails(2, &["revoked"]);
    put_away(laptop);
}

#[test]
fn a_url_needs_a_trusted_certificate_and_a_token_that_was_issued() {
    let mut server = World::new();
    let (_host, url) = listen(&server, "127.0.0.1:0", &[]);
    let mut laptop = World::new();
    let sessions = |laptop: &World, url: &str| laptop.rutter(&["sessions", "--json", "--host", url]);
    sessions(&laptop, &url).fails(2, &["RUTTER_TOKEN"]);
    laptop.env.insert("RUTTER_TOKEN", issue(&server, &["laptop"]).into());
    sessions(&laptop, &url).fails(2, &["certificate", "--ca"]);
    laptop.env.insert("SSL_CERT_FILE", server.workspace.join("cert.pem").into());
    assert_eq!(sessions(&laptop, &url).exits(0).stdout, "[]\n");
    sessions(&laptop, &url.replace("127.0.0.1", "localhost")).fails(2, &["certificate"]);

    server.write("index.html", "");
    server.env.insert("RUTTER_GUI_DIR", server.workspace.clone().into());
    let gui = server.rutter(&["gui", "--no-open"]).exits(0).stdout;
    laptop.env.insert("RUTTER_TOKEN", gui.split_once("token=").unwrap().1.into());
    sessions(&laptop, &url).fails(2, &["wrong or revoked"]);
}

#[test]
fn a_host_listens_off_loopback_only_with_tls_and_a_name() {
    let world = World::new();
    world.write("junk", "not PEM");
    let serve = |flags: &[&str]| world.rutter(&[&["host", "serve", "--listen", "0.0.0.0:0"], flags].concat());
    serve(&["--name", "box.example"]).fails(2, &["--tls-cert"]);
    serve(&["--tls-cert", "junk", "--tls-key", "junk"]).fails(2, &["--name"]);
    serve(&["--tls-cert", "junk", "--tls-key", "junk", "--name", "box.example:1"]).fails(2, &["port"]);
    serve(&["--tls-cert", "junk", "--tls-key", "junk", "--name", "box.example"]).fails(2, &["junk", "PEM"]);
}

#[test]
fn a_remote_run_waits_for_its_host_to_come_back() {
    let server = World::new();
    give_the_host_its_key(&server);
    let (host, url) = listen(&server, "127.0.0.1:0", &["--service"]);
    let laptop = laptop(&url, &issue(&server, &["laptop"]));
    server.model.script(steps![Step::Hang, "Finished."]);
    let run = laptop.spawn(&["run", "go"]);
    server.await_requests(1);
    host.signal(Signal::KILL);
    host.wait();
    let _next = listen(&server, url.trim_start_matches("wss://"), &["--service"]);
    assert_eq!(run.wait().exits(0).stdout, "Finished.\n");
    put_away(laptop);
}

#[test]
fn a_remote_client_sends_no_environment() {
    let mut world = World::new();
    world.env.insert("RUTTER_TOKEN", "dummy".into());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _client = world.spawn(&["models", "--host", &format!("ws://{}", listener.local_addr().unwrap())]);
    let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
    assert_holds(socket.read().unwrap().to_text().unwrap(), &["host/status"]);
    let status = HostStatus::of_this_binary(&StateRoot::locate(&Env::from_iter([("HOME", "/")])).unwrap());
    socket.send(Message::text(json!({"id": 1, "result": status}).to_string())).unwrap();
    assert_holds(socket.read().unwrap().to_text().unwrap(), &["client/hello"]);
    socket.send(Message::text(json!({"id": 2, "result": {"access": "control"}}).to_string())).unwrap();
    assert_eq!(
        parse(socket.read().unwrap().to_text().unwrap())["params"]["caller"],
        json!({"directory": "~"})
    );
}
