//! `stipule feedback`

use std::path::PathBuf;

use stipule::{Result, Score};

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(required_unless_present = "batch")]
    run: Option<String>,
    /// A step, or one item of it, such as `draft[3]`
    #[arg(required_unless_present = "batch")]
    step: Option<String>,
    /// A metric and its score, from 0 (bad) to 1 (good)
    #[arg(value_name = "NAME=VALUE", required_unless_present = "batch", value_parser = score)]
    scores: Vec<(String, f64)>,
    /// Read `{run, step, metric, value}` from each line of a JSON Lines file, or of standard input
    /// (`-`)
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    batch: Option<PathBuf>,
}

fn score(typed: &str) -> Result<(String, f64), &'static str> {
    let read = typed
        .split_once('=')
        .and_then(|(name, value)| Some((name.trim().to_owned(), value.trim().parse().ok()?)));
    read.ok_or("expected a name and a number from 0 to 1, such as `correct=1`")
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let project = context.project()?;
    let before = project.rollouts().await?;
    let scored = match args.batch.map(|path| context.open(&path)).transpose()? {
        Some((reader, name)) => project.give_feedback_from(reader, &name).await?,
        None => {
            let (run, step) = (args.run.unwrap_or_default(), args.step.unwrap_or_default());
            let score = |(metric, value)| Score {
                run: run.clone(),
                step: step.clone(),
                metric,
                value,
            };
            project
                .give_feedback(&args.scores.into_iter().map(score).collect::<Vec<_>>())
                .await?
        }
    };
    context.out.result(&scored, || {
        format!("Stored {}.", view::counted(scored.stored, "score"))
    });
    let live = before.iter().filter(|it| !it.stage.is_null());
    let metrics: Vec<_> = live.flat_map(|it| &it.metrics).collect();
    if scored.counted < scored.stored && !metrics.is_empty() {
        context.out.notes(&[format!(
"{} of them reached a guard, which takes the first score for {} of a key's first decision; in shadow, once the run and its shadow both have one",
scored.counted, stipule::contracts::suggest::listed(metrics))]);
    }
    for now in project.rollouts().await? {
        if before
            .iter()
            .any(|it| it.skill == now.skill && it.state != now.state)
        {
            context.out.note(&format!(
                "{} Why: {}.",
                view::rollout::headline(&now),
                now.reason
            ));
        }
    }
    Ok(Exit::Done)
}
