//! What a model step is told beyond its skill's own instructions: its specialization, and the run's
//! language skills.

use serde_json::{Value, json};
use stipule_plan::SkillCall;
use stipule_plan::built_in::{GUIDANCE, LANGUAGE_OUTPUT, LANGUAGE_SKILLS, SKILL_TOOL};
use stipule_plan::policy::Grant;

use super::Machine;
use super::site::Site;
use crate::Failure;
use crate::event::{Ending, Purpose};

impl Machine {
    /// Asks for it, unless there is none or the step has it already. Says whether it has asked.
    pub(super) fn seek_guidance(&mut self, site: &Site, call: &SkillCall) -> Result<bool, Failure> {
        let lacks_it = self
            .state
            .activity(&site.path)
            .is_some_and(|activity| activity.guidance.is_none());
        if let Some(script) = &self.script {
            let Some(guidance) = script.guidance.clone().filter(|_| lacks_it) else {
                return Ok(false);
            };
            self.record_unsent(
                site,
                GUIDANCE,
                Value::Null,
                Purpose::Guidance,
                Ending::Scripted(guidance),
            );
            return Ok(true);
        }
        let Some((guidance, grant)) = call
            .guidance
            .as_ref()
            .zip(call.grants.get(GUIDANCE))
            .filter(|_| lacks_it)
        else {
            return Ok(false);
        };
        let specialization = guidance
            .specialization
            .as_ref()
            .map(|it| it.evaluate(&site.scope(&self.state)))
            .transpose()?;
        let language = self.language_skills(call).map(|language| {
            let bodies = if call.grants.contains_key(SKILL_TOOL) {
                &json!([])
            } else {
                &language["skills"]
            };
            json!({"prompt": language["prompt"], "bodies": bodies})
        });
        if specialization.is_none() && language.is_none() {
            return Ok(false);
        }
        let (run, step, tier) = (&self.state.admission.id, &site.path, guidance.tier);
        let args = json!({"specialization": specialization, "language": language, "tier": tier, "run": run, "step": step});
        self.propose(site, grant, args, Purpose::Guidance)
            .map(|()| true)
    }

    /// The `Skill` tool is among them only if there is something to load.
    pub(super) fn offered_tools<'c>(
        &self,
        call: &'c SkillCall,
    ) -> impl Iterator<Item = &'c Grant> + use<'c> {
        let has_skills =
            call.resolved.prepared.is_told_of_skills() || self.language_skills(call).is_some();
        call.tools()
            .filter(move |grant| has_skills || grant.contract.name != SKILL_TOOL)
    }

    /// A skill with a contract may load the language skills, and no others.
    pub(super) fn may_load(&self, call: &SkillCall, asked: &Value) -> bool {
        let mut skills = self
            .language_skills(call)
            .and_then(|language| language["skills"].as_array())
            .into_iter()
            .flatten();
        let is_asked = |skill: &Value| {
            skill
                .as_str()
                .zip(asked.as_str())
                .is_some_and(|(skill, asked)| skill.eq_ignore_ascii_case(asked))
        };
        call.resolved.prepared.is_told_of_skills() || skills.any(is_asked)
    }

    fn language_skills(&self, call: &SkillCall) -> Option<&Value> {
        let language = self
            .state
            .language
            .as_ref()
            .filter(|_| call.guidance.as_ref().is_some_and(|it| it.follows_language));
        language
            .map(|language| &language.resolved)
            .filter(|resolved| resolved["prompt"] != "")
    }
}

/// A `call` step's output. The rest of what language skills resolve to is only for the record.
pub(super) fn step_output(grant: &Grant, mut result: Value) -> Value {
    if let Some(resolved) = result
        .as_object_mut()
        .filter(|_| grant.contract.name == LANGUAGE_SKILLS)
    {
        resolved.retain(|name, _| LANGUAGE_OUTPUT.contains(&name.as_str()));
    }
    result
}
