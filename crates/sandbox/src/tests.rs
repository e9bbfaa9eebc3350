//! The life of real guests. What a command sees and prints is tested through the Bash tool.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use rutter_core::{CallId, Mode};
use tempfile::{TempDir, tempdir};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::protocol::{GREETING, Request, frame};

const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const AS_GUEST: [&str; 4] = ["--ignored", "--exact", "tests::guest", GUEST_ARG];

/// Leaves its session, its parent, its environment and its pipes, and ignores TERM.
const DAEMON: &str = if cfg!(target_os = "linux") {
    "(trap '' TERM; env -i setsid sleep 600 >/dev/null 2>&1 &)"
} else {
    "(trap '' TERM; sleep 600 >/dev/null 2>&1 &)"
};

#[test]
#[ignore = "the other tests run this binary as their guest"]
fn guest() {
    if std::env::args().any(|argument| argument == GUEST_ARG) {
        std::process::exit(i32::from(guest_main() != std::process::ExitCode::SUCCESS));
    }
}

pub(crate) fn bash(script: &str, directory: &Path) -> Command {
    let env = [("PATH", std::env::var("PATH").unwrap())].into_iter().collect();
    Command {
        program: "bash".into(),
        arguments: vec!["-c".into(), script.into()],
        directory: directory.into(),
        env,
        terminal: false,
    }
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap();
}

struct World {
    root: TempDir,
    sandbox: Sandbox,
}

impl World {
    fn new() -> Self {
        Self::launching(Launcher::new(std::env::current_exe().unwrap(), AS_GUEST))
    }

    fn launching(launcher: Launcher) -> Self {
        let root = tempdir().unwrap();
        Self { sandbox: Sandbox::new(launcher, root.path().join("session")), root }
    }

    async fn try_run(&self, command: Command, limit: Duration) -> Result<Ran, NotStarted> {
        let policy = Policy::new(Mode::Full, Places::default(), &command.env, Rules::default());
        let order = Order {
            call: &CallId::nth(1),
            title: "test",
            command,
            wait: Wait::Exit(limit),
            room: usize::MAX,
            streams: None,
        };
        self.sandbox.run(&policy, order, &CancellationToken::new(), &drop).await
    }

    async fn run(&self, script: &str) -> Ran {
        self.try_run(bash(script, self.root.path()), PATIENCE).await.unwrap()
    }

    async fn vacant(&self, patience: Duration) -> Result<(), Survivors> {
        await_vacant(&self.root.path().join("session"), patience).await
    }
}

/// Starts a guest by hand with a daemon and a running command, does `end` to it, and expects all to die.
async fn everything_dies_after(end: fn(&mut std::process::Child)) {
    let root = tempdir().unwrap();
    let mut guest = std::process::Command::new(std::env::current_exe().unwrap())
        .args(AS_GUEST)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(folder::occupy(root.path()).unwrap())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(guest.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with(GREETING.trim_end())));
    let start = Request::Start(1 << 32, bash(&format!("{DAEMON}; touch up; sleep 600"), root.path()));
    guest.stdin.as_mut().unwrap().write_all(&frame(&start).unwrap()).unwrap();
    until(|| root.path().join("up").exists()).await;

    let survivors = await_vacant(root.path(), Duration::ZERO).await.unwrap_err().to_string();
    assert!(survivors.contains("lsof") && survivors.contains("processes.lock"), "{survivors}");
    end(&mut guest);
    await_vacant(root.path(), PATIENCE).await.unwrap();
    guest.wait().unwrap();
}

#[tokio::test]
async fn everything_dies_with_the_host() {
    everything_dies_after(|guest| drop(guest.stdin.take())).await;
}

#[tokio::test]
async fn everything_dies_when_the_guest_is_terminated() {
    everything_dies_after(|guest| kill_process(Pid::from_child(guest), Signal::TERM).unwrap()).await;
}

#[tokio::test]
async fn everything_dies_after_an_oversized_frame() {
    everything_dies_after(|guest| guest.stdin.as_mut().unwrap().write_all(&[0xff; 4]).unwrap()).await;
}

#[tokio::test]
async fn a_lost_guest_is_cleaned_up_after_and_replaced() {
    let world = World::new();
    if cfg!(target_os = "linux") {
        world.run(DAEMON).await;
    }
    let script = "echo before; until [ -s session/c1.log ]; do sleep 0.01; done; kill -KILL $PPID; sleep 600";
    let ran = world.run(script).await;
    assert_eq!((ran.ending, ran.printed.head.as_str(), ran.job), (Ending::Lost, "before\n", None));
    world.vacant(PATIENCE).await.unwrap();
    assert_eq!(world.run("echo again").await.printed.head, "again\n");
}

#[tokio::test]
async fn a_stuck_guest_is_killed() {
    let world = World::new();
    let guest = world.run("echo $PPID").await.printed.head.trim().parse().unwrap();
    kill_process(Pid::from_raw(guest).unwrap(), Signal::STOP).unwrap();
    let ran = world.try_run(bash("sleep 600", world.root.path()), Duration::from_millis(1)).await;
    assert_eq!(ran.unwrap().ending, Ending::Lost);
    world.vacant(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn shutdown_asks_first_then_ends_everything_and_allows_reuse() {
    let world = World::new();
    world.run(DAEMON).await;
    let (ran, ()) = tokio::join!(world.run("trap 'exit 9' TERM; sleep 600 & touch up; wait"), async {
        until(|| world.root.path().join("up").exists()).await;
        world.sandbox.shutdown().await;
    });
    assert_eq!(ran.ending, Ending::Exited(Exit::Code(9)));
    world.vacant(PATIENCE).await.unwrap();
    assert_eq!(world.run("true").await.ending, Ending::Exited(Exit::Code(0)));
}

#[tokio::test]
async fn a_rest_ends_a_guest_at_once_or_with_its_last_job() {
    let world = World::new();
    world.run("true").await;
    world.sandbox.rest().await;
    world.vacant(PATIENCE).await.unwrap();

    world.run("(until [ -e go ]; do sleep 0.01; done; echo alive) &").await;
    world.sandbox.job_started().await;
    world.sandbox.rest().await;
    File::create(world.root.path().join("go")).unwrap();
    assert!(world.sandbox.next_ended_job().await.unwrap().ends_with("alive"));
    world.vacant(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn dropping_the_sandbox_kills_its_jobs() {
    let world = World::new();
    assert!(world.run("sleep 600 &").await.job.is_some());
    drop(world.sandbox);
    await_vacant(&world.root.path().join("session"), PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_command_does_not_get_descriptors_that_the_host_inherited() {
    let program = std::env::current_exe().unwrap();
    let leaky = ["-c", r#"exec "$0" "$@" 7</dev/null"#, program.to_str().unwrap()];
    let world = World::launching(Launcher::new("/bin/sh".into(), leaky.into_iter().chain(AS_GUEST)));
    assert_eq!(world.run("true <&7").await.ending, Ending::Exited(Exit::Code(1)));
}

#[tokio::test]
async fn what_cannot_start_names_the_cause() {
    let world = World::new();
    let refusal =
        async |world: &World, command| world.try_run(command, PATIENCE).await.unwrap_err().to_string();
    let here = bash("true", world.root.path());
    assert!(refusal(&world, bash("true", Path::new("/no/such"))).await.contains("cannot enter /no/such"));
    let env = [("PATH", "/no/such")].into_iter().collect();
    assert!(refusal(&world, Command { env, ..here.clone() }).await.contains("bash is not in PATH"));
    assert!(refusal(&world, bash(&"x".repeat(9 << 20), world.root.path())).await.contains("8 MiB"));
    let impostor = World::launching(Launcher::new("/bin/echo".into(), ["no guest here"]));
    assert!(refusal(&impostor, here).await.contains("no guest here"));
}

#[tokio::test]
async fn output_is_on_disk_while_a_command_runs_and_not_after() {
    let world = World::new();
    let so_far = || output_so_far(&world.root.path().join("session"), &CallId::nth(1));
    let script = r"printf '汉%.0s' {1..2000}; printf '\e[1mend!'; until [ -e go ]; do sleep 0.01; done";
    tokio::join!(world.run(script), async {
        until(|| so_far() == Some("汉".repeat(681) + "end!")).await;
        File::create(world.root.path().join("go")).unwrap();
    });
    assert_eq!(so_far(), None);
}

#[test]
fn prune_bounds_age_and_size_and_spares_folders_in_use() {
    let root = tempdir().unwrap();
    let spool = |session: &str, megabytes: u64, hours: u64| {
        fs::create_dir(root.path().join(session)).unwrap();
        let file = File::create(root.path().join(session).join("c1.log")).unwrap();
        file.set_len(megabytes * 1_000_000).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(hours)).unwrap();
    };
    let left = || {
        let mut names: Vec<_> =
            fs::read_dir(root.path()).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        names
    };
    let _held = folder::occupy(&root.path().join("busy")).unwrap();
    fs::create_dir(root.path().join("idle")).unwrap();
    File::create(root.path().join("idle/processes.lock")).unwrap();
    spool("stale", 1, 8 * 24);
    spool("older", 200, 2);
    prune(root.path());
    assert_eq!(left(), ["busy", "older"]);
    spool("newer", 200, 1);
    prune(root.path());
    assert_eq!(left(), ["busy", "newer"]);
}

#[tokio::test]
async fn a_wide_batch_on_a_slow_host_leaves_no_job_and_loses_no_output() {
    let world = World::new();
    let batch = futures_util::future::join_all((0..30).map(|_| world.run("seq 2000")));
    let load = async {
        loop {
            std::thread::sleep(Duration::from_millis(60));
            tokio::task::yield_now().await;
        }
    };
    let all = tokio::select! { all = batch => all, all = load => all };
    let expected: String = (1..=2000).map(|number| format!("{number}\n")).collect();
    for ran in all {
        assert!(ran.job.is_none(), "{:?}", ran.job);
        assert_eq!((ran.ending, &ran.printed.head), (Ending::Exited(Exit::Code(0)), &expected));
    }
}
