use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::Question;
use rutter_tools::Halted;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::lines::{Awaited, UNREADABLE};
use crate::listing::alias;
use crate::results::is_repeated;
use crate::{Listing, Nobody, Person, elicit};

#[test]
fn odd_names_get_distinct_portable_aliases() {
    assert_eq!(alias("shop", "get-order_1"), "mcp__shop__get-order_1");
    let long = "x".repeat(80);
    let names =
        ["a.b", "a/b", "a_b", "退款", "订单", &long, &format!("{long}y")].map(|name| alias("shop", name));
    assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
    assert!(names.iter().all(|name| name.len() <= 64 && name.is_ascii() && !name.contains(['.', '/'])));
}

#[test]
fn a_schema_is_shown_plain_and_checked_as_written() {
    let either =
        ["id", "name"].map(|key| json!({"properties": {key: {"type": "string"}}, "required": [key]}));
    let tools = [
        json!({"name": "pick", "inputSchema": {"oneOf": either}}),
        json!({"name": "huge", "inputSchema": {"description": "x".repeat(70_000)}}),
        json!({"name": "ring", "inputSchema": {"$ref": "#"}}),
    ];
    let listing = Listing::of("shop", &tools, false);
    assert_eq!((listing.tools.len(), listing.left_out), (2, 1));
    let (pick, text) = (&listing.tools[0], json!({"type": "string"}));
    assert_eq!(pick.spec.parameters, json!({"type": "object", "properties": {"id": text, "name": text}}));
    assert!(pick.check(&json!({"id": "1"})).is_ok());
    assert!(pick.check(&json!({"id": "1", "name": "n"})).is_err());
    assert!(listing.tools[1].check(&json!({})).is_ok());
}

struct Typist(Mutex<Vec<&'static str>>);

#[async_trait]
impl Person for Typist {
    fn party(&self) -> Option<usize> {
        Some(0)
    }

    fn show(&self, _: String) {}

    async fn ask(&self, _: Question, _: &CancellationToken) -> Result<Option<String>, Halted> {
        Ok(Some(self.0.lock().remove(0).into()))
    }
}

#[tokio::test]
async fn a_form_is_filled_field_by_field_or_declined() {
    let fields = json!({"age": {"type": "integer"}, "sure": {"type": "boolean"}, "size": {"default": "M"}});
    let form = json!({"message": "Who?", "requestedSchema": {"properties": fields, "required": ["age"]}});
    let (typist, cancel) = (Typist(vec!["old", "7", "Yes", "Skip"].into()), CancellationToken::new());
    let filled = elicit::fill("shop", &form, &typist, &cancel).await.unwrap();
    assert_eq!(filled["content"], json!({"age": 7, "sure": true, "size": "M"}));
    assert_eq!(elicit::fill("shop", &form, &Nobody, &cancel).await.unwrap(), elicit::declined());
}

#[test]
fn a_flawed_answer_is_mended_or_fails_its_call() {
    let read = |line: &str| {
        let awaited = Awaited::default();
        for id in [1, 2] {
            let ping = json!({"jsonrpc": "2.0", "id": id, "method": "ping"});
            awaited.sent(&serde_json::from_value(ping).unwrap());
        }
        json!(awaited.read(line))
    };
    let flawed = r#"{"jsonrpc":"2.0","id":2,"result":{"content":[],"structuredContent":
        {"a":"\ud83d \ud83d\ude00 \\ud83d \"NaN","b":[NaN,-Infinity]}}}"#;
    for noise in ["", "working {1}... "] {
        let data = json!({"a": "\u{fffd} 😀 \\ud83d \"NaN", "b": [null, null]});
        assert_eq!(read(&format!("{noise}{flawed}"))[0]["result"]["structuredContent"], data);
    }
    let failed = read(r#"{"jsonrpc":"2.0","result":{"id":1,"a":oops},"id":2}"#);
    assert_eq!((&failed[0]["id"], &failed[0]["error"]["code"]), (&json!(2), &json!(UNREADABLE)));
    assert!(failed[0]["error"]["message"].as_str().unwrap().contains("expected value"));
    assert_eq!(read(r#"{"jsonrpc":"2.0","result":{"a":"cut"#).as_array().unwrap().len(), 2);
    for log in ["ready", r#"{"error":"x"}"#, r#"got {"jsonrpc":"2.0","id":1,"method":"ping"}"#] {
        assert_eq!(read(log), json!([]), "{log}");
    }
}

#[test]
fn structured_content_is_left_out_only_if_the_text_repeats_it() {
    assert!(!is_repeated(&json!({"answer": 42}), &["done".into()]));
    assert!(is_repeated(&json!({"answer": 42}), &["{ \"answer\": 42 }".into()]));
    assert!(is_repeated(&json!({"result": ["a", 1]}), &["a".into(), "1".into()]));
}
