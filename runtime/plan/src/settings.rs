//! What the project's configuration means to a plan.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::{Skill, SkillId};
use stipule_prompts::specialization::Tier;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Span};

use crate::policy::{Contract, Pattern, Policy, Rule};
use crate::{ModelId, PromotedModel};

/// The feature of a model that can call tools.
pub(crate) const TOOLS_FEATURE: &str = "tools";

/// The models, capabilities and policy that a graph is bound to.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The models, by their names in the project.
    pub models: IndexMap<String, ModelProfile>,
    /// The name of a model that answers in place of every other.
    pub forced_model: Option<String>,
    /// The promoted models, for a skill that is tried by itself. A workflow gets them with the
    /// versions of its skills.
    pub promoted_models: HashMap<SkillId, PromotedModel>,
    /// Options for the skills whose ids match each pattern.
    pub skills: Vec<(Pattern, ModelOptions)>,
    /// The contracts of the capabilities, by name.
    pub capabilities: IndexMap<String, Arc<Contract>>,
    /// The rules of the policy, in order.
    pub policy: Vec<Arc<Rule>>,
    /// The object `{"vars": …}`, as policy's conditions see it.
    pub vars: Arc<Value>,
}

/// What the checker knows of a model.
#[derive(Clone, Debug, Default)]
pub struct ModelProfile {
    /// Which model it is.
    pub id: Arc<ModelId>,
    /// What it can do, each spelled as [`normalize_feature`] spells it.
    pub features: Vec<String>,
    /// Whether the project gives its price.
    pub has_own_price: bool,
    /// Whether it is an agent with tools of its own, whose writes the runtime cannot hold back.
    pub has_own_tools: bool,
    /// Its tier, which specialization goes by.
    pub tier: Tier,
    /// The names of the models that may stand in for it.
    pub fallback: Vec<String>,
    price_lookup: Option<PriceLookup>,
}

/// Says whether a list of prices has a model. Looking there is slow, and only a budget in dollars
/// needs it.
#[derive(Clone)]
struct PriceLookup(Arc<dyn Fn() -> bool + Send + Sync>);

/// How a skill is run. A step may say, and so may the project.
#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    /// The name of the model, with the place where it is named.
    pub model: Option<(String, Span)>,
    /// How many turns the model may take in one attempt.
    pub max_turns: Option<u32>,
    /// How much of one tool result the model is shown.
    pub max_tool_result_bytes: Option<u32>,
    /// How often the model may correct an answer that does not fit the schema.
    pub repairs: Option<u32>,
    /// How old a cached answer may be.
    pub cache: Option<Duration>,
}

impl Settings {
    /// Returns the rules together with the variables that their conditions read.
    pub fn policy(&self) -> Policy {
        Policy {
            rules: self.policy.clone(),
            vars: Arc::clone(&self.vars),
        }
    }

    /// Returns settings that grant a skill all that it requires, even what nothing binds. They are
    /// for an eval, which reaches nothing.
    pub fn with_all_granted(&self, skill: &Skill) -> Self {
        let span = skill.span_of("required_capabilities");
        let mut settings = self.clone();

        for name in &skill.definition.metadata.required_capabilities {
            settings
                .capabilities
                .entry(name.clone())
                .or_insert_with(|| Arc::new(Contract::read_only(name, span)));
        }

        let mut allow_all = Rule::built_in(span);
        allow_all.capabilities.push(Pattern {
            text: "*".to_owned(),
            span: span.clone(),
        });
        settings.policy = vec![Arc::new(allow_all)];
        settings
    }

    /// Returns the model that answers when `name` is asked for, which is the forced model if there
    /// is one.
    pub fn model(&self, name: &str, mention: &Span) -> Read<&ModelProfile> {
        let chosen = self.forced_model.as_deref().unwrap_or(name);
        if let Some(profile) = self.models.get(chosen) {
            return Ok(profile);
        }

        let message = format!("there is no model named `{name}` in `stipule.yaml`");
        let help = format!("add one, such as `models: {{{name}: {{provider: embedded}}}}`");
        let error = Diagnostic::error(Code::UnknownModel, message, mention).help(help);
        Err(error.suggest(name, self.models.keys()))
    }

    /// Says whether a model is known and has no price.
    ///
    /// This may have to decode the list of prices, so ask only where there is a budget in dollars.
    pub(crate) fn is_unpriced(&self, model: &str) -> bool {
        let profile = self.models.get(model);
        profile.is_some_and(|profile| !profile.is_priced())
    }

    /// Returns a step's own options, with the gaps filled from the patterns that match the skill.
    /// A more precise pattern comes first.
    pub(crate) fn options(&self, skill: &SkillId, own: &ModelOptions) -> ModelOptions {
        let mut matching: Vec<_> = self
            .skills
            .iter()
            .filter(|(pattern, _)| pattern.matches(skill.as_str()))
            .collect();
        matching.sort_by_key(|(pattern, _)| Reverse(pattern.precision()));

        let mut options = own.clone();
        for (_, defaults) in matching {
            options = options.or(defaults);
        }
        options
    }

    /// Returns a model, then its fallbacks, then theirs, each once.
    pub(crate) fn with_fallbacks<'a>(&'a self, first: &'a ModelProfile) -> Vec<&'a ModelProfile> {
        let mut models = vec![first];
        let mut next = 0;
        while let Some(&model) = models.get(next) {
            for name in &model.fallback {
                if let Some(fallback) = self.models.get(name)
                    && models.iter().all(|known| known.id != fallback.id)
                {
                    models.push(fallback);
                }
            }
            next += 1;
        }
        models
    }
}

impl ModelProfile {
    /// Counts the model as priced if `is_listed` says so. That is asked only when the answer
    /// matters.
    pub fn set_price_lookup(&mut self, is_listed: impl Fn() -> bool + Send + Sync + 'static) {
        self.price_lookup = Some(PriceLookup(Arc::new(is_listed)));
    }

    /// Says whether its price is known.
    ///
    /// This may have to decode the list of prices, so ask only where there is a budget in dollars.
    pub fn is_priced(&self) -> bool {
        if self.has_own_price {
            return true;
        }
        match &self.price_lookup {
            Some(PriceLookup(is_listed)) => is_listed(),
            None => false,
        }
    }

    /// Says whether it can call the tools that it is offered.
    pub fn can_call_tools(&self) -> bool {
        self.features.iter().any(|name| name == TOOLS_FEATURE)
    }

    pub(crate) fn is_confined(&self) -> bool {
        !self.has_own_tools
    }
}

impl fmt::Debug for PriceLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PriceLookup")
    }
}

impl ModelOptions {
    /// Reads the options from a step, or from an entry of the project's `skills`.
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            model: fields.optional("model", |node| Ok((node.string()?, node.span.clone()))),
            max_turns: fields.optional("max_turns", Node::positive),
            max_tool_result_bytes: fields.optional("max_tool_result_bytes", Node::positive),
            repairs: fields.optional("repairs", Node::count),
            cache: fields.optional("cache", Node::duration),
        }
    }

    fn or(self, defaults: &Self) -> Self {
        Self {
            model: self.model.or_else(|| defaults.model.clone()),
            max_turns: self.max_turns.or(defaults.max_turns),
            max_tool_result_bytes: self
                .max_tool_result_bytes
                .or(defaults.max_tool_result_bytes),
            repairs: self.repairs.or(defaults.repairs),
            cache: self.cache.or(defaults.cache),
        }
    }
}

/// Returns the standard spelling of a feature's name.
pub fn normalize_feature(name: &str) -> String {
    let name = name.trim().to_lowercase().replace(['-', ' '], "_");
    match name.as_str() {
        "tool_calling" | "tool_calls" | "tool_use" | "function_calling" => TOOLS_FEATURE.to_owned(),
        "structured_outputs" | "json_schema" => "structured_output".to_owned(),
        _ => name,
    }
}
