//! Keeping the bytes of files in the project's store.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use stipule_contracts::Digest;
use stipule_contracts::file::{FileRef, MAX_FILE_BYTES};
use stipule_engine::Timestamp;
use stipule_engine::files::FileService;
use stipule_engine::store::NewBlob;
use stipule_workspace::{Error, Result};
use tokio::sync::Mutex;

use crate::backend::Backend;
use crate::blocking::blocking;

/// How long a new file is kept before a run is tied to it. It outlasts the value of an upload.
const HOLD: Duration = Duration::from_secs(25 * 3600);
const MAX_NAME_CHARS: usize = 255;

/// The files of a project's runs.
pub(crate) struct StoredFiles {
    backend: Backend,
    /// The files that are in use, so that steps that run side by side share one copy.
    open: Mutex<HashMap<Digest, Weak<Vec<u8>>>>,
}

/// Returns the value of a file with these bytes. It hashes them, and so may block.
pub(crate) fn describe(name: &str, bytes: &[u8]) -> Result<FileRef> {
    let name = plain_name(name);
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::invalid_input(format!(
            "`{name}` is larger than {} MiB, which is the limit for a file",
            MAX_FILE_BYTES >> 20
        )));
    }

    Ok(FileRef {
        digest: Digest::of_bytes(bytes),
        media_type: stipule_documents::media_type(bytes, &name).to_owned(),
        bytes: bytes.len() as u64,
        name,
    })
}

/// Returns a name without folders or control characters.
pub(super) fn plain_name(name: &str) -> String {
    let last_part = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let visible = last_part.chars().filter(|letter| !letter.is_control());
    let name: String = visible.take(MAX_NAME_CHARS).collect();

    match name.trim() {
        "" | "." | ".." => "file".to_owned(),
        name => name.to_owned(),
    }
}

/// Stores the bytes of a file that [`describe`] has described.
pub(crate) async fn put(backend: &Backend, file: &FileRef, bytes: Vec<u8>) -> Result<()> {
    let blob = NewBlob {
        digest: file.digest.clone(),
        bytes,
        held_until: Timestamp::now().after(HOLD),
    };
    Ok(backend.store().await?.put_blob(blob).await?)
}

/// Returns the bytes of a stored file.
pub(crate) async fn fetch(backend: &Backend, file: &FileRef) -> Result<Vec<u8>> {
    let bytes = backend.store().await?.blob(&file.digest).await?;
    bytes.ok_or_else(|| Error::not_found(format!("`{}` is no longer in the store", file.name)))
}

impl StoredFiles {
    pub(crate) fn new(backend: Backend) -> Self {
        Self {
            backend,
            open: Mutex::default(),
        }
    }

    async fn describe_and_put(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef> {
        let name = name.to_owned();
        let (file, bytes) = blocking(move || Ok((describe(&name, &bytes)?, bytes))).await?;
        put(&self.backend, &file, bytes).await?;
        Ok(file)
    }

    async fn load(&self, file: &FileRef) -> Result<Arc<Vec<u8>>> {
        // The lock is held during the read, or steps that start together would each read a copy.
        let mut open = self.open.lock().await;
        if let Some(bytes) = open.get(&file.digest).and_then(Weak::upgrade) {
            return Ok(bytes);
        }

        let bytes = Arc::new(fetch(&self.backend, file).await?);
        open.retain(|_, bytes| bytes.strong_count() > 0);
        open.insert(file.digest.clone(), Arc::downgrade(&bytes));
        Ok(bytes)
    }
}

#[async_trait]
impl FileService for StoredFiles {
    async fn add(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef, String> {
        let added = self.describe_and_put(name, bytes).await;
        added.map_err(|error| error.to_string())
    }

    async fn read(&self, file: &FileRef) -> Result<Arc<Vec<u8>>, String> {
        self.load(file).await.map_err(|error| error.to_string())
    }

    async fn text(&self, file: &FileRef) -> Result<Arc<str>, String> {
        extract_text(file, self.read(file).await?).await
    }
}

/// Returns the text of a file, or a sentence that says why it has none.
pub(crate) async fn extract_text(file: &FileRef, bytes: Arc<Vec<u8>>) -> Result<Arc<str>, String> {
    let media_type = file.media_type.clone();
    let extract = move || stipule_documents::text(&bytes, &media_type).map_err(Error::failed);
    match blocking(extract).await {
        Ok(text) => Ok(text.into()),
        Err(cause) => Err(format!(
            "the text of `{}` cannot be read: {cause}",
            file.name
        )),
    }
}
