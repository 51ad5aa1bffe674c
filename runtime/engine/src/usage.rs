//! The totals of what work has spent on models.

use schemars::JsonSchema;
use serde::Serialize;

use crate::event::{Estimate, Fact};
use crate::gateway::Reply;
use crate::serialization::is_default;

/// The requests, tokens and dollars that some work has spent on models.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Usage {
    /// The turns that a model was asked for. An answer from the response cache does not count.
    pub model_calls: u64,
    /// All input tokens.
    pub input_tokens: u64,
    /// All output tokens.
    pub output_tokens: u64,
    /// The input tokens that were read from a provider's cache.
    pub cache_read_tokens: u64,
    /// The input tokens that were written to a provider's cache.
    pub cache_write_tokens: u64,
    /// The output tokens that were spent on reasoning.
    pub reasoning_tokens: u64,
    /// The cost in US dollars. It is absent as soon as one request's cost is unknown.
    pub cost_usd: Option<f64>,
    /// The requests that were sent and never answered. The provider may have charged for them.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered_requests: u64,
    /// The cost with an estimate for each unanswered request, if there are any and the models have
    /// prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_cost_usd: Option<f64>,
    /// The tokens that the unanswered requests may have used.
    #[serde(skip)]
    pub(crate) estimated_tokens: u64,
    /// The requests that a model has answered.
    #[serde(skip)]
    pub(crate) answered_requests: u64,
    /// Whether an answer came without its token counts.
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
            unanswered_requests: 0,
            estimated_cost_usd: None,
            estimated_tokens: 0,
            answered_requests: 0,
            has_uncounted: false,
        }
    }
}

impl Usage {
    /// Returns whether [`count`](Self::count) would change anything for this fact.
    pub(crate) fn is_changed_by(fact: &Fact) -> bool {
        matches!(
            fact,
            Fact::TurnRequested(_) | Fact::TurnAnswered { .. } | Fact::RequestsLost(_)
        )
    }

    /// Adds what a fact says has been spent.
    pub fn count(&mut self, fact: &Fact) {
        match fact {
            Fact::TurnRequested(_) => self.model_calls += 1,
            Fact::TurnAnswered { is_cached, .. } if *is_cached => {
                // The turn was counted when it was requested, but it reached no model.
                self.model_calls = self.model_calls.saturating_sub(1);
            }
            Fact::TurnAnswered { reply, cost, .. } => self.count_reply(reply, *cost),
            Fact::RequestsLost(estimate) => self.count_lost_requests(estimate),
            _ => {}
        }
    }

    fn count_reply(&mut self, reply: &Reply, cost: Option<f64>) {
        self.answered_requests += 1;
        self.has_uncounted |= reply.tokens.is_none();

        let tokens = reply.tokens.unwrap_or_default();
        increase(&mut self.input_tokens, tokens.input);
        increase(&mut self.output_tokens, tokens.output);
        increase(&mut self.cache_read_tokens, tokens.cache_read);
        increase(&mut self.cache_write_tokens, tokens.cache_write);
        increase(&mut self.reasoning_tokens, tokens.reasoning);

        self.cost_usd = add_costs(self.cost_usd, cost);
        self.estimated_cost_usd = add_costs(self.estimated_cost_usd, cost);
    }

    fn count_lost_requests(&mut self, estimate: &Estimate) {
        self.estimated_cost_usd = add_costs(self.budgeted_usd(), estimate.usd);
        self.estimated_tokens += estimate.tokens;
        self.unanswered_requests += estimate.requests;

        if !estimate.is_free() {
            self.cost_usd = None;
        }
    }

    /// Adds what other work has used.
    pub fn add(&mut self, other: &Self) {
        if self.unanswered_requests + other.unanswered_requests > 0 {
            self.estimated_cost_usd = add_costs(self.budgeted_usd(), other.budgeted_usd());
        }
        self.cost_usd = add_costs(self.cost_usd, other.cost_usd);
        self.has_uncounted |= other.has_uncounted;

        increase(&mut self.model_calls, other.model_calls);
        increase(&mut self.input_tokens, other.input_tokens);
        increase(&mut self.output_tokens, other.output_tokens);
        increase(&mut self.cache_read_tokens, other.cache_read_tokens);
        increase(&mut self.cache_write_tokens, other.cache_write_tokens);
        increase(&mut self.reasoning_tokens, other.reasoning_tokens);
        increase(&mut self.unanswered_requests, other.unanswered_requests);
        increase(&mut self.estimated_tokens, other.estimated_tokens);
        increase(&mut self.answered_requests, other.answered_requests);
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

    /// Returns the tokens that count against a budget, with estimates for unanswered requests.
    pub(crate) fn budgeted_tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.estimated_tokens)
    }

    /// Returns whether no model was called.
    pub fn is_empty(&self) -> bool {
        self.model_calls == 0
    }
}

/// Adds to a total without overflowing, since a provider can report any number.
fn increase(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

/// Adds two costs. The sum is unknown if either is.
pub(crate) fn add_costs(first: Option<f64>, second: Option<f64>) -> Option<f64> {
    Some(first? + second?)
}
