//! Model gateways: every provider behaves alike, and retries, fallbacks and the cache build on
//! that.

mod conformance;
mod failures;
mod fuzz;
mod requests;
pub(crate) mod wire;

use indoc::formatdoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use self::wire::{Turn, Wire};
use crate::support::{Outcome, Project, TEXT_SCHEMA, in_sequence};

/// The API key of the scripted models, which they read from the variable `KEY`.
pub(crate) const KEY: &str = "made-up-key-0123";
/// A valid output of the skill `echo`.
pub(crate) const VALID_ANSWER: &str = r#"{"text": "ok"}"#;
/// A workflow whose only step, `a`, uses the skill `echo`.
pub(crate) const FLOW: &str = "steps: {a: {skill: echo, with: {text: hi}}}";
/// Chat Completions without streaming, which is what the scripts in `support` speak.
pub(crate) const CHAT_COMPLETIONS: Wire = Wire::whole("openai_compatible");

const OPENAI: Wire = Wire::whole("openai");
const ANTHROPIC: Wire = Wire::whole("anthropic");
const GEMINI: Wire = Wire::whole("gemini");

/// The key that gives the skill `echo` the tool `lookup`.
const USES_LOOKUP: &str = "required_capabilities: [lookup]";
/// A turn with one valid call of `lookup`.
const ONE_CALL: Turn = Turn::Calls(&[r#"{"id": "a"}"#]);

impl Project {
    /// Creates a project with [`FLOW`], whose default model has this wire format and these keys.
    pub(crate) fn with_model(wire: Wire, model_keys: &str) -> Self {
        let project = Self::with_workflow(FLOW);
        project.configure_models(&format!(
            "default: {}",
            project.model_entry(wire, model_keys)
        ));
        project
    }

    /// Returns an entry of `models`, in flow style, that points to the scripted server.
    ///
    /// The model is `stub`, unless the additional keys name another.
    pub(crate) fn model_entry(&self, wire: Wire, model_keys: &str) -> String {
        let Wire { provider, streams } = wire;
        let url = self.model.url();
        let default_model = if model_keys.contains("model:") {
            ""
        } else {
            "model: stub,"
        };
        format!(
            "{{provider: {provider}, base_url: '{url}/v1', api_key_env: KEY, \
             stream: {streams}, {default_model} {model_keys}}}"
        )
    }

    /// Rewrites `stipule.yaml` with these entries of `models`, separated by commas.
    ///
    /// The settings also have the capability `lookup`, which returns its arguments.
    pub(crate) fn configure_models(&self, entries: &str) {
        let settings = formatdoc! {"
            models: {{{entries}}}
            capabilities:
              lookup:
                description: Looks up.
                risk: read_only
                input_schema:
                  type: object
                  required: [id]
                  properties:
                    id: {{type: string}}
                    hint: {{type: string}}
                command: [cat]
            policy: [{{allow: lookup}}]"};
        self.write("stipule.yaml", settings);
    }

    /// Rewrites the `skill.yaml` of `echo` with this output schema, which is the file's last key.
    pub(crate) fn set_output_schema(&self, output_schema: &str) {
        let descriptor = formatdoc! {"
            id: echo
            version: 1.0.0
            input_schema: {TEXT_SCHEMA}
            output_schema: {output_schema}"};
        self.write("skills/echo/skill.yaml", descriptor);
    }

    /// Makes the model give each reply once, and then repeat the last.
    pub(crate) fn script_replies(&self, replies: impl IntoIterator<Item = ResponseTemplate>) {
        self.model
            .answer(in_sequence(replies.into_iter().collect()));
    }

    /// Makes the model take each turn once in this wire format, and then repeat the last.
    pub(crate) fn script_turns(&self, wire: Wire, turns: &[Turn]) {
        self.script_replies(turns.iter().map(|&turn| wire.reply(turn)));
    }

    /// Runs stipule with the API key in its environment.
    pub(crate) fn cli_with_key(&self, arguments: &str) -> Outcome {
        self.cli_with_env(arguments, &[("KEY", KEY)])
    }

    /// Runs the workflow with the API key, and returns the run, however it ends.
    pub(crate) fn run_flow(&self) -> Value {
        self.cli_with_key("run flow --json").json()
    }

    /// Returns the first decision of the last run.
    pub(crate) fn first_decision(&self) -> Value {
        self.json("why")["decisions"][0].take()
    }
}

/// Returns a provider's reply with this status and this `error` object.
fn error_reply(status: u16, error: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}
