//! Writing a run's file into a folder. Its name came from outside, and is not trusted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stipule_contracts::Digest;
use stipule_workspace::{Error, Result};

use super::reading::show_path;

/// File systems take 255 bytes, and a digest may be put before the name.
const MAX_NAME_BYTES: usize = 200;

/// Writes a file under `name`, or with its digest before that if another file has the name. Returns
/// its path. An equal file that is there already is left as it is.
pub(crate) fn save_new(
    folder: &Path,
    name: &str,
    digest: &Digest,
    bytes: &[u8],
) -> Result<PathBuf> {
    let name = safe_name(name);
    let path = folder.join(&name);
    let cannot_write = |path: &Path, error: io::Error| {
        Error::failed(format!("cannot write `{}`: {error}", show_path(path)))
    };
    fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;

    match write_new(&path, bytes) {
        Ok(()) => return Ok(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(cannot_write(&path, error)),
    }
    let path = folder.join(format!("{}-{name}", digest.short()));
    write_new(&path, bytes).map_err(|error| cannot_write(&path, error))?;
    Ok(path)
}

fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = match File::create_new(path) {
        Ok(file) => file,
        Err(_) if has_content(path, bytes) => return Ok(()),
        Err(error) => return Err(error),
    };

    // A part of a file must not pass for the whole.
    file.write_all(bytes)
        .inspect_err(|_| _ = fs::remove_file(path))
}

fn has_content(path: &Path, bytes: &[u8]) -> bool {
    let has_size = fs::metadata(path).is_ok_and(|found| found.len() == bytes.len() as u64);
    has_size && fs::read(path).is_ok_and(|found| found == bytes)
}

/// Returns a name that every file system takes, and that is neither hidden nor like an option. A
/// long one keeps its end, which has the extension.
fn safe_name(name: &str) -> String {
    let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES));
    let name = name[start..].replace(['/', '\\', ':', '*', '?', '"', '<', '>', '|'], "_");
    if name.is_empty() || name.starts_with(['.', '-']) {
        return format!("_{name}");
    }
    name
}
