//! A supervisor, its tasks, their private copies, and `graph_apply`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Failure, Gate, Request, Step, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash, until};

const SUPERVISOR: &str = "supervisor";

fn task(id: &str, after: &[&str]) -> Value {
    json!({"id": id, "prompt": format!("job:{id}"), "after": after, "access": "write"})
}

fn submit(tasks: &[Value]) -> Call {
    Call::new("graph_submit", json!({"tasks": tasks}))
}

fn wait() -> Call {
    Call::new("graph_wait", json!({}))
}

fn apply(tasks: &[&str]) -> Call {
    Call::new("graph_apply", json!({"tasks": tasks}))
}

fn direct(task: &str, action: &str) -> Call {
    Call::new("graph_task", json!({"task": task, "action": action, "message": "once more"}))
}

fn agent(request: &Request) -> &str {
    let mut prompts = request.user_texts().into_iter().filter_map(|text| text.split_once("job:"));
    prompts.next().and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or(SUPERVISOR)
}

/// Gives each agent steps of its own, in the order of its requests.
fn play<const N: usize>(world: &World, parts: [(&'static str, Vec<Step>); N]) {
    let parts = parts.map(|(name, steps)| (name, std::sync::Mutex::new(steps.into_iter())));
    world.model.otherwise(Step::computed(move |request| {
        let (_, steps) = parts.iter().find(|(name, _)| *name == agent(request)).unwrap();
        steps.lock().unwrap().next().unwrap()
    }));
}

fn requests(world: &World, name: &str) -> Vec<Arc<Request>> {
    world.model.requests().into_iter().filter(|request| agent(request) == name).collect()
}

fn results(world: &World, name: &str) -> Vec<String> {
    requests(world, name).pop().unwrap().results().into_iter().map(str::to_owned).collect()
}

fn sh(world: &World, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env_clear().envs(&world.env).current_dir(&world.workspace);
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_conflict_refuses_the_apply_until_a_later_task_resolves_it_and_undo_takes_it_back() {
    let world = World::new();
    world.write("shared", "one\n2\n3\n4\n5\n6\nseven\n");
    world.write("picture", "\0old");
    let slice = |id| {
        bash(&format!("sed -i.old s/one/{id}/ shared; rm shared.old; printf '\\0{id}' > picture; touch {id}"))
    };
    let resolve =
        "cat shared; printf 'both\\n2\\n3\\n4\\n5\\n6\\nseven\\n' > shared; mv picture.conflict-* picture";
    let plan = submit(&[task("a", &[]), task("b", &[]), task("join", &["a", "b"])]);
    let meanwhile = bash("ls; echo eight >> shared");
    play(
        &world,
        [
            (
                SUPERVISOR,
                steps![
                    plan,
                    wait(),
                    apply(&["a", "b"]),
                    meanwhile,
                    apply(&["join", "a"]),
                    apply(&["join"]),
                    "ok"
                ]
                .into(),
            ),
            ("a", steps![slice("a"), "ok"].into()),
            ("b", steps![slice("b"), "ok"].into()),
            ("join", steps![bash(resolve), "ok"].into()),
        ],
    );
    let session = world.turn(&["--graph"], []);
    assert_holds(&requests(&world, "join")[0].user_texts().concat(), &["conflict", "shared", "picture"]);
    assert_holds(&results(&world, "join")[0], &["<<<<<<<", "\na\n", "\nb\n"]);
    let seen = results(&world, SUPERVISOR);
    assert_holds(&seen[2], &["Error:", "shared", "<<<<<<<", "picture"]);
    assert!(seen[3].contains("picture\nshared") && !seen[3].contains("b\n"), "{seen:?}");
    assert_holds(&seen[5], &["Nothing to apply"]);
    assert_eq!(
        sh(&world, "ls; cat shared picture"),
        "a\nb\npicture\nshared\nboth\n2\n3\n4\n5\n6\nseven\neight\n\0b"
    );
    assert_eq!(fs::read_dir(world.root.join("copies")).unwrap().count(), 0);

    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(sh(&world, "ls; cat shared picture"), "picture\nshared\none\n2\n3\n4\n5\n6\nseven\n\0old");
}

#[test]
fn git_and_ignored_files_work_in_a_copy_and_the_original_is_untouched() {
    for folder in ["main", "main/sub", "linked"] {
        let world = World::with_root("home/.rutter");
        sh(
            &world,
            "git config --global user.name T; git config --global user.email t@example.com
             git init -q main; cd main; mkdir sub; echo deps > .gitignore; echo 1 | tee f > sub/f
             git add .; git commit -qm first; git worktree add -q ../linked",
        );
        world.write(&format!("{folder}/f"), "dirty\n");
        world.write(&format!("{folder}/deps/lib"), "installed\n");
        let state = || sh(&world, "find . -type f -exec cksum {} + | sort");
        let before = state();
        let work = "git status -s; cat deps/lib; git commit -qam second; git log --format=%s; touch deps/new";
        let plan = submit(&[task("a", &[])]);
        play(
            &world,
            [(SUPERVISOR, steps![plan, wait(), "ok"].into()), ("a", steps![bash(work), "ok"].into())],
        );
        world.turn(&["--graph", "--mode", "workspace", "-C", folder], []);
        assert_holds(&results(&world, "a")[0], &[" M f\ninstalled\nsecond\nfirst"]);
        assert_holds(&results(&world, SUPERVISOR)[1], &["deps"]);
        assert_eq!(state(), before, "{folder}");
    }
}

#[test]
fn a_task_reaches_no_more_than_its_copy_and_an_apply_obeys_the_policy() {
    let world = World::new();
    world.write("secret", "hush\n");
    let (config, original) = (fs::read_to_string(world.config_path()).unwrap(), world.workspace.display());
    fs::write(
        world.config_path(),
        format!("{config}[sandbox]\nhide = [\"secret\"]\nallow_write = [\"{original}\"]\n"),
    )
    .unwrap();
    let root = world.root.display();
    let work = format!(
        "cat secret {original}/secret {root}/config.toml; touch {original}/stray plain; mkdir .vscode; touch .vscode/tasks.json"
    );
    let plan = submit(&[task("a", &[])]);
    let supervisor = steps![plan, wait(), apply(&["a"]), "ok"];
    play(&world, [(SUPERVISOR, supervisor.into()), ("a", steps![bash(&work), "ok"].into())]);
    world.turn(&["--graph"], []);
    let printed = &results(&world, "a")[0];
    assert!(!printed.contains("hush") && !printed.contains("base_url"), "{printed}");
    assert_holds(&results(&world, SUPERVISOR)[2], &["Error: denied", ".vscode/tasks.json"]);
    assert_eq!((world.read("stray"), world.read("plain")), (None, None));
}

#[test]
fn a_task_is_retried_followed_up_stopped_and_forked() {
    let world = World::new();
    let mut forked = task("fork", &[]);
    forked["fork"] = true.into();
    let hung = Gate::default();
    let stop = hung.before(direct("slow", "stop"));
    let hang = Step::computed(move |_| {
        hung.open();
        Step::Hang
    });
    let first = steps![
        submit(&[task("a", &[])]),
        wait(),
        direct("a", "retry"),
        wait(),
        direct("a", "follow_up"),
        wait()
    ];
    let then =
        steps![apply(&["a"]), submit(&[task("slow", &[])]), stop, wait(), submit(&[forked]), wait(), "ok"];
    let attempts = steps![
        bash("touch lost"),
        Failure::new(400, "broke"),
        bash("echo 1 > f"),
        "ok",
        bash("echo 2 >> f"),
        "ok"
    ];
    play(
        &world,
        [
            (SUPERVISOR, first.into_iter().chain(then).collect()),
            ("a", attempts.into()),
            ("slow", vec![hang]),
            ("fork", steps!["from the fork"].into()),
        ],
    );
    world.turn(&["--graph"], []);
    let seen = results(&world, SUPERVISOR);
    assert_holds(&seen[1], &["a: failed", "broke"]);
    assert_holds(&seen[9], &["slow: stopped"]);
    assert_holds(&seen[11], &["from the fork"]);
    assert_holds(&results(&world, "fork").concat(), &["broke"]);
    assert_eq!((world.read("f").as_deref(), world.read("lost")), (Some("1\n2\n"), None));
}

#[test]
fn a_cancel_reaches_every_child() {
    let world = World::new();
    let plan = submit(&[task("a", &[]), task("b", &[]), task("never", &["a"])]);
    play(
        &world,
        [(SUPERVISOR, steps![plan, wait()].into()), ("a", vec![Step::Hang]), ("b", vec![Step::Hang])],
    );
    let (client, session) = world.begin(&["--graph"], []);
    world.await_requests(4);
    world.rutter(&["cancel", &session]).exits(0);
    assert_eq!(client.wait().result()["status"], "cancelled");
    let statuses: Vec<_> = world.sessions().iter().map(|listed| listed["status"].clone()).collect();
    assert_eq!(statuses, ["idle"; 3]);
}

#[test]
fn a_person_approves_what_a_child_asks_for() {
    let world = World::new();
    let file = Path::new(&world.env["HOME"]).join("notes");
    let write = Call::new("Write", json!({"path": file, "content": "new\n"}));
    let plan = submit(&[task("a", &[])]);
    play(&world, [(SUPERVISOR, steps![plan, wait(), "ok"].into()), ("a", steps![write, "ok"].into())]);
    let (client, session) = world.begin(&["--graph", "--ask"], []);
    let asking =
        || world.sessions().into_iter().find(|it| it["parent"] == *session && it["status"] == "waiting");
    until("the child's question", || asking().is_some());
    assert!(!file.exists());
    world.rutter(&["approve", asking().unwrap()["id"].as_str().unwrap()]).exits(0);
    client.wait().exits(0);
    assert!(file.exists());
}

#[test]
fn after_a_crash_no_work_is_redone_or_lost() {
    let world = World::new();
    let plan = submit(&[task("a", &[]), task("b", &["a"])]);
    play(
        &world,
        [
            (SUPERVISOR, steps![plan, wait(), apply(&["b"]), "ok"].into()),
            ("a", steps![bash("echo a >> f"), "ok"].into()),
            ("b", steps![bash("echo b >> f"), Step::Hang, "ok"].into()),
        ],
    );
    let (client, session) = world.begin(&["--graph"], []);
    until("the second task's step", || requests(&world, "b").len() == 2);
    drop(client);
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    world.rutter(&["resume", &session]).exits(0);
    assert_eq!((world.read("f").as_deref(), world.sessions().len()), (Some("a\nb\n"), 3));
    world.rutter(&["verify"]).exits(0);
}
