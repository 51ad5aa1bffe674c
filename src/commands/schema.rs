//! `stipule schema`, which compares JSON Schemas and prints those of stipule's own files.

use stipule_contracts::schema::{Compatibility, compare};
use stipule_workspace::{FileKind, ProjectDir, Result, load_schema};

use super::context::Context;
use crate::exit::Exit;
use crate::view::brief_text;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check that every value of one JSON Schema is valid under another
    Compare {
        /// The schema of the values that are produced: a file or a name
        writer: String,
        /// The schema that must accept them: a file or a name
        reader: String,
    },
    /// Print the JSON Schema of stipule.yaml, skill.yaml or a workflow, for an editor
    Print {
        /// The kind of file: config, skill, workflow or test
        #[arg(value_name = "FILEKIND")]
        kind: FileKind,
    },
}

pub(super) fn execute(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Compare { writer, reader } => compare_schemas(&writer, &reader, context),
        Command::Print { kind } => {
            context.out.json(&kind.schema()?);
            Ok(Exit::Done)
        }
    }
}

fn compare_schemas(writer: &str, reader: &str, context: &Context) -> Result<Exit> {
    let dir = ProjectDir::find_or_here(&context.directory)?;
    let writer_schema = load_schema(&dir, writer, &context.directory)?;
    let reader_schema = load_schema(&dir, reader, &context.directory)?;

    let result = compare(&writer_schema, &reader_schema);
    context
        .out
        .result(&result, || describe(&result, writer, reader));
    Ok(Exit::of_check(result == Compatibility::Compatible))
}

fn describe(result: &Compatibility, writer: &str, reader: &str) -> String {
    match result {
        Compatibility::Compatible => {
            format!("Compatible: every value of {writer} is valid under {reader}.")
        }
        Compatibility::Incompatible {
            counterexample: Some(value),
        } => format!(
            "Incompatible: this is valid under {writer}, but not under {reader}:\n{}",
            brief_text(&value.to_string())
        ),
        Compatibility::Incompatible {
            counterexample: None,
        } => {
            format!("Incompatible: {reader} rejects some values of {writer}. No example was found.")
        }
        Compatibility::Unknown { reason } => format!("Unknown: {reason}."),
    }
}
