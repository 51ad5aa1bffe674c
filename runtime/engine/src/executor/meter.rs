//! Counts the requests of a turn that were sent and never answered, since providers charge for
//! those too.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::price::Pricing;
use crate::gateway::{Request, Tokens};
use crate::state::size;
use crate::usage::add_costs;
use crate::{Allowance, Estimate};

/// English takes about four bytes for a token, and JSON and other languages take fewer.
const BYTES_PER_TOKEN: u64 = 3;
const ASSUMED_OUTPUT_TOKENS: u64 = 1000;

/// The lost requests of one turn. It outlives the turn's future, which is dropped when the step's
/// time is up.
pub(super) struct Meter {
    lost: Mutex<Vec<LostRequest>>,
    allowance: Allowance,
}

/// Every request counts as lost while it is on its way, and most are then answered. So a request is
/// priced only when somebody asks.
struct LostRequest {
    tokens: Tokens,
    pricing: Pricing,
    sent_at: SystemTime,
}

impl Meter {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self {
            lost: Mutex::default(),
            allowance,
        }
    }

    /// Counts a request as lost, until [`uncount_last`](Self::uncount_last) is called.
    pub(super) fn count(&self, request: &Request, pricing: &Pricing, sent_at: SystemTime) {
        self.lock().push(LostRequest {
            tokens: estimate_tokens(request),
            pricing: pricing.clone(),
            sent_at,
        });
    }

    /// Stops counting the latest request, whose cost has become known.
    pub(super) fn uncount_last(&self) {
        self.lock().pop();
    }

    /// Returns what the lost requests may have used.
    pub(super) fn lost(&self) -> Estimate {
        let mut total = Estimate::default();
        for request in self.lock().iter() {
            let tokens = request.tokens;
            let cost = request
                .pricing
                .cost_of_tokens(tokens, None, request.sent_at);

            total.requests += 1;
            total.tokens += tokens.input + tokens.output;
            total.usd = add_costs(total.usd, cost);
        }
        total
    }

    /// Returns whether the lost requests have used up the turn's allowance.
    pub(super) fn is_over_budget(&self) -> bool {
        if self.allowance.tokens.is_infinite() && self.allowance.usd.is_infinite() {
            return false;
        }

        let lost = self.lost();
        let is_over_tokens = lost.tokens as f64 >= self.allowance.tokens;
        let is_over_usd = lost.usd.is_some_and(|usd| usd >= self.allowance.usd);
        lost.requests > 0 && (is_over_tokens || is_over_usd)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<LostRequest>> {
        self.lost.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn estimate_tokens(request: &Request) -> Tokens {
    let mut bytes = request.system.len();
    for message in &request.messages {
        bytes += message.content.len();
        for call in &message.tool_calls {
            bytes += call.arguments.len();
        }
    }
    for tool in &request.tools {
        bytes += size::of_value(&tool.parameters);
        bytes += tool.description.as_deref().unwrap_or_default().len();
    }

    Tokens {
        input: bytes as u64 / BYTES_PER_TOKEN,
        output: ASSUMED_OUTPUT_TOKENS,
        ..Tokens::default()
    }
}
