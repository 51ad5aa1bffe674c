//! Checking what instruction skills bring to a workflow: `prompt` steps, language skills and
//! specialization.

use std::sync::Arc;

use serde_json::json;
use stipule_contracts::schema::Kinds;
use stipule_contracts::skill::Terms;
use stipule_contracts::types::{List, Type};
use stipule_contracts::{Code, Diagnostic, Digest, Schema, SkillId, SkillRef};

use super::Checker;
use crate::built_in::{self, GUIDANCE, LANGUAGE_SKILLS, PROMPT, SKILL_TOOL};
use crate::expression::Names;
use crate::policy::{Contract, Grant};
use crate::workflow::{WrittenPrompt, WrittenStep};
use crate::{Action, Guidance, Prompt, SkillCall};

impl Checker<'_> {
    pub(super) fn prompt(&self, written: &WrittenPrompt, step: &WrittenStep) -> Option<SkillCall> {
        let WrittenPrompt {
            text,
            capabilities,
            output_schema,
        } = written;
        let contracts = capabilities.iter().filter_map(|(name, mention)| {
            Some((
                self.contract(name, mention, "this step offers", self.report)?,
                mention,
            ))
        });
        let grant = |(contract, mention): (Arc<Contract>, _)| {
            let grant = Grant::new(&contract, None, &self.chain, &self.around.policy);
            grant
                .refusal("this step", mention)
                .into_iter()
                .for_each(|refusal| self.report.add(refusal));
            (contract.name.clone(), grant)
        };
        let grants: indexmap::IndexMap<_, _> = contracts.map(grant).collect();
        let risk = grants
            .values()
            .map(|grant| grant.contract.risk)
            .max()
            .unwrap_or_default();
        let terms = Terms {
            risk,
            required_capabilities: grants.keys().cloned().collect(),
            ..Terms::default()
        };
        let digest = Digest::of(
            &json!([text.text(), terms.required_capabilities, output_schema])
                .to_string()
                .into(),
        );
        let reference = SkillRef {
            id: SkillId::plain(&format!("{PROMPT}.{}", digest.short())),
            range: None,
        };
        let prompt = Prompt {
            reference,
            id: SkillId::plain(PROMPT),
            pieces: text.own_text(),
            terms,
            output_schema: output_schema.clone(),
        };
        let resolved = self
            .around
            .library
            .prompt(&prompt, text.span(), self.report);
        self.call_of(
            &prompt.reference,
            resolved.map(|resolved| (resolved, grants)),
            step,
        )
        .map(|call| self.guided(call, step))
    }

    pub(super) fn language_skills(
        &mut self,
        step: &WrittenStep,
        names: &Names<'_>,
    ) -> (Action, Type) {
        let grant = built_in::grant(LANGUAGE_SKILLS, &step.span);
        let reader = grant
            .contract
            .input_schema
            .as_ref()
            .map(|schema| (schema, "`language_skills`".to_owned()));
        self.edge(&step.input, reader, &[], names);
        self.uses.language_steps += 1;
        let (text, texts) = (
            Type::scalar(Kinds::STRING),
            Type::list(List::of(Type::scalar(Kinds::STRING), (0, None))),
        );
        (
            Action::Call(grant),
            Type::record(
                built_in::LANGUAGE_OUTPUT
                    .into_iter()
                    .zip([text, texts.clone(), texts]),
            ),
        )
    }

    /// A run resolves them once. `before` is how many such steps there were before this one was
    /// checked.
    pub(super) fn check_language_steps(&self, step: &WrittenStep, before: usize) {
        let why = match self.uses.language_steps - before {
            0 => return,
            _ if before > 0 => "another step does that already",
            _ if step.options.for_each.is_some() || step.options.repeat.is_some() => {
                "this would do it in a loop"
            }
            _ => return,
        };
        self.report.add(Diagnostic::error(
            Code::Duplicate,
            format!("a run resolves its language skills once, and {why}"),
            &step.span,
        ));
    }

    pub(super) fn check_specialization(&self, step: &WrittenStep, names: &Names<'_>) {
        if let Some((formula, schema)) = step
            .specialization
            .as_ref()
            .and_then(|it| Some((it, Schema::new(built_in::specialization_schema()).ok()?)))
        {
            self.edge(
                formula,
                Some((&schema, "`specialization`".to_owned())),
                &[],
                names,
            );
        }
    }

    /// Gives a call the built-in capabilities that it needs. A model without tools gets skills'
    /// bodies instead of the tool.
    pub(super) fn guided(&self, mut call: SkillCall, step: &WrittenStep) -> SkillCall {
        let profiles: Vec<_> = call
            .models
            .iter()
            .filter_map(|model| self.settings.models.get(&model.name))
            .collect();
        let has_tools = profiles
            .iter()
            .all(|profile| profile.features.iter().any(|feature| feature == "tools"));
        if has_tools && (self.follows_language || call.resolved.prepared.is_told_of_skills()) {
            call.grants.insert(
                SKILL_TOOL.to_owned(),
                built_in::grant(SKILL_TOOL, &step.span),
            );
        }
        if self.follows_language || step.specialization.is_some() {
            call.grants
                .insert(GUIDANCE.to_owned(), built_in::grant(GUIDANCE, &step.span));
            let tier = profiles
                .first()
                .map(|profile| profile.tier)
                .unwrap_or_default()
                .name();
            call.guidance = Some(Guidance {
                specialization: step.specialization.clone().map(Box::new),
                tier,
                follows_language: self.follows_language,
            });
        }
        call
    }
}
