use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use rutter_core::{CallStatus, Output};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::testing::Bench;
use crate::{Halted, Nested};

/// Tools that only answer. The real dispatcher is under a script in the end-to-end tests.
#[derive(Default)]
struct Echoes {
    started: Mutex<Vec<String>>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
    cancel: CancellationToken,
}

#[async_trait]
impl Nested for Echoes {
    fn callable(&self) -> Vec<String> {
        ["Echo", "Fail", "Halt", "Cancel", "exec", "tool_search"].map(String::from).into()
    }

    async fn call(&self, name: String, arguments: String) -> Result<Done, Halted> {
        self.started.lock().push(arguments.clone());
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        let data: Value = serde_json::from_str(&arguments).unwrap();
        tokio::time::sleep(Duration::from_millis(data["ms"].as_u64().unwrap_or(0))).await;
        self.in_flight.fetch_sub(1, SeqCst);
        match name.as_str() {
            "Fail" => return Ok(Output::error("it broke").into()),
            "Halt" => return Err(Halted("the disk is full".into())),
            "Cancel" => self.cancel.cancel(),
            _ => {}
        }
        Ok(Done { data: Some(data), ..Output::ok("echoed").into() })
    }
}

async fn attempt(code: &str, time_limit: Duration) -> (Result<Output, ToolError>, Arc<Echoes>) {
    let (mut bench, echoes) = (Bench::new(), Arc::new(Echoes::default()));
    bench.context.nested = Some(echoes.clone());
    bench.context.cancel = echoes.cancel.clone();
    let tool = Exec { spec: exec_tool().spec().clone(), time_limit };
    let done = bench.dispatch(&tool, json!({"code": code})).await;
    assert_eq!(echoes.in_flight.load(SeqCst), 0, "{code}");
    (done.map(|done| done.output), echoes)
}

async fn value(code: &str) -> String {
    let output = attempt(code, MAX_RUNNING_TIME).await.0.unwrap();
    assert_eq!(output.status, CallStatus::Ok);
    output.text
}

async fn failure(code: &str) -> String {
    attempt(code, MAX_RUNNING_TIME).await.0.expect_err(code).to_string()
}

#[test]
fn the_spec_is_small() {
    assert!(serde_json::to_string(exec_tool().spec()).unwrap().len() < 900);
}

#[tokio::test]
async fn a_string_is_returned_as_it_is_and_all_else_as_json() {
    for (code, expected) in [
        ("return 'a \"b\"' // no newline", "a \"b\""),
        (
            "return {a: [1, null], b: new Set([2n]), c: new Map([['k', 1]])}",
            r#"{"a":[1,null],"b":["2"],"c":{"k":1}}"#,
        ),
        ("return (await tools.Echo({text: '汉\\0😀'})).text", "汉\0😀"),
        ("return Object.keys(tools).join()", "Echo,Fail,Halt,Cancel"),
        ("console.log('n', {a: 1})", "(the script returned nothing)\n[console]\nn {\"a\":1}"),
        ("try { await tools.Fail() } catch (error) { return error.message }", "Fail: it broke"),
        ("tools.Fail(); return 1", "1\n[console]\n[A failure was never awaited: Error: Fail: it broke]"),
    ] {
        assert_eq!(value(code).await, expected);
    }
    assert!(value("return '😀'.slice(0, 1)").await.starts_with('\u{fffd}'));
    let flood = value("for (let n = 0; n < 1e5; n++) console.log(n); return 1").await;
    assert!(flood.len() < MAX_CONSOLE_BYTES + 100 && flood.ends_with("cut at 16 KiB.]"));
}

#[tokio::test]
async fn a_failure_starts_with_its_kind_and_line() {
    for (code, expected) in [
        ("\nreturn ((;", "parse_error: line 2: SyntaxError"),
        ("if (true) {", "parse_error: line 1:"),
        ("} tools.Echo(); function other() {", "parse_error: a }"),
        ("1;\n\nnull.field", "execution_error: line 3: TypeError"),
        ("throw {code: 7}", "execution_error: {\"code\":7}"),
        ("await new Promise(() => {})", "execution_error: it awaits a promise"),
        ("return [tools.Echo()]", "execution_error: TypeError: a promise has no value"),
        ("await import('fs')", "execution_error:"),
        ("\nawait tools.exec({})", "unknown_tool: line 2: exec cannot be called here"),
        ("await tools.Echo();\nawait tools.Fail()", "tool_failure: line 2: Fail: it broke"),
        ("JSON.parse('['.repeat(1e6))", "limit_exceeded: the script needs over 2 MiB of stack"),
        ("return 'x'.repeat(2 ** 20 + 1)", "limit_exceeded: the result"),
        (&" ".repeat(MAX_SOURCE_BYTES + 1), "limit_exceeded: the code"),
    ] {
        let text = failure(code).await;
        assert!(text.starts_with(expected), "{text}");
    }
    let text = failure("console.log('here'); await tools.Echo({n: 1}); throw 1").await;
    assert!(text.ends_with("not undone (1):\nEcho {\"n\":1}\n[console]\nhere"), "{text}");
}

#[tokio::test]
async fn no_limit_can_be_caught() {
    for (body, expected) in [
        ("const all = []; for (;;) all.push(new Array(1e5).fill(1))", "memory"),
        ("globalThis.list = null; for (;;) list = {list}", "memory"),
        ("new ArrayBuffer(1e8)", "memory"),
        ("(function down() { down(); })()", "stack"),
        ("const down = () => [1].map(down); down()", "stack"),
        ("for (;;) tools.Echo()", "1000 calls"),
    ] {
        for code in [
            format!("try {{ {body} }} catch {{}} await tools.Echo({{after: 1}})"),
            format!("for (;;) try {{ new Promise(() => {{ {body} }}) }} catch {{}}"),
        ] {
            let (ended, echoes) = attempt(&code, MAX_RUNNING_TIME).await;
            let text = ended.expect_err(&code).to_string();
            assert!(text.starts_with("limit_exceeded") && text.contains(expected), "{code}: {text}");
            assert!(!echoes.started.lock().iter().any(|call| call.contains("after")), "{code}");
        }
    }
}

const SPINS: [&str; 5] = [
    "for (;;) try { for (;;) {} } catch {}",
    "for (;;) await null",
    "for (;;) try { new Promise(() => { for (;;) {} }) } catch {}",
    "const again = () => Promise.resolve().then(again).catch(again); again()",
    "/(a+)+$/.test('a'.repeat(64) + '!')",
];

#[tokio::test]
async fn computing_counts_as_time_and_waiting_does_not() {
    for code in SPINS {
        let text = attempt(code, Duration::from_millis(50)).await.0.expect_err(code).to_string();
        assert!(text.starts_with("limit_exceeded: the script computed"), "{text}");
    }
    let waited = attempt("await tools.Echo({ms: 3100}); return 1", Duration::from_secs(3)).await;
    assert_eq!(waited.0.unwrap().text, "1");
}

#[tokio::test]
async fn a_stopped_script_gives_up_its_thread() {
    for code in SPINS {
        // Only the reports outlive this block. They end when the thread does.
        let mut reports = {
            let mut engine = engine::start(format!("console.log(); {code}"), Vec::new()).unwrap();
            engine.reports.recv().await;
            engine.reports
        };
        let ended = async { while reports.recv().await.is_some() {} };
        tokio::time::timeout(Duration::from_secs(60), ended).await.expect(code);
    }
}

#[tokio::test]
async fn calls_start_in_order_eight_at_a_time_and_drain() {
    let calls = "for (let n = 0; n < 1000; n++) tools.Echo({n, ms: n < 8 ? 200 : 0});";
    let expected = |n| format!("{{\"n\":{n},\"ms\":{}}}", if n < 8 { 200 } else { 0 });
    for (ending, succeeds) in [("return 1", true), ("throw 1", false)] {
        let (ended, echoes) = attempt(&format!("{calls} {ending}"), MAX_RUNNING_TIME).await;
        assert_eq!(ended.is_ok(), succeeds);
        assert_eq!(*echoes.started.lock(), (0..1000).map(expected).collect::<Vec<_>>());
        assert!((2..=MAX_CALLS_IN_FLIGHT).contains(&echoes.most_in_flight.load(SeqCst)));
    }
}

#[tokio::test]
async fn neither_a_cancel_nor_a_storage_failure_can_be_caught() {
    let code =
        |tool| format!("tools.Echo({{ms: 50}}); try {{ await tools.{tool}() }} finally {{ tools.Echo() }}");
    let (ended, echoes) = attempt(&code("Halt"), MAX_RUNNING_TIME).await;
    assert!(matches!(ended, Err(ToolError::Halted(_))));
    assert_eq!(echoes.started.lock().len(), 2);
    let (ended, echoes) = attempt(&code("Cancel"), MAX_RUNNING_TIME).await;
    assert!(ended.unwrap_err().to_string().starts_with("cancelled"));
    assert_eq!(echoes.started.lock().len(), 2);
    assert!(failure("tools.Cancel(); for (;;) {}").await.starts_with("cancelled"));
}

#[tokio::test]
async fn changed_globals_do_not_reach_the_bridge_or_the_next_cell() {
    let code = "JSON.stringify = JSON.parse = WeakMap.prototype.get = Map.prototype.set = Promise = null;
        tools.Echo = null; globalThis.left = 1; return await tools.Echo({n: 1})";
    assert_eq!(value(code).await, "{\"n\":1}");
    assert_eq!(value("return typeof left").await, "undefined");
}
