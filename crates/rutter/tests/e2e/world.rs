//! A user's machine in miniature: a home, a State Root, a workspace and a model.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Protocol, Reply, Request, ScriptedModel, Step};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

pub const KEY: &str = "dummy-7c1e9a40b3d2f865";
pub const KEY_VARIABLE: &str = "SCRIPTED_API_KEY";

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct World {
    pub model: ScriptedModel,
    pub root: PathBuf,
    pub workspace: PathBuf,
    /// All that a command inherits.
    pub env: BTreeMap<&'static str, OsString>,
    scratch: TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::speaking(Protocol::Chat)
    }

    pub fn speaking(protocol: Protocol) -> Self {
        Self::build(protocol, "state")
    }

    pub fn with_root(root: &str) -> Self {
        Self::build(Protocol::Chat, root)
    }

    fn build(protocol: Protocol, root: &str) -> Self {
        let scratch = TempDir::new_in(placed("RUTTER_TEST_SCRATCH", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        let [home, root, workspace] = ["home", root, "project"].map(|name| folder(scratch.path(), name));
        let env = BTreeMap::from([
            ("HOME", home.into()),
            ("PATH", env::var_os("PATH").unwrap()),
            ("RUTTER_HOME", root.clone().into()),
            (KEY_VARIABLE, KEY.into()),
        ]);
        let world = Self { model: ScriptedModel::start(Some(KEY)).unwrap(), root, workspace, env, scratch };
        world.configure(protocol, &world.model.base_url(), "");
        world
    }

    /// Writes a provider for each protocol, named after it. `more` goes in the table of the default one.
    pub fn configure(&self, default: Protocol, base_url: &str, more: &str) {
        let mut config = format!("model = \"{}\"\n", model_on(default));
        for protocol in Protocol::ALL {
            let (name, more) = (protocol.name(), if protocol == default { more } else { "" });
            config += &format!("[providers.my-{name}]\nprotocol = \"{name}\"\nbase_url = \"{base_url}\"\n");
            config += &format!("api_key_env = \"{KEY_VARIABLE}\"\n{more}\n");
        }
        fs::write(self.config_path(), config).unwrap();
    }

    pub fn config_path(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    /// A new folder beside the workspace.
    pub fn folder(&self, name: &str) -> PathBuf {
        folder(self.scratch.path(), name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.workspace.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(name)).ok()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(placed("RUTTER_TEST_BINARY", env!("CARGO_BIN_EXE_rutter")));
        command.args(args).env_clear().envs(&self.env).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    /// Output goes to files, so that a test can read it while the command runs.
    pub fn launch(&self, command: &mut Command) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(&self.scratch).unwrap());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        self.launch(&mut self.command(args))
    }

    #[track_caller]
    pub fn rutter(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    /// Starts `run --json`, and returns once it has named its session.
    #[track_caller]
    pub fn begin(&self, flags: &[&str], steps: impl IntoIterator<Item = Step>) -> (Running, String) {
        self.model.script(steps);
        let mut client = self.spawn(&[&["run", "--json", "go"], flags].concat());
        until("the first line of a run", || client.has_exited() || client.stdout().contains('\n'));
        let first =
            client.stdout().lines().next().map(parse).unwrap_or_else(|| panic!("{}", client.stderr()));
        (client, first["session"].as_str().unwrap().to_owned())
    }

    /// Runs a turn that must complete, and returns its session.
    #[track_caller]
    pub fn turn(&self, flags: &[&str], steps: impl IntoIterator<Item = Step>) -> String {
        let (client, session) = self.begin(flags, steps);
        client.wait().exits(0);
        session
    }

    #[track_caller]
    pub fn await_requests(&self, count: usize) {
        until("a request to the model", || self.model.requests().len() >= count);
    }

    #[track_caller]
    pub fn last_request(&self) -> Arc<Request> {
        self.model.requests().pop().unwrap()
    }

    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        serde_json::from_str(&self.rutter(&["sessions", "--json"]).exits(0).stdout).unwrap()
    }

    #[track_caller]
    pub fn status(&self, session: &str) -> Value {
        self.sessions().iter().find(|listed| listed["id"] == session).unwrap()["status"].clone()
    }

    #[track_caller]
    pub fn log(&self, session: &str) -> Vec<Value> {
        self.rutter(&["log", session, "--json"]).exits(0).lines()
    }

    #[track_caller]
    pub fn events(&self, session: &str, kind: &str) -> Vec<Value> {
        self.log(session).into_iter().filter(|event| event["type"] == kind).collect()
    }

    #[track_caller]
    pub fn host_pid(&self) -> Option<u64> {
        let status = self.rutter(&["host", "status", "--json"]);
        (status.code == Some(0)).then(|| parse(&status.stdout)["pid"].as_u64().unwrap())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stopped = self.command(&["host", "stop"]).output();
        let rejections = self.model.take_rejections();
        if thread::panicking() {
            eprintln!("the model rejected: {rejections:?}");
        } else {
            assert!(rejections.is_empty(), "the model rejected: {rejections:?}");
            assert!(stopped.as_ref().is_ok_and(|output| output.status.success()), "{stopped:?}");
        }
    }
}

pub struct Running {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        until("the command's end", || self.has_exited());
        Finished { code: self.child.wait().unwrap().code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// It gave no result, and its message holds each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{self:#?}");
        assert_holds(&self.stderr, words);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }

    /// The last line of `run --json`.
    #[track_caller]
    pub fn result(&self) -> Value {
        let last = self.lines().pop().unwrap();
        assert_eq!(last["type"], "result", "{self:#?}");
        last
    }
}

/// A variable can move what Cargo built, for a user who cannot enter the build folder.
fn placed(variable: &str, built: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| built.into())
}

fn folder(parent: &Path, name: &str) -> PathBuf {
    let path = parent.join(name);
    fs::create_dir_all(&path).unwrap();
    path.canonicalize().unwrap()
}

pub fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line:?}"))
}

pub fn model_on(protocol: Protocol) -> String {
    format!("my-{}/scripted", protocol.name())
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in {text:?}");
    }
}

pub fn bash(command: &str) -> Call {
    Call::new("Bash", json!({"command": command}))
}

pub fn read(path: &str) -> Call {
    Call::new("Read", json!({"path": path}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Call {
    Call::new("Edit", json!({"path": path, "old_string": old, "new_string": new}))
}

pub fn batch(calls: impl IntoIterator<Item = Call>) -> Reply {
    Reply { calls: calls.into_iter().collect(), ..Reply::default() }
}

/// A command that runs until it is killed. It holds a pipe open, which tells from any sandbox whether it lives.
pub struct Lingerer(File);

impl Lingerer {
    pub const COMMAND: &str = "exec 3> lingerer; touch lingering; sleep 600 | cat";

    pub fn prepare(world: &World) -> Self {
        use rustix::fs::{Mode, OFlags, open};
        let path = world.workspace.join("lingerer");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self(open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap().into())
    }

    #[track_caller]
    pub fn await_start(&self, world: &World) {
        until("the command's start", || world.read("lingering").is_some());
    }

    /// A pipe reads as ended only when no process has it open for writing.
    pub fn is_alive(&self) -> bool {
        rustix::io::read(&self.0, &mut [0]) != Ok(0)
    }

    #[track_caller]
    pub fn await_death(&self) {
        until("the command's death", || !self.is_alive());
    }
}
