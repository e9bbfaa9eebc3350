use rutter_core::{CallId, Digest, Event, Message, Question, Seen, Versioned};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::testing::Bench;
use crate::{Halted, SessionAccess};

/// A session that has nothing but a past, in short pages.
struct Log(Vec<Event>);

#[async_trait]
impl SessionAccess for Log {
    async fn events(&self, after: Seq) -> Result<Vec<Event>, ToolError> {
        Ok(self.0.iter().filter(|event| event.seq > after).take(4).cloned().collect())
    }

    fn graph(&self) -> rutter_core::Graph {
        Default::default()
    }

    fn unapplied_work(&self, _: &[rutter_core::TaskId]) -> Vec<rutter_core::Work> {
        Vec::new()
    }

    fn direct(&self, _: rutter_core::Order) -> Result<(), ToolError> {
        Ok(())
    }

    async fn commit_dispatch(
        &self,
        _: &CallId,
        _: Recovery,
        _: Option<rutter_core::Digest>,
    ) -> Result<(), Halted> {
        Ok(())
    }

    fn seen(&self, _: &str) -> Option<Seen> {
        unreachable!()
    }

    async fn keep(&self, _: Vec<u8>) -> Result<Digest, Halted> {
        unreachable!()
    }

    fn show(&self, _: &CallId, _: String) {
        unreachable!()
    }

    fn state(&self, _: &str) -> Versioned {
        unreachable!()
    }

    fn swap_state(&self, _: &str, _: u64, _: Value) -> Result<Result<(), Versioned>, Halted> {
        unreachable!()
    }

    async fn ask(&self, _: &CallId, _: Question, _: &CancellationToken) -> Result<Option<String>, Halted> {
        unreachable!()
    }
}

fn bench(facts: impl IntoIterator<Item = Fact>) -> Bench {
    let mut bench = Bench::new();
    bench.context.room = 1000;
    let event = |(fact, seq)| Event { seq, at: Default::default(), input: None, fact };
    bench.context.session = Arc::new(Log(facts.into_iter().zip(1..).map(event).collect()));
    bench
}

fn said(text: String) -> Fact {
    Fact::UserMessage(Message { text, ..Message::default() })
}

/// The number after the last `=`, if the result says to continue.
fn next(text: &str) -> Option<u64> {
    text.strip_suffix(".]")?.rsplit_once('=')?.1.parse().ok()
}

#[tokio::test]
async fn the_pages_of_a_cut_result_add_up_to_all_of_it() {
    let whole = "汉字 and more\n".repeat(300) + &"长".repeat(2000);
    let (call, output) = (CallId::nth(7), Output::ok("cut"));
    let bench = bench([Fact::FunctionResponse {
        call,
        output,
        seen: None,
        snapshot: None,
        whole: Some(whole.clone()),
    }]);
    let (mut read, mut offset) = (String::new(), Some(0));
    while offset.is_some() {
        let text = bench.call(&*history_tool(), json!({"call": "c7", "offset": offset})).await.text;
        assert!(text.len() <= 1000);
        read += text.split("\n[Bytes").next().unwrap();
        offset = next(&text);
    }
    assert_eq!(read, whole);
    for (arguments, cause) in [
        (json!({"call": "c8"}), "no result of call c8"),
        (json!({"event": 2}), "no text in event 2"),
        (json!({"event": 1, "offset": 99999}), "past the end"),
        (json!({}), "exactly one"),
    ] {
        assert!(bench.call(&*history_tool(), arguments).await.text.contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn a_search_finds_each_event_once_in_any_case_and_never_itself() {
    let arguments = "école 账单 (v".into();
    let own = Fact::FunctionCall { call: CallId::nth(1), name: NAME.into(), parent: None, arguments };
    let messages = (1..=30).map(|n| said(format!("{}迁移账单模块 ÉCOLE (v{n})", "前".repeat(200))));
    let bench = bench(messages.chain([said("école".into()), own]));
    let (mut hits, mut after) = (0, Some(0));
    while after.is_some() {
        let text = bench.call(&*history_tool(), json!({"query": "école 账单 (v", "after": after})).await.text;
        assert!(text.len() <= 1000 && text.starts_with(&format!("event {}, user", hits + 1)), "{text}");
        hits += text.matches("event ").count();
        after = next(&text);
    }
    assert_eq!(hits, 30);
    assert_eq!(bench.call(&*history_tool(), json!({"event": 31})).await.text, "école");
    bench.context.cancel.cancel();
    assert!(bench.call(&*history_tool(), json!({"query": "x"})).await.text.contains("cancelled"));
}

#[tokio::test]
async fn a_cut_command_points_to_its_file() {
    let output = Output::ok("1\n[9 bytes left out. Read the output in /spool/c1]\n7");
    let bench = bench([Fact::FunctionResponse {
        call: CallId::nth(1),
        output,
        seen: None,
        snapshot: None,
        whole: None,
    }]);
    let text = bench.call(&*history_tool(), json!({"call": "c1"})).await.text;
    assert!(text.ends_with("left out. Read them in /spool/c1]"), "{text}");
}
