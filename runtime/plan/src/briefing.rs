//! The part of a skill's request to a model that is the same for every input.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stipule_contracts::skill::ContextSource;

/// What a model is told whatever the input. It is stored once, and every decision refers to it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// The system prompt.
    pub system: String,
    /// The turns that come before the real one, each a question and its answer.
    pub examples: Vec<(String, String)>,
    /// The context files, as they open the user's turn.
    pub preface: String,
    /// Where that context came from.
    pub context: Vec<ContextSource>,
    /// Whether the input's `task` is asked as it stands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asks_in_text: bool,
}

impl Briefing {
    /// Returns the user's turn of a skill without a `prompt`.
    ///
    /// `gathered` has the results of its context calls. They stay JSON, so that none can pass for a
    /// heading.
    pub fn question(&self, input: &Value, gathered: &Map<String, Value>) -> String {
        let preface = &self.preface;
        if self.asks_in_text
            && let Some(task) = input["task"].as_str()
        {
            return format!("{preface}{task}");
        }

        let sections: String = gathered
            .iter()
            .map(|(name, value)| format!("# {name}\n\n{value}\n\n"))
            .collect();
        if preface.is_empty() && sections.is_empty() {
            return input.to_string();
        }
        format!("{preface}{sections}# input\n\n{input}")
    }
}
