//! `stipule plan`

use stipule::{Result, RunOptions};

use super::{Context, Versions};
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
    versions: Versions,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// A flowchart for Markdown
    Mermaid,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let options = RunOptions {
        model: args.model,
        versions: args.versions.into(),
        principal: None,
    };
    let (outline, remarks) = context.project()?.outline(&args.workflow, &options).await?;
    context.out.remarks(&remarks);
    context.out.result(&outline, || match args.format {
        Format::Text => view::plan::text(&outline),
        Format::Mermaid => view::plan::mermaid(&outline),
    });
    Ok(Exit::Done)
}
