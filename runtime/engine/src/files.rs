//! The files of a run: which ones it holds, and how adapters and models get at them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::file::{
    FILE_KEY, FileRef, decode_data_url, file_objects_mut, has_text, is_data_url,
};
use stipule_plan::expression::{EvalError, Scope};
use stipule_source::suggest;

const DIGEST_LENGTH: usize = 64;
/// A model may shorten a digest to this many digits.
const MIN_DIGEST_PREFIX: usize = 8;

/// Where the bytes of files are kept. An error is a sentence that names the file.
#[async_trait]
pub trait FileService: Send + Sync {
    /// Stores a new file. Its media type comes from its content.
    async fn add(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef, String>;

    /// Returns a file's bytes.
    async fn read(&self, file: &FileRef) -> Result<Arc<Vec<u8>>, String>;

    /// Returns the text of a text file or a PDF. A PDF without text, such as a scan, is an error.
    async fn text(&self, file: &FileRef) -> Result<Arc<str>, String>;
}

/// The files that a run may open: those of its input, and those that its calls have returned.
///
/// Any other value that looks like a file is only data, so nobody reaches a file by its digest.
#[derive(Clone, Debug, Default)]
pub struct HeldFiles {
    by_digest: IndexMap<Digest, FileRef>,
    /// The texts that expressions have asked for. They are not in the log, and are read again
    /// after a resume.
    texts: HashMap<Digest, Result<Arc<str>, String>>,
}

impl HeldFiles {
    /// Returns the files in the order in which the run got them.
    pub fn iter(&self) -> impl Iterator<Item = &FileRef> {
        self.by_digest.values()
    }

    /// Returns the file with this digest, if the run holds it.
    pub fn get(&self, digest: &Digest) -> Option<&FileRef> {
        self.by_digest.get(digest)
    }

    /// Returns those files in a value that the run holds.
    pub fn within(&self, value: &Value) -> Vec<FileRef> {
        if self.by_digest.is_empty() {
            return Vec::new();
        }
        let named = FileRef::all_in(value);
        let held = named.iter().filter_map(|file| self.get(&file.digest));
        held.cloned().collect()
    }

    pub(crate) fn of(files: &[FileRef]) -> Self {
        let mut held = Self::default();
        held.add(files);
        held
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_digest.is_empty()
    }

    pub(crate) fn add(&mut self, files: &[FileRef]) {
        for file in files {
            self.by_digest
                .entry(file.digest.clone())
                .or_insert_with(|| file.clone());
        }
    }

    pub(crate) fn set_text(&mut self, digest: Digest, text: Result<Arc<str>, String>) {
        self.texts.insert(digest, text);
    }

    /// Returns each held file that is written in a text as JSON, once. That also finds a file that
    /// an expression has put into a prompt.
    pub(crate) fn written_in(&self, text: &str) -> Vec<FileRef> {
        let mut files = Vec::new();
        if self.by_digest.is_empty() {
            return files;
        }

        for after_key in text.split(FILE_KEY).skip(1) {
            let value = after_key.trim_start_matches(['"', '\\', ':', ' ']);
            if let Some(digits) = value.get(..DIGEST_LENGTH)
                && let Some(file) = self.by_digest.get(digits)
                && !files.contains(file)
            {
                files.push(file.clone());
            }
        }
        files
    }
}

/// As a scope, the files have no names, and give only their texts.
impl Scope for HeldFiles {
    fn get(&self, _name: &str) -> Option<&Value> {
        None
    }

    fn file_text(&self, file: &FileRef) -> Result<&str, EvalError> {
        let Some(held) = self.by_digest.get(&file.digest) else {
            return Err(EvalError::Value(not_held(&file.name)));
        };
        if !has_text(&held.media_type) {
            return Err(EvalError::Value(format!(
                "`{}` has no text to read, since its type is {}",
                file.name, held.media_type
            )));
        }

        match self.texts.get(&held.digest) {
            Some(Ok(text)) => Ok(text),
            Some(Err(cause)) => Err(EvalError::Value(cause.clone())),
            None => Err(EvalError::FileNotRead(held.digest.clone())),
        }
    }
}

/// Replaces each file that a model has written with the one that it means among those that it has
/// been shown. A model may give only a file's name, or the start of its digest.
pub(crate) fn complete_files(value: &mut Value, shown: &[FileRef]) -> Result<(), String> {
    for object in file_objects_mut(value) {
        let written = object[FILE_KEY].as_str().unwrap_or_default();
        let is_meant = |file: &&FileRef| {
            let is_prefix = written.len() >= MIN_DIGEST_PREFIX;
            file.name == written || (is_prefix && file.digest.as_str().starts_with(written))
        };

        let mut meant = shown.iter().filter(is_meant);
        let Some(file) = meant.next() else {
            let names = suggest::listed(shown.iter().map(|file| &file.name));
            return Err(format!(
                "`{written}` is not a file that you were given; you have {names}"
            ));
        };
        if meant.any(|other| other.digest != file.digest) {
            return Err(format!(
                "several files are called `{written}`; give the digest"
            ));
        }
        *object = file.to_json();
    }
    Ok(())
}

/// A file with its bytes.
#[derive(Clone, Debug)]
pub struct OpenFile {
    /// The file. Its name comes from an argument, so it may be anything.
    pub file: FileRef,
    /// The file's content.
    pub bytes: Arc<Vec<u8>>,
}

/// What one call can do with files: open those in its arguments, and add new ones to its result.
pub struct CallFiles {
    service: Option<Arc<dyn FileService>>,
    given: Vec<FileRef>,
    added: Mutex<Vec<FileRef>>,
}

impl CallFiles {
    /// Lets a call open the `given` files.
    pub fn new(service: Option<Arc<dyn FileService>>, given: Vec<FileRef>) -> Self {
        Self {
            service,
            given,
            added: Mutex::default(),
        }
    }

    /// Returns the bytes of a file in the call's arguments.
    pub async fn open(&self, named: &FileRef) -> Result<OpenFile, String> {
        let Some(given) = self.given.iter().find(|file| file.digest == named.digest) else {
            return Err(not_held(&named.name));
        };
        Ok(OpenFile {
            bytes: self.service()?.read(given).await?,
            file: FileRef {
                name: named.name.clone(),
                ..given.clone()
            },
        })
    }

    /// Stores a file, which the call's result can then have.
    pub async fn add(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef, String> {
        let file = self.service()?.add(name, bytes).await?;
        let mut added = self.added.lock().unwrap_or_else(PoisonError::into_inner);
        added.push(file.clone());
        Ok(file)
    }

    /// Gives another name to a file that this call has stored.
    pub fn rename(&self, file: FileRef, name: String) -> FileRef {
        let mut added = self.added.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(stored) = added.iter_mut().rfind(|stored| **stored == file) {
            stored.name.clone_from(&name);
        }
        FileRef { name, ..file }
    }

    /// Stores each file that a result has as a data URL, and puts its value in the URL's place.
    pub(crate) async fn add_inline(&self, result: &mut Value) -> Result<(), String> {
        for object in file_objects_mut(result) {
            let url = object[FILE_KEY].as_str().unwrap_or_default();
            if !is_data_url(url) {
                continue;
            }

            let name = object["name"].as_str().unwrap_or("file").to_owned();
            let bytes = decode_data_url(url)
                .map_err(|cause| format!("it returned the file `{name}`, but {cause}"))?;
            *object = self.add(&name, bytes).await?.to_json();
        }
        Ok(())
    }

    pub(crate) fn into_added(self) -> Vec<FileRef> {
        self.added
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn service(&self) -> Result<&dyn FileService, String> {
        let service = self.service.as_deref();
        service.ok_or_else(|| "there is no store for files".to_owned())
    }
}

impl std::fmt::Debug for CallFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.given).finish()
    }
}

fn not_held(name: &str) -> String {
    format!("`{name}` is not a file of this run: it came neither from the input nor from a call")
}
