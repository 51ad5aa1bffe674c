//! Getting a repository's model files from Hugging Face into a cache, once.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::ACCEPT_ENCODING;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stipule_engine::{Observer, Progress};

use crate::Fallible;
use crate::download::{self, Checksum, RemoteFile};
use crate::llama::{Config, is_weights};

const DEFAULT_REPOSITORY: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// The default is pinned here, so that every user gets the same bytes whatever the hub later says.
const DEFAULT_COMMIT: &str = "a10cc1512eabd3dde888204e902eca88bddb4951";
const DEFAULT_FILES: &[(&str, u64, &str)] = &[
    (
        "config.json",
        846,
        "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee",
    ),
    (
        "tokenizer_config.json",
        3_764,
        "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
    ),
    (
        "tokenizer.json",
        2_104_556,
        "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    ),
    (
        "model.safetensors",
        723_674_912,
        "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
    ),
];
const CONFIG: &str = "config.json";
const SMALL_FILES: &[&str] = &[
    CONFIG,
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
];
/// Written last, and holds the commit: a folder that has it is whole.
const DONE: &str = "commit";

pub struct Hub {
    pub endpoint: String,
    pub token: Option<SecretString>,
    pub cache: PathBuf,
    /// Whether the hub must not be contacted.
    pub is_offline: bool,
    /// The cache of Hugging Face's own tools. It is only read, and only when offline.
    pub shared_cache: Option<PathBuf>,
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
    /// Gives `repository@commit`, and the folder that holds its files. A whole folder needs no
    /// network.
    pub(crate) async fn fetch(&self, name: &str) -> Fallible<(String, PathBuf)> {
        let (repository, revision, folder) = self.locate(name)?;
        if !folder.join(DONE).exists() {
            if self.is_offline {
                return self.snapshot(repository, revision);
            }

            let _turn = self
                .take_turn(&folder)
                .await
                .map_err(|error| format!("cannot write to `{}`: {error}", folder.display()))?;
            if !folder.join(DONE).exists() {
                self.download(repository, revision, &folder).await?;
            }
        }
        Ok((
            format!("{repository}@{}", fs::read_to_string(folder.join(DONE))?),
            folder,
        ))
    }

    /// Says whether the model is on this machine. It is an error if it is not, and cannot be
    /// downloaded.
    pub(crate) fn has(&self, name: &str) -> Fallible<bool> {
        let (repository, revision, folder) = self.locate(name)?;
        if folder.join(DONE).exists() {
            return Ok(true);
        }
        if self.is_offline {
            self.snapshot(repository, revision)?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Finds the copy that `hf download` has made.
    fn snapshot(&self, repository: &str, revision: &str) -> Fallible<(String, PathBuf)> {
        if let Some(cache) = &self.shared_cache {
            let kept = cache.join(format!("models--{}", repository.replace('/', "--")));
            let named = fs::read_to_string(kept.join("refs").join(revision));
            let commit = named.as_deref().map_or(revision, str::trim);

            let folder = kept.join("snapshots").join(commit);
            if is_plain(commit) && folder.join(CONFIG).is_file() {
                return Ok((format!("{repository}@{commit}"), folder));
            }
        }
        Err("it is not on this machine, and `HF_HUB_OFFLINE` is set; unset that for one run".into())
    }

    /// A name's repository and revision, and their folder in the cache.
    fn locate<'n>(&self, name: &'n str) -> Fallible<(&'n str, &'n str, PathBuf)> {
        let unpinned = if name == DEFAULT_REPOSITORY {
            DEFAULT_COMMIT
        } else {
            "main"
        };
        let (repository, revision) = name.split_once('@').unwrap_or((name, unpinned));
        if repository.matches('/').count() != 1
            || !repository.split('/').chain([revision]).all(is_plain)
        {
            return Err(
                "that is neither a folder nor a repository such as `owner/name` or `owner/name@revision`".into()
            );
        }
        Ok((
            repository,
            revision,
            self.cache.join("models").join(repository).join(revision),
        ))
    }

    async fn take_turn(&self, folder: &Path) -> std::io::Result<File> {
        fs::create_dir_all(folder)?;
        let lock = File::create(folder.join("lock"))?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {
                    (self.observer)(Progress::WaitingFor("another download of the model"))
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn download(&self, repository: &str, revision: &str, folder: &Path) -> Fallible<()> {
        // Sizes, ranges and checksums are those of the files' own bytes, so nothing may be decoded
        // on the way.
        let client = Client::builder()
            .no_gzip()
            .no_brotli()
            .no_deflate()
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(120))
            .build()?;
        let (commit, files) = self.list(&client, repository, revision).await?;

        let total = files.iter().map(|file| file.size).sum();
        let mut before = 0;
        for file in &files {
            let request = || {
                self.get(
                    &client,
                    &format!("{repository}/resolve/{commit}/{}", file.name),
                )
            };
            let progress = |done| {
                (self.observer)(Progress::Downloading {
                    model: repository,
                    done: before + done,
                    total,
                })
            };
            let retrying = |wait, reason: &str| {
                (self.observer)(Progress::Retrying {
                    model: repository,
                    wait,
                    reason,
                })
            };
            download::fetch(file, folder, self.retries, &request, &progress, &retrying)
                .await
                .map_err(|why| format!("`{}`: {why}", file.name))?;
            before += file.size;

            // It comes first, so that a model that cannot run here is refused before its weights
            // are fetched.
            if file.name == CONFIG {
                Config::read(folder)?;
            }
        }

        fs::write(folder.join("commit.part"), commit)?;
        Ok(fs::rename(folder.join("commit.part"), folder.join(DONE))?)
    }

    /// Returns the revision's commit, and the files to download in order.
    async fn list(
        &self,
        client: &Client,
        repository: &str,
        revision: &str,
    ) -> Fallible<(String, Vec<RemoteFile>)> {
        if repository == DEFAULT_REPOSITORY && revision == DEFAULT_COMMIT {
            let mut files = Vec::new();
            for &(name, size, sha) in DEFAULT_FILES {
                files.push(RemoteFile {
                    name: name.into(),
                    size,
                    checksum: Checksum::Sha256(sha.into()),
                });
            }
            return Ok((DEFAULT_COMMIT.to_owned(), files));
        }

        let Revision { sha } = read_json(self.get(
            client,
            &format!("api/models/{repository}/revision/{revision}"),
        ))
        .await?;
        let tree =
            read_json(self.get(client, &format!("api/models/{repository}/tree/{sha}"))).await?;
        Ok((sha, model_files(tree)?))
    }

    fn get(&self, client: &Client, path: &str) -> RequestBuilder {
        let address = format!("{}/{path}", self.endpoint.trim_end_matches('/'));
        let request = client.get(address).header(ACCEPT_ENCODING, "identity");
        match &self.token {
            Some(token) => request.bearer_auth(token.expose_secret()),
            None => request,
        }
    }
}

/// Safe as one part of a path or an address.
fn is_plain(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('.')
        && part
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn model_files(tree: Vec<TreeEntry>) -> Fallible<Vec<RemoteFile>> {
    let mut files = Vec::new();
    for TreeEntry {
        path,
        size,
        oid,
        lfs,
    } in tree
    {
        if is_plain(&path) && (SMALL_FILES.contains(&path.as_str()) || is_weights(&path)) {
            let checksum = lfs.map_or(Checksum::GitBlob(oid), |large| Checksum::Sha256(large.oid));
            files.push(RemoteFile {
                name: path,
                size,
                checksum,
            });
        }
    }

    if !files.iter().any(|file| is_weights(&file.name)) {
        return Err("the repository has no `model.safetensors`".into());
    }
    if !files.iter().any(|file| file.name == CONFIG) {
        return Err(format!("the repository has no `{CONFIG}`").into());
    }

    files.sort_by_key(|file| (file.name != CONFIG, is_weights(&file.name)));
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
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            Err(format!(
                "the hub answered {status}; check the name, and set HF_TOKEN if the repository is private or gated"
            ))
        }
        status => Err(format!("the hub answered {status}")),
    }
}

pub(crate) fn unreachable(error: reqwest::Error) -> String {
    let host = error
        .url()
        .and_then(|url| url.host_str())
        .unwrap_or("the hub")
        .to_owned();
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&error| {
        error.source()
    });
    format!(
        "the connection to {host} failed: {}",
        causes.last().unwrap_or(&error)
    )
}

#[cfg(test)]
mod tests;
