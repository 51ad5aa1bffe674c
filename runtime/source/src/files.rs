//! Reads a project's files, and refuses those outside it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::yaml::{self, Node};
use crate::{Code, Diagnostic, FileTimes, Source, Span};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Why a file could not be read. The message is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The file does not exist.
    #[error("there is no such file")]
    Missing,
    /// The path leads out of the folders that may be read.
    #[error("it is outside the project")]
    Outside,
    /// The file has more than this many bytes.
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    /// The file is not valid text.
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    NotText {
        /// The line of the first invalid byte, counted from 1.
        line: usize,
    },
    /// The operating system reported another error.
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound {
            Self::Missing
        } else {
            Self::Io(error)
        }
    }
}

/// Wraps a reader so that it gives UTF-8 without a byte order mark. Such a mark selects the
/// encoding of the input.
pub fn decoded(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}

fn read_bytes(reader: impl Read, max_bytes: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough to show that the input is too large.
    let mut limited = decoded(reader).take(max_bytes + 1);
    let length = limited.read_to_end(&mut bytes)?;
    if length as u64 > max_bytes {
        return Err(FileError::TooLarge(max_bytes));
    }
    Ok(bytes)
}

/// Reads all of a reader as text. Fails if it has more than `max_bytes` once it is decoded.
pub fn read_text(reader: impl Read, max_bytes: u64) -> Result<String, FileError> {
    let bytes = read_bytes(reader, max_bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        FileError::NotText { line }
    })
}

/// Returns whether a path has one of `extensions`, in upper or lower case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let Some(actual) = path.extension() else {
        return false;
    };
    extensions
        .iter()
        .any(|wanted| actual.eq_ignore_ascii_case(wanted))
}

/// The files under a root folder. Paths are relative to the root.
///
/// A skill's text goes to a model provider, so neither `..` nor a link may lead out of the root.
#[derive(Clone, Debug)]
pub struct Files {
    root: PathBuf,
    /// The canonical paths of the folders that may be read.
    readable: Vec<PathBuf>,
    times: Option<Arc<FileTimes>>,
    opened: Option<Arc<OpenedFiles>>,
}

/// The paths of the files that have been opened.
#[derive(Debug, Default)]
pub struct OpenedFiles(Mutex<HashSet<String>>);

impl OpenedFiles {
    /// Returns whether the file at this path has been opened.
    pub fn contains(&self, path: &Path) -> bool {
        let paths = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        paths.contains(&Files::show(path))
    }

    /// Counts the file at this path as opened.
    pub fn insert(&self, path: &Path) {
        let mut paths = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        paths.insert(Files::show(path));
    }
}

impl Files {
    /// Gives access to the files under `root`, which must exist.
    pub fn new(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        Ok(Self {
            readable: vec![root.clone()],
            root,
            times: None,
            opened: None,
        })
    }

    /// Returns the canonical path of the root.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns a copy that records in `times` each path that it reads.
    pub fn with_times(&self, times: &Arc<FileTimes>) -> Self {
        Self {
            times: Some(Arc::clone(times)),
            ..self.clone()
        }
    }

    /// Returns a copy that adds each file that it opens to `opened`.
    pub fn with_opened(&self, opened: &Arc<OpenedFiles>) -> Self {
        Self {
            opened: Some(Arc::clone(opened)),
            ..self.clone()
        }
    }

    /// Returns a copy that may also read `folder`, which the project chose although it may lie
    /// outside the root.
    pub fn including(&self, folder: &Path) -> Self {
        let mut files = self.clone();
        if let Ok(canonical) = self.root.join(folder).canonicalize() {
            files.readable.push(canonical);
        }
        files
    }

    /// Returns the entries of a folder, sorted by name. A folder that cannot be listed has none.
    pub fn list(&self, folder: &Path) -> Vec<PathBuf> {
        // All kinds of files come and go in the root, so its time is not recorded.
        let absolute = if folder == Path::new("") {
            self.root.clone()
        } else {
            self.resolve_and_record(folder)
        };
        let Ok(entries) = absolute.read_dir() else {
            return Vec::new();
        };

        let mut paths: Vec<_> = entries
            .filter_map(Result::ok)
            .map(|entry| folder.join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    /// Returns the file in `folder` that has the earliest of `names`, in upper or lower case.
    pub fn find(&self, folder: &Path, names: &[impl AsRef<str>]) -> Option<PathBuf> {
        let entries = self.list(folder);
        names
            .iter()
            .find_map(|name| find_by_name(&entries, name.as_ref()))
            .cloned()
    }

    /// Reads a text file.
    pub fn read(&self, path: &Path) -> Result<Arc<Source>, FileError> {
        let file = self.open_confined(path)?;
        read_source(path, file)
    }

    /// Reads a file's bytes as they are. Fails if there are more than `max_bytes`.
    pub fn read_raw(&self, path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::new();
        let mut limited = self.open_confined(path)?.take(max_bytes + 1);
        if limited.read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(FileError::TooLarge(max_bytes));
        }
        Ok(bytes)
    }

    /// Reads a file whose lines each stand alone. Bytes that are not UTF-8 become U+FFFD.
    pub fn read_lossy(&self, path: &Path) -> Result<String, FileError> {
        let file = self.open_confined(path)?;
        let bytes = read_bytes(file, MAX_FILE_BYTES)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Reads a text file, and fails with a diagnostic. That points at `mention`, which is where
    /// another file names this one, or else at the file itself.
    pub fn open(&self, path: &Path, mention: Option<&Span>) -> Result<Arc<Source>, Diagnostic> {
        self.read(path)
            .map_err(|error| unreadable(path, mention, &error))
    }

    /// Reads a file that a folder walk has found, even if that folder is outside the root. If the
    /// file is a link, it may lead only into its own folder or into the root.
    pub fn open_found(&self, path: &Path) -> Result<Arc<Source>, Diagnostic> {
        let absolute = self.resolve_and_record(path);
        let is_regular_file = absolute
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file());
        if !is_regular_file {
            let folder = path.parent().unwrap_or(path);
            return self.including(folder).open(path, None);
        }

        let source = match File::open(absolute) {
            Ok(file) => read_source(path, file),
            Err(error) => Err(error.into()),
        };
        source.map_err(|error| unreadable(path, None, &error))
    }

    /// Reads and parses a YAML or JSON file. `mention` is as for [`Self::open`].
    pub fn document(&self, path: &Path, mention: Option<&Span>) -> Result<Node, Diagnostic> {
        yaml::parse(&self.open(path, mention)?)
    }

    /// Formats a path for users: with `/`, and without any `.` or `..` that can be left out.
    pub fn show(path: &Path) -> String {
        let mut normalized = PathBuf::new();
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if normalized.file_name().is_some() => {
                    normalized.pop();
                }
                other => normalized.push(other),
            }
        }
        normalized.to_string_lossy().replace(MAIN_SEPARATOR, "/")
    }

    /// Returns the absolute path of something that is about to be read, and records its time.
    fn resolve_and_record(&self, path: &Path) -> PathBuf {
        let absolute = self.root.join(path);
        if let Some(times) = &self.times {
            times.record(&absolute);
        }
        absolute
    }

    /// Opens a regular file, provided that it is in a readable folder once links are followed.
    fn open_confined(&self, path: &Path) -> Result<File, FileError> {
        let real = self.resolve_and_record(path).canonicalize()?;
        if !self.readable.iter().any(|folder| real.starts_with(folder)) {
            return Err(FileError::Outside);
        }

        // Opening a pipe would wait for ever.
        if !real.is_file() {
            return Err(FileError::Io(io::Error::other("it is not a file")));
        }
        if let Some(opened) = &self.opened {
            // A schema's `$ref` reaches a file by its absolute path.
            opened.insert(path.strip_prefix(&self.root).unwrap_or(path));
        }
        Ok(File::open(real)?)
    }
}

fn read_source(path: &Path, file: File) -> Result<Arc<Source>, FileError> {
    let text = read_text(file, MAX_FILE_BYTES)?;
    Ok(Source::new(Files::show(path), &text))
}

/// Finds the path with a file name. An exact match wins over one that differs in case.
fn find_by_name<'a>(paths: &'a [PathBuf], name: &str) -> Option<&'a PathBuf> {
    let mut other_case = None;
    for path in paths {
        let Some(actual) = path.file_name() else {
            continue;
        };
        if actual == name {
            return Some(path);
        }
        if other_case.is_none() && actual.eq_ignore_ascii_case(name) {
            other_case = Some(path);
        }
    }
    other_case
}

fn unreadable(path: &Path, mention: Option<&Span>, error: &FileError) -> Diagnostic {
    let shown = Files::show(path);
    let span = match (mention, error) {
        (Some(span), _) => span.clone(),
        (None, FileError::NotText { line }) => {
            // There is no text to quote, so empty lines stand in for it and give the line number.
            let blank = Source::new(&shown, &"\n".repeat(*line));
            blank.span(line - 1..line - 1)
        }
        (None, _) => Source::new(&shown, "").whole(),
    };

    let message = format!("cannot read `{shown}`: {error}");
    Diagnostic::error(Code::UnreadableFile, message, &span)
}
