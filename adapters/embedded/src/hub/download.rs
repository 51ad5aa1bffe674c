//! Downloads one file so that an interruption loses nothing, and a wrong byte is never used.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::RANGE;
use reqwest::{Response, StatusCode};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use stipule_engine::{Observer, Progress};
use stipule_support::http;

use super::api::{Checksum, HubClient, RemoteFile, describe_connection_error, describe_status};
use crate::Fallible;
use crate::files::blocking;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF_DOUBLINGS: u32 = 4;
const HASH_BUFFER_BYTES: usize = 1 << 20;

/// The download of one of a model's files.
pub(super) struct Download<'a> {
    pub client: &'a HubClient<'a>,
    pub repository: &'a str,
    pub commit: &'a str,
    pub file: &'a RemoteFile,
    pub max_retries: u32,
    pub observer: &'a Observer,
    /// The size of the files before this one. Progress is reported for the model as a whole.
    pub earlier_bytes: u64,
    /// The size of all the model's files.
    pub total_bytes: u64,
}

enum TransferError {
    /// Another try may get further.
    Transient(String),
    Permanent(String),
}

impl From<io::Error> for TransferError {
    fn from(error: io::Error) -> Self {
        Self::Permanent(error.to_string())
    }
}

impl Download<'_> {
    /// Downloads the file into a folder. It gets its own name only once its checksum is right.
    pub(super) async fn save_in(&self, folder: &Path) -> Fallible<()> {
        let paths = Paths {
            complete: folder.join(&self.file.name),
            partial: folder.join(format!("{}.part", self.file.name)),
        };
        let mut has_old_bytes = paths.clone().prepare().await?;
        let mut retries = 0;

        loop {
            match self.transfer(&paths.partial).await {
                Ok(()) => {
                    if paths.clone().keep_if_valid(self.file).await? {
                        return Ok(());
                    }
                    // The fault may have been in the bytes from before, so those get one fresh try.
                    if !has_old_bytes {
                        return Err("its checksum is wrong, so the file was deleted".into());
                    }
                    has_old_bytes = false;
                }
                Err(TransferError::Transient(reason)) if retries < self.max_retries => {
                    self.back_off(retries, &reason).await;
                }
                Err(TransferError::Transient(reason) | TransferError::Permanent(reason)) => {
                    let message = format!(
                        "{reason}; the partial download is kept, and the next attempt resumes it"
                    );
                    return Err(message.into());
                }
            }
            retries += 1;
        }
    }

    async fn back_off(&self, retries: u32, reason: &str) {
        let wait = FIRST_BACKOFF * (1 << retries.min(MAX_BACKOFF_DOUBLINGS));
        (self.observer)(Progress::Retrying {
            model: self.repository,
            wait,
            reason,
        });
        tokio::time::sleep(wait).await;
    }

    /// Appends to the partial file until it has the full size.
    async fn transfer(&self, path: &Path) -> Result<(), TransferError> {
        let size = self.file.size;
        let mut partial = PartialFile::open(path.to_owned()).await?;
        if partial.length >= size {
            return Ok(());
        }

        let mut response = self.request_from(partial.length).await?;
        // A server that ignores the range sends the whole file.
        if response.status() != StatusCode::PARTIAL_CONTENT {
            partial.clear().await?;
        }

        while partial.length < size {
            let Some(chunk) = response.chunk().await.map_err(connection_failed)? else {
                let reason = format!(
                    "the download ended after {} of {size} bytes",
                    partial.length
                );
                return Err(TransferError::Transient(reason));
            };
            partial.append(chunk).await?;

            (self.observer)(Progress::Downloading {
                model: self.repository,
                done: self.earlier_bytes + partial.length,
                total: self.total_bytes,
            });
        }
        Ok(partial.sync().await?)
    }

    async fn request_from(&self, offset: u64) -> Result<Response, TransferError> {
        let path = format!(
            "{}/resolve/{}/{}",
            self.repository, self.commit, self.file.name
        );
        let mut request = self.client.get(&path);
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }

        let response = http::send(request).await.map_err(connection_failed)?;
        let status = response.status();
        if status.is_success() {
            Ok(response)
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Err(TransferError::Transient(describe_status(status)))
        } else {
            Err(TransferError::Permanent(describe_status(status)))
        }
    }
}

fn connection_failed(error: reqwest::Error) -> TransferError {
    TransferError::Transient(describe_connection_error(error))
}

/// The two names that a file has in turn.
#[derive(Clone)]
struct Paths {
    partial: PathBuf,
    complete: PathBuf,
}

impl Paths {
    /// Returns whether an earlier download has left bytes to resume from.
    async fn prepare(self) -> io::Result<bool> {
        blocking(move || {
            // A complete file may be left from an unfinished download of an earlier commit, so it
            // is checked again.
            if self.complete.exists() {
                fs::rename(&self.complete, &self.partial)?;
            }
            Ok(self.partial.exists())
        })
        .await
    }

    /// Gives the partial file its own name if its checksum is right, and else deletes it. Returns
    /// whether the file was kept.
    async fn keep_if_valid(self, file: &RemoteFile) -> io::Result<bool> {
        let checksum = file.checksum.clone();
        let size = file.size;

        blocking(move || {
            let is_valid = has_checksum(&self.partial, &checksum, size)?;
            if is_valid {
                fs::rename(&self.partial, &self.complete)?;
            } else {
                fs::remove_file(&self.partial)?;
            }
            Ok(is_valid)
        })
        .await
    }
}

/// A file that is open for appending. Each operation runs on a blocking thread.
struct PartialFile {
    file: Arc<File>,
    length: u64,
}

impl PartialFile {
    async fn open(path: PathBuf) -> io::Result<Self> {
        blocking(move || {
            let file = File::options().create(true).append(true).open(path)?;
            let length = file.metadata()?.len();
            Ok(Self {
                file: Arc::new(file),
                length,
            })
        })
        .await
    }

    async fn clear(&mut self) -> io::Result<()> {
        let file = Arc::clone(&self.file);
        blocking(move || file.set_len(0)).await?;
        self.length = 0;
        Ok(())
    }

    async fn append(&mut self, bytes: impl AsRef<[u8]> + Send + 'static) -> io::Result<()> {
        let added = bytes.as_ref().len() as u64;
        let mut file = Arc::clone(&self.file);
        blocking(move || file.write_all(bytes.as_ref())).await?;
        self.length += added;
        Ok(())
    }

    async fn sync(self) -> io::Result<()> {
        blocking(move || self.file.sync_all()).await
    }
}

fn has_checksum(path: &Path, checksum: &Checksum, size: u64) -> io::Result<bool> {
    let reader = BufReader::with_capacity(HASH_BUFFER_BYTES, File::open(path)?);
    match checksum {
        Checksum::Sha256(expected) => Ok(hash(Sha256::new(), reader)? == *expected),
        Checksum::GitBlob(expected) => {
            let hasher = Sha1::new_with_prefix(format!("blob {size}\0"));
            Ok(hash(hasher, reader)? == *expected)
        }
    }
}

fn hash(mut hasher: impl Digest, mut reader: impl BufRead) -> io::Result<String> {
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}
