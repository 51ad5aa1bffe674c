//! `stipule check`

use stipule::Result;

use super::{Context, Versions};
use crate::exit::Exit;
use crate::view::{counted, github, tally};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check only these, and the skills that they use
    #[arg(value_name = "WORKFLOW")]
    workflows: Vec<String>,
    /// How mistakes are printed [default: github in GitHub Actions, else text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
    #[command(flatten)]
    versions: Versions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// Also annotations for GitHub Actions
    Github,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let project = context.project()?;
    let mut findings = project
        .check(&args.workflows, &args.versions.into())
        .await?;
    findings.ok &= !args.deny_warnings || findings.diagnostics.is_empty();
    context.out.result(&findings, || {
        context.out.diagnostics(&findings.diagnostics);
        context.out.notes(&findings.notes);
        if args
            .format
            .map_or_else(github::is_the_runner, |format| format == Format::Github)
        {
            findings
                .diagnostics
                .iter()
                .for_each(|found| context.out.text(&github::annotation(found, project.root())));
        }
        format!(
            "Checked {}: {}.",
            counted(findings.workflows, "workflow"),
            tally(&findings.diagnostics)
        )
    });
    Ok(if findings.ok {
        Exit::Done
    } else {
        Exit::Refused
    })
}
