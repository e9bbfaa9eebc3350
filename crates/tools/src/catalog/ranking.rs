//! Which tools a query means.

use std::collections::{BTreeSet, HashMap};

use rutter_core::ToolSpec;
use rutter_core::text::head;

use super::inventory::short_name;

const NAME_WEIGHT: f64 = 3.0;
const CATEGORY_WEIGHT: f64 = 2.0;
const DESCRIPTION_WEIGHT: f64 = 1.0;
/// How much of a description is searched.
const DESCRIPTION_BYTES: usize = 4_096;
const FILLER: &[&str] =
    &["a", "an", "and", "by", "for", "from", "in", "is", "it", "of", "on", "or", "that", "the", "to", "with"];

pub(super) struct Entry<'a> {
    pub category: &'a str,
    pub spec: &'a ToolSpec,
}

/// The entries that match, best first. Equals keep their order.
pub(super) fn rank<'a>(query: &str, entries: &[Entry<'a>]) -> Vec<&'a ToolSpec> {
    let pieces: Vec<_> = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').collect();
    let is_given = |name: &str| pieces.iter().any(|piece| piece.eq_ignore_ascii_case(name));
    // A server's name within a tool's full name is no wish for the server's other tools.
    let full_names = entries.iter().map(|entry| &entry.spec.name).filter(|name| short_name(name) != *name);
    let rest =
        full_names.filter(|name| is_given(name)).fold(query.to_owned(), |rest, name| rest.replace(name, " "));
    let wanted: BTreeSet<_> = terms(&rest).into_iter().collect();

    let weights: Vec<_> = entries.iter().map(weigh).collect();
    let rarity = |term| {
        let holders = weights.iter().filter(|terms| terms.contains_key(term)).count();
        (term, (entries.len() as f64 / holders.max(1) as f64).ln_1p())
    };
    let rarities: Vec<_> = wanted.iter().map(rarity).collect();

    let mut matches = Vec::new();
    for (Entry { spec, .. }, weights) in entries.iter().zip(&weights) {
        let score: f64 =
            rarities.iter().filter_map(|(term, rarity)| Some(weights.get(*term)? * rarity)).sum();
        let short = short_name(&spec.name);
        // Among other words, a plain word such as `list` is not meant as a name.
        let is_named =
            |name: &str| query.trim().eq_ignore_ascii_case(name) || (is_given(name) && terms(name).len() > 1);
        let exactness = (is_named(&spec.name), is_named(short));
        if score > 0.0 || exactness != (false, false) {
            matches.push((exactness, score, *spec));
        }
    }
    matches.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
    matches.into_iter().map(|(_, _, spec)| spec).collect()
}

/// Each term counts once in each field, so a wordy description gains nothing by repeating itself.
fn weigh(Entry { category, spec }: &Entry) -> HashMap<String, f64> {
    let mut weights = HashMap::new();
    for (text, weight) in [
        (short_name(&spec.name), NAME_WEIGHT),
        (category, CATEGORY_WEIGHT),
        (head(&spec.description, DESCRIPTION_BYTES), DESCRIPTION_WEIGHT),
    ] {
        for term in BTreeSet::from_iter(terms(text)) {
            *weights.entry(term).or_default() += weight;
        }
    }
    weights
}

/// Stems of words and of their camelCase parts. Scripts without spaces give pairs of characters.
fn terms(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    let runs = characters.split(|c| !c.is_alphanumeric());
    let mut terms = Vec::new();
    for run in runs.flat_map(|run| run.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b))) {
        if run.iter().copied().all(is_unspaced) {
            terms.extend(run.windows(run.len().min(2)).map(String::from_iter));
            continue;
        }
        let parts: Vec<_> = run.chunk_by(|a, b| a.is_uppercase() || !b.is_uppercase()).collect();
        // The whole word too, as `github` must find `GitHub`.
        let whole = (parts.len() > 1).then_some(run);
        let words = parts.into_iter().chain(whole).map(|word| String::from_iter(word).to_lowercase());
        terms
            .extend(words.filter(|word| !FILLER.contains(&word.as_str())).map(|word| stem(&word).to_owned()));
    }
    terms
}

/// Chinese characters and Japanese kana.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// What English forms of a word share: `creates`, `created` and `creating` give `creat`.
fn stem(word: &str) -> &str {
    let endings: [&[&str]; 3] = [&["s"], &["ing", "ed"], &["ie", "e", "y", "i"]];
    let stem = endings.iter().fold(word, |word, endings| {
        let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
        stems.find(|stem| stem.len() >= 3).unwrap_or(word)
    });
    let undoubled = stem
        .char_indices()
        .next_back()
        .and_then(|(at, last)| stem.get(..at).filter(|rest| rest.ends_with(last)));
    undoubled.filter(|rest| rest.len() >= 3 && word.is_ascii()).unwrap_or(stem)
}
