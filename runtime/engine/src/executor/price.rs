//! What tokens cost.

use crate::gateway::Tokens;

/// What Anthropic charges for writing to its one-hour cache, as a multiple of the price of input.
const HOUR_MARKUP: f64 = 2.0;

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
    pub(super) fn of(self, Tokens { input, output, cache_read, cache_write, cache_write_hour, .. }: Tokens) -> f64 {
        let rates = self.long_prompt.filter(|&(above, _)| input > above).map_or(self.usual, |(_, rates)| rates);
        let fresh = input.saturating_sub(cache_read).saturating_sub(cache_write);
        let parts = [
            (fresh, rates.input),
            (cache_read, rates.cache_read),
            (cache_write.saturating_sub(cache_write_hour), rates.cache_write),
            (cache_write_hour, HOUR_MARKUP * rates.input),
            (output, rates.output),
        ];
        parts.iter().map(|&(count, rate)| count as f64 * rate).sum::<f64>() / 1e6
    }
}
