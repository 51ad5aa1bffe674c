//! Explains what keeps a rollout from advancing.

use crate::evidence::MARGIN;
use crate::guard::{Guard, GuardKind, PhaseGuards};
use crate::{Phase, Rollout, RolloutState, Side, Stage, Tally};

/// Returns a message for each thing that the rollout waits for. An ended rollout has none.
pub(super) fn describe(rollout: &Rollout) -> Vec<String> {
    let mut messages = Vec::new();
    if let Some(stage) = rollout.stage
        && let Some(guards) = rollout.phases.last()
    {
        if let Some(message) = unsampled_failures(rollout, &guards.tally) {
            messages.push(message);
        }
        messages.extend(stage_requirements(rollout, stage, guards));
    }
    messages
}

/// Describes the failures that the guards do not see, if there are any to speak of.
fn unsampled_failures(rollout: &Rollout, tally: &Tally) -> Option<String> {
    let mut sentences = Vec::new();

    let stable_outages = tally.outage_count(Side::Stable);
    let candidate_outages = tally.outage_count(Side::Candidate);
    if stable_outages + candidate_outages > 0 {
        sentences.push(format!(
            "Provider outages failed {candidate_outages} decisions of the candidate and \
             {stable_outages} of {}. Outages do not count as samples.",
            rollout.label(Side::Stable)
        ));
    }

    if tally.looks_worse() {
        let stable_percent = tally.failure_rate(Side::Stable) * 100.0;
        let candidate_percent = tally.failure_rate(Side::Candidate) * 100.0;
        sentences.push(format!(
            "Counting unsampled decisions too, the candidate has failed {candidate_percent:.0}% \
             of the time, against {stable_percent:.0}% for the stable {}. The rollout does not \
             advance automatically while that lasts. See `stipule decisions --skill {}@{} \
             --where error`.",
            side_noun(rollout),
            rollout.skill,
            rollout.candidate()
        ));
    }

    if sentences.is_empty() {
        None
    } else {
        Some(sentences.join(" "))
    }
}

fn stage_requirements(rollout: &Rollout, stage: Stage, guards: &PhaseGuards) -> Vec<String> {
    let skill = &rollout.skill;
    let min_samples = rollout.config.min_samples;
    let remaining = min_samples.saturating_sub(rollout.samples_in_stage);

    if rollout.state == RolloutState::Paused {
        return vec![format!(
            "The candidate gets no traffic until you run `stipule rollout resume {skill}`."
        )];
    }
    if stage == Stage::Holdback {
        return vec![format!(
            "5% of keys stay on {} until that {} has {remaining} more samples, so that the \
             guards can still detect a regression.",
            rollout.label(Side::Stable),
            side_noun(rollout)
        )];
    }

    let mut messages = Vec::new();
    if remaining > 0 {
        messages.push(format!(
            "This stage needs {remaining} more samples of the candidate."
        ));
    }

    if stage.share() >= 1.0 && !guards.have_passed() {
        let message = "At 100% there is no stable traffic to compare with, so no guard can act. \
                       Promote or roll back manually.";
        messages.push(message.to_owned());
    } else if rollout.waits_for_a_person() {
        messages.push(format!(
            "No `--metric` measures the quality of the candidate's answers, so the rollout stays \
             at {stage}. Review the answers, and then run `stipule rollout promote {skill}` or \
             `stipule rollout rollback {skill}`."
        ));
    } else if stage != Stage::Shadow || rollout.next_stage().is_none() {
        // The shadow's guards need to pass only if no canary follows it.
        for guard in &guards.guards {
            if guard.blocks_promotion() {
                messages.push(missing_evidence(guards.phase, guard, side_noun(rollout)));
            }
        }
    }
    messages
}

/// Says what a guard needs in order to pass.
fn missing_evidence(phase: Phase, guard: &Guard, noun: &str) -> String {
    if !guard.evidence.has_both_sides() {
        return missing_side(phase, guard, noun);
    }

    let name = &guard.name;
    let unit = if guard.kind() == GuardKind::Metric {
        "scores"
    } else {
        "samples"
    };
    match guard.evidence.samples_needed(MARGIN) {
        Some(count) => format!(
            "`{name}` needs about {count} more {unit} of the candidate, if the results stay as \
             they are."
        ),
        None => format!(
            "`{name}` is about 5 points worse or more so far. It will not pass unless later {unit} \
             are better."
        ),
    }
}

/// Says how to give a guard data on both sides.
fn missing_side(phase: Phase, guard: &Guard, noun: &str) -> String {
    let name = &guard.name;
    if guard.kind() != GuardKind::Metric {
        format!("`{name}` needs samples of both {noun}s.")
    } else if phase == Phase::Shadow {
        format!(
            "`{name}` needs scores for both {noun}s. Unless a monitor of that name gives them, \
             score a run and its shadow run, whose id `stipule why` shows."
        )
    } else {
        format!(
            "`{name}` needs scores for both {noun}s before it can pass. Unless a monitor of that \
             name gives them, score the skill's first decision in each run: `stipule feedback RUN \
             STEP {name}=VALUE`."
        )
    }
}

/// Returns the word for what each side of a rollout is.
fn side_noun(rollout: &Rollout) -> &'static str {
    if rollout.models.is_some() && rollout.stable() == rollout.candidate() {
        "model"
    } else {
        "version"
    }
}
