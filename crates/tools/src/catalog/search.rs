//! The `tool_search` tool.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use rutter_core::text::{clip, one_line};
use rutter_core::{Output, Recovery, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::inventory::label;
use super::ranking::{Entry, rank};
use super::{Catalog, Shelf};
use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};

const DEFAULT_LIMIT: usize = 8;
const MAX_LIMIT: usize = 32;
const MAX_QUERY_BYTES: usize = 4_096;
const MAX_FAILURE_CHARS: usize = 300;

const DESCRIPTION: &str = "Find more tools by keywords or name. Those found are callable from your next step \
    until your turn ends; in a later turn, search again.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    query: String,
    /// Default 8
    limit: Option<usize>,
}

pub fn search_tool(catalog: Catalog) -> Arc<dyn Tool> {
    Arc::new(SearchTool { spec: spec_of::<Arguments>("tool_search", DESCRIPTION), catalog })
}

struct SearchTool {
    spec: ToolSpec,
    catalog: Catalog,
}

impl Tool for SearchTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { query, limit } = parse_arguments(arguments)?;
        let refusal = if context.is_nested() {
            "a script cannot search for tools; call tool_search first, and run the script in a later step"
                .into()
        } else if query.len() > MAX_QUERY_BYTES {
            format!("the query is over {MAX_QUERY_BYTES} bytes; give a few keywords")
        } else if limit == Some(0) {
            "limit must be 1 or more".into()
        } else {
            let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
            return Ok(Box::new(Search { catalog: self.catalog.clone(), query, limit }));
        };
        Err(ToolError::Failed(refusal))
    }
}

struct Search {
    catalog: Catalog,
    query: String,
    limit: usize,
}

#[async_trait]
impl Call for Search {
    fn reach(&self) -> Reach {
        Reach::Nothing
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Repeatable)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let shelves: Vec<_> = self.holders().unwrap_or_else(|| self.catalog.0.iter().collect());
        let starting = join_all(shelves.iter().map(|shelf| shelf.ready()));
        let Some(readiness) = context.cancel.run_until_cancelled(starting).await else {
            return Err(ToolError::Failed("the search was cancelled".into()));
        };
        let mut output = self.answer(context.room);
        for (shelf, ready) in shelves.iter().zip(readiness) {
            if let Err(cause) = ready {
                let cause = one_line(&cause, MAX_FAILURE_CHARS);
                output.text += &format!("\n{} is unavailable: {cause}", label(shelf.category()));
            }
        }
        Ok(output.into())
    }
}

impl Search {
    /// If the query is only full names of known tools, their shelves. No other is worth a wait.
    fn holders(&self) -> Option<Vec<&Arc<dyn Shelf>>> {
        let query = self.query.to_lowercase();
        let names = query.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
        let mut missing: HashSet<_> = names.collect();
        let mut holders = Vec::new();
        for shelf in &self.catalog.0 {
            let before = missing.len();
            for tool in shelf.tools() {
                missing.remove(tool.spec().name.to_lowercase().as_str());
            }
            holders.extend((missing.len() < before).then_some(shelf));
        }
        (missing.is_empty() && !holders.is_empty()).then_some(holders)
    }

    /// The definitions that one search adds to the context take no more `room` than any other result.
    fn answer(&self, room: usize) -> Output {
        let stock: Vec<_> = self.catalog.0.iter().map(|shelf| (shelf.category(), shelf.tools())).collect();
        let entries = stock
            .iter()
            .flat_map(|(category, tools)| tools.iter().map(|tool| Entry { category, spec: tool.spec() }));
        let matches = rank(&self.query, &entries.collect::<Vec<_>>());
        if matches.is_empty() {
            return Output::ok(format!(
                "No tool matches. Try other words, or a name from:\n{}",
                self.catalog.categories()
            ));
        }

        let (mut found, mut crowded_out, mut too_large) = (Vec::new(), Vec::new(), Vec::new());
        let mut left = room;
        for spec in matches.iter().take(self.limit) {
            match fitted(spec, room) {
                Some(spec) if size(&spec) <= left => {
                    left -= size(&spec);
                    found.push(spec);
                }
                Some(_) => crowded_out.push(spec.name.as_str()),
                None => too_large.push(spec.name.as_str()),
            }
        }
        let groups = [
            ("Callable from your next step", found.iter().map(|spec| spec.name.as_str()).collect()),
            ("Not loaded, to save room (search for one by name)", crowded_out),
            ("Too large for this model's context", too_large),
        ];
        let groups = groups.iter().filter(|(_, names)| !names.is_empty());
        let mut lines: Vec<_> =
            groups.map(|(state, names)| format!("{state}: {}", names.join(", "))).collect();
        if matches.len() > self.limit {
            lines
                .push(format!("Further matches: {}. Other words may find them.", matches.len() - self.limit));
        }
        Output { found, ..Output::ok(lines.join("\n")) }
    }
}

fn size(spec: &ToolSpec) -> usize {
    json!(spec).to_string().len()
}

/// The spec within `room` bytes, with as much of its prose as fits. What its schema accepts is unchanged.
fn fitted(spec: &ToolSpec, room: usize) -> Option<ToolSpec> {
    let mut spec = spec.clone();
    if size(&spec) > room {
        spec.description = clip(&spec.description, room / 4).into_owned();
    }
    if size(&spec) > room {
        drop_prose(&mut spec.parameters);
    }
    (size(&spec) <= room).then_some(spec)
}

fn drop_prose(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            // A property that is called `description` has a schema for its value, and so stays.
            fields.retain(|name, value| {
                !(matches!(name.as_str(), "description" | "title") && value.is_string())
            });
            let schemas =
                fields.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "const" | "enum" | "default"));
            schemas.for_each(|(_, inner)| drop_prose(inner));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_prose),
        _ => {}
    }
}
