//! A rollout, in words that need no statistics.

use serde_json::Value;
use stipule::contracts::json;
use stipule::engine::Status;
use stipule::engine::rollout::{GuardStanding, RolloutStatus, State, Verdict};

use super::{BOLD, DIM, GREEN, RED, YELLOW, inert, mark, percent, styled, table};

pub(crate) fn headline(
    RolloutStatus {
        skill,
        candidate,
        previous,
        stage: now,
        state,
        ..
    }: &RolloutStatus,
) -> String {
    let how = match state {
        State::Active if now == "shadow" => format!("is in shadow, while {previous} answers"),
        State::Active => format!("answers {} of keys, and {previous} the rest", stage(now)),
        State::Paused => format!(
            "is {}, and {previous} answers everything",
            styled(YELLOW, "paused")
        ),
        State::Promoted if now.is_null() => {
            format!("is {}, in place of {previous}", styled(GREEN, "promoted"))
        }
        State::Promoted => format!(
            "is {}, with 5% of keys held back on {previous}",
            styled(GREEN, "promoted")
        ),
        State::RolledBack => format!(
            "is {}, and {previous} is stable",
            styled(RED, "rolled back")
        ),
    };
    format!("{} {how}.", styled(BOLD, format!("{skill}@{candidate}")))
}

pub(crate) fn list(all: &[RolloutStatus]) -> String {
    if all.is_empty() {
        "No rollouts.".to_owned()
    } else {
        all.iter().map(headline).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) fn account(standing: &RolloutStatus) -> String {
    let mut parts = vec![headline(standing)];
    if matches!(standing.state, State::Active | State::Paused) {
        let shown = |it: &Value| {
            if *it == standing.stage {
                styled(BOLD, format!("[{}]", stage(it)))
            } else {
                stage(it)
            }
        };
        parts[0] += &format!(
            "\nStages: {}",
            standing
                .stages
                .iter()
                .map(shown)
                .collect::<Vec<_>>()
                .join(" → ")
        );
    }
    for affected in &standing.affected_workflows {
        parts[0] += &format!(
            "\nThe workflow `{}` {}.",
            inert(&affected.workflow),
            inert(&affected.problem)
        );
    }
    for of_phase in standing
        .guards
        .chunk_by(|a, b| a.phase == b.phase)
        .filter(|it| it.iter().any(has_samples))
    {
        let phase = ["In shadow", "In canary", "In holdback"][of_phase[0].phase as usize];
        let head = [
            phase.to_owned(),
            standing.previous.to_string(),
            standing.candidate.to_string(),
            "The candidate is".to_owned(),
        ];
        let rows = of_phase
            .iter()
            .filter(|it| has_samples(it) || !["cost", "latency"].contains(&it.name.as_str()))
            .map(guard);
        parts.push(table(
            &[head.map(|cell| styled(DIM, cell)).to_vec()]
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>(),
        ));
    }
    parts.extend((!standing.missing.is_empty()).then(|| standing.missing.join("\n")));
    let change = |it: &Value| {
        let [at, by, change, reason] =
            ["at", "by", "change", "reason"].map(|key| inert(&json::to_text(&it[key])));
        vec![
            styled(DIM, at.replace('T', " ").replace('Z', " UTC")),
            by,
            format!("{change}: {reason}"),
        ]
    };
    parts.push(table(
        &standing.history.iter().map(change).collect::<Vec<_>>(),
    ));
    parts.join("\n\n")
}

fn has_samples(guard: &GuardStanding) -> bool {
    guard.samples.stable + guard.samples.candidate > 0
}

fn guard(
    GuardStanding {
        name,
        samples,
        stable,
        candidate,
        verdict,
        summary,
        ..
    }: &GuardStanding,
) -> Vec<String> {
    let status = match verdict {
        Verdict::NoData => Status::Pending,
        Verdict::Undecided => Status::Running,
        Verdict::Passed => Status::Succeeded,
        Verdict::Alarm => Status::Failed,
    };
    let what = match name.as_str() {
        "cost" => "twice as costly",
        "latency" => "twice as slow",
        metric => metric,
    };
    let arm = |rate: &Option<f64>, count| {
        rate.map_or("-".to_owned(), |rate| {
            format!("{} of {count}", percent(rate))
        })
    };
    vec![
        format!("{} {what}", mark(status)),
        arm(stable, samples.stable),
        arm(candidate, samples.candidate),
        summary.clone(),
    ]
}

fn stage(stage: &Value) -> String {
    format!(
        "{}{}",
        json::to_text(stage),
        if stage.is_number() { "%" } else { "" }
    )
}
