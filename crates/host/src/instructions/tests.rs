use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rutter_core::Mode;
use rutter_sandbox::{Places, Rules};

use super::front_matter::{field, split};
use super::*;

/// A home, a State Root, and a workspace at `repo/app`.
struct Tree {
    root: PathBuf,
    mode: Mode,
    _folder: tempfile::TempDir,
}

impl Tree {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "state", "repo/.git", "repo/app"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        Self { root, mode: Mode::Workspace, _folder: folder }
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn with<T>(&self, ask: impl FnOnce(&Path, &Path, &Env, &Policy) -> T) -> T {
        let (state, workspace) = (self.root.join("state"), self.root.join("repo/app"));
        let env = Env::from_iter([("HOME", self.root.join("home").to_str().unwrap().to_owned())]);
        let places =
            Places { workspace: workspace.clone(), state_root: state.clone(), session: state.join("s") };
        ask(&state, &workspace, &env, &Policy::new(self.mode, places, &env, Rules::default()))
    }

    /// Instructions, skills and warnings.
    fn brief(&self, window: u64) -> (String, String, String) {
        let (topics, warnings) =
            self.with(|state, work, env, policy| briefings(state, work, env, policy, window));
        (topics[0].1.clone(), topics[1].1.clone(), warnings.join("\n"))
    }
}

#[test]
fn files_come_from_the_global_one_down_however_they_are_saved() {
    let tree = Tree::new();
    assert_eq!(tree.brief(200_000), Default::default());
    tree.put("AGENTS.md", "outside");
    tree.put("state/AGENTS.md", "\u{feff}first\r\nrule\r\n");
    tree.put("repo/Claude.MD", "\u{feff}第二".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    tree.put("repo/app/agents.md", b"Le caf\xe9 est pr\xe9f\xe9r\xe9");
    tree.put("repo/app/CLAUDE.md", "shadowed");
    let (text, _, warnings) = tree.brief(200_000);
    assert!([">\nfirst\nrule\n", "第二", "café"].map(|word| text.find(word).unwrap()).is_sorted());
    assert!(
        !text.contains("outside") && !text.contains("shadowed") && warnings.is_empty(),
        "{text}{warnings}"
    );
}

#[test]
fn links_to_secrets_and_fifos_are_left_out_with_a_warning() {
    let mut tree = Tree::new();
    symlink(tree.put("home/.ssh/id_rsa", "SECRET"), tree.root.join("repo/AGENTS.md")).unwrap();
    let made = std::process::Command::new("mkfifo").arg(tree.root.join("repo/app/AGENTS.md")).status();
    assert!(made.unwrap().success());
    let skill = tree.put("repo/.agents/skills/x/notes", "").with_file_name("SKILL.md");
    symlink(tree.put("state/config.toml", "SECRET"), skill).unwrap();
    for (mode, why) in [(Mode::Workspace, "the sandbox hides"), (Mode::Full, "not Markdown")] {
        tree.mode = mode;
        let (text, skills, warnings) = tree.brief(200_000);
        assert_eq!((&*text, &*skills), ("", ""));
        assert_eq!(warnings.matches(why).count(), 2, "{warnings}");
        assert!(warnings.contains("not a regular file"));
    }
}

#[test]
fn a_huge_file_is_cut_aloud_and_does_not_crowd_out_a_small_one() {
    let tree = Tree::new();
    tree.put("repo/AGENTS.md", "规则规则规则\n".repeat(100_000));
    tree.put("repo/app/AGENTS.md", "Use tabs.");
    let (text, _, warnings) = tree.brief(8192);
    let line = format!("line {}", text.matches("规则规则规则\n").count() + 1);
    assert!(
        (4000..4800).contains(&text.len()) && text.contains("Use tabs.") && text.contains(&line),
        "{text}"
    );
    assert!(warnings.contains(&line) && warnings.contains("4096 bytes"), "{warnings}");
}

#[test]
fn front_matter_is_read_as_people_write_it() {
    for written in [
        "description: Use when: it's late",
        "Description : \"Use when: it's\\nlate\" # why",
        "description: 'Use when: it''s\n  late'",
        "description: >-\n  Use when:\n\n  it's late\nname: x",
        "metadata:\n  description: no\ndescription: |\n\tUse when: it's late",
        "# note\ndescription:\n  Use when: it's late",
        "description: Use when: it's\nlate\nname: x",
    ] {
        let text = format!("\n--- \n{written}\n---\nbody\n---\n");
        let (front, body) = split(&text);
        assert_eq!(field(front, "description").as_deref(), Some("Use when: it's late"), "{written}");
        assert_eq!(body, "body\n---\n");
    }
    assert_eq!(split("a\n---\nb"), ("", "a\n---\nb"));
}

#[test]
fn the_nearer_skill_wins_and_expands_with_its_arguments() {
    let tree = Tree::new();
    tree.put("home/.agents/skills/ship/SKILL.md", "---\ndescription: Far\n---\nfar");
    tree.put("home/.agents/skills/my notes/skill.md", "# Notes\n\nTake notes.\nAt length.");
    tree.put("home/.agents/skills/quiet/SKILL.md", "---\ndisable-model-invocation: true\n---\nHush");
    tree.put(
        "repo/app/.agents/skills/s/SKILL.md",
        "---\r\nname: ship\r\ndescription: Near\r\n---\r\nTag $ARGUMENTS.",
    );
    let (_, list, _) = tree.brief(200_000);
    assert!(
        list.contains("\n- ship: Near (.agents/skills/s/SKILL.md)\n- my-notes: Take notes. (/"),
        "{list}"
    );
    assert_eq!(list.lines().count(), 3);
    let names: Vec<_> = tree
        .with(|_, work, env, policy| commands(work, env, policy))
        .into_iter()
        .map(|command| command.name)
        .collect();
    assert_eq!(names, ["ship", "my-notes", "quiet"]);
    let call = |name| tree.with(|_, work, env, policy| expand(work, env, policy, name, "v2"));
    let message = call("Ship").unwrap();
    assert!(message.starts_with("/ship v2\n") && message.ends_with(">\nTag v2.\n</skill>"), "{message}");
    assert_eq!(call("../s"), None);
}

#[test]
fn many_skills_fit_a_small_window_and_the_rest_are_pointed_to() {
    let tree = Tree::new();
    for n in 0..40 {
        tree.put(&format!("repo/app/.agents/skills/s{n}/SKILL.md"), "word ".repeat(50));
    }
    assert_eq!(tree.brief(200_000).2, "");
    let (_, list, warnings) = tree.brief(8192);
    assert!(list.len() < 2048 + 300 && list.contains("more did not fit"), "{list}");
    assert!(warnings.contains("of 40 skills"), "{warnings}");
}
