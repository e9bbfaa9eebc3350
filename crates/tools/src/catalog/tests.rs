use rutter_core::{CallStatus, Output, Recovery, ToolSpec};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::*;
use crate::testing::Bench;
use crate::{Call, Context, ToolError};

struct Listed(ToolSpec);

impl Tool for Listed {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn bind(&self, _: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        Err(ToolError::Pending)
    }
}

fn tool(name: &str, description: &str) -> Arc<dyn Tool> {
    let parameters = json!({ "type": "object" });
    Arc::new(Listed(ToolSpec { name: name.into(), description: description.into(), parameters }))
}

fn shelf(category: &str, tools: Vec<Arc<dyn Tool>>) -> Arc<dyn Shelf> {
    Arc::new(FixedShelf { category: category.into(), tools })
}

fn catalog() -> Catalog {
    let reports = (0..200).map(|n| tool(&format!("mcp__depot__report_{n}"), "Lists the stock of an order."));
    let office = [
        ("listIssues", "Shows tickets on GitHub."),
        ("create_entry", "Adds to the ledger, unlike list."),
        ("list", "Everything."),
        ("cancel", "Stops shipping an order."),
        ("weather", "查询城市的天气预报"),
    ];
    let office = office.map(|(name, description)| tool(&format!("mcp__office__{name}"), description));
    Catalog(vec![
        shelf("built-in", vec![tool("WebFetch", "Gets a page."), tool("History", "Searches the past.")]),
        shelf("depot", reports.collect()),
        shelf("office", office.into()),
    ])
}

async fn search(catalog: Catalog, arguments: Value) -> Output {
    Bench::new().call(search_tool(catalog).as_ref(), arguments).await
}

/// Has its tools only once it has been waited for. With no outcome it never starts.
struct Slow {
    outcome: Option<Result<(), String>>,
    started: OnceCell<()>,
}

fn slow(outcome: Option<Result<(), String>>) -> Arc<dyn Shelf> {
    Arc::new(Slow { outcome, started: OnceCell::new() })
}

#[async_trait]
impl Shelf for Slow {
    fn category(&self) -> &str {
        "slow"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.started.get().map(|()| tool("late", "")).into_iter().collect()
    }

    async fn ready(&self) -> Result<(), String> {
        let Some(outcome) = self.outcome.clone() else { return std::future::pending().await };
        outcome.map(|()| self.started.set(()).unwrap())
    }
}

#[tokio::test]
async fn the_best_match_comes_first() {
    for (query, best) in [
        ("fetching from the web", "WebFetch"),
        ("webfetch", "WebFetch"),
        ("list an issue", "listIssues"),
        ("github", "listIssues"),
        ("created entries", "create_entry"),
        ("list", "__list"),
        ("ship order", "cancel"),
        ("明天天气怎么样", "weather"),
        ("stock order report_17", "report_17"),
        ("office", "listIssues"),
    ] {
        let found = search(catalog(), json!({ "query": query })).await.found;
        assert!(found[0].name.ends_with(best), "{query}: {}", found[0].name);
    }
    let named = search(catalog(), json!({ "query": "mcp__depot__report_17, mcp__office__list" })).await;
    assert_eq!(named.text, "Callable from your next step: mcp__depot__report_17, mcp__office__list");
}

#[tokio::test]
async fn a_search_is_bounded_and_a_miss_shows_what_there_is() {
    for (limit, count) in [(Value::Null, 8), (json!(2), 2), (json!(1_000), 32)] {
        assert_eq!(search(catalog(), json!({ "query": "stock", "limit": limit })).await.found.len(), count);
    }
    for query in ["zebra", "", "the"] {
        let miss = search(catalog(), json!({ "query": query })).await;
        assert!(miss.found.is_empty() && miss.text.contains("- depot (200 tools)"), "{miss:?}");
    }
    for bad in [json!({ "query": "a", "limit": 0 }), json!({ "query": "a".repeat(5_000) })] {
        assert_eq!(search(catalog(), bad).await.status, CallStatus::Error);
    }
}

#[tokio::test]
async fn a_search_waits_for_shelves_and_names_those_that_failed() {
    let shelves = vec![slow(Some(Ok(()))), slow(Some(Err("no\n\x1b[2Jluck ".repeat(500))))];
    let output = search(Catalog(shelves), json!({ "query": "late" })).await;
    assert_eq!(output.found.len(), 1);
    assert!(output.text.contains("slow is unavailable: no") && output.text.len() < 500, "{output:?}");
    assert!(!output.text.contains('\x1b'));

    let mut bench = Bench::new();
    let tool = search_tool(Catalog(vec![slow(None)]));
    let call = bench.call(tool.as_ref(), json!({ "query": "late" }));
    let (cancelled, ()) = tokio::join!(biased; call, async { bench.context.cancel.cancel() });
    assert_eq!(cancelled.text, "Error: the search was cancelled");
    assert_eq!(*bench.session.dispatches.lock(), [Recovery::Repeatable]);
    bench.context.nested = None;
    assert!(bench.call(tool.as_ref(), json!({ "query": "late" })).await.text.contains("a script cannot"));
}

#[tokio::test]
async fn definitions_fit_the_room() {
    let with = |name: &str, property: Value| -> Arc<dyn Tool> {
        let parameters = json!({ "type": "object", "properties": { "description": property } });
        Arc::new(Listed(ToolSpec { name: name.into(), description: "Wordy. ".repeat(900), parameters }))
    };
    let mut tools = vec![with("vast", json!({ "enum": (0..900).collect::<Vec<_>>() }))];
    let wordy = json!({ "type": "string", "description": "Long. ".repeat(900) });
    tools.extend((0..7).map(|n| with(&format!("t{n}"), wordy.clone())));
    let mut bench = Bench::new();
    bench.context.room = 2_000;
    let tool = search_tool(Catalog(vec![shelf("big", tools)]));
    let output = bench.call(tool.as_ref(), json!({ "query": "wordy" })).await;
    assert!(json!(output.found).to_string().len() < 2_010);
    assert_eq!(output.found[0].parameters["properties"], json!({ "description": { "type": "string" } }));
    assert!(output.text.ends_with("t5, t6\nToo large for this model's context: vast"), "{}", output.text);
}

#[test]
fn the_inventory_gives_names_then_counts_then_categories_alone() {
    let mut catalog = catalog();
    catalog.0.push(slow(None));
    let expected = [
        "- built-in: History, WebFetch",
        "- depot (200 tools)",
        "- office: cancel, create_entry, list, listIssues, weather",
        "- slow",
    ];
    assert_eq!(catalog.inventory().lines().skip(1).collect::<Vec<_>>(), expected);
    assert_eq!(Catalog::default().inventory(), "");

    let unruly = |_| shelf(&"a\n\x1b".repeat(900), vec![tool(&"b\n".repeat(900), "")]);
    let inventory = Catalog((0..500).map(unruly).collect()).inventory();
    assert!(inventory.lines().count() == 66 && inventory.len() < 10_000 && !inventory.contains('\x1b'));
}

#[tokio::test]
async fn exact_names_wait_for_no_other_shelf() {
    let mut catalog = catalog();
    catalog.0.push(slow(None));
    let found = search(catalog, json!({ "query": "history, mcp__office__list" })).await.found;
    assert!(found.iter().any(|spec| spec.name == "History"));
}
