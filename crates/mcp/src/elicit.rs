//! A server's form, put to a person field by field.

use async_trait::async_trait;
use rutter_core::Question;
use rutter_core::text::one_line;
use rutter_tools::Halted;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::listing::{list, text};

const MAX_FIELDS: usize = 32;
const MAX_CHOICES: usize = 32;
const MAX_TRIES: usize = 3;
const SKIP: &str = "Skip";
const DECLINE: &str = "Decline";

/// Whoever a request is made for.
#[async_trait]
pub trait Person: Send + Sync {
    /// Tells one session from another. `None`: there is nobody to tell anything.
    fn party(&self) -> Option<usize>;
    fn show(&self, progress: String);
    async fn ask(&self, question: Question, cancel: &CancellationToken) -> Result<Option<String>, Halted>;
}

pub struct Nobody;

#[async_trait]
impl Person for Nobody {
    fn party(&self) -> Option<usize> {
        None
    }

    fn show(&self, _: String) {}

    async fn ask(&self, _: Question, _: &CancellationToken) -> Result<Option<String>, Halted> {
        Ok(None)
    }
}

pub(crate) fn declined() -> Value {
    json!({"action": "decline"})
}

pub(crate) async fn fill(
    server: &str,
    form: &Value,
    person: &dyn Person,
    cancel: &CancellationToken,
) -> Result<Value, Halted> {
    let heading = format!("The MCP server {server} asks: {}", one_line(text(&form["message"]), 1000));
    let (schema, mut content) = (&form["requestedSchema"], Map::new());
    let Some(fields) = schema["properties"].as_object().filter(|fields| !fields.is_empty()) else {
        let question = Question { question: heading, choices: vec!["Accept".into(), DECLINE.into()] };
        let accepted =
            person.ask(question, cancel).await?.is_some_and(|said| said.eq_ignore_ascii_case("accept"));
        return Ok(if accepted { json!({"action": "accept", "content": {}}) } else { declined() });
    };
    if fields.len() > MAX_FIELDS {
        return Ok(declined());
    }
    'fields: for (name, field) in fields {
        let (optional, default) = (!list(&schema["required"]).contains(&json!(name)), field.get("default"));
        let mut choices = choices(field);
        choices.extend((optional || default.is_some()).then(|| SKIP.into()));
        choices.push(DECLINE.into());
        let about = format!("{} {}", field["title"].as_str().unwrap_or(name), text(&field["description"]));
        let usual = default.map(|default| format!(" ({SKIP} gives {default})")).unwrap_or_default();
        let mut complaint = String::new();
        for _ in 0..MAX_TRIES {
            let question = format!("{heading}\n{}", one_line(&format!("{complaint}{about}{usual}"), 1000));
            let answer = person.ask(Question { question, choices: choices.clone() }, cancel).await?;
            let value = match answer.as_deref().map(str::trim) {
                None | Some(DECLINE) => return Ok(declined()),
                Some("" | SKIP) if optional || default.is_some() => Ok(default.cloned()),
                Some(answer) => typed(answer, field).map(Some),
            };
            match value {
                Ok(value) => {
                    content.extend(value.map(|value| (name.clone(), value)));
                    continue 'fields;
                }
                Err(problem) => complaint = format!("{problem}. "),
            }
        }
        return Ok(declined());
    }
    Ok(json!({"action": "accept", "content": content}))
}

fn choices(field: &Value) -> Vec<String> {
    if field["type"] == "boolean" {
        return vec!["Yes".into(), "No".into()];
    }
    let field = field.get("items").unwrap_or(field);
    let titled = list(&field["oneOf"]).iter().chain(list(&field["anyOf"])).map(|option| &option["const"]);
    list(&field["enum"])
        .iter()
        .chain(titled)
        .take(MAX_CHOICES)
        .map(|option| one_line(text(option), 200))
        .collect()
}

fn typed(answer: &str, field: &Value) -> Result<Value, String> {
    let value = match (text(&field["type"]), answer.to_lowercase().as_str()) {
        ("boolean", "yes" | "y" | "true") => true.into(),
        ("boolean", "no" | "n" | "false") => false.into(),
        ("number" | "integer", _) => serde_json::from_str(answer).unwrap_or_else(|_| answer.into()),
        ("array", _) => answer.split(',').map(str::trim).collect(),
        _ => answer.into(),
    };
    if let Ok(validator) = jsonschema::validator_for(field) {
        validator.validate(&value).map_err(|problem| problem.to_string())?;
    }
    Ok(value)
}
