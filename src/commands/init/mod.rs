//! `stipule init`, which creates a project with a workflow that runs as it is.

mod provider;
mod template;

use std::path::{Path, PathBuf};

use serde_json::json;
use stipule_workspace::{CONFIG_FILE, Error, NewFile, Result, create_project};

use self::provider::Provider;
use self::template::Template;
use super::context::Context;
use crate::exit::Exit;
use crate::view::shell_quote;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to create the project in. No file is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The example to start from
    #[arg(long, value_enum, ignore_case = true, default_value_t = Template::Intake)]
    template: Template,
    /// The provider of the project's model [default: embedded for intake, otherwise ollama]
    #[arg(long, value_enum, ignore_case = true)]
    provider: Option<Provider>,
}

pub(super) fn execute(args: Args, context: &Context) -> Result<Exit> {
    let root = if context.directory == Path::new(".") {
        args.dir
    } else {
        context.directory.join(args.dir)
    };

    let template = args.template;
    let shipped_provider = match template {
        Template::Intake => Provider::Embedded,
        _ => Provider::Ollama,
    };
    let provider = args.provider.unwrap_or(shipped_provider);

    let shipped = template.files();
    let settings = if provider == shipped_provider {
        shipped.settings.to_owned()
    } else if provider == Provider::Embedded {
        return Err(
            Error::invalid_input("the embedded model is too small for this template")
                .with_help("choose another `--provider`, or use the template `intake`"),
        );
    } else {
        provider.replace_model(template)
    };

    // The settings come last, so that a folder is a project only once it is whole.
    let mut files = Vec::new();
    for (path, content) in shipped.others {
        files.push(NewFile::new(*path, *content));
    }
    files.push(NewFile::new(CONFIG_FILE, settings));
    let paths = create_project(&root, files)?;

    let document = json!({"root": root.to_string_lossy(), "files": paths});
    context
        .out
        .result(&document, || next_steps(&root, template, provider));
    Ok(Exit::Done)
}

fn next_steps(root: &Path, template: Template, provider: Provider) -> String {
    let mut stipule = "stipule".to_owned();
    let mut place = "this folder".to_owned();
    if root != Path::new(".") {
        stipule += &format!(" -C {}", shell_quote(&root.to_string_lossy()));
        place = format!("`{}`", root.display());
    }

    let workflow = template.workflow();
    format!(
        "Created a project in {place}, with the workflow `{workflow}`.\n\
         {}\n\n\
         See its steps, test it, run it, and see what made each decision:\n\n  \
         {stipule} plan {workflow}\n  \
         {stipule} test\n  \
         {}\n  \
         {stipule} why",
        provider.preparation(template, root, &stipule),
        template.first_run(&stipule),
    )
}
