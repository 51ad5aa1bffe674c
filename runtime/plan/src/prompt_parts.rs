//! The parts of a step's prompt and their sizes, as `stipule plan` shows them.

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::skill::{Context, MentionKind};
use stipule_prompts::estimate_tokens;

use crate::built_in::PROMPT;
use crate::{Prepared, SkillCall};

/// The list of resident skills starts with these words, and follows the catalog.
const RESIDENTS_HEADING: &str = "Auto-triggered Skills (";

/// One part of what a model is sent.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PromptPart {
    /// What the part is.
    pub kind: PartKind,
    /// The name of the context entry or of the mentioned skill.
    pub name: Option<String>,
    /// Its estimated size, which is absent if it is known only at run time.
    pub tokens: Option<usize>,
    /// The most tokens that it can have, if it has a budget.
    pub budget: Option<usize>,
}

/// What a part of a prompt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// The skill's own instructions.
    Instructions,
    /// The schema of the answer, with the sentence that asks for it.
    OutputSchema,
    /// The skill's examples.
    Examples,
    /// An entry of the skill's `context`.
    Context,
    /// The list of the skills that the model may load.
    Catalog,
    /// The list of the @skills that every prompt is told of.
    ResidentSkills,
    /// A skill that the prompt names.
    Mention,
    /// The step's specialization.
    Specialization,
    /// The run's language skills.
    LanguageSkills,
}

/// The sizes in tokens of what a step's system prompt gains. Each is absent if it is not known
/// before a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct GuidanceSizes {
    /// The size of the specialization.
    pub specialization: Option<usize>,
    /// The most that the specialization can have.
    pub specialization_budget: Option<usize>,
    /// The size of the language skills.
    pub language_skills: Option<usize>,
}

impl PromptPart {
    /// Returns the parts of a call's prompt, without those that are empty.
    pub(crate) fn all_of(call: &SkillCall) -> Vec<Self> {
        let prepared = &call.resolved.prepared;
        let mut parts = system_parts(prepared);
        parts.extend(guidance_parts(call));

        let mut examples = String::new();
        for (question, answer) in &prepared.briefing.examples {
            examples += question;
            examples += answer;
        }
        parts.push(Self::of_text(PartKind::Examples, &examples));

        for (name, entry) in &prepared.skill.definition.context {
            let part = match entry {
                Context::File { text, .. } => Self::of_text(PartKind::Context, text),
                Context::Call { .. } => Self::new(PartKind::Context, None),
            };
            parts.push(part.named(name));
        }
        parts.extend(mention_parts(call));

        parts.retain(|part| part.tokens != Some(0));
        parts
    }

    fn new(kind: PartKind, tokens: Option<usize>) -> Self {
        Self {
            kind,
            name: None,
            tokens,
            budget: None,
        }
    }

    fn of_text(kind: PartKind, text: &str) -> Self {
        Self::new(kind, Some(estimate_tokens(text.trim())))
    }

    fn named(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }
}

fn system_parts(prepared: &Prepared) -> Vec<PromptPart> {
    let instructions = prepared.instructions();
    let mut parts = Vec::new();

    // The instructions of a `prompt` step are its catalog and its resident skills.
    if prepared.skill.id().as_str() == PROMPT {
        let (catalog, residents) = instructions.split_at(start_of_residents(&instructions));
        parts.push(PromptPart::of_text(PartKind::Catalog, catalog));
        parts.push(PromptPart::of_text(PartKind::ResidentSkills, residents));
    } else {
        parts.push(PromptPart::of_text(PartKind::Instructions, &instructions));
    }

    let system = &prepared.briefing.system;
    if let Some(schema) = system.strip_prefix(instructions.trim_start()) {
        parts.push(PromptPart::of_text(PartKind::OutputSchema, schema));
    }
    parts
}

fn start_of_residents(instructions: &str) -> usize {
    if instructions.starts_with(RESIDENTS_HEADING) {
        return 0;
    }
    let start = instructions.find(&format!("\n\n{RESIDENTS_HEADING}"));
    start.unwrap_or(instructions.len())
}

fn guidance_parts(call: &SkillCall) -> Vec<PromptPart> {
    let mut parts = Vec::new();
    let Some(guidance) = &call.guidance else {
        return parts;
    };

    let sizes = &guidance.sizes;
    if guidance.specialization.is_some() {
        parts.push(PromptPart {
            budget: sizes.specialization_budget,
            ..PromptPart::new(PartKind::Specialization, sizes.specialization)
        });
    }
    if guidance.follows_language {
        parts.push(PromptPart::new(
            PartKind::LanguageSkills,
            sizes.language_skills,
        ));
    }
    parts
}

fn mention_parts(call: &SkillCall) -> Vec<PromptPart> {
    let mut parts = Vec::new();
    for mention in call.resolved.prepared.mentions() {
        let skill = call
            .mentioned
            .iter()
            .find(|skill| skill.name == mention.name);
        let text = match (&mention.kind, skill) {
            (MentionKind::Quoted(text), _) => text.into(),
            (MentionKind::Earlier, _) | (_, None) => continue,
            (kind, Some(skill)) => skill.resolved.prepared.mention_text(kind),
        };
        parts.push(PromptPart::of_text(PartKind::Mention, &text).named(&mention.name));
    }
    parts
}
