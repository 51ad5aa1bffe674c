//! Counts the requests of a turn that were sent and never answered, since providers charge for
//! those too.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use stipule_contracts::file::{FileRef, is_image, is_text};

use super::price::Pricing;
use crate::gateway::{Request, Tokens};
use crate::state::size;
use crate::usage::add_costs;
use crate::{Allowance, Estimate};

/// English takes about four bytes for a token, and JSON and other languages take fewer.
const BYTES_PER_TOKEN: u64 = 3;
const ASSUMED_OUTPUT_TOKENS: u64 = 1000;
/// Providers shrink an image, so its bytes say little about its tokens.
const TOKENS_PER_IMAGE: u64 = 2000;
/// A page of a PDF is taken to have this many bytes, and to cost its text and its picture.
const BYTES_PER_PAGE: u64 = 100_000;
const TOKENS_PER_PAGE: u64 = 3000;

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

fn estimate_file_tokens(file: &FileRef) -> u64 {
    if is_text(&file.media_type) {
        file.bytes / BYTES_PER_TOKEN
    } else if is_image(&file.media_type) {
        TOKENS_PER_IMAGE
    } else {
        file.bytes.div_ceil(BYTES_PER_PAGE) * TOKENS_PER_PAGE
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

    let file_tokens: u64 = request.attachments().map(estimate_file_tokens).sum();

    Tokens {
        input: bytes as u64 / BYTES_PER_TOKEN + file_tokens,
        output: ASSUMED_OUTPUT_TOKENS,
        ..Tokens::default()
    }
}
