//! Keeps configured values out of what another program said.

use std::collections::HashSet;

use crate::fields::looks_like_a_secret;
use crate::{Config, McpServer, Transport};

/// Anything shorter is a placeholder, and hiding it would garble the message.
const SHORTEST: usize = 4;
/// A piece this long is hidden by itself, since a message may have been cut in the middle of a secret.
const PIECE: usize = 8;

fn mask<'a>(text: &str, secrets: impl Iterator<Item = &'a String>) -> String {
    let words = secrets.flat_map(|secret| secret.split_whitespace()).filter(|word| word.len() >= SHORTEST);
    let pieces: HashSet<_> = words.flat_map(|word| word.as_bytes().windows(word.len().min(PIECE))).collect();
    let mut masked = String::new();
    let mut hidden_to = None;
    for (at, letter) in text.char_indices() {
        let is_piece = |end: &usize| text.as_bytes().get(at..*end).is_some_and(|it| pieces.contains(it));
        let end = (at + SHORTEST..=at + PIECE).rfind(is_piece);
        if end.is_some() && hidden_to < Some(at) {
            masked += "***";
        }
        hidden_to = hidden_to.max(end);
        if hidden_to <= Some(at) {
            masked.push(letter);
        }
    }
    masked
}

impl Config {
    /// `text` without the values of `[environment]`.
    pub fn mask(&self, text: &str) -> String {
        mask(text, self.environment.0.values())
    }
}

impl McpServer {
    /// `text` without the values of its variables and headers, or an argument that looks like a key.
    pub fn mask(&self, text: &str) -> String {
        match &self.transport {
            Transport::Stdio { args, env, .. } => {
                let is_key = |arg: &&String| looks_like_a_secret(arg) && !arg.contains([' ', '/', '@']);
                mask(text, env.0.values().chain(args.iter().filter(is_key)))
            }
            Transport::Http(remote) => mask(text, remote.headers.0.values()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_hidden_even_if_it_was_cut() {
        let secrets = ["Token abcdefghijklmnop".to_owned(), "密码".into(), "1".into()];
        let masked = super::mask("ghijklmnop, 1 密码: abcdefghijklmnop; abcdefghi…", secrets.iter());
        assert_eq!(masked, "***, 1 ***: ***; ***…");
    }
}
