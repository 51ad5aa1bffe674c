//! A skill made ready to be sent to a model.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::skill::{Composed, Context, ContextSource};
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Digest, Report, Skill};

use crate::expression::{EvalError, Expression, Formula, Names, Template, With};

#[derive(Debug)]
pub struct Prepared {
    pub skill: Skill,
    pub briefing: Arc<Briefing>,
    pub briefing_digest: Digest,
    /// The context that is gathered anew for each input, by name.
    pub context_calls: IndexMap<String, ContextCall>,
    /// The capabilities that the model may call.
    pub(crate) tools: Vec<String>,
    pub(crate) output: Type,
    prompt: Option<Template>,
}

#[derive(Debug)]
pub struct ContextCall {
    pub capability: String,
    pub with: Formula,
}

/// What a model is told whatever the input. It is stored once, and every decision refers to it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub system: String,
    /// Worked turns: a question and its answer.
    pub examples: Vec<(String, String)>,
    /// The context files, as they open the user's turn.
    pub preface: String,
    pub context: Vec<ContextSource>,
    /// Whether the input's `task` is asked as it stands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asks_in_text: bool,
}

impl Briefing {
    /// The user's turn of a skill without a `prompt`. What was gathered stays JSON, so it cannot
    /// pass for a heading.
    pub fn question(&self, input: &Value, gathered: &Map<String, Value>) -> String {
        if let Some(task) = input["task"].as_str().filter(|_| self.asks_in_text) {
            return format!("{}{task}", self.preface);
        }
        let sections: String = gathered
            .iter()
            .map(|(name, value)| format!("# {name}\n\n{value}\n\n"))
            .collect();
        let heading = if self.preface.is_empty() && sections.is_empty() {
            ""
        } else {
            "# input\n\n"
        };
        format!("{}{sections}{heading}{input}", self.preface)
    }
}

impl Prepared {
    pub fn new(skill: Skill, report: &Report) -> Option<Arc<Self>> {
        report.if_clean(|| {
            let definition = &skill.definition;
            let call = |(name, entry): (&String, &Context)| {
                let (Context::Call { call, .. }, written) =
                    (entry, skill.written.get("context")?.get(name)?)
                else {
                    return None;
                };
                let with = written.get("with").filter(|it| !it.is_null()).map_or_else(
                    || Formula::empty(&written.span),
                    |it| Formula::read(it, report),
                );
                Some((
                    name.clone(),
                    ContextCall {
                        capability: call.clone(),
                        with,
                    },
                ))
            };
            let context_calls: IndexMap<_, _> =
                definition.context.iter().filter_map(call).collect();
            let is_context = |name: &&String| {
                context_calls
                    .values()
                    .any(|entry| entry.capability == **name)
            };
            let others = || {
                definition
                    .terms
                    .required_capabilities
                    .iter()
                    .filter(|name| !is_context(name))
                    .cloned()
                    .collect()
            };
            let mut prepared = Self {
                tools: definition.terms.tools.clone().unwrap_or_else(others),
                context_calls,
                output: Type::written_by(&definition.output_schema),
                prompt: report.keep(skill.prompt.clone().map(Template::parse).transpose())?,
                briefing: Arc::default(),
                briefing_digest: skill.digest.clone(),
                skill,
            };
            // What a capability gives is known only where the skill is used.
            prepared.check_prompt(&|_| Type::invalid(), report);
            prepared.briefing = Arc::new(prepared.brief(report));
            prepared.briefing_digest = Digest::of(&json!(prepared.briefing));
            Some(Arc::new(prepared))
        })
    }

    pub(crate) fn check_prompt(&self, output_of: &dyn Fn(&str) -> Type, report: &Report) {
        let definition = &self.skill.definition;
        let context = Type::record(definition.context.iter().map(|(name, entry)| match entry {
            Context::File { .. } => (name.as_str(), Type::scalar(Kinds::STRING)),
            Context::Call { call, .. } => (name.as_str(), output_of(call)),
        }));
        let names = Names::default().with("input", Type::input_of(&definition.input_schema));
        self.context_calls
            .values()
            .for_each(|entry| _ = entry.with.typed(&names, report));
        self.prompt
            .iter()
            .for_each(|prompt| prompt.check(&names.with("context", context.clone()), report));
    }

    /// Reports the names and properties that do not exist, in an expression over one of its
    /// decisions.
    pub fn check_reading(&self, expression: &Expression, report: &Report) {
        let names =
            Names::default().with("input", Type::input_of(&self.skill.definition.input_schema));
        expression.check_names(
            &names
                .with("output", self.output.clone())
                .with("calls", Type::unknown()),
            report,
        );
    }

    /// The skill's `prompt` for this input and the results of its context calls, if it has one.
    pub fn render(
        &self,
        input: &Value,
        gathered: &Map<String, Value>,
    ) -> Result<Option<String>, EvalError> {
        let opening = self
            .composed()
            .map(|composed| &composed.opening)
            .filter(|opening| opening.invocation.is_some());
        let Some(prompt) = &self.prompt else {
            return Ok(opening
                .zip(input["task"].as_str())
                .map(|(it, task)| it.around(task)));
        };
        let context = self
            .skill
            .definition
            .context
            .iter()
            .map(|(name, entry)| match entry {
                Context::File { text, .. } => (name.as_str(), text.as_str().into()),
                Context::Call { .. } => (
                    name.as_str(),
                    gathered.get(name).cloned().unwrap_or_default(),
                ),
            });
        prompt
            .render(&With(
                &With(&Value::Null, "input", input),
                "context",
                &context.collect(),
            ))
            .map(Some)
    }

    fn composed(&self) -> Option<&Composed> {
        self.skill.definition.composed.as_deref()
    }

    pub fn answers_in_text(&self) -> bool {
        self.composed()
            .is_some_and(|composed| composed.answers_in_text)
    }

    /// Whether its system prompt lists skills for the model to load.
    pub fn is_told_of_skills(&self) -> bool {
        self.composed()
            .is_some_and(|composed| composed.loadable.is_some())
    }

    fn brief(&self, report: &Report) -> Briefing {
        let definition = &self.skill.definition;
        // Servers that enforce a schema do not show it to the model, and some do not enforce it.
        let (schema, when) = (
            definition.output_schema.document(),
            if self.tools.is_empty() {
                "Answer"
            } else {
                "When you are done with the tools, answer"
            },
        );
        let system = match self.answers_in_text() {
            true => definition.instructions.clone(),
            false => format!(
                "{}\n\n{when} with only JSON that fits this schema: {schema}",
                definition.instructions
            ),
        };
        let mut briefing = Briefing {
            system: system.trim_start().to_owned(),
            ..Briefing::default()
        };
        if let Some(Composed {
            opening,
            history,
            sources,
            ..
        }) = self.composed().cloned()
        {
            return Briefing {
                examples: history,
                preface: opening.preface,
                context: sources,
                asks_in_text: true,
                ..briefing
            };
        }
        for (name, entry) in &definition.context {
            let Context::File { file, text } = entry else {
                continue;
            };
            briefing.preface += &format!("# {name}\n\n{text}\n\n");
            briefing.context.push(ContextSource::of(name, file, text));
        }
        for (index, example) in definition.examples.iter().enumerate() {
            let input = definition.input_schema.with_defaults(example.input.clone());
            // An example has no results of calls to put into the prompt.
            let rendered = if self.context_calls.is_empty() {
                self.render(&input, &Map::new())
            } else {
                Ok(None)
            };
            match rendered {
                Ok(question) => {
                    let question = question.unwrap_or_else(|| input.to_string());
                    briefing
                        .examples
                        .push((question, example.output.to_string()));
                }
                Err(error) => {
                    let span = &self
                        .skill
                        .written
                        .nearest(&format!("/examples/{index}/input"))
                        .span;
                    report.add(Diagnostic::error(
                        Code::InvalidExample,
                        format!("the prompt fails on this example: {error}"),
                        span,
                    ));
                }
            }
        }
        briefing
    }
}
