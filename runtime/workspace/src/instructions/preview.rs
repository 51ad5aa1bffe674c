//! Checking and measuring language skills and specialization before a run, as far as their values
//! are known. The texts are composed by the same code as in a run.

use std::cell::RefCell;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use stipule_engine::guidance::{LanguageArgs, LanguageGuidance, SpecializationArgs};
use stipule_plan::expression::{Form, Formula};
use stipule_plan::{GuidanceSizes, KnownValues, SkillCall};
use stipule_prompts::language::{self, LanguageSkills};
use stipule_prompts::specialization::{Role, check_template, token_limit};
use stipule_prompts::{Notice, estimate_tokens};
use stipule_source::{Code, Diagnostic, Report, Span};

use super::guidance::{language_text, resolve_language, specialize};
use crate::skills::reference::any_version;
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// Previews the guidance of the steps of a workflow, in the order in which they run.
pub(crate) struct GuidancePreview<'a> {
    workspace: &'a Workspace,
    /// The result of the latest `language_skills` step, if it is known. A run has only one such
    /// step, and that is checked before the steps that follow it.
    language: RefCell<Option<LanguageSkills>>,
}

impl<'a> GuidancePreview<'a> {
    pub(crate) fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            language: RefCell::default(),
        }
    }

    /// Checks a `language_skills` step, and remembers its result for the steps that follow it.
    pub(crate) fn check_language_skills(
        &self,
        formula: &Formula,
        resolver: &SkillResolver<'_>,
        report: &Report,
    ) {
        let resolved = self.resolve_language(formula, report);
        if let Some(resolved) = &resolved {
            let names = resolver.names();
            for name in &resolved.skills {
                if names.find(name).is_none() {
                    let message =
                        format!("the language skill `{name}` is not installed in this project");
                    report.add(warning(Code::UnknownSkill, message, &formula.span));
                }
            }
        }
        self.language.replace(resolved);
    }

    fn resolve_language(&self, formula: &Formula, report: &Report) -> Option<LanguageSkills> {
        let fields = KnownValues::default().fields(formula);
        if fields.is_opaque || fields.unknown.iter().any(|key| key == "settings") {
            return None;
        }

        let is_complete = fields.is_complete();
        let args = LanguageArgs::deserialize(Value::Object(fields.values)).ok()?;
        let settings = args.settings.as_deref().map(Path::new);
        let span = &field(formula, "settings").unwrap_or(formula).span;
        if !self.check_profiles(settings, span, report) || !is_complete {
            return None;
        }

        // An earlier step may write the context file, so a missing one is no mistake.
        let files = self.workspace.dir().files();
        if let Some(context) = &args.context
            && files.read(Path::new(context)).is_err()
        {
            return None;
        }
        let notify = |notice| {
            if let Notice::Warning(message) = notice {
                report.add(warning(Code::InvalidValue, message, &formula.span));
            }
        };
        resolve_language(self.workspace, &args, &|_| None, &notify).ok()
    }

    /// Reports a file of profiles that is missing or broken, and returns whether it is neither.
    fn check_profiles(&self, settings: Option<&Path>, span: &Span, report: &Report) -> bool {
        match language::has_valid_settings(self.workspace.dir().files(), settings) {
            Ok(true) => return true,
            // This is only a warning, since an earlier step may write the file.
            Ok(false) => {
                let file = settings.unwrap_or(Path::new(".agentic.json")).display();
                let message = format!("there is no `{file}`, so no language skills are loaded");
                report.add(warning(Code::UnreadableFile, message, span));
            }
            Err(error) => {
                let message = format!("the language profiles cannot be used: {error}");
                report.add(Diagnostic::error(Code::InvalidValue, message, span));
            }
        }
        false
    }

    /// Checks a step's specialization, and returns the sizes of what its system prompt gains.
    pub(crate) fn measure(
        &self,
        call: &SkillCall,
        resolver: &SkillResolver<'_>,
        report: &Report,
    ) -> GuidanceSizes {
        let mut sizes = GuidanceSizes::default();
        let Some(guidance) = &call.guidance else {
            return sizes;
        };

        let language = self.language.borrow();
        let mut run_stack: Option<&[String]> = Some(&[]);
        if guidance.follows_language {
            run_stack = language.as_ref().map(|known| known.stack.as_slice());
            sizes.language_skills = language
                .as_ref()
                .and_then(|known| language_size(known, call, resolver));
        }

        let Some(formula) = &guidance.specialization else {
            return sizes;
        };
        let tier = guidance.tier;
        sizes.specialization_budget = self.specialization_budget(tier);
        if sizes.specialization_budget == Some(0) {
            sizes.specialization = Some(0);
        } else if self.check_templates(formula, report) {
            sizes.specialization = self.specialization_size(formula, tier, run_stack, report);
        }
        sizes
    }

    /// Returns the most tokens of a block. That is 0 if specialization is turned off.
    fn specialization_budget(&self, tier: &str) -> Option<usize> {
        let settings = self.workspace.config().specializations.as_ref();
        token_limit(self.workspace.dir().files(), settings, tier.parse().ok()?).ok()
    }

    /// Reports each literal template that cannot be used, and returns whether there is none.
    fn check_templates(&self, specialization: &Formula, report: &Report) -> bool {
        let Some(templates) = field(specialization, "templates") else {
            return true;
        };
        let items = match &templates.form {
            Form::List(items) => items.as_slice(),
            _ => std::slice::from_ref(templates),
        };

        let mut are_valid = true;
        for item in items {
            if let Some(Value::String(name)) = KnownValues::default().value(item)
                && let Err(error) = check_template(self.workspace.dir().files(), None, &name)
            {
                report.add(Diagnostic::error(
                    Code::InvalidValue,
                    error.to_string(),
                    &item.span,
                ));
                are_valid = false;
            }
        }
        are_valid
    }

    /// `run_stack` is `None` if the run's stack is not known yet.
    fn specialization_size(
        &self,
        formula: &Formula,
        tier: &str,
        run_stack: Option<&[String]>,
        report: &Report,
    ) -> Option<usize> {
        let value = KnownValues::default().value(formula)?;
        let requested = SpecializationArgs::read(&value);

        // The checker itself reports a role that is missing or mistyped.
        requested.role?.parse::<Role>().ok()?;

        let stack = run_stack.unwrap_or_default();
        match specialize(self.workspace, &requested, tier, stack, &|_| {}) {
            Ok(_) if run_stack.is_none() && requested.stack.is_empty() => None,
            Ok(specialization) => Some(estimate_tokens(&specialization.block)),
            Err(error) => {
                let message = format!("this specialization cannot be composed: {error}");
                report.add(warning(Code::InvalidValue, message, &formula.span));
                None
            }
        }
    }
}

fn language_size(
    language: &LanguageSkills,
    call: &SkillCall,
    resolver: &SkillResolver<'_>,
) -> Option<usize> {
    let Some(guidance) = LanguageGuidance::for_call(call, &language.prompt, &language.skills)
    else {
        return Some(0);
    };

    let mut bodies = Vec::new();
    if !guidance.bodies.is_empty() {
        let names = resolver.names();
        let span = call.resolved.prepared.skill.span_of("id");
        for (name, id) in guidance.bodies.iter().filter_map(|name| names.find(name)) {
            let resolved = resolver.resolve(&any_version(id), span, &Report::default())?;
            bodies.push((name.clone(), resolved.prepared));
        }
    }
    Some(estimate_tokens(&language_text(&guidance, &bodies)))
}

fn field<'f>(formula: &'f Formula, key: &str) -> Option<&'f Formula> {
    match &formula.form {
        Form::Map(entries) => entries.get(key).map(|(_, value)| value),
        _ => None,
    }
}

fn warning(code: Code, message: String, span: &Span) -> Diagnostic {
    Diagnostic::error(code, message, span).into_warning()
}
