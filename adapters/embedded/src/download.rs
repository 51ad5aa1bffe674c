//! Downloading one file so that an interruption loses nothing, and a wrong byte is never used.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use reqwest::header::RANGE;
use reqwest::{RequestBuilder, StatusCode};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::Fallible;
use crate::hub::{accepted, unreachable};

pub(crate) struct RemoteFile {
    pub name: String,
    pub size: u64,
    pub checksum: Checksum,
}

/// The hub gives a SHA-256 for large files, and only git's object id for small ones.
#[derive(Clone)]
pub(crate) enum Checksum {
    Sha256(String),
    GitBlob(String),
}

enum Break {
    /// Another try may get further.
    Passing(String),
    Final(String),
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Final(error.to_string())
    }
}

pub(crate) async fn fetch(
    file: &RemoteFile,
    folder: &Path,
    most_retries: u32,
    request: &(impl Fn() -> RequestBuilder + Sync),
    progress: &(impl Fn(u64) + Sync),
    retrying: &(impl Fn(Duration, &str) + Sync),
) -> Fallible<()> {
    let (whole, part) = (
        folder.join(&file.name),
        folder.join(format!("{}.part", file.name)),
    );
    // It may be left from an unfinished download of an earlier commit.
    if whole.exists() {
        fs::rename(&whole, &part)?;
    }
    let mut resumed = part.exists();
    for retries in 0.. {
        match receive(file, &part, request(), progress).await {
            Ok(()) if matches(&part, file).await? => break,
            Ok(()) => {
                fs::remove_file(&part)?;
                // The fault may have been in the bytes from before, so those get one fresh try.
                if !std::mem::take(&mut resumed) {
                    return Err("its checksum is wrong, so it was thrown away".into());
                }
            }
            Err(Break::Passing(why)) if retries < most_retries => {
                let wait = Duration::from_millis(500 << retries.min(4));
                retrying(wait, &why);
                tokio::time::sleep(wait).await;
            }
            Err(Break::Passing(why) | Break::Final(why)) => {
                return Err(format!("{why}; what has arrived is kept for the next try").into());
            }
        }
    }
    Ok(fs::rename(part, whole)?)
}

/// Adds to `part` until it has the file's size.
async fn receive(
    file: &RemoteFile,
    part: &Path,
    mut request: RequestBuilder,
    progress: &impl Fn(u64),
) -> Result<(), Break> {
    let mut out = File::options().create(true).append(true).open(part)?;
    let mut done = out.metadata()?.len();
    if done >= file.size {
        return Ok(());
    }
    if done > 0 {
        request = request.header(RANGE, format!("bytes={done}-"));
    }
    let response = request
        .send()
        .await
        .map_err(|error| Break::Passing(unreachable(error)))?;
    let passing =
        response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS;
    let mut response = accepted(response).map_err(if passing {
        Break::Passing
    } else {
        Break::Final
    })?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        out.set_len(0)?;
        done = 0;
    }
    while done < file.size {
        let chunk = response
            .chunk()
            .await
            .map_err(|error| Break::Passing(unreachable(error)))?;
        let chunk = chunk.ok_or_else(|| {
            Break::Passing(format!(
                "the download ended after {done} of {} bytes",
                file.size
            ))
        })?;
        out.write_all(&chunk)?;
        done += chunk.len() as u64;
        progress(done);
    }
    Ok(out.sync_all()?)
}

async fn matches(path: &Path, file: &RemoteFile) -> Fallible<bool> {
    let (reader, checksum, size) = (
        BufReader::with_capacity(1 << 20, File::open(path)?),
        file.checksum.clone(),
        file.size,
    );
    let check = move || match checksum {
        Checksum::Sha256(expected) => hash(Sha256::new(), reader).map(|actual| actual == expected),
        Checksum::GitBlob(expected) => {
            hash(Sha1::new_with_prefix(format!("blob {size}\0")), reader)
                .map(|actual| actual == expected)
        }
    };
    Ok(tokio::task::spawn_blocking(check).await??)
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
