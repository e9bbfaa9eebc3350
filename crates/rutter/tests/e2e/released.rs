//! State Roots that earlier versions wrote, which every later one must open. `scripts/packaging/write-fixture`
//! writes one, with what that version printed of it. If a test here fails, mend the code and not the fixture.

use std::fs;
use std::path::Path;

use ring::digest::{SHA256, digest};
use rutter_testkit::steps;
use serde::Deserialize;
use serde_json::Value;

use crate::world::{World, assert_holds, bash, parse, until};

#[derive(Deserialize)]
struct Printed {
    args: Vec<String>,
    #[serde(flatten)]
    stdout: Stdout,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stdout {
    Text(String),
    Part(String),
    Sha256(String),
    /// A value for each line.
    Json(Value),
}

/// A world with a copy of the fixture's State Root, whose providers lead to the world's model.
fn inherit(fixture: &Path) -> World {
    let world = World::new();
    for file in fs::read_dir(fixture.join("root")).unwrap().map(Result::unwrap) {
        fs::write(world.root.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    let config = fs::read_to_string(world.config_path()).unwrap();
    let old_url = config.split('"').find(|text| text.starts_with("http://")).unwrap();
    fs::write(world.config_path(), config.replace(old_url, &world.model.base_url())).unwrap();
    world
}

/// A later version may print more fields, but must keep those that scripts already read.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_keeps(&now[name], field, &format!("{place}.{name}"));
            }
        }
        (Value::Array(items), Value::Array(old)) if items.len() == old.len() => {
            for (index, (item, old)) in items.iter().zip(old).enumerate() {
                assert_keeps(item, old, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn prints_the_same(world: &World, fixture: &Path) {
    for line in fs::read_to_string(fixture.join("printed.jsonl")).unwrap().lines() {
        let Printed { args, stdout: then } = serde_json::from_str(line).unwrap();
        let now = world.rutter(&args.iter().map(String::as_str).collect::<Vec<_>>()).exits(0).stdout;
        let command = args.join(" ");
        match then {
            Stdout::Text(text) => assert_eq!(now, text, "{command}"),
            Stdout::Part(part) => assert_holds(&now, &[&part]),
            Stdout::Json(lines) => assert_keeps(&now.lines().map(parse).collect(), &lines, &command),
            Stdout::Sha256(sum) => {
                let hash = digest(&SHA256, now.as_bytes());
                let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
                assert_eq!(hex, sum, "{command} now prints {now}");
            }
        }
    }
}

fn takes_its_token(world: &World, fixture: &Path) {
    world.rutter(&["host", "stop"]).exits(0);
    let host = world.spawn(&["host", "serve", "--listen", "127.0.0.1:0"]);
    until("the Host's URL", || host.stdout().contains('\n'));
    let mut list = world.command(&["--host", host.stdout().trim(), "sessions"]);
    list.env("RUTTER_TOKEN", fs::read_to_string(fixture.join("token")).unwrap().trim());
    assert_holds(&world.launch(&mut list).wait().exits(0).stdout, &["A fork"]);
    world.rutter(&["host", "stop"]).exits(0);
}

fn goes_on(world: &World) {
    let sessions = world.sessions();
    let titled = |title: &str| {
        sessions.iter().find(|session| session["title"] == title).unwrap()["id"].as_str().unwrap()
    };
    // The folder that they worked in is not on this machine.
    let go_on = |title| {
        let flags = ["--session", titled(title), "-C", world.workspace.to_str().unwrap()];
        world.turn(&flags, steps![bash("echo more >> ledger"), "Finished."]);
        String::from_utf8(world.last_request().body.to_vec()).unwrap()
    };

    let request = go_on("Change the files.");
    assert_holds(&request, &["Change the files.", "zwölf", "\\n1200"]);
    assert!(!request.contains("Do what will be undone."));
    assert_holds(&go_on("A fork"), &["Change the files.", "Go another way."]);
    assert_holds(&go_on("Think aloud."), &["The model thought aloud."]);

    let parked = titled("Be cut off.");
    let call = &world.events(parked, "call_parked")[0]["call"];
    world.rutter(&["resolve", parked, call.as_str().unwrap(), "--as", "done"]).exits(0);
    assert_holds(&go_on("Be cut off."), &["it was done"]);
    assert_eq!(world.read("ledger").unwrap(), "more\n".repeat(4));
}

fn opens(name: &str) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let world = inherit(&fixture);
    world.rutter(&["verify"]).exits(0);
    prints_the_same(&world, &fixture);
    takes_its_token(&world, &fixture);
    goes_on(&world);
    world.rutter(&["verify"]).exits(0);
}

#[test]
fn a_state_root_of_format_1_opens() {
    opens("format-1");
}

#[test]
fn a_state_root_of_format_2_opens() {
    opens("format-2");
}
