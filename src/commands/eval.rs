//! `stipule eval` and `stipule replay`, which try a version of a skill before it gets traffic.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::value_parser;
use stipule_service::{AddMode, DecisionFilter, EvalOptions, Moment, RunSelector};
use stipule_workspace::{Error, Result, parse_reference};

use super::arguments::where_condition;
use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The skill on disk, or a published version of it. The cases are always read from disk
    #[arg(value_name = "ID[@VERSION]", required = true)]
    skill: Option<String>,
    /// Compare the results with those of another version, or of the skill at a git commit
    #[arg(long, value_name = "VERSION|GITREF")]
    against: Option<String>,
    /// Stand in only for this step, of those that run the skill
    #[arg(long, value_name = "WORKFLOW/STEP")]
    step: Option<String>,
    /// Run each case this many times
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL. Several are compared in one
    /// table
    #[arg(long = "model", value_name = "MODEL,…", value_delimiter = ',')]
    #[arg(value_parser = parse_model)]
    models: Vec<String>,
    /// Use this model as the judge instead of `default`
    #[arg(long, value_name = "MODEL")]
    judge_model: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save real decisions as eval cases, with their corrections and their tool results
    Add(AddArgs),
}

#[derive(clap::Args)]
struct AddArgs {
    /// A run ID, a prefix of one, or `last`
    #[arg(required_unless_present = "condition", requires = "step")]
    #[arg(conflicts_with_all = ["condition", "skill", "since", "limit", "dry_run"])]
    run: Option<RunSelector>,
    /// A step, or one item of a loop, such as `draft[3]`
    step: Option<String>,
    /// A name for the case
    #[arg(long, conflicts_with = "condition")]
    name: Option<String>,
    /// Add every decision that matches this expression, such as `corrected`
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Add only the decisions of this skill or version
    #[arg(long, value_name = "ID[@VERSION]")]
    skill: Option<String>,
    /// Add only the decisions made since this time, such as `90m`, `7d` or `2026-01-31`
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Add at most this many cases, of the newest decisions
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// List the cases, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// The skill on disk, or a published version of it
    #[arg(value_name = "ID[@VERSION]")]
    skill: String,
    /// How many of the skill's latest decisions to replay
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    last: u32,
    /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL. Several are compared in one
    /// table
    #[arg(long = "model", value_name = "MODEL,…", value_delimiter = ',')]
    #[arg(value_parser = parse_model)]
    models: Vec<String>,
}

fn parse_model(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected the name of a model"),
        name => Ok(name.to_owned()),
    }
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    if let Some(Command::Add(args)) = args.command {
        return add(args, context).await;
    }

    let project = WatchedProject::new(context.project()?);
    let evals = project.services.evals();
    let skill = parse_reference(&args.skill.unwrap_or_default())?;
    let options = EvalOptions {
        against: args.against,
        repeat: args.repeat.into(),
        model: args.models.first().cloned(),
        step: args.step,
        judge_model: args.judge_model,
    };

    let (has_passed, junit) = if args.models.len() > 1 {
        let reports = evals.compare_models(&skill, &options, &args.models).await;
        project.live.clear();
        let reports = reports?;
        context
            .out
            .result(&reports, || view::eval::models(&reports));
        (reports.have_all_passed(), reports.junit())
    } else {
        let report = evals.run(&skill, &options).await;
        project.live.clear();
        let report = report?;
        context.out.result(&report, || view::eval::render(&report));
        (report.passed, report.junit())
    };

    if let Some(path) = args.junit {
        let path = context.directory.join(path);
        write_file(&path, &junit).map_err(|error| {
            Error::failed(format!("cannot write `{}`: {error}", path.display()))
        })?;
    }
    Ok(Exit::of_check(has_passed))
}

async fn add(args: AddArgs, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let evals = services.evals();

    if let Some(run) = &args.run
        && let Some(step) = &args.step
    {
        let id = services.history().find(run).await?;
        let added = evals.add_case(&id, step, args.name.as_deref()).await?;
        context.out.result(&added, || view::new_cases::one(&added));
        return Ok(Exit::Done);
    }

    let filter = DecisionFilter {
        skill: args.skill.as_deref().map(parse_reference).transpose()?,
        condition: args.condition.map(where_condition),
        since: args.since,
        limit: args.limit.map(|limit| limit as usize),
        ..DecisionFilter::default()
    };
    let mode = if args.dry_run {
        AddMode::DryRun
    } else {
        AddMode::Write
    };
    let added = evals.add_cases(&filter, mode).await?;
    context.out.result(&added, || view::new_cases::many(&added));
    Ok(Exit::Done)
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, text)
}

pub(super) async fn replay(args: &ReplayArgs, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project()?);
    let skill = parse_reference(&args.skill)?;
    let replays = project.services.replays();
    let last = args.last as usize;

    if args.models.len() > 1 {
        let reports = replays.compare_models(&skill, last, &args.models).await;
        project.live.clear();
        let reports = reports?;
        context
            .out
            .result(&reports, || view::eval::replays(&reports));
        let has_passed = reports.models.values().all(|report| report.failed == 0);
        return Ok(Exit::of_check(has_passed));
    }

    let model = args.models.first().map(String::as_str);
    let report = replays.run(&skill, last, model).await;
    project.live.clear();

    let report = report?;
    context.out.result(&report, || view::eval::replay(&report));
    Ok(Exit::of_check(report.failed == 0))
}
