//! Traces as a collector receives them, the waterfall of `runs trace`, and `doctor`.

mod callers;
mod export;
mod inspection;
mod viewers;

use indoc::{formatdoc, indoc};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as AttributeValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{
    Outcome, Project, ScriptedServer, completion, mentions, outputs_text, run_to_end,
};

/// The name and the value of an environment variable.
type Variable<'a> = (&'a str, &'a str);

const CAPTURE_CONTENT: Variable<'static> = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    "SPAN_ONLY",
);
const JSON_PROTOCOL: Variable<'static> = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");

/// The name of the span around each part of a run, from a start or a resume to its next stop.
const WORKFLOW_SPAN: &str = "invoke_workflow flow";

const WORKFLOW: &str = indoc! {"
    steps:
      ask:
        skill: echo
        with: {text: private words}
      gate:
        approval: Fine?
        needs: [ask]
      after:
        call: note
        needs: [gate]
"};

/// A project with a collector. All content in its workflow has the word `private` in it.
///
/// The step `ask` calls the HTTP tool `lookup`. After an approval, the command `note` returns the
/// `TRACEPARENT` that it was given.
struct Traced {
    project: Project,
    /// The server behind `lookup`.
    service: ScriptedServer,
    collector: ScriptedServer,
}

impl Traced {
    fn new() -> Self {
        let service = ScriptedServer::start(|_| ResponseTemplate::new(200));
        let collector = ScriptedServer::start(|_| ResponseTemplate::new(200));

        let project = Project::with_workflow(WORKFLOW);
        let service_url = service.url();
        project.configure(&formatdoc! {r#"
            capabilities:
              lookup:
                risk: read_only
                http:
                  url: {service_url}
              note:
                risk: read_only
                command: [sh, -c, 'echo "\"$TRACEPARENT\""']
            policy:
              - allow: '*'
        "#});
        project.write_skill("required_capabilities: [lookup]");
        project.model.answer(look_up_then_answer);

        Self {
            project,
            service,
            collector,
        }
    }

    /// Runs stipule so that it sends its spans to the collector.
    fn cli(&self, arguments: &str) -> Outcome {
        self.cli_with_env(arguments, &[])
    }

    /// Like [`Self::cli`], with additional environment variables.
    fn cli_with_env(&self, arguments: &str, variables: &[Variable<'_>]) -> Outcome {
        let mut command = self.project.command(arguments);
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", self.collector.url())
            .envs(variables.iter().copied());
        run_to_end(&mut command, "")
    }

    /// Returns the spans that the collector has received as Protocol Buffers.
    fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for request in self.collector.received() {
            assert_eq!(request.url.path(), "/v1/traces");

            let export = ExportTraceServiceRequest::decode(request.body.as_slice()).unwrap();
            for resource in export.resource_spans {
                for scope in resource.scope_spans {
                    spans.extend(scope.spans);
                }
            }
        }
        spans
    }

    fn spans_named(&self, name: &str) -> Vec<Span> {
        let mut spans = self.spans();
        spans.retain(|span| span.name == name);
        spans
    }

    /// Returns all the bytes that the collector has received, as text.
    fn exported_text(&self) -> String {
        self.collector
            .received()
            .iter()
            .map(|request| String::from_utf8_lossy(&request.body))
            .collect()
    }

    /// Returns the `traceparent` header of the first call to `lookup`.
    fn traceparent_of_lookup(&self) -> String {
        let request = &self.service.received()[0];
        request.headers["traceparent"].to_str().unwrap().to_owned()
    }
}

/// A script in which the model calls `lookup`, and answers once it has the result.
fn look_up_then_answer(request: &Value) -> ResponseTemplate {
    if mentions(request, "tool_call_id") {
        return outputs_text("private answer");
    }

    let call = json!({
        "id": "c",
        "function": {"name": "lookup", "arguments": r#"{"q": "private argument"}"#},
    });
    completion(json!({"tool_calls": [call]}), "tool_calls")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns a span's attribute if it is a string or a number, and otherwise null.
fn attribute(span: &Span, key: &str) -> Value {
    let Some(attribute) = span
        .attributes
        .iter()
        .find(|attribute| attribute.key == key)
    else {
        return Value::Null;
    };

    match attribute.value.clone().unwrap_or_default().value {
        Some(AttributeValue::StringValue(text)) => text.into(),
        Some(AttributeValue::IntValue(number)) => number.into(),
        Some(AttributeValue::DoubleValue(number)) => number.into(),
        _ => Value::Null,
    }
}
