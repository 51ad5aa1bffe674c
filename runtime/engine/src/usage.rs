//! What has been spent on models.

use schemars::JsonSchema;
use serde::Serialize;

use crate::event::Fact;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Usage {
    /// An answer from the response cache is none.
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// These two are a part of the input, and reasoning of the output.
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    /// Absent as soon as one answer's cost is unknown.
    pub cost_usd: Option<f64>,
    #[serde(skip)]
    pub(crate) answers: u64,
    /// Whether an answer came without its counts of tokens.
    #[serde(skip)]
    pub has_uncounted: bool,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            model_calls: 0,
            input_tokens: 0,
            output_tokens: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            reasoning_tokens: 0,
            cost_usd: Some(0.0),
            answers: 0,
            has_uncounted: false,
        }
    }
}

impl Usage {
    pub fn count(&mut self, fact: &Fact) {
        match fact {
            Fact::TurnRequested(_) => self.model_calls += 1,
            Fact::TurnAnswered { is_cached: true, .. } => self.model_calls = self.model_calls.saturating_sub(1),
            Fact::TurnAnswered { reply, cost, .. } => {
                self.answers += 1;
                self.has_uncounted |= reply.tokens.is_none();
                let tokens = reply.tokens.unwrap_or_default();
                for (sum, count) in [
                    (&mut self.input_tokens, tokens.input),
                    (&mut self.output_tokens, tokens.output),
                    (&mut self.cache_read_tokens, tokens.cache_read),
                    (&mut self.cache_write_tokens, tokens.cache_write),
                    (&mut self.reasoning_tokens, tokens.reasoning),
                ] {
                    *sum = sum.saturating_add(count);
                }
                self.cost_usd = self.cost_usd.zip(*cost).map(|(so_far, cost)| so_far + cost);
            }
            _ => {}
        }
    }

    pub fn is_nothing(&self) -> bool {
        self.model_calls == 0
    }
}
