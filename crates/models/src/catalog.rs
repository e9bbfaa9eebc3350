//! What a model's name says about its limits and abilities.

use rutter_core::{Effort, Origin, Price};

use crate::Tuning;

/// How a model is told how hard to think.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinking {
    /// The name is not known, so nothing is sent unless the user asks for an effort.
    Unknown,
    Never,
    /// The model's words for off, low, medium, high and max.
    Levels([&'static str; 5]),
    /// A number of tokens. A model whose `least` is not zero cannot stop thinking.
    Budget {
        least: u64,
        most: u64,
    },
}

use Thinking::{Budget, Levels, Never, Unknown};

const UP_TO_HIGH: Thinking = Levels(["none", "low", "medium", "high", "high"]);
const UP_TO_XHIGH: Thinking = Levels(["none", "low", "medium", "high", "xhigh"]);
const UP_TO_MAX: Thinking = Levels(["none", "low", "medium", "high", "max"]);
const ALWAYS_TO_HIGH: Thinking = Levels(["low", "low", "medium", "high", "high"]);
const ALWAYS_TO_XHIGH: Thinking = Levels(["low", "low", "medium", "high", "xhigh"]);
const ALWAYS_TO_MAX: Thinking = Levels(["low", "low", "medium", "high", "max"]);
const MINIMAL_TO_HIGH: Thinking = Levels(["minimal", "low", "medium", "high", "high"]);
const CLAUDE_BUDGET: Thinking = Budget { least: 0, most: 48_000 };

/// Names, the tokens that a prompt may have, and thinking. The first row that matches wins.
const MODELS: &[(&[&str], u64, Thinking)] = &[
    (&["claude-opus-5-5", "claude-sonnet-5-5"], 1_000_000, ALWAYS_TO_MAX),
    (&["claude-opus-5", "claude-sonnet-5"], 1_000_000, UP_TO_MAX),
    (&["claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8"], 1_000_000, UP_TO_MAX),
    (&["claude-sonnet-4-6"], 1_000_000, UP_TO_HIGH),
    (&["claude-opus-4", "claude-sonnet-4", "claude-haiku-4"], 200_000, CLAUDE_BUDGET),
    (&["claude-fable", "claude-mythos"], 1_000_000, ALWAYS_TO_MAX),
    (&["claude-3"], 200_000, Never),
    (&["claude"], 200_000, ALWAYS_TO_MAX),
    (&["gpt-6"], 272_000, ALWAYS_TO_MAX),
    (&["gpt-5-6"], 272_000, UP_TO_MAX),
    (&["gpt-5-2-codex", "gpt-5-3-codex"], 272_000, ALWAYS_TO_XHIGH),
    (&["gpt-5-codex", "gpt-5-1-codex"], 272_000, ALWAYS_TO_HIGH),
    (&["gpt-5-pro", "gpt-5-2-pro", "gpt-5-4-pro", "gpt-5-5-pro"], 272_000, Levels(["high"; 5])),
    (&["gpt-5-chat", "gpt-5-1-chat", "gpt-5-2-chat", "gpt-5-3-chat", "gpt-4o"], 128_000, Never),
    (&["gpt-5-2", "gpt-5-3", "gpt-5-4", "gpt-5-5"], 272_000, UP_TO_XHIGH),
    (&["gpt-5-1"], 272_000, UP_TO_HIGH),
    (&["gpt-5"], 272_000, MINIMAL_TO_HIGH),
    (&["gpt-4-1"], 1_000_000, Never),
    (&["gpt-oss"], 128_000, ALWAYS_TO_HIGH),
    (&["o1", "o3", "o4"], 200_000, ALWAYS_TO_HIGH),
    (&["gemini-3-pro"], 1_000_000, Levels(["low", "low", "high", "high", "high"])),
    (&["gemini-3-flash"], 1_000_000, MINIMAL_TO_HIGH),
    (&["gemini-2-5-pro"], 1_000_000, Budget { least: 128, most: 32_768 }),
    (&["gemini-2-5"], 1_000_000, Budget { least: 0, most: 24_576 }),
    (&["gemini-1", "gemini-2"], 1_000_000, Never),
    (&["gemini"], 1_000_000, ALWAYS_TO_HIGH),
    (&["deepseek-v4"], 1_000_000, Levels(["none", "low", "high", "high", "max"])),
];

/// The output limit to ask for where a protocol demands one. The first row that matches wins.
const OUTPUT_TOKENS: &[(&[&str], u64)] = &[
    (&["claude-3"], 4_096),
    (&["claude-opus-4-0", "claude-opus-4-1", "claude-opus-4-20250514"], 32_000),
    (&["claude", "deepseek-v4"], 64_000),
];

/// Models that can load a tool in the middle of a conversation. The first row that matches wins.
const LOADS_TOOLS: &[(&[&str], bool)] = &[
    (&["claude-opus-4-5", "claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8", "claude-opus-5"], true),
    (&["claude-sonnet-4-5", "claude-sonnet-4-6", "claude-sonnet-5"], true),
    (&["claude-haiku-4-5", "claude-haiku-5", "claude-fable", "claude-mythos"], true),
    (&["gpt-5-4-nano"], false),
    (&["gpt-5-4", "gpt-5-5", "gpt-5-6", "gpt-6"], true),
];

/// List prices by preset and exact name, as a near name may cost something else.
const PRICES: &[(&str, &str, Price)] = &[
    ("anthropic", "claude-opus-5-5", cents(400, 20, 500, 2000)),
    ("anthropic", "claude-opus-5", cents(500, 50, 625, 2500)),
];

const fn cents(input: u64, cached: u64, cache_write: u64, output: u64) -> Price {
    const CENT: u64 = 10_000;
    Price {
        input: input * CENT,
        cached: cached * CENT,
        cache_write: cache_write * CENT,
        output: output * CENT,
    }
}

pub fn price(origin: &Origin, tuning: &Tuning) -> Option<Price> {
    let listed =
        PRICES.iter().find(|(provider, model, _)| origin.provider == *provider && origin.model == *model);
    tuning.price.or(listed.map(|row| row.2))
}

/// A model's name in the tables' spelling: lower case, `-` for `.`, and no gateway's prefix.
pub struct Name(String);

impl Name {
    pub fn of(model: &str) -> Self {
        let name = model.to_lowercase();
        let last = name.rsplit('/').next().unwrap_or_default();
        Self(last.rsplit("anthropic.").next().unwrap_or_default().replace('.', "-"))
    }

    /// Whether it starts with one of these, in whole words: `gpt-5-2025` is no `gpt-5-2`.
    pub fn is(&self, prefixes: &[&str]) -> bool {
        let mut rests = prefixes.iter().filter_map(|prefix| self.0.strip_prefix(prefix));
        rests.any(|rest| !rest.starts_with(char::is_alphanumeric))
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.0.contains(word))
    }

    pub fn thinking(&self) -> Thinking {
        MODELS.iter().find(|row| self.is(row.0)).map_or(Unknown, |row| row.2)
    }

    pub fn loads_tools(&self) -> bool {
        LOADS_TOOLS.iter().find(|row| self.is(row.0)).is_some_and(|row| row.1)
    }

    pub fn output_tokens(&self) -> u64 {
        OUTPUT_TOKENS.iter().find(|row| self.is(row.0)).map_or(8_192, |row| row.1)
    }
}

impl Thinking {
    /// The model's nearest word for `effort`, if it thinks at all.
    pub fn level(self, effort: Effort) -> Option<&'static str> {
        match self {
            Never => None,
            Levels(words) => Some(pick(words, effort)),
            Budget { least: 1.., .. } => ALWAYS_TO_HIGH.level(effort),
            Unknown | Budget { .. } => UP_TO_HIGH.level(effort),
        }
    }

    /// The tokens that `effort` stands for, if the model takes a number.
    pub fn budget(self, effort: Effort) -> Option<u64> {
        match self {
            Never | Levels(_) => None,
            Budget { least, most } => Some(pick([0, 2_048, 8_192, 24_576, most], effort).clamp(least, most)),
            Unknown => Budget { least: 0, most: 24_576 }.budget(effort),
        }
    }
}

fn pick<T>([off, low, medium, high, max]: [T; 5], effort: Effort) -> T {
    match effort {
        Effort::Off => off,
        Effort::Low => low,
        Effort::Medium => medium,
        Effort::High => high,
        Effort::Max => max,
    }
}

/// How many tokens the model's context holds.
pub fn context_window(origin: &Origin, tuning: &Tuning) -> u64 {
    let name = Name::of(&origin.model);
    let known = MODELS.iter().find(|row| name.is(row.0)).map(|row| row.1);
    tuning.context_window.or(known).unwrap_or(128_000)
}
