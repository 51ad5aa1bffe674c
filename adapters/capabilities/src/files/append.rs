//! Adds text to the end of a file, and keeps a CSV or TSV file one table.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_source::has_extension;

use super::{ROOT, sync_folder};

const TABLE_EXTENSIONS: [&str; 2] = ["csv", "tsv"];
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Appends all of the text or none of it. Calls take turns, also those of other processes.
pub(super) fn append(root: &Dir, path: &Path, text: &str) -> Result<(), CallError> {
    let describe = |error: io::Error| format!("`{}`: {error}", path.display());
    let not_applied = |error| NotApplied(describe(error));
    let folder = Path::new(ROOT).join(path.parent().unwrap_or(Path::new("")));

    root.create_dir_all(&folder).map_err(not_applied)?;
    let mut file = open_locked(root, path).map_err(not_applied)?;
    let length = file.metadata().map_err(not_applied)?.len();

    let addition = if length > 0 && has_extension(path, &TABLE_EXTENSIONS) {
        rows_to_add(&mut file, text).map_err(not_applied)?
    } else {
        text.to_owned()
    };

    if let Err(error) = file.write_all(addition.as_bytes()) {
        return match file.set_len(length) {
            Ok(()) => Err(NotApplied(describe(error))),
            Err(_) => Err(Unknown(describe(error))),
        };
    }
    file.sync_all().map_err(|error| Unknown(describe(error)))?;
    sync_folder(root, &folder).map_err(|error| Unknown(describe(error)))
}

fn open_locked(root: &Dir, path: &Path) -> io::Result<File> {
    // Opening a pipe could wait for ever.
    if let Ok(metadata) = root.metadata(path)
        && !metadata.is_file()
    {
        return Err(io::Error::other("it is not a file"));
    }

    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true);
    let file = root.open_with(path, &options)?.into_std();

    // The other name may be one that is protected, or that policy denies.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 1 {
        return Err(io::Error::other(
            "it has a hard link, so appending would change another file too",
        ));
    }
    file.lock()?;
    Ok(file)
}

/// Returns the text without a header that the table has already, starting on a line of its own.
fn rows_to_add(table: &mut File, text: &str) -> io::Result<String> {
    let header = read_header(table)?;
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let (first_line, rest) = text.split_once('\n').unwrap_or((text, ""));

    let mut columns = column_names(&header);
    let mut first_cells = column_names(first_line);
    let is_header = columns == first_cells;
    columns.sort_unstable();
    first_cells.sort_unstable();

    let is_same_header = is_header && separator(&header) == separator(first_line);
    if columns == first_cells && !is_same_header {
        return Err(io::Error::other(format!(
            "the text has the file's columns in another order or with another separator; the \
             file's header is `{}`",
            header.trim()
        )));
    }

    let rows = if is_header { rest } else { text };
    if rows.is_empty() || ends_with_line_break(table)? {
        Ok(rows.to_owned())
    } else {
        Ok(format!("\n{rows}"))
    }
}

fn read_header(table: &mut File) -> io::Result<String> {
    table.rewind()?;
    let mut line = Vec::new();
    BufReader::new(table.take(MAX_HEADER_BYTES)).read_until(b'\n', &mut line)?;

    if line.starts_with(b"\xFF\xFE") || line.starts_with(b"\xFE\xFF") {
        return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
    }
    let line = String::from_utf8_lossy(&line);
    Ok(line.trim_start_matches(BYTE_ORDER_MARK).to_owned())
}

fn is_separator(character: char) -> bool {
    matches!(character, ',' | ';' | '\t')
}

fn separator(line: &str) -> Option<char> {
    line.chars().find(|character| is_separator(*character))
}

/// A spreadsheet may have added or removed quotes when it saved the file.
fn column_names(line: &str) -> Vec<&str> {
    let cells = line.split(is_separator);
    cells.map(|cell| cell.trim().trim_matches('"')).collect()
}

fn ends_with_line_break(file: &mut File) -> io::Result<bool> {
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last == *b"\n")
}
