//! Renders decisions, for `stipule why` and `stipule decisions`.

use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_engine::event::HumanResponse;
use stipule_engine::gateway::{Message, Role};
use stipule_engine::record::{
    Decision, ModelUsed, OtherSkill, Run, StepResult, UsedAs, WaitOutcome,
};
use stipule_engine::store::{Feedback, JudgeCost};
use stipule_engine::{CallOutcome, CallRecord, FailureKind, Status};
use stipule_plan::{Arm, built_in};
use stipule_service::ListedDecision;

use super::files::{self, as_json};
use super::layout::{fields, labelled};
use super::style::{BOLD, DIM, status_mark, styled};
use super::text::{brief_text, escape_controls};
use super::units::{calls_and_tokens, counted, dollars, duration, timestamp, tokens};
use super::waits::wait_outcome;
use super::{review, run};

/// At most this many decisions are shown, unless the user names a step.
const MAX_DECISIONS: usize = 20;

/// Renders the decisions of a run, or of its one `step`, and says why other steps made none.
pub(crate) fn render(
    run: &Run,
    decisions: &[Decision],
    waits: &[WaitOutcome],
    step: Option<&str>,
    shows_messages: bool,
) -> String {
    let started = styled(DIM, format!("Started {}.", run::origin(run)));
    let mut parts = vec![format!("{}\n{started}", run::headline(run))];

    let limit = match step {
        Some(_) => usize::MAX,
        None => MAX_DECISIONS,
    };
    for decision in decisions.iter().take(limit) {
        let mut text = render_decision(decision);
        if shows_messages {
            text += &conversation_lines(decision);
        }
        parts.push(text);
    }
    if decisions.len() > limit {
        let hidden_count = decisions.len() - limit;
        parts.push(format!(
            "And {hidden_count} more. Name a step to see all of its decisions."
        ));
    }

    parts.extend(waits.iter().take(limit).map(wait_outcome));
    if waits.len() > limit {
        let more = counted(waits.len() - limit, "more wait");
        parts.push(format!("And {more}. Name a step to see all of its waits."));
    }

    parts.extend(steps_without_decisions(run, decisions, waits, step));
    parts.join("\n\n")
}

/// Returns a line for each step that made no decision, if there is something to say about it.
fn steps_without_decisions(
    run: &Run,
    decisions: &[Decision],
    waits: &[WaitOutcome],
    step: Option<&str>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, result) in &run.steps {
        let is_wanted = step.is_none_or(|step| step == name);
        // An assertion is no decision, so nothing else would say that one has failed.
        if is_wanted
            && let Some(error) = &result.error
            && error.kind == FailureKind::Assertion
            && let Some(assertion) = &error.step
        {
            let mark = status_mark(Status::Failed);
            let message = escape_controls(&error.message);
            lines.push(format!(
                "{mark} {} failed its assertion: {message}",
                styled(BOLD, assertion)
            ));
            continue;
        }
        if !is_wanted
            || decisions
                .iter()
                .any(|decision| decision.step.top_step() == name)
        {
            continue;
        }

        // The outcomes of its waits have said all, unless it has failed for another reason.
        let error = result.error.as_ref();
        if error.is_none_or(|error| error.kind == FailureKind::Timeout)
            && waits.iter().any(|wait| wait.step.as_str() == name)
        {
            continue;
        }

        let reason = match reason_for_no_decision(run, result) {
            Some(reason) => reason,
            None if step.is_some() => "called no model".to_owned(),
            None => continue,
        };
        let mark = status_mark(result.status);
        lines.push(format!("{mark} {} {reason}", styled(BOLD, name)));
    }
    lines
}

/// Returns `None` for a step that simply needs no model.
fn reason_for_no_decision(run: &Run, step: &StepResult) -> Option<String> {
    if let Some(error) = &step.error {
        let message = escape_controls(&error.message);
        return Some(format!("failed before any decision: {message}"));
    }

    match step.status {
        Status::Skipped => Some(run::held_back(step).unwrap_or_else(|| "was skipped".to_owned())),
        Status::Pending => Some("has not started".to_owned()),
        _ if run.parent.is_some() => Some(
            "was copied from the run that this run was forked from, or called no model".to_owned(),
        ),
        _ => None,
    }
}

/// Renders one decision of a list, with the writes that followed from it.
pub(crate) fn row(listed: &ListedDecision<'_>) -> String {
    let decision = listed.decision;

    let mut details = String::new();
    for (skill, arm) in decision.skills() {
        details += &format!("  {}@{} ({arm})", skill.id, skill.version);
    }
    for change in corrections(decision) {
        details += &format!("\n    corrected {change}");
    }
    for writes in &listed.writes {
        details += &format!("\n    wrote {} in {}", writes.capability, writes.step);
        if writes.count > 1 {
            details += &format!(", {} times", writes.count);
        }
    }

    format!(
        "{}  {}  {} {}{}",
        decision.run,
        styled(DIM, timestamp(decision.started_at)),
        status_mark(decision.status),
        decision.step,
        escape_controls(&details)
    )
}

/// Returns a line for each field that a person has changed in the value of an approval.
fn corrections(decision: &Decision) -> Vec<String> {
    match (&decision.proposed, decision.output.get("value")) {
        (Some(proposed), Some(approved)) => review::changes(proposed, approved),
        _ => Vec::new(),
    }
}

fn render_decision(decision: &Decision) -> String {
    let mut text = heading(decision);
    text += &skill_lines(decision);
    text += &model_lines(decision);
    text += &input_lines(decision);
    text += &action_lines(decision);
    text += &outcome_lines(decision);
    text += &usage_lines(decision);
    text
}

fn heading(decision: &Decision) -> String {
    let mark = status_mark(decision.status);
    let step = styled(BOLD, &decision.step);

    let mut text = format!("{mark} {step} {}", decision.status);
    if let Some(ended_at) = decision.ended_at {
        text += &format!(" in {}", duration(ended_at.since(decision.started_at)));
    }
    if decision.repairs > 0 {
        text += &format!(", after {}", counted(decision.repairs as usize, "repair"));
    }
    text
}

/// Says which version of the skill decided, and why that one.
fn skill_lines(decision: &Decision) -> String {
    let mut text = String::new();

    if let Some(skill) = &decision.skill
        && let Some(arm) = decision.arm
    {
        let digest = skill.digest.short();
        let name = format!("{}@{} ({arm}), digest {digest}", skill.id, skill.version);
        text += &labelled("skill", &name);

        if arm != Arm::WorkingCopy
            && let Some(reason) = &decision.arm_reason
        {
            text += &labelled("because", reason);
        }
    }
    for other in &decision.other_skills {
        let OtherSkill { skill, arm, .. } = other;
        let label = match other.used_as {
            UsedAs::Mention => "named",
            UsedAs::Tool | UsedAs::LanguageSkill => "loaded",
        };
        let digest = skill.digest.short();
        let name = format!("{}@{} ({arm}), digest {digest}", skill.id, skill.version);
        text += &labelled(label, &escape_controls(&name));
        if *arm != Arm::WorkingCopy {
            text += &labelled("because", &other.arm_reason);
        }
    }
    if decision.shadow_of.is_some() {
        text += &labelled("run", &format!("{}, a shadow", decision.run));
    }
    text
}

fn model_lines(decision: &Decision) -> String {
    let Some(model) = &decision.model else {
        return String::new();
    };

    let mut text = describe_model(model);
    if let Some(name) = &model.in_place_of {
        text += &format!(", in place of {name}");
    }
    if decision.cached {
        text += ", from the cache";
    }

    let mut lines = labelled("model", &escape_controls(&text));
    if let Some(reason) = &decision.model_reason {
        lines += &labelled("because", &escape_controls(reason));
    }
    lines
}

fn describe_model(model: &ModelUsed) -> String {
    let requested = &model.asked.requested;
    let origin = format!("({}, {})", model.asked.provider, model.asked.name);

    match &model.answered {
        None => format!("{requested} {origin}"),
        Some(answered) if answered.starts_with(requested) => format!("{answered} {origin}"),
        Some(answered) => format!("{requested} {origin}, which answered as {answered}"),
    }
}

/// Says what the model was given, and where that came from.
fn input_lines(decision: &Decision) -> String {
    let mut text = String::new();

    if !decision.upstream.is_empty() {
        text += &labelled("fed by", &describe_upstream(decision));
    }
    text += &labelled("input", &fields(&decision.input));
    if let Some(show) = &decision.show {
        text += &labelled("shown", &fields(show));
    }
    if let Some(proposed) = &decision.proposed {
        text += &labelled("proposed", &fields(proposed));
    }
    for source in &decision.context {
        text += &labelled("context", &describe_context(source));
    }
    if let Some(record) = &decision.specialization
        && record["enabled"] == true
    {
        text += &labelled("role", &describe_specialization(record));
    }
    text
}

/// Lists the steps that the input came from, each with the skills that it used.
fn describe_upstream(decision: &Decision) -> String {
    let mut steps = Vec::new();
    for step in &decision.upstream {
        let mut text = step.to_string();
        if let Some(skills) = decision.upstream_skills.get(step) {
            for skill in skills {
                text += &format!(" ({}@{})", skill.id, skill.version);
            }
        }
        steps.push(text);
    }
    steps.join(", ")
}

fn describe_context(source: &ContextSource) -> String {
    let version = match &source.commit {
        Some(commit) => format!("commit {commit}"),
        None => format!("digest {}", source.digest.short()),
    };
    escape_controls(&format!(
        "{} from {}, {version}",
        source.name, source.source
    ))
}

fn describe_specialization(record: &Value) -> String {
    let identity = record["composed_identity"].as_str().unwrap_or_default();
    escape_controls(&format!(
        "{identity}\n{} tokens of {}, trimmed: {}",
        record["token_count"], record["token_budget"], record["trimmed_sections"]
    ))
}

/// Lists the calls that the model made, and the answers that people gave.
fn action_lines(decision: &Decision) -> String {
    let mut text = String::new();
    for call in &decision.calls {
        if call.capability != built_in::LANGUAGE_SKILLS {
            text += &labelled("call", &describe_call(call));
        }
    }
    for response in &decision.responses {
        text += &labelled("person", &describe_response(response));
    }

    let changes = corrections(decision);
    if !changes.is_empty() {
        text += &labelled("changed", &changes.join("\n"));
    }
    text
}

fn describe_call(call: &CallRecord) -> String {
    let mut text = brief_text(&format!("{} {}", call.capability, as_json(&call.args)));
    if call.allowed
        && let Some(rule) = &call.rule
    {
        let rule = styled(DIM, brief_text(&format!("under {rule}")));
        text += &format!("\n  {rule}");
    }
    format!("{text}\n  {}", brief_text(&call_outcome(call)))
}

fn call_outcome(call: &CallRecord) -> String {
    if let Some(error) = &call.error {
        return error.message.clone();
    }
    let result = as_json(&call.result);
    if call.scripted {
        return format!("not sent; the model was given {result}");
    }

    match call.outcome {
        CallOutcome::Succeeded => format!("returned {result}"),
        CallOutcome::InDoubt => "sent, and its outcome is not known".to_owned(),
        _ if call.result.is_null() => "not sent".to_owned(),
        _ => format!("not sent again; the earlier call returned {result}"),
    }
}

fn describe_response(response: &HumanResponse) -> String {
    let mut text = response.by.user.to_string();
    if let Some(claim) = &response.by.claim {
        text += &format!(", as {claim},");
    }
    text += &format!(" {}", response.answer.describe());
    if let Some(note) = &response.note {
        text += &format!(": {note}");
    }
    brief_text(&text)
}

/// Shows the output or the error, and any feedback on it.
fn outcome_lines(decision: &Decision) -> String {
    let mut text = String::new();

    if let Some(error) = &decision.error {
        let message = format!("{}: {}", error.kind, escape_controls(&error.message));
        text += &labelled("error", &message);
    } else if decision.status == Status::Succeeded {
        text += &labelled("output", &fields(&decision.output));
    }

    for (index, feedback) in decision.feedback.iter().enumerate() {
        let later = &decision.feedback[index + 1..];
        let is_replaced = later.iter().any(|later| later.replaces(feedback));
        text += &labelled("feedback", &describe_feedback(feedback, is_replaced));
    }
    text
}

/// Describes a score with its correction and its note, or a monitor's failure to give one.
fn describe_feedback(feedback: &Feedback, is_replaced: bool) -> String {
    let metric = &feedback.metric;
    let score = match feedback.value {
        Some(value) => format!("{metric}={value}"),
        None => format!("no score for {metric}"),
    };
    let mut heading = format!("{score}, by {} on {}", feedback.by, timestamp(feedback.at));
    if is_replaced {
        heading += ", since replaced";
    }

    let mut lines = vec![heading];
    if let Some(expect) = &feedback.expect {
        lines.push(format!("  expected: {}", as_json(expect)));
    }
    if let Some(note) = &feedback.note {
        lines.push(format!("  note: {note}"));
    }
    if let Some(error) = &feedback.error {
        lines.push(format!("  error: {error}"));
    }
    match feedback.cost {
        JudgeCost::Usd(usd) => lines.push(format!("  the judge cost {}", dollars(usd))),
        JudgeCost::Unknown => lines.push("  the judge's cost is unknown".to_owned()),
        JudgeCost::Unasked => {}
    }
    escape_controls(&lines.join("\n"))
}

/// Shows what the decision spent, and what each turn did if there were several.
fn usage_lines(decision: &Decision) -> String {
    let mut text = String::new();

    if decision.model.is_some() {
        let usage = calls_and_tokens(&decision.usage);
        let line = format!("{usage}, on stipule {}", decision.runtime_version);
        text += &labelled("spent", &line);
    }
    if decision.turns.len() > 1 {
        for (index, turn) in decision.turns.iter().enumerate() {
            let line = format!("{}: {}", turn.model.asked.name, tokens(&turn.usage));
            text += &labelled(&format!("turn {}", index + 1), &escape_controls(&line));
        }
    }
    text
}

/// Shows the model's reasoning, and then every message.
fn conversation_lines(decision: &Decision) -> String {
    let mut text = String::new();
    for turn in &decision.turns {
        if let Some(reasoning) = &turn.reasoning {
            text += &labelled("thought", &escape_controls(reasoning));
        }
    }
    for message in &decision.messages {
        text += &message_lines(message);
    }
    text
}

fn message_lines(message: &Message) -> String {
    let speaker = match message.role {
        Role::System => "system>",
        Role::User => "user>",
        Role::Assistant => "model>",
        Role::Tool => "tool>",
    };

    let mut lines = Vec::new();
    if !message.content.is_empty() {
        lines.push(message.content.clone());
    }
    for file in &message.attachments {
        lines.push(format!("attached: {}", files::describe(file)));
    }
    for call in &message.tool_calls {
        lines.push(format!("{}({})", call.name, call.arguments));
    }
    labelled(speaker, &escape_controls(&lines.join("\n")))
}
