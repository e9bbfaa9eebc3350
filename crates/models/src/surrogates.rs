//! Servers that count in UTF-16 may end one event in the middle of a character and go on in the next.

#[derive(Default)]
pub struct Surrogates {
    /// The first half that an earlier event's string ended in.
    held: Option<u16>,
}

impl Surrogates {
    /// The JSON with each split character moved to where its second half is. A stray half becomes U+FFFD.
    pub fn rejoin(&mut self, json: &str) -> String {
        let (earlier, mut first) = (self.held, None);
        let (mut joined, mut rest) = (String::new(), json);
        while let Some((before, escape)) = rest.split_once('\\') {
            joined.push_str(before);
            let Some((half, after)) = leading_half(escape) else {
                let mut chars = escape.chars();
                joined.extend(['\\'].into_iter().chain(chars.next()));
                rest = chars.as_str();
                continue;
            };
            match half {
                ..0xDC00 if after.starts_with('"') => self.held = Some(half),
                ..0xDC00 if after.strip_prefix('\\').and_then(leading_half).is_some() => first = Some(half),
                ..0xDC00 => joined.push(char::REPLACEMENT_CHARACTER),
                _ => {
                    joined += &String::from_utf16_lossy(&Vec::from_iter(
                        first.take().or(earlier).into_iter().chain([half]),
                    ))
                }
            }
            rest = after;
        }
        joined + rest
    }
}

/// The surrogate that text such as `ud83d…` starts with, and what follows it.
fn leading_half(escape: &str) -> Option<(u16, &str)> {
    let (digits, after) = escape.strip_prefix('u')?.split_at_checked(4)?;
    let half = u16::from_str_radix(digits, 16).ok()?;
    (0xD800..0xE000).contains(&half).then_some((half, after))
}
