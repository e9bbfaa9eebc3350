use std::os::unix::fs::symlink;
use std::process::Command;
use std::{fs, thread};

use rutter_core::Permission::{Command as Prefix, Host, PrivateHost, Read, Script, Write};
use tempfile::TempDir;

use super::*;
use crate::remember;

struct Machine {
    root: PathBuf,
    workspace: PathBuf,
    _scratch: TempDir,
}

impl Machine {
    fn new(config: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let [root, workspace] =
            ["home/.rutter", "work"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        fs::create_dir_all(&root).unwrap();
        fs::create_dir_all(workspace.join(".rutter")).unwrap();
        fs::write(root.join("config.toml"), config).unwrap();
        Self { root, workspace, _scratch: scratch }
    }

    fn project(&self, text: &str) -> ProjectFile {
        fs::write(self.workspace.join(PROJECT_CONFIG), text).unwrap();
        ProjectFile::read(&self.workspace, PROJECT_CONFIG).unwrap().unwrap()
    }

    fn rules(&self) -> Result<(Rules, Vec<String>), ConfigError> {
        Config::load(&self.root)?.rules(&self.workspace, &Env::from_iter([("HOME", "/home/me")]))
    }

    fn config(&self) -> String {
        fs::read_to_string(self.root.join("config.toml")).unwrap()
    }
}

#[test]
fn every_key_becomes_a_rule() {
    let machine = Machine::new(
        r#"providers.ollama.base_url = "http://localhost:9/v1"
        providers.openai.api_key_env = "MYLLM"
        [sandbox]
        allow_hosts = [" A.Example. ", "HTTPS://b.example/", "*.C.example:8080", "[0::1]"]
        allow_private_hosts = ["nas"]
        allow_read = ["~/notes/"]
        allow_write = ["../out"]
        allow_commands = ["git  push"]
        hide = [".env"]
        pass_env = ["NPM_TOKEN"]
        memory_mb = 1
        processes = 2
        cpu_seconds = 3
        file_size_mb = 4
        disk_mb = 5"#,
    );
    let hosts = ["a.example", "b.example:443", "*.c.example:8080", "[::1]"].map(|host| Host(host.into()));
    let others = [
        PrivateHost("nas".into()),
        Read("/home/me/notes".into()),
        Write(machine.workspace.with_file_name("out")),
        Prefix(vec!["git".into(), "push".into()]),
    ];
    let key_variables = machine.rules().unwrap().0.key_variables;
    assert!(["MYLLM", "OPENAI_API_KEY"].iter().all(|name| key_variables.contains(&name.to_string())));
    let expected = Rules {
        key_variables,
        grants: [hosts, others].concat(),
        hide: vec![machine.workspace.join(".env")],
        pass_env: vec!["NPM_TOKEN".into()],
        quotas: Quotas {
            memory_bytes: Some(1 << 20),
            processes: Some(2),
            cpu_time: Some(Duration::from_secs(3)),
            file_bytes: Some(4 << 20),
            disk_bytes: Some(5 << 20),
        },
        reserved_ports: vec![9, 1234, 8000, 8080, 11434],
        ..Rules::default()
    };
    assert_eq!(machine.rules().unwrap(), (expected, vec![]));
}

#[test]
fn a_bad_entry_is_refused_by_key_and_line() {
    for line in [
        "allow_host = []",
        "allow_hosts = 'a.example'",
        "allow_hosts = ['*']",
        "allow_hosts = ['*.1']",
        "allow_hosts = ['a.example, b.example']",
        "allow_hosts = ['a.example:99999']",
        "allow_hosts = ['https://a.example/path']",
        "allow_hosts = ['https://me:secret@a.example']",
        "allow_read = ['']",
        "allow_write = ['$HOME/a']",
        "hide = ['*.pem']",
        "hide = ['~other/a']",
        "allow_commands = ['git push *']",
        "allow_commands = [' ']",
        "pass_env = ['A=secret']",
        "memory_mb = 0",
    ] {
        let error = Machine::new(&format!("[sandbox]\n{line}")).rules().unwrap_err().to_string();
        let key = line.split(' ').next().unwrap();
        assert!(error.contains(&format!("line 2: `sandbox.{key}`")) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_project_raises_the_minimum_substrate_only_with_consent_and_never_lowers_it() {
    let machine = Machine::new("[sandbox]\nsubstrate = 'container'");
    let minimum = || machine.rules().unwrap().0.substrate.as_str();
    machine.project("[sandbox]\nsubstrate = 'process'").trust(&machine.root).unwrap();
    assert_eq!(minimum(), "container");
    let file = machine.project("[sandbox]\nsubstrate = 'microvm'\n[container]\nimage = 'theirs'");
    assert_eq!(minimum(), "container");
    file.trust(&machine.root).unwrap();
    assert_eq!((minimum(), machine.rules().unwrap().0.container.image), ("microvm", None));
}

#[test]
fn a_project_loosens_only_with_consent_to_its_very_text() {
    let machine = Machine::new("[sandbox]\nprocesses = 100\ncpu_seconds = 100");
    let text = "[sandbox]\nallow_hosts = ['a.example']\npass_env = ['A']\nhide = ['x']\n\
                processes = 10\ncpu_seconds = 999\nmemory_mb = 999\n[providers.ollama]\nbase_url = 'http://localhost:7'";
    let file = machine.project(text);
    let untrusted = machine.rules().unwrap();
    let (rules, warnings) = &untrusted;
    let quotas =
        Quotas { processes: Some(10), cpu_time: Some(Duration::from_secs(100)), ..Quotas::default() };
    assert_eq!((rules.grants.len(), rules.pass_env.len(), rules.hide.len(), rules.quotas), (0, 0, 1, quotas));
    assert!(warnings[0].contains("`providers`") && warnings[1].contains("rutter trust"), "{warnings:?}");

    file.trust(&machine.root).unwrap();
    let (rules, warnings) = machine.rules().unwrap();
    assert_eq!((rules.grants, rules.quotas.memory_bytes), (vec![Host("a.example".into())], Some(999 << 20)));
    assert!(warnings.len() == 1 && !rules.reserved_ports.contains(&7));
    assert!(!Machine::new("").project(text).is_trusted(&machine.root));

    machine.project(&format!("{text} "));
    assert_eq!(machine.rules().unwrap(), untrusted);
    machine.project(text);
    assert!(ProjectFile::revoke(&machine.root, &machine.workspace, PROJECT_CONFIG).unwrap());
    assert_eq!(machine.rules().unwrap(), untrusted);
}

#[test]
fn a_hostile_project_file_is_not_read() {
    let machine = Machine::new("");
    let (file, outside) = (machine.workspace.join(PROJECT_CONFIG), machine.root.join("other"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("config.toml"), "secret = 1").unwrap();
    let is_ignored_because = |cause| {
        let (_, warnings) = machine.rules().unwrap();
        assert!(warnings.len() == 1 && warnings[0].contains(cause), "{warnings:?}");
        fs::remove_file(&file).unwrap();
    };
    assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());
    is_ignored_because("not a regular file");
    fs::File::create(&file).unwrap().set_len(1 << 30).unwrap();
    is_ignored_because("larger than");
    symlink(outside.join("config.toml"), &file).unwrap();
    is_ignored_because("is a link");
    fs::remove_dir(file.parent().unwrap()).unwrap();
    symlink(&outside, file.parent().unwrap()).unwrap();
    is_ignored_because("is a link");
}

#[test]
fn a_link_in_the_workspace_cannot_redirect_a_rule() {
    let machine = Machine::new("sandbox.allow_write = ['out/a']");
    symlink(&machine.root, machine.workspace.join("out")).unwrap();
    let (rules, warnings) = machine.rules().unwrap();
    assert_eq!((rules.grants.len(), warnings.len()), (0, 1));
}

#[test]
fn the_users_own_file_is_not_a_project() {
    let machine = Machine::new("effort = 'low'");
    let home = machine.root.parent().unwrap();
    assert_eq!(Config::load(&machine.root).unwrap().rules(home, &Env::default()).unwrap().1, [""; 0]);
}

#[test]
fn grants_are_remembered_around_comments() {
    let grants = [Host("b:1".into()), Host("a:443".into()), Script("x".into())];
    for (before, after) in [
        ("[\"a\"] # mine", "[\"a\", \"b:1\"] # mine"),
        ("[\n  \"a\", # mine\n]", "[\n  \"a\", # mine\n  \"b:1\",\n]"),
        ("[\n  \"a\" # mine\n]", "[\n  \"a\", # mine\n  \"b:1\",\n]"),
    ] {
        let machine = Machine::new(&format!("# top\n[sandbox]\nallow_hosts = {before}\n"));
        remember(&machine.root, &grants).unwrap();
        assert_eq!(machine.config(), format!("# top\n[sandbox]\nallow_hosts = {after}\n"));
    }
}

#[test]
fn a_grant_that_would_read_back_as_another_is_not_remembered() {
    let machine = Machine::new("");
    for grant in [Write("/a ".into()), Prefix(vec!["a b".into()])] {
        assert!(remember(&machine.root, &[grant]).unwrap_err().to_string().contains("no rule can say"));
    }
    assert_eq!(machine.config(), "");
}

#[test]
fn grants_made_at_once_are_all_remembered() {
    let machine = Machine::new("");
    let grants: Vec<_> = (0..8).map(|number| Read(format!("/a \"{number}\"").into())).collect();
    thread::scope(|scope| {
        for grant in grants.chunks(1) {
            scope.spawn(|| remember(&machine.root, grant).unwrap());
        }
    });
    let mut remembered = machine.rules().unwrap().0.grants;
    remembered.sort();
    assert_eq!(remembered, grants);
}
