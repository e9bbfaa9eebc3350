//! The simple commands of a script. Only the syntax named here is accepted, and only where the grammar and
//! bash are known to read it alike.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

const MAX_BYTES: usize = 32 << 10;
const MAX_DEPTH: usize = 100;
/// The parser reports after every hundred steps. Its recovery from an error is quadratic in the steps so far
/// and cannot be interrupted, so a deadline would not bound it.
const MAX_PROGRESS_REPORTS: usize = 40;

pub(super) struct Simple {
    /// The words up to the first one that the shell would expand.
    pub leading: Vec<String>,
    /// More words follow, which only running it can tell.
    pub open: bool,
}

enum Word {
    Literal(String),
    Expanded,
}

pub(super) fn simple_commands(script: &str) -> Option<Vec<Simple>> {
    // The grammar takes these for spaces, and bash for parts of a word.
    let misread = |c: char| (c.is_control() || c.is_whitespace() || c == '\u{feff}') && !" \t\n".contains(c);
    if script.len() > MAX_BYTES || script.contains(misread) {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut reports = 0;
    let mut progress = |state: &ParseState| {
        reports += 1;
        let hopeless = state.has_error() || reports > MAX_PROGRESS_REPORTS;
        if hopeless { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut input = |at: usize, _| script.as_bytes().get(at..).unwrap_or_default();
    let tree = parser.parse_with_options(&mut input, None, Some(options))?;
    let root = Some(tree.root_node()).filter(|root| !root.has_error())?;
    let around = [script.get(..root.start_byte())?, script.get(root.end_byte()..)?];
    let mut walk = Walk { script, found: Vec::new() };
    walk.statement(root, 0)?;
    around.iter().all(|text| text.trim().is_empty()).then_some(walk.found)
}

struct Walk<'a> {
    script: &'a str,
    found: Vec<Simple>,
}

impl<'a> Walk<'a> {
    fn statement(&mut self, node: Node, depth: usize) -> Option<()> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        match node.kind() {
            "program"
            | "list"
            | "pipeline"
            | "subshell"
            | "compound_statement"
            | "negated_command"
            | "redirected_statement"
            | "command_substitution"
            | "process_substitution"
            | "if_statement"
            | "elif_clause"
            | "else_clause" => {
                // To bash, two brackets start arithmetic.
                let text = self.text(node)?.trim_start_matches('$');
                let spaced = |gap: &str| gap.replace(" \\\n", "").trim().is_empty();
                for (gap, child) in self.children(node)? {
                    (spaced(gap) && !text.starts_with("((")).then_some(())?;
                    self.statement(child, depth)?;
                }
                Some(())
            }
            "command" => self.command(node, depth),
            "file_redirect" => self.redirect(node),
            "comment" => {
                let before = self.script.get(..node.start_byte())?;
                let starts_a_word = before.chars().last().is_none_or(char::is_whitespace);
                (starts_a_word && !before.ends_with("\\\n") && !before.ends_with("\\ ")).then_some(())
            }
            "&&" | "||" | "|" | "|&" | ";" | "&" | "(" | ")" | "$(" | "<(" | ">(" => Some(()),
            // To bash, `!ok` is the name of a program.
            "!" | "{" | "}" | "if" | "then" | "elif" | "else" | "fi" => self.ends_a_word(node).then_some(()),
            _ => None,
        }
    }

    fn command(&mut self, node: Node, depth: usize) -> Option<()> {
        let mut simple = Simple { leading: Vec::new(), open: false };
        let place = self.found.len();
        for (index, (gap, child)) in self.children(node)?.into_iter().enumerate() {
            // The grammar can run on over the end of a line, and can split what bash takes for one word.
            let blank = gap.replace(" \\\n", " ").chars().all(|c| c == ' ' || c == '\t');
            (blank && gap.is_empty() == (index == 0)).then_some(())?;
            match self.word(child, depth)? {
                Word::Literal(word) if !simple.open => simple.leading.push(word),
                _ => simple.open = true,
            }
        }
        self.found.insert(place, simple);
        Some(())
    }

    /// Joining two streams or discarding one touches no file.
    fn redirect(&self, node: Node) -> Option<()> {
        let text = self.text(node)?;
        let text = text.strip_prefix(['1', '2']).unwrap_or(text);
        let discards = text.strip_suffix("/dev/null").map(|operator| operator.trim_end_matches(' '));
        let harmless = matches!(text, ">&1" | ">&2") || matches!(discards, Some(">" | "&>" | "<"));
        (harmless && self.ends_a_word(node)).then_some(())
    }

    fn ends_a_word(&self, node: Node) -> bool {
        self.script.as_bytes().get(node.end_byte()).is_none_or(|next| b" \t\n;&|)".contains(next))
    }

    fn word(&mut self, node: Node, depth: usize) -> Option<Word> {
        let text = self.text(node)?;
        match node.kind() {
            "word" | "number" if text.contains(|c| " \t\n$`\\'\";&|<>()".contains(c)) => None,
            "word" if text.starts_with('#') => None,
            "word" if text.contains(|c| "*?[]{}~!".contains(c)) => Some(Word::Expanded),
            "word" | "number" => Some(Word::Literal(text.into())),
            "raw_string" => Some(Word::Literal(text.strip_prefix('\'')?.strip_suffix('\'')?.into())),
            "string" => self.quoted(node, depth),
            "simple_expansion" | "expansion" => {
                let name = text.strip_prefix("${").and_then(|name| name.strip_suffix('}'));
                let name = name.or(text.strip_prefix('$'))?;
                let plain = name == "?" || name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                plain.then_some(Word::Expanded)
            }
            "command_substitution" | "process_substitution" => {
                self.statement(node, depth).map(|()| Word::Expanded)
            }
            "command_name" | "concatenation" => {
                let mut whole = Word::Literal(String::new());
                for (gap, child) in self.children(node)? {
                    gap.is_empty().then_some(())?;
                    whole = match (whole, self.word(child, depth)?) {
                        (Word::Literal(start), Word::Literal(end)) => Word::Literal(start + &end),
                        _ => Word::Expanded,
                    };
                }
                Some(whole)
            }
            _ => None,
        }
    }

    /// Whatever the grammar did not take for an expansion must hold none.
    fn quoted(&mut self, node: Node, depth: usize) -> Option<Word> {
        let inside = self.text(node)?.strip_prefix('"')?.strip_suffix('"')?;
        let is_text = |text: &str| !text.contains(['$', '`', '\\']);
        if is_text(inside) {
            return Some(Word::Literal(inside.into()));
        }
        for (gap, child) in self.children(node)? {
            is_text(gap).then_some(())?;
            match child.kind() {
                "\"" | "string_content" => is_text(self.text(child)?).then_some(())?,
                _ => drop(self.word(child, depth)?),
            }
        }
        Some(Word::Expanded)
    }

    /// Each child, with the text that the grammar skipped before it.
    fn children<'t>(&self, node: Node<'t>) -> Option<Vec<(&'a str, Node<'t>)>> {
        let mut at = node.start_byte();
        let mut children = Vec::new();
        for child in node.children(&mut node.walk()) {
            children.push((self.script.get(at..child.start_byte())?, child));
            at = child.end_byte();
        }
        self.script.get(at..node.end_byte())?.trim().is_empty().then_some(children)
    }

    fn text(&self, node: Node) -> Option<&'a str> {
        self.script.get(node.byte_range())
    }
}
