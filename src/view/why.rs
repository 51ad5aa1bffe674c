//! A run's decisions, as a short account.

use stipule::engine::event::Response;
use stipule::engine::gateway::Role;
use stipule::engine::record::{Decision, ModelUsed, Run};
use stipule::engine::store::Feedback;
use stipule::engine::{Call, Outcome, Status};
use stipule::plan::Arm;
use stipule::{Traced, Writes};

use super::{
    BOLD, DIM, brief_text, counted, duration, fields, inert, labelled, mark, moment, run, spending,
    styled, tokens,
};

const MOST_DECISIONS: usize = 20;

pub(crate) fn account(
    run: &Run,
    decisions: &[Decision],
    step: Option<&str>,
    with_messages: bool,
) -> String {
    let started = format!("Started {}.", run::origin(run));
    let mut parts = vec![format!("{}\n{}", run::headline(run), styled(DIM, started))];
    let shown = if step.is_some() {
        decisions.len()
    } else {
        MOST_DECISIONS
    };
    parts.extend(
        decisions
            .iter()
            .take(shown)
            .map(|decided| decision(decided, with_messages)),
    );
    if decisions.len() > shown {
        parts.push(format!(
            "And {} more. Name a step to see all of its decisions.",
            decisions.len() - shown
        ));
    }
    for (name, result) in run
        .steps
        .iter()
        .filter(|(name, _)| step.is_none_or(|step| step == *name))
    {
        let why_none = match (result.status, &result.error) {
            _ if decisions.iter().any(|decided| decided.step.top() == name) => continue,
            (_, Some(error)) => format!("failed before any decision: {}", inert(&error.message)),
            (Status::Skipped, _) => {
                run::held_back(result).unwrap_or_else(|| "was skipped".to_owned())
            }
            (Status::Pending, _) => "has not started".to_owned(),
            _ if run.parent.is_some() => {
                "was kept from the run that this one is a fork of, or asked no model".to_owned()
            }
            _ if step.is_some() => "asked no model".to_owned(),
            _ => continue,
        };
        parts.push(format!(
            "{} {} {why_none}",
            mark(result.status),
            styled(BOLD, name)
        ));
    }
    parts.join("\n\n")
}

pub(crate) fn row(Traced { decision, writes }: &Traced<'_>) -> String {
    let Decision {
        run,
        step,
        status,
        started_at,
        ..
    } = decision;
    let skill = decision
        .skill
        .as_ref()
        .zip(decision.arm)
        .map(|(skill, arm)| format!("  {}@{} ({arm})", skill.id, skill.version));
    let written = writes.iter().map(
        |Writes {
             step,
             capability,
             count,
         }| {
            format!(
                "\n    wrote {capability} in {step}{}",
                if *count > 1 {
                    format!(", {count} times")
                } else {
                    String::new()
                }
            )
        },
    );
    let rest = inert(&skill.into_iter().chain(written).collect::<String>());
    format!(
        "{run}  {}  {} {step}{rest}",
        styled(DIM, moment(*started_at)),
        mark(*status)
    )
}

fn decision(decision: &Decision, with_messages: bool) -> String {
    let Decision {
        step,
        status,
        usage,
        ..
    } = decision;
    let took = decision
        .ended_at
        .map(|at| format!(" in {}", duration(at.since(decision.started_at))))
        .unwrap_or_default();
    let repairs = if decision.repairs > 0 {
        format!(", after {}", counted(decision.repairs as usize, "repair"))
    } else {
        String::new()
    };
    let mut text = format!(
        "{} {} {status}{took}{repairs}",
        mark(*status),
        styled(BOLD, step)
    );
    if let Some((skill, arm)) = decision.skill.as_ref().zip(decision.arm) {
        text += &labelled(
            "skill",
            &format!(
                "{}@{} ({arm}), digest {}",
                skill.id,
                skill.version,
                skill.digest.short()
            ),
        );
        let reason = decision
            .arm_reason
            .as_ref()
            .filter(|_| arm != Arm::WorkingCopy);
        text.extend(reason.map(|reason| labelled("because", reason)));
    }
    text.extend(
        decision
            .shadow_of
            .as_ref()
            .map(|_| labelled("run", &format!("{}, a shadow", decision.run))),
    );
    if let Some(used) = &decision.model {
        let stand_in = used
            .in_place_of
            .as_ref()
            .map(|name| format!(", in place of {name}"))
            .unwrap_or_default();
        let cached = if decision.cached {
            ", from the cache"
        } else {
            ""
        };
        text += &labelled(
            "model",
            &inert(&format!("{}{stand_in}{cached}", model(used))),
        );
    }
    if !decision.upstream.is_empty() {
        let named = |step| {
            let skills = decision.upstream_skills.get(step).into_iter().flatten();
            skills.fold(format!("{step}"), |text, skill| {
                format!("{text} ({}@{})", skill.id, skill.version)
            })
        };
        text += &labelled(
            "fed by",
            &decision
                .upstream
                .iter()
                .map(named)
                .collect::<Vec<_>>()
                .join(", "),
        );
    }
    text += &labelled("input", &fields(&decision.input));
    for entry in &decision.context {
        let version = entry.commit.as_ref().map_or_else(
            || format!("digest {}", entry.digest.short()),
            |commit| format!("commit {commit}"),
        );
        text += &labelled(
            "context",
            &inert(&format!("{} from {}, {version}", entry.name, entry.source)),
        );
    }
    if let Some(audit) = decision
        .specialization
        .as_ref()
        .filter(|audit| audit["enabled"] == true)
    {
        let size = format!(
            "{} tokens of {}, trimmed: {}",
            audit["token_count"], audit["token_budget"], audit["trimmed_sections"]
        );
        text += &labelled(
            "role",
            &inert(&format!(
                "{}\n{size}",
                audit["composed_identity"].as_str().unwrap_or_default()
            )),
        );
    }
    decision
        .calls
        .iter()
        .filter(|made| made.capability != stipule::plan::built_in::LANGUAGE_SKILLS)
        .for_each(|made| text += &labelled("call", &call(made)));
    decision
        .responses
        .iter()
        .for_each(|given| text += &labelled("person", &response(given)));
    match &decision.error {
        Some(error) => {
            text += &labelled(
                "error",
                &format!("{}: {}", error.kind, inert(&error.message)),
            )
        }
        None if *status == Status::Succeeded => {
            text += &labelled("output", &fields(&decision.output))
        }
        None => {}
    }
    for Feedback {
        metric,
        value,
        at,
        by,
        ..
    } in &decision.feedback
    {
        text += &labelled(
            "feedback",
            &inert(&format!("{metric}={value}, by {by} on {}", moment(*at))),
        );
    }
    if decision.model.is_some() {
        text += &labelled(
            "spent",
            &format!(
                "{}, on stipule {}",
                spending(usage),
                decision.runtime_version
            ),
        );
    }
    for (number, turn) in (1..)
        .zip(&decision.turns)
        .filter(|_| decision.turns.len() > 1)
    {
        text += &labelled(
            &format!("turn {number}"),
            &inert(&format!(
                "{}: {}",
                turn.model.asked.name,
                tokens(&turn.usage)
            )),
        );
    }
    if !with_messages {
        return text;
    }
    for reasoning in decision
        .turns
        .iter()
        .filter_map(|turn| turn.reasoning.as_ref())
    {
        text += &labelled("thought", &inert(reasoning));
    }
    for message in &decision.messages {
        let speaker = match message.role {
            Role::System => "system>",
            Role::User => "user>",
            Role::Assistant => "model>",
            Role::Tool => "tool>",
        };
        let calls = message
            .tool_calls
            .iter()
            .map(|call| format!("{}({})", call.name, call.arguments));
        let said: Vec<_> = [message.content.clone()]
            .into_iter()
            .chain(calls)
            .filter(|line| !line.is_empty())
            .collect();
        text += &labelled(speaker, &inert(&said.join("\n")));
    }
    text
}

fn call(call: &Call) -> String {
    let outcome = match (&call.error, call.outcome) {
        (Some(error), _) => error.message.clone(),
        (None, _) if call.scripted => format!("not sent; the model was given {}", call.result),
        (None, Outcome::Succeeded) => format!("gave {}", call.result),
        (None, Outcome::InDoubt) => "sent, and its outcome is not known".to_owned(),
        (None, _) if call.result.is_null() => "not sent".to_owned(),
        (None, _) => format!("not sent again; the earlier sending gave {}", call.result),
    };
    let rule = call
        .rule
        .as_ref()
        .filter(|_| call.allowed)
        .map(|rule| format!("\n  {}", styled(DIM, brief_text(&format!("under {rule}")))))
        .unwrap_or_default();
    format!(
        "{}{rule}\n  {}",
        brief_text(&format!("{} {}", call.capability, call.args)),
        brief_text(&outcome)
    )
}

fn response(
    Response {
        by, answer, note, ..
    }: &Response,
) -> String {
    let did = answer.in_words();
    let claim = by
        .claim
        .as_ref()
        .map(|claim| format!(", as {claim},"))
        .unwrap_or_default();
    brief_text(&format!(
        "{}{claim} {did}{}",
        by.user,
        note.as_ref()
            .map(|note| format!(": {note}"))
            .unwrap_or_default()
    ))
}

fn model(
    ModelUsed {
        asked, answered, ..
    }: &ModelUsed,
) -> String {
    match answered {
        Some(answered) if !answered.starts_with(&asked.requested) => {
            format!(
                "{} ({}, {}), which answered as {answered}",
                asked.requested, asked.provider, asked.name
            )
        }
        _ => format!(
            "{} ({}, {})",
            answered.as_ref().unwrap_or(&asked.requested),
            asked.provider,
            asked.name
        ),
    }
}
