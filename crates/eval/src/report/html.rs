//! The report as one page, which runs nothing and loads nothing.

use std::fmt::{self, Display, Formatter};
use std::io::ErrorKind;
use std::path::Path;

use rutter_core::text::{clip, one_line};

use super::markup::{Link, Text, excerpt};
use super::results::{Outcome, Results, State, Tally, grouped};
use super::statistics::Estimate;
use super::wording::{self, UNKNOWN};
use crate::{Attempt, LOG_FILE, VERIFIER_FILE};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const STYLE: &str = include_str!("report.css");
/// Bytes shown of one file, and of all files together.
const EXCERPT_BYTES: usize = 8 << 10;
const ALL_EXCERPTS_BYTES: usize = 16 << 20;
const REASON_BYTES: usize = 2000;
const END_TABLE: &str = "</tbody></table></div>";

pub(super) struct Page<'a> {
    pub results: &'a Results<'a>,
    pub folder: &'a Path,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (name, tally) = (Text(self.results.name), Tally::of(&self.results.cells));
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name} · Rutter eval</title><style>{STYLE}</style></head>
<body><h1>{name}</h1><p class="note">{} of {} cells scored · <a href="report.json">report.json</a></p>"#,
            tally.scored(),
            self.results.cells.len(),
        )?;
        if let Some(gaps) = wording::unscored(&tally) {
            writeln!(
                f,
                r#"<p class="gaps">Incomplete: {gaps}. These cells count neither as passed nor as failed.</p>"#
            )?;
        }
        self.rates(f)?;
        self.comparisons(f)?;
        self.spending(f)?;
        self.grid(f)?;
        self.attempts(f)?;
        write!(f, "</body></html>")
    }
}

impl Page<'_> {
    fn rates(&self, f: &mut Formatter) -> fmt::Result {
        let note = "The mean over tasks, with its 95% confidence interval. A task counts once, however often it was tried.";
        section(f, "Pass rate", note)?;
        for subject in &self.results.subjects {
            let (cells, tasks) = (&subject.cells, subject.task_rates.len());
            let gaps = wording::unscored(cells).map(|gaps| format!(" · {gaps}")).unwrap_or_default();
            let all_tasks = self.results.tasks.len();
            let detail =
                format!("{} of {} passed · {tasks} of {all_tasks} tasks{gaps}", cells.passed, cells.scored());
            estimate(f, subject.name, &detail, &wording::rate(subject.pass_rate), subject.pass_rate, 0.0)?;
        }
        Ok(())
    }

    fn comparisons(&self, f: &mut Formatter) -> fmt::Result {
        if self.results.comparisons.is_empty() {
            return Ok(());
        }
        let note = "The difference in pass rate on the tasks where both were scored, with its 95% confidence interval. \
                    With few tasks the interval is cautious, and may include zero when p is small. \
                    Nothing is corrected for the number of pairs.";
        section(f, "Paired comparisons", note)?;
        for pair in &self.results.comparisons {
            let title = format!("{} against {}", pair.subject, pair.baseline);
            let test = pair.p.map(|p| format!(" · {}", wording::p_value(p))).unwrap_or_default();
            let tied = pair.tasks - pair.better - pair.worse;
            let detail = format!("Tasks: {} better, {} worse, {tied} tied{test}", pair.better, pair.worse);
            estimate(f, &title, &detail, &wording::difference(pair.difference), pair.difference, -1.0)?;
        }
        Ok(())
    }

    fn spending(&self, f: &mut Formatter) -> fmt::Result {
        section(
            f,
            "Tokens, cost and time",
            "The mean of a scored attempt, and below it the total. Input includes cached tokens.",
        )?;
        table(f, ["Subject", "Input", "Cached", "Output", "Cost", "Time"])?;
        for subject in &self.results.subjects {
            write!(f, r#"<tr><th scope="row">{}</th>"#, Text(subject.name))?;
            let mut column = |measure, show: fn(f64) -> String| {
                let mean = wording::measure(subject, measure, |known| show(known.mean));
                let total = measure.map(|known| show(known.total)).unwrap_or_default();
                write!(f, "<td>{}<small>{}</small></td>", Text(&mean), Text(&total))
            };
            column(subject.input_tokens, wording::tokens)?;
            column(subject.cached_tokens, wording::tokens)?;
            column(subject.output_tokens, wording::tokens)?;
            column(subject.dollars, wording::dollars)?;
            column(subject.seconds, wording::seconds)?;
            writeln!(f, "</tr>")?;
        }
        writeln!(f, "{END_TABLE}")
    }

    fn grid(&self, f: &mut Formatter) -> fmt::Result {
        let states = [State::Passed, State::Failed, State::Infrastructure, State::Missing];
        let legend = states.map(|state| format!("{} {}", Mark(state), look(state).1)).join(" ");
        section(f, "Tasks", &format!("Each mark is a repetition, and leads to its log. {legend}"))?;
        let Results { tasks, subjects, cells, .. } = self.results;
        table(f, ["Task"].into_iter().chain(subjects.iter().map(|subject| subject.name)))?;
        let squares =
            grouped(cells.iter().enumerate(), |(_, Outcome { cell, .. })| (&*cell.task, &*cell.subject));
        for &task in tasks {
            write!(f, r#"<tr><th scope="row">{}</th>"#, Text(task))?;
            for subject in subjects {
                write!(f, "<td>")?;
                for (index, outcome) in squares.get(&(task, subject.name)).into_iter().flatten() {
                    match outcome.attempts.last() {
                        Some(last) => {
                            write!(f, r##"<a href="#a{index}-{}">{}</a>"##, last.number, Mark(outcome.state))?
                        }
                        None => Mark(outcome.state).fmt(f)?,
                    }
                }
                write!(f, "</td>")?;
            }
            writeln!(f, "</tr>")?;
        }
        writeln!(f, "{END_TABLE}")
    }

    fn attempts(&self, f: &mut Formatter) -> fmt::Result {
        section(f, "Attempts", "Every attempt, scored or not. A long file is shown without its middle.")?;
        let Results { tasks, cells, .. } = self.results;
        let files = 2 * cells.iter().map(|outcome| outcome.attempts.len()).sum::<usize>();
        let limit = EXCERPT_BYTES.min(ALL_EXCERPTS_BYTES / files.max(1)) as u64;
        let tried = cells.iter().enumerate().filter(|(_, outcome)| !outcome.attempts.is_empty());
        let by_task = grouped(tried, |(_, outcome)| outcome.cell.task.as_str());
        for (task, outcomes) in tasks.iter().filter_map(|task| by_task.get_key_value(task)) {
            writeln!(f, "<h3>{}</h3>", Text(task))?;
            for (index, outcome) in outcomes {
                outcome.attempts.iter().try_for_each(|attempt| self.attempt(f, *index, attempt, limit))?;
            }
        }
        Ok(())
    }

    fn attempt(&self, f: &mut Formatter, cell_index: usize, attempt: &Attempt, limit: u64) -> fmt::Result {
        let Attempt { cell, number, usage, .. } = attempt;
        let reason = attempt.reason.as_deref().unwrap_or_default();
        let retry = if *number > 1 { format!(", attempt {number}") } else { String::new() };
        let tokens =
            usage.map(|usage| [usage.input_tokens, usage.output_tokens].map(|count| count.to_string()));
        let [input, output] = tokens.unwrap_or_else(|| [UNKNOWN; 2].map(String::from));
        // The id is inside, as a browser opens the `details` that hides a link's target.
        writeln!(
            f,
            r#"<details><summary>{} <b>{}</b> #{}{retry} <span class="note">{} {}</span></summary>
<div id="a{cell_index}-{number}"><p class="note">Input tokens: {input} · Output tokens: {output} · Cost: {}</p>"#,
            Mark(attempt.verdict.into()),
            Text(&cell.subject),
            cell.repetition,
            wording::seconds(attempt.seconds),
            Text(
                &attempt
                    .reason
                    .as_ref()
                    .map(|reason| format!("· {}", one_line(reason, 70)))
                    .unwrap_or_default()
            ),
            Text(&attempt.dollars.map_or(UNKNOWN.into(), wording::dollars)),
        )?;
        if !reason.is_empty() {
            writeln!(f, r#"<p class="reason">{}</p>"#, Text(&clip(reason, REASON_BYTES)))?;
        }
        for (title, file) in [("Verifier", VERIFIER_FILE), ("Log", LOG_FILE)] {
            let path = format!("{}/{file}", attempt.folder);
            write!(f, "<h4>{title} ")?;
            match excerpt(&self.folder.join(&path), limit) {
                Ok(text) if text.is_empty() => writeln!(f, "<i>empty</i></h4>"),
                Ok(text) => {
                    writeln!(f, r#"<a href="{}">whole file</a></h4><pre>{}</pre>"#, Link(&path), Text(&text))
                }
                Err(error) if error.kind() == ErrorKind::NotFound => writeln!(f, "<i>none</i></h4>"),
                Err(error) => writeln!(f, "<i>cannot be read: {}</i></h4>", Text(&error.to_string())),
            }?;
        }
        writeln!(f, "</div></details>")
    }
}

fn section(f: &mut Formatter, title: &'static str, note_html: &str) -> fmt::Result {
    writeln!(f, r#"<h2>{title}</h2><p class="note">{note_html}</p>"#)
}

fn table<'a>(f: &mut Formatter, headings: impl IntoIterator<Item = &'a str>) -> fmt::Result {
    write!(f, r#"<div class="scroll"><table><thead><tr>"#)?;
    headings.into_iter().try_for_each(|heading| write!(f, r#"<th scope="col">{}</th>"#, Text(heading)))?;
    writeln!(f, "</tr></thead><tbody>")
}

/// A figure in words, and drawn on an axis from `least` to 1 that has a tick in its middle.
fn estimate(
    f: &mut Formatter,
    title: &str,
    detail: &str,
    words: &str,
    drawn: Option<Estimate>,
    least: f64,
) -> fmt::Result {
    let (title, detail, words) = (Text(title), Text(detail), Text(words));
    write!(f, r#"<div class="estimate"><div><b>{title}</b><small>{detail}</small></div><div>{words}</div>"#)?;
    if let Some(Estimate { value, low, high }) = drawn {
        let [value, low, high] = [value, low, high].map(|each| 100.0 * (each - least) / (1.0 - least));
        write!(
            f,
            r#"<svg aria-hidden="true"><line x1="0" x2="100%" y1="10" y2="10"/><line x1="50%" x2="50%" y1="0" y2="20"/>
<line class="interval" x1="{low:.1}%" x2="{high:.1}%" y1="10" y2="10"/><circle cx="{value:.1}%" cy="10" r="5"/></svg>"#
        )?;
    }
    writeln!(f, "</div>")
}

/// A state's class, its name, and a sign that does not rely on colour.
fn look(state: State) -> (&'static str, &'static str, char) {
    match state {
        State::Passed => ("passed", "passed", '✓'),
        State::Failed => ("failed", "failed", '✕'),
        State::Infrastructure => ("infrastructure", "lost to infrastructure", '!'),
        State::Missing => ("missing", "not run", '–'),
    }
}

struct Mark(State);

impl Display for Mark {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (class, name, sign) = look(self.0);
        write!(f, r#"<span class="mark {class}" role="img" title="{name}">{sign}</span>"#)
    }
}
