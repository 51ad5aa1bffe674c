//! `stipule plan`, which shows what a run would do.

use serde::Serialize;
use stipule_plan::Outline;
use stipule_service::{CostEstimate, RunOptions};
use stipule_workspace::Result;

use super::arguments::VersionArgs;
use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The workflow's file name under `workflows/`, or its `id`
    workflow: String,
    /// How to print the plan
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Plan with this model for every step: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    #[command(flatten)]
    versions: VersionArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// A graph for the terminal
    #[default]
    Text,
    /// A Mermaid flowchart, for Markdown
    Mermaid,
}

/// The document that `--json` prints.
#[derive(Serialize)]
struct EstimatedPlan<'a> {
    #[serde(flatten)]
    outline: &'a Outline,
    estimate: Option<&'a CostEstimate>,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let planner = services.planner();
    let options = RunOptions {
        model: args.model,
        versions: args.versions.parse()?,
        principal: None,
    };
    let (outline, remarks) = planner.outline(&args.workflow, &options).await?;
    let estimate = services.reports().estimate(&outline).await?;

    context.out.remarks(&remarks);
    let document = EstimatedPlan {
        outline: &outline,
        estimate: estimate.as_ref(),
    };
    context.out.result(&document, || match args.format {
        Format::Text => view::plan::text(&outline, estimate.as_ref()),
        Format::Mermaid => view::plan::mermaid(&outline),
    });
    Ok(Exit::Done)
}
