//! `stipule feedback`, which scores decisions for the guards of a rollout.

use std::path::PathBuf;

use stipule_engine::rollout::RolloutStatus;
use stipule_service::{Score, StoredScores};
use stipule_source::suggest;
use stipule_workspace::Result;

use super::context::Context;
use crate::exit::Exit;
use crate::view::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run ID, a prefix of one, or `last`
    #[arg(required_unless_present = "batch")]
    run: Option<String>,
    /// A step, or one item of a loop, such as `draft[3]`
    #[arg(required_unless_present = "batch")]
    step: Option<String>,
    /// A metric and its score, from 0 (bad) to 1 (good)
    #[arg(value_name = "NAME=VALUE", required_unless_present = "batch", value_parser = parse_score)]
    scores: Vec<(String, f64)>,
    /// Read scores from a JSON Lines file of `{run, step, metric, value}`, or from `-` (stdin)
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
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
    let rollouts_before = services.rollout_reports().list().await?;

    let stored = match &args.batch {
        Some(path) => {
            let file = context.open(path)?;
            services
                .scores()
                .add_from_file(file.reader, &file.name, &caller)
                .await?
        }
        None => services.scores().add(&args.into_scores(), &caller).await?,
    };

    let out = &context.out;
    out.result(&stored, || {
        format!("Stored {}.", view::counted(stored.stored, "score"))
    });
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
    fn into_scores(self) -> Vec<Score> {
        let run = self.run.unwrap_or_default();
        let step = self.step.unwrap_or_default();

        let mut scores = Vec::new();
        for (metric, value) in self.scores {
            scores.push(Score {
                run: run.clone(),
                step: step.clone(),
                metric,
                value,
            });
        }
        scores
    }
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
            "{} of them reached a guard. A guard counts only the first score for {} on each \
             rollout key's first decision. In shadow, both the run and its shadow need a score",
            stored.counted,
            suggest::listed(metrics)
        )]);
    }
}
