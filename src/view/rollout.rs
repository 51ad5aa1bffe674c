//! Renders rollouts, in words that need no knowledge of statistics.

use std::time::Duration;

use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::rollout::{
    GuardStatus, GuardVerdict, Phase, RolloutState, RolloutStatus, Saving, Side,
};
use stipule_source::json;

use super::layout::{Row, table};
use super::style::{BOLD, DIM, GREEN, RED, YELLOW, status_mark, styled};
use super::text::escape_controls;
use super::units::{counted, dollars, duration, percent};

/// Says in one sentence which version and model of the skill answer.
pub(crate) fn headline(rollout: &RolloutStatus) -> String {
    let previous = escape_controls(&rollout.label(Side::Stable));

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
        RolloutState::Promoted if is_superseded(rollout) => {
            "was promoted, but stipule.yaml has changed the skill's model since".to_owned()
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

    let candidate = styled(BOLD, escape_controls(&rollout.title()));
    format!("{candidate} {state}.")
}

fn is_superseded(rollout: &RolloutStatus) -> bool {
    let models = rollout.models.as_ref();
    models.is_some_and(|models| models.is_superseded)
}

/// Renders the headline of each rollout.
pub(crate) fn list(rollouts: &[RolloutStatus]) -> String {
    if rollouts.is_empty() {
        return "No rollouts.".to_owned();
    }
    let headlines: Vec<_> = rollouts.iter().map(headline).collect();
    headlines.join("\n")
}

/// Renders one line for each of a skill's rollouts, in the order given.
pub(crate) fn history(rollouts: &[RolloutStatus]) -> String {
    if rollouts.is_empty() {
        return "No rollouts.".to_owned();
    }

    let titles = ["Number", "Candidate", "Against", "State", "Last change"];
    let mut rows = vec![titles.map(|title| styled(DIM, title)).to_vec()];
    for rollout in rollouts {
        let state = if is_superseded(rollout) {
            "superseded".to_owned()
        } else {
            rollout.state.to_string().replace('_', " ")
        };
        let last_change = match rollout.history.last() {
            Some(entry) => format!("{}: {}", time_of(entry), field_of(entry, "reason")),
            None => String::new(),
        };
        rows.push(vec![
            rollout.number.to_string(),
            heading(rollout, Side::Candidate),
            heading(rollout, Side::Stable),
            state,
            last_change,
        ]);
    }
    table(&rows)
}

fn heading(rollout: &RolloutStatus, side: Side) -> String {
    escape_controls(&rollout.heading(side))
}

/// Renders one rollout in full: its stages, its guards, its savings, what it still needs, and its
/// history.
pub(crate) fn render(rollout: &RolloutStatus) -> String {
    let mut parts = vec![summary(rollout)];

    for guards in rollout.guards.chunk_by(|one, next| one.phase == next.phase) {
        if let Some(sampled) = guards.iter().find(|guard| has_samples(guard)) {
            parts.push(guard_table(rollout, sampled.phase, guards));
        }
    }
    parts.extend(savings_table(rollout));

    let notes = notes(rollout);
    if !notes.is_empty() {
        parts.push(notes.join("\n"));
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
    if let Some(model) = &rollout.promoted_model {
        let model = escape_controls(model);
        text +=
            &format!("\nThe skill uses the model `{model}`, which an earlier rollout promoted.");
    }
    for warning in &rollout.warnings {
        let label = styled(YELLOW, "warning:");
        text += &format!("\n{label} {}", escape_controls(warning));
    }
    for affected in &rollout.affected_workflows {
        let workflow = escape_controls(&affected.workflow);
        let problem = escape_controls(&affected.problem);
        text += &format!("\nThe workflow `{workflow}` {problem}.");
    }
    text
}

/// Returns a line for each monitor that has failed, and for each thing that the rollout waits for.
fn notes(rollout: &RolloutStatus) -> Vec<String> {
    let mut notes = Vec::new();
    for errors in &rollout.monitor_errors {
        notes.push(format!(
            "The monitor `{}` has had {} and gave no score there. The latest: {}",
            errors.monitor,
            counted(errors.count as usize, "error"),
            errors.last_error
        ));
    }
    notes.extend(rollout.missing.iter().cloned());
    notes.iter().map(|note| escape_controls(note)).collect()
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
        styled(DIM, heading(rollout, Side::Stable)),
        styled(DIM, heading(rollout, Side::Candidate)),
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

/// Renders the mean cost and time of a decision on each side, once there is any sample.
fn savings_table(rollout: &RolloutStatus) -> Option<String> {
    let cost = &rollout.savings.cost_usd;
    let time = &rollout.savings.seconds;
    if time.stable.is_none() && time.candidate.is_none() {
        return None;
    }

    let header = vec![
        styled(DIM, "Per decision"),
        styled(DIM, heading(rollout, Side::Stable)),
        styled(DIM, heading(rollout, Side::Candidate)),
        styled(DIM, "The candidate"),
    ];
    let cost_row = vec![
        "  cost".to_owned(),
        cost_cell(cost.stable, cost.unknown.stable),
        cost_cell(cost.candidate, cost.unknown.candidate),
        cost_comparison(cost),
    ];
    let time_row = vec![
        "  time".to_owned(),
        time_cell(time.stable),
        time_cell(time.candidate),
        comparison(time, "takes"),
    ];
    Some(table(&[header, cost_row, time_row]))
}

fn cost_cell(mean: Option<f64>, unknown_count: u64) -> String {
    match (mean, unknown_count) {
        (None, 0) => "-".to_owned(),
        (None, _) => "unknown".to_owned(),
        (Some(mean), 0) => dollars(mean),
        (Some(mean), _) => format!("{} ({unknown_count} unknown)", dollars(mean)),
    }
}

fn time_cell(seconds: Option<f64>) -> String {
    match seconds.map(Duration::try_from_secs_f64) {
        Some(Ok(time)) => duration(time),
        Some(Err(_)) | None => "-".to_owned(),
    }
}

fn cost_comparison(cost: &Saving) -> String {
    let is_stable_unpriced = cost.stable.is_none() && cost.unknown.stable > 0;
    let is_candidate_unpriced = cost.candidate.is_none() && cost.unknown.candidate > 0;
    if is_stable_unpriced || is_candidate_unpriced {
        "saves an unknown amount".to_owned()
    } else {
        comparison(cost, "costs")
    }
}

/// Says how much less or more the candidate needs, as in "costs 90% less".
fn comparison(saving: &Saving, verb: &str) -> String {
    if saving.stable.is_none() || saving.candidate.is_none() {
        return "is not comparable yet".to_owned();
    }
    let Some(saved) = saving.saved else {
        return format!("{verb} more");
    };

    let percent = (saved * 100.0).round();
    if percent == 0.0 {
        format!("{verb} the same")
    } else if percent < 0.0 {
        format!("{verb} {}% more", -percent)
    } else if percent == 100.0 && saved < 1.0 {
        format!("{verb} over 99% less")
    } else {
        format!("{verb} {percent}% less")
    }
}

fn history_row(entry: &Value) -> Row {
    let change = field_of(entry, "change");
    let reason = field_of(entry, "reason");
    vec![
        styled(DIM, time_of(entry)),
        field_of(entry, "by"),
        format!("{change}: {reason}"),
    ]
}

fn time_of(entry: &Value) -> String {
    field_of(entry, "at").replace('T', " ").replace('Z', " UTC")
}

fn field_of(entry: &Value, key: &str) -> String {
    escape_controls(&json::to_text(&entry[key]))
}
