//! Reads a table of eval cases as the entries that a YAML file would have.

use std::ops::ControlFlow;
use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::skill::Definition;
use stipule_source::yaml::Node;
use stipule_source::{Code, Diagnostic, Files, Source};
use stipule_tables::{Layout, ReadOptions, Record, TableError, Unit};

use crate::error::{Error, Result};

/// The extensions of the files that are read as tables, and never written.
pub(crate) const TABLE_EXTENSIONS: [&str; 4] = ["csv", "tsv", "xlsx", "jsonl"];
/// The limit on the file, and on its cases as JSON, which are all held in memory.
const MAX_BYTES: u64 = 64 << 20;
const MAX_REPORTED_ROWS: usize = 10;

/// Returns a node for each row. Its span is on the line with the row's number, in a text that shows
/// each case as JSON, so that a diagnostic names the row.
pub(crate) fn read_case_table(files: &Files, path: &Path, skill: &Definition) -> Result<Vec<Node>> {
    let name = Files::show(path);
    let mut text = String::new();
    let mut line = 1;
    let mut rows = Vec::new();
    for record in read_records(files, path, skill)? {
        let default_name = format!("{} {}", record.unit, record.number);
        let mut case = record.value;
        if let Ok(Value::Object(keys)) = &mut case {
            keys.entry("name").or_insert(default_name.clone().into());
            if record.unit == Unit::Row {
                keys.entry("input").or_insert(json!({}));
            }
        }

        text += &"\n".repeat((record.number - line) as usize);
        line = record.number;
        let start = text.len();
        match &case {
            Ok(case) => text += &case.to_string(),
            Err(_) => text += &default_name,
        }
        rows.push((case, start..text.len()));
    }

    let source = Source::new(name, &text);
    let mut nodes = Vec::new();
    let mut diagnostics = Vec::new();
    for (case, range) in rows {
        let span = source.span(range);
        match case {
            Ok(case) => nodes.push(Node::from_json(&case, &span)),
            Err(problem) => diagnostics.push(Diagnostic::error(Code::InvalidValue, problem, &span)),
        }
    }
    if !diagnostics.is_empty() {
        diagnostics.truncate(MAX_REPORTED_ROWS);
        return Err(Error::invalid_project(diagnostics));
    }
    Ok(nodes)
}

fn read_records(files: &Files, path: &Path, skill: &Definition) -> Result<Vec<Record>> {
    let name = Files::show(path);
    let unreadable = |cause: String| Error::invalid_input(format!("cannot read `{name}`: {cause}"));
    let bytes = files
        .read_raw(path, MAX_BYTES)
        .map_err(|cause| unreadable(cause.to_string()))?;
    let options = ReadOptions {
        name: &name,
        layout: Layout::Cases {
            input: &skill.input_schema,
            output: &skill.output_schema,
        },
        sheet: None,
        max_json_bytes: MAX_BYTES,
    };

    let mut records = Vec::new();
    let mut total_bytes = 0;
    let result = stipule_tables::read(bytes.as_slice(), options, |record| {
        total_bytes += match &record.value {
            Ok(case) => case.to_string().len() as u64,
            Err(problem) => problem.len() as u64,
        };
        records.push(record);
        if total_bytes > MAX_BYTES {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });

    match result {
        Err(cause @ TableError::SeveralSheets(_)) => {
            Err(unreadable(cause.to_string()).with_help("hide or delete all but one of them"))
        }
        Err(cause) => Err(unreadable(cause.to_string())),
        Ok(_) if total_bytes > MAX_BYTES => Err(unreadable(format!(
            "its cases are larger than {} MiB",
            MAX_BYTES >> 20
        ))),
        Ok(_) => Ok(records),
    }
}
