//! Counting the requests of a turn that were sent and never answered. Providers charge for those too.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Price;
use crate::gateway::{Request, Tokens};
use crate::state::size;
use crate::{Allowance, Estimate};

/// English takes about four, and JSON and other languages fewer.
const BYTES_PER_TOKEN: u64 = 3;
const ASSUMED_OUTPUT_TOKENS: u64 = 1000;

/// It outlives the turn's future, which is dropped when the step's time is up.
pub(super) struct Meter {
    lost: Mutex<Estimate>,
    allowance: Allowance,
}

impl Meter {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self { lost: Mutex::default(), allowance }
    }

    /// Counts a request as lost. Returns the count before it, to [restore](Self::restore) once its fate is known.
    pub(super) fn count(&self, request: &Request, price: Option<Price>) -> Estimate {
        let mut lost = self.lock();
        let before = *lost;
        *lost = before.plus(estimate(request, price));
        before
    }

    pub(super) fn restore(&self, before: Estimate) {
        *self.lock() = before;
    }

    pub(super) fn lost(&self) -> Estimate {
        *self.lock()
    }

    pub(super) fn is_over_budget(&self) -> bool {
        let lost = self.lost();
        let is_over =
            lost.tokens as f64 >= self.allowance.tokens || lost.usd.is_some_and(|usd| usd >= self.allowance.usd);
        lost.requests > 0 && is_over
    }

    fn lock(&self) -> MutexGuard<'_, Estimate> {
        self.lost.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn estimate(request: &Request, price: Option<Price>) -> Estimate {
    let mut bytes = request.system.len();
    for message in &request.messages {
        bytes += message.content.len();
        bytes += message.tool_calls.iter().map(|call| call.arguments.len()).sum::<usize>();
    }
    for tool in &request.tools {
        bytes += size::of_value(&tool.parameters) + tool.description.as_ref().map_or(0, String::len);
    }

    let tokens = Tokens { input: bytes as u64 / BYTES_PER_TOKEN, output: ASSUMED_OUTPUT_TOKENS, ..Tokens::default() };
    Estimate { requests: 1, tokens: tokens.input + tokens.output, usd: price.map(|price| price.of(tokens)) }
}
