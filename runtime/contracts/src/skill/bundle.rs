//! Reads the files that come with a skill beside its contract: references, scripts and assets.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_source::{Code, Diagnostic, Files, OpenedFiles, Span, has_extension};

use crate::Digest;

const MAX_BYTES: u64 = 50 << 20;
const MAX_FILES: usize = 5_000;
const MAX_DEPTH: usize = 32;

/// Git and editors change the line ends of these files, which must not make another version.
const TEXT_EXTENSIONS: &[&str] = &[
    "bash", "cjs", "css", "csv", "html", "j2", "js", "json", "jsx", "md", "mdx", "mjs", "py", "rb",
    "rst", "sh", "sql", "toml", "ts", "tsv", "tsx", "txt", "xml", "xsd", "yaml", "yml",
];

/// One of a skill's other files, as its definition names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BundledFile {
    /// The SHA-256 of the file, under which a store keeps it.
    pub digest: Digest,
    /// The file's size.
    pub bytes: u64,
}

/// The bytes of files, by their digests.
pub type FileContents = HashMap<Digest, Arc<[u8]>>;

/// A skill's other files, read from its folder.
#[derive(Debug, Default)]
pub struct Bundle {
    /// Each file by its path in the folder, with `/` between the parts.
    pub files: BTreeMap<String, BundledFile>,
    /// What the files hold.
    pub contents: FileContents,
}

/// Where a skill's other files are.
pub struct BundleSource<'a> {
    /// The project's files.
    pub files: &'a Files,
    /// The skill's folder.
    pub folder: &'a Path,
    /// The files that the definition holds already, or that are no part of a version.
    pub excluded: &'a OpenedFiles,
    /// Another folder that links may lead into.
    pub linked_folder: Option<&'a Path>,
    /// Where an error points.
    pub span: &'a Span,
}

/// A walk of a skill's folder. It reads no file, so that a folder past a limit is refused quickly.
struct Walk<'a> {
    source: &'a BundleSource<'a>,
    /// The canonical paths of the folders that links may lead into.
    roots: Vec<PathBuf>,
    paths: Vec<PathBuf>,
    entries: usize,
    bytes: u64,
}

impl BundleSource<'_> {
    /// Reads every file of the folder, except evals, hidden files and those that are excluded.
    pub fn read(&self) -> Result<Bundle, Diagnostic> {
        let mut files = self.files.clone();
        let mut roots = Vec::new();
        for folder in std::iter::once(self.folder).chain(self.linked_folder) {
            roots.extend(files.root().join(folder).canonicalize());
            files = files.including(folder);
        }

        let mut walk = Walk {
            source: self,
            roots,
            paths: Vec::new(),
            entries: 0,
            bytes: 0,
        };
        walk.enter(self.folder, 0)?;

        let mut bundle = Bundle::default();
        for path in walk.paths {
            let bytes = files
                .read_raw(&path, MAX_BYTES)
                .map_err(|error| self.unreadable(&path, &error.to_string()))?;
            let name = Files::show(path.strip_prefix(self.folder).unwrap_or(&path));
            bundle.add(name, normalize(&path, bytes));
        }
        Ok(bundle)
    }

    fn unreadable(&self, path: &Path, cause: &str) -> Diagnostic {
        let message = format!("cannot read `{}`: {cause}", Files::show(path));
        Diagnostic::error(Code::UnreadableFile, message, self.span)
    }

    fn too_large(&self, limit: &str, path: &Path) -> Diagnostic {
        let message = format!(
            "the skill's folder has more than {limit}, which is the limit; it is passed at `{}`",
            Files::show(path)
        );
        let help = "every file in the folder is a part of the skill, except hidden ones and evals; \
                    move large data and installed packages out of it";
        Diagnostic::error(Code::UnreadableFile, message, self.span).help(help)
    }
}

impl Bundle {
    fn add(&mut self, name: String, bytes: Vec<u8>) {
        let file = BundledFile {
            digest: Digest::of_bytes(&bytes),
            bytes: bytes.len() as u64,
        };
        self.contents.insert(file.digest.clone(), bytes.into());
        self.files.insert(name, file);
    }
}

impl Walk<'_> {
    fn enter(&mut self, folder: &Path, depth: usize) -> Result<(), Diagnostic> {
        let source = self.source;
        if depth > MAX_DEPTH {
            let cause = "folders are nested too deeply, or a link leads back to its own folder";
            return Err(source.unreadable(folder, cause));
        }

        for path in source.files.list(folder) {
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
                return Err(source.unreadable(&path, "its name is not valid UTF-8"));
            };
            let is_evals = depth == 0 && name.eq_ignore_ascii_case("evals");
            if is_evals || is_left_out(name) || source.excluded.contains(&path) {
                continue;
            }

            self.entries += 1;
            if self.entries > MAX_FILES {
                return Err(source.too_large(&format!("{MAX_FILES} files and folders"), &path));
            }
            self.add(path, depth)?;
        }
        Ok(())
    }

    fn add(&mut self, path: PathBuf, depth: usize) -> Result<(), Diagnostic> {
        let source = self.source;
        let unreadable = |error: std::io::Error| source.unreadable(&path, &error.to_string());

        let absolute = source.files.root().join(&path);
        let mut metadata = absolute.symlink_metadata().map_err(unreadable)?;
        if metadata.is_symlink() {
            self.check_link(&path, &absolute)?;
            metadata = absolute.metadata().map_err(unreadable)?;
        }
        if metadata.is_dir() {
            return self.enter(&path, depth + 1);
        }

        self.bytes += metadata.len();
        if self.bytes > MAX_BYTES {
            return Err(source.too_large(&format!("{} MiB", MAX_BYTES >> 20), &path));
        }
        self.paths.push(path);
        Ok(())
    }

    /// A model can read whatever a link leads to, so that must be a visible file of the skill.
    fn check_link(&self, path: &Path, absolute: &Path) -> Result<(), Diagnostic> {
        let Ok(target) = absolute.canonicalize() else {
            return Err(self
                .source
                .unreadable(path, "it is a link to a missing file"));
        };

        for root in &self.roots {
            if let Ok(inside) = target.strip_prefix(root)
                && !inside
                    .iter()
                    .any(|name| is_left_out(&name.to_string_lossy()))
            {
                return Ok(());
            }
        }

        let cause = "it is a link to a hidden file, or to a place outside the skill's folder";
        let help = "a version must hold all of its files, so replace the link with a copy";
        Err(self.source.unreadable(path, cause).help(help))
    }
}

/// Returns whether a file is hidden, holds secrets or settings, or is left by running a script.
fn is_left_out(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_settings =
        name.starts_with("stipule.") && has_extension(name.as_ref(), &["yaml", "yml"]);
    name.starts_with('.') || name.ends_with(".env") || is_settings || name == "__pycache__"
}

/// Removes the byte order mark and the carriage returns of a text file.
fn normalize(path: &Path, bytes: Vec<u8>) -> Vec<u8> {
    if !has_extension(path, TEXT_EXTENSIONS) && !bytes.starts_with(b"#!") {
        return bytes;
    }
    match String::from_utf8(bytes) {
        Ok(text) => text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .into_bytes(),
        Err(not_text) => not_text.into_bytes(),
    }
}
