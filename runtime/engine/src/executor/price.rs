//! What tokens cost.

use std::sync::Arc;
use std::time::SystemTime;

use crate::gateway::{Reply, Tokens};

/// What Anthropic charges for writing to its one-hour cache, as a multiple of the price of input.
const HOUR_MARKUP: f64 = 2.0;

/// Returns the cost of some tokens, given the model that the provider says has answered and when it
/// was asked.
pub(super) type Lookup = dyn Fn(Tokens, Option<&str>, SystemTime) -> Option<f64> + Send + Sync;

/// How a model's turns are priced: by the project's own price, or else by a list of well-known
/// models.
#[derive(Clone)]
pub(super) struct Pricing {
    pub own: Option<Price>,
    /// Its first use may be slow, so it is consulted only after a request has been sent.
    pub list: Option<Arc<Lookup>>,
}

impl Pricing {
    /// The project's price comes first, then what the provider says that it has charged, and then
    /// the list.
    pub(super) fn of_reply(&self, reply: &Reply, asked_at: SystemTime) -> Option<f64> {
        let Some(tokens) = reply.tokens else {
            return reply.charge;
        };
        if self.own.is_none() && reply.charge.is_some() {
            return reply.charge;
        }
        self.of_tokens(tokens, reply.model.as_deref(), asked_at)
    }

    pub(super) fn of_tokens(
        &self,
        tokens: Tokens,
        answered_by: Option<&str>,
        asked_at: SystemTime,
    ) -> Option<f64> {
        match (self.own, &self.list) {
            (Some(price), _) => Some(price.of(tokens)),
            (None, Some(list)) => list(tokens, answered_by, asked_at),
            (None, None) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub usual: Rates,
    /// A turn with more input tokens than this is charged at these rates, for all of its tokens.
    pub long_prompt: Option<(u64, Rates)>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Price {
    pub(super) fn of(
        self,
        Tokens {
            input,
            output,
            cache_read,
            cache_write,
            cache_write_hour,
            ..
        }: Tokens,
    ) -> f64 {
        let rates = self
            .long_prompt
            .filter(|&(above, _)| input > above)
            .map_or(self.usual, |(_, rates)| rates);
        let fresh = input.saturating_sub(cache_read).saturating_sub(cache_write);
        let parts = [
            (fresh, rates.input),
            (cache_read, rates.cache_read),
            (
                cache_write.saturating_sub(cache_write_hour),
                rates.cache_write,
            ),
            (cache_write_hour, HOUR_MARKUP * rates.input),
            (output, rates.output),
        ];
        parts
            .iter()
            .map(|&(count, rate)| count as f64 * rate)
            .sum::<f64>()
            / 1e6
    }
}
