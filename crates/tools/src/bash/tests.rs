use std::fs;
use std::path::PathBuf;

use rutter_core::Permission;
use rutter_sandbox::{GUEST_ARG, Launcher, Places, Rules, await_vacant, guest_main};
use serde_json::json;

use super::*;
use crate::testing::Bench;

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
#[ignore = "the other tests run this binary as their guest"]
fn guest() {
    if std::env::args().any(|argument| argument == GUEST_ARG) {
        std::process::exit(i32::from(guest_main() != std::process::ExitCode::SUCCESS));
    }
}

pub struct Shell {
    pub bench: Bench,
    pub sandbox: Arc<Sandbox>,
    tool: Arc<dyn Tool>,
    dir: PathBuf,
}

impl Shell {
    pub fn new() -> Self {
        Self::in_mode(Mode::Full, std::env::current_exe().unwrap())
    }

    fn in_mode(mode: Mode, guest: PathBuf) -> Self {
        let mut bench = Bench::new();
        let dir = bench.context.workspace.with_file_name("session");
        let as_guest = ["--ignored", "--exact", "bash::tests::guest", GUEST_ARG];
        let workspace = bench.context.workspace.to_path_buf();
        let places = Places { workspace, state_root: dir.clone(), session: dir.clone() };
        bench.context.policy = Arc::new(Policy::new(mode, places, &bench.context.env, Rules::default()));
        let sandbox = Arc::new(Sandbox::new(Launcher::new(guest, as_guest), dir.clone()));
        Self { bench, tool: bash_tool(sandbox.clone()), sandbox, dir }
    }

    /// The same session, for a call with an id and a cancel of its own.
    fn sibling(&self) -> Self {
        let mut bench = Bench::new();
        bench.context.call = rutter_core::CallId::nth(2);
        bench.context.workspace = self.bench.context.workspace.clone();
        bench.context.policy = self.bench.context.policy.clone();
        Self { bench, sandbox: self.sandbox.clone(), tool: self.tool.clone(), dir: self.dir.clone() }
    }

    pub async fn call(&self, arguments: Value) -> Output {
        self.bench.call(&*self.tool, arguments).await
    }

    async fn run(&self, command: &str) -> Output {
        self.call(json!({ "command": command })).await
    }

    async fn needs(&self, arguments: Value) -> Result<Option<Needs>, ToolError> {
        self.tool.bind(arguments, &self.bench.context)?.needs(&self.bench.context).await
    }

    async fn await_file(&self, name: &str) {
        until(|| self.bench.path(name).exists()).await;
    }

    fn spooled(&self) -> String {
        fs::read_to_string(self.dir.join("c1.log")).unwrap_or_default()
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

fn unsuccessful(text: &str) -> Output {
    Output { status: CallStatus::Unsuccessful, ..Output::ok(text) }
}

#[tokio::test]
async fn output_and_status() {
    let shell = Shell::new();
    assert_eq!(shell.run("echo out; echo err >&2; exit 7").await, unsuccessful("out\nerr\n[exit code 7]"));
    assert_eq!(shell.run("echo").await, Output::ok("(no output)"));
    assert_eq!(shell.run("kill -KILL $$").await, unsuccessful("(no output)\n[killed by SIGKILL]"));
    assert_eq!(shell.run("cd /; X=1").await.status, CallStatus::Ok);
    assert_eq!(shell.run("echo $PWD$X").await.text, shell.bench.context.workspace.to_str().unwrap());
    assert_eq!(shell.bench.session.dispatches.lock()[0], Recovery::Unknown);
    assert!(!shell.dir.join("c1.log").exists());
}

#[tokio::test]
async fn bad_arguments_are_refused_before_dispatch() {
    let shell = Shell::new();
    for (arguments, cause) in [
        (json!({ "command": "true", "timeout": 5 }), "timeout"),
        (json!({ "command": "true", "timeout_ms": -1 }), "timeout_ms"),
        (json!({ "command": " " }), "empty"),
        (json!({ "command": "true", "access": ["network"] }), "write:PATH"),
        (json!({ "command": "true", "access": ["write:"] }), "path"),
        (json!({ "command": "a\0b" }), "NUL"),
        (json!({ "command": "x".repeat(MAX_COMMAND_BYTES + 1) }), "1 MiB"),
    ] {
        let output = shell.call(arguments).await;
        assert!(output.status == CallStatus::Error && output.text.contains(cause), "{output:?}");
    }
    assert!(shell.bench.session.dispatches.lock().is_empty());
    assert!(serde_json::to_string(shell.tool.spec()).unwrap().len() < 1100);
}

#[tokio::test]
async fn nothing_waits_for_a_pager_an_editor_or_a_prompt() {
    let mut shell = Shell::new();
    let env = &mut Arc::make_mut(&mut shell.bench.context.env).0;
    env.extend(["GIT_EDITOR", "PAGER", "GIT_ASKPASS"].map(|name| (name.into(), "sleep 600 #".into())));
    env.extend([("FORCE_COLOR".into(), "1".into()), ("FLAVOUR".into(), "mango".into())]);
    assert_eq!(shell.run("cat; echo $FLAVOUR $PAGER $FORCE_COLOR$CARGO").await.text, "mango cat");
    assert_eq!(shell.run("read -r line </dev/tty").await.status, CallStatus::Unsuccessful);
    let commit = shell.run("git init -q; git -c user.name=a -c user.email=a@b.c commit --allow-empty").await;
    assert!(commit.text.contains("empty commit message"), "{commit:?}");
    let login = shell.run("echo url=https://a.invalid | git -c credential.helper= credential fill").await;
    assert!(login.text.contains("prompts disabled"), "{login:?}");
    // SIGPIPE is at its default, though every Rust program ignores it.
    assert_eq!(shell.run("yes | head -n 1").await, Output::ok("y"));
}

#[tokio::test]
async fn a_command_cannot_harm_the_guest_by_accident() {
    let shell = Shell::new();
    let guest = shell.run("echo $PPID").await;
    assert_eq!(shell.run("kill 0").await, unsuccessful("(no output)\n[killed by SIGTERM]"));
    assert_eq!(shell.run("exec >&- 2>&-; sleep 0.05; exit 3").await.text, "(no output)\n[exit code 3]");
    assert_eq!(shell.run("echo $PPID").await, guest);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn pkill_finds_its_own_text_in_neither_the_shell_nor_the_guest() {
    let command = "# pkill -f plum\ncat /proc/$$/cmdline /proc/$PPID/cmdline; env; echo end";
    let text = Shell::new().run(command).await.text;
    assert!(text.ends_with("end") && !text.contains("plum"), "{text}");
}

#[tokio::test]
async fn a_command_can_be_far_longer_than_one_argument() {
    let size = if cfg!(target_os = "linux") { MAX_COMMAND_BYTES } else { MAX_COMMAND_BYTES / 2 };
    let (shell, line) = (Shell::new(), "汉 $HOME \"`x`\\\n");
    let text = line.repeat((size - 30) / line.len());
    assert_eq!(shell.run(&format!("cat >f <<'END'\n{text}END\necho ok")).await, Output::ok("ok"));
    assert!(shell.bench.get("f") == text.as_bytes());
}

#[tokio::test]
async fn a_survivor_that_holds_the_pipe_becomes_a_job() {
    let shell = Shell::new();
    let command = "(until [ -e go ]; do sleep 0.01; done; echo late) & seq 3000";
    let output = shell.run(command).await;
    let own: String = (1..=3000).map(|number| format!("{number}\n")).collect();
    assert!(
        output.text.starts_with(&format!("{own}[The shell left processes behind. Job c1 is running")),
        "{output:?}"
    );
    assert_eq!(output.status, CallStatus::Ok);
    shell.bench.put("go", "");
    until(|| shell.spooled() == format!("{own}late\n")).await;
    assert!(shell.sandbox.next_ended_job().await.unwrap().ends_with("are gone.\nIts last output:\nlate"));
}

#[tokio::test]
async fn access_is_asked_for_by_real_path_and_by_command() {
    let shell = Shell::in_mode(Mode::Workspace, "/no/such/guest".into());
    std::os::unix::fs::symlink("/usr", shell.bench.path("door")).unwrap();
    let needs = shell.needs(json!({ "command": "true", "access": ["write:door/new/", "write:own"] })).await;
    assert_eq!(needs.unwrap().unwrap().permissions, [Permission::Write("/usr/new".into())]);

    let push = json!({ "command": "git push", "access": ["unconfined"] });
    let needs = shell.needs(push.clone()).await.unwrap().unwrap();
    assert_eq!(needs.permissions, [Permission::Command(vec!["git".into(), "push".into()])]);
    let refusal = Shell::in_mode(Mode::ReadOnly, "/no/such/guest".into()).needs(push).await.unwrap_err();
    assert!(refusal.to_string().contains("read-only"));
}

#[tokio::test]
async fn a_grant_that_would_not_help_is_refused_before_asking() {
    let shell = Shell::in_mode(Mode::Workspace, "/no/such/guest".into());
    for (command, path, advice) in [
        ("true", "/usr/new", "\"write:/usr/new/\""),
        ("sed -i s/a/b/ /usr/bin/env", "/usr/bin/env", "Use Edit"),
    ] {
        let refusal = shell.needs(json!({ "command": command, "access": [format!("write:{path}")] })).await;
        assert!(refusal.unwrap_err().to_string().contains(advice));
    }
}

#[tokio::test]
async fn without_a_sandbox_a_command_needs_a_grant_to_run_unconfined() {
    let shell = Shell::in_mode(Mode::Workspace, "/no/such/guest".into());
    let needs = shell.needs(json!({ "command": "make test" })).await.unwrap().unwrap();
    assert!(!needs.permissions.is_empty() && needs.detail.contains("rutter doctor"), "{needs:?}");
}

#[tokio::test]
async fn a_timeout_sends_term_then_kill_and_keeps_the_output() {
    let shell = Shell::new();
    let command = "trap 'echo asked' TERM; (trap '' TERM; echo $BASHPID >pid; echo deaf; exec sleep 600) | cat & \
                   while :; do wait; sleep 0.01; done";
    // On a loaded machine a short timeout can come before the command is ready for it.
    for ms in [300, 3000, 30_000] {
        let output = shell.call(json!({ "command": command, "timeout_ms": ms })).await;
        assert!(
            output.text.starts_with(&format!("Error: timed out after {ms} ms; its processes were stopped"))
        );
        if output.text.contains("deaf") {
            assert!(output.text.contains("asked"), "{output:?}");
            return assert_eq!(shell.run("kill -0 $(<pid)").await.status, CallStatus::Unsuccessful);
        }
    }
    panic!("the output was lost");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cancel_ends_its_own_daemons_and_no_others() {
    let shell = Shell::new();
    let other = shell.sibling();
    let daemon = |name| {
        format!("(env -i setsid sh -c 'echo $$ >{name}~; mv {name}~ {name}; exec sleep 600' &>/dev/null &)")
    };
    other.run(&daemon("theirs")).await;
    let command = format!("{}; echo begun; sleep 600", daemon("ours"));
    let (output, ()) = tokio::join!(shell.run(&command), async {
        shell.await_file("ours").await;
        shell.await_file("theirs").await;
        until(|| *shell.bench.session.shown.lock() == "begun\n").await;
        shell.bench.context.cancel.cancel();
    });
    assert_eq!(output, Output::error("cancelled; its processes were stopped. Output so far:\nbegun"));
    let alive = other.run("for it in ours theirs; do kill -0 $(<$it) 2>/dev/null && echo $it; done").await;
    assert_eq!(alive.text, "theirs");
    assert!(shell.run("touch late").await.text.contains("did not run"));
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail_in_bounded_space() {
    let shell = Shell::new();
    let Output { text, .. } = shell.run("echo first; yes 汉字 | head -n 4000000; echo last").await;
    assert!(text.starts_with("first\n汉字\n") && text.ends_with("汉字\nlast") && text.len() < 30_000);
    assert!(text.contains(shell.dir.join("c1.log").to_str().unwrap()) && !text.contains('\u{fffd}'));
    let file = shell.spooled();
    assert!(file.len() <= 16_000_000 && file.starts_with("first\n") && file.ends_with("last\n"));
}

#[tokio::test]
async fn an_endless_flood_starves_no_other_command_and_can_be_stopped() {
    let shell = Shell::new();
    let (flood, ()) = tokio::join!(shell.run("yes"), async {
        until(|| !shell.bench.session.shown.lock().is_empty()).await;
        assert_eq!(shell.sibling().run("echo quiet").await, Output::ok("quiet"));
        shell.bench.context.cancel.cancel();
    });
    assert!(flood.text.starts_with("Error: cancelled") && flood.text.len() < 30_000);
}

#[tokio::test]
async fn binary_output_and_escapes_are_harmless() {
    let shell = Shell::new();
    let mut random = fastrand::Rng::with_seed(7);
    shell.bench.put("noise", (0..100_000).map(|_| random.u8(..)).collect::<Vec<_>>());
    let output = shell.run(r"cat noise; printf '\n\e[32m 1%%\r100%%\e[0m\r\n'").await;
    assert!(output.text.ends_with("\n100%") && output.text.len() < 30_000);
    for text in [output.text, shell.spooled(), shell.bench.session.shown.lock().clone()] {
        assert!(text == rutter_core::text::printable(&text));
    }
}

#[tokio::test]
async fn commands_overlap() {
    let shell = Shell::new();
    let meet = |own, other| format!("touch {own}; until [ -e {other} ]; do sleep 0.01; done; echo {own}");
    let (other, a, b) = (shell.sibling(), meet("a", "b"), meet("b", "a"));
    assert_eq!(tokio::join!(shell.run(&a), other.run(&b)), (Output::ok("a"), Output::ok("b")));
}

#[tokio::test]
async fn a_lost_guest_leaves_the_outcome_unknown() {
    let shell = Shell::new();
    let command = "echo paid; until [ -s ../session/c1.log ]; do sleep 0.01; done; kill $PPID; sleep 600";
    let output = shell.run(command).await;
    assert!(
        output.text.starts_with("Error: outcome unknown") && output.text.ends_with("\npaid"),
        "{output:?}"
    );
    await_vacant(&shell.dir, PATIENCE).await.unwrap();
}
