//! `stipule schema`

use stipule::contracts::schema::Verdict;
use stipule::{FileKind, Project, Result};

use super::Context;
use crate::exit::Exit;
use crate::view::brief_text;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Tell whether every value of one JSON Schema is valid under another
    Compare {
        /// A schema's file or name
        writer: String,
        /// A schema's file or name
        reader: String,
    },
    /// Print the JSON Schema of one of stipule's own files, for an editor
    Print {
        /// config, skill or workflow
        #[arg(value_name = "FILEKIND")]
        kind: FileKind,
    },
}

pub(super) fn execute(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Print { kind } => context.out.json(&kind.schema()?),
        Command::Compare { writer, reader } => {
            let verdict = Project::find_or_here(&context.directory)?.compare_schemas(
                &writer,
                &reader,
                &context.directory,
            )?;
            context.out.result(&verdict, || match &verdict {
                Verdict::Compatible => format!("Compatible: every value of {writer} is valid under {reader}."),
                Verdict::Incompatible { counterexample: Some(value) } => {
                    format!(
                        "Incompatible: this is valid under {writer}, but not under {reader}:\n{}",
                        brief_text(&value.to_string())
                    )
                }
                Verdict::Incompatible { counterexample: None } => {
                    format!("Incompatible: {reader} refuses some value of {writer}, though none was found.")
                }
                Verdict::Unknown { reason } => format!("Unknown: {reason}."),
            });
            if verdict != Verdict::Compatible {
                return Ok(Exit::Failed);
            }
        }
    }
    Ok(Exit::Done)
}
