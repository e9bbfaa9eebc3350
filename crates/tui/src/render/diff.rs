//! Changes to text, with a mark and a colour on each line.

use std::time::Duration;

use ratatui::text::{Line, Span};
use similar::TextDiff;

use super::wrap::fold;
use super::{Lines, clip, counted, theme};

/// After this, the comparison settles for a diff that is right but not the shortest.
const PATIENCE: Duration = Duration::from_millis(200);

/// What turns `old` into `new`, in at most `max_lines` rows.
pub fn diff(old: &str, new: &str, width: u16, max_lines: usize) -> Lines {
    unified(&patch(old, new), width, max_lines)
}

/// The hunks between two texts, without line numbers, since the texts may be parts of a file.
pub(super) fn patch(old: &str, new: &str) -> String {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let hunk = |ops: &Vec<_>| -> String {
        let changes = ops.iter().flat_map(|op| diff.iter_changes(op));
        changes.map(|change| format!("{}{}\n", change.tag(), change.value())).collect()
    };
    diff.grouped_ops(2).iter().map(hunk).collect::<Vec<_>>().join("⋮\n")
}

/// Like [`unified`], for a patch in git's form. Its `diff` line goes where the next two name the file again.
pub fn file_diffs(patch: &str, width: u16, max_lines: usize) -> Lines {
    let (mut lines, mut kept) = (patch.split_inclusive('\n').peekable(), String::new());
    while let Some(line) = lines.next() {
        if !(line.starts_with("diff --git ") && lines.peek().is_some_and(|next| next.starts_with("--- "))) {
            kept += line;
        }
    }
    unified(&kept, width, max_lines)
}

/// A patch in at most `max_lines` rows, the last of which says what was left out.
pub fn unified(patch: &str, width: u16, max_lines: usize) -> Lines {
    let mut rows = Lines::new();
    // How many source lines are shown in full above the last row that there is room for.
    let mut shown = 0;
    let mut lines = patch.lines().peekable();
    let mut header = false;
    while let Some(line) = lines.next() {
        // A removed SQL comment also starts with three dashes, so a header is known by its pair.
        let second = header;
        header = line.starts_with("--- ") && lines.peek().is_some_and(|next| next.starts_with("+++ "));
        let (mark, text, style) = match line.split_at_checked(1) {
            _ if header || second => ("", line, theme::BOLD),
            Some(("+", text)) => ("+ ", text, theme::GOOD),
            Some(("-", text)) => ("- ", text, theme::BAD),
            Some((" ", text)) => ("  ", text, theme::DIM),
            _ => ("", line, theme::DIM),
        };
        let mark = Span::styled(mark, style);
        rows.extend(fold(
            vec![mark.clone(), Span::styled(text, style)].into(),
            width,
            mark.patch_style(theme::DIM).into(),
        ));
        shown += usize::from(rows.len() < max_lines);
        if rows.len() > max_lines {
            let more = format!("… {}", counted(patch.lines().count() - shown, "more line"));
            rows.truncate(max_lines.saturating_sub(1));
            rows.extend((max_lines > 0).then(|| clip(Line::styled(more, theme::DIM), width)));
            break;
        }
    }
    rows
}
