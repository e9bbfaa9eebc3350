//! The status line, which gives up its least useful parts as the screen narrows.

use ratatui::text::{Line, Span};
use rutter_core::{Mode, Spending};
use rutter_protocol::view::count;

use crate::render::{self, theme};

pub struct Status<'a> {
    pub model: &'a str,
    pub mode: Mode,
    pub context_window: u64,
    pub spending: Spending,
}

impl Status<'_> {
    pub fn line(&self, width: u16) -> Line<'static> {
        let Spending { usage, cost, unpriced, context_tokens } = self.spending;
        let percent = |part: u64, whole| part.saturating_mul(100).checked_div(whole).unwrap_or(0);
        let (context, cached) =
            (percent(context_tokens, self.context_window), percent(usage.cached_tokens, usage.input_tokens));
        let dim = |text: String| Span::styled(text, theme::DIM);
        let mode_style = match self.mode {
            Mode::ReadOnly => theme::ACCENT,
            Mode::Workspace => theme::DIM,
            Mode::Full => theme::BAD.bold(),
        };
        let context_style = if context >= 80 { theme::BAD } else { theme::DIM };
        let tokens = format!("{} in, {} out", count(usage.input_tokens), count(usage.output_tokens));
        let dollars = format!("${:.2}{}", cost as f64 / 1e6, if unpriced { "+" } else { "" });
        let name = self.model.rsplit('/').next().unwrap_or_default();
        let used = usage.input_tokens > 0;

        // Each part shows at the levels of brevity in its range.
        let parts = [
            (0..2, true, dim(self.model.into())),
            (2..6, true, dim(name.into())),
            (0..7, true, Span::styled(self.mode.as_str(), mode_style)),
            (0..4, used, Span::styled(format!("{context}% context"), context_style)),
            (4..7, used, Span::styled(format!("{context}%"), context_style)),
            (0..1, used, dim(tokens)),
            (0..3, cached > 0, dim(format!("{cached}% cached"))),
            (0..5, cost > 0, dim(dollars)),
            (0..1, !used, dim("/help".into())),
        ];
        let at = |level: usize| -> Line<'static> {
            let shown = parts.iter().filter(|(levels, known, _)| *known && levels.contains(&level));
            let spans = shown.flat_map(|(.., span)| [dim(" · ".into()), span.clone()]).skip(1);
            [Span::raw("  ")].into_iter().chain(spans).collect()
        };
        render::clip((0..6).map(at).find(|line| line.width() <= width.into()).unwrap_or_else(|| at(6)), width)
    }
}
