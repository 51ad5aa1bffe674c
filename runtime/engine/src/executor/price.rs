//! Works out what a turn has cost.

use std::sync::Arc;
use std::time::SystemTime;

use crate::gateway::{Reply, Tokens};

/// What Anthropic charges for writing to its one-hour cache, as a multiple of the price of input.
const HOUR_CACHE_MARKUP: f64 = 2.0;
/// The number of tokens that a rate is for.
const TOKENS_PER_RATE: f64 = 1e6;

/// Returns the cost of some tokens, given the model that the provider says has answered and when it
/// was asked.
pub(super) type PriceList = dyn Fn(Tokens, Option<&str>, SystemTime) -> Option<f64> + Send + Sync;

/// The sources of a model's prices.
#[derive(Clone)]
pub(super) struct Pricing {
    /// The price that the project gives.
    pub configured: Option<Price>,
    /// The prices of well-known models. Its first use may be slow, so it is consulted only after a
    /// request has been sent.
    pub list: Option<Arc<PriceList>>,
}

impl Pricing {
    /// Returns the cost of a reply. The project's price comes first, then what the provider says
    /// that it has charged, and then the list.
    pub(super) fn cost_of_reply(&self, reply: &Reply, sent_at: SystemTime) -> Option<f64> {
        let Some(tokens) = reply.tokens else {
            return reply.charge;
        };
        if self.configured.is_none() && reply.charge.is_some() {
            return reply.charge;
        }
        self.cost_of_tokens(tokens, reply.model.as_deref(), sent_at)
    }

    pub(super) fn cost_of_tokens(
        &self,
        tokens: Tokens,
        answered_by: Option<&str>,
        sent_at: SystemTime,
    ) -> Option<f64> {
        if let Some(price) = self.configured {
            return Some(price.cost_of(tokens));
        }
        let list = self.list.as_ref()?;
        list(tokens, answered_by, sent_at)
    }
}

/// The price of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    /// The rates for most turns.
    pub standard: Rates,
    /// A threshold and its rates. A turn with more input tokens than that is charged at those
    /// rates, for all of its tokens.
    pub long_prompt: Option<(u64, Rates)>,
}

/// Prices in US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    /// The price of input that the provider's cache has no part in.
    pub input: f64,
    /// The price of output.
    pub output: f64,
    /// The price of input that is read from the provider's cache.
    pub cache_read: f64,
    /// The price of input that is written to the provider's cache.
    pub cache_write: f64,
}

impl Price {
    fn cost_of(self, tokens: Tokens) -> f64 {
        let rates = match self.long_prompt {
            Some((threshold, rates)) if tokens.input > threshold => rates,
            _ => self.standard,
        };
        let uncached_input = tokens
            .input
            .saturating_sub(tokens.cache_read)
            .saturating_sub(tokens.cache_write);
        let short_cache_write = tokens.cache_write.saturating_sub(tokens.cache_write_hour);

        let cost = uncached_input as f64 * rates.input
            + tokens.cache_read as f64 * rates.cache_read
            + short_cache_write as f64 * rates.cache_write
            + tokens.cache_write_hour as f64 * (HOUR_CACHE_MARKUP * rates.input)
            + tokens.output as f64 * rates.output;
        cost / TOKENS_PER_RATE
    }
}
