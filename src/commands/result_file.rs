//! `stipule run --output`, which writes a row for each run to a file.

use std::io;
use std::path::{Path, PathBuf};

use stipule_engine::record::Run;
use stipule_plan::Plan;
use stipule_tables::{ResultFile, ResultFormat, ResultRow};
use stipule_workspace::{Error, ErrorKind, Result};

use super::context::Context;

/// The value of `--output`.
#[derive(Clone)]
pub(super) struct OutputPath {
    path: PathBuf,
    format: ResultFormat,
}

pub(super) fn parse_output_path(text: &str) -> Result<OutputPath, &'static str> {
    let path = PathBuf::from(text);
    match ResultFormat::of(&path) {
        Some(format) => Ok(OutputPath { path, format }),
        None => Err("expected a file name that ends in .csv, .tsv or .jsonl"),
    }
}

/// The file that gets the runs.
pub(super) struct OutputFile {
    file: ResultFile,
    /// What messages call it.
    name: String,
}

impl OutputFile {
    /// Checks that the file can be written, and is not `source`, which the input comes from.
    pub(super) fn prepare(
        output: &OutputPath,
        source: Option<&Path>,
        plan: &Plan,
        context: &Context,
    ) -> Result<Self> {
        let name = output.path.display().to_string();
        let path = context.directory.join(&output.path);
        let source = match source {
            Some(source) if source == Path::new("-") => Some(PathBuf::from("/dev/stdin")),
            Some(source) => Some(context.directory.join(source)),
            None => None,
        };
        if source.is_some_and(|source| is_same_file(&source, &path).unwrap_or(false)) {
            let message = format!("`--output {name}` would overwrite the input");
            return Err(Error::invalid_input(message).with_help("name another file"));
        }

        let input_schema = plan.input_schema.as_ref();
        let output_schema = plan.output_schema.as_ref();
        match ResultFile::prepare(&path, output.format, input_schema, output_schema) {
            Ok(file) => Ok(Self { file, name }),
            Err(cause) => Err(unwritable(&name, &cause).with_kind(ErrorKind::InvalidInput)),
        }
    }

    /// Adds a row for each run, which comes with the number of its row in the batch.
    pub(super) fn append<'a>(
        &mut self,
        runs: impl IntoIterator<Item = (u64, &'a Run)>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (row, run) in runs {
            let error = run.error.as_ref().map(|error| match &error.step {
                Some(step) => format!("{step}: {}", error.message),
                None => error.message.clone(),
            });
            rows.push(ResultRow {
                row,
                run: run.id.to_string(),
                status: run.status.to_string(),
                error,
                input: &run.input,
                output: &run.output,
            });
        }
        self.file
            .append(&rows)
            .map_err(|cause| unwritable(&self.name, &cause))
    }
}

fn unwritable(name: &str, cause: &io::Error) -> Error {
    Error::failed(format!("cannot write `{name}`: {cause}"))
}

#[cfg(unix)]
fn is_same_file(first: &Path, second: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;

    let first = first.metadata()?;
    let second = second.metadata()?;
    Ok(first.dev() == second.dev() && first.ino() == second.ino())
}

#[cfg(not(unix))]
fn is_same_file(first: &Path, second: &Path) -> io::Result<bool> {
    Ok(first.canonicalize()? == second.canonicalize()?)
}
