//! What has been spent on models.

use serde::Serialize;

use crate::event::Fact;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Absent as soon as one answer's cost is unknown.
    pub cost_usd: Option<f64>,
    #[serde(skip)]
    pub(crate) answers: u64,
    /// Whether an answer came without its counts of tokens.
    #[serde(skip)]
    pub(crate) has_uncounted: bool,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            model_calls: 0,
            input_tokens: 0,
            output_tokens: 0,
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
            Fact::TurnAnswered { reply, cost } => {
                self.answers += 1;
                self.has_uncounted |= reply.tokens.is_none();
                let tokens = reply.tokens.unwrap_or_default();
                self.input_tokens = self.input_tokens.saturating_add(tokens.input);
                self.output_tokens = self.output_tokens.saturating_add(tokens.output);
                self.cost_usd = self.cost_usd.zip(*cost).map(|(so_far, cost)| so_far + cost);
            }
            _ => {}
        }
    }
}
