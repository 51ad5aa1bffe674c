//! Works on the files under one folder. Neither `..` nor a link leads out of it.

mod append;
mod guard;
mod moving;
mod resolve;
mod search;

use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_plan::policy::PathPolicy;
use stipule_source::FileError;

pub use self::guard::{FileGuard, ReadOnlyPaths};
use self::resolve::{real_path, resolve_under};
use crate::environment::BindingEnvironment;
use crate::file_values::names::{last_part, safe_name};
use crate::file_values::{FileStore, GivenFiles, file_schema, read_limited};
use crate::outcome::MAX_RESULT_BYTES;

/// The canonical path of the root itself.
const ROOT: &str = ".";

/// The one thing that a `files` capability does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    /// It returns the text of a file.
    Read,
    /// It returns a file of any type as a file value.
    ReadFile,
    /// It returns what is directly in a folder.
    List,
    /// It creates or replaces a file.
    Write,
    /// It creates or replaces a file, with the content of a file value.
    WriteFile,
    /// It adds text to the end of a file, which it creates if need be.
    Append,
    /// It returns the lines that match a query, from all the files under a folder.
    Search,
    /// It gives a file or a folder a path that is not taken.
    Move,
}

/// The settings of a `files` binding.
#[derive(Clone, Debug)]
pub struct FilesBinding {
    /// The folder that every path is relative to, and that none may leave.
    pub root: PathBuf,
    /// What a call does with its path.
    pub action: FileAction,
}

/// A capability over the files under one folder.
#[derive(Clone)]
pub struct FilesCapability {
    /// The folder, and what to do in it.
    pub binding: FilesBinding,
    /// The files that are off limits even inside that folder.
    pub guard: Arc<FileGuard>,
    /// The secrets that a search must not find.
    pub environment: Arc<BindingEnvironment>,
}

/// What an action has given.
enum Performed {
    Result(Value),
    /// This file is the result, once it has been stored.
    File {
        name: String,
        bytes: Vec<u8>,
    },
}

impl FileAction {
    /// Returns whether the action changes files.
    pub fn writes(self) -> bool {
        self.writes_content() || self == Self::Move
    }

    /// Returns whether the action puts content into a file, and creates the folders above it.
    pub fn writes_content(self) -> bool {
        matches!(self, Self::Write | Self::WriteFile | Self::Append)
    }

    /// Returns the schema of the action's arguments.
    pub fn input_schema(self) -> Value {
        let string = json!({"type": "string"});
        match self {
            Self::Read | Self::ReadFile => requiring_all(json!({"path": string})),
            Self::List => json!({"type": "object", "properties": {"path": string}}),
            Self::Write | Self::Append => requiring_all(json!({"path": string, "text": string})),
            Self::WriteFile => requiring_all(json!({"path": string, "file": file_schema()})),
            Self::Search => search::input_schema(),
            Self::Move => moving::input_schema(),
        }
    }

    /// Returns the schema of the action's result.
    pub fn output_schema(self) -> Value {
        let string = json!({"type": "string"});
        match self {
            Self::Read => requiring_all(json!({"text": string})),
            Self::List => requiring_all(json!({"paths": {"type": "array", "items": string}})),
            Self::ReadFile => file_schema(),
            Self::Write | Self::WriteFile | Self::Append | Self::Move => {
                requiring_all(json!({"path": string}))
            }
            Self::Search => search::output_schema(),
        }
    }
}

/// Returns the schema of an object that requires all of these properties.
fn requiring_all(properties: Value) -> Value {
    let required: Vec<_> = match &properties {
        Value::Object(properties) => properties.keys().collect(),
        _ => Vec::new(),
    };
    json!({"type": "object", "required": required, "properties": properties})
}

#[async_trait]
impl Capability for FilesCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let this = self.clone();
        let args = args.clone();
        let policy = envelope.path_policy.cloned().unwrap_or_default();

        let mut files = GivenFiles::default();
        if self.binding.action == FileAction::WriteFile {
            files = GivenFiles::open(&args["file"], envelope).await?;
        }

        let task = tokio::task::spawn_blocking(move || this.perform(&args, &files, &policy));
        match task.await.map_err(|error| Unknown(error.to_string()))?? {
            Performed::Result(result) => Ok(result),
            Performed::File { name, bytes } => {
                let store = FileStore::new(envelope, self.environment.redactor());
                Ok(store.add(&name, bytes).await.map_err(NotApplied)?.to_json())
            }
        }
    }

    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        let this = self.clone();
        let args = args.clone();

        let task = tokio::task::spawn_blocking(move || this.resolve_paths(&args));
        task.await.map_err(|error| NotApplied(error.to_string()))?
    }

    async fn probe(&self) -> Result<String, CallError> {
        let this = self.clone();

        let task = tokio::task::spawn_blocking(move || this.probe_root());
        task.await.map_err(|error| NotApplied(error.to_string()))?
    }
}

// These methods block, and so are called only on a blocking thread.
impl FilesCapability {
    fn probe_root(&self) -> Result<String, CallError> {
        let root = &self.binding.root;
        let unusable = |error| NotApplied(format!("its `root` cannot be used: {error}"));
        let real_root = real_path(root).map_err(unusable)?;
        self.guard.check_access(&real_root).map_err(unusable)?;

        if root.is_dir() {
            Ok("its folder exists".to_owned())
        } else if self.binding.action.writes_content() {
            Ok("its folder will be created by the first write".to_owned())
        } else {
            Err(NotApplied(format!(
                "there is no folder `{}`; create it, or correct `root`",
                root.display()
            )))
        }
    }

    fn resolve_paths(&self, args: &Value) -> Result<Value, CallError> {
        let mut resolved = args.as_object().cloned().unwrap_or_default();
        if self.binding.action == FileAction::Move {
            let paths = self.resolve_move(args)?;
            resolved.insert("path".to_owned(), paths.from.into());
            resolved.insert("to".to_owned(), paths.to.into());
        } else {
            let mut requested = path_argument(args)?.to_owned();
            if self.binding.action == FileAction::WriteFile && requested.ends_with('/') {
                requested += &safe_name(&file_argument(args)?.name);
            }
            let path = self.canonical_path(&requested)?;
            resolved.insert("path".to_owned(), path.into());
        }
        Ok(resolved.into())
    }

    /// Returns the one spelling of a path: from the root, with its links followed, and with a `/`
    /// after a folder.
    fn canonical_path(&self, requested: &str) -> Result<String, CallError> {
        let failed = |error: io::Error| NotApplied(format!("`{requested}`: {error}"));
        let action = self.binding.action;

        let root = real_path(&self.binding.root).map_err(failed)?;
        self.guard
            .check_access(&self.binding.root)
            .map_err(failed)?;
        self.guard.check_access(&root).map_err(failed)?;

        let check_step = |step: &Path| self.guard.check_access(step);
        let path = resolve_under(&root, Path::new(requested), check_step).map_err(failed)?;
        let absolute = root.join(&path);
        let is_folder = action == FileAction::List || absolute.is_dir();

        let names_folder = is_folder || requested.ends_with('/') || path.as_os_str().is_empty();
        if action.writes_content() && names_folder {
            return Err(NotApplied(format!("`{requested}` is a folder, not a file")));
        }
        if action.writes() {
            self.guard.check_write(&absolute).map_err(failed)?;
        }

        let Some(text) = path.to_str() else {
            return Err(NotApplied(format!(
                "`{requested}` resolves to a name that is not UTF-8"
            )));
        };
        let mut canonical = text.replace(std::path::MAIN_SEPARATOR, "/");
        if canonical.is_empty() {
            canonical.push_str(ROOT);
        } else if is_folder {
            canonical.push('/');
        }
        Ok(canonical)
    }

    /// Returns the canonical form of a path that policy, and perhaps a person, has allowed. A link
    /// may have appeared on it since.
    fn confirm_path(&self, allowed: &str) -> Result<String, CallError> {
        let canonical = self.canonical_path(allowed)?;
        if !has_same_names(&canonical, allowed) {
            return Err(NotApplied(format!(
                "`{allowed}` now resolves to `{canonical}`, which is not the path that was allowed"
            )));
        }
        Ok(canonical)
    }

    fn perform(
        &self,
        args: &Value,
        files: &GivenFiles,
        policy: &PathPolicy,
    ) -> Result<Performed, CallError> {
        let allowed = path_argument(args)?;
        let canonical = self.confirm_path(allowed)?;

        let path = Path::new(&canonical);
        let failed = |error: io::Error| NotApplied(format!("`{allowed}`: {error}"));
        let result = match self.binding.action {
            FileAction::ReadFile => {
                let bytes = read_limited(&self.open_root()?, path).map_err(failed)?;
                let name = last_part(&canonical).to_owned();
                return Ok(Performed::File { name, bytes });
            }
            FileAction::Read => {
                let text = read(&self.open_root()?, path).map_err(failed)?;
                json!({"text": text})
            }
            FileAction::List => {
                let paths = self.list(&self.open_root()?, path).map_err(failed)?;
                json!({"paths": paths})
            }
            FileAction::Write => {
                let text = text_argument(args)?;
                std::fs::create_dir_all(&self.binding.root).map_err(failed)?;
                write(&self.open_root()?, path, text.as_bytes())?;
                json!({"path": canonical})
            }
            FileAction::WriteFile => {
                let open = files.get(&file_argument(args)?).map_err(NotApplied)?;
                std::fs::create_dir_all(&self.binding.root).map_err(failed)?;
                write(&self.open_root()?, path, &open.bytes)?;
                json!({"path": canonical})
            }
            FileAction::Append => {
                let text = text_argument(args)?;
                std::fs::create_dir_all(&self.binding.root).map_err(failed)?;
                append::append(&self.open_root()?, path, text)?;
                json!({"path": canonical})
            }
            FileAction::Search => self.search(&canonical, args, policy)?,
            FileAction::Move => self.perform_move(&canonical, args, policy)?,
        };
        Ok(Performed::Result(result))
    }

    fn open_root(&self) -> Result<Dir, CallError> {
        Dir::open_ambient_dir(&self.binding.root, ambient_authority())
            .map_err(|error| NotApplied(format!("its `root` cannot be opened: {error}")))
    }

    /// Returns what is directly in a folder, from the root. A folder's path ends in `/`.
    fn list(&self, root: &Dir, folder: &Path) -> io::Result<Vec<String>> {
        let real_root = real_path(&self.binding.root)?;
        let mut paths = Vec::new();

        for entry in root.read_dir(folder)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if self.guard.check_access(&real_root.join(&path)).is_err() {
                continue;
            }

            let mut entry_path = stipule_source::Files::show(&path);
            if entry.file_type()?.is_dir() {
                entry_path.push('/');
            }
            paths.push(entry_path);
        }

        paths.sort();
        Ok(paths)
    }
}

fn path_argument(args: &Value) -> Result<&str, CallError> {
    match &args["path"] {
        Value::Null => Ok(ROOT),
        Value::String(path) => Ok(path),
        _ => Err(NotApplied(
            "the argument `path` must be a string".to_owned(),
        )),
    }
}

fn text_argument(args: &Value) -> Result<&str, CallError> {
    let text = args["text"].as_str();
    text.ok_or_else(|| NotApplied("a write needs the argument `text`".to_owned()))
}

fn file_argument(args: &Value) -> Result<FileRef, CallError> {
    FileRef::of(&args["file"])
        .ok_or_else(|| NotApplied("the argument `file` must be a file".to_owned()))
}

/// Compares two paths but for `./` and surplus slashes, which a stored call that still waits may
/// have.
fn has_same_names(left: &str, right: &str) -> bool {
    names(left).eq(names(right))
}

fn names(path: &str) -> impl Iterator<Item = Component<'_>> {
    Path::new(path)
        .components()
        .filter(|component| *component != Component::CurDir)
}

fn read(root: &Dir, path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !root.metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    match stipule_source::read_text(root.open(path)?, MAX_RESULT_BYTES as u64) {
        Ok(text) => Ok(text),
        Err(error @ FileError::NotText { .. }) => Err(io::Error::other(format!(
            "{error}; to read a PDF, an image or another file as it is, use `action: read_file`"
        ))),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// Replaces the file whole or not at all, by writing a temporary file and renaming that.
fn write(root: &Dir, path: &Path, content: &[u8]) -> Result<(), CallError> {
    let describe = |error: io::Error| format!("`{}`: {error}", path.display());
    let folder = Path::new(ROOT).join(path.parent().unwrap_or(Path::new("")));
    let temporary = folder.join(format!(".{:016x}.tmp", fastrand::u64(..)));

    root.create_dir_all(&folder)
        .map_err(|error| NotApplied(describe(error)))?;
    if let Err(error) = write_temporary(root, &temporary, path, content) {
        _ = root.remove_file(&temporary);
        return Err(NotApplied(describe(error)));
    }

    if let Err(error) = root.rename(&temporary, root, path) {
        // A network file system may report an error for a rename that it has made. Then the
        // temporary file is gone.
        return match root.remove_file(&temporary) {
            Ok(()) => Err(NotApplied(describe(error))),
            Err(_) => Err(Unknown(describe(error))),
        };
    }

    sync_folder(root, &folder).map_err(|error| Unknown(describe(error)))
}

/// Writes the temporary file durably, with the permissions of the file that it will replace.
fn write_temporary(
    root: &Dir,
    temporary: &Path,
    original: &Path,
    content: &[u8],
) -> io::Result<()> {
    let mut file = root.create(temporary)?;
    if let Ok(metadata) = root.metadata(original) {
        file.set_permissions(metadata.permissions())?;
    }
    file.write_all(content)?;
    file.sync_all()
}

/// Makes a rename survive a power cut, as the record that says that it was made will.
fn sync_folder(root: &Dir, folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder as a file, and nobody can open one that they may only write to.
    let Ok(opened) = root.open(folder) else {
        return Ok(());
    };
    match opened.sync_all() {
        // Some file systems cannot sync a folder.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}
