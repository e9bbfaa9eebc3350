//! Sessions that move between workers, however the last one left.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use rutter_testkit::{Call, Gate, Reply, steps};
use serde_json::json;

use super::rig::{Rig, TENANT, Worker, wait};
use super::store::relay::Relay;
use crate::world::{assert_holds, bash, until};

/// A file of the session's workspace, while this worker has that.
fn file(worker: &Worker, session: &str, name: &str) -> Option<PathBuf> {
    let holder = worker.root.join("work").join(TENANT).join(session).join("workspace");
    Some(fs::read_dir(holder).ok()?.flatten().next()?.path().join(name)).filter(|path| path.exists())
}

#[track_caller]
fn await_file(worker: &Worker, session: &str, name: &str) -> PathBuf {
    until(name, || file(worker, session, name).is_some());
    file(worker, session, name).unwrap()
}

#[track_caller]
fn await_sleep(rig: &Rig) {
    rig.await_sql("SELECT count(*) FROM leases", "0");
}

/// What a command prints, in another turn.
#[track_caller]
fn output(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(&["--session", session], steps![bash(command), "Seen."]);
    rig.last_request().results().pop().unwrap().to_owned()
}

fn write(path: &str) -> Call {
    Call::new("Write", json!({"path": path, "content": "written\n"}))
}

const HELD_UP: &str = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";

/// Holds up every commit that reaches event `seq`. Emptying `hold` lets them go.
fn hold_commits(rig: &Rig, seq: usize) {
    rig.sql(&format!(
        "CREATE TABLE hold AS SELECT 1;
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN WHILE EXISTS (SELECT FROM hold) LOOP PERFORM pg_sleep(0.1); END LOOP; RETURN NEW; END';
         CREATE TRIGGER hold BEFORE UPDATE ON sessions FOR EACH ROW WHEN (NEW.head_seq >= {seq})
         EXECUTE FUNCTION hold()"
    ));
}

/// Opens `reply`, and returns when the commit of the event `ahead` of now is held up.
fn hold_up(rig: &Rig, session: &str, reply: &Gate, ahead: usize) {
    hold_commits(rig, rig.log(session).len() + ahead);
    reply.open();
    rig.await_sql(&format!("SELECT count(*) {HELD_UP}"), "1");
}

fn causes(rig: &Rig, session: &str) -> Vec<String> {
    let cause = |event: &serde_json::Value| event["cause"].as_str().unwrap().to_owned();
    rig.events(session, "run_interrupted").iter().map(cause).collect()
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_draining_worker_finishes_its_step_and_the_turn_moves_with_its_files() {
    let rig = Rig::new();
    rig.write(".gitignore", "ignored\n");
    let mut first = rig.worker(&[]);
    let make = "git init -q . && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m kept-commit
        echo kept-file > ignored; mkdir cache; echo 'Signature: 8a477f597d28d172789f06886806bc55' > cache/CACHEDIR.TAG
        touch hold; while [ -e hold ]; do sleep 0.05; done; echo finished";
    let look = bash("git log --format=%s; cat ignored; ls cache");
    let (client, session) = rig.begin(&[], steps![bash(make), look, "Done."]);
    let hold = await_file(&first, &session, "hold");
    let second = rig.worker(&[]);
    first.signal(Signal::TERM);
    until("the drain", || first.stderr().contains("draining"));
    fs::remove_file(hold).unwrap();
    assert_eq!(first.ended(), Some(0));
    client.wait().exits(0);

    let request = rig.last_request();
    assert_holds(request.results()[0], &["finished"]);
    assert_holds(request.results()[1], &["kept-commit", "kept-file", "No such file"]);
    assert_holds(&request.user_texts().concat(), &["restored without", "cache"]);
    assert_eq!(causes(&rig, &session), ["shutdown"]);
    await_sleep(&rig);
    for worker in [&first, &second] {
        until("the folder's removal", || !worker.root.join("work").join(TENANT).join(&session).exists());
    }
    rig.rutter(&["verify", &session]).exits(0);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_killed_worker_leaves_a_request_and_a_write_to_be_repeated_and_a_command_to_a_person() {
    let rig = Rig::new();
    let (never, reply) = (Gate::default(), Gate::default());
    let worker = rig.worker(&[]);
    let command = bash("echo ran >> ledger; sleep 600");
    let script =
        steps![never.before("Lost."), reply.before(write("notes")), write("notes"), command, "Done."];
    let (client, session) = rig.begin(&[], script);
    rig.await_requests(1);
    drop(worker);

    // The write's T1 is three events on. Its T2 is held up in the database.
    let worker = rig.worker(&[]);
    rig.await_requests(2);
    hold_up(&rig, &session, &reply, 4);
    await_file(&worker, &session, "notes");
    drop(worker);
    rig.sql(&format!("SELECT pg_terminate_backend(pid) {HELD_UP}; DROP TRIGGER hold ON sessions"));

    let worker = rig.worker(&[]);
    await_file(&worker, &session, "ledger");
    assert_holds(rig.last_request().results()[0], &["not applied", "safe to repeat"]);
    drop(worker);

    let _worker = rig.worker(&[]);
    assert_eq!(client.wait().exits(3).result()["status"], "parked");
    await_sleep(&rig);
    rig.rutter(&["resolve", &session, "c3", "--as", "unknown"]).exits(0);
    until("the turn's end", || rig.status(&session) == "idle");
    assert_eq!(causes(&rig, &session), ["crash"; 3]);
    assert_holds(&rig.last_request().user_texts().concat(), &["The machine was lost"]);
    assert_holds(&output(&rig, &session, "cat notes ledger"), &["written", "ledger: No such file"]);
    rig.rutter(&["verify", &session]).exits(0);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_worker_that_was_paused_past_its_lease_kills_its_sandbox_and_commits_nothing() {
    let rig = Rig::new();
    let paused = rig.worker(&["--monitor", "127.0.0.1:0"]);
    let (client, session) = rig.begin(&[], steps![bash("trap '' TERM; touch lock; flock lock sleep 600")]);
    let lock = fs::File::open(await_file(&paused, &session, "lock")).unwrap();
    let is_running = || lock.try_lock().map(|()| lock.unlock().unwrap()).is_err();
    until("the command's start", is_running);
    paused.signal(Signal::STOP);
    let _other = rig.worker(&[]);
    client.wait().exits(3);
    await_sleep(&rig);
    let log = rig.log(&session);

    paused.signal(Signal::CONT);
    until("the command's end", || !is_running());
    until("the lease's end", || paused.metric("leases_held") == 0.0);
    assert_eq!(paused.metric("leases_lost_total"), 1.0);
    assert_eq!(rig.log(&session), log);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_worker_that_is_cut_off_from_the_database_kills_its_sandbox_and_commits_nothing() {
    const DATABASE: &str = "RUTTER_DATABASE_URL";
    let mut rig = Rig::new();
    let (relay, _) = wait(Relay::before(&rig, DATABASE));
    let direct = rig.settings.insert(DATABASE, relay.url.clone()).unwrap();
    let cut_off = rig.worker(&["--monitor", "127.0.0.1:0"]);
    rig.settings.insert(DATABASE, direct);
    let (client, session) = rig.begin(&[], steps![bash("touch lock; flock lock sleep 600")]);
    let lock = fs::File::open(await_file(&cut_off, &session, "lock")).unwrap();
    let is_running = || lock.try_lock().map(|()| lock.unlock().unwrap()).is_err();
    until("the command's start", is_running);
    relay.is_down.store(true, SeqCst);
    until("the command's end", || !is_running());
    let _other = rig.worker(&[]);
    client.wait().exits(3);
    await_sleep(&rig);
    let log = rig.log(&session);

    relay.is_down.store(false, SeqCst);
    until("the lease's end", || cut_off.metric("leases_held") == 0.0);
    assert_eq!(rig.log(&session), log);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_fork_that_loses_its_worker_is_not_repeated_and_its_outcome_is_unknown() {
    let rig = Rig::new();
    let worker = rig.worker(&[]);
    let session = rig.turn(&[], steps!["Done."]);
    await_sleep(&rig);
    hold_commits(&rig, rig.log(&session).len() + 1);
    let fork = rig.spawn(&["fork", &session]);
    rig.await_sql(&format!("SELECT count(*) {HELD_UP}"), "1");
    drop(worker);
    rig.sql(&format!("SELECT pg_terminate_backend(pid) {HELD_UP}; DROP TRIGGER hold ON sessions"));
    let _worker = rig.worker(&[]);
    assert_holds(&fork.wait().stderr, &["outcome unknown", "session/fork"]);
    assert_eq!(rig.sql("SELECT count(*) FROM sessions WHERE summary IS NOT NULL"), "1");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_failure_of_storage_is_logged_and_a_tenant_hears_only_its_cause() {
    let rig = Rig::new();
    rig.sql("ALTER TABLE sessions RENAME summary TO gone");
    let told = rig.rutter(&["sessions"]).stderr;
    assert!(told.contains("cannot use its database") && !told.contains("summary"), "{told}");
    until("the detail", || rig.front.as_ref().unwrap().stderr().contains("\"summary\" does not exist"));
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_turn_ends_at_the_storage_quota_and_its_session_can_still_be_deleted() {
    let rig = Rig::new();
    rig.admin(&["fleet", "tenant", TENANT, "--max-storage-mb", "1"]).exits(0);
    let _worker = rig.worker(&[]);
    // The commit that stores the file also logs the next request.
    let (client, session) = rig.begin(&[], steps![bash("head -c 2000000 /dev/urandom > noise"), bash("ls")]);
    client.wait().exits(1);
    assert_holds(rig.events(&session, "turn_ended")[0]["reason"].as_str().unwrap(), &["storage quota"]);
    assert_holds(&rig.rutter(&["run", "--session", &session, "more"]).stderr, &["storage quota"]);
    rig.rutter(&["delete", &session]).exits(0);
    await_sleep(&rig);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_worker_that_was_paused_during_a_dispatch_never_starts_the_call() {
    let rig = Rig::new();
    let (reply, paused) = (Gate::default(), rig.worker(&["--monitor", "127.0.0.1:0"]));
    let script = steps![bash("touch ledger"), reply.before(bash("echo ran >> ledger"))];
    let (client, session) = rig.begin(&[], script);
    rig.await_requests(2);
    hold_up(&rig, &session, &reply, 3);
    paused.signal(Signal::STOP);
    rig.sql("DELETE FROM hold");
    let _other = rig.worker(&[]);
    client.wait().exits(3);

    // Open, it outlasts the folder.
    let ledger = fs::File::open(await_file(&paused, &session, "ledger")).unwrap();
    paused.signal(Signal::CONT);
    until("the lease's end", || paused.metric("leases_held") == 0.0);
    assert_eq!(ledger.metadata().unwrap().len(), 0);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_step_that_outlasts_the_drain_is_cancelled_and_the_turn_goes_on() {
    let rig = Rig::new();
    let mut first = rig.worker(&["--drain-seconds", "0"]);
    let (client, session) = rig.begin(&[], steps![bash("touch begun; sleep 600"), bash("ls"), "Done."]);
    await_file(&first, &session, "begun");
    first.signal(Signal::TERM);
    assert_eq!(first.ended(), Some(0));
    assert_eq!(rig.sql("SELECT held, waiting FROM queue_depth"), "0|1");
    let _second = rig.worker(&[]);
    client.wait().exits(0);
    assert_holds(rig.last_request().results()[1], &["begun"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_session_that_waits_for_a_person_holds_no_worker() {
    let rig = Rig::new();
    let worker = rig.worker(&[]);
    let question = Call::new("Ask", json!({"question": "Which?"}));
    let (client, session) =
        rig.begin(&["--ask"], steps![write("notes"), question, bash("cat notes"), "Done."]);
    until("the question", || causes(&rig, &session) == ["waiting"]);
    await_sleep(&rig);
    drop((client, worker));

    let _worker = rig.worker(&[]);
    rig.rutter(&["answer", &session, "The first."]).exits(0);
    until("the turn's end", || rig.status(&session) == "idle");
    assert_holds(&rig.last_request().results().concat(), &["The first.", "written"]);

    // The name is under a domain that never resolves, and it is denied.
    let fetch = Call::new("WebFetch", json!({"url": "https://example.invalid/"}));
    let find = Call::new("tool_search", json!({"query": "WebFetch"}));
    let (_client, session) = rig.begin(&["--ask"], steps![find, fetch, "Denied."]);
    until("the approval", || causes(&rig, &session) == ["waiting"]);
    await_sleep(&rig);
    rig.rutter(&["deny", &session]).exits(0);
    until("the turn's end", || rig.status(&session) == "idle");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_tenant_runs_no_more_than_its_quota_and_holds_up_no_other_nor_a_rename() {
    let rig = Rig::new();
    let _workers = [rig.worker(&[]), rig.worker(&[])];
    let asleep = rig.turn(&[], steps!["Asleep."]);
    await_sleep(&rig);
    rig.admin(&["fleet", "tenant", TENANT, "--max-running", "1"]).exits(0);
    let gate = Gate::default();
    let (first, _) = rig.begin(&[], steps![gate.before("First.")]);
    rig.await_requests(2);
    rig.model.otherwise("Later.");
    let queued = [(); 3].map(|()| rig.spawn(&["run", "queued"]));
    rig.await_sql("SELECT count(*) FROM requests WHERE reply IS NULL", "3");

    rig.rutter(&["rename", &asleep, "renamed"]).exits(0);
    let mut stranger = rig.command(&["run", "stranger"]);
    rig.launch(stranger.env("RUTTER_TOKEN", rig.tenant("other"))).wait().exits(0);
    assert_eq!(rig.model.requests().len(), 3);
    gate.open();
    for client in queued.into_iter().chain([first]) {
        client.wait().exits(0);
    }
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_turn_ends_at_the_token_quota_and_the_next_is_refused() {
    let rig = Rig::new();
    rig.admin(&["fleet", "tenant", TENANT, "--max-daily-tokens", "1000"]).exits(0);
    let _worker = rig.worker(&[]);
    let (client, session) = rig.begin(&[], steps![Reply::default().call(write("notes")).usage(900, 0, 200)]);
    client.wait().exits(1);
    assert_holds(rig.events(&session, "turn_ended")[0]["reason"].as_str().unwrap(), &["1000 tokens a day"]);
    assert_holds(&rig.rutter(&["run", "--session", &session, "more"]).stderr, &["1000 tokens a day"]);
    assert_eq!(rig.model.requests().len(), 1);
    await_sleep(&rig);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_workspace_that_cannot_be_saved_fails_the_turn_and_goes_back_a_step() {
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    let deep = bash("mkdir -p $(printf 'd/%.0s' $(seq 200))");
    let (client, session) = rig.begin(&[], steps![write("notes"), deep]);
    client.wait().exits(1);
    let reason = rig.events(&session, "turn_ended")[0]["reason"].to_string();
    assert_holds(&reason, &["cannot be saved", "levels of folders"]);
    assert_holds(&output(&rig, &session, "cat notes; ls d"), &["written", "No such file"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn undo_redo_and_restoring_git_last_and_a_fork_undoes_in_its_own_workspace() {
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    let commit =
        "git init -q . && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m rescued";
    let session = rig.turn(&[], steps![bash(commit), "Committed."]);
    rig.turn(&["--session", &session], steps![write("notes"), bash("echo made > other"), "Written."]);
    let fork = rig.rutter(&["fork", &session]).exits(0).stdout.trim().to_owned();
    for (command, session) in [("undo", &session), ("redo", &session), ("undo", &fork)] {
        await_sleep(&rig);
        assert_holds(&rig.rutter(&[command, session]).exits(0).stdout, &["notes", "other"]);
    }
    await_sleep(&rig);
    assert_holds(&output(&rig, &fork, "cat notes other"), &["notes: No such", "other: No such"]);
    assert_holds(&output(&rig, &session, "cat notes other; rm -r .git/objects/??"), &["written", "made"]);
    await_sleep(&rig);
    rig.rutter(&["restore-git", &session]).exits(0);
    await_sleep(&rig);
    assert_holds(&output(&rig, &session, "git log --format=%s"), &["rescued"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_worker_that_could_not_serve_is_refused() {
    let rig = Rig::new();
    let worker = rig.worker(&[]);
    let start = |root: &PathBuf| rig.launch(rig.admin_command(&["worker"]).env("RUTTER_HOME", root)).wait();
    start(&worker.root).fails(1, &["is using it"]);
    let elsewhere = rig.folder("elsewhere");
    fs::write(elsewhere.join("config.toml"), "model = \"absent/model\"\n").unwrap();
    start(&elsewhere).fails(1, &["absent"]);
    fs::copy(rig.config_path(), elsewhere.join("config.toml")).unwrap();
    start(&elsewhere).fails(1, &["set RUTTER_HOME", rig.worker_root.to_str().unwrap()]);
}
