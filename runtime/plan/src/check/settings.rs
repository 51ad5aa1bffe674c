//! What the project's configuration means to a plan.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_contracts::{Code, Diagnostic, SkillId, Span};

use crate::ModelId;
use crate::policy::{Contract, Pattern, Rule};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub models: IndexMap<String, Arc<ModelId>>,
    /// A model that answers in place of every other.
    pub forced_model: Option<Arc<ModelId>>,
    pub skills: Vec<(Pattern, ModelOptions)>,
    pub capabilities: IndexMap<String, Arc<Contract>>,
    pub policy: Vec<Arc<Rule>>,
    /// `{"vars": …}`, as policy's conditions see it.
    pub vars: Arc<serde_json::Value>,
    /// The names of the models that have no price, and of those that cannot call tools.
    pub unpriced: Vec<String>,
    pub without_tools: Vec<String>,
}

/// How a skill is run. A step may say, and so may the project.
#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    pub model: Option<(String, Span)>,
    pub max_turns: Option<u32>,
    pub repairs: Option<u32>,
}

impl ModelOptions {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            model: fields.optional("model", |node| Ok((node.string()?, node.span.clone()))),
            max_turns: fields.optional("max_turns", Node::positive),
            repairs: fields.optional("repairs", Node::count),
        }
    }

    fn or(self, other: &Self) -> Self {
        Self {
            model: self.model.or_else(|| other.model.clone()),
            max_turns: self.max_turns.or(other.max_turns),
            repairs: self.repairs.or(other.repairs),
        }
    }
}

impl Settings {
    /// The step's own options, then those of the most precise pattern that names the skill, and so on.
    pub(super) fn options(&self, skill: &SkillId, own: &ModelOptions) -> ModelOptions {
        let mut matching: Vec<_> = self.skills.iter().filter(|(pattern, _)| pattern.matches(skill.as_str())).collect();
        matching.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.precision()));
        matching.into_iter().fold(own.clone(), |options, (_, further)| options.or(further))
    }

    pub fn model(&self, name: &str, mention: &Span) -> Read<Arc<ModelId>> {
        self.forced_model.as_ref().or(self.models.get(name)).cloned().ok_or_else(|| {
            Diagnostic::error(
                Code::UnknownModel,
                format!("there is no model named `{name}` in `stipule.yaml`"),
                mention,
            )
            .help(format!("add one, such as `models: {{{name}: {{provider: embedded}}}}`"))
            .suggest(name, self.models.keys())
        })
    }
}
