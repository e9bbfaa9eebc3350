use std::fs;

use rutter_core::Usage;
use serde_json::{Value, json};

use super::*;
use crate::Verdict::{self, Failed, Infrastructure, Passed};
use crate::{LOG_FILE, VERIFIER_FILE};

fn cell(task: &str, subject: &str, repetition: u32) -> Cell {
    Cell { task: task.into(), subject: subject.into(), repetition }
}

fn attempt(cell: &Cell, number: u32, verdict: Verdict) -> Attempt {
    let (cell, folder) = (cell.clone(), "attempt".into());
    Attempt {
        cell,
        number,
        folder,
        started_at: 0,
        seconds: 2.0,
        verdict,
        reason: None,
        usage: None,
        dollars: None,
    }
}

/// The JSON, the page and the summary.
fn report(folder: &Path, name: &str, planned: &[Cell], attempts: &[Attempt]) -> (Value, String, String) {
    let summary = write(folder, name, planned, attempts).unwrap();
    let read = |file| fs::read_to_string(folder.join(file)).unwrap();
    (serde_json::from_str(&read("report.json")).unwrap(), read("report.html"), summary)
}

#[test]
fn only_scored_attempts_count_and_each_task_counts_once() {
    let cells = [
        ("a", "old", 1),
        ("a", "old", 2),
        ("b", "old", 1),
        ("b", "old", 2),
        ("a", "new", 1),
        ("b", "new", 1),
    ];
    let mut planned = cells.map(|(task, subject, repetition)| cell(task, subject, repetition)).to_vec();
    planned.push(cell("a", "idle", 1));
    let usage = Some(Usage { input_tokens: 300, ..Usage::default() });
    let attempts = [
        Attempt { usage, dollars: Some(0.5), ..attempt(&planned[0], 2, Passed) },
        Attempt { dollars: Some(9.0), ..attempt(&planned[0], 1, Infrastructure) },
        attempt(&planned[1], 1, Passed),
        attempt(&planned[2], 1, Failed),
        attempt(&planned[4], 1, Failed),
        attempt(&planned[5], 1, Infrastructure),
        attempt(&cell("unplanned", "old", 1), 1, Passed),
    ];
    let (json, page, summary) = report(tempfile::tempdir().unwrap().path(), "x", &planned, &attempts);
    let (old, new) = (&json["subjects"][0], &json["subjects"][1]);
    assert_eq!(old["cells"], json!({"passed": 2, "failed": 1, "infrastructure": 0, "missing": 1}));
    assert_eq!(old["dollars"], json!({"attempts": 1, "total": 0.5, "mean": 0.5}));
    assert_eq!((&new["task_rates"], &new["dollars"]), (&json!({"a": 0.0}), &Value::Null));
    assert_eq!(
        (&json["comparisons"][0]["tasks"], &json["cells"][5]["state"]),
        (&json!(1), &json!("infrastructure"))
    );
    assert_eq!(page.matches("<details>").count(), 6);
    assert!(page.contains("Incomplete: 1 lost to infrastructure, 2 not run."));
    let expected = "\
Subject  Pass rate (95% CI)  Passed  Mean input          Output            Cost                    Time
old      50.0% (10 to 90)    2/3     300 (1 of 3 known)  0 (1 of 3 known)  $0.5000 (1 of 3 known)  2.0 s
new      0.0% (0 to 83)      0/1     unknown             unknown           unknown                 2.0 s
idle     not scored          0/0     unknown             unknown           unknown                 unknown

new against old: -100.0 points (-100 to +73), p = 1.000
idle against old: no task in common
idle against new: no task in common

Not counted for old: 1 not run
Not counted for new: 1 lost to infrastructure
Not counted for idle: 1 not run";
    assert_eq!(summary, expected);
}

#[test]
fn outside_text_stays_text_and_long_files_lose_their_middle() {
    let text = "</pre><script a='\"&\x1b[2J\u{202e}";
    let planned = [cell(text, text, 1), cell(text, "other", 1)];
    let attempt = Attempt {
        folder: "data:a\" #é".into(),
        reason: Some(text.into()),
        ..attempt(&planned[0], 1, Failed)
    };
    let folder = tempfile::tempdir().unwrap();
    let files = folder.path().join(&attempt.folder);
    fs::create_dir(&files).unwrap();
    fs::write(files.join(LOG_FILE), format!("first{}last", "汉".repeat(100_000))).unwrap();
    fs::write(files.join(VERIFIER_FILE), [b"\xff", text.as_bytes()].concat()).unwrap();
    let (json, page, summary) = report(folder.path(), text, &planned, &[attempt]);
    assert_eq!(json["name"], text);
    assert!(!page.contains("<script") && !(summary + &page).contains(['\x1b', '\u{202e}']));
    assert!(page.contains("<pre>\u{fffd}&lt;/pre&gt;&lt;script a=&#39;&quot;&amp;[2J</pre>"));
    assert!(page.contains(r#"href="./data%3Aa%22%20%23%C3%A9/log.txt""#));
    assert!(["<pre>first汉", "291817 bytes left out", "汉last</pre>"].iter().all(|part| page.contains(part)));
    assert!(page.len() < 30_000);
}
