//! `stipule rollout`, which takes a version or a model through shadow and canary, and back if it
//! does worse.

use serde_json::json;
use stipule_engine::rollout::{Conditions, RolloutCommand, RolloutConfig, RolloutState, Stage};
use stipule_service::{ChangeOptions, RolloutOutcome, StartOptions};
use stipule_workspace::{Result, parse_reference};

use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send traffic to a new version or model in stages, and roll it back if it does worse
    Start(StartArgs),
    /// Show a rollout's stage, guards and history, or list all rollouts
    Status {
        /// The skill. Without it, all rollouts are listed
        id: Option<String>,
    },
    /// List all rollouts of a skill, or show an earlier one
    History {
        /// The skill
        #[arg(value_name = "ID[@VERSION]")]
        id: String,
        /// Show the rollout with this number in full
        number: Option<u32>,
    },
    /// Make the candidate, or another published version or model, stable now
    Promote {
        #[command(flatten)]
        target: Target,
        /// Promote even though this candidate has been rolled back
        #[arg(long)]
        force: bool,
    },
    /// Send all traffic back to the previous version and model
    Rollback(Target),
    /// Send all traffic to the stable version and model for now, and keep the samples
    Pause(Target),
    /// Resume a paused rollout
    Resume(Target),
}

#[derive(clap::Args)]
pub(crate) struct StartArgs {
    /// The published version to roll out. With `--model`, the ID alone keeps the stable version
    #[arg(value_name = "ID[@VERSION]")]
    skill: String,
    /// Roll out this model of `stipule.yaml` for the skill
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The stages: optionally `shadow`, and then increasing percentages of the traffic
    #[arg(long, value_delimiter = ',', default_value = "shadow,5,25,50")]
    stages: Vec<Stage>,
    /// How many samples of the candidate each stage needs
    #[arg(long, value_name = "N", default_value_t = 100)]
    min_samples: u64,
    /// Also compare the two sides on this metric, which a monitor or `stipule feedback` scores
    #[arg(long = "metric", value_name = "NAME", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Promote automatically even without a `--metric` that measures quality
    #[arg(long)]
    auto_promote: bool,
    /// Start without running the skill's eval cases
    #[arg(long)]
    skip_eval: bool,
    /// A reason to store in the rollout's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Fail unless the latest rollout is in this state: active, paused, promoted or rolled_back
    #[arg(long, value_name = "STATE")]
    expect: Option<RolloutState>,
    /// Start even though this candidate has been rolled back
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The skill, with or without the candidate's version
    #[arg(value_name = "ID[@VERSION]")]
    id: String,
    /// The candidate's model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A reason to store in the rollout's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Fail unless the latest rollout is in this state: active, paused, promoted or rolled_back
    #[arg(long, value_name = "STATE")]
    expect: Option<RolloutState>,
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project()?);
    let (target, command, force) = match command {
        Command::Start(args) => return start(args, &project, context).await,
        Command::Status { id: None } => return list(&project, context).await,
        Command::Status { id: Some(id) } => return show(&id, &project, context).await,
        Command::History { id, number } => return history(&id, number, &project, context).await,
        Command::Promote { target, force } => (target, RolloutCommand::Promote, force),
        Command::Rollback(target) => (target, RolloutCommand::RollBack, false),
        Command::Pause(target) => (target, RolloutCommand::Pause, false),
        Command::Resume(target) => (target, RolloutCommand::Resume, false),
    };

    let skill = parse_reference(&target.id)?;
    let options = ChangeOptions {
        model: target.model,
        reason: target.reason,
        conditions: Conditions {
            expect: target.expect,
            force,
        },
    };
    let outcome = project
        .services
        .rollouts()
        .apply(&skill, command, options, &context.caller())
        .await;
    report(outcome, &project, context)
}

async fn start(args: StartArgs, project: &WatchedProject, context: &Context) -> Result<Exit> {
    let candidate = parse_reference(&args.skill)?;
    let options = StartOptions {
        config: RolloutConfig {
            stages: args.stages,
            min_samples: args.min_samples,
            metrics: args.metrics,
            auto_promote: args.auto_promote,
        },
        skip_eval: args.skip_eval,
        change: ChangeOptions {
            model: args.model,
            reason: args.reason,
            conditions: Conditions {
                expect: args.expect,
                force: args.force,
            },
        },
    };
    let outcome = project
        .services
        .rollouts()
        .start(&candidate, options, &context.caller())
        .await;
    report(outcome, project, context)
}

fn report(
    outcome: Result<RolloutOutcome>,
    project: &WatchedProject,
    context: &Context,
) -> Result<Exit> {
    project.live.clear();
    let outcome = outcome?;
    match &outcome {
        RolloutOutcome::Applied(_) => {}
        RolloutOutcome::FailsEval(report) => context
            .out
            .note(&format!("{}\n", view::eval::render(report))),
        RolloutOutcome::BreaksWorkflows(errors) => context.out.diagnostics(errors),
    }

    let status = outcome.into_status()?;
    context
        .out
        .result(&status, || view::rollout::render(&status));
    Ok(Exit::Done)
}

async fn list(project: &WatchedProject, context: &Context) -> Result<Exit> {
    let rollouts = project.services.rollout_reports().list().await?;
    context
        .out
        .result(&rollouts, || view::rollout::list(&rollouts));
    Ok(Exit::Done)
}

async fn history(
    id: &str,
    number: Option<u32>,
    project: &WatchedProject,
    context: &Context,
) -> Result<Exit> {
    let skill = parse_reference(id)?;
    let reports = project.services.rollout_reports();

    if let Some(number) = number {
        let status = reports.numbered(&skill, number).await?;
        context
            .out
            .result(&status, || view::rollout::render(&status));
    } else {
        let rollouts = reports.history(&skill).await?;
        context
            .out
            .result(&rollouts, || view::rollout::history(&rollouts));
    }
    Ok(Exit::Done)
}

async fn show(id: &str, project: &WatchedProject, context: &Context) -> Result<Exit> {
    if let Some(status) = project
        .services
        .rollout_reports()
        .latest(&parse_reference(id)?)
        .await?
    {
        context
            .out
            .result(&status, || view::rollout::render(&status));
        return Ok(Exit::Done);
    }

    let no_rollout = json!({
        "skill": id,
        "candidate": null,
        "stage": null,
        "state": null,
        "guards": [],
        "history": [],
    });
    let text =
        format!("`{id}` has had no rollout. Start one with `stipule rollout start {id}@VERSION`.");
    context.out.result(&no_rollout, || text);
    Ok(Exit::Done)
}
