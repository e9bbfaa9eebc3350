use ratatui::text::Line;
use rutter_core::{CallStatus, Output};
use serde_json::json;

use super::*;

const SAMPLE: &str = r#"# Plan
Some *emphasis*, **"strength"**, `code`, <b>HTML</b> and a [link](https://example.com) in a paragraph that wraps.

## Steps
1. First, with enough words in it to go past the edge of the terminal
  - nested
    - [x] done
    - [ ] 还没有完成，这一行很长很长，所以一定会在某个地方换行。

2. Second:
   ```rust
   fn main() {
       println!("hi"); // greet
   }
   ```

> A quote
>
> - with a list

---
| Name | Count | Notes |
|:--|--:|:-:|
| `a\|b` | 1 | short |
| 汉字 👩‍👩‍👧 | 200 | a note that is too long for one row of its column |

The end &#27;[2J.
"#;

fn plain(lines: &[Line<'_>]) -> String {
    lines.iter().map(|line| format!("{}\n", line.to_string().trim_end())).collect()
}

fn conversation(extra: &str, expanded: bool, width: u16) -> Lines {
    let list = json!([
        {"text": "Read", "status": "done"},
        {"text": format!("Fix{extra}"), "status": "in_progress"},
        {"text": "Test", "status": "pending"},
    ]);
    let log: String = (1..=7).map(|number| format!("test {number} ok{extra}\n")).collect();
    let failure = Output { status: CallStatus::Unsuccessful, ..Output::ok(format!("{log}[exit code 1]")) };
    let edit = json!({"path": "a.rs", "old_string": "a\n\tb\nc", "new_string": format!("a\n\tB{extra}\nc")});
    let calls = [
        ("Read", json!({"path": "a.rs"}), Output::ok("1\ta\n2\tb\n[The file goes on.]")),
        ("Read", json!({"path": "b.rs"}), Output::error("b.rs: no such file")),
        ("Glob", json!({"pattern": "*.py"}), Output::ok("No files match.")),
        ("Grep", json!({"pattern": "fn ".repeat(30), "path": "src"}), Output::ok("a:1:x\nb:2:y")),
        ("Edit", edit, Output::ok("Edited a.rs")),
        ("Write", json!({"path": "c", "content": "one\ntwo\n"}), Output::ok("Created c")),
        ("Bash", json!({"command": format!("cd a\ncargo test{extra}")}), failure),
        ("Job", json!({"action": "stop", "id": "c7"}), Output::ok("[Job c7 stopped]")),
        ("Ask", json!({"question": "Which?"}), Output::ok("The first")),
        ("Tasks", json!({"tasks": list}), Output::ok("Saved")),
        ("mcp__docs__find", json!({"id": 1}), Output::ok("a\x1b]0;title\x07\x1b[2Jb\n[Cut. Use History.]")),
        ("WebFetch", json!({"url": "https://example.com"}), Output::ok("# Title\n\nText")),
        ("tool_search", json!({"query": "weather"}), Output::ok("No tool matches. Try other words")),
        ("Write", json!({"path": "/x"}), Output::error("denied: the user did not allow it. Do without.")),
        ("History", json!({"query": "port"}), Output::ok("3: port 9")),
        ("lookup", json!({"query": "x", "limit": 2}), Output::ok(log.clone())),
    ];
    let mut lines = user_message(&format!("Fix it\nplease{extra}"), 2, expanded, width);
    lines.extend(reasoning(&format!("**Looking**{extra}\n\nIt may be the parser."), expanded, width));
    for (name, arguments, output) in calls {
        lines.extend(call(name, &arguments.to_string(), CallState::Done(&output), vec![], expanded, width));
    }
    lines.extend(call(
        "Bash",
        r#"{"command":"make"}"#,
        CallState::Running { output: &log },
        vec![],
        expanded,
        width,
    ));
    lines.extend(call(&format!("Edit{extra}"), "{not json", CallState::Waiting, vec![], expanded, width));
    lines.extend(tasks(&list, width));
    for level in [Level::Info, Level::Warning, Level::Error] {
        lines.extend(notice(level, &format!("{level:?}{extra}"), width));
    }
    lines
}

fn noise(random: &mut fastrand::Rng) -> String {
    let pieces = "\n,\n,\n\n,\r\n, ,  ,    ,\t,- ,1. ,> ,# ,```,```sh\n,~~~,`,*,**,|,a|b\n-|-\n,---,===,[x] ,[a](b),\
                  <br>,word,汉字,。,👩‍👩‍👧,e\u{301},\u{3000},\x1b[2J,&#27;,&#x202e;,\u{9b},\\";
    let pieces: Vec<_> = pieces.split(',').collect();
    (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn markdown_looks_right() {
    insta::assert_snapshot!("markdown", plain(&markdown(SAMPLE, 56)));
    insta::assert_snapshot!("markdown_narrow", plain(&markdown(SAMPLE, 24)));
}

#[test]
fn a_conversation_looks_right() {
    insta::assert_snapshot!("folded", plain(&conversation("", false, 60)));
    insta::assert_snapshot!("expanded", plain(&conversation("", true, 60)));
}

#[test]
fn code_and_changes_are_coloured() {
    let style =
        |lines: &Lines, text: &str| lines.iter().flatten().find(|span| span.content == text).unwrap().style;
    let code = markdown("```ts\nreturn 'a' // b", 80);
    assert_eq!(
        ["return", "'a'", "// b"].map(|text| style(&code, text)),
        [theme::KEYWORD, theme::GOOD, theme::DIM]
    );
    let patch = unified("--- a\n+++ b\n@@ -1 +1 @@\n--- sql\n+new", 80, 9);
    assert_eq!(
        ["--- a", "- -- sql", "+ new"].map(|text| style(&patch, text)),
        [theme::BOLD, theme::BAD, theme::GOOD]
    );
}

#[test]
fn a_long_diff_says_what_it_left_out() {
    assert_eq!(plain(&diff("a\n", "b\nc\nd\n", 80, 3)), "- a\n+ b\n… 2 more lines\n");
    assert_eq!(plain(&diff("a\n", "b\nc\n", 80, 3)), "- a\n+ b\n+ c\n");
}

#[test]
fn wrapping_keeps_words_and_graphemes() {
    let wrapped = |text: &str, width| plain(&wrap(text.into(), width, "  ".into()));
    assert_eq!(wrapped("one two three", 7), "one two\n  three\n");
    assert_eq!(wrapped("- abcdefghij", 7), "- abcde\n  fghij\n");
    assert_eq!(wrapped("汉字汉。字", 6), "汉字\n  汉。\n  字\n");
    assert_eq!(wrapped("a\tb\n👩‍👩‍👧👩‍👩‍👧", 5), "a   b\n  👩‍👩‍👧\n  👩‍👩‍👧\n");
}

#[test]
fn every_line_fits_and_is_printable() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..240 {
        let (text, width) = (noise(&mut random), round % 30);
        let sample = if round < 30 { SAMPLE } else { "" };
        let all =
            [markdown(&text, width), markdown(sample, width), conversation(&text, round % 7 < 3, width)];
        for line in all.iter().flatten() {
            let shown = line.to_string();
            assert!(line.width() <= width.max(1).into(), "{shown:?} at {width}");
            assert!(!shown.contains(|c: char| c.is_control() || c == '\u{202e}'), "{shown:?}");
        }
    }
}

/// Returns the most rows that were ever live.
fn stream_in_pieces(text: &str, most: usize, random: &mut fastrand::Rng) -> usize {
    let (mut stream, mut lines, mut rest, mut tallest) = (MarkdownStream::default(), Lines::new(), text, 0);
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.ceil_char_boundary(random.usize(1..most)));
        stream.push(piece);
        lines.extend(stream.take_finished(60));
        tallest = tallest.max(stream.live(60).len());
        rest = after;
    }
    lines.extend(stream.finish(60));
    assert_eq!(lines, markdown(text, 60), "{text:?}");
    assert_eq!(stream.text(), text);
    tallest
}

#[test]
fn a_stream_gives_the_same_lines_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(2);
    stream_in_pieces(SAMPLE, 4, &mut random);
    for _ in 0..1000 {
        stream_in_pieces(&noise(&mut random), 12, &mut random);
    }
}

#[test]
fn a_paragraph_leaves_row_by_row_at_any_width() {
    let mut random = fastrand::Rng::with_seed(4);
    let prose = "some **bold words** and `co de` in snake_case, 还有汉字。".repeat(30);
    assert!(stream_in_pieces(&format!("{prose}\n\n- {prose}\n> {prose}"), 9, &mut random) <= 5);

    let (mut stream, mut lines) = (MarkdownStream::default(), Lines::new());
    let words: Vec<_> = (0..300).map(|number| format!("w{number}")).collect();
    for word in &words {
        stream.push(&format!("{word} "));
        lines.extend(stream.take_finished(random.u16(10..90)));
    }
    lines.extend(stream.finish(40));
    assert_eq!(plain(&lines).split_whitespace().collect::<Vec<_>>(), words);
}

#[test]
fn a_long_message_is_folded() {
    let text = "line\n".repeat(5000);
    assert_eq!([false, true].map(|expanded| user_message(&text, 0, expanded, 80).len()), [12, 5000]);
}

#[test]
fn little_stays_live_in_a_long_text() {
    let mut random = fastrand::Rng::with_seed(3);
    assert!(stream_in_pieces(&"- item\n".repeat(150), 20, &mut random) <= 2);
    assert!(stream_in_pieces(&format!("```c\n{}", "x;\n".repeat(5000)), 200, &mut random) <= 2);
    assert!(stream_in_pieces(&"word 汉字 ".repeat(10_000), 20_000, &mut random) < 600);
    assert!(
        stream_in_pieces(&format!("a|b\n-|-\n{}", "a long cell|another\n".repeat(2000)), 9000, &mut random)
            < 800
    );
}
