//! `stipule plan`, which shows what a run would do.

use stipule_service::RunOptions;
use stipule_workspace::Result;

use super::arguments::VersionArgs;
use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name of a file under `workflows/`, or its `id`
    workflow: String,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Plan as if this model answered every step
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    #[command(flatten)]
    versions: VersionArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// A flowchart for Markdown
    Mermaid,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let planner = context.project()?.planner();
    let options = RunOptions {
        model: args.model,
        versions: args.versions.parse()?,
        principal: None,
    };
    let (outline, remarks) = planner.outline(&args.workflow, &options).await?;

    context.out.remarks(&remarks);
    context.out.result(&outline, || match args.format {
        Format::Text => view::plan::text(&outline),
        Format::Mermaid => view::plan::mermaid(&outline),
    });
    Ok(Exit::Done)
}
