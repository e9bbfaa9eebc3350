//! The Host's HTTP front, as a browser meets it.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rutter_testkit::steps;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, WebSocket, client};

use crate::world::{PATIENCE, World, assert_holds, parse, until};

struct Page {
    address: String,
    token: String,
}

struct Socket(WebSocket<TcpStream>);

/// The GUI is a stand-in, so that these tests need no Node.
fn world() -> World {
    let mut world = World::new();
    let files = world.folder("gui");
    fs::write(files.join("index.html"), "<script src=/app.js?token=%TOKEN%></script>").unwrap();
    fs::write(files.join("app.js"), "start('%TOKEN%')").unwrap();
    world.env.insert("RUTTER_GUI_DIR", files.into());
    world
}

pub fn issue(world: &World, args: &[&str]) -> String {
    world.rutter(&[&["token", "issue"], args].concat()).exits(0).stdout.trim().to_owned()
}

impl Page {
    fn open(world: &World) -> Self {
        let url = world.rutter(&["gui", "--no-open"]).exits(0).stdout;
        let (address, token) = url.trim().strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { address: address.into(), token: token.into() }
    }

    fn with(&self, token: &str) -> Self {
        Self { address: self.address.clone(), token: token.into() }
    }

    fn stream(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn send(&self, target: &str, headers: &str) -> String {
        let (mut stream, mut response) = (self.stream(), Vec::new());
        // A refusal may come, and the connection be reset, before all is sent.
        stream.write_all(format!("GET {target} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).ok();
        stream.read_to_end(&mut response).ok();
        String::from_utf8(response).unwrap()
    }

    fn get(&self, path: &str) -> String {
        self.send(&format!("{path}?token={}", self.token), &format!("Host: {}", self.address))
    }

    fn socket(&self) -> Option<Socket> {
        let url = format!("ws://{}/ws?token={}", self.address, self.token);
        client(url, self.stream()).ok().map(|(socket, _)| Socket(socket))
    }
}

impl Socket {
    /// `None` once the Host has closed it.
    fn call(&mut self, method: &str, params: Value) -> Option<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.0.send(Message::text(request.to_string())).ok()?;
        std::iter::from_fn(|| self.next()).find(|frame| frame.get("id").is_some())
    }

    fn next(&mut self) -> Option<Value> {
        let Message::Text(text) = self.0.read().ok()? else { return None };
        Some(parse(&text))
    }

    #[track_caller]
    fn awaits_its_end(mut self) {
        assert!(self.0.read().unwrap().is_close());
    }
}

fn status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap_or_default()
}

#[test]
fn every_route_checks_the_token_the_host_and_the_origin() {
    let world = world();
    let page = Page::open(&world);
    let Page { address, token } = &page;
    assert_holds(
        &page.get("/"),
        &["200 OK", &format!("app.js?token={token}"), "script-src 'self'", "no-referrer"],
    );
    assert_holds(&page.get("/app.js"), &["text/javascript", "start('%TOKEN%')"]);
    let bearer = format!("Host: {address}\r\nOrigin: http://{address}\r\nAuthorization: Bearer {token}");
    assert_eq!(status(&page.send("/", &bearer)), "200");
    assert_eq!(status(&page.get("/../config.toml")), "404");
    assert_holds(&page.send("/", &format!("Host: {address}")), &["401", "rutter gui"]);

    for path in ["/", "/app.js", "/app.css", "/ws", "/other"] {
        assert_eq!(status(&page.send(path, &format!("Host: {address}"))), "401", "{path}");
        assert_eq!(status(&page.with("wrong").get(path)), "401", "{path}");
        let signed = format!("{path}?token={token}");
        for host in ["Host: rebound.example", "Host: 127.0.0.1.example", "Accept: */*"] {
            assert_eq!(status(&page.send(&signed, host)), "421", "{path} {host}");
        }
        for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
            assert_eq!(status(&page.send(&signed, &format!("Host: {address}\r\nOrigin: {origin}"))), "403");
        }
    }
    let long = format!("{bearer}\r\nCookie: {}", "x".repeat(200_000));
    assert_ne!(status(&page.send("/", &long)), "200");
}

#[test]
fn neither_wrong_tokens_nor_silent_connections_lock_the_user_out() {
    let world = world();
    let page = Page::open(&world);
    let mut open = page.socket().unwrap();
    until("wrong tokens to be held up", || status(&page.with("wrong").get("/")) == "429");
    let mut silent: Vec<_> = (0..140).map(|_| page.stream()).collect();
    assert_eq!(status(&page.get("/")), "200");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    assert!(open.call("client/hello", json!({})).is_some());
}

#[test]
fn a_token_has_a_limited_number_of_sockets() {
    let world = world();
    let page = Page::open(&world);
    let mut sockets: Vec<_> = std::iter::from_fn(|| page.socket()).take(100).collect();
    assert_eq!(sockets.len(), 64);
    assert!(Page::open(&world).socket().is_some());
    sockets.pop();
    until("a place to be free", || page.socket().is_some());
}

#[test]
fn each_request_needs_the_access_that_the_schema_gives_it() {
    let world = world();
    let page = Page::open(&world);
    let schema = parse(include_str!("../../../../docs/protocol.schema.json"));
    let methods = schema["properties"]["methods"]["properties"].as_object().unwrap();
    let watcher = page.with(&issue(&world, &["viewer", "--watch"]));
    for (page, access, beyond) in
        [(&watcher, "watch", &["control", "local"][..]), (&page, "control", &["local"])]
    {
        let mut socket = page.socket().unwrap();
        assert_eq!(socket.call("client/hello", json!({})).unwrap()["result"]["access"], access);
        for (name, method) in methods {
            // No request takes a number, so none is carried out.
            let code = socket.call(name, json!(0)).unwrap()["error"]["code"].clone();
            let forbidden = beyond.contains(&method["properties"]["access"]["const"].as_str().unwrap());
            assert_eq!(code, if forbidden { 10 } else { -32602 }, "{name} with {access}");
        }
    }
    let long = json!({"search": "x".repeat(100_000)});
    assert!(watcher.socket().unwrap().call("session/list", long).is_none_or(|it| it["error"].is_object()));
}

#[test]
fn a_page_cannot_choose_the_environment_of_a_turn() {
    let world = world();
    let mut socket = Page::open(&world).socket().unwrap();
    let caller =
        json!({"directory": world.workspace, "env": {crate::world::KEY_VARIABLE: crate::world::KEY}});
    let start = json!({"id": "a", "message": {"text": "go"}, "caller": caller});
    let refusal = socket.call("turn/start", start.clone()).unwrap();
    assert_holds(refusal["error"]["message"].as_str().unwrap(), &[crate::world::KEY_VARIABLE]);

    crate::remote::give_the_host_its_key(&world);
    world.model.script(steps!["ok"]);
    assert!(socket.call("turn/start", start).unwrap()["result"].is_object());
    until("the turn's end", || socket.next().unwrap()["params"]["event"]["outcome"] == "completed");
}

#[test]
fn a_token_is_kept_hashed_and_its_revocation_closes_its_sockets() {
    let world = world();
    let page = Page::open(&world);
    let laptop = page.with(&issue(&world, &["laptop"]));
    world.rutter(&["token", "issue", "laptop"]).fails(2, &["already"]);
    world.rutter(&["token", "issue", "two words"]).fails(2, &["letters"]);
    let listed = world.rutter(&["token", "list"]).exits(0).stdout;
    assert_holds(&listed, &["laptop", "control", "gui-"]);
    let (socket, mut other) = (laptop.socket().unwrap(), page.socket().unwrap());
    for file in fs::read_dir(&world.root).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok()) {
        let text = String::from_utf8_lossy(&file) + listed.as_str();
        assert!(!text.contains(&laptop.token) && !text.contains(&page.token));
    }

    world.rutter(&["token", "revoke", "laptop"]).exits(0);
    socket.awaits_its_end();
    assert!(laptop.socket().is_none());
    assert!(other.call("client/hello", json!({})).is_some());
    world.rutter(&["token", "revoke", "laptop"]).fails(2, &["token list"]);
}

#[test]
fn a_page_outlives_its_host_unless_the_port_was_taken() {
    let world = world();
    let page = Page::open(&world);
    world.rutter(&["host", "stop"]).exits(0);
    assert_eq!(Page::open(&world).address, page.address);
    assert!(page.socket().is_some());

    world.rutter(&["host", "stop"]).exits(0);
    let _taken = TcpListener::bind(&page.address).unwrap();
    assert_eq!(status(&Page::open(&world).with(&page.token).get("/")), "401");
}

#[test]
fn a_served_gui_keeps_the_host_alive_until_it_is_stopped() {
    let world = world();
    let host = world.spawn(&["host", "serve", "--idle-seconds", "2"]);
    until("the Host's start", || world.host_pid().is_some());
    let page = Page::open(&world);
    // Longer than the idle time.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let socket = page.with(&issue(&world, &["laptop"])).socket().unwrap();

    world.rutter(&["gui", "--stop"]).exits(0);
    socket.awaits_its_end();
    host.wait().exits(0);
    assert_eq!(status(&Page::open(&world).with(&page.token).get("/")), "401");
}

#[test]
fn the_browser_gets_its_token_from_a_private_file_and_not_from_its_arguments() {
    let mut world = world();
    let browser = world.workspace.join("browser");
    world.write("browser", "#!/bin/sh\nprintf %s \"$*\" > given && mv given opened\n");
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700)).unwrap();
    world.env.insert("BROWSER", browser.into());
    let url = world.rutter(&["gui"]).exits(0).stdout;
    until("the browser", || world.read("opened").is_some());
    let file = PathBuf::from(world.read("opened").unwrap());
    assert_holds(&fs::read_to_string(&file).unwrap(), &[url.trim()]);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    Page::open(&world).get("/");
    assert!(!file.exists());
}

#[test]
fn a_build_with_no_gui_says_what_to_install() {
    let world = World::new();
    let served = world.rutter(&["gui", "--no-open"]);
    if rutter_gui::ASSETS.is_empty() {
        served.fails(2, &["without its GUI", rutter_gui::WHY_MISSING]);
    } else {
        assert_holds(&served.exits(0).stdout, &["?token="]);
    }
}
