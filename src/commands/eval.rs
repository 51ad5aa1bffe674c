//! `stipule eval` and `stipule replay`, which try a version of a skill before it gets traffic.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::value_parser;
use stipule_service::{EvalOptions, RunSelector};
use stipule_workspace::{Error, Result, parse_reference};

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
    /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// Use this model as the judge instead of `default`
    #[arg(long, value_name = "MODEL")]
    judge_model: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save a real decision as an eval case, with its tool results as fixtures
    Add {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
        /// A step, or one item of a loop, such as `draft[3]`
        step: String,
        /// A name for the case
        #[arg(long)]
        name: Option<String>,
    },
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
    /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project()?);
    let evals = project.services.evals();
    if let Some(Command::Add { run, step, name }) = args.command {
        let id = project.services.history().find(&run).await?;
        let added = evals.add_case(&id, &step, name.as_deref()).await?;
        context.out.result(&added, || view::eval::added(&added));
        return Ok(Exit::Done);
    }

    let skill = parse_reference(&args.skill.unwrap_or_default())?;
    let options = EvalOptions {
        against: args.against,
        repeat: args.repeat.into(),
        model: args.model,
        step: args.step,
        judge_model: args.judge_model,
    };
    let report = evals.run(&skill, &options).await;
    project.live.clear();
    let report = report?;
    context.out.result(&report, || view::eval::render(&report));

    if let Some(path) = args.junit {
        let path = context.directory.join(path);
        write_file(&path, &report.junit()).map_err(|error| {
            Error::failed(format!("cannot write `{}`: {error}", path.display()))
        })?;
    }
    Ok(Exit::of_check(report.passed))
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
    let report = replays
        .run(&skill, args.last as usize, args.model.as_deref())
        .await;
    project.live.clear();

    let report = report?;
    context.out.result(&report, || view::eval::replay(&report));
    Ok(Exit::of_check(report.failed == 0))
}
