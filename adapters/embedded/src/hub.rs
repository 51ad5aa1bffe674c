//! Getting a repository's model files from Hugging Face into a cache, once.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stipule_engine::{Observer, Progress};

use crate::Fallible;
use crate::download::{self, Checksum, RemoteFile};

const DEFAULT_REPOSITORY: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// The default is pinned here, so that every user gets the same bytes whatever the hub later says.
const DEFAULT_COMMIT: &str = "a10cc1512eabd3dde888204e902eca88bddb4951";
const DEFAULT_FILES: &[(&str, u64, &str)] = &[
    ("config.json", 846, "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee"),
    ("tokenizer_config.json", 3_764, "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"),
    ("tokenizer.json", 2_104_556, "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c"),
    ("model.safetensors", 723_674_912, "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e"),
];
const SMALL_FILES: &[&str] = &["config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"];
/// Written last, and holds the commit: a folder that has it is whole.
const DONE: &str = "commit";

pub struct Hub {
    pub endpoint: String,
    pub token: Option<SecretString>,
    pub cache: PathBuf,
    pub retries: u32,
    pub observer: Observer,
}

/// Models are shared by all of a user's projects.
pub fn default_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("stipule"))
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    path: String,
    size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Hub {
    /// Gives `repository@commit`, and the folder that holds its files. A whole folder needs no network.
    pub(crate) async fn fetch(&self, name: &str) -> Fallible<(String, PathBuf)> {
        let (repository, revision, folder) = self.locate(name)?;
        if !folder.join(DONE).exists() {
            let _turn = self
                .take_turn(&folder)
                .await
                .map_err(|error| format!("cannot write to `{}`: {error}", folder.display()))?;
            if !folder.join(DONE).exists() {
                self.download(repository, revision, &folder).await?;
            }
        }
        Ok((format!("{repository}@{}", fs::read_to_string(folder.join(DONE))?), folder))
    }

    pub(crate) fn has(&self, name: &str) -> Fallible<bool> {
        Ok(self.locate(name)?.2.join(DONE).exists())
    }

    /// A name's repository and revision, and their folder in the cache.
    fn locate<'n>(&self, name: &'n str) -> Fallible<(&'n str, &'n str, PathBuf)> {
        let unpinned = if name == DEFAULT_REPOSITORY { DEFAULT_COMMIT } else { "main" };
        let (repository, revision) = name.split_once('@').unwrap_or((name, unpinned));
        if repository.matches('/').count() != 1 || !repository.split('/').chain([revision]).all(is_plain) {
            return Err(
                "that is neither a folder nor a repository such as `owner/name` or `owner/name@revision`".into()
            );
        }
        Ok((repository, revision, self.cache.join("models").join(repository).join(revision)))
    }

    async fn take_turn(&self, folder: &Path) -> std::io::Result<File> {
        fs::create_dir_all(folder)?;
        let lock = File::create(folder.join("lock"))?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => (self.observer)(Progress::WaitingFor("another download of the model")),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn download(&self, repository: &str, revision: &str, folder: &Path) -> Fallible<()> {
        let client = Client::builder()
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(120))
            .build()?;
        let get = |path: &str| {
            let request = client.get(format!("{}/{path}", self.endpoint.trim_end_matches('/')));
            self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose_secret()))
        };
        let (commit, files) = if (repository, revision) == (DEFAULT_REPOSITORY, DEFAULT_COMMIT) {
            let file = |&(name, size, sha): &(&str, u64, &str)| RemoteFile {
                name: name.into(),
                size,
                checksum: Checksum::Sha256(sha.into()),
            };
            (DEFAULT_COMMIT.to_owned(), DEFAULT_FILES.iter().map(file).collect())
        } else {
            let Revision { sha } = read_json(get(&format!("api/models/{repository}/revision/{revision}"))).await?;
            let files = model_files(read_json(get(&format!("api/models/{repository}/tree/{sha}"))).await?)?;
            (sha, files)
        };
        let (mut before, total) = (0, files.iter().map(|file| file.size).sum());
        for file in &files {
            let request = || get(&format!("{repository}/resolve/{commit}/{}", file.name));
            let progress =
                |done| (self.observer)(Progress::Downloading { model: repository, done: before + done, total });
            let retrying = |wait, reason: &str| (self.observer)(Progress::Retrying { model: repository, wait, reason });
            download::fetch(file, folder, self.retries, &request, &progress, &retrying)
                .await
                .map_err(|why| format!("`{}`: {why}", file.name))?;
            before += file.size;
        }
        fs::write(folder.join("commit.part"), commit)?;
        Ok(fs::rename(folder.join("commit.part"), folder.join(DONE))?)
    }
}

/// Safe as one part of a path or an address.
fn is_plain(part: &str) -> bool {
    !part.is_empty() && !part.starts_with('.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn model_files(tree: Vec<TreeEntry>) -> Fallible<Vec<RemoteFile>> {
    let needed = |entry: &TreeEntry| {
        is_plain(&entry.path) && (SMALL_FILES.contains(&entry.path.as_str()) || crate::llama::is_weights(&entry.path))
    };
    let file = |TreeEntry { path, size, oid, lfs }| RemoteFile {
        name: path,
        size,
        checksum: lfs.map_or(Checksum::GitBlob(oid), |large| Checksum::Sha256(large.oid)),
    };
    let files: Vec<_> = tree.into_iter().filter(needed).map(file).collect();
    if !files.iter().any(|file| crate::llama::is_weights(&file.name)) {
        return Err("the repository has no `model.safetensors`".into());
    }
    Ok(files)
}

async fn read_json<T: DeserializeOwned>(request: RequestBuilder) -> Fallible<T> {
    let response = accepted(request.send().await.map_err(unreachable)?)?;
    serde_json::from_slice(&response.bytes().await?)
        .map_err(|error| format!("the hub's answer is not what its API promises: {error}").into())
}

pub(crate) fn accepted(response: Response) -> Result<Response, String> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => Err(format!(
            "the hub answered {status}; check the name, and set HF_TOKEN if the repository is private or gated"
        )),
        status => Err(format!("the hub answered {status}")),
    }
}

pub(crate) fn unreachable(error: reqwest::Error) -> String {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the hub").to_owned();
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    format!("the connection to {host} failed: {}", causes.last().unwrap_or(&error))
}

#[cfg(test)]
mod tests;
