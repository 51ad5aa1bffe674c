//! What the project's configuration means to a plan.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_contracts::{Code, Diagnostic, Skill, SkillId, Span};

use crate::ModelId;
use crate::policy::{Contract, Pattern, Policy, Rule};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub models: IndexMap<String, ModelProfile>,
    /// A model that answers in place of every other.
    pub forced_model: Option<String>,
    pub skills: Vec<(Pattern, ModelOptions)>,
    pub capabilities: IndexMap<String, Arc<Contract>>,
    pub policy: Vec<Arc<Rule>>,
    /// `{"vars": …}`, as policy's conditions see it.
    pub vars: Arc<serde_json::Value>,
}

/// What the checker knows of a model.
#[derive(Clone, Debug, Default)]
pub struct ModelProfile {
    pub id: Arc<ModelId>,
    /// Each as [`feature`] spells it.
    pub features: Vec<String>,
    pub has_own_price: bool,
    /// Whether it is an agent with tools of its own, whose writes the runtime cannot hold back.
    pub has_own_tools: bool,
    pub tier: stipule_prompts::specialization::Tier,
    pub fallback: Vec<String>,
    listing: Option<Listing>,
}

/// Says whether a list of prices has a model. Looking there is slow, and only a budget in dollars
/// needs it.
#[derive(Clone)]
struct Listing(Arc<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for Listing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Listing")
    }
}

impl ModelProfile {
    pub(crate) fn is_confined(&self) -> bool {
        // REMOVE: use has_own_tools alone, once the project sets it
        let is_command = self.id.provider == "command";
        !self.has_own_tools && !is_command
    }

    /// Counts the model as priced if `is_listed` says so. That is asked only when the answer
    /// matters.
    pub fn price_if(&mut self, is_listed: impl Fn() -> bool + Send + Sync + 'static) {
        self.listing = Some(Listing(Arc::new(is_listed)));
    }

    /// This may have to decode the list of prices, so ask only where there is a budget in dollars.
    pub fn is_priced(&self) -> bool {
        self.has_own_price
            || self
                .listing
                .as_ref()
                .is_some_and(|Listing(is_listed)| is_listed())
    }
}

/// The one spelling of a feature's name.
pub fn feature(typed: &str) -> String {
    match typed
        .trim()
        .to_lowercase()
        .replace(['-', ' '], "_")
        .as_str()
    {
        "tool_calling" | "tool_calls" | "tool_use" | "function_calling" => "tools",
        "structured_outputs" | "json_schema" => "structured_output",
        other => other,
    }
    .to_owned()
}

/// How a skill is run. A step may say, and so may the project.
#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    pub model: Option<(String, Span)>,
    pub max_turns: Option<u32>,
    pub max_tool_result_bytes: Option<u32>,
    pub repairs: Option<u32>,
    pub cache: Option<std::time::Duration>,
}

impl ModelOptions {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            model: fields.optional("model", |node| Ok((node.string()?, node.span.clone()))),
            max_turns: fields.optional("max_turns", Node::positive),
            max_tool_result_bytes: fields.optional("max_tool_result_bytes", Node::positive),
            repairs: fields.optional("repairs", Node::count),
            cache: fields.optional("cache", Node::duration),
        }
    }

    fn or(self, other: &Self) -> Self {
        Self {
            model: self.model.or_else(|| other.model.clone()),
            max_turns: self.max_turns.or(other.max_turns),
            max_tool_result_bytes: self.max_tool_result_bytes.or(other.max_tool_result_bytes),
            repairs: self.repairs.or(other.repairs),
            cache: self.cache.or(other.cache),
        }
    }
}

impl Settings {
    pub fn policy(&self) -> Policy {
        Policy {
            rules: self.policy.clone(),
            vars: Arc::clone(&self.vars),
        }
    }

    /// The step's own options, then those of the most precise pattern that names the skill, and so
    /// on.
    pub(crate) fn options(&self, skill: &SkillId, own: &ModelOptions) -> ModelOptions {
        let mut matching: Vec<_> = self
            .skills
            .iter()
            .filter(|(pattern, _)| pattern.matches(skill.as_str()))
            .collect();
        matching.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.precision()));
        matching
            .into_iter()
            .fold(own.clone(), |options, (_, further)| options.or(further))
    }

    /// For an eval, which reaches nothing: the skill is granted all that it requires, even what
    /// nothing binds.
    pub fn granting(&self, skill: &Skill) -> Self {
        let (mut settings, span) = (self.clone(), skill.place("required_capabilities"));
        for name in &skill.definition.terms.required_capabilities {
            settings
                .capabilities
                .entry(name.clone())
                .or_insert_with(|| Arc::new(Contract::bare(name, span)));
        }
        let capabilities = vec![Pattern {
            text: "*".to_owned(),
            span: span.clone(),
        }];
        Self {
            policy: vec![Arc::new(Rule {
                capabilities,
                ..Rule::built_in(span)
            })],
            ..settings
        }
    }

    /// This may have to decode the list of prices, so ask only where there is a budget in dollars.
    pub fn is_unpriced(&self, model: &str) -> bool {
        self.models
            .get(model)
            .is_some_and(|profile| !profile.is_priced())
    }

    /// A model, then its fallbacks, then theirs, each once.
    pub(crate) fn with_fallbacks<'a>(&'a self, first: &'a ModelProfile) -> Vec<&'a ModelProfile> {
        let (mut all, mut next) = (vec![first], 0);
        while let Some(&model) = all.get(next) {
            for fallback in model
                .fallback
                .iter()
                .filter_map(|name| self.models.get(name))
            {
                all.extend(
                    all.iter()
                        .all(|known| known.id != fallback.id)
                        .then_some(fallback),
                );
            }
            next += 1;
        }
        all
    }

    pub fn model(&self, name: &str, mention: &Span) -> Read<&ModelProfile> {
        self.models
            .get(self.forced_model.as_deref().unwrap_or(name))
            .ok_or_else(|| {
                Diagnostic::error(
                    Code::UnknownModel,
                    format!("there is no model named `{name}` in `stipule.yaml`"),
                    mention,
                )
                .help(format!(
                    "add one, such as `models: {{{name}: {{provider: embedded}}}}`"
                ))
                .suggest(name, self.models.keys())
            })
    }
}
