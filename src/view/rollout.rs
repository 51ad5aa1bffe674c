//! Renders rollouts, in words that need no knowledge of statistics.

use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::rollout::{GuardStatus, GuardVerdict, Phase, RolloutState, RolloutStatus};
use stipule_source::json;

use super::layout::{Row, table};
use super::style::{BOLD, DIM, GREEN, RED, YELLOW, status_mark, styled};
use super::text::escape_controls;
use super::units::percent;

/// Says in one sentence which version of the skill answers.
pub(crate) fn headline(rollout: &RolloutStatus) -> String {
    let previous = &rollout.previous;

    let state = match rollout.state {
        RolloutState::Active if rollout.stage == "shadow" => {
            format!("is in shadow, while {previous} answers")
        }
        RolloutState::Active => {
            let share = stage_name(&rollout.stage);
            format!("answers {share} of keys, and {previous} the rest")
        }
        RolloutState::Paused => {
            let paused = styled(YELLOW, "paused");
            format!("is {paused}, and {previous} answers everything")
        }
        RolloutState::Promoted => {
            let promoted = styled(GREEN, "promoted");
            if rollout.stage.is_null() {
                format!("is {promoted}, in place of {previous}")
            } else {
                format!("is {promoted}, with 5% of keys held back on {previous}")
            }
        }
        RolloutState::RolledBack => {
            let rolled_back = styled(RED, "rolled back");
            format!("is {rolled_back}, and {previous} is stable")
        }
    };

    let candidate = styled(BOLD, format!("{}@{}", rollout.skill, rollout.candidate));
    format!("{candidate} {state}.")
}

/// Renders the headline of each rollout.
pub(crate) fn list(rollouts: &[RolloutStatus]) -> String {
    if rollouts.is_empty() {
        return "No rollouts.".to_owned();
    }
    let headlines: Vec<_> = rollouts.iter().map(headline).collect();
    headlines.join("\n")
}

/// Renders one rollout in full: its stages, its guards, what it still needs, and its history.
pub(crate) fn render(rollout: &RolloutStatus) -> String {
    let mut parts = vec![summary(rollout)];

    for guards in rollout.guards.chunk_by(|one, next| one.phase == next.phase) {
        if let Some(sampled) = guards.iter().find(|guard| has_samples(guard)) {
            parts.push(guard_table(rollout, sampled.phase, guards));
        }
    }
    if !rollout.missing.is_empty() {
        parts.push(rollout.missing.join("\n"));
    }

    let history: Vec<_> = rollout.history.iter().map(history_row).collect();
    parts.push(table(&history));
    parts.join("\n\n")
}

fn summary(rollout: &RolloutStatus) -> String {
    let mut text = headline(rollout);

    if matches!(rollout.state, RolloutState::Active | RolloutState::Paused) {
        text += &format!("\nStages: {}", stage_list(rollout));
    }
    for affected in &rollout.affected_workflows {
        let workflow = escape_controls(&affected.workflow);
        let problem = escape_controls(&affected.problem);
        text += &format!("\nThe workflow `{workflow}` {problem}.");
    }
    text
}

/// Lists the stages, with the current one in brackets.
fn stage_list(rollout: &RolloutStatus) -> String {
    let mut names = Vec::new();
    for stage in &rollout.stages {
        if *stage == rollout.stage {
            names.push(styled(BOLD, format!("[{}]", stage_name(stage))));
        } else {
            names.push(stage_name(stage));
        }
    }
    names.join(" → ")
}

fn stage_name(stage: &Value) -> String {
    let unit = if stage.is_number() { "%" } else { "" };
    format!("{}{unit}", json::to_text(stage))
}

/// Renders the guards of one phase.
fn guard_table(rollout: &RolloutStatus, phase: Phase, guards: &[GuardStatus]) -> String {
    let title = match phase {
        Phase::Shadow => "In shadow",
        Phase::Canary => "In canary",
        Phase::Holdback => "In holdback",
    };
    let header = vec![
        styled(DIM, title),
        styled(DIM, &rollout.previous),
        styled(DIM, &rollout.candidate),
        styled(DIM, "The candidate is"),
    ];

    let mut rows = vec![header];
    for guard in guards {
        let is_resource_guard = matches!(guard.name.as_str(), "cost" | "latency");
        if has_samples(guard) || !is_resource_guard {
            rows.push(guard_row(guard));
        }
    }
    table(&rows)
}

fn has_samples(guard: &GuardStatus) -> bool {
    guard.samples.stable + guard.samples.candidate > 0
}

fn guard_row(guard: &GuardStatus) -> Row {
    let status = match guard.verdict {
        GuardVerdict::NoData => Status::Pending,
        GuardVerdict::Undecided => Status::Running,
        GuardVerdict::Passed => Status::Succeeded,
        GuardVerdict::Alarm => Status::Failed,
    };
    let label = match guard.name.as_str() {
        "cost" => "twice as costly",
        "latency" => "twice as slow",
        metric => metric,
    };

    vec![
        format!("{} {label}", status_mark(status)),
        rate_cell(guard.stable, guard.samples.stable),
        rate_cell(guard.candidate, guard.samples.candidate),
        guard.summary.clone(),
    ]
}

fn rate_cell(rate: Option<f64>, sample_count: u64) -> String {
    match rate {
        Some(rate) => format!("{} of {sample_count}", percent(rate)),
        None => "-".to_owned(),
    }
}

fn history_row(entry: &Value) -> Row {
    let field = |key: &str| escape_controls(&json::to_text(&entry[key]));
    let time = field("at").replace('T', " ").replace('Z', " UTC");

    vec![
        styled(DIM, time),
        field("by"),
        format!("{}: {}", field("change"), field("reason")),
    ]
}
