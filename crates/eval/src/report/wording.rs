//! Figures in words, the same on the page and in a terminal.

use rutter_protocol::view;

use super::results::{Measure, Subject, Tally};
use super::statistics::{Estimate, PValue};

pub(super) const UNKNOWN: &str = "unknown";

pub(super) fn rate(estimate: Option<Estimate>) -> String {
    let Some(Estimate { value, low, high }) = estimate else { return "not scored".into() };
    format!("{:.1}% ({:.0} to {:.0})", value * 100.0, low * 100.0, high * 100.0)
}

pub(super) fn difference(estimate: Option<Estimate>) -> String {
    let Some(Estimate { value, low, high }) = estimate else { return "no task in common".into() };
    format!("{:+.1} points ({:+.0} to {:+.0})", value * 100.0, low * 100.0, high * 100.0)
}

pub(super) fn p_value(p: PValue) -> String {
    match p {
        PValue { value: ..0.001, .. } => "p < 0.001".into(),
        PValue { value, exact: true } => format!("p = {value:.3}"),
        PValue { value, exact: false } => format!("p ≈ {value:.3}"),
    }
}

pub(super) fn tokens(count: f64) -> String {
    view::count(count.round() as u64)
}

pub(super) fn dollars(amount: f64) -> String {
    match amount {
        0.0 | 1.0.. => format!("${amount:.2}"),
        ..0.0001 => "<$0.0001".into(),
        _ => format!("${amount:.4}"),
    }
}

pub(super) fn seconds(time: f64) -> String {
    match time {
        ..1.0 => format!("{:.0} ms", time * 1000.0),
        ..120.0 => format!("{time:.1} s"),
        _ => format!("{:.1} min", time / 60.0),
    }
}

/// It says so if the figure leaves out some of the subject's scored attempts.
pub(super) fn measure(
    subject: &Subject,
    measure: Option<Measure>,
    show: impl Fn(Measure) -> String,
) -> String {
    let scored = subject.cells.scored();
    match measure {
        None => UNKNOWN.into(),
        Some(known) if known.attempts == scored => show(known),
        Some(known) => format!("{} ({} of {scored} known)", show(known), known.attempts),
    }
}

/// Nothing, if every cell was scored.
pub(super) fn unscored(Tally { infrastructure, missing, .. }: &Tally) -> Option<String> {
    let counts = [(*infrastructure, "lost to infrastructure"), (*missing, "not run")];
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{count} {why}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
