//! Stores the files of a call's result.

use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::Dir;
use encoding_rs::{Encoding, UTF_8};
use stipule_contracts::file::{FileRef, MAX_FILE_BYTES, is_text};
use stipule_engine::capability::Envelope;
use stipule_engine::files::CallFiles;
use stipule_support::Redactor;

use super::names::with_extension;

/// A shorter run of letters in a binary file may be chance.
const MIN_SECRET_BYTES: usize = 8;

/// Where one call puts the files that it returns. Each error is a message for the user.
#[derive(Clone, Copy)]
pub(crate) struct FileStore<'a> {
    files: Option<&'a CallFiles>,
    redactor: &'a Redactor,
}

impl<'a> FileStore<'a> {
    pub(crate) fn new(envelope: Envelope<'a>, redactor: &'a Redactor) -> Self {
        Self {
            files: envelope.files,
            redactor,
        }
    }

    /// Stores a file. A model may be shown its text, so that loses its secrets like any result.
    pub(crate) async fn add(self, name: &str, bytes: Vec<u8>) -> Result<FileRef, String> {
        let files = self.call_files()?;
        let redactor = self.redactor.clone();
        let task = tokio::task::spawn_blocking(move || redact(bytes, &redactor));
        let name = self.redactor.redact(name);

        match task.await.map_err(|error| error.to_string())? {
            Some(bytes) => files.add(&name, bytes).await,
            None => Err(format!(
                "the file `{name}` contains a secret, which cannot be redacted from a binary file"
            )),
        }
    }

    /// Stores a file, and gives it an extension if its name has none.
    ///
    /// The content decides the extension. `declared_type` only tells kinds of text apart.
    pub(crate) async fn add_with_extension(
        self,
        name: &str,
        declared_type: Option<&str>,
        bytes: Vec<u8>,
    ) -> Result<FileRef, String> {
        let name = match declared_type {
            Some(media_type) if is_text(media_type) && !is_binary(&bytes) => {
                with_extension(name, media_type)
            }
            _ => name.to_owned(),
        };

        let file = self.add(&name, bytes).await?;
        let name = with_extension(&file.name, &file.media_type);
        Ok(self.call_files()?.rename(file, name))
    }

    fn call_files(self) -> Result<&'a CallFiles, String> {
        self.files
            .ok_or_else(|| "this call cannot return files".to_owned())
    }
}

/// Reads a file under a folder, unless it is larger than a file may be. It blocks.
pub(crate) fn read_limited(folder: &Dir, path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    let metadata = folder.metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(too_large("it")));
    }

    // A file that is still growing is refused when it is stored.
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let mut limited = folder.open(path)?.take(MAX_FILE_BYTES + 1);
    limited.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the message for something that is over the limit for a file.
pub(crate) fn too_large(subject: &str) -> String {
    let mebibytes = MAX_FILE_BYTES >> 20;
    format!("{subject} is larger than {mebibytes} MiB, which is the limit for a file")
}

fn is_binary(bytes: &[u8]) -> bool {
    bytes.starts_with(b"%PDF-") || bytes.contains(&0)
}

/// Returns a file without secrets. An edit would break a binary file, so there is no result for one
/// that has a secret.
fn redact(bytes: Vec<u8>, redactor: &Redactor) -> Option<Vec<u8>> {
    // Text in UTF-16 keeps its bytes unless it has a secret, and then becomes UTF-8.
    if let Some((encoding, _)) = Encoding::for_bom(&bytes)
        && encoding != UTF_8
    {
        let (text, _, _) = encoding.decode(&bytes);
        let redacted = redactor.redact(&text);
        if redacted != text {
            return Some(redacted.into_bytes());
        }
    }

    if is_binary(&bytes) {
        if has_secret(&bytes, redactor) {
            return None;
        }
        return Some(bytes);
    }

    let mut redacted = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        redacted.extend_from_slice(redactor.redact(chunk.valid()).as_bytes());
        redacted.extend_from_slice(chunk.invalid());
    }
    Some(redacted)
}

/// Returns whether a secret is written in the readable parts of a binary file.
fn has_secret(bytes: &[u8], redactor: &Redactor) -> bool {
    let long_secrets = Redactor::default();
    long_secrets.add_distinctive(redactor);

    for run in bytes.split(|byte| !(b' '..=b'~').contains(byte)) {
        if run.len() >= MIN_SECRET_BYTES {
            let text = String::from_utf8_lossy(run);
            if long_secrets.redact(&text) != text {
                return true;
            }
        }
    }
    false
}
