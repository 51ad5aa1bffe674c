//! Checking a step's use of a skill: its model, its grants and its context.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Report, SkillRef, Span, suggest};

use super::Checker;
use crate::expression::Names;
use crate::policy::Grant;
use crate::workflow::WrittenStep;
use crate::{Prepared, Resolved, SkillCall, feature};

const DEFAULT_MAX_TURNS: u32 = 16;
/// About 25,000 tokens.
const DEFAULT_MAX_TOOL_RESULT_BYTES: u32 = 80_000;
const DEFAULT_REPAIRS: u32 = 2;
const LONGEST_TOOL_NAME: usize = 64;

impl Checker<'_> {
    /// What stands in the way of the skill's grants goes to `refusals`.
    pub(super) fn skill_call(
        &self,
        reference: &SkillRef,
        mention: &Span,
        step: &WrittenStep,
        refusals: &Report,
    ) -> Option<SkillCall> {
        let resolved = self.around.library.skill(reference, mention, self.report);
        let call = |resolved: Option<Resolved>| {
            let grants = resolved
                .as_ref()
                .map(|resolved| self.grants(&resolved.prepared, mention, refusals));
            self.call_of(reference, resolved.zip(grants), step)
                .map(|call| self.guided(call, step))
        };
        let candidate = resolved
            .iter()
            .flat_map(Resolved::versions)
            .nth(1)
            .and_then(|it| call(Some(it)))
            .map(Box::new);
        call(resolved).map(|call| SkillCall { candidate, ..call })
    }

    pub(super) fn call_of(
        &self,
        reference: &SkillRef,
        found: Option<(Resolved, IndexMap<String, Grant>)>,
        step: &WrittenStep,
    ) -> Option<SkillCall> {
        let options = self.settings.options(&reference.id, &step.model);
        let (model, named_at) = options
            .model
            .as_ref()
            .map_or(("default", &step.span), |(name, span)| (name, span));
        // An unknown model has been reported, and must not hide mistakes in the steps that read
        // this one.
        let model = self.report.keep(self.settings.model(model, named_at));
        let profiles = model.map(|model| self.settings.with_fallbacks(model));
        let is_confined = profiles.iter().flatten().all(|model| model.is_confined());
        let models = match profiles {
            Some(profiles) => profiles.iter().map(|model| Arc::clone(&model.id)).collect(),
            None => [Arc::default()].into(),
        };
        let (repairs, max_turns) = (
            options.repairs.unwrap_or(DEFAULT_REPAIRS),
            options.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
        );
        found.map(|(resolved, grants)| SkillCall {
            reference: reference.clone(),
            resolved,
            models,
            is_confined,
            cache: options.cache.filter(|lifetime| !lifetime.is_zero()),
            repairs,
            max_turns,
            max_tool_result_bytes: options
                .max_tool_result_bytes
                .unwrap_or(DEFAULT_MAX_TOOL_RESULT_BYTES)
                as usize,
            grants,
            guidance: None,
            candidate: None,
        })
    }

    fn grants(
        &self,
        prepared: &Prepared,
        mention: &Span,
        refusals: &Report,
    ) -> IndexMap<String, Grant> {
        let (skill, terms) = (&prepared.skill, &prepared.skill.definition.terms);
        let mut grants = IndexMap::new();
        for name in &terms.required_capabilities {
            let Some(contract) =
                self.contract(name, mention, &format!("`{skill}` requires"), refusals)
            else {
                continue;
            };
            if contract.risk > terms.risk {
                let message = format!(
                    "`{skill}` has the risk `{}`, but requires `{name}`, whose risk is `{}`",
                    terms.risk, contract.risk
                );
                let error = Diagnostic::error(
                    Code::HiddenRisk,
                    message,
                    skill.place("required_capabilities"),
                )
                .related(&contract.span, "the capability");
                refusals.add(error.help(format!("give the skill `risk: {}`", contract.risk)));
            }
            let mut grant = Grant::new(
                &contract,
                Some(skill.id().as_str()),
                &self.chain,
                &self.around.policy,
            );
            grant.needs_approval = terms.requires_approval.contains(name);
            grant
                .refusal(&format!("`{skill}`"), mention)
                .into_iter()
                .for_each(|refusal| refusals.add(refusal));
            grants.insert(name.clone(), grant);
        }
        grants
    }

    /// Checks what depends on the project's capabilities, in a skill that the step may indeed run.
    pub(super) fn adopt(&mut self, call: &SkillCall, step: &WrittenStep) {
        call.versions()
            .for_each(|version| self.check_needs(version, step));
        self.models
            .extend(call.models.iter().map(|model| model.name.clone()));
        self.uses
            .skills
            .insert(call.reference.clone(), call.resolved.clone());
    }

    fn check_needs(&self, call: &SkillCall, step: &WrittenStep) {
        let prepared = &call.resolved.prepared;
        let contract = |name: &str| {
            call.grants
                .get(name)
                .map(|grant| Arc::clone(&grant.contract))
        };
        if !prepared.context_calls.is_empty() {
            let names = Names::default().with(
                "input",
                Type::input_of(&prepared.skill.definition.input_schema),
            );
            prepared.context_calls.values().for_each(|entry| {
                self.arguments(
                    &entry.with,
                    contract(&entry.capability).as_deref(),
                    step,
                    &names,
                )
            });
            prepared.check_prompt(
                &|name| contract(name).map_or_else(Type::invalid, |contract| contract.output()),
                self.report,
            );
        }
        let mut tools = std::collections::HashMap::new();
        for contract in call.tools().map(|grant| &grant.contract) {
            let (name, tool) = (&contract.name, contract.tool_name());
            let message = match tools.insert(tool.clone(), name) {
                Some(other) if other != name => {
                    format!("`{name}` and `{other}` would both be the tool `{tool}`")
                }
                _ if tool.len() > LONGEST_TOOL_NAME => {
                    format!(
                        "`{name}` is longer than the {LONGEST_TOOL_NAME} characters that a tool's name may have"
                    )
                }
                _ => continue,
            };
            self.report.add(Diagnostic::error(
                Code::InvalidValue,
                message,
                &contract.span,
            ));
        }
        self.check_features(call, step);
    }

    /// A fallback is held to the same, or it would fail just when it is needed.
    pub(super) fn check_features(&self, call: &SkillCall, step: &WrittenStep) {
        let skill = &call.resolved.prepared.skill;
        let asked = skill
            .definition
            .terms
            .model_features
            .iter()
            .map(|typed| feature(typed));
        let needed: Vec<_> = asked
            .chain(call.tools().next().map(|_| "tools".to_owned()))
            .collect();
        for (index, model) in call
            .models
            .iter()
            .filter_map(|model| self.settings.models.get(&model.name))
            .enumerate()
        {
            let (role, name) = (
                if index == 0 { "model" } else { "fallback" },
                &model.id.name,
            );
            for lacking in needed
                .iter()
                .filter(|feature| !model.features.contains(feature))
            {
                let (message, help) = match (
                    lacking.as_str(),
                    suggest::closest(lacking, &model.features),
                ) {
                    ("tools", _) if call.tools().next().is_some() => (
                        format!("`{skill}` has tools, but the {role} `{name}` cannot call any"),
                        "use a model on a server, or gather the data under `context`".to_owned(),
                    ),
                    (_, meant) => (
                        format!(
                            "`{skill}` needs the feature `{lacking}`, which the {role} `{name}` lacks"
                        ),
                        meant.map_or_else(
                            || {
                                "use another model, or if this one has it, say so in its `features`"
                                    .to_owned()
                            },
                            |meant| format!("did you mean `{meant}`?"),
                        ),
                    ),
                };
                self.report
                    .add(Diagnostic::error(Code::MissingFeature, message, &step.span).help(help));
            }
        }
    }
}
