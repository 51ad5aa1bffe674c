//! `stipule rollout`

use serde_json::json;
use stipule::engine::rollout::{Conditions, RolloutCommand, RolloutStatus, Stage, State, Terms};
use stipule::{Launching, Result, StartOptions};

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Give a published version traffic in stages, and take it back if it does worse
    Start {
        /// The candidate, which must be published
        #[arg(value_name = "ID@VERSION")]
        skill: String,
        /// `shadow`, and then rising percentages of the traffic
        #[arg(long, value_delimiter = ',', default_value = "shadow,5,25,50")]
        stages: Vec<Stage>,
        /// How many samples of the candidate end a stage
        #[arg(long, value_name = "N", default_value_t = 100)]
        min_samples: u64,
        /// Also guard the scores that `stipule feedback` gives under this name
        #[arg(long = "metric", value_name = "NAME", value_delimiter = ',')]
        metrics: Vec<String>,
        /// Go on to promotion although no metric measures the answers
        #[arg(long)]
        auto_promote: bool,
        /// Start without running the skill's cases
        #[arg(long)]
        skip_eval: bool,
        /// Why, for the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Fail unless the skill's latest rollout is `active`, `paused`, `promoted` or
        /// `rolled_back`
        #[arg(long, value_name = "STATE")]
        expect: Option<State>,
        /// Start even though this version has been rolled back
        #[arg(long)]
        force: bool,
    },
    /// Show a rollout's guards, what it still needs, and its history; with no ID, list them all
    Status {
        /// The skill
        id: Option<String>,
    },
    /// Make the candidate, or the published ID@VERSION, stable at once
    Promote {
        #[command(flatten)]
        ordered: Ordered,
        /// Promote even though this version has been rolled back
        #[arg(long)]
        force: bool,
    },
    /// Send all traffic back to the version that was stable before
    Rollback(Ordered),
    /// Send all traffic to the stable version, and keep the evidence
    Pause(Ordered),
    /// Carry a paused rollout on
    Resume(Ordered),
}

#[derive(clap::Args)]
pub(crate) struct Ordered {
    /// The skill, with or without the candidate's version
    #[arg(value_name = "ID[@VERSION]")]
    id: String,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Fail unless the skill's latest rollout is `active`, `paused`, `promoted` or `rolled_back`
    #[arg(long, value_name = "STATE")]
    expect: Option<State>,
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let (project, live) = context.watch(context.project()?);
    let done = |standing: Result<RolloutStatus>| {
        standing.map(|standing| Launching::Done(Box::new(standing)))
    };
    let steer = async |Ordered { id, reason, expect }, order| {
        done(project.steer(&id, order, reason, expect).await)
    };
    let outcome = match command {
        Command::Start {
            skill,
            stages,
            min_samples,
            metrics,
            auto_promote,
            skip_eval,
            reason,
            expect,
            force,
        } => {
            let terms = Terms {
                stages,
                min_samples,
                metrics,
                auto_promote,
            };
            let conditions = Conditions { expect, force };
            project
                .start_rollout(
                    &skill,
                    StartOptions {
                        terms,
                        skips_eval: skip_eval,
                        reason,
                        conditions,
                    },
                )
                .await
        }
        Command::Status { id: None } => {
            let all = project.rollouts().await?;
            context.out.result(&all, || view::rollout::list(&all));
            return Ok(Exit::Done);
        }
        Command::Status { id: Some(id) } => match project.rollout(&id).await? {
            Some(standing) => done(Ok(standing)),
            None => {
                let none = json!({"skill": id, "candidate": null, "stage": null, "state": null, "guards": [], "history": []});
                context.out.result(&none, || {
                    format!("`{id}` has had no rollout. `stipule rollout start {id}@VERSION` starts one.")
                });
                return Ok(Exit::Done);
            }
        },
        Command::Promote {
            ordered: Ordered { id, reason, expect },
            force,
        } => {
            project
                .promote(&id, reason, Conditions { expect, force })
                .await
        }
        Command::Rollback(ordered) => steer(ordered, RolloutCommand::RollBack).await,
        Command::Pause(ordered) => steer(ordered, RolloutCommand::Pause).await,
        Command::Resume(ordered) => steer(ordered, RolloutCommand::Resume).await,
    };
    live.clear();
    let outcome = outcome?;
    match &outcome {
        Launching::Done(_) => {}
        Launching::FailsItsEval(report) => context
            .out
            .note(&format!("{}\n", view::eval::account(report))),
        Launching::BreaksWorkflows(diagnostics) => context.out.diagnostics(diagnostics),
    }
    let standing = outcome.into_standing()?;
    context
        .out
        .result(&standing, || view::rollout::account(&standing));
    Ok(Exit::Done)
}
