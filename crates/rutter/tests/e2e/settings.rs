//! The requests behind the GUI's settings.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rutter_protocol::StateRoot;
use rutter_testkit::{Failure, ScriptedModel, steps};
use serde_json::{Value, json};

use crate::world::{KEY, KEY_VARIABLE, PATIENCE, World, assert_holds, parse};

/// Every secret of these tests starts so, as `KEY` does.
const SECRET: &str = "dummy-";

/// One request. No reply may hold a secret.
#[track_caller]
fn send(world: &World, method: &str, params: Value) -> Value {
    world.sessions();
    let env = [("RUTTER_HOME", world.root.to_str().unwrap())].into_iter().collect();
    let mut socket = UnixStream::connect(StateRoot::locate(&env).unwrap().socket().unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    writeln!(socket, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
    let reply = BufReader::new(socket).lines().next().unwrap().unwrap();
    assert!(!reply.contains(SECRET), "{reply}");
    parse(&reply)
}

#[track_caller]
fn ask(world: &World, method: &str, params: Value) -> Value {
    let reply = send(world, method, params);
    reply.get("result").unwrap_or_else(|| panic!("{reply}")).clone()
}

/// It is refused with these words, and the file is as it was.
#[track_caller]
fn refused(world: &World, method: &str, params: Value, words: &[&str]) {
    let before = config(world);
    let reply = send(world, method, params);
    assert_holds(reply["error"]["message"].as_str().unwrap_or_else(|| panic!("{reply}")), words);
    assert_eq!(config(world), before);
}

fn world_with(config: &str) -> World {
    let world = World::new();
    fs::write(world.config_path(), config).unwrap();
    world
}

fn config(world: &World) -> String {
    fs::read_to_string(world.config_path()).unwrap()
}

fn provider(world: &World, name: &str) -> Value {
    let settings = ask(world, "settings/get", json!({}));
    settings["providers"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned().into()
}

fn saving(provider: Value) -> Value {
    json!({"provider": provider, "model": "scripted", "make_default": true, "no_keyring": true})
}

#[test]
fn a_model_is_tested_and_only_then_saved_with_its_key() {
    let world = world_with("# Mine.\neffort = 'low'\n");
    assert_eq!(ask(&world, "settings/get", json!({}))["ready"], false);
    let candidate = json!({"name": "box", "base_url": world.model.base_url(), "key": format!(" {KEY}\n")});
    assert_eq!(ask(&world, "provider/models", json!({"provider": candidate})), json!(["scripted"]));

    world.model.script(steps![Failure::new(401, format!("{KEY} has expired")), "OK", "hello", "OK"]);
    refused(&world, "provider/save", saving(candidate.clone()), &["nothing was saved", "*** has expired"]);
    assert!(!world.root.join("keys.json").exists());
    assert_eq!(ask(&world, "provider/save", saving(candidate.clone())), "file");
    assert!(config(&world).starts_with("# Mine.\neffort = 'low'\n") && !config(&world).contains(KEY));
    assert_eq!(provider(&world, "box")["key"], "file");
    assert_eq!(world.rutter(&["run", "go"]).exits(0).stdout, "hello\n");

    refused(&world, "provider/remove", json!({"provider": "box"}), &["default model"]);
    refused(&world, "model/default", json!({"model": "nobody/big"}), &["no provider"]);
    ask(&world, "model/default", json!({"model": "ollama/small"}));
    let mut again = saving(candidate);
    again["make_default"] = false.into();
    ask(&world, "provider/save", again);
    ask(&world, "provider/remove", json!({"provider": "box"}));
    assert_eq!(config(&world), "# Mine.\neffort = 'low'\nmodel = \"ollama/small\"\n");
    for file in ["keys.json", "host.log"] {
        assert!(!fs::read_to_string(world.root.join(file)).unwrap().contains(KEY));
    }
}

#[test]
fn a_key_goes_only_to_the_address_that_it_was_given_for() {
    let world = World::new();
    let name = "my-openai-chat";
    // The terminal that started the Host has the variable, and that does not count.
    assert_eq!(ask(&world, "settings/get", json!({}))["ready"], false);
    assert_eq!(provider(&world, name)["key_variable"], KEY_VARIABLE);
    world.model.script(steps!["OK", "OK"]);
    ask(&world, "provider/save", saving(json!({"name": name, "key": KEY})));
    assert_eq!(ask(&world, "provider/save", saving(json!({"name": name}))), Value::Null);

    let elsewhere = ScriptedModel::start(None).unwrap();
    let moved = saving(json!({"name": name, "base_url": elsewhere.base_url()}));
    refused(&world, "provider/save", moved.clone(), &["no key stored for this address"]);
    ask(&world, "key/remove", json!({"provider": name}));
    assert_eq!(provider(&world, name)["key_stored"], false);

    let plain = config(&world);
    let header = format!("[providers.{name}.headers]\nx-key = '{KEY}'");
    for secret in [header, format!("[environment]\n{KEY_VARIABLE} = '{KEY}'")] {
        fs::write(world.config_path(), format!("{plain}{secret}\n")).unwrap();
        refused(&world, "provider/save", moved.clone(), &["another address"]);
    }
    assert_eq!(provider(&world, name)["key"], "environment");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_broken_file_is_named_with_its_line_and_left_alone() {
    let world = world_with(&format!("[environment]\nTOKEN = {KEY}\n"));
    refused(&world, "settings/get", json!({}), &["config.toml, line 2"]);
    refused(&world, "sandbox/add", json!({"list": "hide", "entry": "a"}), &["line 2"]);
}

#[test]
fn mcp_servers_are_checked_without_showing_their_secrets() {
    let start = "# Mine.\n[environment]\nSHARED = 'dummy-of-the-environment'\n";
    let world = world_with(start);
    let add = |name, command, args: Value, env: Value| {
        let target = json!({"type": "command", "command": command, "args": args, "env": env});
        json!({"name": name, "target": target, "trust": false})
    };
    let program = std::env::current_exe().unwrap();
    let args = json!(["--exact", "mcp::server", "--ignored", "--nocapture"]);
    let shop = add("shop", program.to_str().unwrap(), args, json!({"SHOP": "1"}));
    let blab = json!(["-c", "echo refused $OWN and $SHARED >&2; exit 1"]);
    ask(&world, "mcp/add", shop.clone());
    ask(&world, "mcp/add", add("blab", "sh", blab, json!({"OWN": KEY})));
    ask(&world, "mcp/add", add("needy", "sh", json!(["${ABSENT}"]), json!({})));
    refused(&world, "mcp/add", shop, &["has a server shop"]);
    refused(&world, "mcp/add", add("empty", "", json!([]), json!({})), &["nothing was saved", "command"]);

    let health = ask(&world, "mcp/check", json!({}));
    assert_eq!(health["shop"], json!({"state": "ready", "tools": 6, "prompts": 0}));
    assert_holds(health["blab"]["problem"].as_str().unwrap(), &["refused *** and ***"]);
    assert_holds(health["needy"]["problem"].as_str().unwrap(), &["ABSENT", "[environment]"]);

    let url = format!("http://me:{KEY}@{}/{KEY}?key={KEY}", world.model.address());
    let target = json!({"type": "url", "url": url, "headers": {"x-key": KEY}});
    ask(&world, "mcp/add", json!({"name": "far", "target": target, "trust": false}));
    ask(&world, "mcp/trust", json!({"name": "far", "trust": true}));
    let origin = format!("http://{}", world.model.address());
    assert_eq!(
        ask(&world, "settings/get", json!({}))["mcp"][3],
        json!({"name": "far", "remote": true, "target": origin, "secrets": ["x-key"], "trust": true})
    );
    for name in ["shop", "blab", "needy", "far"] {
        ask(&world, "mcp/remove", json!({"name": name}));
    }
    assert_eq!(config(&world), start);
}

#[test]
fn sandbox_edits_are_validated_and_keep_the_layout() {
    let start = "[sandbox] # Mine.\nhide = [\n  '.env', # secrets\n]\n";
    let world = world_with(start);
    let rule = json!({"list": "hide", "entry": "~/汉字"});
    ask(&world, "sandbox/add", rule.clone());
    ask(&world, "sandbox/add", rule.clone());
    ask(&world, "sandbox/quota", json!({"quota": "memory_mb", "value": 2048}));
    let settings = ask(&world, "settings/get", json!({}));
    assert_eq!(settings["rules"], json!({"hide": [".env", "~/汉字"]}));
    assert_eq!(settings["quotas"], json!({"memory_mb": 2048}));

    refused(&world, "sandbox/add", json!({"list": "hide", "entry": "*.pem"}), &["pattern"]);
    refused(&world, "sandbox/add", json!({"list": "colours", "entry": "red"}), &["no such list"]);
    refused(&world, "sandbox/quota", json!({"quota": "processes", "value": 0}), &["from 1 to"]);
    refused(&world, "sandbox/quota", json!({"quota": "hide"}), &["memory_mb"]);
    ask(&world, "sandbox/remove", rule);
    ask(&world, "sandbox/quota", json!({"quota": "memory_mb"}));
    assert_eq!(config(&world), start);

    let made_of = ask(&world, "sandbox/check", json!({}));
    assert!(!made_of.as_str().unwrap().is_empty());
}

#[test]
fn a_list_of_folders_is_sorted_filtered_and_bounded() {
    let world = World::new();
    for name in ["Beta/.git/HEAD", "alpha/file", ".hidden/file", "file"] {
        world.write(name, "");
    }
    let list = |starting| ask(&world, "folder/list", json!({"path": "~/../project", "starting": starting}));
    let folders = json!([{"name": "alpha", "repository": false}, {"name": "Beta", "repository": true}]);
    assert_eq!(list(""), json!({"path": world.workspace, "folders": folders, "cut": false}));
    assert_eq!(list(".")["folders"][0]["name"], ".hidden");

    (0..501).for_each(|number| fs::create_dir(world.workspace.join(format!("a{number}"))).unwrap());
    let many = list("");
    assert_eq!((many["folders"].as_array().unwrap().len(), &many["cut"]), (500, &json!(true)));
    assert_eq!(list("b")["folders"], json!([folders[1]]));
    refused(&world, "folder/list", json!({"path": "project"}), &["with / or ~/"]);
    refused(&world, "folder/list", json!({"path": world.workspace.join("file")}), &["cannot open"]);
}
