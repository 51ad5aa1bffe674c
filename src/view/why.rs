//! A run's decisions, as a short account.

use stipule::engine::Status;
use stipule::engine::gateway::Role;
use stipule::engine::record::{Decision, ModelUsed, Run};

use super::{BOLD, DIM, counted, duration, fields, inert, labelled, mark, moment, run, spending, styled};

const MOST_DECISIONS: usize = 20;

pub(crate) fn account(run: &Run, decisions: &[Decision], step: Option<&str>, with_messages: bool) -> String {
    let started = format!("Started {} by {}.", moment(run.started_at), inert(&run.principal));
    let mut parts = vec![format!("{}\n{}", run::headline(run), styled(DIM, started))];
    let shown = if step.is_some() { decisions.len() } else { MOST_DECISIONS };
    parts.extend(decisions.iter().take(shown).map(|decided| decision(decided, with_messages)));
    if decisions.len() > shown {
        parts.push(format!("And {} more. Name a step to see all of its decisions.", decisions.len() - shown));
    }
    for (name, result) in run.steps.iter().filter(|(name, _)| step.is_none_or(|step| step == *name)) {
        let why_none = match (result.status, &result.error) {
            _ if decisions.iter().any(|decided| decided.step.top() == name) => continue,
            (_, Some(error)) => format!("failed before any decision: {}", inert(&error.message)),
            (Status::Skipped, _) => "was skipped".to_owned(),
            (Status::Pending, _) => "has not started".to_owned(),
            _ if step.is_some() => "asked no model".to_owned(),
            _ => continue,
        };
        parts.push(format!("{} {} {why_none}", mark(result.status), styled(BOLD, name)));
    }
    parts.join("\n\n")
}

fn decision(decision: &Decision, with_messages: bool) -> String {
    let Decision { step, status, usage, .. } = decision;
    let took =
        decision.ended_at.map(|at| format!(" in {}", duration(at.since(decision.started_at)))).unwrap_or_default();
    let repairs = if decision.repairs > 0 {
        format!(", after {}", counted(decision.repairs as usize, "repair"))
    } else {
        String::new()
    };
    let mut text = format!("{} {} {status}{took}{repairs}", mark(*status), styled(BOLD, step));
    if let Some((skill, arm)) = decision.skill.as_ref().zip(decision.arm) {
        text += &labelled("skill", &format!("{}@{} ({arm}), digest {}", skill.id, skill.version, skill.digest.short()));
    }
    if let Some(used) = &decision.model {
        text += &labelled("model", &inert(&model(used)));
    }
    if !decision.upstream.is_empty() {
        text += &labelled("fed by", &decision.upstream.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    }
    text += &labelled("input", &fields(&decision.input));
    for entry in &decision.context {
        text += &labelled(
            "context",
            &inert(&format!("{} from {}, digest {}", entry.name, entry.source, entry.digest.short())),
        );
    }
    match &decision.error {
        Some(error) => text += &labelled("error", &format!("{}: {}", error.kind, inert(&error.message))),
        None if *status == Status::Succeeded => text += &labelled("output", &fields(&decision.output)),
        None => {}
    }
    text += &labelled("spent", &format!("{}, on stipule {}", spending(usage), decision.runtime_version));
    for message in decision.messages.iter().filter(|_| with_messages) {
        let speaker = match message.role {
            Role::System => "system>",
            Role::User => "user>",
            Role::Assistant => "model>",
        };
        text += &labelled(speaker, &inert(&message.content));
    }
    text
}

fn model(ModelUsed { asked, answered }: &ModelUsed) -> String {
    match answered {
        Some(answered) if !answered.starts_with(&asked.requested) => {
            format!("{} ({}, {}), which answered as {answered}", asked.requested, asked.provider, asked.name)
        }
        _ => format!("{} ({}, {})", answered.as_ref().unwrap_or(&asked.requested), asked.provider, asked.name),
    }
}
