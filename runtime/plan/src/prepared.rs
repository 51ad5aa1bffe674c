//! A skill made ready to be sent to a model.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::skill::Context;
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Digest, Report, Skill};

use crate::expression::{EvalError, Names, Template, With};

#[derive(Debug)]
pub struct Prepared {
    pub skill: Skill,
    pub briefing: Arc<Briefing>,
    pub briefing_digest: Digest,
    pub(crate) output: Type,
    prompt: Option<Template>,
    /// `{"context": …}`, which the prompt sees beside `input`.
    context: Value,
}

/// What a model is told whatever the input. It is stored once, and every decision refers to it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub system: String,
    /// Worked turns: a question and its answer.
    pub examples: Vec<(String, String)>,
    /// What stands before the input in the user's turn.
    pub preface: String,
    pub context: Vec<ContextSource>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContextSource {
    pub name: String,
    pub source: String,
    pub digest: Digest,
}

impl Briefing {
    /// The user's turn, given what [`Prepared::render`] made of the input.
    pub fn question(&self, input: &Value, rendered: Option<&str>) -> String {
        rendered.map_or_else(|| format!("{}{input}", self.preface), str::to_owned)
    }
}

impl Prepared {
    pub fn new(skill: Skill, report: &Report) -> Option<Arc<Self>> {
        report.if_clean(|| {
            let prompt = report.keep(skill.prompt.clone().map(Template::parse).transpose())?;
            let files =
                Type::record(skill.definition.context.keys().map(|name| (name.as_str(), Type::scalar(Kinds::STRING))));
            let names =
                Names::default().with("input", Type::written_by(&skill.definition.input_schema)).with("context", files);
            prompt.iter().for_each(|prompt| prompt.check(&names, report));
            let files = skill
                .definition
                .context
                .iter()
                .map(|(name, Context::File { text, .. })| (name.clone(), Value::from(text.as_str())));
            let context = json!({"context": files.collect::<Value>()});
            let briefing = Arc::new(brief(&skill, prompt.as_ref(), &context, report));
            let output = Type::written_by(&skill.definition.output_schema);
            Some(Arc::new(Self {
                output,
                briefing_digest: Digest::of(&json!(briefing)),
                skill,
                briefing,
                prompt,
                context,
            }))
        })
    }

    /// The skill's `prompt` for this input, if it has one.
    pub fn render(&self, input: &Value) -> Result<Option<String>, EvalError> {
        self.prompt.as_ref().map(|prompt| prompt.render(&With(&self.context, "input", input))).transpose()
    }
}

fn brief(skill: &Skill, prompt: Option<&Template>, context: &Value, report: &Report) -> Briefing {
    let definition = &skill.definition;
    // Servers that enforce a schema do not show it to the model, and some do not enforce it.
    let schema = definition.output_schema.document();
    let system = format!("{}\n\nAnswer with only JSON that fits this schema: {schema}", definition.instructions);
    let mut briefing = Briefing { system, ..Briefing::default() };
    for (name, Context::File { path, text }) in &definition.context {
        briefing.preface += &format!("# {name}\n\n{text}\n\n");
        briefing.context.push(ContextSource {
            name: name.clone(),
            source: path.clone(),
            digest: Digest::of(&text.as_str().into()),
        });
    }
    if !briefing.preface.is_empty() {
        briefing.preface += "# input\n\n";
    }
    for (index, example) in definition.examples.iter().enumerate() {
        match prompt.map_or_else(
            || Ok(example.input.to_string()),
            |prompt| prompt.render(&With(context, "input", &example.input)),
        ) {
            Ok(question) => briefing.examples.push((question, example.output.to_string())),
            Err(error) => {
                let span = &skill.written.nearest(&format!("/examples/{index}/input")).span;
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
