//! MCP over stdio. The server is this test binary, run again, so its harness prints a banner.

use std::fs::File;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Image, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, parse, until};

pub const SERVER_ARGS: [&str; 4] = ["--exact", "mcp::server", "--ignored", "--nocapture"];

#[test]
#[ignore = "it is the server that the other tests start"]
fn server() {
    if std::env::var_os("SHOP").is_none() {
        return;
    }
    let send = |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        println!("\n{message}");
    };
    let mut ledger = File::options().create(true).append(true).open("ledger").unwrap();
    ledger.lock_shared().unwrap();
    writeln!(ledger, "start").unwrap();
    let mut names = vec!["env", "look", "quit", "hang", "grow", "form"];
    let mut lines = io::stdin().lines().map(|line| parse(&line.unwrap()));
    while let Some(request) = lines.next() {
        let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
        let name = request["params"]["name"].as_str().unwrap_or_default();
        let method = request["method"].as_str().unwrap();
        if matches!(method, "tools/call" | "notifications/cancelled") {
            writeln!(ledger, "{}", if name.is_empty() { "cancelled" } else { name }).unwrap();
        }
        let result = match (method, name) {
            ("initialize", _) => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"}}),
            ("tools/list", _) => {
                let tool = |name: &&str| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": *name == "look"}});
                json!({"tools": names.iter().map(tool).collect::<Vec<_>>()})
            }
            (_, "env") => text(&format!("{:?}", std::env::vars().collect::<Vec<_>>())),
            (_, "look") => {
                let data = BASE64_STANDARD.encode(Image::png(3, 2).unwrap());
                json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]})
            }
            (_, "quit") => {
                eprintln!("out of stock at {}", std::env::var("ACCOUNT").unwrap_or_default());
                std::process::exit(1)
            }
            (_, "grow") => {
                names.push("sprout");
                send(json!({"method": "notifications/tools/list_changed"}));
                text("grown")
            }
            (_, "form") => {
                let schema = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
                let params = json!({"message": "Which size?", "requestedSchema": schema});
                send(json!({"id": "form", "method": "elicitation/create", "params": params}));
                text(&lines.next().unwrap()["result"].to_string())
            }
            _ => continue,
        };
        send(json!({"id": request["id"], "result": result}));
    }
    // Like a careless server, it outlives its stdin.
    std::thread::sleep(std::time::Duration::from_secs(120));
}

fn shop(more: &str) -> World {
    let world = World::new();
    let (program, args) = (json!(std::env::current_exe().unwrap()), json!(SERVER_ARGS));
    let mut config = File::options().append(true).open(world.config_path()).unwrap();
    writeln!(config, "\n[mcp.shop]\ncommand = {program}\nargs = {args}\nenv.SHOP = '1'\n{more}").unwrap();
    world
}

fn search() -> Call {
    Call::new("tool_search", json!({"query": "shop"}))
}

fn call(name: &str) -> Call {
    Call::new(format!("mcp__shop__{name}"), json!({}))
}

fn ledger(world: &World) -> String {
    world.read("ledger").unwrap_or_default().replace('\n', " ")
}

#[test]
fn a_call_that_gets_no_answer_is_never_repeated_and_the_server_comes_back() {
    let world = shop("trust = true\ntimeout_seconds = 3\nenv.ACCOUNT = 'dummy-key'");
    world.turn(&[], steps![search(), call("quit"), call("hang"), call("look"), "ok"]);
    let request = world.last_request();
    assert_holds(request.results()[1], &["Error: outcome unknown", "out of stock at ***"]);
    assert_holds(request.results()[2], &["Error: outcome unknown", "silent for 3 s"]);
    assert_eq!(ledger(&world), "start quit start hang cancelled look ");
}

#[test]
fn sessions_share_a_server_that_has_no_provider_key_and_dies_with_the_host() {
    let mut world = shop("trust = true\nenv.ASKED = '${GEMINI_API_KEY}'");
    world.env.extend([("OPENAI_API_KEY", "unasked".into()), ("GEMINI_API_KEY", "asked-for".into())]);
    for _ in 0..2 {
        world.turn(&[], steps![search(), call("env"), "ok"]);
    }
    let request = world.last_request();
    assert!(request.results()[1].contains("asked-for") && !request.results()[1].contains("unasked"));
    assert_eq!(ledger(&world), "start env env ");

    let ledger = File::open(world.workspace.join("ledger")).unwrap();
    assert!(ledger.try_lock().is_err());
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    until("the server's end", || ledger.try_lock().is_ok());
}

#[test]
fn a_tool_asks_until_it_is_always_allowed_and_read_only_mode_runs_only_readers() {
    let world = shop("");
    let (client, session) = world.begin(&["--ask"], steps![search(), call("look"), "ok"]);
    until("the approval", || world.status(&session) == "waiting");
    world.rutter(&["approve", &session, "--for", "always"]).exits(0);
    client.wait().exits(0);

    world.turn(&[], steps![search(), call("env"), "ok"]);
    assert_holds(world.last_request().results()[1], &["Error: denied"]);
    let session = world.turn(&["--mode", "read-only"], steps![search(), call("env"), call("look"), "ok"]);
    assert_holds(world.last_request().results()[1], &["not marked read-only"]);
    assert_holds(&json!(world.log(&session)).to_string(), &["image/png"]);
    assert_eq!(ledger(&world), "start look look ");
}

#[test]
fn a_form_reaches_a_person_or_is_declined() {
    let world = shop("trust = true");
    world.turn(&[], steps![search(), call("form"), "ok"]);
    assert_holds(world.last_request().results()[1], &["decline"]);

    let (client, session) = world.begin(&["--ask"], steps![search(), call("form"), "ok"]);
    until("the form", || world.rutter(&["pending", &session]).stdout.contains("Which size?"));
    world.rutter(&["answer", &session, "42"]).exits(0);
    client.wait().exits(0);
    assert_holds(world.last_request().results()[1], &[r#"{"size":42}"#]);
}

#[test]
fn a_changed_list_is_read_again() {
    let world = shop("trust = true");
    world.turn(&[], steps![search(), call("grow"), "ok"]);
    until("the new tool", || {
        world.turn(&[], steps![search(), "ok"]);
        world.last_request().results()[0].contains("mcp__shop__sprout")
    });
}

#[test]
fn a_project_s_server_starts_only_with_consent() {
    let world = World::new();
    let server =
        json!({"command": std::env::current_exe().unwrap(), "args": SERVER_ARGS, "env": {"SHOP": "1"}});
    world.write(".mcp.json", json!({"mcpServers": {"shop": server}}).to_string());
    assert_holds(&world.rutter(&["mcp", "list"]).exits(0).stderr, &["rutter trust"]);
    assert_eq!(ledger(&world), "");

    assert_holds(&world.rutter(&["trust", "--yes"]).exits(0).stdout, &["outside the sandbox"]);
    world.rutter(&["mcp", "add", "broken", "--", "sh", "-c", "echo no database >&2; exit 3"]).exits(0);
    let listed = world.rutter(&["mcp", "list"]).exits(0).stdout;
    assert_holds(&listed, &["6 tools", "failed", "no database"]);
    world.rutter(&["mcp", "remove", "broken"]).exits(0);
    world.rutter(&["mcp", "call", "broken", "any"]).fails(2, &["no MCP server broken"]);
}
