//! The files of eval cases: reading those that cases name, and writing those of a new case.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde_json::{Value, json};
use stipule_contracts::file::{FILE_KEY, FileRef, file_objects_mut};
use stipule_contracts::{Digest, Schema};
use stipule_engine::files::FileService;
use stipule_evals::{Case, Suite};
use stipule_workspace::{CaseFolders, Error, Result};

use crate::blocking::blocking;
use crate::files::fields::mentions_files;
use crate::files::intake::{CheckedInput, IncomingFile, Origin};
use crate::files::saving::save_new;
use crate::files::stored::{describe, extract_text};

/// The files of one eval. They are read from where the cases have them, and are never stored.
#[derive(Default)]
pub(crate) struct CaseFiles {
    given: HashMap<Digest, IncomingFile>,
    /// The files that a skill's own scripts have returned.
    added: Mutex<HashMap<Digest, Arc<Vec<u8>>>>,
}

impl CaseFiles {
    /// Checks the files of every case, and puts their values in their places. It may block.
    ///
    /// Cases may have come with somebody else's skill, so they can name no file outside `project`
    /// and the skill's folder.
    pub(super) fn take_in(
        suite: &mut Suite,
        input_schema: &Schema,
        folders: CaseFolders,
        project: PathBuf,
    ) -> Result<Self> {
        let origin = Origin::Project {
            folder: folders.cases,
            roots: vec![project, folders.skill],
        };
        let schema = mentions_files(input_schema).then_some(input_schema);

        let mut files = Self::default();
        for case in &mut suite.cases {
            files.take_in_case(case, schema, &origin).map_err(|error| {
                Error::invalid_input(format!("in the case `{}`: {error}", case.name))
                    .with_optional_help(error.help().map(str::to_owned))
            })?;
        }
        Ok(files)
    }

    fn take_in_case(
        &mut self,
        case: &mut Case,
        schema: Option<&Schema>,
        origin: &Origin,
    ) -> Result<()> {
        let mut held = self.take_in_value(&mut case.script.input, schema, origin)?;
        for value in case.values_beside_input() {
            held.extend(self.take_in_value(value, None, origin)?);
        }
        case.script.files = held;
        Ok(())
    }

    /// Checks the files in one value, puts their values in their places, and returns them.
    pub(crate) fn take_in_value(
        &mut self,
        value: &mut Value,
        schema: Option<&Schema>,
        origin: &Origin,
    ) -> Result<Vec<FileRef>> {
        let (checked, incoming_files) =
            CheckedInput::check(value.take(), schema, origin)?.into_parts();
        *value = checked;

        let mut files = Vec::new();
        for incoming in incoming_files {
            files.push(incoming.file.clone());
            self.given.insert(incoming.file.digest.clone(), incoming);
        }
        Ok(files)
    }

    fn added(&self) -> MutexGuard<'_, HashMap<Digest, Arc<Vec<u8>>>> {
        self.added.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl FileService for CaseFiles {
    async fn add(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef, String> {
        let name = name.to_owned();
        let described = blocking(move || Ok((describe(&name, &bytes)?, bytes))).await;
        let (file, bytes) = described.map_err(|error| error.to_string())?;
        self.added().insert(file.digest.clone(), Arc::new(bytes));
        Ok(file)
    }

    async fn read(&self, file: &FileRef) -> Result<Arc<Vec<u8>>, String> {
        if let Some(bytes) = self.added().get(&file.digest) {
            return Ok(Arc::clone(bytes));
        }

        let mut bytes = None;
        if let Some(incoming) = self.given.get(&file.digest).cloned() {
            let read = blocking(move || incoming.into_bytes()).await;
            bytes = read.map_err(|error| error.to_string())?;
        }
        let missing = || format!("`{}` is not a file of any case", file.name);
        bytes.map(Arc::new).ok_or_else(missing)
    }

    async fn text(&self, file: &FileRef) -> Result<Arc<str>, String> {
        extract_text(file, self.read(file).await?).await
    }
}

/// Writes those of `files` that a case has into its skill's folder, and makes the case name them by
/// their paths. It may block.
pub(super) fn save_files_of_case(
    case: &mut Value,
    files: &[(FileRef, Vec<u8>)],
    folders: &CaseFolders,
) -> Result<()> {
    let folder = folders.skill.join(CaseFolders::FILES);
    for object in file_objects_mut(case) {
        let mut held = files.iter();
        let Some((file, bytes)) = held.find(|(file, _)| object[FILE_KEY] == file.digest.as_str())
        else {
            continue;
        };

        // With the digest before it, a name such as `skill.yaml` means nothing to the project.
        let name = format!("{}-{}", file.digest.short(), file.name);
        let path = save_new(&folder, &name, &file.digest, bytes)?;
        let saved_name = path.file_name().unwrap_or_default().to_string_lossy();
        let relative_path = format!("{}/{saved_name}", folders.files_from_cases);
        *object = json!({FILE_KEY: relative_path, "name": object["name"]});
    }
    Ok(())
}
