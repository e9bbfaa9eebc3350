//! A supervisor, its tasks, their private copies, and `graph_apply`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Failure, Gate, Request, Step, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash, edit, read, until};

pub const SUPERVISOR: &str = "supervisor";

pub fn task(id: &str, after: &[&str]) -> Value {
    json!({"id": id, "prompt": format!("job:{id}"), "after": after, "access": "write"})
}

pub fn submit(tasks: &[Value]) -> Call {
    Call::new("graph_submit", json!({"tasks": tasks}))
}

pub fn wait() -> Call {
    Call::new("graph_wait", json!({}))
}

pub fn apply(tasks: &[&str]) -> Call {
    Call::new("graph_apply", json!({"tasks": tasks}))
}

pub fn direct(task: &str, action: &str) -> Call {
    Call::new("graph_task", json!({"task": task, "action": action, "message": "once more"}))
}

fn agent(request: &Request) -> &str {
    let mut prompts = request.user_texts().into_iter().filter_map(|text| text.split_once("job:"));
    prompts.next().and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or(SUPERVISOR)
}

/// Gives each agent steps of its own, in the order of its requests.
pub fn play<const N: usize>(world: &World, parts: [(&'static str, Vec<Step>); N]) {
    let parts = parts.map(|(name, steps)| (name, std::sync::Mutex::new(steps.into_iter())));
    world.model.otherwise(Step::computed(move |request| {
        let (_, steps) = parts.iter().find(|(name, _)| *name == agent(request)).unwrap();
        steps.lock().unwrap().next().unwrap()
    }));
}

pub fn requests(world: &World, name: &str) -> Vec<Arc<Request>> {
    world.model.requests().into_iter().filter(|request| agent(request) == name).collect()
}

pub fn results(world: &World, name: &str) -> Vec<String> {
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
    assert_eq!(copies(&world), 0);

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

fn write(path: &str, content: &str) -> Call {
    Call::new("Write", json!({"path": path, "content": content}))
}

fn copies(world: &World) -> usize {
    fs::read_dir(world.root.join("copies")).unwrap().count()
}

/// Runs one task that makes `calls`, then `meanwhile` in the workspace, and applies the task.
fn apply_one(world: &World, calls: Vec<Call>, meanwhile: &str) -> String {
    let supervisor = steps![submit(&[task("a", &[])]), wait(), bash(meanwhile), apply(&["a"]), "ok"];
    let work = calls.into_iter().map(Step::from).chain(steps!["ok"]);
    play(world, [(SUPERVISOR, supervisor.into()), ("a", work.collect())]);
    world.turn(&["--graph"], [])
}

#[test]
fn a_conflict_stands_until_a_task_removes_its_markers_or_the_other_version() {
    for ignored in ["", "*.conflict-*"] {
        let world = World::new();
        sh(
            &world,
            &format!("echo '{ignored}' > .gitignore; echo old | tee f > text; printf '\\0old' > image"),
        );
        let change = |id| format!("printf '\\0{id}' > image; echo {id} > text");
        let plan = submit(&[task("a", &[]), task("b", &[]), task("j", &["a", "b"])]);
        let first =
            steps![plan, wait(), apply(&["j"]), direct("j", "follow_up"), wait(), apply(&["j"]), "ok"];
        let careless = bash("echo more | tee -a image.conflict-*; sed -i.old '/<<</d' text; rm text.old");
        let resolve = bash("mv f.conflict-* f; rm image.conflict-*; echo both > text");
        play(
            &world,
            [
                (SUPERVISOR, first.into()),
                ("a", steps![bash(&format!("rm f; {}", change("a"))), "ok"].into()),
                ("b", steps![bash(&format!("echo b > f; {}", change("b"))), "ok"].into()),
                ("j", steps![careless, "ok", resolve, "ok"].into()),
            ],
        );
        world.turn(&["--graph"], []);
        assert_holds(&requests(&world, "j")[0].user_texts().concat(), &["delete it once resolved"]);
        assert_holds(
            &results(&world, SUPERVISOR)[2],
            &["nothing was applied", "\nf: ", "\nimage: ", "\ntext: "],
        );
        assert_eq!(sh(&world, "ls; cat f image text"), "f\nimage\ntext\nb\n\0aboth\n");
    }
}

/// More than a snapshot takes, in sparse files.
const BLOAT: &str =
    "echo work > f; mkdir bloat; for n in $(seq 40); do dd if=/dev/null of=bloat/$n bs=1 seek=30000000; done";

#[test]
fn a_follow_up_goes_on_in_a_copy_that_could_not_be_saved() {
    let world = World::new();
    let supervisor =
        steps![submit(&[task("a", &[])]), wait(), direct("a", "follow_up"), wait(), apply(&["a"]), "ok"];
    let attempts = steps![bash(BLOAT), "ok", bash("echo bloat > .gitignore"), "ok"];
    play(&world, [(SUPERVISOR, supervisor.into()), ("a", attempts.into())]);
    world.turn(&["--graph"], []);
    assert_holds(&results(&world, SUPERVISOR)[1], &["unsaved"]);
    assert_eq!((world.read("f").as_deref(), copies(&world)), (Some("work\n"), 0));
}

#[test]
fn gc_removes_only_copies_that_nothing_needs_and_a_delete_takes_the_rest() {
    let world = World::new();
    let plan = submit(&[task("kept", &[])]);
    let supervisor =
        steps![plan, wait(), submit(&[task("redone", &[])]), wait(), direct("redone", "retry"), wait(), "ok"];
    play(
        &world,
        [
            (SUPERVISOR, supervisor.into()),
            ("kept", steps![bash(BLOAT), "ok"].into()),
            ("redone", steps![bash(&format!("{BLOAT}; echo dropped > f")), "ok", "ok"].into()),
        ],
    );
    let session = world.turn(&["--graph"], []);
    fs::create_dir(world.root.join("copies/0123456789ab")).unwrap();
    world.rutter(&["gc"]).exits(0);
    assert_eq!(copies(&world), 1);
    assert_eq!(sh(&world, &format!("cat {}/copies/*/tree/f", world.root.display())), "work\n");
    world.rutter(&["delete", &session]).exits(0);
    assert_eq!(copies(&world), 0);
}

#[test]
fn a_file_that_a_task_moves_to_an_ignored_name_is_not_lost() {
    let world = World::new();
    sh(
        &world,
        "printf '*.lock\\nout\\n' > .gitignore; mkdir src out; for f in a b c d src/e; do echo $f > $f; done",
    );
    let files = || sh(&world, "find * -type f | sort");
    let before = files();
    let work = "mv a 1.lock; echo more >> 1.lock; cp -p b 2.lock; tar cf c.lock c; rm b c; mv src out/src
                mv d 3.lock; dd if=/dev/null of=3.lock bs=1 seek=40000000; cp -p .gitignore out/junk";
    let session = apply_one(&world, vec![bash(work)], "true");
    let seen = results(&world, SUPERVISOR);
    assert_holds(&seen[1], &["3.lock (too large)", "out/junk (ignored)"]);
    assert_holds(&seen[3], &["deleted a", "added 1.lock", "what it became: d\n"]);
    assert_eq!(files(), "1.lock\n2.lock\nc.lock\nd\nout/src/e\n");
    assert_eq!(sh(&world, "cat 1.lock 2.lock out/src/e"), "a\nmore\nb\nsrc/e\n");
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(files(), before);
}

#[test]
fn a_move_onto_an_ignored_file_is_a_conflict() {
    let world = World::new();
    sh(&world, "echo '*.lock' > .gitignore; echo a > a; echo b > b.lock");
    apply_one(&world, vec![bash("mv a b.lock")], "true");
    assert_holds(&results(&world, SUPERVISOR)[3], &["nothing was applied", "b.lock"]);
    assert_eq!(sh(&world, "cat a b.lock"), "a\nb\n");
}

#[test]
fn ignored_files_that_file_tools_change_are_merged_and_can_be_undone() {
    let world = World::new();
    sh(&world, "printf '*.local\\nout\\n' > .gitignore; mkdir out; seq 7 | tee a.local > out/old");
    let state = || sh(&world, "grep -r '' * | sort");
    let before = state();
    let edits =
        ["a.local", "out/old"].map(|path| [read(path), edit(path, "1", "one"), edit(path, "2", "two")]);
    let calls =
        edits.into_iter().flatten().chain([write("new.local", "new\n"), write("out/deep/new", "new\n")]);
    let session = apply_one(&world, calls.collect(), "echo 8 >> a.local");
    assert_eq!(
        sh(&world, "cat a.local out/old new.local out/deep/new | xargs"),
        "one two 3 4 5 6 7 8 one two 3 4 5 6 7 new new\n"
    );
    world.rutter(&["gc"]).exits(0);
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(state().replace("a.local:8\n", ""), before);
}

#[test]
fn absolute_links_lead_into_the_copy_and_come_back_leading_into_the_workspace() {
    let world = World::new();
    sh(&world, r#"echo old > real; for link in stays goes; do ln -s "$(pwd -P)/real" $link; done"#);
    let plan = submit(&[task("a", &[]), task("b", &["a"])]);
    play(
        &world,
        [
            (SUPERVISOR, steps![plan, wait(), bash("cat real"), apply(&["b"]), "ok"].into()),
            ("a", steps![bash(r#"echo a >> stays; rm goes; ln -s "$PWD/real" new"#), "ok"].into()),
            ("b", steps![bash("echo b >> new"), "ok"].into()),
        ],
    );
    world.turn(&["--graph"], []);
    let seen = results(&world, SUPERVISOR);
    assert!(!seen[2].contains("old\na"), "{seen:?}");
    assert_eq!(seen[3], "Applied.\ndeleted goes\nadded new\nchanged real");
    assert_eq!(sh(&world, "cat new"), "old\na\nb\n");
    assert_eq!(sh(&world, "readlink new"), sh(&world, "readlink stays"));
}
