//! Names and attributes. Those under `gen_ai` follow OpenTelemetry's GenAI conventions, which are still changing.

use opentelemetry::{Array, KeyValue, Value as Attribute};
use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::event::{Ending, Fact};
use stipule_engine::gateway::{Finish, Message, Reply, Request};
use stipule_engine::record::{Span, Timeline, Work};
use stipule_engine::{RUNTIME_VERSION, RunId, Usage};

fn operation(work: &Work) -> Option<&'static str> {
    match work {
        Work::Workflow { .. } => Some("invoke_workflow"),
        Work::Step { skill: Some(_) } => Some("invoke_agent"),
        Work::Turn { model, .. } => Some(if model.provider == "gemini" { "generate_content" } else { "chat" }),
        Work::Call { .. } => Some("execute_tool"),
        Work::Step { skill: None } | Work::Wait { .. } => None,
    }
}

/// Items and rounds share their step's name, so that names stay few.
pub(crate) fn name(span: &Span) -> String {
    let own_step =
        || span.step.as_str().rsplit('/').next().and_then(|last| last.split(['[', '#']).next()).unwrap_or_default();
    let (verb, subject) = match &span.work {
        Work::Workflow { name } => ("", name.as_str()),
        Work::Step { skill } => ("step", skill.as_ref().map_or_else(own_step, |skill| skill.id.as_str())),
        Work::Turn { model, .. } => ("", model.requested.as_str()),
        Work::Call { capability, .. } => ("", capability.as_str()),
        Work::Wait { .. } => ("wait", own_step()),
    };
    format!("{} {subject}", operation(&span.work).unwrap_or(verb))
}

/// Nothing here holds an input or an answer.
pub(crate) fn of_span(span: &Span, run: &RunId, timeline: &Timeline) -> Vec<KeyValue> {
    let mut texts = vec![
        ("gen_ai.conversation.id", run.to_string()),
        ("stipule.run.id", run.to_string()),
        ("stipule.status", span.status.to_string()),
    ];
    texts.extend(operation(&span.work).map(|name| ("gen_ai.operation.name", name.to_owned())));
    texts.extend((!span.step.is_root()).then(|| ("stipule.step", span.step.to_string())));
    texts.extend(span.error.as_ref().map(|error| ("error.type", error.kind.to_string())));
    // A turn or a call is searched for by the version that made it.
    let own = |span: &Span| if let Work::Step { skill } = &span.work { skill.clone() } else { None };
    let around =
        || span.parent.and_then(|id| timeline.span(id)).filter(|parent| parent.step == span.step).and_then(own);
    if let Some(skill) = own(span).or_else(around) {
        texts.extend([
            ("gen_ai.agent.name", skill.id.to_string()),
            ("gen_ai.agent.version", skill.version.to_string()),
            ("stipule.skill.digest", skill.digest.to_string()),
        ]);
    }
    let mut others = Vec::new();
    match &span.work {
        Work::Workflow { name } => {
            texts.extend([("gen_ai.workflow.name", name.clone()), ("stipule.version", RUNTIME_VERSION.to_owned())]);
            texts.extend(timeline.admission().map(|it| ("stipule.workflow.digest", it.workflow_digest.to_string())));
        }
        Work::Turn { model, cached } => {
            let provider = if model.provider == "gemini" { "gcp.gemini" } else { &model.provider };
            texts.extend([
                ("gen_ai.provider.name", provider.to_owned()),
                ("gen_ai.request.model", model.requested.clone()),
                ("stipule.model.name", model.name.clone()),
            ]);
            others.push(KeyValue::new("stipule.cached", *cached));
            others.extend(tokens(&span.usage));
        }
        Work::Call { capability, tool_call_id } => {
            texts.extend([("gen_ai.tool.name", capability.clone()), ("gen_ai.tool.type", "function".to_owned())]);
            texts.extend(tool_call_id.clone().map(|id| ("gen_ai.tool.call.id", id)));
        }
        // Its span cannot last while no process has the run.
        Work::Wait { .. } => others.extend(
            span.ended_at.map(|at| KeyValue::new("stipule.waited_seconds", at.since(span.started_at).as_secs_f64())),
        ),
        Work::Step { .. } => {}
    }
    let cost =
        span.usage.cost_usd.filter(|_| span.usage.input_tokens > 0).map(|cost| KeyValue::new("stipule.cost_usd", cost));
    texts.into_iter().map(|(key, text)| KeyValue::new(key, text)).chain(others).chain(cost).collect()
}

/// Only turns have these, since viewers add them up over a trace. What is not known is left out.
fn tokens(usage: &Usage) -> impl Iterator<Item = KeyValue> {
    let counts = [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
        ("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
    ];
    counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(key, count)| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)))
}

pub(crate) fn of_request(request: &Request, with_content: bool) -> Vec<KeyValue> {
    let mut all = vec![KeyValue::new("gen_ai.output.type", if request.schema.is_some() { "json" } else { "text" })];
    if with_content {
        all.push(content("gen_ai.system_instructions", &json!([{"type": "text", "content": request.system}])));
        all.push(content("gen_ai.input.messages", &request.messages.iter().map(message).collect()));
    }
    all
}

pub(crate) fn of_ending(span: &Span, cause: &Fact, with_content: bool) -> Vec<KeyValue> {
    match (&span.work, cause) {
        (Work::Turn { .. }, Fact::TurnAnswered { reply, .. }) => {
            let reasons = Attribute::Array(Array::String(vec![finish_reason(reply).into()]));
            let model = reply.model.clone().map(|model| KeyValue::new("gen_ai.response.model", model));
            let said = with_content.then(|| {
                let mut said = message(&reply.message());
                said["finish_reason"] = finish_reason(reply).into();
                content("gen_ai.output.messages", &json!([said]))
            });
            [KeyValue::new("gen_ai.response.finish_reasons", reasons)].into_iter().chain(model).chain(said).collect()
        }
        (Work::Call { .. }, Fact::CallEnded(ending)) if with_content => match &**ending {
            Ending::Succeeded(result) | Ending::Reused(result) | Ending::Scripted(result) => {
                vec![content("gen_ai.tool.call.result", result)]
            }
            Ending::Failed { .. } | Ending::Denied { .. } => Vec::new(),
        },
        _ => Vec::new(),
    }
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
        Some(id) => Some(json!({"type": "tool_call_response", "id": id, "response": value(&message.content)})),
        None => (!message.content.is_empty()).then(|| json!({"type": "text", "content": message.content})),
    };
    let calls = message.tool_calls.iter();
    let calls = calls.map(
        |call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": value(&call.arguments)}),
    );
    json!({"role": message.role, "parts": said.into_iter().chain(calls).collect::<Value>()})
}
