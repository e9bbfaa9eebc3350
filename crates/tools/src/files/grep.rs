//! Grep: lines by content, in the text that Read would show.

use std::io;
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::calls::{self, Found};
use super::charset::{Charset, is_binary};
use super::error::{FileError, invalid};
use super::guess::Country;
use super::open::{self, Cancellable};
use super::walk::{Findings, Scope};
use super::{MAX_FILE_BYTES, excerpt};
use crate::{Call, Context, Reach, ToolError};

const MAX_PATTERN_BYTES: usize = 16_000;
const MAX_COMPILED_BYTES: usize = 16 << 20;
const MAX_CONTEXT_LINES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// A ripgrep regex, matched within a line.
    pattern: String,
    /// File or folder (default: the workspace).
    path: Option<String>,
    /// Only such files, e.g. *.rs; a leading ! excludes.
    glob: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    /// Lines to show around each match.
    #[serde(default)]
    context: usize,
    /// Give only the paths.
    #[serde(default)]
    files_only: bool,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    if arguments.pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format_args!("a pattern has at most {MAX_PATTERN_BYTES} bytes")));
    }
    if arguments.context > MAX_CONTEXT_LINES {
        return Err(invalid(format_args!("context is at most {MAX_CONTEXT_LINES}; Read shows more")));
    }
    let scope = Scope::new(arguments.path.as_deref(), arguments.glob.as_deref(), context)?;
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(arguments.ignore_case)
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_COMPILED_BYTES)
        .build(&arguments.pattern)
        .map_err(|error| {
            invalid(format_args!("{error}\nA backslash makes any of ()[]{{}}.*+?|^$ literal."))
        })?;
    let files_only = arguments.files_only;
    let margin = if files_only { 0 } else { arguments.context };
    Ok(calls::lookup(Reach::ReadsTree, scope.start().clone(), move |context| {
        let findings = Findings::new(context);
        Grep { matcher, files_only, margin, for_script: context.is_nested(), findings }.run(&scope, context)
    }))
}

struct Grep {
    matcher: RegexMatcher,
    files_only: bool,
    margin: usize,
    for_script: bool,
    findings: Findings,
}

impl Grep {
    fn run(&self, scope: &Scope, context: &Context) -> Result<Found, ToolError> {
        let findings = &self.findings;
        let note = match scope.lone_file() {
            // Of a file that was asked for by name, the model hears why it could not be searched.
            Some(file) => {
                let lines = self.search(&mut self.searcher(), file.path(), &file.name, context);
                findings.add(file.name.clone(), &lines.map_err(|error| error.about(&file.name))?);
                String::new()
            }
            None => scope.walk(context, || {
                let mut searcher = self.searcher();
                move |entry: &DirEntry, name: String| {
                    if !entry.file_type().is_some_and(|kind| kind.is_file()) || findings.is_past(&name) {
                        return true;
                    }
                    match self.search(&mut searcher, entry.path(), &name, context) {
                        Ok(lines) if !lines.is_empty() => findings.add(name, &lines),
                        Ok(_) | Err(FileError::Binary | FileError::Missing) => {}
                        Err(_) => return false,
                    }
                    true
                }
            })?,
        };
        if self.for_script {
            return findings.for_script(scope, &note);
        }
        let text = match findings.text() {
            (lines, true) if lines.is_empty() => format!("No matches.{note}"),
            (lines, true) => lines + &note,
            (lines, false) => {
                format!("{lines}\n[There are more. Narrow the pattern, path or glob, or set files_only.]")
            }
        };
        Ok(Found { text, ..Found::default() })
    }

    fn searcher(&self) -> Searcher {
        SearcherBuilder::new()
            .bom_sniffing(false)
            .before_context(self.margin)
            .after_context(self.margin)
            .heap_limit(Some(MAX_FILE_BYTES + 1))
            .build()
    }

    fn search(
        &self,
        searcher: &mut Searcher,
        path: &Path,
        name: &str,
        context: &Context,
    ) -> Result<String, FileError> {
        let opened = open::to_read(path)?.ok_or(FileError::Missing)?;
        let mut bytes = opened.start()?;
        if is_binary(&bytes) {
            return Err(FileError::Binary);
        }
        let whole = opened.finish(&mut bytes)?;
        let charset = Charset::of(&bytes, Country::of(&context.env));
        let mut report = Report { grep: self, name, lines: String::new() };
        if whole && charset.is_utf8() {
            searcher.search_slice(&self.matcher, charset.split(&bytes).1, &mut report)?;
        } else {
            let text = Cancellable(charset.reader(&bytes, &opened.file), &context.cancel);
            searcher.search_reader(&self.matcher, text, &mut report)?;
        }
        Ok(report.lines)
    }
}

/// The lines of a result that come from one file.
struct Report<'a> {
    grep: &'a Grep,
    name: &'a str,
    lines: String,
}

impl Report<'_> {
    /// Says whether there is room for more.
    fn add(&mut self, mark: char, number: Option<u64>, line: &[u8], place: usize) -> bool {
        let line = String::from_utf8_lossy(line);
        let (line, number) = (line.trim_end_matches(['\r', '\n']), number.unwrap_or(0));
        self.lines += &match (self.grep.for_script, mark) {
            (true, ':') => json!({"path": self.name, "line": number, "text": line}).to_string(),
            (true, _) => {
                json!({"path": self.name, "line": number, "text": line, "context": true}).to_string()
            }
            (false, _) => format!("{}{mark}{number}{mark}{}", self.name, excerpt::around(line, place)),
        };
        self.lines.push('\n');
        self.lines.len() <= self.grep.findings.room
    }
}

impl Sink for Report<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        if self.grep.files_only {
            let name = if self.grep.for_script { json!(self.name).to_string() } else { self.name.into() };
            self.lines = name + "\n";
            return Ok(false);
        }
        let place = self.grep.matcher.find(line.bytes()).ok().flatten().map_or(0, |found| found.start());
        Ok(self.add(':', line.line_number(), line.bytes(), place))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add('-', line.line_number(), line.bytes(), 0))
    }
}
