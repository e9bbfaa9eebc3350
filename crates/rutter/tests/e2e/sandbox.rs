//! What the kernel enforces. SECURITY.md names these tests.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rutter_testkit::{Call, Step};
use serde_json::json;

use crate::world::{KEY, Lingerer, World, assert_holds, bash, read, until};

const COMMIT: &str = "git -c user.name=a -c user.email=a@a.example commit -q --allow-empty";

/// The result of each call, made one after another.
#[track_caller]
fn results<const N: usize>(world: &World, mode: &str, calls: [Call; N]) -> [String; N] {
    world.turn(&["--mode", mode], calls.into_iter().map(Step::from).chain(["ok".into()]));
    let request = world.last_request();
    std::array::from_fn(|index| request.results()[index].to_owned())
}

#[track_caller]
fn run(world: &World, script: &str) -> String {
    let [result] = results(world, "workspace", [bash(script)]);
    result
}

/// Each script must fail in the sandbox.
#[track_caller]
fn all_fail(world: &World, scripts: &[&str]) {
    let tries: String =
        scripts.iter().map(|it| format!("({it}) 2>/dev/null && echo worked: {it:?}\n")).collect();
    let result = run(world, &format!("{tries}echo tried"));
    assert!(result.contains("tried") && !result.contains("worked"), "{result}");
}

/// Runs a script as the user would.
#[track_caller]
fn outside(world: &World, script: &str) -> String {
    let mut command = Command::new("bash");
    let output = command
        .args(["-ec", script])
        .env_clear()
        .envs(&world.env)
        .current_dir(&world.workspace)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn configure(world: &World, sandbox: &str) {
    let config = fs::read_to_string(world.config_path()).unwrap();
    fs::write(world.config_path(), format!("{config}\n[sandbox]\n{sandbox}\n")).unwrap();
}

/// Makes a system call fail for `command` and all that it starts, as on a kernel without it.
pub fn lacking(command: &mut Command, call: libc::c_long, errno: i32) -> &mut Command {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            rustix::thread::set_no_new_privs(true)?;
            let filter = libc::sock_fprog { len: 4, filter: program.as_mut_ptr() };
            let failed = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &filter) != 0;
            if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        })
    }
}

#[test]
fn without_namespaces_nothing_runs_and_doctor_names_a_fix() {
    let world = World::new();
    let refused =
        |args| world.launch(lacking(&mut world.command(args), libc::SYS_unshare, libc::EPERM)).wait();
    world.model.script([bash("touch ran").into(), Step::from("ok"), "ok".into()]);
    refused(&["run", "--mode", "workspace", "go"]);
    assert!(!world.model.requests().is_empty() && world.read("ran").is_none());
    let report = refused(&["doctor"]).exits(1).stdout;
    assert_holds(&report, &["there is no sandbox"]);
    assert!(report.contains("sysctl") || report.contains("--security-opt"), "{report}");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn commands_write_only_in_the_workspace_and_where_granted() {
    let world = World::new();
    outside(&world, "mkdir ~/open; echo kept > ~/f; mkfifo ~/fifo; ln -s ~ door");
    configure(&world, "allow_write = ['~/open']");
    all_fail(
        &world,
        &["touch ~/new", "touch door/new", "chmod 0 ~/f", "ln ~/f twin", "rm ~/f", ": <> ~/fifo"],
    );
    run(&world, "touch mine ~/open/theirs");
    let [result] =
        results(&world, "read-only", [bash("touch more ~/open/more; echo $((6 * 7)) > /tmp/f; cat /tmp/f")]);
    assert_holds(&result, &["42"]);
    assert_eq!(outside(&world, "ls; ls ~/open"), "door\nmine\ntheirs\n");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn secrets_are_hidden_from_commands() {
    let world = World::new();
    outside(
        &world,
        "mkdir -p dotfiles/ssh ~/.aws; ln -s $PWD/dotfiles/ssh ~/.ssh; echo region > ~/.aws/config
         echo dummy-secret | tee ~/.ssh/key ~/.netrc ~/.aws/credentials .env $RUTTER_HOME/private
         printf 'registry=mirror\\n//h/:_authToken=dummy-secret\\n' > ~/.npmrc
         mkdir ~/.cargo; echo 'token = \"dummy-secret\"' > ~/.cargo/config.toml",
    );
    configure(
        &world,
        &format!("hide = [{:?}]\nallow_read = ['~', '~/.aws/config']", world.workspace.join(".env")),
    );
    let files = "~/.cargo/config.toml ~/.ssh/key ~/.netrc ~/.npmrc ~/.aws/{config,credentials} .env $RUTTER_HOME/private /proc/*/environ";
    let result = run(&world, &format!("cat {files} | tr '\\0' ' '; mv dotfiles moved"));
    assert_holds(&result, &["registry=mirror", "region", "PATH=", "busy"]);
    assert!(!result.contains("dummy-secret") && !result.contains(KEY), "{result}");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn commands_have_no_privilege_and_cannot_reach_the_guest() {
    let world = World::new();
    let tries = [
        "grep -E '^Cap.*[1-9a-f]$' /proc/self/status",
        "test -w /proc/sys/kernel/hostname",
        "test -w /sys/fs/cgroup",
        "find /dev -type b | grep .",
        "unshare -U true",
        "readlink /proc/1/fd/1",
        ": < /proc/1/mem",
        "ls -l /proc/self/fd/ | grep lock",
    ];
    all_fail(&world, &tries);
    assert_holds(
        &run(&world, "for s in TERM INT HUP STOP KILL; do kill -$s 1; done; sleep 0.1; echo alive"),
        &["alive"],
    );
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn commands_die_with_their_host() {
    let world = World::new();
    let job = Lingerer::prepare(&world);
    let script = format!("setsid bash -c '{}' & wait", Lingerer::COMMAND);
    let (client, _) = world.begin(&["--mode", "workspace"], [bash(&script).into(), Step::from("ok")]);
    job.await_start(&world);
    let host = world.host_pid().unwrap();
    drop(client);
    outside(&world, &format!("kill -KILL {host}"));
    job.await_death();
}

#[test]
#[ignore = "needs user namespaces and python3; run by scripts/check-sandbox"]
fn outside_sockets_are_unreachable_with_or_without_landlock() {
    for has_landlock in [true, false] {
        let world = World::new();
        let name = format!("rutter-test-{}", std::process::id());
        let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let by_path = UnixListener::bind(world.workspace.join("s")).unwrap();
        let script = format!(
            r#"for to in s '\0{name}'; do python3 -c "import socket; socket.socket(socket.AF_UNIX).connect('$to')"; done
               touch ~/new; python3 -c 'import socket; socket.socketpair(); print(6 * 7)'"#
        );
        world.model.script([bash(&script).into(), Step::from("ok")]);
        let mut command = world.command(&["run", "--mode", "workspace", "go"]);
        if !has_landlock {
            lacking(&mut command, libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        }
        world.launch(&mut command).wait().exits(0);
        assert_holds(world.last_request().results()[0], &["42", "Read-only"]);
        for listener in [by_name, by_path] {
            listener.set_nonblocking(true).unwrap();
            assert!(listener.accept().is_err());
        }
    }
}

#[test]
#[ignore = "needs user namespaces and python3; run by scripts/check-sandbox"]
fn sockets_made_inside_work_unless_doctor_says_otherwise() {
    let world = World::new();
    let script = "from socket import *; s = socket(AF_UNIX); s.bind('s'); s.listen(); socket(AF_UNIX).connect('s'); print(6 * 7)";
    let works = run(&world, &format!("python3 -c \"{script}\"")).contains("42");
    world.model.script([Step::from("ok")]);
    let report = world.rutter(&["doctor"]).stdout;
    assert_holds(&report, &["namespaces, seccomp"]);
    assert_eq!(works, !report.contains("cannot open Unix sockets"), "{report}");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn hooks_config_and_files_that_run_later_are_read_only() {
    let world = World::new();
    outside(
        &world,
        "git init -q; git init -q a/b; git config core.hooksPath tools; mkdir tools; touch .envrc a/f",
    );
    let tries = [
        "touch .git/hooks/pre-commit",
        "git config core.pager x",
        "git -C a/b config core.pager x",
        "mv .git old",
        "mv a c",
        "touch tools/pre-commit",
        "echo x > .envrc",
        "rm .envrc",
    ];
    all_fail(&world, &tries);
    run(&world, &format!("git add a/f && git mv a/f g && git checkout -qb topic && {COMMIT} -m made"));
    assert_holds(&outside(&world, "git log --stat topic"), &["made", " g "]);
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_linked_worktree_can_commit_and_no_more() {
    let mut world = World::new();
    outside(&world, &format!("git init -q; {COMMIT} -m first; git worktree add -q ../linked"));
    world.workspace = world.folder("linked");
    let tries = [
        "git config core.pager x",
        "echo x > .git",
        "touch ../project/f",
        "echo x > ../project/.git/worktrees/linked/commondir",
    ];
    all_fail(&world, &tries);
    run(&world, &format!("git checkout -qb topic && {COMMIT} -m made"));
    assert_holds(&outside(&world, "git log topic"), &["made"]);
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn what_a_command_plants_is_set_aside() {
    let world = World::new();
    let plant = "git init -q; git config user.name kept; git config core.fsmonitor x; touch .git/hooks/pre-commit .envrc";
    let nested = "git init -q a/b; touch a/b/.git/hooks/pre-commit; echo ../x > .git/commondir";
    let [first, _] = results(&world, "workspace", [bash(plant), bash(nested)]);
    assert_holds(&first, &[".envrc.untrusted", "pre-commit.untrusted", "config.untrusted"]);
    for name in [".envrc", ".git/hooks/pre-commit", "a/b/.git/hooks/pre-commit", ".git/commondir"] {
        assert_eq!(world.read(name), None, "{name}");
    }
    let config = outside(&world, "git config --local --list");
    assert!(config.contains("kept") && !config.contains("fsmonitor"), "{config}");
    assert_eq!(run(&world, "git init -q clean && echo made"), run(&world, "echo made"));
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn tmp_is_shared_with_file_tools_and_can_hold_the_workspace() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let mut world = World::new();
    world.workspace = folder.path().into();
    let name = format!("{}-own", folder.path().display());
    let write = Call::new("Write", json!({"path": name, "content": "one\n"}));
    let script = format!("echo two >> {name}; cp {name} copy; ln -s {name} /var/tmp/link; touch /dev/shm/f");
    let [_, _, seen] = results(&world, "workspace", [write, bash(&script), read("/var/tmp/link")]);
    assert_holds(&seen, &["one", "two"]);
    assert_eq!(world.read("copy").unwrap(), "one\ntwo\n");
    assert!(!PathBuf::from(name).exists());
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn caches_last_for_a_workspace_and_reach_no_other() {
    let mut world = World::new();
    fs::write(world.folder("dotfiles").join("config.toml"), "# mirror\n").unwrap();
    symlink(world.folder("dotfiles"), world.folder("home").join(".cargo")).unwrap();
    run(&world, "echo cached > $CARGO_HOME/crate; echo x > $CARGO_HOME/config.toml");
    let look = "cat $CARGO_HOME/config.toml $CARGO_HOME/crate";
    assert_holds(&run(&world, look), &["# mirror", "cached"]);
    world.workspace = world.folder("other");
    assert_holds(&run(&world, look), &["# mirror", "No such file"]);
}

#[test]
#[ignore = "needs user namespaces and python3; run by scripts/check-sandbox"]
fn a_runaway_is_told_which_quota_it_met() {
    let world = World::new();
    configure(&world, "memory_mb = 100\nprocesses = 30\ncpu_seconds = 1\nfile_size_mb = 1");
    let spawn = "import subprocess as s; [s.Popen(['sleep', '1']) for _ in range(60)]";
    let runaways = [
        ("python3 -c 'print(len(b\"x\" * (300 << 20)))'", "memory limit of 100 MiB"),
        ("timeout 50 bash -c 'while :; do :; done'", "CPU time limit of 1 s"),
        ("head -c 3000000 /dev/zero > big", "file size limit of 1 MiB"),
        (&format!("python3 -c {spawn:?}"), "limit of 30 processes"),
    ];
    let results = results(&world, "workspace", runaways.map(|(script, _)| bash(script)));
    for (result, (_, quota)) in results.iter().zip(runaways) {
        assert_holds(result, &[quota]);
    }
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_closed_folder_hides_nothing_from_a_sweep() {
    let world = World::new();
    let plant = "git init -q; git init -q a/b; touch {.,a/b}/.git/hooks/pre-commit a/.envrc
                 chmod 311 .git/hooks; chmod 0 a/b/.git; chmod 600 a";
    run(&world, plant);
    let look = "stat -c %a .git/hooks a; chmod -R u+rwx .; find . -name pre-commit -o -name .envrc";
    assert_eq!(outside(&world, look), "311\n600\n");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_gitlink_is_swept_wherever_it_lies() {
    let world = World::new();
    outside(&world, "git init -q");
    let plant =
        format!("git init -q node_modules/x; cd node_modules/x; {COMMIT} -m a; git config core.fsmonitor x");
    results(
        &world,
        "workspace",
        [bash(&format!("{plant}; sleep 0.1")), bash("sleep 0.1"), bash("git add node_modules/x")],
    );
    assert!(!world.read("node_modules/x/.git/config").unwrap().contains("fsmonitor"));
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn git_switches_editor_files_and_names_the_grant_for_the_rest() {
    let world = World::new();
    let version = |n| format!("echo {n} | tee .envrc > .vscode/settings.json; git add .; {COMMIT} -m {n}");
    outside(&world, &format!("git init -q; mkdir .vscode; {}; git branch old; {}", version(1), version(2)));
    let [switched, planted] =
        results(&world, "workspace", [bash("git checkout -q old"), bash("touch .mcp.json")]);
    assert_holds(&switched, &["[\"write:.envrc\"]"]);
    assert_holds(&planted, &["[\"write:.mcp.json\"]"]);
    configure(
        &world,
        &format!("allow_write = {:?}", [".envrc", ".mcp.json"].map(|it| world.workspace.join(it))),
    );
    run(&world, "git restore .envrc; mv .mcp.json.untrusted .mcp.json");
    assert_eq!(outside(&world, "git status --short"), "?? .mcp.json\n");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_granted_folder_is_made_on_approval() {
    let world = World::new();
    let call = Call::new("Bash", json!({"command": "touch ~/new/deep/f", "access": ["write:~/new/deep/"]}));
    let (client, session) = world.begin(&["--ask"], [call.into(), Step::from("ok")]);
    until("an approval", || !world.events(&session, "approval_requested").is_empty());
    outside(&world, "test ! -e ~/new");
    world.rutter(&["approve", &session]).exits(0);
    client.wait().exits(0);
    assert_eq!(outside(&world, "ls ~/new/deep"), "f\n");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_session_can_delete_a_nested_repository_of_its_own() {
    let world = World::new();
    outside(&world, "git init -q theirs; sleep 0.1");
    let calls = ["git init -q own; git init -q", "rm -rf own", "git -C theirs config core.pager x"];
    let [_, _, denied] = results(&world, "workspace", calls.map(bash));
    assert_holds(&denied, &["[\"unconfined\"]"]);
    assert_eq!(outside(&world, "ls"), "theirs\n");
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn a_subfolder_of_a_repository_can_commit_and_no_more() {
    let mut world = World::new();
    outside(&world, "git init -q; mkdir part");
    world.workspace.push("part");
    all_fail(&world, &["git config core.pager x", "touch ../f", "touch ../.git/hooks/pre-commit"]);
    run(&world, &format!("touch f; git add f; {COMMIT} -m made"));
    assert_holds(&outside(&world, "git log --stat"), &["made", "part/f"]);
}

#[test]
#[ignore = "needs user namespaces; run by scripts/check-sandbox"]
fn tar_extracts_files_of_another_owner() {
    let result = run(&World::new(), "touch f; tar cf a.tar --owner=1234 f; tar xf a.tar; echo status $?");
    assert_eq!(result, "status 0");
}
