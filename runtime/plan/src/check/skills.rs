//! Binding a step's skill to its grants, and checking that they and its models suit it.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::types::Type;
use stipule_contracts::{Skill, SkillRef};
use stipule_source::{Code, Diagnostic, Report, Span, suggest};

use super::checker::Checker;
use super::file_inputs::unreadable_input;
use crate::built_in::SKILL_TOOL;
use crate::policy::{Contract, Grant};
use crate::settings::TOOLS_FEATURE;
use crate::workflow::WrittenStep;
use crate::{ModelProfile, Resolved, SkillCall, normalize_feature};

const MAX_TOOL_NAME_LENGTH: usize = 64;

impl Checker<'_> {
    /// Resolves a reference, and binds its version and its candidate.
    ///
    /// Whatever stands in the way of the skill's grants is reported to `refusals`.
    pub(super) fn skill_call(
        &self,
        reference: &SkillRef,
        mention: &Span,
        step: &WrittenStep,
        refusals: &Report,
    ) -> Option<SkillCall> {
        let Some(resolved) = self.context.resolver.skill(reference, mention, self.report) else {
            // A missing skill must not hide a mistyped model.
            self.bind_models(reference, step);
            return None;
        };

        let bind_version = |version: Resolved| {
            let grants = self.grants(&version.prepared.skill, mention, refusals);
            let models = self.bind_models_of_version(reference, &version, step);
            let mut call = models.into_call(reference, version, grants);
            self.add_step_tools(&mut call, step, refusals);
            self.with_guidance(call, step)
        };
        let candidate = resolved.candidate_version().map(bind_version);
        let mut call = bind_version(resolved);
        call.candidate = candidate.map(Box::new);
        Some(call)
    }

    /// Grants the capabilities that the step offers to a skill without a typed contract.
    fn add_step_tools(&self, call: &mut SkillCall, step: &WrittenStep, refusals: &Report) {
        let prepared = Arc::clone(&call.resolved.prepared);
        let skill = &prepared.skill;

        for (name, mention) in &step.capabilities {
            if !prepared.answers_in_text() {
                let message = format!("`{skill}` lists its own capabilities, so a step adds none");
                let help = format!("add `{name}` to `required_capabilities` in its skill.yaml");
                let error = Diagnostic::error(Code::InvalidValue, message, mention);
                refusals.add(error.help(help));
                continue;
            }
            let Some(contract) = self.find_contract(name, mention, "this step offers", refusals)
            else {
                continue;
            };

            // What the skill requires keeps the approval that the skill asks for.
            if call.grants.contains_key(name) {
                continue;
            }
            let skill_id = Some(skill.id().as_str());
            let grant = Grant::new(&contract, skill_id, &self.chain, &self.context.policy);
            if let Some(refusal) = grant.refusal(&format!("`{skill}`"), mention) {
                refusals.add(refusal);
            }
            call.grants.insert(name.clone(), grant);
            call.step_tools.push(name.clone());
        }
    }

    /// Returns what policy says of each capability that a skill requires.
    fn grants(&self, skill: &Skill, mention: &Span, refusals: &Report) -> IndexMap<String, Grant> {
        let metadata = &skill.definition.metadata;
        let mut grants = IndexMap::new();

        for name in &metadata.required_capabilities {
            let usage = format!("`{skill}` requires");
            let Some(contract) = self.find_contract(name, mention, &usage, refusals) else {
                continue;
            };
            if contract.risk > metadata.risk {
                refusals.add(hidden_risk(skill, name, &contract));
            }

            let skill_id = Some(skill.id().as_str());
            let mut grant = Grant::new(&contract, skill_id, &self.chain, &self.context.policy);
            grant.needs_approval = metadata.requires_approval.contains(name);
            if let Some(refusal) = grant.refusal(&format!("`{skill}`"), mention) {
                refusals.add(refusal);
            }
            grants.insert(name.clone(), grant);
        }
        grants
    }

    /// Counts a skill as one that the step may indeed run, and checks what it needs of the
    /// project's capabilities and models.
    pub(super) fn use_skill(&mut self, call: &SkillCall, step: &WrittenStep) {
        for version in call.versions() {
            self.check_context_calls(version, step);
            self.check_tool_names(version);
            self.check_features(version, step);
            self.check_files_are_readable(version, step);
            for model in version.models.iter() {
                self.step_models.push(model.name.clone());
            }
        }

        self.check_model_routing(call, step);
        self.uses.add_skill(call);
    }

    /// Warns if a skill has files for its model, and the model has no tool to read them with.
    fn check_files_are_readable(&self, call: &SkillCall, step: &WrittenStep) {
        if call.grants.contains_key(SKILL_TOOL) {
            return;
        }

        let mentioned = call.mentioned.iter().map(|mentioned| &mentioned.resolved);
        for resolved in std::iter::once(&call.resolved).chain(mentioned) {
            if let Some(path) = resolved.prepared.files_for_model().next() {
                let message = format!(
                    "the model cannot read the files of `{}`, such as `{path}`, because it or its \
                     fallback cannot call tools",
                    resolved.prepared.skill
                );
                let help = "use a model that supports tool calls, or list the file under the \
                            skill's `context`, which is always sent";
                let warning = Diagnostic::error(Code::MissingFeature, message, &step.span);
                self.report.add(warning.into_warning().help(help));
            }
        }
    }

    /// Checks the arguments of a skill's context calls, and what its prompt reads of their results.
    fn check_context_calls(&self, call: &SkillCall, step: &WrittenStep) {
        let prepared = &call.resolved.prepared;
        if prepared.context_calls.is_empty() {
            return;
        }

        let env = prepared.input_env();
        for context_call in prepared.context_calls.values() {
            let with = &context_call.with;
            if let Some(grant) = call.grants.get(&context_call.capability) {
                self.check_arguments(with, &grant.contract, step, &env);
            } else {
                self.check_edge(with, None, &env);
            }
        }

        let output_of = |capability: &str| match call.grants.get(capability) {
            Some(grant) => grant.contract.output(),
            None => Type::invalid(),
        };
        prepared.check_prompt(&output_of, self.report);
    }

    /// Checks that each tool gets a name of its own, and one that providers accept.
    fn check_tool_names(&self, call: &SkillCall) {
        let mut capability_of_tool = HashMap::new();
        for grant in call.tools() {
            let contract = &grant.contract;
            let name = &contract.name;
            let tool = contract.tool_name();

            let message = match capability_of_tool.insert(tool.clone(), name) {
                Some(other) if other != name => {
                    format!("`{name}` and `{other}` would have the same tool name, `{tool}`")
                }
                _ if tool.len() > MAX_TOOL_NAME_LENGTH => format!(
                    "`{name}` is too long for a tool name, which can have at most \
                     {MAX_TOOL_NAME_LENGTH} characters"
                ),
                _ => continue,
            };
            let error = Diagnostic::error(Code::InvalidValue, message, &contract.span);
            self.report.add(error);
        }
    }

    /// Checks that the model has the features that the skill needs. So must each fallback, or it
    /// would fail just when it is needed.
    pub(super) fn check_features(&self, call: &SkillCall, step: &WrittenStep) {
        let asked = &call.resolved.prepared.metadata().model_features;
        let mut needed: Vec<_> = asked.iter().map(|name| normalize_feature(name)).collect();
        if call.has_tools() {
            needed.push(TOOLS_FEATURE.to_owned());
        }

        for (index, model) in self.profiles(call).into_iter().enumerate() {
            let role = if index == 0 { "model" } else { "fallback" };
            for name in &needed {
                if !model.features.contains(name) {
                    let error = missing_feature(call, name, model, role, &step.span);
                    self.report.add(error);
                }
            }
            if let Some(error) = unreadable_input(call, step, model, role) {
                self.report.add(error);
            }
        }
    }

    /// Returns the profiles of a call's model and its fallbacks, in order.
    pub(super) fn profiles(&self, call: &SkillCall) -> Vec<&ModelProfile> {
        call.models
            .iter()
            .filter_map(|model| self.settings.models.get(&model.name))
            .collect()
    }
}

fn hidden_risk(skill: &Skill, name: &str, contract: &Contract) -> Diagnostic {
    let declared = skill.definition.metadata.risk;
    let actual = contract.risk;
    let message = format!(
        "`{skill}` has the risk `{declared}`, but requires `{name}`, whose risk is `{actual}`"
    );

    let span = skill.span_of("required_capabilities");
    Diagnostic::error(Code::HiddenRisk, message, span)
        .related(&contract.span, "the capability")
        .help(format!("give the skill `risk: {actual}`"))
}

fn missing_feature(
    call: &SkillCall,
    feature: &str,
    model: &ModelProfile,
    role: &str,
    span: &Span,
) -> Diagnostic {
    let skill = &call.resolved.prepared.skill;
    let name = &model.id.name;

    if feature == TOOLS_FEATURE && call.has_tools() {
        let message = format!("`{skill}` has tools, but the {role} `{name}` cannot call any");
        return Diagnostic::error(Code::MissingFeature, message, span).help(
            "use a model that supports tool calls, or load the data under the skill's `context`",
        );
    }

    let message =
        format!("`{skill}` needs the feature `{feature}`, which the {role} `{name}` lacks");
    let help = match suggest::closest(feature, &model.features) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "use another model, or add the feature to this model's `features` if the model \
                 supports it"
            .to_owned(),
    };
    Diagnostic::error(Code::MissingFeature, message, span).help(help)
}
