//! The file tools under a sandbox's policy.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rutter_core::{Mode, Permission};
use rutter_sandbox::{Places, Policy, Rules};

use super::*;
use crate::Dispatched;

/// Gives the home folder too, which holds a key and the State Root.
fn confined(mode: Mode) -> (Bench, PathBuf) {
    let mut bench = Bench::new();
    let home = PathBuf::from(bench.context.env.get("HOME").unwrap());
    for name in [".ssh/key", "state/keys.toml"] {
        bench.put(home.join(name).to_str().unwrap(), "dummy-secret");
    }
    let places = Places {
        workspace: bench.path(""),
        state_root: home.join("state"),
        session: home.join("state/run/one"),
    };
    let places = Places { workspace: places.workspace.components().collect(), ..places };
    bench.context.policy = Arc::new(Policy::new(mode, places, &bench.context.env, Rules::default()));
    (bench, home)
}

#[tokio::test]
async fn a_write_outside_asks_with_its_change_and_a_grant_lets_it_through() {
    let (mut bench, home) = confined(Mode::Workspace);
    symlink(&home, bench.path("door")).unwrap();
    let file = home.join("f");
    refused(write(&bench, "door/f", "new").await, &format!("asks to write {}", file.display()));
    refused(edit(&bench, "~/f", "old", "new").await, "-old\n+new");
    bench.context.policy = Arc::new(bench.context.policy.with(&[Permission::Write(file)]));
    ok(write(&bench, "door/f", "new").await);
    refused(write(&bench, "door/g", "new").await, "asks to write");
}

#[tokio::test]
async fn secrets_are_neither_read_nor_searched() {
    let (bench, home) = confined(Mode::ReadOnly);
    symlink(home.join(".ssh/key"), bench.path("link")).unwrap();
    refused(read(&bench, "link").await, "asks to read");
    refused(read(&bench, "~/state/keys.toml").await, "no grant opens");
    refused(read(&bench, "/proc/self/environ").await, "/proc");
    refused(call(&bench, "Glob", json!({"pattern": "~/.ssh/*"})).await, "asks to read");
    assert!(
        ok(call(&bench, "Grep", json!({"pattern": "dummy", "path": "~"})).await).starts_with("No matches")
    );
    assert!(ok(call(&bench, "Glob", json!({"pattern": "*", "path": "~"})).await).starts_with("No files"));
    refused(write(&bench, "f", "x").await, "read-only");
}

#[tokio::test]
async fn a_folder_swapped_for_a_symlink_after_the_check_leads_nowhere() {
    let calls = [
        ("Write", json!({"path": "sub/deep/new", "content": "x"})),
        ("Write", json!({"path": "sub/new", "content": "x"})),
        ("Read", json!({"path": "sub/key"})),
    ];
    for (tool, arguments) in calls {
        let (bench, home) = confined(Mode::Workspace);
        fs::create_dir(bench.path("sub")).unwrap();
        let mut call = named(tool).bind(arguments, &bench.context).unwrap();
        let recovery = call.prepare(&bench.context).await.unwrap();
        fs::remove_dir(bench.path("sub")).unwrap();
        symlink(home.join(".ssh"), bench.path("sub")).unwrap();
        let dispatched = Dispatched::commit(&bench.context, recovery, None).await.unwrap();
        assert!(call.run(&bench.context, dispatched).await.is_err());
        assert_eq!(fs::read_dir(home.join(".ssh")).unwrap().count(), 1);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn tmp_is_the_sessions_own_but_a_file_in_the_machines_can_be_read() {
    let (bench, _) = confined(Mode::ReadOnly);
    let shared = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    fs::write(&shared, "theirs").unwrap();
    let name = shared.path().to_str().unwrap();
    assert!(ok(read(&bench, name).await).contains("theirs"));
    ok(write(&bench, name, "ours").await);
    assert!(ok(read(&bench, name).await).contains("ours"));
    assert_eq!(ok(call(&bench, "Glob", json!({"pattern": "/tmp/*"})).await), name);
    assert_eq!(fs::read_to_string(&shared).unwrap(), "theirs");
}
