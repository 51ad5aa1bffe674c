//! Reading a project's files, and no others.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::yaml::{self, Node};
use crate::{Code, Diagnostic, FileTimes, Source, Span};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("there is no such file")]
    Missing,
    #[error("it is outside the project")]
    Outside,
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    NotText { line: usize },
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

/// The reader's bytes as UTF-8, without a byte order mark.
pub fn decoded(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}

fn read_bytes(reader: impl Read, max_bytes: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    if decoded(reader)
        .take(max_bytes + 1)
        .read_to_end(&mut bytes)? as u64
        > max_bytes
    {
        return Err(FileError::TooLarge(max_bytes));
    }
    Ok(bytes)
}

pub fn read_text(reader: impl Read, max_bytes: u64) -> Result<String, FileError> {
    String::from_utf8(read_bytes(reader, max_bytes)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        FileError::NotText {
            line: valid.split(|&byte| byte == b'\n').count(),
        }
    })
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| {
        extensions
            .iter()
            .any(|wanted| actual.eq_ignore_ascii_case(wanted))
    })
}

/// The files under a root. Paths are relative to it.
///
/// A skill's text goes to a model provider, so neither `..` nor a link may lead out of the root.
#[derive(Clone, Debug)]
pub struct Files {
    root: PathBuf,
    readable: Vec<PathBuf>,
    readings: Option<Arc<FileTimes>>,
}

impl Files {
    pub fn new(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        Ok(Self {
            readable: vec![root.clone()],
            root,
            readings: None,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The same files, which note each reading.
    pub fn noting(&self, readings: &Arc<FileTimes>) -> Self {
        Self {
            readings: Some(Arc::clone(readings)),
            ..self.clone()
        }
    }

    /// The whole path of something that is about to be read.
    fn reach(&self, path: &Path) -> PathBuf {
        let whole = self.root.join(path);
        self.readings
            .iter()
            .for_each(|readings| readings.note(&whole));
        whole
    }

    /// Also admits what is in `folder`, which the project chose although it may lie elsewhere.
    pub fn including(&self, folder: &Path) -> Self {
        let mut files = self.clone();
        files.readable.extend(self.root.join(folder).canonicalize());
        files
    }

    /// The entries of a folder, by name. A folder that cannot be listed has none.
    pub fn list(&self, folder: &Path) -> Vec<PathBuf> {
        // All kinds of files come and go in the root.
        let whole = if folder == Path::new("") {
            self.root.clone()
        } else {
            self.reach(folder)
        };
        let entries = whole.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries
            .map(|entry| folder.join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    /// The file in `folder` that has one of `names`, in any letter case.
    pub fn find(&self, folder: &Path, names: &[impl AsRef<str>]) -> Option<PathBuf> {
        let entries = self.list(folder);
        names.iter().map(AsRef::as_ref).find_map(|name| {
            let named = || {
                entries.iter().filter(|path| {
                    path.file_name()
                        .is_some_and(|n| n.eq_ignore_ascii_case(name))
                })
            };
            named()
                .find(|path| path.ends_with(name))
                .or_else(|| named().next())
                .cloned()
        })
    }

    pub fn read(&self, path: &Path) -> Result<Arc<Source>, FileError> {
        Ok(Source::new(
            Self::show(path),
            &read_text(self.admit(path)?, MAX_FILE_BYTES)?,
        ))
    }

    /// For a file whose lines each stand alone. Bytes that are not UTF-8 become U+FFFD.
    pub fn read_lossy(&self, path: &Path) -> Result<String, FileError> {
        Ok(String::from_utf8_lossy(&read_bytes(self.admit(path)?, MAX_FILE_BYTES)?).into_owned())
    }

    fn admit(&self, path: &Path) -> Result<File, FileError> {
        let real = self.reach(path).canonicalize()?;
        if !self.readable.iter().any(|folder| real.starts_with(folder)) {
            return Err(FileError::Outside);
        }
        // Opening a pipe would wait for ever.
        if !real.is_file() {
            return Err(FileError::Io(io::Error::other("it is not a file")));
        }
        Ok(File::open(real)?)
    }

    /// Reads a file that `mention` names, or that was found by its place.
    pub fn open(&self, path: &Path, mention: Option<&Span>) -> Result<Arc<Source>, Diagnostic> {
        self.read(path)
            .map_err(|error| unreadable(path, mention, &error))
    }

    /// Reads a file that a walk has found, wherever its folder is. If it is a link, that may lead
    /// only there or into the root.
    pub fn open_found(&self, path: &Path) -> Result<Arc<Source>, Diagnostic> {
        let whole = self.reach(path);
        if !whole.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return self
                .including(path.parent().unwrap_or(path))
                .open(path, None);
        }
        let text = File::open(whole)
            .map_err(FileError::from)
            .and_then(|file| read_text(file, MAX_FILE_BYTES));
        text.map(|text| Source::new(Self::show(path), &text))
            .map_err(|error| unreadable(path, None, &error))
    }

    /// Reads a YAML or JSON file.
    pub fn document(&self, path: &Path, mention: Option<&Span>) -> Result<Node, Diagnostic> {
        yaml::parse(&self.open(path, mention)?)
    }

    /// A path as users see it: with `/`, and without detours.
    pub fn show(path: &Path) -> String {
        let mut tidy = PathBuf::new();
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
                other => tidy.push(other),
            }
        }
        tidy.to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/")
    }
}

fn unreadable(path: &Path, mention: Option<&Span>, error: &FileError) -> Diagnostic {
    let shown = Files::show(path);
    let span = match (mention, error) {
        (Some(span), _) => span.clone(),
        (None, FileError::NotText { line }) => {
            Source::new(&shown, &"\n".repeat(*line)).span(line - 1..line - 1)
        }
        (None, _) => Source::new(&shown, "").whole(),
    };
    Diagnostic::error(
        Code::UnreadableFile,
        format!("cannot read `{shown}`: {error}"),
        &span,
    )
}
