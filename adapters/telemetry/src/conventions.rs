//! Names and attributes. Those under `gen_ai` follow OpenTelemetry's GenAI conventions, which are
//! still changing. Those under `llm`, `input`, `output` and `openinference` are OpenInference's,
//! which Phoenix and Langfuse read.

use opentelemetry::{Array, KeyValue, Value as Attribute};
use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::event::{Ending, Fact};
use stipule_engine::gateway::{Finish, Message, Reply, Request};
use stipule_engine::record::{SkillUsed, Span, Timeline, Work};
use stipule_engine::trace::{Endpoint, Locator};
use stipule_engine::{RUNTIME_VERSION, RunId};

use crate::{providers, usage};

fn operation(work: &Work) -> Option<&'static str> {
    match work {
        Work::Workflow { .. } => Some("invoke_workflow"),
        Work::Step { skill: Some(_) } => Some("invoke_agent"),
        Work::Turn { model, .. } => Some(if model.provider == "gemini" {
            "generate_content"
        } else {
            "chat"
        }),
        Work::Call { .. } => Some("execute_tool"),
        Work::Step { skill: None } | Work::Wait { .. } => None,
    }
}

/// Items and rounds share their step's name, so that names stay few.
pub(crate) fn name(span: &Span) -> String {
    let own_step = || {
        span.step
            .as_str()
            .rsplit('/')
            .next()
            .and_then(|last| last.split(['[', '#']).next())
            .unwrap_or_default()
    };
    let (verb, subject) = match &span.work {
        Work::Workflow { name } => ("", name.as_str()),
        Work::Step { skill } => (
            "step",
            skill
                .as_ref()
                .map_or_else(own_step, |skill| skill.id.as_str()),
        ),
        Work::Turn { model, .. } => ("", model.requested.as_str()),
        Work::Call { capability, .. } => ("", capability.as_str()),
        Work::Wait { .. } => ("wait", own_step()),
    };
    format!("{} {subject}", operation(&span.work).unwrap_or(verb))
}

/// Nothing here holds an input or an answer.
pub(crate) fn of_span(
    span: &Span,
    run: &RunId,
    timeline: &Timeline,
    locator: Option<&Locator>,
) -> Vec<KeyValue> {
    let mut all = vec![
        KeyValue::new("gen_ai.conversation.id", run.to_string()),
        KeyValue::new("stipule.run.id", run.to_string()),
        KeyValue::new("stipule.status", span.status.name()),
        KeyValue::new("openinference.span.kind", openinference_kind(&span.work)),
    ];
    if let Some(operation) = operation(&span.work) {
        all.push(KeyValue::new("gen_ai.operation.name", operation));
    }
    if !span.step.is_root() {
        all.push(KeyValue::new("stipule.step", span.step.to_string()));
    }
    if let Some(error) = &span.error {
        all.push(KeyValue::new("error.type", error.kind.to_string()));
    }
    if let Some(cost) = span.usage.cost_usd
        && span.usage.input_tokens > 0
    {
        all.push(KeyValue::new("stipule.cost_usd", cost));
    }
    if let Some(skill) = skill_of(span, timeline) {
        all.push(KeyValue::new("gen_ai.agent.name", skill.id.to_string()));
        all.push(KeyValue::new(
            "gen_ai.agent.version",
            skill.version.to_string(),
        ));
        all.push(KeyValue::new(
            "stipule.skill.digest",
            skill.digest.to_string(),
        ));
    }

    all.extend(of_work(span, timeline, locator));
    all
}

fn openinference_kind(work: &Work) -> &'static str {
    match work {
        Work::Step { skill: Some(_) } => "AGENT",
        Work::Turn { .. } => "LLM",
        Work::Call { .. } => "TOOL",
        Work::Workflow { .. } | Work::Step { skill: None } | Work::Wait { .. } => "CHAIN",
    }
}

/// A turn or a call has the skill of its step, so that it can be searched for by the version that
/// made it.
fn skill_of<'a>(span: &'a Span, timeline: &'a Timeline) -> Option<&'a SkillUsed> {
    if let Work::Step { skill: Some(skill) } = &span.work {
        return Some(skill);
    }

    let parent = timeline.span(span.parent?)?;
    match &parent.work {
        Work::Step { skill } if parent.step == span.step => skill.as_ref(),
        _ => None,
    }
}

fn of_work(span: &Span, timeline: &Timeline, locator: Option<&Locator>) -> Vec<KeyValue> {
    let mut all = Vec::new();
    match &span.work {
        Work::Workflow { name } => {
            all.push(KeyValue::new("gen_ai.workflow.name", name.clone()));
            all.push(KeyValue::new("stipule.version", RUNTIME_VERSION));
            if let Some(admission) = timeline.admission() {
                all.push(KeyValue::new(
                    "stipule.workflow.digest",
                    admission.workflow_digest.to_string(),
                ));
            }
        }
        Work::Turn { model, cached } => {
            all.push(KeyValue::new(
                "gen_ai.request.model",
                model.requested.clone(),
            ));
            all.push(KeyValue::new("stipule.model.name", model.name.clone()));
            all.push(KeyValue::new("stipule.cached", *cached));
            all.extend(of_provider(
                &model.provider,
                locator.and_then(|locate| locate(model)),
            ));
            all.extend(usage::of_turn(&span.usage));
        }
        Work::Call {
            capability,
            tool_call_id,
        } => {
            all.push(KeyValue::new("gen_ai.tool.name", capability.clone()));
            all.push(KeyValue::new("gen_ai.tool.type", "function"));
            if let Some(id) = tool_call_id {
                all.push(KeyValue::new("gen_ai.tool.call.id", id.clone()));
            }
        }
        Work::Wait { .. } => {
            // Its span cannot last while no process has the run.
            if let Some(ended_at) = span.ended_at {
                all.push(KeyValue::new(
                    "stipule.waited_seconds",
                    ended_at.since(span.started_at).as_secs_f64(),
                ));
            }
        }
        Work::Step { .. } => {}
    }
    all
}

fn of_provider(configured: &str, endpoint: Option<Endpoint>) -> Vec<KeyValue> {
    let name = providers::name(configured, endpoint.as_ref());
    let mut all = vec![
        KeyValue::new("gen_ai.provider.name", name.to_owned()),
        KeyValue::new("llm.provider", providers::in_openinference(name).to_owned()),
    ];

    if let Some(endpoint) = endpoint {
        all.push(KeyValue::new("server.address", endpoint.host));
        all.push(KeyValue::new("server.port", i64::from(endpoint.port)));
    }
    all
}

pub(crate) fn of_request(request: &Request, with_content: bool) -> Vec<KeyValue> {
    let mut all = vec![KeyValue::new(
        "gen_ai.output.type",
        if request.schema.is_some() {
            "json"
        } else {
            "text"
        },
    )];
    if with_content {
        all.push(content(
            "gen_ai.system_instructions",
            &json!([{"type": "text", "content": request.system}]),
        ));
        all.push(content(
            "gen_ai.input.messages",
            &request.messages.iter().map(message).collect(),
        ));
    }
    all
}

pub(crate) fn of_ending(span: &Span, cause: &Fact, with_content: bool) -> Vec<KeyValue> {
    match (&span.work, cause) {
        (Work::Turn { .. }, Fact::TurnAnswered { reply, .. }) => {
            let reasons = Attribute::Array(Array::String(vec![finish_reason(reply).into()]));
            let model = reply
                .model
                .clone()
                .map(|model| KeyValue::new("gen_ai.response.model", model));
            let said = with_content.then(|| {
                let mut said = message(&reply.message());
                said["finish_reason"] = finish_reason(reply).into();
                content("gen_ai.output.messages", &json!([said]))
            });
            [KeyValue::new("gen_ai.response.finish_reasons", reasons)]
                .into_iter()
                .chain(model)
                .chain(said)
                .collect()
        }
        (Work::Call { .. }, Fact::CallEnded(ending)) if with_content => match &**ending {
            Ending::Succeeded(result) | Ending::Reused(result) | Ending::Scripted(result) => {
                vec![content("gen_ai.tool.call.result", result)]
            }
            Ending::Failed { .. } | Ending::Denied { .. } => Vec::new(),
        },
        (Work::Workflow { .. }, Fact::Succeeded(output)) if with_content => {
            vec![
                content("output.value", output),
                KeyValue::new("output.mime_type", "application/json"),
            ]
        }
        _ => Vec::new(),
    }
}

pub(crate) fn workflow_input(input: &Value) -> [KeyValue; 2] {
    [
        content("input.value", input),
        KeyValue::new("input.mime_type", "application/json"),
    ]
}

pub(crate) fn call_content(arguments: &Value) -> KeyValue {
    content("gen_ai.tool.call.arguments", arguments)
}

fn content(key: &'static str, value: &Value) -> KeyValue {
    KeyValue::new(key, value.to_string())
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Complete if reply.tool_calls.is_empty() => "stop",
        Finish::Complete => "tool_call",
        Finish::Paused => "pause",
        Finish::CutOff => "length",
        Finish::Refused => "content_filter",
        Finish::Spoiled(_) => "error",
    }
}

fn message(message: &Message) -> Value {
    let value = |text: &str| json::parse(text).unwrap_or_else(|_| text.into());
    let said = match &message.tool_call_id {
        Some(id) => Some(
            json!({"type": "tool_call_response", "id": id, "response": value(&message.content)}),
        ),
        None => (!message.content.is_empty())
            .then(|| json!({"type": "text", "content": message.content})),
    };
    let calls = message.tool_calls.iter();
    let calls = calls.map(
        |call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": value(&call.arguments)}),
    );
    json!({"role": message.role, "parts": said.into_iter().chain(calls).collect::<Value>()})
}
