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
    machine.put("work/.git/config", "[core]\r\n\thooksPath = tools/hooks\r\n[include]\n\tpath = ../shared\n");
    machine.put("work/sub/.git/HEAD", "");
    machine.put("work/.git/modules/a/b/HEAD", "");
    let policy = machine.policy(Mode::Workspace);
    let guarded =
        "-work/.git/config -work/.git/HOOKS/x -work/.git/commondir -work/sub/.git/hooks/x -work/shared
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
    let secret = "AWS_SECRET_ACCESS_KEY=x GH_TOKEN=x PGPASSWORD=x MYSQL_PWD=x SSH_AUTH_SOCK=x openai_api_key=x DB=pg://u:p@h/d";
    let plain =
        "PWD=/a GIT_AUTHOR_NAME=x TOKENIZERS_PARALLELISM=x KEYBOARD=x REMOTE=ssh://git@h/r MY_TOKEN=x";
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
