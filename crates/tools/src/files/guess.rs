//! What chardetng makes of a file with no BOM, and whether it had enough to go on.

use std::collections::HashSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use rutter_core::Env;

/// How much is judged, from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 16 << 10;
/// About eight Chinese characters.
const ENOUGH_PAIRS: usize = 16;
/// The accents of a Western sentence, which stand alone among ASCII letters.
const ENOUGH_ACCENTS: usize = 5;

/// The locale's country, as the top-level domain that chardetng takes. It panics on any but lower-case ASCII.
#[derive(Clone, Copy)]
pub(super) struct Country([u8; 2]);

impl Default for Country {
    /// The C locale is American English.
    fn default() -> Self {
        Self(*b"us")
    }
}

impl Country {
    pub fn of(env: &Env) -> Self {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(|name| env.get(name));
        match locale.and_then(|locale| locale.split_once('_')).map(|(_, rest)| rest.as_bytes()) {
            Some([a @ b'A'..=b'Z', b @ b'A'..=b'Z', ..]) => Self([a, b].map(u8::to_ascii_lowercase)),
            _ => Self::default(),
        }
    }
}

/// The likeliest encoding, and whether it is sure enough to write new text in.
pub(super) fn guess(bytes: &[u8], country: Country) -> (&'static Encoding, bool) {
    let sample = bytes.get(..Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES).unwrap_or(bytes);
    let whole = sample.len() == bytes.len();
    if str::from_utf8(sample).err().is_none_or(|error| !whole && error.error_len().is_none()) {
        return (UTF_8, true);
    }
    // The detector rules UTF-8 out at the first bad byte.
    let (good, bad) = sample.utf8_chunks().fold((0, 0), |(good, bad), chunk| {
        (good + chunk.valid().chars().filter(|c| !c.is_ascii()).count(), bad + chunk.invalid().len())
    });
    if good >= bad {
        return (UTF_8, good >= 2 * bad);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, whole);
    let unaided = detector.guess(None, Utf8Detection::Deny);
    // It scores pairs of bytes, and a pair that is repeated tells no more.
    let pairs: HashSet<_> =
        sample.iter().zip(sample.iter().skip(1)).filter(|pair| !pair.0.is_ascii()).collect();
    let accents = pairs.iter().filter(|pair| pair.1.is_ascii()).count();
    if pairs.len() >= ENOUGH_PAIRS || (unaided == WINDOWS_1252 && accents >= ENOUGH_ACCENTS) {
        // A country would overrule any amount of text: no Polish is found in a Western one.
        return (unaided, true);
    }
    (detector.guess(Some(&country.0), Utf8Detection::Deny), false)
}
