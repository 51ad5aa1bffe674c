//! Models: every provider held to the same behaviour, and what is built on that.

mod conformance;
mod failures;
mod fuzz;
mod requests;
pub(crate) mod wire;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use wiremock::ResponseTemplate;

use self::wire::{Turn, Wire};
use crate::support::{Outcome, Project, TEXT_SCHEMA, finish};

pub(crate) const KEY: &str = "made-up-key-0123";
pub(crate) const OK: &str = r#"{"text": "ok"}"#;
pub(crate) const FLOW: &str = "steps: {a: {skill: echo, with: {text: hi}}}";
pub(crate) const PLAIN: Wire = Wire {
    provider: "openai_compatible",
    streams: false,
};

impl Project {
    pub(crate) fn on(wire: Wire, settings: &str) -> Self {
        let project = Self::with(FLOW);
        project.models(&format!("default: {}", project.entry(wire, settings)));
        project
    }

    pub(crate) fn entry(&self, Wire { provider, streams }: Wire, settings: &str) -> String {
        let reach = format!(
            "provider: {provider}, base_url: '{}/v1', api_key_env: KEY",
            self.model.url()
        );
        let model = if settings.contains("model:") {
            ""
        } else {
            "model: stub,"
        };
        format!("{{{reach}, stream: {streams}, {model} {settings}}}")
    }

    /// With the capability `lookup`, which gives its arguments back.
    pub(crate) fn models(&self, entries: &str) {
        let schema = "{type: object, required: [id], properties: {id: {type: string}, hint: {type: string}}}";
        let lookup = format!(
            "{{description: Looks up., risk: read_only, input_schema: {schema}, command: [cat]}}"
        );
        self.write(
            "stipule.yaml",
            format!("models: {{{entries}}}\ncapabilities: {{lookup: {lookup}}}\npolicy: [{{allow: lookup}}]"),
        );
    }

    pub(crate) fn answering_in(&self, output_schema: &str) {
        self.write(
            "skills/echo/skill.yaml",
            format!("id: echo\nversion: 1.0.0\ninput_schema: {TEXT_SCHEMA}\noutput_schema: {output_schema}"),
        );
    }

    /// Each reply is given once, and the last from then on.
    pub(crate) fn replies(&self, replies: impl IntoIterator<Item = ResponseTemplate>) {
        let (replies, next) = (Vec::from_iter(replies), AtomicUsize::new(0));
        self.model.answer(move |_| {
            replies[next.fetch_add(1, Ordering::Relaxed).min(replies.len() - 1)].clone()
        });
    }

    pub(crate) fn script(&self, wire: Wire, turns: &[Turn]) {
        self.replies(turns.iter().map(|&turn| wire.reply(turn)));
    }

    pub(crate) fn keyed(&self, arguments: &str) -> Outcome {
        finish(self.command(arguments).env("KEY", KEY), "")
    }

    pub(crate) fn run(&self) -> Value {
        self.keyed("run flow --json").json()
    }

    pub(crate) fn decision(&self) -> Value {
        self.json("why")["decisions"][0].take()
    }
}
