//! History: the session's own log, for what was cut or compacted out of the model's view.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use rutter_core::text::{head, one_line, tail};
use rutter_core::{Fact, Output, Recovery, Seq, ToolSpec, spoken};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tool::{parse_arguments, spec_of};
use crate::{Call, Context, Dispatched, Done, Reach, Tool, ToolError};

const NAME: &str = "History";
const MAX_QUERY_BYTES: usize = 500;
const MAX_HITS: usize = 40;
const EXCERPT_BYTES: usize = 300;
/// Kept free for the line that says how to go on.
const FOOTER_BYTES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// Words to search for, in any letter case. An event must hold them all.
    query: Option<String>,
    /// With query: search only the events after this number.
    after: Option<Seq>,
    /// A call's id, such as c12, to read its result.
    call: Option<String>,
    /// An event's number, to read it whole.
    event: Option<Seq>,
    /// With call or event: the byte to start from.
    offset: Option<usize>,
}

pub fn history_tool() -> Arc<dyn Tool> {
    Arc::new(History(spec_of::<Arguments>(
        NAME,
        "Search this session's past messages, replies, calls and results, even those removed by compaction, \
         or page through an earlier result that was cut. What Bash or Job left out is not here: Read the file \
         that the result names. Give one of query, call and event.",
    )))
}

struct History(ToolSpec);

enum Lookup {
    Search { words: Vec<RegexMatcher>, after: Seq },
    Result { call: String, offset: usize },
    Event { seq: Seq, offset: usize },
}

impl Tool for History {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { query, after, call, event, offset } = parse_arguments(arguments)?;
        // Some models fill in every field, with blanks and zeros.
        let given = |text: Option<String>| text.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let offset = offset.unwrap_or(0);
        Ok(Box::new(match (given(query), given(call), event.filter(|&seq| seq > 0)) {
            (Some(query), None, None) => {
                Lookup::Search { words: words_of(&query)?, after: after.unwrap_or(0) }
            }
            (None, Some(call), None) => Lookup::Result { call, offset },
            (None, None, Some(seq)) => Lookup::Event { seq, offset },
            _ => return Err(ToolError::Failed("give exactly one of query, call and event".into())),
        }))
    }
}

fn words_of(query: &str) -> Result<Vec<RegexMatcher>, ToolError> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(ToolError::Failed(format!(
            "the query is over {MAX_QUERY_BYTES} bytes. Use a few words."
        )));
    }
    let matcher = |word| RegexMatcherBuilder::new().case_insensitive(true).fixed_strings(true).build(word);
    let words: Result<_, _> = query.split_whitespace().map(matcher).collect();
    words.map_err(|error| ToolError::Failed(error.to_string()))
}

#[async_trait]
impl Call for Lookup {
    fn reach(&self) -> Reach {
        Reach::Nothing
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Repeatable)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let text = match *self {
            Self::Search { words, after } => search(context, &words, after).await?,
            Self::Result { call: wanted, offset } => {
                let found = scan(context, 0, |_, fact| match &fact {
                    Fact::FunctionResponse { call, .. } if call.as_str() == wanted => {
                        ControlFlow::Break(fact)
                    }
                    _ => ControlFlow::Continue(()),
                });
                read(
                    found.await?,
                    &format!("result of call {}", one_line(&wanted, 64)),
                    offset,
                    context.room,
                )?
            }
            Self::Event { seq, offset } => {
                let found = scan(context, seq - 1, |_, fact| ControlFlow::Break(fact)).await?;
                read(found, &format!("text in event {seq}"), offset, context.room)?
            }
        };
        Ok(Output::ok(text).into())
    }
}

/// Visits the events after `after`, holding one page of them at a time, until `visit` has found something.
async fn scan<T>(
    context: &Context,
    mut after: Seq,
    mut visit: impl FnMut(Seq, Fact) -> ControlFlow<T>,
) -> Result<Option<T>, ToolError> {
    loop {
        let events = context.cancel.run_until_cancelled(context.session.events(after)).await;
        let events = events.ok_or_else(|| ToolError::Failed("it was cancelled".into()))??;
        if events.is_empty() {
            return Ok(None);
        }
        for event in events {
            after = event.seq;
            if let ControlFlow::Break(found) = visit(event.seq, event.fact) {
                return Ok(Some(found));
            }
        }
    }
}

/// What an event is, and its text, if it is part of the conversation.
fn entry(fact: Fact) -> Option<(String, String)> {
    Some(match fact {
        Fact::UserMessage(message) => ("user".into(), message.text),
        Fact::Notice { text } | Fact::Wake { text } => ("notice".into(), text),
        Fact::ModelResponse { blocks, .. } => ("you".into(), spoken(&blocks)),
        Fact::FunctionCall { call, name, arguments, .. } => {
            (format!("call {call}"), format!("{name} {arguments}"))
        }
        Fact::FunctionResponse { call, output, whole, .. } => {
            (format!("result of {call}"), whole.unwrap_or(output.text))
        }
        _ => return None,
    })
}

async fn search(context: &Context, words: &[RegexMatcher], after: Seq) -> Result<String, ToolError> {
    let (mut hits, mut count, mut own_calls) = (String::new(), 0, HashSet::new());
    let stopped = scan(context, after, |seq, fact| {
        // A search would otherwise find itself, and every earlier one.
        let is_own = match &fact {
            Fact::FunctionCall { call, name, .. } => name == NAME && own_calls.insert(call.clone()),
            Fact::FunctionResponse { call, .. } => own_calls.remove(call),
            _ => false,
        };
        if !is_own
            && let Some((kind, text)) = entry(fact)
            && let Some(excerpt) = excerpt(&text, words)
        {
            let hit = format!("event {seq}, {kind}, {excerpt}\n");
            if count == MAX_HITS || (count > 0 && hits.len() + hit.len() + FOOTER_BYTES > context.room) {
                return ControlFlow::Break(seq - 1);
            }
            hits += &hit;
            count += 1;
        }
        ControlFlow::Continue(())
    });
    Ok(match stopped.await? {
        Some(seq) => format!("{hits}[There are more. Continue with after={seq}.]"),
        None if hits.is_empty() => "No event holds all of those words. Try fewer.".into(),
        None => hits,
    })
}

/// The text around the first word, if all of them occur.
fn excerpt(text: &str, words: &[RegexMatcher]) -> Option<String> {
    let places = words.iter().map(|word| word.find(text.as_bytes()).ok().flatten());
    let at = places.collect::<Option<Vec<_>>>()?.first()?.start();
    let start = at - tail(text.get(..at)?, EXCERPT_BYTES / 3).len();
    let shown = one_line(head(text.get(start..)?, EXCERPT_BYTES), EXCERPT_BYTES);
    Some(format!("offset {start} of {}: {shown}", text.len()))
}

fn read(fact: Option<Fact>, wanted: &str, offset: usize, room: usize) -> Result<String, ToolError> {
    let missing = || ToolError::Failed(format!("this session has no {wanted}. Search with query instead."));
    let (_, text) = fact.and_then(entry).ok_or_else(missing)?;
    let Some(file) = spool_of(&text) else { return page(&text, offset, room) };
    let note = format!("\n[History lacks the bytes that were left out. Read them in {file}]");
    Ok(page(&text, offset, room.saturating_sub(note.len()))? + &note)
}

/// The file that holds the rest of a command's output, by the line that marks the cut.
fn spool_of(text: &str) -> Option<&str> {
    text.lines().find_map(|line| {
        let (_, file) = line.strip_prefix('[')?.split_once(" bytes left out. Read the output in ")?;
        file.strip_suffix(']')
    })
}

/// As much of `text` from `offset` as fits in `room`, with a last line that says where the next page starts.
pub(crate) fn page(text: &str, offset: usize, room: usize) -> Result<String, ToolError> {
    let (start, total) = (text.floor_char_boundary(offset), text.len());
    if offset > 0 && offset >= total {
        return Err(ToolError::Failed(format!("offset {offset} is past the end: there are {total} bytes")));
    }
    let rest = tail(text, total - start);
    if rest.len() <= room {
        return Ok(rest.into());
    }
    let most = head(rest, room.saturating_sub(FOOTER_BYTES).max(FOOTER_BYTES));
    let shown = most.rfind('\n').filter(|&end| end > most.len() / 2).map_or(most, |end| head(most, end + 1));
    let end = start + shown.len();
    Ok(format!("{shown}\n[Bytes {start} to {end} of {total}. Continue with offset={end}.]"))
}
