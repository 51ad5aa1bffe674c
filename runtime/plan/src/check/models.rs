//! Choosing the model that answers for a skill in a step.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::SkillRef;
use stipule_source::{Code, Diagnostic};

use super::checker::Checker;
use crate::model_routing::DEFAULT_MODEL;
use crate::policy::Grant;
use crate::workflow::WrittenStep;
use crate::{Arm, Exemption, ModelId, ModelOptions, PromotedModel, Resolved, SkillCall};

const DEFAULT_MAX_TURNS: u32 = 16;
/// This is about 25,000 tokens.
const DEFAULT_MAX_TOOL_RESULT_BYTES: u32 = 80_000;
const DEFAULT_REPAIRS: u32 = 2;

/// The models that answer for a skill in one step, and how they are asked.
pub(super) struct ModelBinding {
    options: ModelOptions,
    models: Arc<[Arc<ModelId>]>,
    is_confined: bool,
    promoted_by: Option<u32>,
    exemption: Option<Exemption>,
}

impl ModelBinding {
    pub(super) fn into_call(
        self,
        reference: &SkillRef,
        resolved: Resolved,
        grants: IndexMap<String, Grant>,
    ) -> SkillCall {
        let options = self.options;
        let max_tool_result_bytes = options
            .max_tool_result_bytes
            .unwrap_or(DEFAULT_MAX_TOOL_RESULT_BYTES);

        SkillCall {
            reference: reference.clone(),
            resolved,
            models: self.models,
            promoted_by: self.promoted_by,
            exemption: self.exemption,
            is_confined: self.is_confined,
            cache: options.cache.filter(|lifetime| !lifetime.is_zero()),
            repairs: options.repairs.unwrap_or(DEFAULT_REPAIRS),
            max_turns: options.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            max_tool_result_bytes: max_tool_result_bytes as usize,
            grants,
            guidance: None,
            candidate: None,
            mentioned: Vec::new(),
            step_tools: Vec::new(),
        }
    }
}

impl Checker<'_> {
    /// Chooses the model for a skill that no rollout can affect, and its fallbacks.
    pub(super) fn bind_models(&self, reference: &SkillRef, step: &WrittenStep) -> ModelBinding {
        self.bind_options(self.settings.options(&reference.id, &step.model), step)
    }

    /// Chooses the model for one arm of a skill, and its fallbacks.
    ///
    /// `--model` and the step's own `model` come first. Then come the live rollout, the promoted
    /// model and `stipule.yaml`, in that order.
    pub(super) fn bind_models_of_version(
        &self,
        reference: &SkillRef,
        version: &Resolved,
        step: &WrittenStep,
    ) -> ModelBinding {
        let mut options = self.settings.options(&reference.id, &step.model);

        let mut exemption = None;
        if let Some(trial) = &version.models.trial {
            exemption = trial.exemption(&reference.id, &step.model, self.settings);
            if exemption.is_none() {
                let model = match version.arm {
                    Arm::Canary => &trial.candidate,
                    _ => &trial.stable,
                };
                options.model = Some((model.name.clone(), step.span.clone()));
                return self.bind_options(options, step);
            }
        }

        let mut promoted_by = None;
        if let Some(promoted) = self.promoted_model(version, step)
            && self.settings.models.contains_key(&promoted.name)
        {
            options.model = Some((promoted.name.clone(), step.span.clone()));
            promoted_by = Some(promoted.rollout);
        }

        ModelBinding {
            promoted_by,
            exemption,
            ..self.bind_options(options, step)
        }
    }

    /// Warns if an edit of `stipule.yaml` keeps a rollout's model from answering. It is no error,
    /// since the model that the file names can still answer.
    pub(super) fn check_model_routing(&self, call: &SkillCall, step: &WrittenStep) {
        let id = &call.reference.id;
        let warn = |message: String, help: String| {
            let warning = Diagnostic::error(Code::UnknownModel, message, &step.span);
            self.report.add(warning.into_warning().help(help));
        };

        if let Some(trial) = &call.resolved.models.trial
            && let Some(exemption) = &call.exemption
            && exemption.is_due_to_settings()
        {
            let name = &trial.candidate.name;
            warn(
                format!(
                    "the rollout of the model `{name}` for `{id}` gets no traffic, because \
                     {exemption}"
                ),
                format!("undo that edit, or see `stipule rollout status {id}`"),
            );
        }

        if let Some(promoted) = self.promoted_model(&call.resolved, step)
            && !self.settings.models.contains_key(&promoted.name)
        {
            let name = &promoted.name;
            warn(
                format!(
                    "`{name}` was promoted for `{id}`, but `stipule.yaml` no longer has that \
                     model, so `{}` answers",
                    promoted.setting.name
                ),
                format!("add `{name}` again, or give the skill another model under `skills`"),
            );
        }
    }

    /// Returns the skill's promoted model, unless something that comes first names a model.
    fn promoted_model<'r>(
        &self,
        version: &'r Resolved,
        step: &WrittenStep,
    ) -> Option<&'r PromotedModel> {
        let promoted = version.models.promoted.as_deref()?;
        if self.settings.forced_model.is_some() || step.model.model.is_some() {
            return None;
        }

        let is_current = promoted.is_current(version.prepared.skill.id(), self.settings);
        is_current.then_some(promoted)
    }

    fn bind_options(&self, options: ModelOptions, step: &WrittenStep) -> ModelBinding {
        let first = match &options.model {
            Some((name, mention)) => self.settings.model(name, mention),
            None => self.settings.model(DEFAULT_MODEL, &step.span),
        };

        // A placeholder keeps an unknown model from hiding mistakes in the steps that read this one.
        let mut binding = ModelBinding {
            options,
            models: [Arc::default()].into(),
            is_confined: true,
            promoted_by: None,
            exemption: None,
        };
        if let Some(first) = self.report.keep(first) {
            let profiles = self.settings.with_fallbacks(first);
            binding.models = profiles.iter().map(|model| Arc::clone(&model.id)).collect();
            binding.is_confined = profiles.iter().all(|model| model.is_confined());
        }
        binding
    }
}
