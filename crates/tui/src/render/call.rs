//! A tool call: one line that says what happened, and under it only what a person would want to see.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rutter_core::text::{head, one_line};
use rutter_core::{CallStatus, Output};
use serde_json::Value;

use super::diff::patch;
use super::highlight::Highlighter;
use super::wrap::fold;
use super::{Lines, clip, counted, tasks, theme, unescaped, unified, wrap};

const OUTPUT_LINES: usize = 4;
const DIFF_LINES: usize = 14;
const SCRIPT_LINES: usize = 6;
const GUTTER: &str = "  │ ";

#[derive(Clone, Copy, Debug)]
pub enum CallState<'a> {
    Waiting,
    /// With what it has printed so far.
    Running {
        output: &'a str,
    },
    Done(&'a Output),
}

/// `nested`: the lines of the calls that it made, which stand between its script and its result.
pub fn call(
    name: &str,
    arguments: &str,
    state: CallState<'_>,
    nested: Lines,
    expanded: bool,
    width: u16,
) -> Lines {
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    let (mark, status, text) = match state {
        CallState::Waiting => (Span::styled("○ ", theme::DIM), None, ""),
        CallState::Running { output } => (Span::styled("● ", theme::ACCENT), None, output),
        CallState::Done(Output { status, text, .. }) => match status {
            CallStatus::Ok => (Span::styled("✓ ", theme::GOOD), Some(*status), text.as_str()),
            _ => (Span::styled("✗ ", theme::BAD), Some(*status), text.as_str()),
        },
    };
    let (succeeded, failed) = (status == Some(CallStatus::Ok), status == Some(CallStatus::Error));
    let change = match (name, parsed["old_string"].as_str()) {
        _ if !succeeded && !expanded => None,
        ("Edit", Some(old)) => parsed["new_string"].as_str().map(|new| patch(old, new)),
        ("Write", _) => parsed["content"].as_str().map(|new| patch("", new)),
        _ => None,
    };
    let summary = match state {
        CallState::Done(output) if succeeded => summary(name, &parsed, output, change.as_deref()),
        _ => String::new(),
    };
    let mut lines = title(mark, &label(name), &subject(name, &parsed, arguments), &summary, expanded, width);

    let inner = width.saturating_sub(2);
    let details = match &change {
        Some(change) => unified(change, inner, if expanded { usize::MAX } else { DIFF_LINES }),
        None if name == "Tasks" && expanded => tasks(&parsed["tasks"], inner),
        None if name == "exec" => script(&parsed["code"], "js", expanded, inner),
        None if name == "Python" => script(&parsed["code"], "python", expanded, inner),
        None => Lines::new(),
    };
    let indented = |line: Line<'static>| clip([Span::raw("  ")].into_iter().chain(line).collect(), width);
    lines.extend(details.into_iter().chain(nested).map(indented));

    let text = unescaped(text);
    let text = if expanded || name == "Ask" { text } else { without_notes(&text) };
    let text = text.trim_end().trim_start_matches('\n');
    let summarised = succeeded
        && matches!(
            name,
            "Read"
                | "Write"
                | "Edit"
                | "Glob"
                | "Grep"
                | "Tasks"
                | "WebFetch"
                | "History"
                | "tool_search"
                | "graph_submit"
                | "graph_wait"
                | "graph_task"
        );
    // After its first sentence, a denial tells the model what to do next.
    let is_denial = !expanded && text.trim_start_matches("Error: ").starts_with("denied: ");
    let text = text.split(". ").next().filter(|_| is_denial).unwrap_or(text);
    if text.is_empty() || (summarised && !expanded) {
        return lines;
    }
    let style = match name {
        _ if failed => theme::BAD,
        "Ask" => theme::USER,
        _ => theme::DIM,
    };
    if expanded || name == "Ask" {
        lines.extend(text.lines().flat_map(|line| fold(quoted(line, style), width, quoted("", style))));
    } else if failed {
        // The cause comes first, and is worth reading to its end.
        let (cause, rest) = text.split_once('\n').unwrap_or((text, ""));
        lines.extend(wrap(quoted(&one_line(cause, 400), style), width, quoted("", style)));
        lines.extend(excerpt(rest, name == "Bash", width));
    } else {
        lines.extend(excerpt(text, status.is_none() || matches!(name, "Bash" | "Job"), width));
    }
    lines
}

fn label(name: &str) -> String {
    match name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        Some((server, tool)) => format!("{server} › {tool}"),
        None if name == "tool_search" => "Find tools".into(),
        None if name == "graph_submit" => "Plan tasks".into(),
        None if name == "graph_wait" => "Wait for tasks".into(),
        None if name == "graph_task" => "Task".into(),
        None if name == "graph_apply" => "Apply tasks".into(),
        None => name.into(),
    }
}

fn script(code: &Value, language: &str, expanded: bool, width: u16) -> Lines {
    let code = code.as_str().unwrap_or_default();
    let (code, mut highlighter) = (code.trim_matches('\n').trim_end(), Highlighter::new(language));
    let total = code.lines().count();
    let shown = if expanded || total <= SCRIPT_LINES { total } else { SCRIPT_LINES - 1 };
    let mut lines = Lines::new();
    for line in code.lines().take(shown) {
        if expanded {
            lines.extend(fold(highlighter.line(line), width, Line::default()));
        } else {
            lines.push(clip(highlighter.line(head(line, 1024)), width));
        }
    }
    let more = format!("… {}", counted(total - shown, "more line"));
    lines.extend((shown < total).then(|| Span::styled(more, theme::DIM).into()));
    lines
}

/// Tools add notes in brackets, on lines of their own. One that ends as a sentence does is advice to the
/// model. Any other states a fact first, and the person is shown that much.
fn without_notes(text: &str) -> String {
    let shown = |line: &str| {
        let note = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        match note.filter(|note| !note.contains(']')) {
            Some(note) if note.ends_with('.') => None,
            Some(note) => Some(format!("[{}]\n", note.split(". ").next().unwrap_or(note))),
            None => Some(format!("{}\n", line.trim_end_matches(". Output so far:"))),
        }
    };
    text.lines().filter_map(shown).collect()
}

/// Folded, the subject gives way to the summary.
fn title(mark: Span<'_>, name: &str, subject: &str, summary: &str, expanded: bool, width: u16) -> Lines {
    let mut line = Line::from(vec![mark, Span::styled(one_line(name, 64), theme::BOLD)]);
    let summary =
        Span::styled(if summary.is_empty() { String::new() } else { format!(" · {summary}") }, theme::DIM);
    let gap = if subject.is_empty() { "" } else { " " };
    if expanded || name == "Ask" {
        line.extend([Span::raw(gap), Span::raw(subject), summary]);
        return wrap(line, width, "    ".into());
    }
    // Run together, the lines of a script would read as one command.
    let subject = one_line(&head(subject, 4096).replace('\n', " ↵ "), width.into());
    line.extend([Span::raw(gap), Span::raw(subject)]);
    let room = usize::from(width).saturating_sub(summary.width()).max(usize::from(width) * 2 / 3);
    let mut line = clip(line, room.try_into().unwrap_or(width));
    line.push_span(summary);
    vec![clip(line, width)]
}

fn subject(name: &str, parsed: &Value, arguments: &str) -> String {
    let Some(fields) = parsed.as_object() else { return arguments.trim().into() };
    let (keys, between): (&[&str], _) = match name {
        "Read" | "Write" | "Edit" => (&["path"], ""),
        "Glob" | "Grep" => (&["pattern", "path", "glob"], " in "),
        "Bash" => (&["command"], ""),
        "Job" => (&["action", "id", "text"], " "),
        "Ask" => (&["question"], ""),
        "WebFetch" | "BrowserNavigate" => (&["url"], ""),
        "tool_search" => (&["query"], ""),
        "History" => (&["query", "call"], " in "),
        "Tasks" | "Python" | "exec" => (&[], ""),
        "graph_task" => (&["task", "action", "message"], " · "),
        "graph_submit" | "graph_wait" | "graph_apply" => {
            let tasks = parsed["tasks"].as_array().into_iter().flatten();
            return tasks
                .filter_map(|task| task.as_str().or(task["id"].as_str()))
                .collect::<Vec<_>>()
                .join(", ");
        }
        _ => {
            return fields
                .iter()
                .map(|(key, value)| format!("{key}: {value}"))
                .collect::<Vec<_>>()
                .join(", ");
        }
    };
    keys.iter().filter_map(|key| Some(parsed[key].as_str()?.trim())).collect::<Vec<_>>().join(between)
}

fn summary(name: &str, parsed: &Value, output: &Output, change: Option<&str>) -> String {
    let text = &output.text;
    // Tools put their own remarks on lines in brackets.
    let results =
        || text.lines().filter(|line| !(line.is_empty() || line.starts_with('[') && line.ends_with(']')));
    let marked =
        |mark: char| change.unwrap_or_default().lines().filter(|line| line.starts_with(mark)).count();
    match name {
        _ if !output.images.is_empty() => counted(output.images.len(), "image"),
        // A script is given the lines with no numbers, so some may be empty.
        "Read" => counted(
            text.lines().filter(|line| !line.starts_with('[') || !line.ends_with(".]")).count(),
            "line",
        ),
        "Write" => counted(marked('+'), "line"),
        "Edit" if parsed["replace_all"] == true => {
            format!("+{} -{} at every match", marked('+'), marked('-'))
        }
        "Edit" => format!("+{} -{}", marked('+'), marked('-')),
        "Glob" | "Grep" if text.starts_with("No matches.") || text.starts_with("No files match.") => {
            "no matches".into()
        }
        "Grep" if parsed["files_only"] != true => {
            let with_context = parsed["context"].as_u64().is_some_and(|lines| lines > 0);
            counted(
                results().filter(|line| *line != "--").count(),
                if with_context { "line" } else { "match" },
            )
        }
        "Glob" | "Grep" => counted(results().count(), "file"),
        "WebFetch" | "History" => counted(results().count(), "line"),
        "tool_search" => counted(output.found.len(), "tool"),
        "Tasks" => {
            let all = parsed["tasks"].as_array().map(Vec::as_slice).unwrap_or_default();
            format!("{} of {} done", all.iter().filter(|task| task["status"] == "done").count(), all.len())
        }
        _ => String::new(),
    }
}

fn quoted(text: &str, style: Style) -> Line<'_> {
    vec![Span::styled(GUTTER, theme::DIM), Span::styled(text, style)].into()
}

/// The first or last few lines of `text` that are not blank, a row each, and how many others there are.
fn excerpt(text: &str, from_end: bool, width: u16) -> Lines {
    let mut lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let hidden = lines.len().saturating_sub(OUTPUT_LINES);
    let more = format!("… {}", counted(hidden, if from_end { "earlier line" } else { "more line" }));
    if hidden > 1 {
        lines.splice(if from_end { 0..hidden } else { OUTPUT_LINES..lines.len() }, [more.as_str()]);
    }
    lines.into_iter().map(|line| clip(quoted(head(line, 4096), theme::DIM), width)).collect()
}
