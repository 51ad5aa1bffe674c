//! `stipule eval` and `stipule replay`

use std::path::PathBuf;

use clap::value_parser;
use stipule::{Error, EvalOptions, Result};

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The working copy, or a published version; the cases are always those on disk
    #[arg(value_name = "ID[@VERSION]", required = true)]
    skill: Option<String>,
    /// Compare, case by case, with a version or with the skill at a git commit
    #[arg(long, value_name = "VERSION|GITREF")]
    against: Option<String>,
    /// Try each case this many times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Let this model answer: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// Let this model judge, in place of `default`
    #[arg(long, value_name = "MODEL")]
    judge_model: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a case of a real decision, with what it read as fixtures
    Add {
        /// A run's id, the start of one, or `last`
        run: String,
        /// A step, or one item of it, such as `draft[3]`
        step: String,
        /// The case's name
        #[arg(long)]
        name: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// A published version, or the working copy
    #[arg(value_name = "ID[@VERSION]")]
    skill: String,
    /// How many of the skill's latest decisions
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    last: u32,
    /// Let this model answer: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let Args {
        command,
        skill,
        against,
        repeat,
        junit,
        model,
        judge_model,
    } = args;
    let (project, live) = context.watch(context.project()?);
    if let Some(Command::Add { run, step, name }) = command {
        let added = project
            .add_case(&project.find_run(&run).await?, &step, name.as_deref())
            .await?;
        context.out.result(&added, || view::eval::added(&added));
        return Ok(Exit::Done);
    }
    let options = EvalOptions {
        against,
        repeat: repeat.into(),
        model,
        judge_model,
    };
    let report = project.eval(&skill.unwrap_or_default(), &options).await;
    live.clear();
    let report = report?;
    context.out.result(&report, || view::eval::account(&report));
    if let Some(path) = junit.map(|path| context.directory.join(path)) {
        let made = path.parent().map(std::fs::create_dir_all).transpose();
        let written = made.and_then(|_| std::fs::write(&path, report.junit()));
        written.map_err(|error| {
            Error::Failed(format!("cannot write `{}`: {error}", path.display()))
        })?;
    }
    Ok(if report.passed {
        Exit::Done
    } else {
        Exit::Failed
    })
}

pub(super) async fn replay(args: &ReplayArgs, context: &Context) -> Result<Exit> {
    let (project, live) = context.watch(context.project()?);
    let replay = project
        .replay(&args.skill, args.last as usize, args.model.as_deref())
        .await;
    live.clear();
    let replay = replay?;
    context.out.result(&replay, || view::eval::replay(&replay));
    Ok(if replay.failed == 0 {
        Exit::Done
    } else {
        Exit::Failed
    })
}
