//! Gives spans their names and attributes.
//!
//! The attributes under `gen_ai` follow OpenTelemetry's GenAI conventions, which are still
//! changing. Those under `llm`, `input`, `output` and `openinference` are OpenInference's, which
//! Phoenix and Langfuse read.

use opentelemetry::{Array, KeyValue, Value as Attribute};
use serde_json::{Value, json};
use stipule_engine::event::{CallEnding, Fact};
use stipule_engine::gateway::{Finish, Message, Reply, Request};
use stipule_engine::record::{SkillUsed, Span, SpanWork, Timeline};
use stipule_engine::trace::{Endpoint, Locator};
use stipule_engine::{RUNTIME_VERSION, RunId};
use stipule_source::json;

use crate::{providers, usage};

/// Whether spans may hold users' data: inputs, prompts, arguments and answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Captured,
    Omitted,
}

impl Content {
    pub(crate) fn is_captured(self) -> bool {
        self == Self::Captured
    }
}

/// Returns the value of `gen_ai.operation.name`, if the conventions have one for this work.
fn operation_name(work: &SpanWork) -> Option<&'static str> {
    match work {
        SpanWork::Workflow { .. } => Some("invoke_workflow"),
        SpanWork::Step { skill: Some(_) } => Some("invoke_agent"),
        SpanWork::Turn { model, .. } if model.provider == providers::GEMINI => {
            Some("generate_content")
        }
        SpanWork::Turn { .. } => Some("chat"),
        SpanWork::Call { .. } => Some("execute_tool"),
        SpanWork::Step { skill: None } | SpanWork::Wait { .. } => None,
    }
}

/// Returns a span's name, which is what it does and to what, as in `chat gpt-4o`.
pub(crate) fn span_name(span: &Span) -> String {
    let verb = match operation_name(&span.work) {
        Some(operation) => operation,
        None if matches!(span.work, SpanWork::Wait { .. }) => "wait",
        None => "step",
    };
    let subject = match &span.work {
        SpanWork::Workflow { name } => name.as_str(),
        SpanWork::Step { skill: Some(skill) } => skill.id.as_str(),
        SpanWork::Step { skill: None } | SpanWork::Wait { .. } => step_name(span),
        SpanWork::Turn { model, .. } => model.requested.as_str(),
        SpanWork::Call { capability, .. } => capability.as_str(),
    };
    format!("{verb} {subject}")
}

/// Returns the name of a span's own step. Items and rounds share it, so that names stay few.
fn step_name(span: &Span) -> &str {
    let last_segment = span.step.as_str().rsplit('/').next().unwrap_or_default();
    last_segment.split(['[', '#']).next().unwrap_or_default()
}

/// Returns the attributes that a span always has. None of them holds an input or an answer.
pub(crate) fn span_attributes(
    span: &Span,
    run: &RunId,
    timeline: &Timeline,
    locator: Option<&Locator>,
) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("gen_ai.conversation.id", run.to_string()),
        KeyValue::new("stipule.run.id", run.to_string()),
        KeyValue::new("stipule.status", span.status.name()),
        KeyValue::new("openinference.span.kind", openinference_kind(&span.work)),
    ];
    if let Some(operation) = operation_name(&span.work) {
        attributes.push(KeyValue::new("gen_ai.operation.name", operation));
    }
    if !span.step.is_root() {
        attributes.push(KeyValue::new("stipule.step", span.step.to_string()));
    }
    if let Some(error) = &span.error {
        attributes.push(KeyValue::new("error.type", error.kind.to_string()));
    }
    if let Some(cost) = span.usage.cost_usd
        && span.usage.input_tokens > 0
    {
        attributes.push(KeyValue::new("stipule.cost_usd", cost));
    }
    if let Some(skill) = skill_of(span, timeline) {
        attributes.push(KeyValue::new("gen_ai.agent.name", skill.id.to_string()));
        attributes.push(KeyValue::new(
            "gen_ai.agent.version",
            skill.version.to_string(),
        ));
        attributes.push(KeyValue::new(
            "stipule.skill.digest",
            skill.digest.to_string(),
        ));
    }

    attributes.extend(work_attributes(span, timeline, locator));
    attributes
}

fn openinference_kind(work: &SpanWork) -> &'static str {
    match work {
        SpanWork::Step { skill: Some(_) } => "AGENT",
        SpanWork::Turn { .. } => "LLM",
        SpanWork::Call { .. } => "TOOL",
        SpanWork::Workflow { .. } | SpanWork::Step { skill: None } | SpanWork::Wait { .. } => {
            "CHAIN"
        }
    }
}

/// Returns the skill that a span belongs to. A turn or a call has the skill of its step, so that it
/// can be searched for by the version that made it.
fn skill_of<'a>(span: &'a Span, timeline: &'a Timeline) -> Option<&'a SkillUsed> {
    if let SpanWork::Step { skill: Some(skill) } = &span.work {
        return Some(skill);
    }

    let parent = timeline.span(span.parent?)?;
    match &parent.work {
        SpanWork::Step { skill } if parent.step == span.step => skill.as_ref(),
        _ => None,
    }
}

fn work_attributes(span: &Span, timeline: &Timeline, locator: Option<&Locator>) -> Vec<KeyValue> {
    let mut attributes = Vec::new();
    match &span.work {
        SpanWork::Workflow { name } => {
            attributes.push(KeyValue::new("gen_ai.workflow.name", name.clone()));
            attributes.push(KeyValue::new("stipule.version", RUNTIME_VERSION));
            if let Some(header) = timeline.header() {
                attributes.push(KeyValue::new(
                    "stipule.workflow.digest",
                    header.workflow_digest.to_string(),
                ));
            }
        }
        SpanWork::Turn { model, cached } => {
            attributes.push(KeyValue::new(
                "gen_ai.request.model",
                model.requested.clone(),
            ));
            attributes.push(KeyValue::new("stipule.model.name", model.name.clone()));
            attributes.push(KeyValue::new("stipule.cached", *cached));
            let endpoint = locator.and_then(|locate| locate(model));
            attributes.extend(provider_attributes(&model.provider, endpoint));
            attributes.extend(usage::turn_attributes(&span.usage));
        }
        SpanWork::Call {
            capability,
            tool_call_id,
        } => {
            attributes.push(KeyValue::new("gen_ai.tool.name", capability.clone()));
            attributes.push(KeyValue::new("gen_ai.tool.type", "function"));
            if let Some(id) = tool_call_id {
                attributes.push(KeyValue::new("gen_ai.tool.call.id", id.clone()));
            }
        }
        SpanWork::Wait { reason } => {
            attributes.push(KeyValue::new("stipule.wait.kind", reason.name()));
            // Its span cannot last while no process has the run.
            if let Some(ended_at) = span.ended_at {
                attributes.push(KeyValue::new(
                    "stipule.waited_seconds",
                    ended_at.since(span.started_at).as_secs_f64(),
                ));
            }
        }
        SpanWork::Step { .. } => {}
    }
    attributes
}

fn provider_attributes(configured: &str, endpoint: Option<Endpoint>) -> Vec<KeyValue> {
    let name = providers::name(configured, endpoint.as_ref());
    let mut attributes = vec![
        KeyValue::new("gen_ai.provider.name", name.to_owned()),
        KeyValue::new("llm.provider", providers::in_openinference(name).to_owned()),
    ];

    if let Some(endpoint) = endpoint {
        attributes.push(KeyValue::new("server.address", endpoint.host));
        attributes.push(KeyValue::new("server.port", i64::from(endpoint.port)));
    }
    attributes
}

/// Returns the attributes that a turn gets when its request is sent.
pub(crate) fn request_attributes(request: &Request, content: Content) -> Vec<KeyValue> {
    let output_type = if request.schema.is_some() {
        "json"
    } else {
        "text"
    };
    let mut attributes = vec![KeyValue::new("gen_ai.output.type", output_type)];

    if content.is_captured() {
        let instructions = json!([{"type": "text", "content": request.system}]);
        let messages = request.messages.iter().map(encode_message).collect();
        attributes.push(json_attribute("gen_ai.system_instructions", &instructions));
        attributes.push(json_attribute("gen_ai.input.messages", &messages));
    }
    attributes
}

/// Returns the attributes that a span gets from the fact that has closed it.
pub(crate) fn outcome_attributes(span: &Span, cause: &Fact, content: Content) -> Vec<KeyValue> {
    match (&span.work, cause) {
        (SpanWork::Turn { .. }, Fact::TurnAnswered { reply, .. }) => {
            reply_attributes(reply, content)
        }
        (SpanWork::Call { .. }, Fact::CallEnded(ending)) if content.is_captured() => {
            call_result(ending)
        }
        (SpanWork::Workflow { .. }, Fact::Succeeded(output)) if content.is_captured() => vec![
            json_attribute("output.value", output),
            KeyValue::new("output.mime_type", "application/json"),
        ],
        _ => Vec::new(),
    }
}

fn reply_attributes(reply: &Reply, content: Content) -> Vec<KeyValue> {
    let reason = finish_reason(reply);
    let reasons = Attribute::Array(Array::String(vec![reason.into()]));
    let mut attributes = vec![KeyValue::new("gen_ai.response.finish_reasons", reasons)];

    if let Some(model) = &reply.model {
        attributes.push(KeyValue::new("gen_ai.response.model", model.clone()));
    }
    if content.is_captured() {
        let mut message = encode_message(&reply.message());
        message["finish_reason"] = reason.into();
        attributes.push(json_attribute("gen_ai.output.messages", &json!([message])));
    }
    attributes
}

fn call_result(ending: &CallEnding) -> Vec<KeyValue> {
    match ending {
        CallEnding::Succeeded(result)
        | CallEnding::Reused(result)
        | CallEnding::Scripted(result) => {
            vec![json_attribute("gen_ai.tool.call.result", result)]
        }
        CallEnding::Failed { .. } | CallEnding::Denied { .. } => Vec::new(),
    }
}

pub(crate) fn workflow_input(input: &Value) -> [KeyValue; 2] {
    [
        json_attribute("input.value", input),
        KeyValue::new("input.mime_type", "application/json"),
    ]
}

pub(crate) fn call_arguments(arguments: &Value) -> KeyValue {
    json_attribute("gen_ai.tool.call.arguments", arguments)
}

fn json_attribute(key: &'static str, value: &Value) -> KeyValue {
    KeyValue::new(key, value.to_string())
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Complete if reply.tool_calls.is_empty() => "stop",
        Finish::Complete => "tool_call",
        Finish::Paused => "pause",
        Finish::CutOff => "length",
        Finish::Refused => "content_filter",
        Finish::Withdrawn(_) => "error",
    }
}

/// Writes a message in the form that the GenAI conventions prescribe.
fn encode_message(message: &Message) -> Value {
    let mut parts = Vec::new();

    if let Some(id) = &message.tool_call_id {
        let response = json_or_text(&message.content);
        parts.push(json!({"type": "tool_call_response", "id": id, "response": response}));
    } else if !message.content.is_empty() {
        parts.push(json!({"type": "text", "content": message.content}));
    }

    for call in &message.tool_calls {
        parts.push(json!({
            "type": "tool_call",
            "id": call.id,
            "name": call.name,
            "arguments": json_or_text(&call.arguments),
        }));
    }
    json!({"role": message.role, "parts": parts})
}

fn json_or_text(text: &str) -> Value {
    json::parse(text).unwrap_or_else(|_| text.into())
}
