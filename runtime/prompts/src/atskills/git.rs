//! One commit of a repository, through the user's own `git`: first its list of files, and then only
//! those wanted.
//!
//! Nothing is checked out, so no filter, hook or change of line ends has a say in the bytes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tempfile::{TempDir, tempfile};
use wait_timeout::ChildExt;

use super::address::is_plain;

const TO_ASK: Duration = Duration::from_secs(30);
const TO_FETCH: Duration = Duration::from_secs(300);
const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;

/// Errors are git's own words.
pub(super) struct Repository {
    scratch: TempDir,
    url: String,
}

/// A regular file. Links and submodules are never among them.
pub(super) struct Blob {
    /// Within the folder that was asked for.
    pub path: String,
    pub id: String,
    pub is_executable: bool,
}

impl Repository {
    pub(super) fn new(url: String) -> Result<Self, String> {
        Ok(Self {
            scratch: TempDir::new().map_err(|error| error.to_string())?,
            url,
        })
    }

    /// The commit of its default branch.
    pub(super) fn head(&self) -> Result<String, String> {
        let listed = self.git(&["ls-remote", &self.url, "HEAD"], "", TO_ASK)?;
        let listed = io::read_to_string(listed).map_err(|error| error.to_string())?;
        let head = listed
            .lines()
            .find_map(|line| line.strip_suffix("\tHEAD"))
            .filter(|id| is_commit(id));
        head.map(str::to_owned)
            .ok_or_else(|| "the repository has no commits".to_owned())
    }

    pub(super) fn files(&self, commit: &str, folder: &str) -> Result<Vec<Blob>, String> {
        self.git(
            &["init", "--quiet", "--bare", "--template=", "."],
            "",
            TO_ASK,
        )?;
        self.git(&["config", "remote.origin.url", &self.url], "", TO_ASK)?;
        self.fetch(&["--depth=1", commit], "")?;
        let (prefix, mut listed) = (
            if folder.is_empty() {
                String::new()
            } else {
                format!("{folder}/")
            },
            Vec::new(),
        );
        let mut tree = self.git(
            &[
                "ls-tree",
                "-r",
                "-z",
                commit,
                "--",
                if folder.is_empty() { "." } else { &prefix },
            ],
            "",
            TO_ASK,
        )?;
        tree.read_to_end(&mut listed)
            .map_err(|error| error.to_string())?;
        let blob = |entry: &[u8]| {
            let (about, path) = str::from_utf8(entry).ok()?.split_once('\t')?;
            let ((mode, id), path) = (about.split_once(" blob ")?, path.strip_prefix(&prefix)?);
            let is_wanted =
                mode.starts_with("100") && path.split('/').all(is_plain) && !is_stamp(path);
            is_wanted.then(|| Blob {
                path: path.to_owned(),
                id: id.to_owned(),
                is_executable: mode == "100755",
            })
        };
        Ok(listed.split(|&byte| byte == 0).filter_map(blob).collect())
    }

    pub(super) fn download(&self, blobs: &[Blob], into: &Path) -> Result<(), String> {
        if blobs.len() > MOST_FILES {
            return Err(format!(
                "it has {} files, of at most {MOST_FILES}",
                blobs.len()
            ));
        }
        let ids: String = blobs.iter().map(|blob| format!("{}\n", blob.id)).collect();
        self.fetch(&["--stdin"], &ids)?;
        let sizes = io::read_to_string(self.git(
            &["cat-file", "--batch-check=%(objectsize)"],
            &ids,
            TO_FETCH,
        )?);
        let sizes: Result<Vec<u64>, _> =
            sizes.unwrap_or_default().lines().map(str::parse).collect();
        let sizes = sizes
            .ok()
            .filter(|sizes| sizes.len() == blobs.len())
            .ok_or("some of its files did not arrive")?;
        if sizes.iter().sum::<u64>() > MOST_BYTES {
            return Err(format!("it is larger than {} MiB", MOST_BYTES >> 20));
        }
        let mut contents = BufReader::new(self.git(&["cat-file", "--batch"], &ids, TO_FETCH)?);
        let mut write = |blob: &Blob, size: u64| -> io::Result<()> {
            let path = into.join(&blob.path);
            path.parent().map(fs::create_dir_all).transpose()?;
            contents.skip_until(b'\n')?;
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(
                &mut options,
                if blob.is_executable { 0o777 } else { 0o666 },
            );
            io::copy(
                &mut contents.by_ref().take(size),
                &mut options.write(true).create_new(true).open(path)?,
            )?;
            contents.skip_until(b'\n').map(drop)
        };
        blobs.iter().zip(sizes).try_for_each(|(blob, size)| {
            write(blob, size).map_err(|error| format!("`{}`: {error}", blob.path))
        })
    }

    fn fetch(&self, what: &[&str], input: &str) -> Result<File, String> {
        let fetch = [
            "-c",
            "fetch.negotiationAlgorithm=noop",
            "-c",
            "maintenance.auto=false",
            "fetch",
            "--quiet",
            "--no-tags",
        ];
        self.git(
            &[&fetch[..], &["--filter=blob:none", "origin"], what].concat(),
            input,
            TO_FETCH,
        )
    }

    /// Its streams are files, so that it can never block on one while we wait.
    fn git(&self, arguments: &[&str], input: &str, patience: Duration) -> Result<File, String> {
        let run = || -> io::Result<Result<File, String>> {
            let (mut given, mut output, mut complaints) = (tempfile()?, tempfile()?, tempfile()?);
            given
                .write_all(input.as_bytes())
                .and_then(|()| given.rewind())?;
            let mut command = Command::new("git");
            command
                .args(arguments)
                .current_dir(&self.scratch)
                .env("GIT_DIR", self.scratch.path());
            for of_another_repository in [
                "GIT_WORK_TREE",
                "GIT_INDEX_FILE",
                "GIT_OBJECT_DIRECTORY",
                "GIT_COMMON_DIR",
            ] {
                command.env_remove(of_another_repository);
            }
            command.envs([
                ("GIT_LITERAL_PATHSPECS", "1"),
                ("GIT_TERMINAL_PROMPT", "0"),
                ("GIT_ASKPASS", ""),
                ("GCM_INTERACTIVE", "never"),
            ]);
            command.envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
            let mut child = command
                .stdin(given)
                .stdout(output.try_clone()?)
                .stderr(complaints.try_clone()?)
                .spawn()?;
            let Some(status) = child.wait_timeout(patience)? else {
                child.kill().and_then(|()| child.wait())?;
                return Ok(Err(format!("git did not end within {patience:?}")));
            };
            output.rewind().and_then(|()| complaints.rewind())?;
            Ok(if status.success() {
                Ok(output)
            } else {
                Err(complaint(
                    &io::read_to_string(complaints).unwrap_or_default(),
                ))
            })
        };
        run().map_err(|error| format!("git cannot be run: {error}"))?
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn is_stamp(path: &str) -> bool {
    path.rsplit('/').next() == Some(".source")
}

/// Its first error, less any credentials that a rewritten URL has.
fn complaint(said: &str) -> String {
    let line = said
        .lines()
        .find(|line| line.starts_with("fatal:") || line.starts_with("error:"))
        .unwrap_or(said.trim());
    let word = |word: &str| match word.split_once("://").zip(word.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://{host}"),
        None => word.to_owned(),
    };
    let line = line
        .split_whitespace()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ");
    let hint = if line.contains("could not read Username") {
        "; the repository is private, or does not exist"
    } else {
        ""
    };
    format!("git says: {line}{hint}")
}
