//! Gets what a model is told beyond its skill's own instructions: the step's specialization, and
//! the run's language skills.

use serde_json::{Value, json};
use stipule_plan::SkillCall;
use stipule_plan::built_in::{GUIDANCE, LANGUAGE_OUTPUT, LANGUAGE_SKILLS, SKILL_TOOL};
use stipule_plan::policy::Grant;

use super::Machine;
use super::cursor::StepCursor;
use crate::Failure;
use crate::event::{CallEnding, CallPurpose};
use crate::guidance::{GuidanceArgs, Language, LanguageGuidance, SkillToolArgs};

impl Machine {
    /// Proposes the call that composes the step's guidance, unless the step needs none or has it
    /// already. Returns whether it has proposed the call.
    pub(super) fn request_guidance(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<bool, Failure> {
        let activity = self.state.activity(&cursor.path);
        if activity.is_none_or(|activity| activity.guidance.is_some()) {
            return Ok(false);
        }

        // A rehearsal gets the guidance that was recorded, unless its script says otherwise.
        if let Some(script) = &self.script
            && !script.recomposes_guidance
        {
            let Some(recorded) = script.guidance.clone() else {
                return Ok(false);
            };
            let ending = CallEnding::Scripted(recorded);
            self.record_unsent_call(cursor, GUIDANCE, Value::Null, CallPurpose::Guidance, ending);
            return Ok(true);
        }

        let Some(grant) = skill.grants.get(GUIDANCE) else {
            return Ok(false);
        };
        let recorded = self.script.as_ref().map(|script| &script.guidance_args);
        let args = match recorded {
            Some(Some(args)) => Some(args.clone()),
            _ => self.guidance_args(cursor, skill)?.map(|args| json!(args)),
        };
        let Some(args) = args else {
            return Ok(false);
        };
        self.propose_call(cursor, grant, args, CallPurpose::Guidance)?;
        Ok(true)
    }

    /// Returns what the step's guidance is to be composed from, if there is anything.
    fn guidance_args(
        &self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<Option<GuidanceArgs>, Failure> {
        let Some(planned) = &skill.guidance else {
            return Ok(None);
        };
        let specialization = match (&self.script, &planned.specialization) {
            (Some(script), _) => script.specialization.clone(),
            (None, Some(formula)) => Some(formula.evaluate(&cursor.scope(&self.state))?),
            (None, None) => None,
        };
        let language = self.language_guidance(skill);
        if specialization.is_none() && language.is_none() {
            return Ok(None);
        }

        // The stack counts even if no profile has a skill for it.
        let mut stack = Vec::new();
        if specialization.is_some()
            && planned.follows_language
            && let Some(language) = &self.state.language
        {
            stack = language.stack();
        }

        Ok(Some(GuidanceArgs {
            specialization,
            language,
            stack,
            tier: planned.tier.to_owned(),
            run: self.state.header.id.clone(),
            step: cursor.path.clone(),
        }))
    }

    fn language_guidance(&self, skill: &SkillCall) -> Option<LanguageGuidance> {
        let language = self.language_of(skill)?;
        LanguageGuidance::for_call(skill, language.prompt(), &language.skills())
    }

    /// Returns the run's language skills, if it has any and the step follows them.
    pub(super) fn language_of(&self, skill: &SkillCall) -> Option<&Language> {
        let language = self.state.language.as_ref()?;
        let planned = skill.guidance.as_ref()?;
        if !planned.follows_language || language.prompt().is_empty() {
            return None;
        }
        Some(language)
    }

    /// Returns the tools that the model is offered. The `Skill` tool is among them only if there is
    /// something to load.
    pub(super) fn offered_tools<'s>(
        &self,
        skill: &'s SkillCall,
    ) -> impl Iterator<Item = &'s Grant> + use<'s> {
        let has_skills_to_load = skill.resolved.prepared.lists_loadable_skills()
            || skill.has_files()
            || self.language_of(skill).is_some();
        skill
            .tools()
            .filter(move |grant| has_skills_to_load || grant.contract.name != SKILL_TOOL)
    }

    /// Returns whether the model may call the `Skill` tool with these arguments. Without a catalog,
    /// it may read its own files, the skills that its prompt names, and the language skills.
    pub(super) fn may_load_skill(&self, skill: &SkillCall, args: &Value) -> bool {
        let prepared = &skill.resolved.prepared;
        let Some(requested) = SkillToolArgs::requested_skill(args) else {
            return true;
        };
        let is_requested = |name: &str| name.eq_ignore_ascii_case(requested);
        if prepared.lists_loadable_skills()
            || is_requested(prepared.skill.id().as_str())
            || skill
                .mentioned
                .iter()
                .any(|mentioned| is_requested(&mentioned.name))
        {
            return true;
        }

        let Some(language) = self.language_of(skill) else {
            return false;
        };
        // The tool's results call a language skill by its name with any namespace.
        let short_name = requested.rsplit(":skill:").next().unwrap_or(requested);
        let names = language.skills();
        names
            .iter()
            .any(|name| is_requested(name) || name.eq_ignore_ascii_case(short_name))
    }
}

/// Returns the output of a `call` step. It is the call's result, but a `language_skills` step
/// leaves out the part that is only for the record.
pub(super) fn step_output(grant: &Grant, mut result: Value) -> Value {
    if grant.contract.name == LANGUAGE_SKILLS
        && let Some(properties) = result.as_object_mut()
    {
        properties.retain(|name, _| LANGUAGE_OUTPUT.contains(&name.as_str()));
    }
    result
}
