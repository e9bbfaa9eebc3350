use std::fs;
use std::os::unix::fs::symlink;

use rutter_core::Permission::{Read, Write};
use tempfile::TempDir;

use super::*;

struct Machine {
    root: PathBuf,
    _folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), _folder: folder }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    fn put(&self, name: &str, text: &str) {
        fs::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        fs::write(self.at(name), text).unwrap();
    }

    fn policy(&self, mode: Mode) -> Policy {
        let [workspace, state_root, session] = ["work", "state", "state/run/one"].map(|name| self.at(name));
        let rules =
            Rules { hide: vec![self.at("work/.env")], pass_env: vec!["MY_TOKEN".into()], ..Rules::default() };
        let env = Env::from_iter([("HOME", self.at("home").to_str().unwrap())]);
        Policy::new(mode, Places { workspace, state_root, session }, &env, rules)
    }

    /// Each case is a mark and a path: `+` is allowed, `?` asks and `-` is denied.
    #[track_caller]
    fn expect(&self, policy: &Policy, wanted: fn(PathBuf) -> Permission, cases: &str) {
        for (mark, name) in cases.split_whitespace().map(|case| case.split_at(1)) {
            let found = match policy.judge(&wanted(self.at(name))) {
                Verdict::Allow => "+",
                Verdict::Ask(_) => "?",
                Verdict::Deny(_) => "-",
            };
            assert_eq!(found, mark, "{name}");
        }
    }
}

#[test]
fn only_a_grant_of_a_hidden_path_itself_opens_it() {
    let machine = Machine::new();
    machine.put("dotfiles/ssh/key", "");
    machine.put("home/notes", "");
    symlink(machine.at("dotfiles/ssh"), machine.at("home/.ssh")).unwrap();
    let grants =
        [Read(machine.root.clone()), Read(machine.at("home/.aws/config")), Read(machine.at("state"))];
    let policy = machine.policy(Mode::Workspace).with(&grants);
    let cases =
        "+home/notes ?dotfiles/ssh/key ?work/.env +work/.env2 +home/.aws/config ?home/.aws/credentials
                 -state/config.toml -state/run/two/c1.log +state/run/one/c1.log";
    machine.expect(&policy, Read, cases);
    machine.expect(&policy.unconfined(), Read, "+state/config.toml");
}

#[test]
fn writes_stay_in_the_workspace_and_out_of_what_runs_later() {
    let machine = Machine::new();
    machine.put("work/.git/config", "[core]\r\n\thooksPath = tools/hooks\r\n[include]\n\tpath = ../common\n");
    machine.put("work/sub/.git/HEAD", "");
    machine.put("work/.git/modules/a/b/HEAD", "");
    let policy = machine.policy(Mode::Workspace);
    let guarded =
        "-work/.git/config -work/.git/HOOKS/x -work/.git/commondir -work/sub/.git/hooks/x -work/common
                   -work/.git/modules/a/b/config -work/new/.git/config -state/run/one/c1.log
                   ?work/.envrc ?work/a/.mcp.json ?work/.rutter/config.toml ?work/tools/hooks/x ?work/.env";
    machine.expect(&policy, Write, guarded);
    machine.expect(&policy, Write, "+work/a +work/.git/index +work/tools/x ?home/a ?work2");
    machine.expect(&policy.with(&[Write(machine.root.clone())]), Write, guarded);
    let grants = [Write(machine.at("work/.envrc")), Write(machine.at("work/.git/config"))];
    machine.expect(&policy.with(&grants), Write, "+work/.envrc -work/.git/config");
    machine.expect(&machine.policy(Mode::ReadOnly).with(&grants), Write, "-work/a -work/.envrc -home/a");
}

#[test]
fn a_shape_follows_file_grants_and_guarded_files() {
    let machine = Machine::new();
    let (policy, strict) = (machine.policy(Mode::Workspace), machine.policy(Mode::ReadOnly));
    let (shape, wider) = (policy.shape(), policy.with(&[Write(machine.at("home"))]));
    assert_eq!(shape, policy.with(&[Permission::Host("a.example".into())]).shape());
    assert_ne!(shape, wider.shape());
    machine.put("work/.envrc", "");
    assert_ne!(shape, policy.shape());
    for (narrow, wide) in [(&strict, &policy), (&policy, &wider), (&wider, &policy.unconfined())] {
        assert!(narrow.is_within(wide) && !wide.is_within(narrow));
    }
}

#[test]
fn secret_variables_are_removed_unless_passed() {
    let secret = "AWS_SECRET_ACCESS_KEY=x GH_TOKEN=x PGPASSWORD=x MYSQL_PWD=x SSH_AUTH_SOCK=x openai_api_key=x DB=pg://u:p@h/d \
        SSHPASS=x OPENAIKEY=x GITHUB_TOKENS=x GIT_CONFIG_PARAMETERS=Authorization:x";
    let plain = "PWD=/a GIT_AUTHOR_NAME=x TOKENIZERS_PARALLELISM=x KEYBOARD=x REMOTE=ssh://git@h/r MY_TOKEN=x \
        MAX_TOKENS=9 PROXY_BYPASS=x";
    let pairs = |text: &'static str| text.split(' ').map(|pair| pair.split_once('=').unwrap());
    let kept =
        Machine::new().policy(Mode::Workspace).environment(&pairs(secret).chain(pairs(plain)).collect());
    pairs(secret).for_each(|(name, _)| assert_eq!(kept.get(name), None, "{name}"));
    pairs(plain).for_each(|(name, value)| assert_eq!(kept.get(name), Some(value), "{name}"));
}

#[test]
fn a_planted_git_file_opens_no_repository() {
    let machine = Machine::new();
    machine.put("work/.git", "gitdir: ../main/.git/worktrees/w\n");
    for (back, expected) in [("other/.git", None), ("work/.git", Some(machine.at("main/.git")))] {
        machine.put("main/.git/worktrees/w/gitdir", machine.at(back).to_str().unwrap());
        assert_eq!(git::repository_elsewhere(&machine.at("work")), expected);
    }
}

#[test]
fn only_harmless_settings_outlast_a_sweep() {
    let harmless = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://a.example/r\n";
    let tails = [
        "\tuploadpack = x\n",
        "[core] fsmonitor = x\n",
        "[core] pager = [x]\n",
        "\turl = ext::x\n",
        "\turl = \\\n",
    ];
    for tail in tails {
        assert_eq!(git::harmless_part(&format!("{harmless}{tail}")), harmless);
    }
}

#[test]
fn old_caches_and_temp_folders_are_pruned_unless_in_use() {
    let machine = Machine::new();
    let trees = ["run/old/temp", "run/caches/old/files", "run/busy/temp", "run/new/temp"];
    for tree in trees {
        machine.put(&format!("{tree}/f"), "x");
    }
    for tree in &trees[..3] {
        fs::File::open(machine.at(tree)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let _busy = folder::occupy(&machine.at("run/busy")).unwrap();
    folder::prune(&machine.at("run"));
    assert_eq!(trees.map(|tree| machine.at(tree).exists()), [false, false, true, true]);
}

#[test]
fn a_providers_key_reaches_no_command_in_any_mode() {
    let machine = Machine::new();
    let key = "dummy-0123456789abcdef";
    let env = Env::from_iter([("MYLLM", key), ("TWIN", key), ("LOCAL", "x"), ("PLAIN", "x")]);
    for mode in [Mode::Workspace, Mode::Full] {
        let seen = |pass_env| {
            let mut policy = machine.policy(mode);
            policy.rules =
                Rules { key_variables: vec!["MYLLM".into(), "LOCAL".into()], pass_env, ..policy.rules };
            ["MYLLM", "TWIN", "LOCAL", "PLAIN"].map(|name| policy.environment(&env).get(name).is_some())
        };
        assert_eq!(seen(vec![]), [false, false, false, true]);
        assert_eq!(seen(vec!["MYLLM".into()]), [true, true, false, true]);
    }
}

#[test]
fn secret_settings_go_and_leave_the_rest_usable() {
    let env = Env::from_iter([
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "AUTHORIZATION: dummy"),
        ("GIT_CONFIG_KEY_1", "url.https://u:dummy@h/.insteadOf"),
        ("GIT_CONFIG_VALUE_1", "https://h/"),
        ("GIT_CONFIG_KEY_2", "user.name"),
        ("GIT_CONFIG_VALUE_2", "kept"),
    ]);
    let kept = Machine::new().policy(Mode::Workspace).environment(&env);
    assert!(env.0.keys().all(|name| kept.get(name).is_some_and(|value| !value.contains("dummy"))));
    assert_eq!(
        ["GIT_CONFIG_KEY_2", "GIT_CONFIG_VALUE_2"].map(|it| kept.get(it).unwrap()),
        ["user.name", "kept"]
    );
    let plain = "[registries.my-key]\nglobal-credential-providers = [\n]\n";
    assert_eq!(secrets::scrub(&format!("{plain}token = 'x'\nr = {{ index = 'i', token = 'x' }}\n")), plain);
}

#[test]
fn a_hooks_path_is_read_as_git_reads_it() {
    let machine = Machine::new();
    machine.put("home/.gitconfig", "\u{feff}[include]\npath = ~/more\n");
    machine.put("home/more", "[core]\nhooksPath = global\n");
    machine.put("work/.git/config", "[core] # c\nhooksPath = .githooks # ours\nhooksPath = \"a #\"b ; c\n");
    let policy = machine.policy(Mode::Workspace);
    machine.expect(&policy, Write, "?work/.githooks/x ?work/global/x +work/a/x ?work/.vscode/tasks.json");
    assert_ne!(policy.judge(&Write(machine.at("work/a #b/x"))), Verdict::Allow);
}

#[test]
fn an_enclosing_repository_opens_unless_it_holds_the_home_folder() {
    let machine = Machine::new();
    machine.put("top/.git/HEAD", "");
    let enclosing = |home| git::enclosing(&machine.at("top/a/b"), Some(&machine.at(home)));
    assert_eq!(["home", "top", "top/a"].map(enclosing), [Some(machine.at("top")), None, None]);
}

#[test]
fn gitlinks_are_surveyed_in_every_form_of_index() {
    let forms = [("sha1", "--index-version=2"), ("sha256", "--index-version=4"), ("sha1", "--split-index")];
    for (hash, form) in forms {
        let machine = Machine::new();
        let script = format!(
            "git init -q --object-format={hash}; git init -q --object-format={hash} node_modules/x
             git -C node_modules/x -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m a
             touch a node_modules/w; git add a node_modules/x; git add -N node_modules/w; git update-index {form}"
        );
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", &script]).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        assert!(shell.current_dir(&machine.root).output().unwrap().status.success());
        let finds = |name: &str, kind| {
            let found = guards::survey(std::slice::from_ref(&machine.root), true, &git::Global::default());
            found.guards.iter().any(|guard| guard.path == machine.at(name) && guard.kind == kind)
        };
        assert!(finds("node_modules/x/.git/config", Kind::Config), "{form}");
        machine.put(".git/index", "DIRC\0\0\0\x04\0\0\0\x09cut short");
        assert!(finds(".git/index", Kind::Closed));
    }
}

#[test]
fn no_mode_or_grant_of_a_tenants_opens_the_machine() {
    use Permission::{Command, Host, PrivateHost};

    let machine = Machine::new();
    let [workspace, state_root, session] =
        ["state/one/work", "state", "state/one/run/one"].map(|name| machine.at(name));
    let grants = vec![Read(machine.at("shared")), Host("localhost:81".into())];
    let rules = Rules { for_tenant: true, grants, ..Rules::default() };
    let crafted = [
        Read(machine.root.clone()),
        Write(machine.root.clone()),
        Write(workspace.join("../../two")),
        Write(workspace.join(".envrc")),
        Host("*.0.0.1:82".into()),
        Host("localhost:82".into()),
        Host("a.example".into()),
        PrivateHost("a.example".into()),
        Command(vec!["sh".into()]),
    ];
    let policy = Policy::new(Mode::Full, Places { workspace, state_root, session }, &Env::default(), rules);
    let policy = policy.with(&crafted).unconfined();
    let reads = "+state/one/work/a +state/one/run/one/c1.log +shared/a +/usr/bin/env +/etc/passwd -other/a -/etc/other
                 -state/two/work/a -state/config.toml -/run/a -/var/run/a";
    machine.expect(&policy, Read, reads);
    let writes =
        "+state/one/work/a +state/one/work/.envrc ?state/one/work/.mcp.json -shared/a -other/a -/opt/.envrc";
    machine.expect(&policy, Write, writes);
    assert_eq!(policy.writable_roots(), [machine.at("state/one/work"), machine.at("state/one/work/.envrc")]);

    let host = |name: &str| Host(name.into());
    assert!(
        ["localhost:81", "a.example:443"].into_iter().all(|it| policy.judge(&host(it)) == Verdict::Allow)
    );
    assert!(matches!(policy.judge(&host("b.example:443")), Verdict::Ask(_)));
    let closed = ["localhost:82", "127.0.0.1:82", "[::1]:82"].map(host);
    for wanted in closed.iter().chain(&[PrivateHost("a.example:443".into()), Command(vec!["sh".into()])]) {
        assert!(matches!(policy.judge(wanted), Verdict::Deny(_)), "{wanted}");
    }
}
