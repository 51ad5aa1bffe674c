//! Fetches one commit of a repository through the user's own `git`: first its list of files, and
//! then only the files that are wanted.
//!
//! Nothing is checked out, so no filter, hook or conversion of line ends can change the bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tempfile::{TempDir, tempfile};
use wait_timeout::ChildExt;

use super::SOURCE_FILE;
use super::address::is_safe_segment;
use super::atomic::create_parent;

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_FILES: usize = 20_000;
const MAX_MEBIBYTES: u64 = 256;
const MAX_BYTES: u64 = MAX_MEBIBYTES * 1024 * 1024;
const SHORT_COMMIT_LENGTH: usize = 12;
/// Git accepts no shorter abbreviation of a commit.
const MIN_COMMIT_LENGTH: usize = 4;
const WITHOUT_FILES: &str = "--filter=blob:none";
const COMMITS_ONLY: &str = "--filter=tree:0";

/// If these are inherited, they point git at another repository.
const REPOSITORY_VARIABLES: [&str; 4] = [
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
];
/// These keep git and ssh from asking for credentials.
const NON_INTERACTIVE_VARIABLES: [(&str, &str); 5] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

/// A remote repository, with a temporary bare one to fetch into. Errors are messages for people,
/// mostly in git's own words.
pub(super) struct Repository {
    git_dir: TempDir,
    url: String,
}

/// The refs that a remote repository offers.
#[derive(Default)]
pub(super) struct Refs {
    /// The commit of each ref, by its full name. An annotated tag has the commit that it points to.
    pub commits: BTreeMap<String, String>,
    /// The short name of the branch that `HEAD` points to.
    pub default_branch: Option<String>,
}

/// A regular file of a commit. Links and submodules are never listed.
pub(super) struct Blob {
    /// The path within the folder that was asked for.
    pub path: String,
    /// The id that git gives the file's content.
    pub id: String,
    is_executable: bool,
}

/// The reason why a git command gave no output.
enum RunError {
    Io(io::Error),
    TimedOut,
    Failed { stderr: String },
}

impl From<io::Error> for RunError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Repository {
    /// Prepares to fetch from `url`, without contacting it yet.
    pub(super) fn new(url: String) -> Result<Self, String> {
        let git_dir = TempDir::new().map_err(|error| error.to_string())?;
        Ok(Self { git_dir, url })
    }

    /// Asks for the repository's refs.
    pub(super) fn refs(&self) -> Result<Refs, String> {
        let mut listing = Vec::new();
        self.query(&["ls-remote", "--symref", &self.url])?
            .read_to_end(&mut listing)
            .map_err(|error| error.to_string())?;

        let mut refs = Refs::default();
        for line in String::from_utf8_lossy(&listing).lines() {
            let Some((target, name)) = line.split_once('\t') else {
                continue;
            };
            if is_commit(target) {
                // An annotated tag is followed by a line `TAG^{}` with its commit.
                let name = name.trim_end_matches("^{}");
                refs.commits.insert(name.to_owned(), target.to_owned());
            } else if name == "HEAD" {
                refs.default_branch = target.strip_prefix("ref: refs/heads/").map(str::to_owned);
            }
        }
        Ok(refs)
    }

    /// Returns the full id of the commit that a hexadecimal id names, if it names exactly one.
    pub(super) fn expand_commit(&self, id: &str) -> Result<Option<String>, String> {
        // Commits that are fetched without their trees would get in the way of `list_files`.
        let history = Self::new(self.url.clone())?;
        history.initialize()?;

        if is_commit(id) {
            history.fetch(COMMITS_ONLY, &["--depth=1", id], "")?;
        } else {
            // A server takes only full ids, so an abbreviation is looked up in the whole history.
            let refspecs = ["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"];
            history.fetch(COMMITS_ONLY, &refspecs, "")?;
        }

        let arguments = ["cat-file", "--batch-check=%(objectname)"];
        let output = history.run(&arguments, &format!("{id}^{{commit}}\n"), QUERY_TIMEOUT)?;
        let answer = io::read_to_string(output).map_err(|error| error.to_string())?;

        let commit = answer.trim();
        Ok(is_commit(commit).then(|| commit.to_owned()))
    }

    /// Lists the files under a folder of a commit. An empty `folder` is the repository's root.
    pub(super) fn list_files(&self, commit: &str, folder: &str) -> Result<Vec<Blob>, String> {
        self.initialize()?;
        self.fetch(WITHOUT_FILES, &["--depth=1", commit], "")?;

        let prefix = match folder {
            "" => String::new(),
            folder => format!("{folder}/"),
        };
        let pathspec = if prefix.is_empty() { "." } else { &prefix };

        let mut listing = Vec::new();
        self.query(&["ls-tree", "-r", "-z", commit, "--", pathspec])?
            .read_to_end(&mut listing)
            .map_err(|error| error.to_string())?;

        let entries = listing.split(|&byte| byte == 0);
        Ok(entries
            .filter_map(|entry| parse_tree_entry(entry, &prefix))
            .collect())
    }

    /// Downloads files that [`Self::list_files`] has listed, and writes them under `destination`.
    pub(super) fn download(&self, blobs: &[Blob], destination: &Path) -> Result<(), String> {
        let count = blobs.len();
        if count > MAX_FILES {
            return Err(format!(
                "it has {count} files, but the limit is {MAX_FILES}"
            ));
        }

        let ids: String = blobs.iter().map(|blob| format!("{}\n", blob.id)).collect();
        self.fetch(WITHOUT_FILES, &["--stdin"], &ids)?;

        let sizes = self.blob_sizes(&ids, count)?;
        if sizes.iter().sum::<u64>() > MAX_BYTES {
            return Err(format!("it is larger than {MAX_MEBIBYTES} MiB"));
        }

        let mut contents =
            BufReader::new(self.run(&["cat-file", "--batch"], &ids, FETCH_TIMEOUT)?);
        for (blob, size) in blobs.iter().zip(sizes) {
            write_blob(&mut contents, blob, size, destination)
                .map_err(|error| format!("`{}`: {error}", blob.path))?;
        }
        Ok(())
    }

    /// Returns the size of each of the `count` blobs in `ids`.
    fn blob_sizes(&self, ids: &str, count: usize) -> Result<Vec<u64>, String> {
        let arguments = ["cat-file", "--batch-check=%(objectsize)"];
        let output = self.run(&arguments, ids, FETCH_TIMEOUT)?;
        let output = io::read_to_string(output).unwrap_or_default();

        let sizes: Result<Vec<u64>, _> = output.lines().map(str::parse).collect();
        match sizes {
            Ok(sizes) if sizes.len() == count => Ok(sizes),
            _ => Err("some of its files did not arrive".to_owned()),
        }
    }

    fn initialize(&self) -> Result<(), String> {
        self.query(&["init", "--quiet", "--bare", "--template=", "."])?;
        self.query(&["config", "remote.origin.url", &self.url])?;
        Ok(())
    }

    /// Fetches objects. Those that `filter` leaves out only arrive if their ids are asked for.
    fn fetch(&self, filter: &str, wanted: &[&str], input: &str) -> Result<(), String> {
        let mut arguments = vec![
            "-c",
            "fetch.negotiationAlgorithm=noop",
            "-c",
            "maintenance.auto=false",
            "fetch",
            "--quiet",
            "--no-tags",
            filter,
            "origin",
        ];
        arguments.extend(wanted);

        self.run(&arguments, input, FETCH_TIMEOUT)?;
        Ok(())
    }

    /// Runs a quick git command that takes no input, and returns its output.
    fn query(&self, arguments: &[&str]) -> Result<File, String> {
        self.run(arguments, "", QUERY_TIMEOUT)
    }

    /// Runs a git command, and returns its output.
    fn run(&self, arguments: &[&str], input: &str, timeout: Duration) -> Result<File, String> {
        let mut command = Command::new("git");
        command
            .args(arguments)
            .current_dir(&self.git_dir)
            .env("GIT_DIR", self.git_dir.path())
            .env("GIT_LITERAL_PATHSPECS", "1")
            .envs(NON_INTERACTIVE_VARIABLES);
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }

        run_to_file(command, input, timeout).map_err(|error| match error {
            RunError::Io(error) => format!("git cannot be run: {error}"),
            RunError::TimedOut => format!("git did not end within {timeout:?}"),
            RunError::Failed { stderr } => summarize_stderr(&stderr),
        })
    }
}

/// Runs a command whose streams are files, so that it can never block on one while we wait.
fn run_to_file(mut command: Command, input: &str, timeout: Duration) -> Result<File, RunError> {
    let mut stdin = tempfile()?;
    let mut stdout = tempfile()?;
    let mut stderr = tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;

    let mut child = command
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let Some(status) = child.wait_timeout(timeout)? else {
        child.kill()?;
        child.wait()?;
        return Err(RunError::TimedOut);
    };

    stdout.rewind()?;
    stderr.rewind()?;
    if !status.success() {
        let stderr = io::read_to_string(stderr).unwrap_or_default();
        return Err(RunError::Failed { stderr });
    }
    Ok(stdout)
}

/// Parses an entry of `git ls-tree`. Returns `None` for anything but a regular file that is safe to
/// write, and for a `.source` file, which only saving may create.
fn parse_tree_entry(entry: &[u8], prefix: &str) -> Option<Blob> {
    let (metadata, path) = str::from_utf8(entry).ok()?.split_once('\t')?;
    let (mode, id) = metadata.split_once(" blob ")?;
    let path = path.strip_prefix(prefix)?;

    let is_regular_file = mode.starts_with("100");
    let is_source_file = path.rsplit('/').next() == Some(SOURCE_FILE);
    if !is_regular_file || is_source_file || !path.split('/').all(is_safe_segment) {
        return None;
    }
    Some(Blob {
        path: path.to_owned(),
        id: id.to_owned(),
        is_executable: mode == "100755",
    })
}

/// Writes the next object of `git cat-file --batch`, which is a header line, the content and a
/// newline.
fn write_blob(
    contents: &mut impl BufRead,
    blob: &Blob,
    size: u64,
    destination: &Path,
) -> io::Result<()> {
    let path = destination.join(&blob.path);
    create_parent(&path)?;

    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    {
        use std::os::unix::fs::OpenOptionsExt;
        options.mode(if blob.is_executable { 0o777 } else { 0o666 });
    }
    let mut file = options.open(path)?;

    contents.skip_until(b'\n')?;
    io::copy(&mut contents.by_ref().take(size), &mut file)?;
    contents.skip_until(b'\n')?;
    Ok(())
}

/// Returns git's first error, without any credentials that a rewritten URL has.
fn summarize_stderr(stderr: &str) -> String {
    let first_error = stderr
        .lines()
        .find(|line| line.starts_with("fatal:") || line.starts_with("error:"))
        .unwrap_or(stderr);
    let words: Vec<_> = first_error
        .split_whitespace()
        .map(without_credentials)
        .collect();

    let mut message = format!("git says: {}", words.join(" "));
    if message.contains("could not read Username") {
        message += "; the repository is private, or does not exist";
    }
    message
}

fn without_credentials(word: &str) -> String {
    if let Some((scheme, _)) = word.split_once("://")
        && let Some((_, host_and_path)) = word.rsplit_once('@')
    {
        return format!("{scheme}://{host_and_path}");
    }
    word.to_owned()
}

/// Returns whether a text is a full SHA-1 or SHA-256 commit id.
pub(super) fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns whether a text could be a commit id, or the start of one.
pub(super) fn is_abbreviated_commit(text: &str) -> bool {
    text.len() >= MIN_COMMIT_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Abbreviates a full commit id for a message.
pub(super) fn short_commit(commit: &str) -> &str {
    &commit[..SHORT_COMMIT_LENGTH]
}
