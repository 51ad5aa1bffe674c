//! The arguments and results of the built-in capabilities that compose prompts.
//!
//! Language skills, specializations and the `Skill` tool all read files while a run is in progress.
//! The machine cannot read files, so each is a call to a capability that the project supplies, and
//! the log records it like any other call. These types are the JSON of those calls, and so are a
//! part of the stored format.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_plan::SkillCall;
use stipule_plan::built_in::SKILL_TOOL;
use stipule_prompts::language::{LanguageSkills, stack_entries};

use crate::{Path, RunId};

/// The arguments of `stipule.language_skills`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LanguageArgs {
    /// The file that describes the project's technology stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The stack itself, as a list or a text, in place of that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Value>,
    /// The file that holds the language profiles, unless it is the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

/// The result of `stipule.language_skills`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LanguageResult {
    /// The skills that the stack resolved to, and how.
    #[serde(flatten)]
    pub resolved: LanguageSkills,
    /// Those of the skills that the project does not have.
    pub not_installed: Vec<String>,
}

/// The language skills of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Language {
    /// The `language_skills` step that resolved them.
    pub step: Path,
    /// The step's [`LanguageResult`] exactly as it was recorded, which a fork copies to its own
    /// log. Read it through the methods of this type.
    pub resolved: Value,
}

impl Language {
    /// Returns the text for the system prompt. It is empty if the run has no language skills.
    pub fn prompt(&self) -> &str {
        self.resolved["prompt"].as_str().unwrap_or_default()
    }

    /// Returns the names of the skills.
    pub fn skills(&self) -> Vec<String> {
        Vec::deserialize(&self.resolved["skills"]).unwrap_or_default()
    }

    /// Returns the stack that the skills were chosen for.
    pub fn stack(&self) -> Vec<String> {
        stack_entries(&self.resolved["stack"])
    }

    /// Returns the whole result of the step.
    pub fn result(&self) -> LanguageResult {
        LanguageResult::deserialize(&self.resolved).unwrap_or_default()
    }
}

/// The arguments of `stipule.guidance`, which composes what is added to a step's system prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuidanceArgs {
    /// The step's `specialization` as it was evaluated. [`SpecializationArgs::read`] reads it.
    pub specialization: Option<Value>,
    /// The run's language skills, if the step follows them.
    pub language: Option<LanguageGuidance>,
    /// The run's stack, if the step follows its `language_skills` step and is specialized.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
    /// The tier of the step's model, which sets the specialization's token budget.
    pub tier: String,
    /// The run that asks.
    pub run: RunId,
    /// The step that asks.
    pub step: Path,
}

/// The part of a run's language skills that goes into one step's system prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LanguageGuidance {
    /// The text that tells the model about the skills.
    pub prompt: String,
    /// The skills whose instructions are included in full, because the model cannot load them.
    pub bodies: Vec<String>,
    /// Whether the step answers with only JSON, and so cannot confirm that it has loaded them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_in_json: bool,
}

impl LanguageGuidance {
    /// Returns what a call gets of the language skills, unless there are none.
    pub fn for_call(call: &SkillCall, prompt: &str, skills: &[String]) -> Option<Self> {
        if prompt.is_empty() {
            return None;
        }

        let can_load_skills = call.grants.contains_key(SKILL_TOOL);
        Some(Self {
            prompt: prompt.to_owned(),
            bodies: if can_load_skills {
                Vec::new()
            } else {
                skills.to_vec()
            },
            answers_in_json: !call.resolved.prepared.answers_in_text(),
        })
    }
}

/// The fields of a step's `specialization`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecializationArgs<'a> {
    /// The role that the model is given.
    pub role: Option<&'a str>,
    /// How much the model is told about testing.
    pub testing_mode: Option<&'a str>,
    /// The templates to use. If there are none, they are chosen by the project's stack.
    pub templates: Vec<String>,
    /// The technologies that the work uses. If there are none, the run's stack is used.
    pub stack: Vec<String>,
    /// The part of the project that the work is in.
    pub path: Option<&'a str>,
}

impl<'a> SpecializationArgs<'a> {
    /// Reads an evaluated `specialization`. Expressions can give a field any type, and a field of
    /// the wrong type counts as absent. A lone template counts as a list of one.
    pub fn read(value: &'a Value) -> Self {
        let templates = match &value["templates"] {
            Value::Array(templates) => templates.as_slice(),
            template => std::slice::from_ref(template),
        };
        let names = templates.iter().filter_map(Value::as_str);

        Self {
            role: value["role"].as_str(),
            testing_mode: value["testing_mode"].as_str(),
            templates: names.map(str::to_owned).collect(),
            stack: stack_entries(&value["stack"]),
            path: value["path"].as_str(),
        }
    }
}

/// The result of `stipule.guidance`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GuidanceResult {
    /// The text that is added to the step's system prompt.
    pub system: String,
    /// The record of how the specialization was composed. The engine only copies it to decisions.
    pub specialization: Option<Value>,
    /// The files that the text was made from.
    pub sources: Vec<ContextSource>,
}

impl GuidanceResult {
    /// Reads the recorded result of a call.
    pub fn read(result: &Value) -> Self {
        Self::deserialize(result).unwrap_or_default()
    }
}

/// The arguments of the `Skill` tool.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SkillToolArgs {
    /// The name or the address of the skill to load. Without it, the step's own skill is meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// One of the skill's other files, to read in place of its instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The byte of the file's text at which to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
}

impl SkillToolArgs {
    /// Returns the skill that a model asks for, in arguments that have not been validated yet.
    pub(crate) fn requested_skill(args: &Value) -> Option<&str> {
        Self::skill_name(args["skill"].as_str())
    }

    /// Returns the name in a `skill` argument. Models write it as the catalog does, or send an
    /// empty one when they mean none.
    pub fn skill_name(argument: Option<&str>) -> Option<&str> {
        let name = argument?.trim().trim_start_matches('$');
        if name.is_empty() { None } else { Some(name) }
    }
}

/// The result of the `Skill` tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SkillToolResult {
    /// The model gets a skill's instructions.
    Instructions {
        /// The skill's name.
        skill: String,
        /// The body of its SKILL.md.
        instructions: String,
        /// The other files that it has.
        files: Vec<String>,
        /// Where the instructions came from.
        source: ContextSource,
    },
    /// The model gets one of a skill's other files.
    File {
        /// The skill's name.
        skill: String,
        /// The file's path in the skill's folder.
        file: String,
        /// The file's content, or a part of it.
        text: String,
        /// Where the next part starts, if the file goes on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        next_offset: Option<usize>,
        /// Where the content came from.
        source: ContextSource,
    },
    /// The address names several skills, and the model gets a list of them.
    Menu {
        /// The address that the model asked for.
        skill: String,
        /// The list, as text.
        menu: String,
    },
}

/// Returns the sources that the result of any built-in capability names.
pub(crate) fn sources_in(result: &Value) -> Vec<ContextSource> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Sourced {
        sources: Vec<ContextSource>,
        source: Option<ContextSource>,
    }

    let mut sourced = Sourced::deserialize(result).unwrap_or_default();
    if let Some(source) = sourced.source {
        sourced.sources.push(source);
    }
    sourced.sources
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Asserts that stored JSON comes back from a type with the same keys in the same order.
    fn assert_round_trips<T: Serialize + for<'de> Deserialize<'de>>(stored: Value) {
        let typed = T::deserialize(&stored).unwrap();

        assert_eq!(json!(typed).to_string(), stored.to_string());
    }

    #[test]
    fn the_types_have_the_stored_json() {
        let source = ContextSource::of("go", "skills/go", "text");

        assert_round_trips::<GuidanceArgs>(json!({
            "specialization": null,
            "language": {"prompt": "Load go.", "bodies": ["go"]},
            "tier": "sonnet",
            "run": "r",
            "step": "a[0]",
        }));
        assert_round_trips::<GuidanceResult>(json!({
            "system": "Load go.",
            "specialization": null,
            "sources": [source],
        }));
        assert_round_trips::<LanguageResult>(json!({
            "prompt": "Load go.",
            "skills": ["go"],
            "unmatched": [],
            "settled": {"Zig": null},
            "stack": ["Go", "Zig"],
            "sources": [source],
            "not_installed": ["go"],
        }));
        assert_round_trips::<SkillToolResult>(json!({
            "skill": "go",
            "file": "notes.md",
            "text": "text",
            "source": source,
        }));
    }

    #[test]
    fn a_specialization_is_read_leniently() {
        let evaluated = json!({"role": "developer", "templates": "go.md", "path": 7});

        let args = SpecializationArgs::read(&evaluated);

        let expected = SpecializationArgs {
            role: Some("developer"),
            templates: vec!["go.md".to_owned()],
            ..SpecializationArgs::default()
        };
        assert_eq!(args, expected);
    }
}
