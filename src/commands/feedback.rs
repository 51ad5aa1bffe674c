//! `stipule feedback`, which scores and corrects decisions.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;
use stipule_engine::event::ReviewScore;
use stipule_engine::rollout::RolloutStatus;
use stipule_evals::correction::{corrected_output, has_fields};
use stipule_service::{Caller, Score, Scores, StoredScores};
use stipule_source::suggest;
use stipule_workspace::{Error, Result};

use super::context::Context;
use crate::exit::Exit;
use crate::input::read_expectations;
use crate::view::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run ID, a prefix of one, or `last`
    #[arg(required_unless_present = "batch")]
    run: Option<String>,
    /// A step, or one item of a loop, such as `draft[3]`
    #[arg(required_unless_present = "batch")]
    step: Option<String>,
    /// A metric and its score, from 0 (bad) to 1 (good). It replaces your earlier score
    #[arg(value_name = "NAME=VALUE", value_parser = parse_score)]
    #[arg(required_unless_present_any = ["batch", "expect", "note"])]
    scores: Vec<(String, f64)>,
    /// The value that a field of the output should have had, such as `total=12` or
    /// `lines[0].amount=5`. It is parsed as the type in the skill's output schema
    #[arg(long, value_name = "FIELD=VALUE")]
    expect: Vec<String>,
    /// A remark to store with the score. By itself, it is added to your earlier score
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Read scores from a JSON Lines file of `{run, step, metric, value, expect, note}`, or from
    /// `-` (stdin)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["run", "expect", "note"])]
    batch: Option<PathBuf>,
}

fn parse_score(text: &str) -> Result<(String, f64), &'static str> {
    if let Some((metric, value)) = text.split_once('=')
        && let Ok(value) = value.trim().parse()
    {
        return Ok((metric.trim().to_owned(), value));
    }
    Err("expected a name and a number from 0 to 1, such as `correct=1`")
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let caller = context.caller();
    let scores = services.scores();
    let rollouts_before = services.rollout_reports().list().await?;

    let stored = match &args.batch {
        Some(path) => {
            let file = context.open(path)?;
            scores
                .add_from_file(file.reader, &file.name, &caller)
                .await?
        }
        None => {
            let given = args.into_scores(&scores, &caller).await?;
            scores.add(&given, &caller).await?
        }
    };

    let out = &context.out;
    out.result(&stored, || describe(stored));
    explain_uncounted_scores(stored, &rollouts_before, out);

    for now in services.rollout_reports().list().await? {
        let has_changed =
            |before: &RolloutStatus| before.skill == now.skill && before.state != now.state;
        if rollouts_before.iter().any(has_changed) {
            out.note(&format!(
                "{} Why: {}.",
                view::rollout::headline(&now),
                now.reason
            ));
        }
    }
    Ok(Exit::Done)
}

impl Args {
    async fn into_scores(mut self, service: &Scores, caller: &Caller) -> Result<Vec<Score>> {
        let mut run = self.run.unwrap_or_default();
        let step = self.step.unwrap_or_default();

        require_distinct_metrics(&self.scores)?;
        if self.scores.is_empty() && self.expect.is_empty() {
            let earlier = service.given_by(&run, &step, caller).await?;
            return Ok(vec![with_note(earlier, self.note, &step)?]);
        }

        let mut expect: Option<Value> = None;
        if !self.expect.is_empty() {
            let answer = service.answer(&run, &step).await?;
            // Another run may have become the last one meanwhile.
            run = answer.run.to_string();

            // A correction has a list whole, so it starts from the items as they were corrected.
            let lowest = self.scores.iter().min_by(|a, b| a.1.total_cmp(&b.1));
            let metric = lowest.map_or(ReviewScore::METRIC, |(metric, _)| metric.as_str());
            let mut output = answer.output.clone();
            for earlier in service.given_by(&run, &step, caller).await? {
                if earlier.metric.eq_ignore_ascii_case(metric)
                    && let Some(correction) = &earlier.expect
                {
                    output = corrected_output(&output, correction);
                }
            }

            let fields = read_expectations(&output, &self.expect, &answer.schema)?;
            if self.scores.is_empty() {
                let is_correct = has_fields(&answer.output, &corrected_output(&output, &fields));
                let metric = ReviewScore::METRIC.to_owned();
                self.scores.push((metric, f64::from(is_correct)));
            }
            expect = Some(fields);
        }

        let mut scores = Vec::new();
        for (metric, value) in self.scores {
            scores.push(Score::new(&run, &step, metric, value));
        }

        // A correction and a note explain what was wrong, so they go with the lowest score.
        if let Some(lowest) = scores.iter_mut().min_by(|a, b| a.value.total_cmp(&b.value)) {
            lowest.expect = expect;
            lowest.note = self.note;
        }
        Ok(scores)
    }
}

fn require_distinct_metrics(scores: &[(String, f64)]) -> Result<()> {
    let mut metrics = HashSet::new();
    for (metric, _) in scores {
        if !metrics.insert(metric.to_lowercase()) {
            return Err(Error::invalid_input(format!(
                "`{metric}` is scored twice; give each metric one score"
            )));
        }
    }
    Ok(())
}

/// Returns the lowest of a person's earlier scores, with a new note.
fn with_note(earlier: Vec<Score>, note: Option<String>, step: &str) -> Result<Score> {
    let lowest = earlier
        .into_iter()
        .min_by(|a, b| a.value.total_cmp(&b.value));
    let Some(lowest) = lowest else {
        let message = format!("a note goes with a score, and you have not scored `{step}`");
        let help = "add a score such as `correct=0`, or a correction with `--expect FIELD=VALUE`";
        return Err(Error::invalid_input(message).with_help(help));
    };
    Ok(Score { note, ..lowest })
}

fn describe(stored: StoredScores) -> String {
    let mut text = format!("Stored {}", view::counted(stored.stored, "score"));
    if stored.corrections > 0 {
        let corrections = view::counted(stored.corrections, "correction");
        text += &format!(" and {corrections}");
    }
    if stored.replaced > 0 {
        let earlier = view::counted(stored.replaced, "earlier score");
        text += &format!(", in place of {earlier} of yours");
    }
    text + "."
}

/// Says which scores a guard takes, if a live rollout has a metric and some scores did not count.
fn explain_uncounted_scores(stored: StoredScores, rollouts: &[RolloutStatus], out: &Output) {
    let mut metrics = Vec::new();
    for rollout in rollouts {
        let is_live = !rollout.stage.is_null();
        if is_live {
            metrics.extend(&rollout.metrics);
        }
    }

    if stored.counted < stored.stored && !metrics.is_empty() {
        out.notes(&[format!(
            "{} of them reached a guard. A guard counts each person's latest score for {} on \
             each rollout key's first decision. In shadow, both the run and its shadow need a \
             score",
            stored.counted,
            suggest::listed(metrics)
        )]);
    }
}
