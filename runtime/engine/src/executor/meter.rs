//! Counting the requests of a turn that were sent and never answered. Providers charge for those
//! too.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::price::Pricing;
use crate::gateway::{Request, Tokens};
use crate::state::size;
use crate::{Allowance, Estimate};

/// English takes about four, and JSON and other languages fewer.
const BYTES_PER_TOKEN: u64 = 3;
const ASSUMED_OUTPUT_TOKENS: u64 = 1000;

/// It outlives the turn's future, which is dropped when the step's time is up.
pub(super) struct Meter {
    lost: Mutex<Vec<Lost>>,
    allowance: Allowance,
}

/// Every request counts as lost while it is on its way, and most are answered. So it is priced only
/// when somebody asks.
struct Lost {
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

    /// Counts a request as lost, until [`uncount_last`](Self::uncount_last) says that its fate is
    /// known.
    pub(super) fn count(&self, request: &Request, pricing: &Pricing, sent_at: SystemTime) {
        self.lock().push(Lost {
            tokens: estimate(request),
            pricing: pricing.clone(),
            sent_at,
        });
    }

    pub(super) fn uncount_last(&self) {
        self.lock().pop();
    }

    pub(super) fn lost(&self) -> Estimate {
        let mut total = Estimate::default();
        for Lost {
            tokens,
            pricing,
            sent_at,
        } in self.lock().iter()
        {
            let usd = pricing.of_tokens(*tokens, None, *sent_at);
            total = total.plus(Estimate {
                requests: 1,
                tokens: tokens.input + tokens.output,
                usd,
            });
        }
        total
    }

    pub(super) fn is_over_budget(&self) -> bool {
        if self.allowance.tokens.is_infinite() && self.allowance.usd.is_infinite() {
            return false;
        }

        let lost = self.lost();
        let is_over = lost.tokens as f64 >= self.allowance.tokens
            || lost.usd.is_some_and(|usd| usd >= self.allowance.usd);
        lost.requests > 0 && is_over
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Lost>> {
        self.lost.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn estimate(request: &Request) -> Tokens {
    let mut bytes = request.system.len();
    for message in &request.messages {
        bytes += message.content.len();
        bytes += message
            .tool_calls
            .iter()
            .map(|call| call.arguments.len())
            .sum::<usize>();
    }
    for tool in &request.tools {
        bytes +=
            size::of_value(&tool.parameters) + tool.description.as_ref().map_or(0, String::len);
    }

    Tokens {
        input: bytes as u64 / BYTES_PER_TOKEN,
        output: ASSUMED_OUTPUT_TOKENS,
        ..Tokens::default()
    }
}
