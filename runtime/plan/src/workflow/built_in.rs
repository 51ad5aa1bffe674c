//! The workflows that the runtime makes for itself, which are in no file.

use serde_json::{Value, json};
use stipule_contracts::{Schema, SkillRef};
use stipule_source::yaml::{Entry, Fields};
use stipule_source::{Excerpt, Report, Source, Span};

use super::options::read_reason;
use super::step::read_names;
use super::{Workflow, WrittenPrompt, WrittenStep, read_input_labels};
use crate::expression::{Expression, Formula};
use crate::policy::Label;

const CHAT_PROMPT: &str = "${{ input.message }}";
const CHAT_OUTPUT: &str = "${{ steps.reply.output }}";
const CHAT_ROLLOUT_KEY: &str = "${{ input.conversation }}";

/// What `chat` in `stipule.yaml` adds to the workflow that answers a message.
#[derive(Clone, Debug)]
pub struct ChatOptions {
    /// The place of the key `chat`, at which the mistakes of that workflow are reported.
    span: Span,
    capabilities: Vec<(String, Span)>,
    input_labels: Option<Vec<Label>>,
    accept_flow: Option<String>,
    /// The options as they are written.
    source: Value,
}

impl ChatOptions {
    /// Reads the entry `chat`. Returns nothing if it offers no capability.
    pub fn read(entry: &Entry, report: &Report) -> Option<Self> {
        if entry.value.is_null() {
            return None;
        }

        let options = Fields::read(&entry.value, "`chat`", report, |fields| {
            Some(Self {
                span: entry.key.clone(),
                capabilities: fields
                    .optional("capabilities", read_names)
                    .unwrap_or_default(),
                input_labels: fields.optional("input_labels", read_input_labels),
                accept_flow: fields.optional("accept_flow", read_reason),
                source: entry.value.to_json(),
            })
        });
        options.filter(|options| !options.capabilities.is_empty())
    }
}

impl Workflow {
    /// The name of the workflow that answers a message of a chat, by which policy knows it.
    pub const CHAT: &str = "chat";

    /// Returns the workflow that answers one message of a chat, for [`check`](crate::check()).
    ///
    /// It takes `{message, conversation}`, and has one `prompt` step, `reply`. The message is a
    /// value in that step, so that nothing a person types is taken for an expression. The messages
    /// of one conversation get the same version of a skill that is being rolled out.
    pub fn chat(options: Option<&ChatOptions>) -> Option<Self> {
        let span = Source::new(Self::CHAT, Self::CHAT).whole();
        let expression = |text: &str| {
            let excerpt = Excerpt {
                text: text.into(),
                span: span.clone(),
            };
            Expression::embedded(excerpt).ok()
        };
        let input_schema = Schema::new(json!({
            "type": "object",
            "required": ["message", "conversation"],
            "properties": {"message": {"type": "string"}, "conversation": {"type": "string"}},
        }))
        .ok()?;

        let mut reply = WrittenStep::new(&span);
        reply.set_prompt(WrittenPrompt {
            text: expression(CHAT_PROMPT)?,
            skills: None,
            output_schema: None,
        });
        let mut source = json!({
            "input_schema": input_schema,
            "rollout_key": CHAT_ROLLOUT_KEY,
            "steps": {"reply": {"prompt": CHAT_PROMPT, "output_schema": null}},
            "output": CHAT_OUTPUT,
            "id": Self::CHAT,
            "output_schema": null,
        });

        // A run is resumed from its source, so the source must have each option too.
        let mut input_labels = None;
        if let Some(options) = options {
            reply.span = options.span.clone();
            reply.capabilities = options.capabilities.clone();
            source["steps"]["reply"]["capabilities"] = options.source["capabilities"].clone();

            if let Some(reason) = &options.accept_flow {
                reply.options.accept_flow = Some(reason.clone());
                source["steps"]["reply"]["accept_flow"] = json!(reason);
            }
            if let Some(labels) = &options.input_labels {
                input_labels = Some(labels.clone());
                source["input_labels"] = options.source["input_labels"].clone();
            }
        }

        let steps = [("reply".to_owned(), reply)].into();
        Some(Self {
            input_schema: Some(input_schema),
            input_labels,
            rollout_key: Some(Formula::of(expression(CHAT_ROLLOUT_KEY)?)),
            output: Some(Formula::of(expression(CHAT_OUTPUT)?)),
            ..Self::new(Self::CHAT.to_owned(), steps, source)
        })
    }

    /// Returns a workflow whose only step tries a skill. Its source only says which skill that is,
    /// since a rehearsal is never resumed.
    pub(crate) fn rehearsal(
        name: &str,
        step_name: &str,
        skill: &SkillRef,
        step: WrittenStep,
    ) -> Self {
        let source = json!({"id": name, "rehearses": skill.to_string()});
        let steps = [(step_name.to_owned(), step)].into();
        Self::new(name.to_owned(), steps, source)
    }
}
