//! `stipule check`, which finds the mistakes in a project without running anything.

use stipule_source::Diagnostic;
use stipule_workspace::Result;

use super::arguments::VersionArgs;
use super::context::Context;
use crate::exit::Exit;
use crate::view::{counted, diagnostic_counts, github};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check only these workflows, their tests and the skills that they use
    #[arg(value_name = "WORKFLOW")]
    workflows: Vec<String>,
    /// How to print errors [default: github in GitHub Actions, otherwise text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
    #[command(flatten)]
    versions: VersionArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Messages that quote the source lines
    Text,
    /// The same messages, plus annotations for GitHub Actions
    Github,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let mut report = services
        .planner()
        .check(&args.workflows, &args.versions.parse()?)
        .await?;

    let in_tests = services.workflow_tests().check(&args.workflows).await?;
    report.ok &= !in_tests.iter().any(Diagnostic::is_error);
    report.diagnostics.extend(in_tests);
    if args.deny_warnings && !report.diagnostics.is_empty() {
        report.ok = false;
    }

    let annotates = match args.format {
        Some(format) => format == Format::Github,
        None => github::is_github_actions(),
    };
    let out = &context.out;
    out.result(&report, || {
        out.diagnostics(&report.diagnostics);
        out.notes(&report.notes);
        if annotates {
            for diagnostic in &report.diagnostics {
                out.text(&github::annotation(diagnostic, services.dir().root()));
            }
        }
        format!(
            "Checked {}: {}.",
            counted(report.workflows, "workflow"),
            diagnostic_counts(&report.diagnostics)
        )
    });

    Ok(if report.ok { Exit::Done } else { Exit::Refused })
}
