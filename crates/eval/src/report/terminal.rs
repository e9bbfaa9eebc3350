//! The summary that ends a run.

use rutter_core::text::one_line;

use super::results::{Results, Subject};
use super::wording;

const NAME_CHARS: usize = 60;
const HEADINGS: [&str; 7] =
    ["Subject", "Pass rate (95% CI)", "Passed", "Mean input", "Output", "Cost", "Time"];

pub(super) fn summary(results: &Results) -> String {
    let rows: Vec<_> =
        [HEADINGS.map(String::from)].into_iter().chain(results.subjects.iter().map(row)).collect();
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let table = rows.iter().map(|row| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    });
    let comparisons = results.comparisons.iter().map(|pair| {
        let test = pair.p.map(|p| format!(", {}", wording::p_value(p))).unwrap_or_default();
        format!(
            "{} against {}: {}{test}",
            name(pair.subject),
            name(pair.baseline),
            wording::difference(pair.difference)
        )
    });
    let gaps = results.subjects.iter().filter_map(|subject| {
        Some(format!("Not counted for {}: {}", name(subject.name), wording::unscored(&subject.cells)?))
    });
    let parts: [Vec<_>; 3] = [table.collect(), comparisons.collect(), gaps.collect()];
    parts
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join("\n"))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn row(subject: &Subject) -> [String; HEADINGS.len()] {
    let mean =
        |measure, show: fn(f64) -> String| wording::measure(subject, measure, |known| show(known.mean));
    [
        name(subject.name),
        wording::rate(subject.pass_rate),
        format!("{}/{}", subject.cells.passed, subject.cells.scored()),
        mean(subject.input_tokens, wording::tokens),
        mean(subject.output_tokens, wording::tokens),
        mean(subject.dollars, wording::dollars),
        mean(subject.seconds, wording::seconds),
    ]
}

fn name(text: &str) -> String {
    one_line(text, NAME_CHARS)
}
