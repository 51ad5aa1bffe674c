//! Reading one incoming file, and deciding whether a run may have it.
//!
//! Every function may block. An error is a clause that says what is wrong with the file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use stipule_contracts::file::{FileRef, MAX_FILE_BYTES, MEDIA_TYPES};

use super::stored::describe;

/// Returns the path that a caller means, who has written `text` in `folder`.
pub(super) fn resolve_path(folder: &Path, text: &str) -> PathBuf {
    // A shell does not expand the `~` of `--set document=~/scan.png`.
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text),
    }
}

/// Returns a path as a person in the current folder would write it.
pub(crate) fn show_path(path: &Path) -> String {
    let current = std::env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(current).unwrap_or(path);
    path.strip_prefix(".").unwrap_or(path).display().to_string()
}

/// Reads a file. One that is too large is refused by its size, before a byte is read.
pub(super) fn read_path(path: &Path) -> Result<Vec<u8>, String> {
    let describe_error = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => "there is no such file".to_owned(),
        _ => format!("it cannot be read: {error}"),
    };

    let metadata = fs::metadata(path).map_err(describe_error)?;
    if metadata.is_dir() {
        return Err("it is a folder".to_owned());
    }
    check_size(metadata.len())?;

    // A pipe has no size, and a file may grow.
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(describe_error)?;
    Ok(bytes)
}

/// Reads a whole file of any type. Returns its value and its bytes.
pub(crate) fn read_any_file(path: &Path) -> Result<(FileRef, Vec<u8>), String> {
    let bytes = read_path(path)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok((inspect(&name, &bytes, MEDIA_TYPES)?, bytes))
}

/// Returns the value of a file with these bytes, if it is whole and of an accepted type.
pub(super) fn inspect(name: &str, bytes: &[u8], accepted: &[&str]) -> Result<FileRef, String> {
    if bytes.is_empty() {
        return Err("it is empty".to_owned());
    }
    check_size(bytes.len() as u64)?;

    let file = describe(name, bytes).map_err(|error| error.to_string())?;
    check_type(&file, accepted)?;
    stipule_documents::check_readable(bytes, &file.media_type)?;
    Ok(file)
}

pub(super) fn check_type(file: &FileRef, accepted: &[&str]) -> Result<(), String> {
    if accepted.contains(&file.media_type.as_str()) {
        return Ok(());
    }
    Err(format!(
        "its content is {}, and the schema accepts only {}",
        file.media_type,
        list_media_types(accepted)
    ))
}

/// Lists media types, with a pattern such as `image/*` for each family that is there in full.
pub fn list_media_types(accepted: &[&str]) -> String {
    let mut patterns = Vec::new();
    for name in accepted {
        let family = &name[..name.find('/').map_or(0, |slash| slash + 1)];
        let mut members = MEDIA_TYPES.iter().filter(|other| other.starts_with(family));
        let pattern = if members.all(|member| accepted.contains(member)) {
            format!("{family}*")
        } else {
            (*name).to_owned()
        };
        if !patterns.contains(&pattern) {
            patterns.push(pattern);
        }
    }
    patterns.join(", ")
}

/// Returns a name for a data URL that came without one. Only a name tells CSV from other text, so
/// the type that the URL states becomes its extension.
pub(super) fn name_of_data_url(url: &str) -> String {
    let after_scheme = url.split_once(':').map_or("", |(_, rest)| rest);
    let stated = after_scheme.split([';', ',']).next().unwrap_or_default();
    let stated = stated.to_ascii_lowercase();

    let extension = match stated.split_once('/') {
        Some((_, "plain")) => "txt",
        Some((_, "markdown")) => "md",
        Some((_, "tab-separated-values")) => "tsv",
        Some((_, subtype)) if subtype.len() <= 4 && MEDIA_TYPES.contains(&&*stated) => subtype,
        _ => return "file".to_owned(),
    };
    format!("file.{extension}")
}

fn check_size(bytes: u64) -> Result<(), String> {
    if bytes <= MAX_FILE_BYTES {
        return Ok(());
    }
    Err(format!(
        "it is larger than {} MiB, which is the limit for a file",
        MAX_FILE_BYTES >> 20
    ))
}
