//! What pop-ups and pickers share: fuzzy matching, a selection and rows in two columns.

use std::cell::Cell;
use std::cmp::Reverse;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::text::{Line, Span};
use rutter_core::text::{head, one_line};

use super::layout::{GUTTER, clip, width};
use crate::render::theme;

const QUERY_BYTES: usize = 256;
const KEY_BYTES: usize = 4096;

#[derive(Default)]
pub struct List {
    /// The text of each item to match against, in lower case.
    keys: Vec<String>,
    query: String,
    /// Indices into `keys`, the best match first.
    matches: Vec<usize>,
    position: usize,
    top: Cell<usize>,
}

impl List {
    pub fn new(keys: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let keys: Vec<_> = keys.map(|key| head(key.as_ref(), KEY_BYTES).to_lowercase()).collect();
        Self { matches: (0..keys.len()).collect(), keys, ..Self::default() }
    }

    pub fn filter(&mut self, query: &str) {
        let query = head(query, QUERY_BYTES).to_lowercase();
        // A longer query only narrows the matches, so typing gets cheaper as it goes.
        if !query.starts_with(&self.query) {
            self.matches = (0..self.keys.len()).collect();
        }
        if query != self.query && !query.is_empty() {
            let pattern = Pattern::new(&query, CaseMatching::Respect, Normalization::Never, AtomKind::Fuzzy);
            let (mut matcher, mut buffer) = (Matcher::new(Config::DEFAULT), Vec::new());
            let rank = |&index: &usize| {
                let key = self.keys.get(index)?;
                let score = pattern.score(Utf32Str::new(key, &mut buffer), &mut matcher)?;
                Some((*key != query, Reverse(score), index))
            };
            let mut ranked: Vec<_> = self.matches.iter().filter_map(rank).collect();
            ranked.sort_unstable();
            self.matches = ranked.into_iter().map(|(.., index)| index).collect();
        }
        self.query = query;
        self.position = 0;
    }

    /// Keeps the items that start with `prefix`, an exact match first.
    pub fn filter_by_prefix(&mut self, prefix: &str) {
        let prefix = prefix.to_lowercase();
        let mut found: Vec<_> =
            self.keys.iter().zip(0..).filter(|(key, _)| key.starts_with(&prefix)).collect();
        found.sort_by_key(|(key, _)| **key != prefix);
        self.matches = found.into_iter().map(|(_, index)| index).collect();
        self.query = prefix;
        self.position = 0;
    }

    pub fn selected(&self) -> Option<usize> {
        self.matches.get(self.position).copied()
    }

    pub fn select(&mut self, index: usize) {
        self.position = self.matches.iter().position(|&found| found == index).unwrap_or(self.position);
    }

    /// Where the selection is, such as `3/40`.
    pub fn progress(&self) -> String {
        format!("{}/{}", self.matches.len().min(self.position + 1), self.matches.len())
    }

    /// A single step wraps around; a longer one stops at the end.
    pub fn step(&mut self, by: isize) {
        let last = self.matches.len().saturating_sub(1);
        self.position = match by {
            -1 if self.position == 0 => last,
            1 if self.position == last => 0,
            _ => self.position.saturating_add_signed(by).min(last),
        };
    }

    /// The rows around the selection. `item` gives the label and the detail for an index.
    pub fn view(
        &self,
        columns: usize,
        height: usize,
        item: impl Fn(usize) -> Option<(String, String)>,
    ) -> Vec<Line<'static>> {
        let top = self.top.get().min(self.position).min(self.matches.len().saturating_sub(height));
        self.top.set(top.max((self.position + 1).saturating_sub(height)));
        let visible = self.matches.iter().enumerate().skip(self.top.get()).take(height);
        let rows: Vec<_> = visible
            .filter_map(|(position, &index)| item(index).map(|item| (position, item)))
            .map(|(position, (label, detail))| {
                (position, one_line(&label, columns), one_line(&detail, columns))
            })
            .collect();
        // Long labels give way to the details, down to half of the width.
        let details = rows.iter().map(|(.., detail)| width(detail)).max().unwrap_or(0);
        let room =
            columns.saturating_sub(GUTTER + if details > 0 { details + 2 } else { 0 }).max(columns / 2);
        let labels = rows.iter().map(|(_, label, _)| width(label)).max().unwrap_or(0).min(room);
        let line = |(position, label, detail): (usize, String, String)| {
            let (mark, style) =
                if position == self.position { ("▸ ", theme::ACCENT) } else { ("  ", theme::PLAIN) };
            let mut spans = clip(vec![Span::styled(format!("{mark}{label}"), style)], GUTTER + labels).spans;
            if !detail.is_empty() {
                let used: usize = spans.iter().map(|span| width(&span.content)).sum();
                let gap = " ".repeat((GUTTER + labels).saturating_sub(used) + 2);
                spans.push(Span::styled(gap + &detail, theme::DIM));
            }
            clip(spans, columns)
        };
        rows.into_iter().map(line).collect()
    }
}
