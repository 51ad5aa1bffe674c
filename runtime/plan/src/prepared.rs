//! A skill made ready to be sent to a model.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::skill::{
    Composed, Context, ContextSource, LoadableSkills, Mention, MentionKind, SkillMetadata,
    fill_arguments,
};
use stipule_contracts::types::Type;
use stipule_contracts::{Digest, Skill};
use stipule_source::yaml::Node;
use stipule_source::{Code, Diagnostic, Report, one_line};

use crate::Briefing;
use crate::built_in::PROMPT;
use crate::expression::{EvalError, Expression, Formula, Scope, Template, TypeEnv, With};

/// Skills that are written for other agents call their own folder by these names.
pub const FOLDER_PLACEHOLDERS: [&str; 2] = ["{baseDir}", "${CLAUDE_SKILL_DIR}"];

/// Files at the top of a folder whose names start like this are for people, and not for the model.
const FILES_FOR_PEOPLE: [&str; 5] = ["changelog", "contributing", "license", "notice", "readme"];

/// A skill whose prompt is parsed and checked, and whose briefing is written.
#[derive(Debug)]
pub struct Prepared {
    /// The skill itself.
    pub skill: Skill,
    /// What the model is told whatever the input.
    pub briefing: Arc<Briefing>,
    /// The digest under which the briefing is stored.
    pub briefing_digest: Digest,
    /// The context that is gathered anew for each input, by name.
    pub context_calls: IndexMap<String, ContextCall>,
    /// The capabilities that the model may call.
    pub(crate) tools: Vec<String>,
    pub(crate) output: Type,
    prompt: Option<Template>,
}

/// A call that gathers context before the model is asked.
#[derive(Debug)]
pub struct ContextCall {
    /// The name of the capability.
    pub capability: String,
    /// Its arguments, which may read the skill's `input`.
    pub with: Formula,
}

impl Prepared {
    /// Prepares a skill, or reports the mistakes in its prompt, its context calls and its examples.
    pub fn new(skill: Skill, report: &Report) -> Option<Arc<Self>> {
        report.if_clean(|| Self::prepare(skill, report, report).map(Arc::new))
    }

    /// Prepares a skill that a stored run is pinned to. Its types were proved when the run started,
    /// so what a stricter checker now says of them is ignored.
    pub(crate) fn from_stored(skill: Skill, report: &Report) -> Option<Arc<Self>> {
        let ignored = Report::default();
        report.if_clean(|| Self::prepare(skill, report, &ignored).map(Arc::new))
    }

    fn prepare(skill: Skill, report: &Report, type_report: &Report) -> Option<Self> {
        let context_calls = read_context_calls(&skill, report);
        let prompt = match &skill.prompt {
            Some(text) => Some(report.keep(Template::parse(text.clone()))?),
            None => None,
        };

        // Writing the briefing renders the prompt, so the briefing and its digest come last.
        let mut prepared = Self {
            tools: tool_names(&skill.definition.metadata, &context_calls),
            output: Type::of_schema(&skill.definition.output_schema),
            context_calls,
            prompt,
            briefing: Arc::default(),
            briefing_digest: skill.digest.clone(),
            skill,
        };

        // What a capability gives is known only where the skill is used.
        prepared.check_prompt(&|_| Type::invalid(), type_report);
        prepared.briefing = Arc::new(prepared.write_briefing(report));
        prepared.briefing_digest = Digest::of(&json!(prepared.briefing));
        Some(prepared)
    }

    /// Reports the names and properties that do not exist, in an expression over one of its
    /// decisions.
    pub fn check_decision_expression(&self, expression: &Expression, report: &Report) {
        expression.check_names(&self.decision_env(), report);
    }

    /// Checks a monitor's condition. It sees every decision, so its types are checked too.
    pub fn check_monitor_condition(&self, condition: &Expression, report: &Report) {
        let found = Report::default();
        condition.type_of(&self.decision_env(), &found);
        for diagnostic in found.finish() {
            if diagnostic.code != stipule_source::Code::Unproved {
                report.add(diagnostic);
            }
        }
    }

    fn decision_env(&self) -> TypeEnv<'_> {
        self.input_env()
            .with("output", self.output.clone())
            .with("calls", Type::unknown())
    }

    /// Renders the skill's `prompt`, if it has one. `gathered` has the results of its context
    /// calls, and `files` has the texts of files.
    pub fn render(
        &self,
        files: &dyn Scope,
        input: &Value,
        gathered: &Map<String, Value>,
    ) -> Result<Option<String>, EvalError> {
        let Some(prompt) = &self.prompt else {
            return Ok(self.render_invocation(input));
        };

        let mut context = Map::new();
        for (name, entry) in &self.skill.definition.context {
            let value = match entry {
                Context::File { text, .. } => Value::from(text.as_str()),
                Context::Call { .. } => gathered.get(name).cloned().unwrap_or_default(),
            };
            context.insert(name.clone(), value);
        }
        let context = Value::Object(context);

        let scope = With(files, "input", input);
        let scope = With(&scope, "context", &context);
        prompt.render(&scope).map(Some)
    }

    /// Says whether the model answers in plain text, and not in JSON.
    pub fn answers_in_text(&self) -> bool {
        self.composed()
            .is_some_and(|composed| composed.answers_in_text)
    }

    /// Says whether its system prompt lists skills for the model to load.
    pub fn lists_loadable_skills(&self) -> bool {
        self.loadable_skills().is_some()
    }

    /// Returns the skill's instructions as a model reads them, with paths that start in its folder.
    pub fn instructions(&self) -> Cow<'_, str> {
        self.with_relative_paths(&self.skill.definition.instructions)
    }

    /// Returns what a model is sent of the skill when a message names it in this way.
    pub fn mention_text(&self, kind: &MentionKind) -> Cow<'_, str> {
        if !matches!(kind, MentionKind::Addressed) {
            return self.instructions();
        }

        let mut skill_md = String::new();
        if let Some(composed) = self.composed() {
            skill_md += &composed.frontmatter;
        }
        skill_md += &self.skill.definition.instructions;
        self.with_file_list(&skill_md).into()
    }

    /// Returns the skill's SKILL.md as its address sends it, with its other files named.
    pub fn with_file_list(&self, skill_md: &str) -> String {
        let mut text = self.with_relative_paths(skill_md.trim_end()).into_owned();
        let files = &self.skill.definition.files;
        if !files.is_empty() {
            text += "\n\nOther files of this skill:";
        }
        for path in files.keys() {
            text += &format!("\n- {}", one_line(path));
        }
        text
    }

    /// Returns a text about the skill, without the placeholders for its folder.
    pub fn with_relative_paths<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::from(text);
        if self.skill.definition.files.is_empty() {
            return text;
        }

        for placeholder in FOLDER_PLACEHOLDERS {
            if text.contains(placeholder) {
                let relative = text.replace(&format!("{placeholder}/"), "");
                text = relative.replace(placeholder, ".").into();
            }
        }
        text
    }

    /// Returns the paths of those of its other files that are meant for the model.
    pub(crate) fn files_for_model(&self) -> impl Iterator<Item = &String> {
        self.skill.definition.files.keys().filter(|path| {
            let path = path.to_lowercase();
            path.contains('/') || !FILES_FOR_PEOPLE.iter().any(|name| path.starts_with(name))
        })
    }

    /// Returns the patterns that narrow its catalog, and all else that it may load.
    pub fn loadable_skills(&self) -> Option<&LoadableSkills> {
        self.composed()?.loadable.as_ref()
    }

    /// Returns the skills that its message names.
    pub fn mentions(&self) -> &[Mention] {
        match self.composed() {
            Some(composed) => &composed.mentions,
            None => &[],
        }
    }

    pub(crate) fn metadata(&self) -> &SkillMetadata {
        &self.skill.definition.metadata
    }

    /// Returns an environment that has only the skill's `input`.
    pub(crate) fn input_env(&self) -> TypeEnv<'static> {
        let input = Type::input_of(&self.skill.definition.input_schema);
        TypeEnv::default().with("input", input)
    }

    /// Checks the prompt and the arguments of the context calls. `output_of` gives the type of a
    /// capability's result.
    pub(crate) fn check_prompt(&self, output_of: &dyn Fn(&str) -> Type, report: &Report) {
        let env = self.input_env();
        for call in self.context_calls.values() {
            call.with.typed(&env, report);
        }

        let Some(prompt) = &self.prompt else {
            return;
        };
        let mut context = Vec::new();
        for (name, entry) in &self.skill.definition.context {
            let entry_type = match entry {
                Context::File { .. } => Type::scalar(Kinds::STRING),
                Context::Call { call, .. } => output_of(call),
            };
            context.push((name.as_str(), entry_type));
        }
        prompt.check(&env.with("context", Type::record(context)), report);
    }

    /// Returns the parts of a skill that was composed from instruction skills.
    fn composed(&self) -> Option<&Composed> {
        self.skill.definition.composed.as_deref()
    }

    /// Returns the user's turn of a skill whose task goes into instructions: those of the skill
    /// that it invokes by name, or its own.
    fn render_invocation(&self, input: &Value) -> Option<String> {
        let prefix = &self.composed()?.prefix;
        let task = input["task"].as_str()?;
        if prefix.invocation.is_some() {
            return Some(prefix.apply(task));
        }
        self.with_arguments(task)
    }

    /// Returns its instructions with the task in place of `$ARGUMENTS`, if they have that. They are
    /// then the user's turn, since input must not become a part of the system prompt.
    fn with_arguments(&self, task: &str) -> Option<String> {
        if self.composed().is_none() || self.skill.id().as_str() == PROMPT {
            return None;
        }
        fill_arguments(&self.instructions(), task)
    }

    fn write_briefing(&self, report: &Report) -> Briefing {
        let system = self.system_prompt().trim_start().to_owned();
        if let Some(composed) = self.composed() {
            return Briefing {
                system,
                examples: composed.history.clone(),
                preface: composed.prefix.preface.clone(),
                context: composed.sources.clone(),
                asks_in_text: true,
            };
        }

        let mut briefing = Briefing {
            system,
            examples: self.example_turns(report),
            ..Briefing::default()
        };
        for (name, entry) in &self.skill.definition.context {
            if let Context::File { file, text } = entry {
                briefing.preface += &format!("# {name}\n\n{text}\n\n");
                briefing.context.push(ContextSource::of(name, file, text));
            }
        }
        briefing
    }

    fn system_prompt(&self) -> String {
        if self.with_arguments("").is_some() {
            return String::new();
        }
        let instructions = self.instructions();
        if self.answers_in_text() {
            return instructions.into_owned();
        }

        // Servers that enforce a schema do not show it to the model, and some do not enforce it.
        let schema = self.skill.definition.output_schema.for_model().document();
        let answer = if self.tools.is_empty() && self.files_for_model().next().is_none() {
            "Answer"
        } else {
            "When you are done with the tools, answer"
        };
        format!("{instructions}\n\n{answer} with only JSON that fits this schema: {schema}")
    }

    /// Returns each example as a question and its answer.
    fn example_turns(&self, report: &Report) -> Vec<(String, String)> {
        let definition = &self.skill.definition;
        let mut turns = Vec::new();

        for (index, example) in definition.examples.iter().enumerate() {
            let input = definition.input_schema.with_defaults(example.input.clone());
            match self.example_question(&input) {
                Ok(question) => turns.push((question, example.output.to_string())),
                Err(error) => {
                    let pointer = format!("/examples/{index}/input");
                    let span = &self.skill.descriptor.nearest(&pointer).span;
                    let message = format!("the prompt fails on this example: {error}");
                    report.add(Diagnostic::error(Code::InvalidExample, message, span));
                }
            }
        }
        turns
    }

    fn example_question(&self, input: &Value) -> Result<String, EvalError> {
        // An example has no results of calls to put into the prompt.
        if self.context_calls.is_empty()
            && let Some(rendered) = self.render(&Value::Null, input, &Map::new())?
        {
            return Ok(rendered);
        }
        Ok(input.to_string())
    }
}

fn read_context_calls(skill: &Skill, report: &Report) -> IndexMap<String, ContextCall> {
    let mut calls = IndexMap::new();
    let Some(written_context) = skill.descriptor.get("context") else {
        return calls;
    };

    for (name, entry) in &skill.definition.context {
        if let Context::Call { call, .. } = entry
            && let Some(written) = written_context.get(name)
        {
            let context_call = ContextCall {
                capability: call.clone(),
                with: read_arguments(written, report),
            };
            calls.insert(name.clone(), context_call);
        }
    }
    calls
}

fn read_arguments(call: &Node, report: &Report) -> Formula {
    match call.get("with") {
        Some(with) if !with.is_null() => Formula::read(with, report),
        _ => Formula::empty(&call.span),
    }
}

/// Returns the skill's `tools`, or else the required capabilities that gather no context.
fn tool_names(
    metadata: &SkillMetadata,
    context_calls: &IndexMap<String, ContextCall>,
) -> Vec<String> {
    if let Some(tools) = &metadata.tools {
        return tools.clone();
    }

    let mut tools = metadata.required_capabilities.clone();
    tools.retain(|name| context_calls.values().all(|call| call.capability != *name));
    tools
}
