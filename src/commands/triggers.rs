//! `stipule triggers`, which lists triggers and fires them by hand.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stipule_engine::store::{Firing, FiringState};
use stipule_service::{
    FiringView, Launch, Launched, Launcher, ManualFiring, Room, ServedVersions, Services, Snapshot,
};
use stipule_workspace::{Error, Result};

use super::context::Context;
use super::outcome::report_run;
use crate::exit::Exit;
use crate::input::read_input;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the triggers, with their next times, last firings and failures
    List {
        /// Show the times that follow this one, such as `2027-10-29` or `2027-10-29T12:00:00Z`
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
    },
    /// List a trigger's recent firings, newest first
    History {
        /// The trigger's name
        name: String,
        /// Show only the firings that have failed
        #[arg(long)]
        failed: bool,
        /// The maximum number of firings to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Fire a trigger now. This needs no server and no signature
    Fire(FireArgs),
    /// Fire a trigger's failed firings again, with the project as it is now
    Retry(FailedArgs),
    /// Give up on a trigger's failed firings, and delete their data
    Dismiss(FailedArgs),
}

#[derive(clap::Args)]
pub(crate) struct FireArgs {
    /// The trigger's name
    name: String,
    /// For a webhook, the body: JSON, a file that holds JSON, or `-` (stdin)
    #[arg(long, value_name = "JSON|FILE")]
    body: Option<String>,
    /// For a webhook, a header. Repeat it for each one
    #[arg(long = "header", value_name = "NAME:VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// For a folder, the file. It can be anywhere
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The value of `trigger.time`, such as a time that a schedule has missed. The default is now
    #[arg(long, value_name = "TIME")]
    time: Option<String>,
    #[command(flatten)]
    skills: SkillArgs,
}

#[derive(clap::Args)]
pub(crate) struct FailedArgs {
    /// The trigger's name
    name: String,
    /// The ID of one failed firing, or a prefix of it. The default is all of them
    id: Option<String>,
}

#[derive(clap::Args)]
struct SkillArgs {
    /// Use the skills on disk instead of their published versions
    #[arg(long)]
    working_copy: bool,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once([':', '=']) {
        Some((name, value)) if !name.trim().is_empty() => {
            Ok((name.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("expected a name and a value, such as `X-GitHub-Event: issues`"),
    }
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let out = &context.out;
    match command {
        Command::List { from } => {
            let triggers = context.project()?.triggers().list(from.as_deref()).await?;
            out.result(&triggers, || {
                view::firings::triggers(&triggers, &context.invocation())
            });
        }
        Command::History {
            name,
            failed,
            limit,
        } => {
            let state = failed.then_some(FiringState::Failed);
            let firings = context
                .project()?
                .triggers()
                .history(&name, state, limit)
                .await?;
            out.result(&firings, || view::firings::table(&firings));
        }
        Command::Dismiss(args) => {
            let triggers = context.project()?.triggers();
            let firings = triggers.dismiss(&args.name, args.id.as_deref()).await?;
            out.result(&firings, || {
                format!(
                    "Dismissed {}.",
                    view::counted(firings.len(), "failed firing")
                )
            });
        }
        Command::Fire(args) => return fire(args, context).await,
        Command::Retry(args) => return retry(args, context).await,
    }
    Ok(Exit::Done)
}

async fn fire(args: FireArgs, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let versions = if args.skills.working_copy {
        ServedVersions::WorkingCopy
    } else {
        ServedVersions::Usual
    };
    let snapshot = Snapshot::load(&project.services, versions)
        .await?
        .snapshot?;
    let trigger = snapshot.trigger(&args.name)?;

    let mut given = ManualFiring {
        time: args.time,
        body: None,
        headers: args.headers,
        file: args.file.map(|path| context.directory.join(path)),
    };
    if let Some(body) = &args.body {
        given.body = Some(read_body(body, context)?);
    }
    let firing = project
        .services
        .triggers()
        .add_manual(trigger, given)
        .await?;

    let launched = launch(&snapshot, firing).await?;
    if let Some(run) = launched.run {
        return report_run(run.finish().await, &project, context).await;
    }
    drive_woken_runs(&snapshot.services, &launched, context).await?;
    project.live.clear();

    let firing = launched.firing;
    if firing.state == FiringState::Failed {
        let message = format!(
            "the firing has failed: {}",
            firing.reason.unwrap_or_default()
        );
        let help = format!(
            "after a fix, run `{} triggers retry {} {}`, or give up with `triggers dismiss`",
            context.invocation(),
            args.name,
            firing.id
        );
        return Err(Error::failed(message).with_help(help));
    }

    let text = if firing.state == FiringState::Filtered {
        "The trigger's `when` is false, so it did nothing.".to_owned()
    } else {
        let runs = view::counted(launched.woken.len(), "run");
        format!("Sent the event, which woke {runs}.")
    };
    context.out.result(&FiringView::from(firing), || text);
    Ok(Exit::Done)
}

async fn retry(args: FailedArgs, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;
    let snapshot = Snapshot::load(services, ServedVersions::Usual)
        .await?
        .snapshot?;
    snapshot.trigger(&args.name)?;

    let mut exit = Exit::Done;
    let mut retried = Vec::new();
    for firing in services
        .triggers()
        .failed(&args.name, args.id.as_deref())
        .await?
    {
        if services.stop().is_requested() {
            break;
        }
        let mut launched = launch(&snapshot, firing).await?;
        if let Some(run) = launched.run.take() {
            run.finish().await?;
        }
        drive_woken_runs(&snapshot.services, &launched, context).await?;

        if launched.firing.state == FiringState::Failed {
            exit = Exit::Failed;
        }
        retried.push(services.triggers().view(launched.firing).await?);
    }
    project.live.clear();
    services.finish_follow_ups().await;

    context.out.result(&retried, || {
        if retried.is_empty() {
            return format!("`{}` has no failed firings.", args.name);
        }
        view::firings::table(&retried)
    });
    Ok(exit)
}

async fn launch(snapshot: &Snapshot, firing: Firing) -> Result<Launched> {
    match Launcher::new(snapshot).launch(firing, Room::Free).await? {
        Launch::Done(launched) => Ok(*launched),
        Launch::NoRoom | Launch::UnknownTrigger => Err(Error::failed(
            "the firing is stored, and a server will start it",
        )),
    }
}

async fn drive_woken_runs(
    services: &Services,
    launched: &Launched,
    context: &Context,
) -> Result<()> {
    for woken in services.events().await?.wake(&launched.woken).await {
        if let Err(error) = woken.run {
            let warning = format!("run {} cannot be resumed here: {error}", woken.id);
            context.out.warning(&warning);
        }
    }
    Ok(())
}

fn read_body(typed: &str, context: &Context) -> Result<Value> {
    if typed.trim_start().starts_with(['{', '[']) {
        return read_input(typed.as_bytes(), "`--body`");
    }
    // curl marks a file with `@`, and so people type it.
    let file = context.open(Path::new(typed.strip_prefix('@').unwrap_or(typed)))?;
    read_input(file.reader, &file.name)
}
