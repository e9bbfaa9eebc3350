//! `sessions`, `log`, `cancel` and the commands that need no session.

use rutter_testkit::{Reply, Step, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash};

#[test]
fn sessions_are_listed_newest_first() {
    let world = World::new();
    assert!(world.sessions().is_empty());
    world.model.otherwise("ok");
    for prompt in ["Tidy the garden", "修理屋顶"] {
        world.rutter(&["run", prompt]).exits(0);
    }
    let sessions = world.sessions();
    let shown = |session: &Value| {
        json!(["title", "workspace", "status", "parent"].map(|key| session.get(key).unwrap()))
    };
    let expected = ["修理屋顶", "Tidy the garden"].map(|title| json!([title, world.workspace, "idle", null]));
    assert_eq!(sessions.iter().map(shown).collect::<Vec<_>>(), expected);
    assert_holds(
        &world.rutter(&["sessions"]).exits(0).stdout,
        &[sessions[0]["id"].as_str().unwrap(), "修理屋顶"],
    );
    assert_eq!(world.model.requests().len(), 2, "a title costs no request");
}

#[test]
fn the_log_is_dense_and_surrounds_each_call() {
    let world = World::new();
    let session =
        world.turn(&[], steps![Reply::text("Adding.").call(bash("echo $((1200 + 34))")), "That is all."]);
    let log = world.log(&session);
    assert!(log.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{log:#?}");
    let about_call: Vec<&Value> = log.iter().filter(|event| event["call"].is_string()).collect();
    let kinds: Vec<&Value> = about_call.iter().map(|event| &event["type"]).collect();
    assert_eq!(kinds, ["function_call", "tool_dispatch", "function_response"]);
    assert!(about_call.iter().all(|event| event["call"] == about_call[0]["call"]));
    assert_eq!((&about_call[0]["name"], about_call[0].get("parent")), (&json!("Bash"), Some(&Value::Null)));

    let transcript = world.rutter(&["log", &session]).exits(0).stdout;
    assert_holds(&transcript, &["Adding.", "echo $((1200 + 34))", "1234", "That is all."]);
    world.rutter(&["host", "stop"]).exits(0);
    assert_eq!(world.log(&session), log);
}

#[test]
fn cancel_ends_the_running_turn_and_spares_the_next() {
    let world = World::new();
    let (client, session) = world.begin(&[], [Step::Hang]);
    world.await_requests(1);
    assert_eq!(world.status(&session), "running");
    world.rutter(&["cancel", &session]).exits(0);
    assert_eq!(client.wait().exits(130).result()["status"], "cancelled");
    assert_eq!(world.status(&session), "idle");
    world.rutter(&["cancel", &session]);
    world.turn(&["--session", &session], steps!["ok"]);
}

#[test]
fn an_unknown_session_is_named() {
    let world = World::new();
    for command in ["log", "cancel"] {
        world.rutter(&[command, "unheard-of"]).fails(2, &["unheard-of"]);
    }
}

#[test]
fn help_version_and_completions_need_no_host() {
    let world = World::new();
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(
            &world.rutter(&["completions", shell]).exits(0).stdout,
            &["rutter", "sessions", "max-steps"],
        );
    }
    assert_holds(
        &world.rutter(&["--help"]).exits(0).stdout,
        &["run", "sessions", "setup", "models", "doctor"],
    );
    assert_holds(&world.rutter(&["--version"]).exits(0).stdout, &[env!("CARGO_PKG_VERSION")]);
    assert_eq!(world.host_pid(), None);
}

#[test]
fn a_search_finds_any_substring_and_follows_renames_archives_and_deletions() {
    let world = World::new();
    let chinese = world.turn(&[], steps!["数据库迁移 is Finished, École"]);
    let other = world.turn(&[], steps![crate::world::bash("echo needle-$((6*7)) '\"100%'"), "ok"]);
    let found = |words: &str| {
        let listed = world.rutter(&["sessions", "--json", "--search", words]).exits(0).lines().remove(0);
        listed.as_array().unwrap().iter().map(|session| session["id"].as_str().unwrap()).collect::<String>()
    };
    for (words, expected) in [
        ("迁移", &*chinese),
        ("éC", &chinese),
        ("据库迁 finished", &chinese),
        ("DLE-42", &other),
        ("\"100%", &other),
        ("迁移 needle", ""),
        ("a OR b*", ""),
    ] {
        assert_eq!(found(words), expected, "{words}");
    }
    world.turn(&["--session", &other], steps!["later words"]);
    world.rutter(&["rename", &chinese, "Billing\nwork"]).exits(0);
    assert_eq!([found("later"), found("billing work")], [&*other, &chinese]);

    world.rutter(&["archive", &chinese]).exits(0);
    world.rutter(&["delete", &other]).exits(0);
    assert_eq!((world.sessions().len(), found("later")), (0, String::new()));
    world.rutter(&["log", &other]).fails(2, &["no session"]);
    world.turn(&["--session", &chinese], steps!["ok"]);
    assert_eq!(world.sessions()[0]["title"], "Billing work");
}
