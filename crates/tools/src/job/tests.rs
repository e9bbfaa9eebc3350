use rutter_core::CallStatus;
use serde_json::json;

use super::*;
use crate::bash::tests::Shell;

const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.01; done";

struct Desk {
    shell: Shell,
    tool: Arc<dyn Tool>,
}

impl Desk {
    /// With `command` as job c1.
    async fn with(command: &str, kind: &str) -> Self {
        let shell = Shell::new();
        let started = shell.call(json!({ "command": command, kind: true })).await;
        assert!(started.text.contains("Job c1 is running"), "{started:?}");
        Self { tool: job_tool(shell.sandbox.clone()), shell }
    }

    async fn call(&self, arguments: Value) -> String {
        self.shell.bench.call(&*self.tool, arguments).await.text
    }

    async fn act(&self, action: &str) -> String {
        self.call(json!({ "action": action, "id": "c1" })).await
    }

    async fn input(&self, text: &str) -> String {
        self.call(json!({ "action": "input", "id": "c1", "text": text })).await
    }
}

#[tokio::test]
async fn a_job_that_is_waited_for_gives_its_news_once_and_wakes_nobody() {
    let desk = Desk::with(&format!("{AWAIT_GO}; echo late; exit 3"), "background").await;
    assert!(desk.act("list").await.starts_with("Job c1 (`until [ -e go ]"));
    let early = desk.call(json!({ "action": "wait", "id": "c1", "timeout_ms": 1 })).await;
    assert_eq!(early, "(no output)\n[Job c1 is running]");
    let go = async { desk.shell.bench.put("go", "") };
    let (waited, woken, _) = tokio::join!(desk.act("wait"), desk.shell.sandbox.next_ended_job(), go);
    assert_eq!((waited.as_str(), woken), ("late\n[Job c1 has ended: exit code 3]", None));
    assert_eq!(desk.act("read").await, "(no output)\n[Job c1 has ended: exit code 3]");
    assert!(desk.shell.bench.session.dispatches.lock()[1..].iter().all(|it| *it == Recovery::Repeatable));
}

#[tokio::test]
async fn a_job_that_ends_by_itself_is_reported_once_with_the_end_of_its_output() {
    let desk = Desk::with(&format!("{AWAIT_GO}; seq 900000"), "background").await;
    desk.shell.bench.put("go", "");
    let news = desk.shell.sandbox.next_ended_job().await.unwrap();
    assert!(news.contains("exit code 0") && news.contains("c1.log") && news.ends_with("\n900000"), "{news}");
    assert!(news.len() < 3000);
    assert_eq!(desk.shell.sandbox.next_ended_job().await, None);
}

#[tokio::test]
async fn a_stopped_job_wakes_nobody() {
    let desk = Desk::with("sleep 600", "background").await;
    assert!(desk.input("x").await.contains("no terminal"));
    assert_eq!(desk.act("stop").await, "(no output)\n[Job c1 has ended: stopped]");
    assert_eq!(desk.shell.sandbox.next_ended_job().await, None);

    let desk = Desk::with("sleep 600", "background").await;
    desk.shell.sandbox.shutdown().await;
    assert_eq!(desk.shell.sandbox.next_ended_job().await, None);
    assert_eq!(desk.shell.sandbox.jobs()[0].exit.as_deref(), Some("stopped"));
}

#[tokio::test]
async fn a_terminal_takes_input_in_the_order_of_binding() {
    let desk = Desk::with("while read -r -p '> ' line </dev/tty; do echo $line >>typed; done", "tty").await;
    let context = &desk.shell.bench.context;
    let bind =
        |text| desk.tool.bind(json!({ "action": "input", "id": "c1", "text": text }), context).unwrap();
    let run = async |mut call: Box<dyn Call>| {
        assert_eq!(call.prepare(context).await.unwrap(), Recovery::Unknown);
        let dispatched = Dispatched::commit(context, Recovery::Unknown, None).await.unwrap();
        call.run(context, dispatched).await.unwrap().output.text
    };
    let [one, two, end] = ["one\n", "two\n", "\u{4}"].map(bind);
    tokio::join!(run(end), run(two), run(one));
    assert!(desk.act("wait").await.contains("exit code 0"));
    assert_eq!(desk.shell.bench.get("typed"), b"one\ntwo\n");
    assert!(desk.input("x").await.contains("nothing was typed"));
}

#[tokio::test]
async fn control_c_interrupts_and_input_that_nobody_reads_stalls_nothing() {
    let desk = Desk::with("sleep 600", "tty").await;
    let text = desk.input("\u{3}").await + &desk.act("wait").await;
    assert!(text.contains("killed by SIGINT"), "{text}");

    let desk = Desk::with("sleep 600", "tty").await;
    desk.input(&"line\n".repeat(13_000)).await;
    assert!(desk.act("stop").await.ends_with("has ended: stopped]"));
}

#[tokio::test]
async fn jobs_are_bounded() {
    let mut shell = Shell::new();
    for number in 1..=16 {
        shell.bench.context.call = CallId::nth(number);
        shell.call(json!({ "command": "sleep 600 &" })).await;
    }
    shell.bench.context.call = CallId::nth(17);
    let refused = shell.call(json!({ "command": "sleep 600", "background": true })).await;
    assert!(refused.status == CallStatus::Error && refused.text.contains("16 jobs"), "{refused:?}");
    assert!(shell.call(json!({ "command": "sleep 600 &" })).await.text.contains("was stopped"));
    assert_eq!(shell.sandbox.jobs().len(), 16);
}

#[tokio::test]
async fn bad_arguments_name_their_cause() {
    let shell = Shell::new();
    let desk = Desk { tool: job_tool(shell.sandbox.clone()), shell };
    assert_eq!(desk.act("list").await, "(no jobs)");
    assert!(desk.act("wait").await.contains("no job c1"));
    assert!(desk.act("input").await.contains("needs a text"));
    assert!(desk.call(json!({ "action": "read" })).await.contains("id"));
    assert!(serde_json::to_string(desk.tool.spec()).unwrap().len() < 800);
}
