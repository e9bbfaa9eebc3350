//! Screens and keys, with no terminal. Nothing is polled, so no request is made.

use std::sync::Arc;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use insta::assert_snapshot;
use ratatui::text::Line;
use rutter_core::{Delta, Env, Event, Fact, Output, Status};
use rutter_protocol::{Address, Caller, StateRoot};
use serde_json::{Value, json};

use super::*;
use crate::feed::News;
use crate::prompt::{Focus, Need, Subject};
use crate::proposal::Action;
use crate::screen::{Frame, Screen};

struct Scene {
    app: App,
    seq: u64,
    printed: Vec<String>,
    _home: tempfile::TempDir,
}

fn settings() -> Value {
    json!({
        "type": "turn_started", "workspace": "/app", "workspace_id": "1", "mode": "workspace", "ask": true,
        "model": "anthropic/claude-sonnet-4-5", "keep_jobs": true,
        "graph": "deferred", "context_window": 200_000, "date": "2026-01-01",
    })
}

fn usage() -> Value {
    json!({"input_tokens": 48_000, "cached_tokens": 43_000, "cache_write_tokens": 0, "output_tokens": 1200})
}

fn plain(line: &Line) -> String {
    line.to_string().trim_end().to_owned()
}

impl Scene {
    /// A turn has started, and the model has been asked.
    fn new(columns: usize, rows: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        let env = Env::from_iter([("RUTTER_HOME", home.path().to_str().unwrap())]);
        let (root, caller) =
            (StateRoot::locate(&env).unwrap(), Caller { directory: "/app".into(), env, mcp: Vec::new() });
        let address = Address::Local(root.clone());
        let launch = Launch {
            root,
            address,
            caller,
            session: None,
            options: TurnOptions::default(),
            prompt: None,
            fleet: None,
        };
        let mut app = App::new(launch, Size { columns, rows });
        app.follow("s1".parse().unwrap(), Start::After { seen: 0, may_start_host: false });
        let mut scene = Self { app, seq: 0, printed: Vec::new(), _home: home };
        scene.event(json!({"type": "user_message", "text": "Fix the 登录 test"}));
        scene.event(settings());
        scene.event(json!({"type": "model_request"}));
        scene
    }

    fn next_event(&mut self, fact: Value) -> Arc<Event> {
        self.seq += 1;
        Arc::new(Event {
            seq: self.seq,
            at: crate::turn::now(),
            input: None,
            fact: serde_json::from_value(fact).unwrap(),
        })
    }

    fn event(&mut self, fact: Value) {
        let event = self.next_event(fact);
        self.app.hear(News::Event(event));
    }

    fn respond(&mut self, text: &str) {
        let blocks = json!([{"kind": "text", "text": text}]);
        self.event(json!({"type": "model_response", "blocks": blocks, "stop": "finished", "usage": usage()}));
    }

    fn stream(&mut self, text: &str) {
        self.app.hear(News::Delta(Delta::Text { text: text.into() }));
        self.screen();
    }

    fn state(&mut self, status: Status, prompts: Value, tasks: Value) {
        let state = json!({
            "seq": self.seq, "summary": rutter_core::Summary { status, ..Default::default() }, "prompts": prompts,
            "parked": [], "unsent": [], "tasks": tasks, "graph": self.app.session.as_ref().unwrap().graph,
            "spending": {"usage": usage(), "cost": 420_000, "unpriced": false, "context_tokens": 49_200},
        });
        self.app.hear(News::State(serde_json::from_value(state).unwrap(), Vec::new()));
    }

    fn approval(&mut self) {
        let prompt = json!({
            "kind": "approval", "id": 9, "call": "c1", "permissions": [{"command": ["git", "push"]}],
            "detail": "Because the command asks to leave the sandbox.\n$ git push origin main",
        });
        self.state(Status::Waiting, json!([prompt]), Value::Null);
    }

    fn press(&mut self, code: KeyCode) {
        self.app.input(Input::Key(KeyEvent::new(code, KeyModifiers::NONE)), false);
    }

    fn write(&mut self, text: &str) {
        text.chars().for_each(|letter| self.press(KeyCode::Char(letter)));
    }

    fn screen(&mut self) -> String {
        self.printed.extend(self.app.take_finished().iter().map(plain));
        let frame = self.app.frame();
        assert!(frame.lines.len() <= self.app.size.rows);
        let live = frame.lines.iter().map(plain).map(|line| match line.split_once(" · esc to cancel") {
            // The spinner and the time depend on the clock.
            Some((start, _)) => format!("* {}", start.split(' ').nth(1).unwrap()),
            None => line,
        });
        self.printed.iter().cloned().chain(["─── live ───".into()]).chain(live).collect::<Vec<_>>().join("\n")
    }

    fn items(&mut self) -> Vec<String> {
        self.screen().split_whitespace().filter(|word| word.starts_with("item")).map(str::to_owned).collect()
    }
}

fn busy(columns: usize, rows: usize) -> Scene {
    let mut scene = Scene::new(columns, rows);
    scene.respond("I will run the **tests** first.");
    scene.event(json!({"type": "function_call", "call": "c1", "name": "Bash", "arguments": r#"{"command":"make test"}"#}));
    scene.event(json!({"type": "tool_dispatch", "call": "c1", "recovery": {"policy": "unknown"}}));
    scene
        .app
        .hear(News::Delta(Delta::Output { call: "c1".parse().unwrap(), text: "one ok\ntwo \x1b[2J".into() }));
    scene.event(json!({"type": "user_message", "text": "Use port 9"}));
    scene.event(json!({"type": "user_message", "text": "Then commit", "queued": true}));
    let tasks = json!([{"text": "Find it", "status": "done"}, {"text": "Fix it", "status": "in_progress"}]);
    scene.state(Status::Running, json!([]), tasks);
    scene
}

#[tokio::test]
async fn screens() {
    assert_snapshot!("busy", busy(100, 24).screen());
    assert_snapshot!("busy_narrow", busy(40, 24).screen());
    let mut scene = Scene::new(80, 24);
    scene.approval();
    assert_snapshot!("approval", scene.screen());
    let question = json!({"kind": "question", "call": "c2", "question": "Which database?", "choices": ["SQLite", "Postgres"]});
    scene.state(Status::Waiting, json!([question]), Value::Null);
    assert_snapshot!("question", scene.screen());
    let mut scene = Scene::new(80, 24);
    scene.event(json!({"type": "run_interrupted", "cause": "shutdown"}));
    scene.app.command("help", "");
    assert_snapshot!("stopped_with_help", scene.screen());
}

#[tokio::test]
async fn an_undo_is_previewed_and_typing_dismisses_it() {
    let mut scene = Scene::new(80, 24);
    scene.event(json!({"type": "turn_ended", "outcome": "completed"}));
    let changes = json!({
        "files": [{"path": "a.rs", "action": "change"}], "more_files": 0, "conflicts": [], "diff_left_out": 0,
        "not_restored": ["big.bin is too large"],
        "diff": "diff --git a/a.rs b/a.rs\n--- a/a.rs\n+++ b/a.rs\n@@ -1 +1 @@\n-old\n+new\u{1b}[2J\n",
    });
    let (direction, changes) = (rutter_core::Direction::Undo, serde_json::from_value(changes).unwrap());
    let action = Action::Restore { direction, turns: 1, prompt: String::new(), changes };
    scene.app.proposal = Some(Proposal { session: "s1".parse().unwrap(), title: "Undo it?".into(), action });
    assert_snapshot!("undo", scene.screen());
    let requests = scene.app.work.len();
    scene.write("try");
    assert_eq!((scene.app.composer.text().as_str(), scene.app.work.len()), ("try", requests));

    let plan = rutter_core::Digest::of(b"");
    scene.event(json!(Fact::RestoreStarted(rutter_core::Restore { direction, plan })));
    scene.event(json!(Fact::RestoreFinished));
    assert_eq!(scene.screen().matches("Undid “Fix the 登录 test”").count(), 1);
}

#[tokio::test]
async fn a_graph_takes_few_rows_and_a_prompt_names_its_task() {
    let mut scene = Scene::new(80, 24);
    let mut change = |task: &str, mut change: Value| {
        (change["type"], change["task"]) = (json!("task_changed"), json!(task));
        // With no times, the screen does not depend on the clock.
        let event = Event { at: 0, ..Event::clone(&scene.next_event(change)) };
        scene.app.hear(News::Event(Arc::new(event)));
    };
    for id in ["docs", "review", "tests", "bench", "api", "client", "schema"] {
        change(
            id,
            json!({"change": "planned", "spec": {"id": id, "prompt": "", "after": [], "writes": true}}),
        );
    }
    for id in ["api", "client", "schema"] {
        change(id, json!({"change": "started", "child": id}));
    }
    change("api", json!({"change": "progressed", "usage": usage()}));
    change("schema", json!({"change": "ended", "state": "failed", "result": "No key", "usage": usage()}));
    change("client", json!({"change": "needs_person", "waiting": true}));
    let question = json!({"kind": "question", "call": "c2", "question": "Which port?", "choices": ["80"]});
    let child = Some(("client".parse().unwrap(), "client".parse().unwrap()));
    scene.app.show_prompt(Some(Need {
        subject: Subject::Prompt(serde_json::from_value(question).unwrap()),
        child,
    }));
    assert_snapshot!("graph", scene.screen());
}

#[tokio::test]
async fn the_live_area_fits_any_screen_and_keeps_the_caret() {
    for (columns, rows) in [(1, 1), (2, 3), (7, 2), (12, 5), (40, 9)] {
        let mut scene = busy(columns, rows);
        scene.approval();
        scene.app.input(Input::Paste("a\nb\n汉字".into()), false);
        let frame = scene.app.frame();
        assert!(frame.lines.len() <= rows && frame.caret.unwrap().0 < frame.lines.len());
    }
}

#[tokio::test]
async fn a_reply_is_printed_once_wherever_its_deltas_stop() {
    let truth = "item1\n\nitem2\n\nitem3\n\nitem4";
    for cut in 0..=truth.len() {
        let start = &truth[..cut];
        let mut early = Scene::new(80, 24);
        early.stream(start);
        early.respond(truth);
        assert_eq!(early.items(), ["item1", "item2", "item3", "item4"]);
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_stays_above_a_mark() {
    let mut cancelled = Scene::new(80, 24);
    cancelled.stream("Half an answer");
    cancelled.event(json!({"type": "turn_ended", "outcome": "cancelled"}));
    assert!(cancelled.screen().contains("Half an answer\n╌╌ cut off here\n\n! Cancelled."));

    let mut crashed = Scene::new(80, 24);
    crashed.stream("One\n\nTwo");
    crashed.app.hear(News::Lost(ClientError::Disconnected));
    assert!(crashed.screen().contains("One\n\nTwo\n╌╌ cut off here\n\n! The Host went away."));
}

#[tokio::test]
async fn typing_cannot_answer_a_prompt() {
    let mut scene = Scene::new(80, 24);
    scene.write("x");
    scene.press(KeyCode::Backspace);
    scene.approval();
    assert_eq!(scene.app.signals, "\x07");
    scene.app.typed_at = Some(Instant::now() + Duration::from_secs(60));
    scene.write("yes");
    assert_eq!(scene.app.composer.text(), "yes");

    scene.press(KeyCode::Tab);
    assert!(scene.app.asking.as_ref().unwrap().focus == Focus::Keys);
    scene.write("y");
    assert!(scene.app.asking.is_none());
    assert_eq!(scene.app.composer.text(), "yes");
    scene.approval();
    assert!(scene.app.asking.is_none(), "a state that was on its way asks again");
}

#[tokio::test]
async fn sending_a_message_does_not_delay_an_answer() {
    let mut scene = Scene::new(80, 24);
    scene.write("go");
    scene.press(KeyCode::Enter);
    scene.approval();
    scene.write("y");
    assert!(scene.app.asking.is_none() && scene.app.composer.is_empty());
}

#[tokio::test]
async fn a_grant_that_lasts_takes_enter() {
    for words in ["actually no", "stop", "a", "s"] {
        let mut scene = Scene::new(80, 24);
        scene.approval();
        scene.write(words);
        assert!(scene.app.asking.is_some());
        scene.press(KeyCode::Enter);
        let sent = scene.app.outbox.front().map(|message| message.text.as_str());
        assert_eq!(sent, Some(words).filter(|words| words.len() > 1));
        assert_eq!(scene.app.asking.is_some(), sent.is_some());
    }
}

#[tokio::test]
async fn escape_cancels_with_a_letter_behind_it() {
    let mut scene = Scene::new(80, 24);
    scene.app.input(Input::Key(KeyEvent::new(KeyCode::Char('d'), KeyModifiers::ALT)), false);
    assert!(scene.app.turn().is_cancelling());
    assert_eq!(scene.app.composer.text(), "d");
}

#[test]
fn a_path_is_not_a_command() {
    let names = ["/modle x", "/docs:find", "/tmp is full", "/a/b", "/* c */", " /x"].map(commands::named_in);
    assert_eq!(names, [Some("modle"), Some("docs:find"), None, None, None, None]);
}

#[tokio::test]
async fn a_script_shows_its_last_calls_and_the_pager_all() {
    let mut scene = Scene::new(80, 24);
    scene.respond("");
    let code = json!({"code": "for (const path of paths)\n  await tools.Read({path});"}).to_string();
    scene.event(json!({"type": "function_call", "call": "c1", "name": "exec", "arguments": code}));
    for number in 2..12 {
        let (call, path) = (format!("c{number}"), json!({"path": format!("file{number}")}).to_string());
        scene.event(
            json!({"type": "function_call", "call": call, "parent": "c1", "name": "Read", "arguments": path}),
        );
        let output = if number == 3 { Output::error("gone") } else { Output::ok("x") };
        scene.event(json!(Fact::response(&call.parse().unwrap(), output)));
    }
    scene.event(json!(Fact::response(&"c1".parse().unwrap(), Output::ok("9"))));
    scene.event(json!({"type": "context_overflowed", "tokens": 9}));
    scene.event(json!({"type": "briefed", "topic": "skills", "text": "Unseen"}));
    scene.event(json!({"type": "user_message", "text": "/compact the tests", "compact": true}));
    scene.event(json!({"type": "summary_request", "from": 1, "tokens": 9}));
    assert!(scene.screen().contains("* Compacting"));
    scene.event(json!({"type": "summary_response", "usage": usage()}));
    scene.event(json!({"type": "compacted", "keep": [], "text": "Unseen", "from": 1}));
    assert_snapshot!("script_and_compaction", scene.screen());
    assert_eq!(scene.app.expanded().iter().filter(|line| plain(line).contains("Read file")).count(), 10);
}

#[tokio::test]
async fn nothing_moves_once_the_turn_has_ended() {
    let mut scene = Scene::new(80, 24);
    assert!(scene.app.is_animated());
    scene.respond("Done.");
    scene.event(json!({"type": "turn_ended", "outcome": "completed"}));
    assert!(!scene.app.is_animated());
}

#[test]
fn only_changed_rows_are_written_and_a_narrower_screen_is_climbed_further() {
    let size = |columns| Size { columns, rows: 24 };
    let frame =
        |last: &'static str| Frame { lines: vec!["x".repeat(50).into(), last.into()], caret: Some((1, 1)) };
    let mut screen = Screen::new(true, true, size(80));
    screen.update(&[], &frame("a"), size(80));
    assert_eq!(screen.update(&[], &frame("a"), size(80)), "");
    let typed = screen.update(&[], &frame("b\x1b]0;"), size(80));
    assert!(typed.contains("\x1b[1A") && typed.contains("b]0;") && !typed.contains('x'));
    assert!(screen.update(&[], &frame("b"), size(20)).contains("\x1b[3A"));
}
