//! The trait through which the checker finds skills and child workflows.

use stipule_contracts::skill::SkillMetadata;
use stipule_contracts::{Schema, SkillId, SkillRef};
use stipule_source::{Report, Span};

use crate::expression::Formula;
use crate::policy::Pattern;
use crate::{GuidanceSizes, Resolved, SkillCall, Workflow};

/// Finds the skills and workflows that a workflow names.
///
/// `mention` is where the workflow names them. A method returns `None` only after it has reported
/// why.
pub trait Library {
    /// Returns the version that a reference stands for.
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved>;

    /// Returns the ids of all skills, among which a `route` step chooses.
    fn skill_ids(&self) -> Vec<SkillId>;

    /// Returns the skill that takes a `prompt` step's turn.
    fn prompt(&self, prompt: &Prompt<'_>, mention: &Span, report: &Report) -> Option<Resolved> {
        self.skill(&prompt.reference, mention, report)
    }

    /// Checks what a `language_skills` step will read. It is called before the steps that follow
    /// that step are checked.
    fn check_language_skills(&self, _arguments: &Formula, _report: &Report) {}

    /// Checks what a call's system prompt gains in a run, and returns the sizes that are known.
    fn measure_guidance(&self, _call: &SkillCall, _report: &Report) -> GuidanceSizes {
        GuidanceSizes::default()
    }

    /// Reads the workflow that a `workflow` step names.
    fn workflow(&self, name: &str, mention: &Span, report: &Report) -> Option<Workflow>;
}

/// A `prompt` step, from which a [`Library`] makes a skill.
pub struct Prompt<'a> {
    /// The reference under which a run keeps the skill. Steps that say the same share it.
    pub reference: SkillRef,
    /// The id that the skill gets.
    pub id: SkillId,
    /// The author's own text. A value stands between each two pieces.
    pub pieces: Vec<&'a str>,
    /// The patterns that narrow its catalog of skills.
    pub skills: Option<&'a [Pattern]>,
    /// The capabilities that the step offers, and the highest risk among them.
    pub metadata: SkillMetadata,
    /// The schema of the answer. Without one, the model answers in text.
    pub output_schema: Option<Schema>,
}
