//! Writes a row for each run to CSV, TSV or JSON Lines, as the runs end.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::FILE_KEY;
use stipule_source::{csv, has_extension, json};
use tempfile::{NamedTempFile, SpooledTempFile};

use crate::shape::Shape;

/// The columns that come before those of the input and the output.
pub(crate) const RUN_COLUMNS: [&str; 4] = ["row", "run", "status", "error"];
/// Objects that are nested deeper are JSON in one cell.
const MAX_DEPTH: usize = 4;
/// An input or an output whose fields would need more columns is JSON in one cell.
const MAX_COLUMNS_PER_VALUE: usize = 200;
const MAX_COPY_BYTES_IN_MEMORY: usize = 256 << 10;
/// Excel takes a file for UTF-8 only if it starts with this.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The formats that results can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultFormat {
    /// A table with this separator.
    Table(u8),
    /// An object on each line.
    JsonLines,
}

impl ResultFormat {
    /// Returns the format that a file's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        if has_extension(path, &["csv"]) {
            Some(Self::Table(b','))
        } else if has_extension(path, &["tsv"]) {
            Some(Self::Table(b'\t'))
        } else if has_extension(path, &["jsonl", "ndjson"]) {
            Some(Self::JsonLines)
        } else {
            None
        }
    }
}

/// What is written of one run.
pub struct ResultRow<'a> {
    /// The number of the run's row in its batch.
    pub row: u64,
    /// The run's id.
    pub run: String,
    /// The run's status.
    pub status: String,
    /// Why the run failed.
    pub error: Option<String>,
    /// The run's input.
    pub input: &'a Value,
    /// The run's output, or null.
    pub output: &'a Value,
}

impl ResultRow<'_> {
    fn to_json(&self) -> Value {
        json!({
            "row": self.row,
            "run": self.run,
            "status": self.status,
            "error": self.error,
            "input": self.input,
            "output": self.output,
        })
    }
}

/// A file of results, which is whole after every [`append`](Self::append).
pub struct ResultFile {
    path: PathBuf,
    format: ResultFormat,
    /// It is absent until the first append, so that a refused batch leaves an old file as it is.
    file: Option<File>,
    input: Columns,
    output: Columns,
    /// The rows of a table as JSON Lines. A run may bring a field that the header lacks, and the
    /// table is then written again from them.
    copy: SpooledTempFile,
}

impl ResultFile {
    /// Checks that the file can be written, and changes nothing yet. The fields that the schemas
    /// declare are the first columns.
    pub fn prepare(
        path: &Path,
        format: ResultFormat,
        input: Option<&Schema>,
        output: Option<&Schema>,
    ) -> io::Result<Self> {
        // A link stays a link, and its target is written.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.exists() {
            if !path.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            File::options().append(true).open(&path)?;
        }
        fs::create_dir_all(folder_of(&path))?;
        NamedTempFile::new_in(folder_of(&path))?;

        Ok(Self {
            path,
            format,
            file: None,
            input: Columns::declared("input", input),
            output: Columns::declared("output", output),
            copy: SpooledTempFile::new(MAX_COPY_BYTES_IN_MEMORY),
        })
    }

    /// Adds rows. The first call replaces an old file, even if it has no rows.
    pub fn append(&mut self, rows: &[ResultRow<'_>]) -> io::Result<()> {
        let rows: Vec<_> = rows.iter().map(ResultRow::to_json).collect();
        let json_lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        let ResultFormat::Table(separator) = self.format else {
            return self.open()?.write_all(json_lines.as_bytes());
        };

        let mut needs_header = self.file.is_none();
        for row in &rows {
            needs_header |= self.input.make_room(row);
            needs_header |= self.output.make_room(row);
        }
        self.copy.write_all(json_lines.as_bytes())?;
        if needs_header {
            return self.write_again(separator);
        }

        let lines: String = rows.iter().map(|row| self.line(row, separator)).collect();
        self.open()?.write_all(lines.as_bytes())
    }

    fn open(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::create(&self.path)?,
        };
        Ok(self.file.insert(file))
    }

    /// Replaces the table in one step, so that it is whole whenever the process dies.
    fn write_again(&mut self, separator: u8) -> io::Result<()> {
        let permissions = self.open()?.metadata()?.permissions();
        let draft = NamedTempFile::new_in(folder_of(&self.path))?;
        draft.as_file().set_permissions(permissions)?;

        let mut names = Vec::from(RUN_COLUMNS.map(str::to_owned));
        names.extend(self.input.names());
        names.extend(self.output.names());
        let mut writer = BufWriter::new(draft.as_file());
        write!(
            writer,
            "{BYTE_ORDER_MARK}{}\r\n",
            csv::join_row(names, separator)
        )?;

        self.copy.rewind()?;
        for line in BufReader::new(&mut self.copy).lines() {
            let row = json::parse_trusted(&line?)?;
            writer.write_all(line_of(&row, [&self.input, &self.output], separator).as_bytes())?;
        }
        self.copy.seek(SeekFrom::End(0))?;
        writer.flush()?;
        drop(writer);

        self.file = Some(draft.persist(&self.path)?);
        Ok(())
    }

    fn line(&self, row: &Value, separator: u8) -> String {
        line_of(row, [&self.input, &self.output], separator)
    }
}

fn line_of(row: &Value, groups: [&Columns; 2], separator: u8) -> String {
    let mut cells = Vec::from(RUN_COLUMNS.map(|name| csv::cell(&row[name])));
    for columns in groups {
        cells.extend(columns.cells(row));
    }
    csv::join_row(cells, separator) + "\r\n"
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The columns of the input, or those of the output.
struct Columns {
    /// The key of the value in a row, which also starts each column's name.
    key: &'static str,
    /// The path of each column within the value. The empty path is the whole value.
    paths: IndexSet<Vec<String>>,
}

impl Columns {
    fn declared(key: &'static str, schema: Option<&Schema>) -> Self {
        let mut columns = Self {
            key,
            paths: IndexSet::new(),
        };
        columns.add_declared(&Shape::of(schema), &[]);
        columns
    }

    fn add_declared(&mut self, shape: &Shape<'_>, path: &[String]) {
        for name in shape.declared() {
            if self.paths.len() >= MAX_COLUMNS_PER_VALUE {
                return;
            }
            let inner = shape.property(name);
            let inner_path = [path, &[name.to_owned()]].concat();
            if inner_path.len() < MAX_DEPTH && !inner.declared().is_empty() {
                self.add_declared(&inner, &inner_path);
            } else {
                self.paths.insert(inner_path);
            }
        }
    }

    /// Adds the columns that a row needs. Returns whether there are new ones.
    fn make_room(&mut self, row: &Value) -> bool {
        let mut missing = Vec::new();
        for (path, _) in self.leaves(&row[self.key]) {
            if !self.paths.contains(&path) {
                missing.push(path);
            }
        }
        if missing.is_empty() {
            return false;
        }
        if self.paths.len() + missing.len() > MAX_COLUMNS_PER_VALUE {
            return self.paths.insert(Vec::new());
        }
        self.paths.extend(missing);
        true
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.paths.iter().map(|path| {
            let mut name = self.key.to_owned();
            for part in path {
                name += &format!(".{part}");
            }
            name
        })
    }

    fn cells<'v>(&self, row: &'v Value) -> Vec<Cow<'v, str>> {
        let whole = &row[self.key];
        let mut cells = vec![Cow::from(""); self.paths.len()];
        let mut lacks_column = false;
        for (path, value) in self.leaves(whole) {
            match self.paths.get_index_of(&path) {
                Some(index) => cells[index] = csv::cell(file_name(value).unwrap_or(value)),
                None => lacks_column = true,
            }
        }
        if lacks_column && let Some(index) = self.paths.get_index_of(&Vec::new()) {
            cells[index] = csv::cell(whole);
        }
        cells
    }

    /// Returns the parts of a value that each fill one cell, with their paths.
    fn leaves<'v>(&self, value: &'v Value) -> Vec<(Vec<String>, &'v Value)> {
        let mut leaves = Vec::new();
        let mut pending = vec![(Vec::new(), value)];
        while let Some((path, value)) = pending.pop() {
            // An object that a schema gives no fields has a column of its own.
            let has_column = !path.is_empty() && self.paths.contains(&path);
            let is_split = !has_column && path.len() < MAX_DEPTH && file_name(value).is_none();
            match value {
                Value::Null => {}
                Value::Object(fields) if is_split => {
                    for (name, field) in fields.iter().rev() {
                        let mut inner_path: Vec<String> = path.clone();
                        inner_path.push(name.clone());
                        pending.push((inner_path, field));
                    }
                }
                _ => leaves.push((path, value)),
            }
        }
        leaves
    }
}

fn file_name(value: &Value) -> Option<&Value> {
    value.get(FILE_KEY)?;
    value.get("name")
}
