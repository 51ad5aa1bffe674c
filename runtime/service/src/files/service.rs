//! The operations on files: uploading one, taking in those of an input, and getting them out again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::{FileRef, MEDIA_TYPES};
use stipule_engine::{RunId, Timestamp};
use stipule_workspace::{Error, Result};

use super::fields::{self, FileField, source_of};
use super::intake::{CheckedInput, Origin, is_digest};
use super::reading::inspect;
use super::saving::save_new;
use super::stored::{fetch, plain_name, put};
use crate::backend::Backend;
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::memos::Memos;

/// How long the value that an upload returns can be used in an input.
pub(super) const UPLOAD_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Takes files in, and gives out those of runs.
#[derive(Clone)]
pub struct Files {
    pub(crate) backend: Backend,
}

/// Who has given an input, which decides the forms that its files can have.
#[derive(Clone, Copy)]
pub(crate) enum Sender<'a> {
    /// The user of this process has written it. Its paths start from this folder.
    Local(&'a Path),
    /// It may have come from anywhere, so no path in it is read.
    Remote(&'a Caller),
}

impl Files {
    /// Stores a file, and returns the value with which `caller` can give it to runs for a day.
    pub async fn upload(&self, name: &str, bytes: Vec<u8>, caller: &Caller) -> Result<FileRef> {
        let name = plain_name(name);
        let check = move || match inspect(&name, &bytes, MEDIA_TYPES) {
            Ok(file) => Ok((file, bytes)),
            Err(cause) => Err(Error::invalid_input(format!(
                "cannot use `{name}`: {cause}"
            ))),
        };
        let (file, bytes) = blocking(check).await?;

        put(&self.backend, &file, bytes).await?;
        self.offer(&file, caller).await?;
        Ok(file)
    }

    /// Lets `caller` give a stored file to runs for a day.
    pub(crate) async fn offer(&self, file: &FileRef, caller: &Caller) -> Result<()> {
        let memo = upload_memo(caller, file.digest.as_str());
        self.memos().write(&memo, file, UPLOAD_LIFETIME).await
    }

    /// Returns the files that a run holds, in the order in which it got them.
    pub async fn of_run(&self, run: &RunId) -> Result<Vec<FileRef>> {
        let store = self.backend.store().await?;
        if store.summary(run).await?.is_none() {
            return Err(Error::not_found(format!("there is no run `{run}`")));
        }
        let (state, _) = store.history(run).await?;
        Ok(state.files.iter().cloned().collect())
    }

    /// Returns a file with its bytes. It fails unless this run holds the file.
    pub async fn read(&self, run: &RunId, digest: &str) -> Result<(FileRef, Vec<u8>)> {
        let held = self.of_run(run).await?;
        let Some(file) = held.into_iter().find(|file| file.digest.as_str() == digest) else {
            let message = format!("run {run} has no file with this digest");
            return Err(Error::not_found(message));
        };
        let bytes = fetch(&self.backend, &file).await?;
        Ok((file, bytes))
    }

    /// Writes each file of a run into `folder`, and returns it with its path. It replaces nothing.
    pub async fn save(&self, run: &RunId, folder: &Path) -> Result<Vec<(FileRef, PathBuf)>> {
        let mut saved = Vec::new();
        for file in self.of_run(run).await? {
            let bytes = fetch(&self.backend, &file).await?;
            let folder = folder.to_owned();
            let save = move || {
                let path = save_new(&folder, &file.name, &file.digest, &bytes)?;
                Ok((file, path))
            };
            saved.push(blocking(save).await?);
        }
        Ok(saved)
    }

    /// Reads and checks the files in a value. It stores nothing.
    pub(crate) async fn check(
        &self,
        value: Value,
        schema: Option<&Schema>,
        sender: Sender<'_>,
    ) -> Result<CheckedInput> {
        let fields = fields::find(&value, schema);
        let origin = match sender {
            Sender::Local(folder) => Origin::Folder(folder.to_owned()),
            Sender::Remote(caller) => Origin::Uploads(self.uploads(&value, &fields, caller).await?),
        };

        // Most inputs have no file, and are spared the way to another thread.
        if fields.is_empty() {
            return CheckedInput::check_fields(value, &fields, &origin);
        }
        blocking(move || CheckedInput::check_fields(value, &fields, &origin)).await
    }

    /// Stores the files of an input, one at a time. Returns the input, and its files.
    pub(crate) async fn store(&self, input: CheckedInput) -> Result<(Value, Vec<FileRef>)> {
        let (value, incoming_files) = input.into_parts();

        let mut files: Vec<FileRef> = Vec::new();
        for incoming in incoming_files {
            let file = incoming.file.clone();
            if files.iter().any(|stored| stored.digest == file.digest) {
                continue;
            }
            if let Some(bytes) = blocking(move || incoming.into_bytes()).await? {
                put(&self.backend, &file, bytes).await?;
            }
            files.push(file);
        }
        Ok((value, files))
    }

    /// Returns those files that a value names and `caller` has uploaded, by their digests.
    async fn uploads(
        &self,
        value: &Value,
        fields: &[FileField],
        caller: &Caller,
    ) -> Result<HashMap<String, FileRef>> {
        let mut uploads = HashMap::new();
        for field in fields {
            let source = value.pointer(&field.pointer).map_or("", source_of);
            if !is_digest(source) || uploads.contains_key(source) {
                continue;
            }

            let memo = upload_memo(caller, source);
            let oldest = Timestamp::now().before(UPLOAD_LIFETIME);
            match self.memos().read(&memo, oldest).await? {
                Some(file) => _ = uploads.insert(source.to_owned(), file),
                // The input is refused at this field, so the others do not matter.
                None => break,
            }
        }
        Ok(uploads)
    }

    fn memos(&self) -> Memos {
        Memos {
            backend: self.backend.clone(),
        }
    }
}

fn upload_memo(caller: &Caller, digest: &str) -> String {
    json!(["upload", caller.user, digest]).to_string()
}
