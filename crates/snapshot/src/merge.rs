//! Three-way merges of text, in any encoding that keeps ASCII's line ends.

use similar::TextMerge;

/// Comparing two texts can take time that grows with the square of their size.
const MAX_MERGE_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Merged {
    Clean(Vec<u8>),
    /// With conflict markers.
    Conflicted(Vec<u8>),
    /// Both sides changed something that is binary, or over 4 MiB.
    Unmergeable,
}

pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Merged {
    if base == ours || ours == theirs {
        return Merged::Clean(theirs.to_vec());
    }
    if base == theirs {
        return Merged::Clean(ours.to_vec());
    }
    if [base, ours, theirs].iter().any(|text| text.len() > MAX_MERGE_BYTES || text.contains(&0)) {
        return Merged::Unmergeable;
    }
    let (merged, mut text) = (TextMerge::from_lines(base, ours, theirs), Vec::new());
    match merged.to_writer(&mut text) {
        Ok(()) if merged.is_conflicted() => Merged::Conflicted(text),
        Ok(()) => Merged::Clean(text),
        Err(_) => Merged::Unmergeable,
    }
}
