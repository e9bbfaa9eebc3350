//! `rutter eval` on Harbor's task folders. scripts/check-harbor runs the tests that need podman.
//!
//! `RUTTER_TEST_TASK` is the task that they start from, and each `RUTTER_TEST_ENV_NAME` reaches Rutter as `NAME`.

#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rutter_testkit::{Call, Step};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash, parse, read};

/// A world whose workspace holds a copy of the task under each name.
fn with_tasks(names: &[&str]) -> World {
    let mut world = World::new();
    world.env.insert("TMPDIR", world.folder("temp").into());
    for (name, value) in env::vars() {
        if let Some(name) = name.strip_prefix("RUTTER_TEST_ENV_") {
            world.env.insert(name.to_owned().leak(), value.into());
        }
    }
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../integrations/harbor/tests/task");
    let task = env::var_os("RUTTER_TEST_TASK").map_or(built, PathBuf::from);
    for name in names {
        let copied = Command::new("cp").arg("-R").arg(&task).arg(world.workspace.join(name)).status();
        assert!(copied.unwrap().success());
    }
    world
}

/// The first attempt of each cell.
fn experiment(world: &World, spec: &str) -> Vec<Value> {
    world.write("spec.toml", spec);
    let ran = world.rutter(&["eval", "spec.toml", "--out", "results"]);
    let report = parse(&world.read("results/report.json").unwrap_or_else(|| panic!("{ran:#?}")));
    report["cells"].as_array().unwrap().iter().map(|cell| cell["attempts"][0].clone()).collect()
}

#[test]
fn what_only_harbor_can_run_is_refused() {
    for (file, text, words) in [
        ("task.toml", "[environment]\nmcp_servers = []\ngpus = 1", ["line 3", "`environment.gpus`"]),
        ("task.toml", "[[steps]]\nname = 'one'", ["`steps`", "run it with Harbor"]),
        ("task.toml", "[verifier.env]\nKEY = '${SCRIPTED_API_KEY}'", ["KEY", "none of your variables"]),
        ("environment/docker-compose.yaml", "services: {}", ["sort", "compose file"]),
    ] {
        let world = with_tasks(&["sort"]);
        world.write(&format!("sort/{file}"), text);
        world.rutter(&["eval", "check", "sort"]).fails(2, &words);
    }
}

#[test]
#[ignore = "needs podman; run scripts/check-harbor"]
fn a_task_fails_untouched_and_passes_with_its_solution() {
    let world = with_tasks(&["sort"]);
    assert_holds(&world.rutter(&["eval", "check", "sort"]).exits(0).stdout, &["sort: ok"]);
}

#[test]
#[ignore = "needs podman; run scripts/check-harbor"]
fn commands_and_file_tools_share_the_working_folder_and_see_no_tests() {
    let world = with_tasks(&["sort"]);
    let dockerfile = world.read("sort/environment/Dockerfile").unwrap();
    world.write("sort/environment/Dockerfile", dockerfile + "COPY numbers.txt .git/config\n");
    let expected = world.workspace.join("sort/tests/expected.txt");
    let calls = [
        read("/app/numbers.txt"),
        Call::new("Write", json!({"path": "/app/sorted.txt", "content": "2\n10\n33\n"})),
        bash("echo $ORDER $(cat /app/sorted.txt); ls /tests /solution; touch /bin/new /app/.git/config"),
        Call::new("Grep", json!({"pattern": "^10$", "path": "/app"})),
        read(expected.to_str().unwrap()),
    ];
    world.model.script(calls.into_iter().map(Step::from).chain(["Sorted.".into()]));
    let attempts = experiment(&world, "tasks = ['sort']\n[subjects.rutter]\n");
    assert_eq!(attempts[0]["verdict"], "passed", "{attempts:#?}");

    let request = world.last_request();
    let results = request.results();
    assert_holds(results[0], &["33"]);
    assert_holds(results[2], &["ascending 2 10 33", "/tests: No such", "/solution: No such"]);
    assert_holds(results[2], &["/bin/new: Read-only", "/app/.git/config: Read-only"]);
    assert_holds(results[3], &["numbers.txt", "sorted.txt"]);
    assert_holds(results[4], &["hidden"]);
    let log = fs::read_to_string(
        world.workspace.join("results").join(attempts[0]["folder"].as_str().unwrap()).join("log.txt"),
    );
    assert!(!log.unwrap().contains("canary"));
}

#[test]
#[ignore = "needs podman; run scripts/check-harbor"]
fn only_a_fair_run_is_scored() {
    for (file, text, verdict, reason) in [
        ("instruction.md", "Sort.", "failed", "the reward was 0"),
        ("environment/Dockerfile", "FROM localhost/rutter-base\nCOPY absent /", "infrastructure", "build"),
        ("tests/test.sh", "echo no pytest", "infrastructure", "no reward.txt"),
        ("solution/solve.sh", "touch /bin/tool && sort -n *.txt >sorted.txt", "infrastructure", "Read-only"),
    ] {
        let world = with_tasks(&["sort"]);
        world.write(&format!("sort/{file}"), text);
        let attempts = experiment(&world, "tasks = ['sort']\n[subjects.idle]\ncommand = ['true']");
        assert_eq!(attempts[0]["verdict"], verdict, "{attempts:#?}");
        assert_holds(attempts[0]["reason"].as_str().unwrap(), &[reason]);
    }
}

#[test]
#[ignore = "needs podman; run scripts/check-harbor"]
fn a_verifier_that_a_subject_makes_hang_fails_it() {
    let world = with_tasks(&["sort"]);
    world.write("sort/task.toml", world.read("sort/task.toml").unwrap().replace("60.0", "8"));
    let spec = "tasks = ['sort']\n[subjects.fifo]\ncommand = ['mkfifo', '/app/sorted.txt']";
    let attempts = experiment(&world, spec);
    assert_eq!(attempts[0]["verdict"], "failed", "{attempts:#?}");
    assert_eq!(attempts[0]["reason"], "the verifier ran out of time");
}

#[test]
#[ignore = "needs podman; run scripts/check-harbor"]
fn a_verifier_that_a_subject_makes_crash_fails_it() {
    let world = with_tasks(&["sort"]);
    world.write("sort/tests/test.sh", "set -e; cat sorted.txt; echo 1 >/logs/verifier/reward.txt");
    let attempts = experiment(&world, "tasks = ['sort']\n[subjects.idle]\ncommand = ['true']");
    assert_eq!(attempts[0]["verdict"], "failed", "{attempts:#?}");
    assert_holds(attempts[0]["reason"].as_str().unwrap(), &["no reward.txt"]);
}
