//! Picks the next token from the model's logits.

use llguidance::toktrie::TokenId;

use crate::llama::unnormalized_softmax;

/// A temperature up to this counts as zero.
const MIN_TEMPERATURE: f64 = 1e-7;

/// How the model picks its tokens, and how many it may write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// The limit on the tokens of one reply. Without one, it is 1,024.
    pub max_tokens: Option<u32>,
    /// The sampling temperature. Without one, the likeliest token is always taken.
    pub temperature: Option<f64>,
}

/// Returns the next token, or `None` if there are no logits.
pub(crate) fn sample(logits: Vec<f32>, temperature: Option<f64>) -> Option<TokenId> {
    let likeliest = argmax(&logits)?;

    let token = match temperature {
        Some(temperature) if temperature > MIN_TEMPERATURE => {
            // Rounding can leave a draw without a token.
            draw(logits, temperature as f32).unwrap_or(likeliest)
        }
        _ => likeliest,
    };
    Some(token as TokenId)
}

fn argmax(logits: &[f32]) -> Option<usize> {
    let (token, _) = logits
        .iter()
        .enumerate()
        .max_by(|(_, left), (_, right)| left.total_cmp(right))?;
    Some(token)
}

/// Draws a token at random, with the probabilities that softmax gives at this temperature.
fn draw(mut logits: Vec<f32>, temperature: f32) -> Option<usize> {
    for logit in &mut logits {
        *logit /= temperature;
    }
    let total = unnormalized_softmax(&mut logits);
    let weights = logits;

    let mut remaining = total * fastrand::f32();
    for (token, weight) in weights.iter().enumerate() {
        remaining -= weight;
        if remaining < 0.0 {
            return Some(token);
        }
    }
    None
}
