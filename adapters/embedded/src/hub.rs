//! Gets a repository's model files from Hugging Face into a cache, once.

mod api;
mod cache;
mod download;

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;
use stipule_engine::{Observer, Progress};

use self::api::HubClient;
use self::cache::CacheEntry;
pub(crate) use self::cache::LocalModel;
use self::download::Download;
use crate::Fallible;
use crate::files::{CONFIG, blocking};
use crate::llama::LlamaConfig;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A Hugging Face hub, and the folders in which its models are kept on this machine.
pub struct Hub {
    /// The hub's address, such as `https://huggingface.co`.
    pub endpoint: String,
    /// The access token for private and gated repositories.
    pub token: Option<SecretString>,
    /// The folder that models are downloaded into.
    pub cache: PathBuf,
    /// Whether the hub must not be contacted.
    pub is_offline: bool,
    /// The cache of Hugging Face's own tools. It is only read, and only when offline.
    pub shared_cache: Option<PathBuf>,
    /// How often the download of a file is tried again after a transient failure.
    pub retries: u32,
    /// This is told how a download is going.
    pub observer: Observer,
}

/// Returns the usual folder for downloaded models, which all of a user's projects share.
pub fn default_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("stipule"))
}

impl Hub {
    /// Returns a model's files, and downloads them if need be. A cached model needs no network.
    pub(crate) async fn fetch(&self, name: &str) -> Fallible<LocalModel> {
        let entry = CacheEntry::parse(name, &self.cache)?;
        if let Some(model) = self.find_local(&entry).await? {
            return Ok(model);
        }

        let _lock = self
            .lock(&entry)
            .await
            .map_err(|error| format!("cannot write to `{}`: {error}", entry.folder.display()))?;
        // Another process may have downloaded the model while this one waited for the lock.
        if let Some(model) = self.find_local(&entry).await? {
            return Ok(model);
        }

        let commit = self.download(&entry).await?;
        Ok(blocking(move || entry.mark_complete(&commit)).await?)
    }

    /// Returns whether the model is on this machine. It is an error if it is not, and cannot be
    /// downloaded.
    pub(crate) async fn is_downloaded(&self, name: &str) -> Fallible<bool> {
        let entry = CacheEntry::parse(name, &self.cache)?;
        Ok(self.find_local(&entry).await?.is_some())
    }

    /// Looks for the model on this machine. Offline, it is an error if the model is not there.
    async fn find_local(&self, entry: &CacheEntry) -> Fallible<Option<LocalModel>> {
        let entry = entry.clone();
        let shared_cache = self.shared_cache.clone();
        let is_offline = self.is_offline;

        blocking(move || {
            let cached = entry.find()?;
            if cached.is_some() || !is_offline {
                return Ok(cached);
            }
            if let Some(shared_cache) = shared_cache
                && let Some(snapshot) = entry.find_snapshot(&shared_cache)
            {
                return Ok(Some(snapshot));
            }
            let message =
                "it has not been downloaded, and `HF_HUB_OFFLINE` is set; unset that variable for \
                 one run";
            Err(message.into())
        })
        .await
    }

    /// Waits until no other download writes to the entry's folder. The lock lasts as long as the
    /// returned file.
    async fn lock(&self, entry: &CacheEntry) -> io::Result<File> {
        let entry = entry.clone();
        let file = blocking(move || entry.create_lock_file()).await?;

        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {
                    (self.observer)(Progress::WaitingFor("another download of the model"));
                    tokio::time::sleep(LOCK_POLL_INTERVAL).await;
                }
            }
        }
    }

    /// Downloads a model's files into the entry's folder, and returns the commit that they are of.
    async fn download(&self, entry: &CacheEntry) -> Fallible<String> {
        let client = HubClient::new(&self.endpoint, self.token.as_ref()).await?;
        let listing = client.list(&entry.repository, &entry.revision).await?;

        let total_bytes = listing.files.iter().map(|file| file.size).sum();
        let mut earlier_bytes = 0;
        for file in &listing.files {
            let download = Download {
                client: &client,
                repository: &entry.repository,
                commit: &listing.commit,
                file,
                max_retries: self.retries,
                observer: &self.observer,
                earlier_bytes,
                total_bytes,
            };
            download
                .save_in(&entry.folder)
                .await
                .map_err(|error| format!("`{}`: {error}", file.name))?;
            earlier_bytes += file.size;

            // This file comes first, so that a model that cannot run here is rejected before its
            // weights are fetched.
            if file.name == CONFIG {
                let folder = entry.folder.clone();
                blocking(move || LlamaConfig::read(&folder)).await?;
            }
        }
        Ok(listing.commit)
    }
}

#[cfg(test)]
mod tests;
