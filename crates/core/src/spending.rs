//! What a session has used of its model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Usage;

/// Millionths of a US dollar for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Price {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    pub usage: Usage,
    /// Millionths of a US dollar, for the replies whose price was known.
    pub cost: u64,
    /// Some reply had no price, so `cost` is too low.
    pub unpriced: bool,
    /// The size of the context after the last reply, as its provider counted.
    pub context_tokens: u64,
}

impl Spending {
    pub fn add(&mut self, usage: Usage, price: Option<Price>) {
        self.usage += usage;
        self.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        self.unpriced |= price.is_none();
        let price = price.unwrap_or_default();
        let plain =
            usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        let parts = [
            (plain, price.input),
            (usage.cached_tokens, price.cached),
            (usage.cache_write_tokens, price.cache_write),
            (usage.output_tokens, price.output),
        ];
        let cost = parts
            .into_iter()
            .fold(0u64, |sum, (tokens, price)| sum.saturating_add(tokens.saturating_mul(price)));
        self.cost = self.cost.saturating_add(cost / 1_000_000);
    }
}

#[cfg(test)]
#[test]
fn each_kind_of_token_has_its_own_price() {
    let usage = Usage { input_tokens: 1110, cached_tokens: 1000, cache_write_tokens: 100, output_tokens: 1 };
    let price = Price { input: 4_000_000, cached: 400_000, cache_write: 5_000_000, output: 20_000_000 };
    let mut spending = Spending::default();
    spending.add(usage, Some(price));
    assert_eq!(
        (spending.cost, spending.unpriced, spending.context_tokens),
        (40 + 400 + 500 + 20, false, 1111)
    );
    spending.add(usage, None);
    assert_eq!((spending.cost, spending.unpriced), (960, true));
}
