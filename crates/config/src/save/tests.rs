use std::fs;
use std::path::Path;

use crate::*;

fn edited(text: &str, edit: impl FnOnce(&Path) -> Result<(), ConfigError>) -> String {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("config.toml");
    fs::write(&path, text).unwrap();
    edit(root.path()).unwrap();
    fs::read_to_string(path).unwrap()
}

#[test]
fn an_entry_leaves_a_list_of_any_layout_and_every_comment_stays() {
    for (before, after) in [
        ("['a', 'b', 'c']", "['a', 'c']"),
        ("['a', 'b']", "['a']"),
        ("['b', ' b']", "[]"),
        ("[\n  'a', # 汉字\n  'b',\n  'c',\n]", "[\n  'a', # 汉字\n  'c',\n]"),
        ("[\n  'a', # one\n  'b' # two\n]", "[\n  'a', # one\n   # two\n]"),
    ] {
        let file = |list| format!("[sandbox]\nhide = {list} # mine\n");
        assert_eq!(edited(&file(before), |root| remove_rule(root, "hide", "b")), file(after));
    }
}

#[test]
fn a_key_or_a_table_leaves_and_the_comments_around_it_stay() {
    for (before, after) in [
        ("[sandbox]\n# Why.\nprocesses = 9 # few\nhide = []\n", "[sandbox]\n# Why.\n# few\nhide = []\n"),
        ("# Mine.\r\nsandbox.processes = 9\r\neffort = 'low'\r\n", "# Mine.\r\neffort = 'low'\r\n"),
        ("sandbox = { processes = 9, hide = [] }\n", "sandbox = { hide = [] }\n"),
        ("effort = 'low'\n", "effort = 'low'\n"),
    ] {
        assert_eq!(edited(before, |root| set_quota(root, "processes", None)), after);
    }
    let file = "# Mine.\n[providers.groq]\nmax_requests = 2\n\n# Kept.\n[sandbox]\n\n\
                [providers.groq.models.m]\nextra_body.top_k = 1\n";
    assert_eq!(edited(file, |root| remove_provider(root, "groq")), "# Mine.\n\n# Kept.\n[sandbox]\n");
}

#[test]
fn the_environment_is_checked_and_laid_over_the_host_s() {
    let load = |line| Config::from_text("/".as_ref(), &format!("[environment]\n{line}"));
    let config = load("PATH = '${HOME}/bin:${PATH}'\nODD = '${UNSET}'").unwrap();
    let env = config.environment([("HOME", "/h"), ("PATH", "/bin")].into_iter().collect());
    assert_eq!(env, [("HOME", "/h"), ("ODD", "${UNSET}"), ("PATH", "/h/bin:/bin")].into_iter().collect());
    for line in ["'A=B' = 'hunter2'", "A = ['hunter2']", r#"A = "hunter2\u0000""#] {
        let error = load(line).unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
}
