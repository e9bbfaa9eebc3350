//! Where the tokens of a request go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, Item, Session, ToolSpec};

/// About what vendors charge for a picture of the largest size that is sent.
const IMAGE_TOKENS: u64 = 2000;
/// What a message or a call costs besides its text.
const ITEM_TOKENS: u64 = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContextShare {
    pub what: String,
    /// An estimate, scaled to what the provider last counted.
    pub tokens: u64,
}

/// Four bytes of ASCII to a token, and one other character.
pub fn estimate_tokens(text: &str) -> u64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}

pub(crate) fn tools_tokens(tools: &[ToolSpec]) -> u64 {
    tools.iter().map(|tool| estimate_tokens(&serde_json::to_string(tool).unwrap_or_default())).sum()
}

impl Item {
    pub(crate) fn tokens(&self) -> u64 {
        let mut sum = ITEM_TOKENS;
        self.weigh(&mut |_, tokens| sum += tokens);
        sum
    }

    /// Calls `add` with the name and estimated tokens of each part.
    fn weigh(&self, add: &mut impl FnMut(&str, u64)) {
        add("Images", self.images().count() as u64 * IMAGE_TOKENS);
        match self {
            Self::User { text, .. } => add("Messages", estimate_tokens(text)),
            Self::Step(step) => {
                for block in &step.blocks {
                    match block {
                        Block::Text { text, .. } => add("Replies", estimate_tokens(text)),
                        Block::Reasoning { text, .. } if !step.disowned => {
                            add("Reasoning", estimate_tokens(text))
                        }
                        _ => {}
                    }
                }
                for exchange in &step.exchanges {
                    add("Calls", estimate_tokens(&exchange.arguments) + 2 * ITEM_TOKENS);
                    add(&format!("Results of {}", exchange.name), estimate_tokens(&exchange.output.text));
                }
            }
        }
    }
}

impl Session {
    /// Largest first.
    pub fn context_shares(&self) -> Vec<ContextShare> {
        let mut shares = std::collections::BTreeMap::<String, u64>::new();
        let mut add = |what: &str, tokens| *shares.entry(what.to_owned()).or_default() += tokens;
        if let Some(prefix) = &self.prefix {
            add("System text", estimate_tokens(&prefix.system));
            add("Tool definitions", tools_tokens(&prefix.tools));
            add("Found tools", tools_tokens(self.found_tools()));
        }
        self.context.items().iter().for_each(|item| item.weigh(&mut add));
        let (estimated, counted) = (shares.values().sum::<u64>(), self.spending.context_tokens);
        let scale = if counted == 0 { 1.0 } else { counted as f64 / estimated.max(1) as f64 };
        let share = |(what, tokens): (String, u64)| ContextShare {
            what,
            tokens: (tokens as f64 * scale).round() as u64,
        };
        let mut shares: Vec<_> = shares.into_iter().map(share).filter(|share| share.tokens > 0).collect();
        shares.sort_by_key(|share| std::cmp::Reverse(share.tokens));
        shares
    }
}
