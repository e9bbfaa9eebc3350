//! Folders and sessions that move between a laptop and a fleet.

use std::fs;
use std::path::Path;
use std::process::Command;

use rutter_core::SessionId;
use rutter_protocol::{SendSession, new_input_id};
use rutter_testkit::steps;

use super::rig::{Rig, wait};
use crate::world::{World, assert_holds, bash, batch, read, until};

const COMMIT: &str = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm";

#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let output = command.args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn repository(world: &World) {
    let remote = "git remote add origin https://me:hunter2@example.com/x.git";
    sh(
        &world.workspace,
        &format!("git init -qb main; {remote}; seq 20 > list; echo x > old; {COMMIT} first"),
    );
}

#[track_caller]
fn await_turns(world: &World, session: &str, count: usize) {
    until("the turn's end", || world.events(session, "turn_ended").len() == count);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_running_turn_is_pushed_and_its_commits_are_pulled_beside_local_work() {
    let rig = Rig::new();
    let (_worker, laptop) = (rig.worker(&[]), rig.laptop(&rig.token));
    repository(&laptop);
    let linger = bash("touch hold; while [ -e hold ]; do sleep 0.05; done; echo desk > desk");
    // However late the pause comes, the turn cannot end here.
    let steps =
        steps![linger].into_iter().chain((0..200).flat_map(|n| steps![bash(&format!("sleep 0.1 # {n}"))]));
    let (_client, session) = laptop.begin(&[], steps);
    until("the command", || laptop.read("hold").is_some());
    let work = format!("cat desk; sed -i 1s/.*/top/ list; rm old; {COMMIT} second; git branch side");
    rig.model.script(steps![bash(&work), "Done."]);
    let push = laptop.spawn(&["push", &session]);
    fs::remove_file(laptop.workspace.join("hold")).unwrap();
    push.wait().exits(0);
    await_turns(&rig, &session, 1);
    assert_holds(rig.last_request().results().last().unwrap(), &["desk"]);
    laptop.rutter(&["push", &session]).exits(0);
    laptop.rutter(&["run", "-s", &session, "more"]).fails(1, &["has moved to"]);
    assert_holds(&laptop.rutter(&["sessions"]).stdout, &["away", "moved to ws"]);

    sh(&laptop.workspace, "sed -i 1s/.*/mine/ list");
    laptop.rutter(&["pull", &session]).fails(1, &["list", "Nothing was written"]);
    assert!(laptop.read("old").is_some() && rig.sessions()[0]["away"].is_null());
    sh(&laptop.workspace, "seq 19 > list; echo bottom >> list; echo new > new; git status");
    laptop.rutter(&["pull", &session]).exits(0);
    laptop.rutter(&["pull", &session]).exits(0);
    let seen =
        sh(&laptop.workspace, "git fsck; git log --format=%s side; git status -s; sed -n '1p;$p' list");
    assert_eq!(seen, "second\nfirst\n M list\n?? new\ntop\nbottom\n");
    assert_holds(&laptop.read(".git/config").unwrap(), &["hunter2"]);
    rig.rutter(&["run", "-s", &session, "more"]).fails(1, &["has moved to"]);

    rig.model.script(steps![bash("cat new; git remote get-url origin"), "Seen."]);
    laptop.rutter(&["push", &session, "--host", "fleet", "look", "again"]).exits(0);
    await_turns(&rig, &session, 2);
    assert_holds(rig.last_request().results().last().unwrap(), &["new", "https://example.com/x.git"]);
    for world in [&*rig, &laptop] {
        world.rutter(&["verify", &session]).exits(0);
    }
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_session_born_on_the_fleet_is_pulled_by_one_machine_into_a_new_folder() {
    let rig = Rig::new();
    let (_worker, laptop, other) = (rig.worker(&[]), rig.laptop(&rig.token), rig.laptop(&rig.token));
    repository(&rig);
    let home = rig.env["HOME"].to_str().unwrap();
    rig.rutter(&["run", "-C", home, "go"]).fails(2, &["home directory"]);
    let session = rig.turn(&[], steps![bash(&format!("echo made > made; {COMMIT} second")), "Done."]);
    assert_eq!(rig.turn(&["--continue"], steps!["Again."]), session);

    laptop.write("unrelated", "");
    laptop.rutter(&["pull", &session]).fails(1, &["not the folder"]);
    // As a pull leaves it that is cut off just after the fleet has given the session up.
    let to: String = serde_json::from_slice(&fs::read(laptop.root.join("machine.json")).unwrap()).unwrap();
    let id: SessionId = session.parse().unwrap();
    let send = SendSession { session: id, id: new_input_id(), to, packed: None };
    wait(async { rig.client().await.call(&send).await.unwrap() });
    other.rutter(&["pull", &session, "-C", "copy"]).fails(2, &["has moved to"]);
    laptop.rutter(&["pull", &session, "-C", "copy"]).exits(0);
    assert_eq!(sh(&laptop.workspace.join("copy"), "git log --format=%s; git status -s"), "second\nfirst\n");
    // Its last turn was the fleet's, whose folder is not this machine's.
    let fork = laptop.rutter(&["fork", &session]).exits(0).stdout;
    laptop.turn(&["-s", fork.trim()], steps![bash("pwd"), "Seen."]);
    assert_holds(laptop.last_request().results().last().unwrap(), &["project/copy"]);
    laptop.turn(&["-s", &session], steps![bash("cat made"), "Seen."]);
    assert_holds(laptop.last_request().results().last().unwrap(), &["made"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_push_that_the_fleet_could_not_run_leaves_the_session_here_and_a_mode_never_widens() {
    let rig = Rig::new();
    let (_worker, laptop) = (rig.worker(&[]), rig.laptop(&rig.token));
    let session = laptop.turn(&["--mode", "read-only"], steps!["Read."]);
    laptop.rutter(&["push", &session, "--model", "none/such"]).fails(2, &["the fleet cannot run it"]);
    laptop.turn(&["-s", &session], steps!["Still here."]);
    rig.model.script(steps!["There."]);
    laptop.rutter(&["push", &session, "go on"]).exits(0);
    await_turns(&rig, &session, 3);
    assert_eq!(rig.events(&session, "turn_started")[2]["mode"], "read-only");
    let fork = laptop.rutter(&["fork", &session]).exits(0).stdout;
    laptop.turn(&["-s", fork.trim()], steps!["Forked."]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_worktree_and_a_subfolder_get_the_files_and_keep_their_repository() {
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    repository(&rig);
    sh(&rig.workspace, &format!("mkdir part; cp list part; {COMMIT} part; git worktree add -q ../linked"));
    for folder in ["part", "../linked"] {
        let work = bash(&format!("echo 21 >> list; git init -q; {COMMIT} stray"));
        let session = rig.turn(&["-C", folder], steps![work, "Done."]);
        let pulled = rig.rutter(&["pull", &session, "-C", folder]).exits(0);
        assert_holds(&pulled.stderr, &["never uploaded: .git\n"]);
        let seen = sh(&rig.workspace.join(folder), "git log --format=%s; git status -s");
        assert_eq!(seen, "part\nfirst\n M list\n");
    }
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_long_log_a_submodule_and_many_odd_names_go_there_and_back() {
    let rig = Rig::new();
    let (_worker, laptop) = (rig.worker(&[]), rig.laptop(&rig.token));
    repository(&laptop);
    let submodule =
        "git clone -q . ../library; git -c protocol.file.allow=always submodule add -q \"$PWD/../library\"";
    sh(
        &laptop.workspace,
        &format!("{submodule}; {COMMIT} second; mkdir many; cd many; seq 20000 | split -l1 -a4"),
    );
    let odd = r#"for name in -rf ' a b ' 'é"*' "$(printf 'x\ny')" "$(printf '\377\033')"; do echo odd >> "./$name"; done"#;
    sh(&laptop.workspace, odd);
    let reads = (0..12).map(|round| batch((0..40).map(|n| read(&format!("none-{round}-{n}")))).into());
    let session = laptop.turn(&[], reads.chain(steps!["Read."]));
    assert!(laptop.log(&session).len() > 1000);

    let work = format!("{odd}; ls many | wc -l; cd library; echo new > new; {COMMIT} inner");
    rig.model.script(steps![bash(&work), "Done."]);
    laptop.rutter(&["push", &session, "go on"]).exits(0);
    await_turns(&rig, &session, 2);
    assert_holds(rig.last_request().results().last().unwrap(), &["20000"]);
    assert_holds(&laptop.rutter(&["pull", &session]).exits(0).stderr, &["files changed: 6"]);
    let seen = "find . -maxdepth 1 -type f -exec cat {} + | grep -c odd; cd library; git log --format=%s; git status -s";
    assert_eq!(sh(&laptop.workspace, seen), "10\ninner\nfirst\n");
    laptop.rutter(&["verify", &session]).exits(0);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_push_that_is_cut_off_leaves_no_owner_until_it_is_run_again() {
    let rig = Rig::new();
    let laptop = rig.laptop(&rig.token);
    laptop.write("work", "mine");
    let session = laptop.turn(&[], steps!["Here."]);
    let _worker = rig.worker(&[]);
    // No worker can take the session up while this holds.
    let refuse = format!("ALTER TABLE leases ADD CONSTRAINT cut CHECK (session <> '{session}')");
    rig.sql(&refuse);
    let push = laptop.spawn(&["push", &session]);
    until("the departure", || !laptop.events(&session, "session_sent").is_empty());
    push.signal(rustix::process::Signal::KILL);
    push.wait();
    rig.sql("ALTER TABLE leases DROP CONSTRAINT cut");

    laptop.rutter(&["run", "-s", &session, "more"]).fails(1, &["has moved to"]);
    rig.model.script(steps![bash("cat work"), "There."]);
    laptop.rutter(&["push", &session, "go on"]).exits(0);
    await_turns(&rig, &session, 2);
    assert_holds(rig.last_request().results().last().unwrap(), &["mine"]);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn an_undo_on_a_fleet_loses_no_moved_file() {
    let rig = Rig::new();
    let _worker = rig.worker(&[]);
    sh(
        &rig.workspace,
        "printf 'data\\n*.bak\\n' > .gitignore; mkdir data; echo only > data/f; seq 2 > a; seq 3 > b",
    );
    let session = rig.turn(&[], steps![bash("mv data/f out; mv a a.bak; mv b data/"), "Moved."]);
    rig.await_sql("SELECT count(*) FROM leases", "0");
    rig.rutter(&["undo", &session]).exits(0);
    rig.turn(&["-s", &session], steps![bash("cat out a b"), "Seen."]);
    assert_holds(rig.last_request().results().last().unwrap(), &["only\n1\n2\n1\n2\n3"]);
}
