//! One behaviour suite for every substrate. Each part of scripts/check-substrates runs it for its own.
//!
//! `RUTTER_TEST_CONFIG` holds more tables for config.toml, and each variable `RUTTER_TEST_ENV_NAME` reaches
//! Rutter as `NAME`. `RUTTER_TEST_VM` is the folder of a microVM's image. The commands need only busybox.

#![cfg(target_os = "linux")]

mod browser;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rutter_testkit::{Call, Step};
use serde_json::json;

use crate::world::{KEY, World, assert_holds, bash, until};

/// It holds the session's lock as long as it lives, and needs no pipe, which a microVM would not share.
const LINGER: &str = "echo kept > /tmp/kept; touch lingering; sleep 600";

struct Bench {
    world: World,
    substrate: &'static str,
}

impl Bench {
    fn new(substrate: &'static str, sandbox: &str) -> Self {
        let mut world = World::new();
        world.workspace = world.folder("a \"project\", v:1");
        for (name, value) in env::vars() {
            if let Some(name) = name.strip_prefix("RUTTER_TEST_ENV_") {
                world.env.insert(name.to_owned().leak(), value.into());
            }
        }
        if let Some(image) = env::var_os("RUTTER_TEST_VM") {
            symlink(image, world.root.join("vm")).unwrap();
        }
        let config = fs::read_to_string(world.config_path()).unwrap();
        let more = env::var("RUTTER_TEST_CONFIG").unwrap_or_default();
        fs::write(world.config_path(), format!("{config}\n[sandbox]\n{sandbox}\n{more}\n")).unwrap();
        Self { world, substrate }
    }

    /// The result of each call, made one after another.
    #[track_caller]
    fn results<const N: usize>(&self, flags: &[&str], calls: [Call; N]) -> [String; N] {
        let flags = [&["--substrate", self.substrate], flags].concat();
        self.world.turn(&flags, calls.into_iter().map(Step::from).chain(["ok".into()]));
        self.last_results()
    }

    #[track_caller]
    fn last_results<const N: usize>(&self) -> [String; N] {
        let request = self.world.last_request();
        std::array::from_fn(|index| request.results()[index].to_owned())
    }

    fn host(&self) -> Pid {
        Pid::from_raw(self.world.host_pid().unwrap() as i32).unwrap()
    }

    /// Whether a process of the session is alive, by the lock that recovery goes by.
    fn is_occupied(&self, session: &str) -> bool {
        let mut folders = fs::read_dir(&self.world.root).unwrap();
        let lock =
            folders.find_map(|it| fs::File::open(it.ok()?.path().join(session).join("processes.lock")).ok());
        lock.unwrap().try_lock().is_err()
    }

    fn await_lingerer(&self, session: &str) {
        until("the command's start", || self.world.read("lingering").is_some());
        assert!(self.is_occupied(session));
    }
}

fn output_and_timeout(substrate: &'static str) {
    let bench = Bench::new(substrate, "");
    let slow = Call::new("Bash", json!({"command": "echo begun; sleep 600", "timeout_ms": 2000}));
    let calls =
        [bash("pwd; echo 好 >&2; echo made > made; exit 3"), bash("seq 200000"), slow, bash("cat made")];
    let [failed, long, slow, next] = bench.results(&[], calls);
    assert_holds(&failed, &[bench.world.workspace.to_str().unwrap(), "好", "exit code 3"]);
    assert_holds(&long, &["1\n2\n3\n", "bytes left out", "199999\n200000"]);
    assert_holds(&slow, &["timed out", "its processes were stopped", "begun"]);
    assert_eq!(next, "made");
    let owner =
        |name: &str| bench.world.workspace.join(name).metadata().map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!(owner("made"), owner("."));
}

fn confinement(substrate: &'static str) {
    let bench = Bench::new(substrate, "hide = ['.env', 'private']");
    let (world, home) = (&bench.world, bench.world.folder("home"));
    for name in [".env", "private/file", "../home/.ssh/id_rsa"] {
        world.write(name, "classified");
    }
    for name in [".git/HEAD", ".git/config", ".git/hooks/sample", ".git/objects/keep", ".git/refs/keep"] {
        world.write(name, "");
    }
    symlink(home.join(".ssh/id_rsa"), world.workspace.join(".mcp.json")).unwrap();
    let (home, root) = (home.display(), world.root.display());
    let writes = format!(
        "for f in '{home}/new' /etc/new .git/config .git/hooks/new .env; do (echo x > $f) 2>/dev/null && echo wrote $f; \
         done; mv .git moved 2>/dev/null && echo wrote moved; echo tried"
    );
    let reads = format!(
        "cat .env private/file .mcp.json '{home}/.ssh/id_rsa' '{root}/config.toml'; env; grep CapEff /proc/self/status"
    );
    let unconfined = Call::new("Bash", json!({"command": "touch escaped", "access": ["unconfined"]}));
    let [writes, reads, planted, unconfined] =
        bench.results(&[], [bash(&writes), bash(&reads), bash("echo x > .envrc"), unconfined]);
    assert_eq!(writes, "tried");
    assert!(!["classified", KEY, "base_url"].iter().any(|secret| reads.contains(secret)), "{reads}");
    assert_holds(&reads, &["CapEff:\t0000000000000000"]);
    assert_holds(&planted, &[".envrc.untrusted"]);
    assert!(unconfined.starts_with("Error:") && world.read("escaped").is_none(), "{unconfined}");
    assert_eq!(world.read(".envrc"), None);

    let [result] = bench
        .results(&["--mode", "read-only"], [bash("touch new; cat .envrc.untrusted > /tmp/f; wc -c /tmp/f")]);
    assert_holds(&result, &["Read-only", "2 /tmp/f"]);
}

fn network(substrate: &'static str) {
    let [allowed, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other_port] = [&allowed, &other].map(|server| server.local_addr().unwrap().port());
    thread::spawn(move || {
        for mut client in allowed.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved").unwrap();
        }
    });
    let bench = Bench::new(substrate, &format!("allow_hosts = ['localhost:{port}']"));
    let through_proxy = |port| bash(&format!("busybox wget -q -Y on -O - http://localhost:{port}/"));
    let direct = bash(&format!("busybox wget -q -Y off -O - http://127.0.0.1:{port}/"));
    let [served, refused, direct] =
        bench.results(&[], [through_proxy(port), through_proxy(other_port), direct]);
    assert_eq!(served, "served");
    assert_holds(&refused, &["403"]);
    assert_holds(&direct, &["refused"]);
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

fn quotas(substrate: &'static str) {
    let bench = Bench::new(substrate, "memory_mb = 200\nfile_size_mb = 1\ncpu_seconds = 20");
    let calls = [
        bash("busybox dd if=/dev/zero of=/dev/null bs=600M count=1"),
        bash("busybox dd if=/dev/zero of=big bs=1M count=2"),
        bash("ulimit -t"),
    ];
    let [memory, file, cpu] = bench.results(&[], calls);
    assert_holds(&memory, &["memory limit of 200 MiB"]);
    assert_holds(&file, &["file size limit of 1 MiB"]);
    assert_eq!(cpu, "20");
}

fn disk(substrate: &'static str) {
    let bench = Bench::new(substrate, "disk_mb = 8");
    let fill = "n=0; while [ $n -lt 200 ]; do n=$((n+1)); busybox dd if=/dev/urandom of=/tmp/f$n bs=1M count=4 2>/dev/null; \
                sleep 0.1; done";
    let [filled, cleaned] = bench.results(&[], [bash(fill), bash("rm /tmp/f*; sleep 1.2; echo clean")]);
    assert_holds(&filled, &["disk limit of 8 MiB"]);
    assert_eq!(cleaned, "clean");
}

fn kill_and_rebuild(substrate: &'static str) {
    let bench = Bench::new(substrate, "");
    let steps = [bash(LINGER).into(), bash("cat /tmp/kept").into(), Step::from("ok")];
    let (client, session) = bench.world.begin(&["--substrate", substrate], steps);
    bench.await_lingerer(&session);
    // The Host's only child is whatever runs the guest. Rootless podman has a twin in its group.
    let host = bench.host().as_raw_pid().to_string();
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.lines().any(|line| line.strip_prefix("PPid:\t") == Some(&host)) {
            let pid = process.file_name().to_str().unwrap().parse().unwrap();
            kill_process_group(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        }
    }
    client.wait().exits(0);
    let [lost, next] = bench.last_results();
    assert_holds(&lost, &["outcome unknown", "The sandbox was lost"]);
    assert_holds(&next, &["kept", "ran in a new sandbox"]);
    until("the idle sandbox's end", || !bench.is_occupied(&session));
}

fn gone_with_the_host(substrate: &'static str) {
    let bench = Bench::new(substrate, "");
    let (client, session) = bench.world.begin(&["--substrate", substrate], [bash(LINGER).into()]);
    bench.await_lingerer(&session);
    drop(client);
    kill_process(bench.host(), Signal::KILL).unwrap();
    until("the sandbox's end", || !bench.is_occupied(&session));
}

macro_rules! suite {
    ($substrate:ident) => {
        suite!($substrate: output_and_timeout, confinement, network, quotas, disk, kill_and_rebuild, gone_with_the_host);
    };
    ($substrate:ident: $($test:ident),+) => {
        mod $substrate {
            $(#[test]
            #[ignore = "needs the substrate; run by scripts/check-substrates"]
            fn $test() {
                super::$test(stringify!($substrate));
            })+
        }
    };
}

suite!(process);
suite!(container);
suite!(microvm);

#[test]
#[ignore = "needs podman; run by scripts/check-substrates"]
fn container_commands_have_the_image_and_the_session_keeps_it() {
    let mut bench = Bench::new("container", "processes = 500");
    bench.world.env.insert("LAPTOP_ONLY", "1".into());
    let look = || {
        bash(
            "echo $PATH $FROM_IMAGE ${LAPTOP_ONLY-none} $0; touch ~/mine; ls /lib64 /usr/bin/bash 2>/dev/null",
        )
    };
    let session = bench.world.turn(&["--substrate", "container"], [look().into(), Step::from("ok")]);
    let [first] = bench.last_results();
    assert_holds(&first, &["/bin yes none sh\n"]);
    let flood = bash("for i in $(seq 600); do sleep 20 & done; wait");
    bench.world.turn(&["--session", &session], [look().into(), flood.into(), Step::from("ok")]);
    let [_, second, flood] = bench.last_results();
    assert_eq!(first, second);
    assert_holds(&flood, &["limit of 500 processes"]);
}

#[test]
#[ignore = "needs podman; run by scripts/check-substrates"]
fn container_has_only_the_identity_of_the_git_config_and_its_end_is_no_running_turn() {
    let bench = Bench::new("container", "");
    let world = &bench.world;
    let config = "[user]\nname = A \\\"B\\\"\n[http]\nextraHeader = classified\n[include]\npath = more\n";
    world.write("../home/.gitconfig", config);
    world.write("../home/more", "[user]\nemail = a@example.com\n");
    let [seen] = bench.results(&[], [bash("cat ~/.config/git/config ~/.gitconfig")]);
    assert_eq!(seen, "[user]\n\tname = \"A \\\"B\\\"\"\n\temail = \"a@example.com\"");
    let stopped = world.rutter(&["host", "stop"]).exits(0);
    assert!(!stopped.stderr.contains("interrupted"), "{}", stopped.stderr);
}

#[test]
fn a_missing_substrate_stops_the_turn_and_full_mode_cannot_lift_a_minimum() {
    let mut bench = Bench::new("container", "substrate = 'container'");
    bench.world.env.insert("PATH", bench.world.workspace.clone().into());
    // Commands can write there, so this one must never run.
    symlink("/bin/true", bench.world.workspace.join("podman")).unwrap();
    let world = &bench.world;
    world.rutter(&["run", "go"]).fails(2, &["cannot find podman", "install"]);
    world.rutter(&["run", "--substrate", "process", "go"]).fails(2, &["cannot find podman"]);
    world.rutter(&["run", "--mode", "full", "go"]).fails(2, &["full mode has no sandbox"]);
    assert!(world.model.requests().is_empty());
}

#[test]
#[ignore = "needs qemu; run by scripts/check-substrates"]
fn microvm_has_its_own_kernel_shares_writes_at_once_and_outlives_a_hog() {
    let bench = Bench::new("microvm", "memory_mb = 64\nprocesses = 12");
    let calls = [
        bash("cat /proc/sys/kernel/random/boot_id; echo one > file; cat file new &> /dev/null; true"),
        Call::new("Read", json!({"path": "file"})),
        Call::new("Edit", json!({"path": "file", "old_string": "one", "new_string": "two"})),
        Call::new("Write", json!({"path": "new", "content": "three"})),
        bash("cat file new; ls /sys/class/net"),
        bash("busybox dd if=/dev/zero of=/dev/null bs=900M count=1; true"),
        bash("exec busybox sh -c 'for i in $(busybox seq 20); do busybox sleep 2 >&- 2>&- & done'"),
        bash("read id < /proc/sys/kernel/random/boot_id; echo $id"),
    ];
    let [first, read, _, _, seen, hog, flood, last] = bench.results(&[], calls);
    assert_ne!(first, fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim());
    assert_holds(&read, &["one"]);
    assert_eq!(seen, "two\nthreelo");
    assert_holds(&hog, &["memory limit of 64 MiB"]);
    assert_holds(&flood, &["limit of 12 processes"]);
    assert_holds(&last, &[&first]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_microvm_with_no_image_or_no_qemu_says_what_to_do() {
    let mut world = World::new();
    world.env.insert("PATH", world.folder("empty").into());
    world.rutter(&["run", "--substrate", "microvm", "go"]).fails(2, &["no guest image", "rutter vm build"]);
    world.rutter(&["vm", "build"]).fails(1, &["cannot find qemu-system-x86_64", "install qemu"]);
    assert!(world.model.requests().is_empty());
}
