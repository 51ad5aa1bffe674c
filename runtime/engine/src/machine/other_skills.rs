//! The skills that an attempt uses beside its own: picking and recording their versions.

use serde::Deserialize;
use serde_json::Value;
use stipule_contracts::skill::MessagePrefix;
use stipule_plan::{Arm, MentionedSkill, Resolved, SkillCall};
use stipule_rollout::Side;

use super::Machine;
use super::cursor::StepCursor;
use crate::Failure;
use crate::event::Fact;
use crate::record::{SkillUsed, UsedAs};
use crate::skill_context::{LOADED_SKILLS, LoadedSkill, SkillContext, SkillUse};
use crate::state::Activity;

impl Machine {
    /// Returns the version of each skill that the prompt names. If a rollout has yet to pick one,
    /// returns `None`, and the work proceeds again when it has.
    pub(super) fn pick_mentioned(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<Option<Vec<SkillUse>>, Failure> {
        let mut uses = Vec::new();
        for MentionedSkill { name, resolved, .. } in &skill.mentioned {
            let mut side = Side::Stable;
            let mut assignment_key = None;
            if !resolved.has_model_trial() {
                let Some(picked) = self.pick_side(cursor, resolved) else {
                    return Ok(None);
                };
                side = picked;
                assignment_key = self.assignment_key(cursor, resolved);
            }
            let version = version_on(side, resolved);
            self.check_not_rolled_back(cursor, &version)?;

            uses.push(SkillUse {
                name: name.clone(),
                skill: SkillUsed::from(&version.prepared.skill),
                arm: version.arm,
                used_as: UsedAs::Mention,
                assignment_key,
                candidate: None,
            });
        }
        Ok(Some(uses))
    }

    /// Takes the skills that a built-in capability has loaded out of its result, and records them.
    pub(super) fn record_loaded_skills(&mut self, cursor: &StepCursor, result: &mut Value) {
        let Some(listed) = result
            .as_object_mut()
            .and_then(|map| map.shift_remove(LOADED_SKILLS))
        else {
            return;
        };

        for loaded in Vec::<LoadedSkill>::deserialize(listed).unwrap_or_default() {
            if let Some(assignment) = loaded.assignment {
                self.record_assignment(assignment);
            }

            let activity = self.state.activity(&cursor.path);
            let is_known = activity.is_some_and(|activity| {
                let mut uses = activity.skill_uses.iter();
                uses.any(|known| known.skill == loaded.usage.skill)
            });
            if !is_known {
                self.record(&cursor.path, Fact::SkillUsed(Box::new(loaded.usage)));
            }
        }
    }

    /// Returns what an adapter is told of the skills of the attempt that is in progress.
    pub(super) fn skill_context(&self, cursor: &StepCursor) -> Option<SkillContext> {
        let skill = self.started_skill(cursor)?;
        let activity = self.state.activity(&cursor.path)?;

        let mut loaded = activity.skill_uses.clone();
        let mut rollout_key = None;
        match &self.script {
            Some(script) => loaded.extend_from_slice(&script.skill_uses),
            None => rollout_key = Some(self.rollout_key(cursor)),
        }
        loaded.retain(|usage| usage.used_as != UsedAs::Mention);

        let language = self.language_of(skill);
        Some(SkillContext {
            own: skill.resolved.prepared.clone(),
            mentioned: mentioned_versions(skill, &activity.skill_uses),
            loaded,
            language_skills: language
                .map(|language| language.skills())
                .unwrap_or_default(),
            choice: self.state.header.version_choice.clone(),
            rollout_key,
            assignments: self.state.assignments.values().cloned().collect(),
        })
    }
}

/// Returns each skill that the prompt names, with only the version that the attempt has got.
pub(super) fn mentioned_versions(skill: &SkillCall, uses: &[SkillUse]) -> Vec<MentionedSkill> {
    let mut versions = Vec::new();
    for mentioned in &skill.mentioned {
        let latest = uses.iter().rfind(|usage| usage.name == mentioned.name);
        let side = match latest {
            Some(usage) if usage.arm == Arm::Canary => Side::Candidate,
            _ => Side::Stable,
        };

        let version = version_on(side, &mentioned.resolved);
        versions.push(MentionedSkill {
            resolved: Resolved::new(version.prepared, version.arm),
            ..mentioned.clone()
        });
    }
    versions
}

/// Returns the first message of a prompt that names a skill in another version than the one that it
/// was composed with. Otherwise the briefing has the text, and the log need not repeat it.
pub(super) fn recomposed_prompt(skill: &SkillCall, activity: &Activity) -> Option<String> {
    let versions = mentioned_versions(skill, &activity.skill_uses);
    let mut prefix = MessagePrefix::default();
    let mut differs = false;

    for mention in skill.resolved.prepared.mentions() {
        match versions.iter().find(|version| version.name == mention.name) {
            Some(version) => {
                let prepared = &version.resolved.prepared;
                differs |= mention.digest.as_ref() != Some(&prepared.skill.digest);
                prefix.add(mention, &prepared.mention_text(&mention.kind));
            }
            None => prefix.add(mention, ""),
        }
    }

    if !differs {
        return None;
    }
    Some(prefix.apply(activity.start.input["task"].as_str()?))
}

fn version_on(side: Side, resolved: &Resolved) -> Resolved {
    match resolved.candidate_version() {
        Some(candidate) if side == Side::Candidate => candidate,
        _ => resolved.clone(),
    }
}
