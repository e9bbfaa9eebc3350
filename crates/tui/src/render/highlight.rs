//! Code in the theme's colours, a line at a time.

use std::sync::LazyLock;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::theme;

/// Grammars backtrack, so a longer line stays plain.
const MAX_LINE_BYTES: usize = 1000;
/// Code that nests deeper stays plain from there on, since each token looks through the scopes around it.
const MAX_SCOPES: usize = 200;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

/// The first match wins.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let styles = [
        ("comment", theme::DIM),
        ("string", theme::GOOD),
        ("constant", theme::CODE),
        ("keyword.operator", theme::PLAIN),
        ("keyword", theme::KEYWORD),
        ("storage", theme::KEYWORD),
        ("entity.name", theme::BOLD),
        ("support.type", theme::CODE),
        ("support.class", theme::CODE),
        ("markup.heading", theme::BOLD),
        ("markup.inserted", theme::GOOD),
        ("markup.deleted", theme::BAD),
        ("meta.diff", theme::DIM),
    ];
    styles.into_iter().filter_map(|(name, style)| Some((Scope::new(name).ok()?, style))).collect()
});

#[derive(Clone)]
pub struct Highlighter(Option<(ParseState, ScopeStack)>);

impl Highlighter {
    pub fn new(language: &str) -> Self {
        let language = language.to_lowercase();
        let nearest = match language.as_str() {
            "" | "text" | "txt" => return Self(None),
            "ts" | "tsx" | "typescript" | "jsx" | "mjs" | "cjs" => "js",
            "jsonc" | "json5" | "jsonl" => "json",
            "toml" | "ini" | "python3" | "starlark" => "py",
            "shell" | "dockerfile" | "env" => "sh",
            "kotlin" | "kt" | "swift" => "scala",
            "csharp" | "dart" => "cs",
            "vue" | "svelte" => "html",
            "scss" | "less" => "css",
            "golang" => "go",
            other => other,
        };
        Self(
            SYNTAXES.find_syntax_by_token(nearest).map(|syntax| (ParseState::new(syntax), ScopeStack::new())),
        )
    }

    pub fn line(&mut self, code: &str) -> Line<'static> {
        self.styled(code).unwrap_or_else(|| code.to_owned().into())
    }

    fn styled(&mut self, code: &str) -> Option<Line<'static>> {
        let (parser, scopes) = self.0.as_mut()?;
        if code.len() > MAX_LINE_BYTES || scopes.len() > MAX_SCOPES {
            return None;
        }
        let code = format!("{code}\n");
        let changes = parser.parse_line(&code, &SYNTAXES).ok()?;
        let mut line = Line::default();
        for (text, change) in ScopeRegionIterator::new(&changes, &code) {
            scopes.apply(change).ok()?;
            let style_of = |scope: &Scope| STYLES.iter().find(|(known, _)| known.is_prefix_of(*scope));
            let style =
                scopes.as_slice().iter().rev().find_map(style_of).map_or(theme::PLAIN, |found| found.1);
            line.push_span(Span::styled(text.trim_end_matches('\n').to_owned(), style));
        }
        Some(line)
    }
}
