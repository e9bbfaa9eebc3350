//! The gateway, as tenants' clients and the operator meet it.

use rustix::process::Signal;
use rutter_core::{Delta, Fact, Message, SessionId};
use rutter_protocol::*;
use rutter_testkit::{Gate, Reply, steps};
use serde_json::json;

use super::rig::{Rig, TENANT, wait};
use crate::wakeups::{schedule, schedules};
use crate::world::{assert_holds, bash, parse, until};

#[track_caller]
fn refusal<T: std::fmt::Debug>(reply: Result<T, ClientError>) -> RpcError {
    match reply {
        Err(ClientError::Refused(refusal)) => refusal,
        other => panic!("not a refusal: {other:?}"),
    }
}

/// A session that has had one turn, on a fleet that has no worker any more.
fn sleeping_session(rig: &Rig) -> String {
    let mut worker = rig.worker(&[]);
    let session = rig.turn(&[], steps![bash("echo made > file"), "A pelican."]);
    worker.signal(Signal::TERM);
    assert_eq!(worker.ended(), Some(0));
    rig.await_sql("SELECT count(*) FROM leases", "0");
    session
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_sleeping_session_is_read_with_no_worker_and_nothing_wakes() {
    let rig = Rig::new();
    let session = sleeping_session(&rig);
    assert_eq!(rig.status(&session), "idle");
    for command in ["log", "verify", "export", "pending", "jobs"] {
        rig.rutter(&[command, &session]).exits(0);
    }
    assert_holds(&rig.rutter(&["request", &session, "2"]).exits(0).stdout, &["echo made"]);
    assert_holds(&rig.rutter(&["sessions", "--search", "PELICAN"]).exits(0).stdout, &[&session]);
    for absent in [&["cancel", "absent"][..], &["rename", "absent", "title"], &["delete", "absent"]] {
        rig.rutter(absent).fails(2, &["no session absent"]);
    }
    rig.rutter(&["gc"]).fails(2, &["rutter fleet gc"]);
    wait(async {
        let (mut client, session): (_, SessionId) = (rig.client().await, session.parse().unwrap());
        assert_eq!((client.tenant(), client.host().root.as_str(), client.host().pid), (Some(TENANT), "", 0));
        assert_eq!(client.call(&ListTurns { session: session.clone() }).await.unwrap().len(), 1);
        assert!(!client.call(&GetContext { session }).await.unwrap().is_empty());
        let message = Message { text: "go".into(), ..Message::default() };
        let start = StartTurn { session: None, id: new_input_id(), message, caller: Caller::default() };
        assert_holds(&refusal(client.call(&start).await).message, &["source"]);
        for refused in [
            refusal(client.call(&GetConfiguration {}).await),
            refusal(client.call(&FindDirectory { path: "/".into() }).await),
            refusal(client.call(&StopHost { if_idle: false }).await),
            refusal(client.call(&ListTokens {}).await),
        ] {
            assert_eq!(refused.code, Code::FORBIDDEN, "{refused}");
        }
    });
    assert_eq!(rig.sql("SELECT count(*) FROM leases"), "0");

    // The first gateway has the session in its index, and is not told of this.
    let (_worker, other) = (rig.worker(&[]), rig.gateway(&["--listen", "127.0.0.1:0"]));
    rig.rutter(&["--host", &other.line(0), "delete", &session]).exits(0);
    assert_eq!(rig.rutter(&["sessions", "--search", "pelican", "--json"]).exits(0).stdout, "[]\n");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn another_tenant_finds_no_session_and_no_blob_and_a_watcher_changes_nothing() {
    let rig = Rig::new();
    let session: SessionId = sleeping_session(&rig).parse().unwrap();
    let stranger = rig.tenant("other");
    let watcher = rig.admin(&["fleet", "token", "issue", TENANT, "viewer", "--watch"]).exits(0).stdout;
    wait(async {
        let put = PutBlob { bytes: Binary(b"private".to_vec()) };
        let get = GetBlob { digest: rig.client().await.call(&put).await.unwrap() };
        let (state, delete) = (GetState { session: session.clone() }, Delete { session: session.clone() });
        let search = ListSessions { search: Some("pelican".into()), ..ListSessions::default() };

        let mut watcher = rig.address(&watcher).connect().await.unwrap();
        assert_eq!(watcher.call(&get).await.unwrap().0, b"private");
        assert_eq!(watcher.call(&search).await.unwrap().len(), 1);
        watcher.call(&state).await.unwrap();
        assert_eq!(refusal(watcher.call(&delete).await).code, Code::FORBIDDEN);
        assert_eq!(refusal(watcher.call(&put).await).code, Code::FORBIDDEN);

        let mut stranger = rig.address(&stranger).connect().await.unwrap();
        assert_holds(&refusal(stranger.call(&get).await).message, &["missing"]);
        assert_eq!(stranger.call(&search).await.unwrap(), []);
        assert_eq!(stranger.call(&ListSessions::default()).await.unwrap(), []);
        for refused in [
            refusal(stranger.call(&state).await),
            refusal(stranger.call(&delete).await),
            refusal(stranger.call(&Subscribe { session: session.clone(), after: 0 }).await),
            refusal(stranger.call(&ReadRecords { session: session.clone(), after: 0 }).await),
        ] {
            assert_eq!(refused.code, Code::NOT_FOUND, "{refused}");
        }
    });
    assert_eq!(rig.sql("SELECT count(*) FROM leases"), "0");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_reply_streams_from_its_start_between_its_events() {
    const ANSWER: &str = "one two three four five six seven eight nine ten";
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    let session = Some(rig.turn(&[], steps!["First."]).parse().unwrap());
    rig.model.script(steps![Reply { pace_ms: Some(100), ..Reply::text(ANSWER) }]);
    let streamed = wait(async {
        let mut client = rig.client().await;
        let message = Message { text: "count".into(), ..Message::default() };
        let start = StartTurn { session, id: new_input_id(), message, caller: Caller::default() };
        let mut next = client.call(&start).await.unwrap().run;
        let (mut streamed, mut is_asking) = (String::new(), false);
        loop {
            match client.notification().await.unwrap() {
                Notification::Event { event, .. } => {
                    assert_eq!(event.seq, next);
                    (next, is_asking) = (next + 1, event.fact == Fact::ModelRequest);
                    if matches!(event.fact, Fact::TurnEnded { .. }) {
                        return streamed;
                    }
                }
                Notification::Delta { delta: Delta::Text { text }, .. } if is_asking => streamed += &text,
                other => panic!("out of place: {other:?}"),
            }
        }
    });
    assert!(!streamed.is_empty() && ANSWER.starts_with(&streamed), "{streamed:?}");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn run_waits_for_a_worker_and_outlasts_workers_and_gateways() {
    let mut rig = Rig::new();
    let (never, last) = (Gate::default(), Gate::default());
    rig.model.script(steps![never.before("Lost."), last.before(bash("true")), "The answer."]);
    let abandoned = rig.spawn(&["run", "never mind"]);
    rig.await_sql("SELECT count(*) FROM requests", "1");
    abandoned.signal(Signal::TERM);
    rig.await_sql("SELECT count(*) FROM requests", "0");
    let run = rig.spawn(&["run", "go"]);
    until("word of the wait", || run.stderr().contains("waiting for a worker"));

    let killed = rig.worker(&["--lease-seconds", "3"]);
    rig.await_requests(1);
    drop(killed);
    let session = rig.sessions()[0]["id"].as_str().unwrap().to_owned();
    let mut drained = rig.worker(&[]);
    rig.await_requests(2);
    drained.signal(Signal::TERM);
    until("the drain", || drained.stderr().contains("drain"));
    last.open();
    assert_eq!(drained.ended(), Some(0));
    assert_eq!(rig.events(&session, "run_interrupted").len(), 2);
    assert_eq!(rig.status(&session), "running");

    rig.restart_gateway();
    until("word of the loss", || run.stderr().contains("reconnecting"));
    let _worker = rig.worker(&[]);
    assert_eq!(run.wait().exits(0).stdout, "The answer.\n");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn run_parks_when_a_worker_dies_in_a_command() {
    let rig = Rig::new();
    let killed = rig.worker(&["--lease-seconds", "3"]);
    let (run, session) = rig.begin(&[], steps![bash("sleep 600")]);
    until("the command's start", || !rig.events(&session, "tool_dispatch").is_empty());
    drop(killed);
    let _worker = rig.worker(&[]);
    assert_holds(&run.wait().exits(3).stdout, &["rutter resolve"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_revoked_token_loses_its_sockets_at_every_gateway() {
    let rig = Rig::new();
    let mut other = rig.gateway(&["--listen", "127.0.0.1:0"]);
    let kept = rig.admin(&["fleet", "token", "issue", TENANT, "kept"]).exits(0).stdout;
    assert!(!rig.sql("SELECT tokens::text FROM tokens").contains(kept.trim()));
    let at_other = |token| Address::Remote(Remote::new(other.line(0).parse().unwrap(), token, None).unwrap());
    let addresses = [rig.address(&rig.token), at_other(&rig.token), at_other(&kept)];
    let [first, second, mut spared] = addresses.map(|address| wait(address.connect()).unwrap());

    rig.admin(&["fleet", "token", "revoke", TENANT, "test"]).exits(0);
    for mut client in [first, second] {
        assert!(matches!(wait(client.notification()), Err(ClientError::Disconnected)));
    }
    rig.rutter(&["sessions"]).fails(2, &["revoked"]);
    wait(spared.call(&Hello {})).unwrap();

    other.signal(Signal::TERM);
    assert!(matches!(wait(spared.notification()), Err(ClientError::Disconnected)));
    assert_eq!(other.ended(), Some(0));
    assert!(!other.root.join("gateways/1").exists());
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn the_operator_sets_quotas_one_by_one_and_is_told_of_mistakes() {
    let rig = Rig::bare();
    let fleet = |args: &[&str]| rig.admin(&[&["fleet"], args].concat());
    fleet(&["tenant", "acme", "--max-running", "3", "--max-daily-tokens", "1000"]).exits(0);
    fleet(&["tenant", "acme", "--max-storage-mb", "2", "--max-daily-tokens", "none"]).exits(0);
    let listed = parse(&fleet(&["tenants", "--json"]).exits(0).stdout);
    assert_eq!(
        listed[0]["quotas"],
        json!({"max_running": 3, "max_daily_tokens": null, "max_bytes": 2 << 20})
    );
    assert_holds(&fleet(&["tenants"]).exits(0).stdout, &["acme", "0 of 3"]);
    assert_eq!(parse(&fleet(&["status", "--json"]).exits(0).stdout)["tenants"], 1);

    fleet(&["tenant", "../Acme"]).fails(2, &["a-z"]);
    fleet(&["tenant", "acme", "--max-running", "many"]).fails(2, &["whole number"]);
    fleet(&["token", "issue", "absent", "laptop"]).fails(2, &["no tenant absent"]);
    fleet(&["token", "issue", "acme", "laptop"]).exits(0);
    fleet(&["token", "issue", "acme", "laptop"]).fails(2, &["revoke it"]);
    fleet(&["token", "revoke", "acme", "desk"]).fails(2, &["token list acme"]);
    assert_holds(&fleet(&["token", "list", "acme"]).exits(0).stdout, &["control", "laptop"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_tenant_over_its_storage_is_refused_and_a_removed_one_leaves_nothing() {
    let rig = Rig::new();
    let fleet = |args: &[&str]| rig.admin(&[&["fleet"], args].concat());
    sleeping_session(&rig);
    let neighbour = rig.address(&rig.tenant("acme2"));
    let put = PutBlob { bytes: Binary(b"kept".to_vec()) };
    wait(async { neighbour.connect().await.unwrap().call(&put).await.unwrap() });
    fleet(&["tenant", TENANT, "--max-storage-mb", "0"]).exits(0);
    rig.write("new", "not uploaded yet");
    rig.rutter(&["run", "go"]).fails(1, &["storage"]);

    let objects_of =
        |tenant| rig.objects().keys().filter(|name| name.contains(&format!("/{tenant}/"))).count();
    fleet(&["remove", "absent"]).fails(2, &["no such tenant"]);
    fleet(&["remove", TENANT]).fails(2, &["revoke them"]);
    assert!(objects_of(TENANT) > 0);
    fleet(&["token", "revoke", TENANT, "test"]).exits(0);
    for _ in 0..2 {
        fleet(&["remove", TENANT]).exits(0);
    }
    assert_eq!((objects_of(TENANT), objects_of("acme2")), (0, 1));
    let left =
        "SELECT tenant FROM sessions UNION SELECT tenant FROM blobs UNION SELECT tenant FROM manifests";
    assert_eq!(rig.sql(left), "acme2");
    assert_eq!(parse(&fleet(&["tenants", "--json"]).exits(0).stdout)[0]["name"], "acme2");
    fleet(&["tenant", TENANT]).fails(2, &["was removed"]);
    fleet(&["token", "issue", TENANT, "again"]).fails(2, &["no tenant"]);
    assert_eq!(parse(&fleet(&["gc", "--json"]).exits(0).stdout)["problems"], json!([]));
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_wakeup_is_changed_through_the_gateway_by_its_tenant_alone() {
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    let (id, _) = schedule(&rig, &["--in", "5h", "report"]);
    let stranger = rig.laptop(&rig.tenant("other"));
    stranger.rutter(&["--host", "fleet", "schedule", "remove", &id]).exits(2);
    for change in ["pause", "resume", "remove"] {
        assert_eq!(schedules(&rig).len(), 1);
        rig.rutter(&["schedule", change, &id]).exits(0);
    }
    assert_eq!(schedules(&rig).len(), 0);
}
