//! A supervisor whose tasks run on any worker.

use rutter_testkit::{Call, Gate, Reply, Step, steps};
use serde_json::{Value, json};

use super::rig::{Rig, TENANT, Worker};
use crate::graph::{SUPERVISOR, apply, direct, play, requests, results, submit, task, wait};
use crate::world::{assert_holds, bash, edit, read, until};

const ONE_AT_A_TIME: [&str; 2] = ["--capacity", "1"];

fn write(path: &str, content: &str) -> Call {
    Call::new("Write", json!({"path": path, "content": content}))
}

fn holds(worker: &Worker, session: &str) -> bool {
    worker.root.join("work").join(TENANT).join(session).exists()
}

fn changes(rig: &Rig, supervisor: &str, kind: &str) -> Vec<Value> {
    let all = rig.events(supervisor, "task_changed").into_iter();
    all.filter(|event| event["change"] == kind).collect()
}

fn child(rig: &Rig, supervisor: &str, task: &str) -> String {
    let started = changes(rig, supervisor, "started").into_iter().rfind(|event| event["task"] == task);
    started.unwrap()["child"].as_str().unwrap().to_owned()
}

fn await_request(rig: &Rig, agent: &str, number: usize) {
    until(&format!("request {number} of {agent}"), || requests(rig, agent).len() >= number);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_diamond_runs_on_two_workers_and_its_conflict_is_resolved_and_applied() {
    let (rig, both) = (Rig::new(), Gate::default());
    let workers = [rig.worker(&ONE_AT_A_TIME), rig.worker(&ONE_AT_A_TIME)];
    rig.write("shared", "one\n");
    let side =
        |id| steps![both.before(bash(&format!("cat top; echo {id} > shared; touch {id}"))), "ok"].into();
    let review = json!({"id": "review", "prompt": "job:review", "after": ["join"]});
    let look = json!({"id": "look", "prompt": "job:look", "fork": true});
    let diamond = [task("top", &[]), task("a", &["top"]), task("b", &["top"]), task("join", &["a", "b"])];
    let supervisor = steps![
        bash("echo mine > unsaved"),
        submit(&[&diamond[..], &[review, look]].concat()),
        wait(),
        apply(&["a", "b"]),
        apply(&["join"]),
        bash("ls; cat shared"),
        "done"
    ];
    play(
        &rig,
        [
            (SUPERVISOR, supervisor.into()),
            ("top", steps![bash("cp unsaved top"), "ok"].into()),
            ("a", side("a")),
            ("b", side("b")),
            ("join", steps![bash("cat shared; echo both > shared"), "ok"].into()),
            ("review", steps![bash("cat shared; touch reviewed"), "fine"].into()),
            ("look", steps![read("unsaved"), "seen"].into()),
        ],
    );
    let (running, session) = rig.begin(&["--graph"], []);
    let [a, b] = ["a", "b"].map(|id| {
        await_request(&rig, id, 1);
        let child = child(&rig, &session, id);
        workers.iter().position(|worker| holds(worker, &child)).unwrap()
    });
    assert_ne!(a, b);
    both.open();
    running.wait().exits(0);

    assert_holds(&results(&rig, "a")[0], &["mine"]);
    assert_holds(&requests(&rig, "join")[0].user_texts().concat(), &["conflict markers", "shared"]);
    assert_holds(&results(&rig, "join")[0], &["<<<<<<<", "\na\n", "\nb\n"]);
    assert_holds(&results(&rig, "review")[0], &["both", "Read-only"]);
    // A fork has the supervisor's first call before its own.
    assert_holds(&results(&rig, "look")[1], &["mine"]);
    let seen = results(&rig, SUPERVISOR);
    assert_holds(&seen[2], &["review: completed\nfine", "look: completed\nseen"]);
    assert_holds(&seen[3], &["Error:", "shared", "<<<<<<<"]);
    assert_holds(&seen[5], &["a\nb\nshared\ntop\nunsaved\nboth"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_task_outlives_its_worker_and_its_ignored_files_and_links_come_back() {
    let (rig, killed) = (Rig::new(), Gate::default());
    let mut workers = vec![rig.worker(&ONE_AT_A_TIME), rig.worker(&ONE_AT_A_TIME)];
    rig.write(".gitignore", "*.env\n*.bak\n*.log\n");
    let work = |id: &str| {
        rig.write(&format!("{id}.env"), "key=old\n");
        rig.write(&format!("{id}.txt"), format!("text of {id}\n"));
        let script = format!("mv {id}.txt {id}.bak; echo noise > {id}.log; echo {id} > link/{id}.linked");
        let (old, new) = (format!("{id}.env"), format!("new-{id}.env"));
        steps![
            read(&old),
            edit(&old, "old", id),
            write(&new, "new\n"),
            bash(&script),
            killed.before("ok"),
            "ok"
        ]
    };
    let supervisor = steps![
        bash("ln -s \"$PWD\" link"),
        submit(&[task("a", &[]), task("b", &[])]),
        wait(),
        apply(&["a", "b"]),
        bash("ls; cat ?.env ?.linked; test \"$(readlink link)\" = \"$PWD\" && echo same"),
        "done"
    ];
    play(&rig, [(SUPERVISOR, supervisor.into()), ("a", work("a").into()), ("b", work("b").into())]);
    let (running, session) = rig.begin(&["--graph"], []);
    await_request(&rig, "a", 5);
    await_request(&rig, "b", 5);
    workers.retain(|worker| holds(worker, &session));
    assert_eq!(workers.len(), 1);
    killed.open();
    running.wait().exits(0);

    let crashes = |session: &str| rig.events(session, "run_interrupted").len();
    assert_eq!(
        (crashes(&session), ["a", "b"].map(|id| crashes(&child(&rig, &session, id))).iter().sum()),
        (0, 1)
    );
    let seen = results(&rig, SUPERVISOR);
    assert_holds(&seen[2], &["a.log (ignored)", "b.log (ignored)"]);
    let files = "a.bak\na.env\na.linked\nb.bak\nb.env\nb.linked\nlink\nnew-a.env\nnew-b.env\n";
    assert_holds(&seen[4], &[&format!("{files}key=a\nkey=b\na\nb\nsame")]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_file_that_a_task_moves_out_of_sight_is_not_lost_on_its_first_worker_or_its_second() {
    let (rig, killed) = (Rig::new(), Gate::default());
    let mut workers = vec![rig.worker(&ONE_AT_A_TIME), rig.worker(&ONE_AT_A_TIME)];
    rig.write(".gitignore", "*.bak\ncache\n");
    rig.write(".rutter/caches", "cache\n");
    let work = |id: &str| {
        for kind in ["gone", "edited", "cached"] {
            rig.write(&format!("{id}.{kind}"), format!("{id} {kind}\n"));
        }
        steps![
            bash(&format!("rm {id}.gone")),
            bash(&format!("mv {id}.edited old-{id}.bak; echo more >> old-{id}.bak")),
            bash(&format!("mkdir cache; mv {id}.cached cache/")),
            killed.before("ok"),
            "ok"
        ]
    };
    let look = bash("cat a.* b.* old-*; ls");
    let supervisor =
        steps![submit(&[task("a", &[]), task("b", &[])]), wait(), apply(&["a", "b"]), look, "done"];
    play(&rig, [(SUPERVISOR, supervisor.into()), ("a", work("a").into()), ("b", work("b").into())]);
    let (running, session) = rig.begin(&["--graph"], []);
    await_request(&rig, "a", 4);
    await_request(&rig, "b", 4);
    workers.retain(|worker| holds(worker, &session));
    killed.open();
    running.wait().exits(0);

    let seen = results(&rig, SUPERVISOR);
    assert_holds(&seen[2], &["became: a.cached", "became: b.cached", "deleted a.gone", "deleted b.gone"]);
    assert_holds(&seen[3], &["a cached", "b cached", "a edited", "b edited"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_supervisor_outlives_its_worker_and_redoes_no_finished_task() {
    let rig = Rig::new();
    let first = rig.worker(&[]);
    let supervisor =
        steps![submit(&[task("a", &[]), task("b", &["a"])]), wait(), apply(&["b"]), bash("cat f g"), "done"];
    let b = steps![bash("echo b >> g"), Step::Hang, bash("cat f >> g"), "ok"];
    play(
        &rig,
        [(SUPERVISOR, supervisor.into()), ("a", steps![bash("echo a >> f"), "ok"].into()), ("b", b.into())],
    );
    let (running, session) = rig.begin(&["--graph"], []);
    await_request(&rig, "b", 2);
    drop(first);
    let _second = rig.worker(&ONE_AT_A_TIME);
    running.wait().exits(0);
    assert_eq!((requests(&rig, "a").len(), changes(&rig, &session, "started").len()), (2, 2));
    assert_holds(&results(&rig, SUPERVISOR)[3], &["a\nb\na"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn one_place_is_enough_for_a_retry_and_a_follow_up() {
    let rig = Rig::new();
    rig.admin(&["fleet", "tenant", TENANT, "--max-running", "1"]).exits(0);
    let _worker = rig.worker(&ONE_AT_A_TIME);
    let supervisor = steps![
        submit(&[task("a", &[]), task("idle", &[])]),
        wait(),
        direct("a", "retry"),
        wait(),
        bash("echo meanwhile > g"),
        direct("a", "follow_up"),
        wait(),
        apply(&["a"]),
        bash("cat f"),
        "done"
    ];
    let a = steps![bash("echo 1 >> f"), "one", bash("echo 2 >> f"), "two", bash("cat g >> f"), "three"];
    play(&rig, [(SUPERVISOR, supervisor.into()), ("a", a.into()), ("idle", steps!["nothing"].into())]);
    let session = rig.turn(&["--graph"], []);
    let seen = results(&rig, SUPERVISOR);
    assert_holds(&seen[1], &["a: completed, with file changes", "idle: completed\nnothing"]);
    assert!(seen[8].starts_with("2\nmeanwhile"), "{seen:?}");

    rig.rutter(&["delete", &session]).exits(0);
    assert_eq!(rig.sessions().len(), 3);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_cancel_stops_the_task_that_runs_and_the_one_that_awaits_a_worker() {
    let rig = Rig::new();
    let _worker = rig.worker(&ONE_AT_A_TIME);
    let plan = submit(&[task("a", &[]), task("b", &[])]);
    let supervisor = steps![plan, wait(), apply(&["a", "b"]), bash("cat w"), "done"];
    let work = || steps![bash("echo work > w"), Step::Hang].into();
    play(&rig, [(SUPERVISOR, supervisor.into()), ("a", work()), ("b", work())]);
    let (running, session) = rig.begin(&["--graph"], []);
    until("a task's second request", || ["a", "b"].iter().any(|id| requests(&rig, id).len() == 2));
    rig.rutter(&["cancel", &session]).exits(0);
    running.wait();
    rig.await_sql("SELECT count(*) FROM leases", "0");
    assert!(rig.sessions().iter().all(|listed| listed["status"] == "idle"));

    rig.rutter(&["run", "--session", &session, "go on"]).exits(0);
    let seen = results(&rig, SUPERVISOR);
    assert_holds(&seen[1], &["a: stopped", "b: stopped", "with file changes"]);
    assert_holds(&seen[3], &["work"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_family_spends_freely_while_watched_and_else_pauses_as_one_until_it_is_cancelled() {
    let (rig, unwatched) = (Rig::new(), Gate::default());
    let config = std::fs::read_to_string(rig.config_path()).unwrap();
    std::fs::write(rig.config_path(), format!("unattended_token_budget = 10000\n{config}")).unwrap();
    let _worker = rig.worker(&[]);
    let costly = |tokens| Reply::default().call(bash("echo work > w")).usage(tokens, 0, 0);
    let plan = submit(&[task("a", &[]), task("b", &["a"]), task("c", &["a"])]);
    let endless = || (0..200).map(|_| unwatched.before(costly(2000))).collect();
    play(
        &rig,
        [
            (SUPERVISOR, steps![plan, wait()].into()),
            ("a", steps![costly(11_000), costly(11_000), "ok"].into()),
            ("b", endless()),
            ("c", endless()),
        ],
    );
    let (running, session) = rig.begin(&["--graph"], []);
    await_request(&rig, "b", 1);
    await_request(&rig, "c", 1);
    assert_eq!(rig.events(&child(&rig, &session, "a"), "run_interrupted").len(), 0);
    running.signal(rustix::process::Signal::KILL);
    running.wait();
    rig.await_sql(
        &format!("SELECT count(*) FROM watchers WHERE session = '{session}' AND until > now()"),
        "0",
    );
    unwatched.open();
    rig.await_sql("SELECT count(*) FROM leases", "0");
    for member in [session.clone(), child(&rig, &session, "b"), child(&rig, &session, "c")] {
        assert_eq!(rig.events(&member, "run_interrupted").pop().unwrap()["cause"], "budget");
        assert_eq!(rig.status(&member), "interrupted");
    }
    rig.rutter(&["cancel", &session]).exits(0);
    assert!(rig.sessions().iter().all(|listed| listed["status"] == "idle"));
    assert!(changes(&rig, &session, "ended").iter().all(|event| event["tree"].is_string()));
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_task_that_waits_for_a_person_holds_no_worker_and_its_supervisor_shows_it() {
    let rig = Rig::new();
    let worker = rig.worker(&ONE_AT_A_TIME);
    let supervisor = steps![submit(&[task("a", &[])]), wait(), apply(&["a"]), bash("cat w"), "done"];
    let a = steps![bash("echo work > w"), Call::new("Ask", json!({"question": "Which?"})), "ok"];
    play(&rig, [(SUPERVISOR, supervisor.into()), ("a", a.into())]);
    let (running, session) = rig.begin(&["--graph", "--ask"], []);
    until("the question", || rig.status(&session) == "waiting");
    let child = child(&rig, &session, "a");
    until("the task to leave its worker", || !holds(&worker, &child));
    assert_holds(&rig.rutter(&["pending", &child]).exits(0).stdout, &["Which?"]);
    rig.rutter(&["answer", &child, "the first"]).exits(0);
    running.wait().exits(0);
    assert_holds(&results(&rig, "a")[1], &["the first"]);
    assert_holds(&results(&rig, SUPERVISOR)[3], &["work"]);
}
