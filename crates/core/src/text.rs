//! Keeping text from users, models and tools short and harmless.

use std::borrow::Cow;

/// The longest start of `text` that has at most `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The longest end of `text` that has at most `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// `text` in at most `bytes` bytes, without its middle if need be.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    const GAP: &str = "\n[…]\n";
    let half = bytes.saturating_sub(GAP.len()) / 2;
    if text.len() <= bytes { text.into() } else { [head(text, half), GAP, tail(text, half)].concat().into() }
}

/// `text` without the characters that drive a terminal or reorder what it shows. Newlines and tabs stay.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().filter(|&c| matches!(c, '\n' | '\t') || !(c.is_control() || reorders(c))).collect()
}

/// `text` on one printable line of at most `chars` characters.
pub fn one_line(text: &str, chars: usize) -> String {
    let start = printable(head(text.trim_start(), chars.saturating_mul(16)));
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= chars {
        return line;
    }
    line.chars().take(chars.saturating_sub(1)).chain(['…']).collect()
}

/// Gives a fieldless enum the spelling that config files, flags, events and messages share.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::text::UnknownWord;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                let known = Self::ALL.iter().copied().find(|known| known.as_str() == word);
                known.ok_or($crate::text::UnknownWord(Self::WORDS))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use keywords;

#[derive(Debug, thiserror::Error)]
#[error("expected one of: {}", .0.join(", "))]
pub struct UnknownWord(pub(crate) &'static [&'static str]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((head("汉字", 4), tail("汉字", 4)), ("汉", "字"));
        assert_eq!((head("ab", 9), tail("ab", 9)), ("ab", "ab"));
    }

    #[test]
    fn nothing_printable_drives_a_terminal() {
        assert_eq!(printable("a\x1b[2J\u{9b}\r\x07\u{202e}\tb\n"), "a[2J\tb\n");
        assert_eq!(one_line("\n fix\n\tthe 汉字 tests", 11), "fix the 汉字…");
    }
}
