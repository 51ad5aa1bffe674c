//! The workflows that the runtime makes for itself, which are in no file.

use serde_json::json;
use stipule_contracts::skill::text_schema;
use stipule_contracts::{Schema, SkillRef};
use stipule_source::{Excerpt, Source};

use super::{Workflow, WrittenPrompt, WrittenStep};
use crate::expression::{Expression, Formula};

const CHAT: &str = "chat";
const CHAT_PROMPT: &str = "${{ input.message }}";
const CHAT_OUTPUT: &str = "${{ steps.reply.output }}";

impl Workflow {
    /// Returns the workflow that answers one message of a chat, for [`check`](crate::check()).
    ///
    /// It takes `{message}`, and has one `prompt` step, `reply`. The message is a value in that
    /// step, so that nothing a person types is taken for an expression.
    pub fn chat() -> Option<Self> {
        let span = Source::new(CHAT, CHAT).whole();
        let expression = |text: &str| {
            let excerpt = Excerpt {
                text: text.into(),
                span: span.clone(),
            };
            Expression::embedded(excerpt).ok()
        };
        let input_schema = Schema::new(text_schema("message")).ok()?;

        let mut reply = WrittenStep::new(&span);
        reply.set_prompt(WrittenPrompt {
            text: expression(CHAT_PROMPT)?,
            skills: None,
            output_schema: None,
        });
        let steps = [("reply".to_owned(), reply)].into();

        let source = json!({
            "input_schema": input_schema,
            "steps": {"reply": {"prompt": CHAT_PROMPT, "output_schema": null}},
            "output": CHAT_OUTPUT,
            "id": CHAT,
            "output_schema": null,
        });
        Some(Self {
            input_schema: Some(input_schema),
            output: Some(Formula::of(expression(CHAT_OUTPUT)?)),
            ..Self::new(CHAT.to_owned(), steps, source)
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
