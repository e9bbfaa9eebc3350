//! Screens and keys, with no terminal. Nothing is polled, so no request is made.

use std::sync::Arc;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use insta::assert_snapshot;
use ratatui::text::Line;
use rutter_core::{Delta, Env, Event, Status};
use rutter_protocol::{Caller, StateRoot};
use serde_json::{Value, json};

use super::*;
use crate::feed::News;
use crate::prompt::Focus;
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
        "model": "anthropic/claude-sonnet-4-5", "keep_jobs": true, "context_window": 200_000, "date": "2026-01-01",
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
        let (root, caller) = (StateRoot::locate(&env).unwrap(), Caller { directory: "/app".into(), env });
        let launch = Launch { root, caller, session: None, options: TurnOptions::default(), prompt: None };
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
        Arc::new(Event { seq: self.seq, at: 0, input: None, fact: serde_json::from_value(fact).unwrap() })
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
        self.app.transcript.reply.as_mut().unwrap().end_grace();
        self.screen();
    }

    fn state(&mut self, status: Status, prompts: Value, tasks: Value) {
        let state = json!({
            "seq": self.seq, "summary": rutter_core::Summary { status, ..Default::default() }, "prompts": prompts,
            "parked": [], "unsent": [], "tasks": tasks,
            "spending": {"usage": usage(), "cost": 420_000, "unpriced": false, "context_tokens": 49_200},
        });
        self.app.hear(News::State(serde_json::from_value(state).unwrap()));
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
async fn a_reply_is_printed_once_wherever_its_deltas_stop_or_start() {
    let truth = "item1\n\nitem2\n\nitem3\n\nitem4";
    for cut in 0..=truth.len() {
        let (start, end) = truth.split_at(cut);
        let mut early = Scene::new(80, 24);
        early.stream(start);
        early.respond(truth);
        assert_eq!(early.items(), ["item1", "item2", "item3", "item4"]);

        let mut late = Scene::new(80, 24);
        let request = late.next_event(json!({"type": "model_request"}));
        late.app.hear(News::Past(vec![request]));
        late.stream(end);
        late.respond(truth);
        assert_eq!(late.items(), ["item1", "item2", "item3", "item4"]);
    }
}

#[tokio::test]
async fn a_gap_in_the_deltas_is_made_good() {
    let mut scene = Scene::new(80, 24);
    scene.stream("item1\n\nitem3\n\nmore\n\n");
    scene.respond("item1\n\nitem2\n\nitem3\n\nmore\n\nitem4");
    assert!(scene.screen().contains("was missed"));
    assert_eq!(scene.items(), ["item1", "item3", "item2", "item3", "item4"]);
}

#[tokio::test]
async fn typing_cannot_answer_a_prompt() {
    let mut scene = Scene::new(80, 24);
    scene.approval();
    assert_eq!(scene.app.signals, "\x07");
    scene.press(KeyCode::Char('s'));
    scene.app.asking.as_mut().unwrap().end_guard();
    scene.press(KeyCode::Char('a'));
    assert_eq!(scene.app.composer.text(), "sa");

    scene.press(KeyCode::Tab);
    assert!(scene.app.asking.as_ref().unwrap().focus == Focus::Keys);
    scene.app.asking.as_mut().unwrap().end_guard();
    scene.press(KeyCode::Char('y'));
    assert!(scene.app.asking.is_none());
    assert_eq!(scene.app.composer.text(), "sa");
    scene.approval();
    assert!(scene.app.asking.is_none(), "a state that was on its way asks again");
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
