//! What has been spent on models.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Fact, is_default};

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
    /// Absent as soon as one request's cost is unknown.
    pub cost_usd: Option<f64>,
    /// Requests that were sent and never answered. The provider may have charged for them.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered_requests: u64,
    /// The cost with an estimate for each of those, if there are any and the models have prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_cost_usd: Option<f64>,
    #[serde(skip)]
    pub(crate) estimated_tokens: u64,
    #[serde(skip)]
    pub(crate) answers: u64,
    /// Whether an answer came without its counts of tokens.
    #[serde(skip)]
    pub has_uncounted: bool,
}

/// What requests that were never answered may have used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub requests: u64,
    pub tokens: u64,
    /// Absent if a model's price is unknown.
    pub usd: Option<f64>,
}

impl Default for Estimate {
    fn default() -> Self {
        Self {
            requests: 0,
            tokens: 0,
            usd: Some(0.0),
        }
    }
}

impl Estimate {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            tokens: self.tokens + other.tokens,
            usd: sum(self.usd, other.usd),
        }
    }
}

fn sum(first: Option<f64>, second: Option<f64>) -> Option<f64> {
    Some(first? + second?)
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
            unanswered_requests: 0,
            estimated_cost_usd: None,
            estimated_tokens: 0,
            answers: 0,
            has_uncounted: false,
        }
    }
}

impl Usage {
    pub fn count(&mut self, fact: &Fact) {
        match fact {
            Fact::TurnRequested(_) => self.model_calls += 1,
            Fact::TurnAnswered {
                is_cached: true, ..
            } => self.model_calls = self.model_calls.saturating_sub(1),
            Fact::TurnAnswered { reply, cost, .. } => {
                self.answers += 1;
                self.has_uncounted |= reply.tokens.is_none();
                let tokens = reply.tokens.unwrap_or_default();
                for (total, count) in [
                    (&mut self.input_tokens, tokens.input),
                    (&mut self.output_tokens, tokens.output),
                    (&mut self.cache_read_tokens, tokens.cache_read),
                    (&mut self.cache_write_tokens, tokens.cache_write),
                    (&mut self.reasoning_tokens, tokens.reasoning),
                ] {
                    *total = total.saturating_add(count);
                }
                self.cost_usd = sum(self.cost_usd, *cost);
                self.estimated_cost_usd = sum(self.estimated_cost_usd, *cost);
            }
            Fact::RequestsLost(estimate) => {
                self.estimated_cost_usd = sum(self.budgeted_usd(), estimate.usd);
                self.estimated_tokens += estimate.tokens;
                self.unanswered_requests += estimate.requests;
                // Only a model that is free is known to have charged nothing.
                if estimate.usd != Some(0.0) {
                    self.cost_usd = None;
                }
            }
            _ => {}
        }
    }

    /// Adds what other work has used.
    pub fn add(&mut self, other: &Self) {
        if self.unanswered_requests + other.unanswered_requests > 0 {
            self.estimated_cost_usd = sum(self.budgeted_usd(), other.budgeted_usd());
        }
        self.cost_usd = sum(self.cost_usd, other.cost_usd);
        self.has_uncounted |= other.has_uncounted;
        for (total, count) in [
            (&mut self.model_calls, other.model_calls),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.cache_read_tokens, other.cache_read_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
            (&mut self.unanswered_requests, other.unanswered_requests),
            (&mut self.estimated_tokens, other.estimated_tokens),
            (&mut self.answers, other.answers),
        ] {
            *total = total.saturating_add(count);
        }
    }

    /// Returns the dollars that count against a budget: the cost, with estimates for unanswered
    /// requests.
    pub fn budgeted_usd(&self) -> Option<f64> {
        if self.unanswered_requests == 0 {
            self.cost_usd
        } else {
            self.estimated_cost_usd
        }
    }

    pub(crate) fn budgeted_tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.estimated_tokens)
    }

    pub(crate) fn is_changed_by(fact: &Fact) -> bool {
        matches!(
            fact,
            Fact::TurnRequested(_) | Fact::TurnAnswered { .. } | Fact::RequestsLost(_)
        )
    }

    pub fn is_nothing(&self) -> bool {
        self.model_calls == 0
    }
}
