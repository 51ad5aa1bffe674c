//! Checking what instruction skills bring to a workflow: `prompt` steps, language skills and
//! specialization.

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_contracts::skill::SkillMetadata;
use stipule_contracts::types::Type;
use stipule_contracts::{Digest, Schema, SkillId, SkillRef};
use stipule_source::{Code, Diagnostic, Span};

use super::checker::Checker;
use super::edge::Reader;
use crate::built_in::{self, GUIDANCE, PROMPT, SKILL_TOOL};
use crate::expression::{Form, Formula, TypeEnv};
use crate::policy::Grant;
use crate::workflow::{WrittenPrompt, WrittenStep};
use crate::{Action, Guidance, MentionedSkill, Prepared, Prompt, SkillCall};

impl Checker<'_> {
    /// Returns the call of the skill that takes a `prompt` step's turn.
    pub(super) fn prompt_call(
        &self,
        written: &WrittenPrompt,
        step: &WrittenStep,
    ) -> Option<SkillCall> {
        let mut grants = IndexMap::new();
        for (name, mention) in &step.capabilities {
            let contract = self.find_contract(name, mention, "this step offers", self.report);
            if let Some(contract) = contract {
                let grant = self.grant_to_step(&contract, mention);
                grants.insert(contract.name.clone(), grant);
            }
        }

        let prompt = describe_prompt(written, &grants);
        let resolver = self.context.resolver;
        let resolved = resolver.prompt(&prompt, written.text.span(), self.report);
        let models = self.bind_models(&prompt.reference, step);

        let mut call = models.into_call(&prompt.reference, resolved?, grants);
        call.mentioned = self.mentioned_skills(&call.resolved.prepared, written.text.span())?;
        Some(self.with_guidance(call, step))
    }

    /// Resolves each skill that a prompt names, just as if a step ran it.
    fn mentioned_skills(&self, prompt: &Prepared, span: &Span) -> Option<Vec<MentionedSkill>> {
        let mut mentioned = Vec::new();
        for mention in prompt.mentions() {
            let Some(id) = &mention.id else {
                continue;
            };
            let reference = SkillRef {
                id: id.clone(),
                range: None,
            };
            mentioned.push(MentionedSkill {
                name: mention.name.clone(),
                resolved: self.context.resolver.skill(&reference, span, self.report)?,
                reference,
            });
        }
        Some(mentioned)
    }

    pub(super) fn check_language_skills(
        &mut self,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> (Action, Type) {
        let grant = built_in::language_skills_grant(&step.span);
        let schema = grant.contract.input_schema.as_ref();
        let reader = schema.map(|schema| Reader::new(schema, "`language_skills`"));
        self.check_edge(&step.input, reader, env);
        self.check_source_of_stack(&step.input);
        self.context
            .resolver
            .check_language_skills(&step.input, self.report);

        self.uses.language_steps += 1;
        (Action::Call(grant), built_in::language_output_type())
    }

    fn check_source_of_stack(&self, arguments: &Formula) {
        let Form::Map(entries) = &arguments.form else {
            return;
        };
        let error = match (entries.get("stack"), entries.get("context")) {
            (Some(_), Some((key, _))) => {
                let message = "`language_skills` takes `stack` or `context`, but not both";
                Diagnostic::error(Code::InvalidValue, message, key)
            }
            (None, None) => {
                let message = "`language_skills` needs `stack` or `context`";
                Diagnostic::error(Code::MissingKey, message, &arguments.span)
            }
            _ => return,
        };
        let help = "`stack` lists the technologies, and `context` names a file with a `tech_stack`";
        self.report.add(error.help(help));
    }

    /// Checks that a run resolves its language skills only once. `earlier` is how many
    /// `language_skills` steps there were before this step was checked.
    pub(super) fn check_language_steps(&self, step: &WrittenStep, earlier: usize) {
        if self.uses.language_steps == earlier {
            return;
        }

        let reason = if earlier > 0 {
            "another step already resolves them"
        } else if step.options.for_each.is_some() || step.options.repeat.is_some() {
            "this step would resolve them in a loop"
        } else {
            return;
        };
        let message = format!("a run can resolve its language skills only once, but {reason}");
        let error = Diagnostic::error(Code::Duplicate, message, &step.span);
        self.report.add(error);
    }

    pub(super) fn check_specialization(&self, step: &WrittenStep, env: &TypeEnv<'_>) {
        if let Some(formula) = &step.specialization
            && let Ok(schema) = Schema::new(built_in::specialization_schema())
        {
            let reader = Reader::new(&schema, "`specialization`");
            self.check_edge(formula, Some(reader), env);
        }
    }

    /// Gives a call the built-in capabilities that it needs.
    pub(super) fn with_guidance(&self, mut call: SkillCall, step: &WrittenStep) -> SkillCall {
        let profiles = self.profiles(&call);

        // A model without tools gets the skills' bodies instead of the tool.
        let can_call_tools = profiles.iter().all(|profile| profile.can_call_tools());
        let prepared = &call.resolved.prepared;
        let loads_others =
            self.follows_language || prepared.lists_loadable_skills() || !call.mentioned.is_empty();
        let has_use = self.follows_language || prepared.lists_loadable_skills() || call.has_files();
        if can_call_tools && has_use {
            let grant = built_in::skill_tool_grant(prepared, loads_others, &step.span);
            call.grants.insert(SKILL_TOOL.to_owned(), grant);
        }

        if self.follows_language || step.specialization.is_some() {
            let grant = built_in::guidance_grant(&step.span);
            call.grants.insert(GUIDANCE.to_owned(), grant);

            let tier = profiles.first().map(|profile| profile.tier);
            call.guidance = Some(Guidance {
                specialization: step.specialization.clone().map(Box::new),
                tier: tier.unwrap_or_default().name(),
                follows_language: self.follows_language,
                sizes: Box::default(),
            });

            let sizes = self.context.resolver.measure_guidance(&call, self.report);
            if let Some(guidance) = &mut call.guidance {
                *guidance.sizes = sizes;
            }
        }
        call
    }
}

fn describe_prompt<'a>(written: &'a WrittenPrompt, grants: &IndexMap<String, Grant>) -> Prompt<'a> {
    let risks = grants.values().map(|grant| grant.contract.risk);
    let metadata = SkillMetadata {
        risk: risks.max().unwrap_or_default(),
        required_capabilities: grants.keys().cloned().collect(),
        ..SkillMetadata::default()
    };

    // Stored runs find the skill under this reference, so the way it is made must not change.
    let mut identity = vec![
        json!(written.text.text()),
        json!(metadata.required_capabilities),
        json!(written.output_schema),
    ];
    if let Some(patterns) = &written.skills {
        identity.push(patterns.iter().map(|pattern| &*pattern.text).collect());
    }
    let digest = Digest::of(&Value::String(json!(identity).to_string()));
    let reference = SkillRef {
        id: SkillId::plain(&format!("{PROMPT}.{}", digest.short())),
        range: None,
    };

    Prompt {
        reference,
        id: SkillId::plain(PROMPT),
        pieces: written.text.literal_parts(),
        skills: written.skills.as_deref(),
        metadata,
        output_schema: written.output_schema.clone(),
    }
}
