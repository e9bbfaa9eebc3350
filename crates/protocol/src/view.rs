//! Wording that every client shares. All of it is safe to print.

use rutter_core::{Grant, Job, ParkedCall, Prompt, SessionId, Usage, listed, text};
use serde_json::Value;

/// The argument that says most about a call, in full.
pub fn call_subject(arguments: &str) -> String {
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    let subject = ["command", "code", "query", "url", "pattern", "path", "question", "action"]
        .iter()
        .find_map(|name| parsed.get(name)?.as_str());
    text::printable(subject.unwrap_or(arguments))
}

pub fn call_line(name: &str, arguments: &str, chars: usize) -> String {
    text::one_line(&format!("{name} {}", call_subject(arguments)), chars)
}

/// A block of Markdown. Its fence is longer than any run of backticks within, so the text cannot end it.
pub fn fenced(content: &str) -> String {
    let content = text::printable(content);
    let longest = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", content.trim_end())
}

/// What a person needs in order to decide on each parked call, and the line to run.
pub fn parked_calls(session: &SessionId, calls: &[ParkedCall]) -> String {
    let indent = |lines: &str| text::printable(lines).trim_end().replace('\n', "\n    ");
    let describe = |parked: &ParkedCall| {
        let (call, name) = (&parked.call, text::one_line(&parked.name, 64));
        let (subject, evidence) =
            (indent(text::head(&call_subject(&parked.arguments), 4000)), indent(&parked.evidence));
        format!(
            "\n\n  {call}  {name}: {subject}\n    {evidence}\n  Find out whether it took effect, then run one of:\n\
             {0}done\n{0}not-done\n{0}unknown",
            format_args!("    rutter resolve {session} {call} --as "),
        )
    };
    let calls: String = calls.iter().map(describe).collect();
    format!("session {session} is parked: Rutter stopped during a call whose outcome it cannot know.{calls}")
}

/// What the person is asked, without the ways to answer.
pub fn prompt(prompt: &Prompt) -> String {
    let words = match prompt {
        Prompt::Approval { approval, .. } => {
            let wanted = text::printable(&listed(&approval.permissions)).replace('\n', "\\n");
            format!("May Rutter {wanted}?\n    {}", approval.detail.trim_end().replace('\n', "\n    "))
        }
        Prompt::Question { question, .. } => {
            let choices =
                question.choices.iter().zip(1..).map(|(choice, number)| format!("\n  {number}. {choice}"));
            format!("{}{}", question.question, choices.collect::<String>())
        }
    };
    text::printable(words.trim_end())
}

pub fn grant_words(grant: Grant) -> &'static str {
    match grant {
        Grant::Deny => "Denied.",
        Grant::Once => "Allowed once.",
        Grant::Session => "Allowed for this session.",
        Grant::Always => "Allowed from now on.",
    }
}

pub fn job_line(job: &Job) -> String {
    let state = if job.running { "running" } else { job.exit.as_deref().unwrap_or("ended") };
    let line = format!("{}  {state}  {}  {}", job.id, text::one_line(&job.command, 60), job.urls.join(" "));
    text::printable(line.trim_end())
}

/// Such as `12.3k in (90% cached), 456 out`.
pub fn usage_line(usage: &Usage) -> String {
    let share = usage.cached_tokens.saturating_mul(100).checked_div(usage.input_tokens).unwrap_or(0);
    let cached = if share > 0 { format!(" ({share}% cached)") } else { String::new() };
    format!("{} in{cached}, {} out", count(usage.input_tokens), count(usage.output_tokens))
}

pub fn count(tokens: u64) -> String {
    match tokens {
        0..1000 => tokens.to_string(),
        1000..999_950 => format!("{:.1}k", tokens as f64 / 1e3),
        _ => format!("{:.1}M", tokens as f64 / 1e6),
    }
}
