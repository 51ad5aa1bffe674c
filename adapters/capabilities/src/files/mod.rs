//! A capability over the files under one folder. Neither `..` nor a link leads out of it.

mod guard;
mod resolve;

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde_json::{Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;

pub use self::guard::{Guard, ReadOnly};
use self::resolve::{real_path, resolve_under};
use crate::MAX_RESULT_BYTES;

/// How the root itself is spelled.
const ROOT: &str = ".";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    Read,
    List,
    Write,
}

/// What a `files` binding says.
#[derive(Clone, Debug)]
pub struct Files {
    pub root: PathBuf,
    pub action: FileAction,
}

#[derive(Clone)]
pub struct GuardedFiles {
    pub files: Files,
    pub guard: Arc<Guard>,
}

impl FileAction {
    /// The schemas of its arguments and of its result.
    pub fn schemas(self) -> [Value; 2] {
        let text = json!({"type": "string"});
        let object = |properties: Value| {
            let names: Vec<_> = properties
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, _)| name)
                .collect();
            json!({"type": "object", "required": names, "properties": properties})
        };
        match self {
            Self::Read => [object(json!({"path": text})), object(json!({"text": text}))],
            Self::List => [
                json!({"type": "object", "properties": {"path": text}}),
                object(json!({"paths": {"type": "array", "items": text}})),
            ],
            Self::Write => [
                object(json!({"path": text, "text": text})),
                object(json!({"path": text})),
            ],
        }
    }
}

#[async_trait]
impl Capability for GuardedFiles {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        let this = self.clone();
        let args = args.clone();
        tokio::task::spawn_blocking(move || this.act(&args))
            .await
            .map_err(|error| Unknown(error.to_string()))?
    }

    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        let this = self.clone();
        let typed = path_in(args)?.to_owned();
        let resolving = tokio::task::spawn_blocking(move || this.plain_path(&typed));
        let path = resolving
            .await
            .map_err(|error| NotApplied(error.to_string()))??;

        let mut args = args.as_object().cloned().unwrap_or_default();
        args.insert("path".to_owned(), path.into());
        Ok(args.into())
    }

    async fn probe(&self) -> Result<String, CallError> {
        let Files { root, action } = &self.files;
        if let Err(error) = real_path(root).and_then(|root| self.guard.check_reach(&root)) {
            return Err(NotApplied(format!("its `root` cannot be used: {error}")));
        }

        if root.is_dir() {
            Ok("its folder is there".to_owned())
        } else if *action == FileAction::Write {
            Ok("its first write will make its folder".to_owned())
        } else {
            Err(NotApplied(format!(
                "there is no folder `{}`; make it, or correct `root`",
                root.display()
            )))
        }
    }
}

impl GuardedFiles {
    /// Returns the one spelling of a path: from the root, with its links followed, and with a `/`
    /// after a folder.
    fn plain_path(&self, typed: &str) -> Result<String, CallError> {
        let failed = |error: io::Error| NotApplied(format!("`{typed}`: {error}"));
        let action = self.files.action;

        let root = real_path(&self.files.root).map_err(failed)?;
        self.guard.check_reach(&self.files.root).map_err(failed)?;
        self.guard.check_reach(&root).map_err(failed)?;

        let path = resolve_under(&root, Path::new(typed), |step| self.guard.check_reach(step))
            .map_err(failed)?;
        let whole = root.join(&path);
        let is_folder = action == FileAction::List || whole.is_dir();

        if action == FileAction::Write {
            if is_folder || typed.ends_with('/') || path.as_os_str().is_empty() {
                return Err(NotApplied(format!("`{typed}` names a folder")));
            }
            self.guard.check_write(&whole).map_err(failed)?;
        }

        let Some(text) = path.to_str() else {
            return Err(NotApplied(format!(
                "`{typed}` leads to a name that is not UTF-8"
            )));
        };
        let mut plain = text.replace(std::path::MAIN_SEPARATOR, "/");
        if plain.is_empty() {
            plain.push_str(ROOT);
        } else if is_folder {
            plain.push('/');
        }
        Ok(plain)
    }

    fn act(&self, args: &Value) -> Result<Value, CallError> {
        // Policy, and perhaps a person, has allowed this very path. A link may have appeared on it
        // since.
        let allowed = path_in(args)?;
        let plain = self.plain_path(allowed)?;
        if !has_same_names(&plain, allowed) {
            return Err(NotApplied(format!(
                "`{allowed}` now leads to `{plain}`, which is not the path that was allowed"
            )));
        }

        let path = Path::new(&plain);
        let failed = |error: io::Error| NotApplied(format!("`{allowed}`: {error}"));
        match self.files.action {
            FileAction::Read => {
                let text = read(&self.open_root()?, path).map_err(failed)?;
                Ok(json!({"text": text}))
            }
            FileAction::List => {
                let paths = self.list(&self.open_root()?, path).map_err(failed)?;
                Ok(json!({"paths": paths}))
            }
            FileAction::Write => {
                let text = args["text"]
                    .as_str()
                    .ok_or_else(|| NotApplied("it needs `text`".to_owned()))?;
                std::fs::create_dir_all(&self.files.root).map_err(failed)?;
                write(&self.open_root()?, path, text)?;
                Ok(json!({"path": plain}))
            }
        }
    }

    fn open_root(&self) -> Result<Dir, CallError> {
        Dir::open_ambient_dir(&self.files.root, ambient_authority())
            .map_err(|error| NotApplied(format!("its `root` cannot be opened: {error}")))
    }

    /// Returns what is directly in a folder, from the root. A folder's path ends in `/`.
    fn list(&self, root: &Dir, folder: &Path) -> io::Result<Vec<String>> {
        let real_root = real_path(&self.files.root)?;
        let mut paths = Vec::new();

        for entry in root.read_dir(folder)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if self.guard.check_reach(&real_root.join(&path)).is_err() {
                continue;
            }

            let mut shown = stipule_contracts::Files::show(&path);
            if entry.file_type()?.is_dir() {
                shown.push('/');
            }
            paths.push(shown);
        }

        paths.sort();
        Ok(paths)
    }
}

fn path_in(args: &Value) -> Result<&str, CallError> {
    match &args["path"] {
        Value::Null => Ok(ROOT),
        Value::String(path) => Ok(path),
        _ => Err(NotApplied("its `path` must be a string".to_owned())),
    }
}

/// Compares two paths but for `./` and surplus slashes, which a stored call that still waits may
/// have.
fn has_same_names(one: &str, other: &str) -> bool {
    let is_name = |step: &Component<'_>| *step != Component::CurDir;
    Path::new(one)
        .components()
        .filter(is_name)
        .eq(Path::new(other).components().filter(is_name))
}

fn read(root: &Dir, path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !root.metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    stipule_contracts::read_text(root.open(path)?, MAX_RESULT_BYTES as u64)
        .map_err(io::Error::other)
}

/// Replaces the file whole or not at all.
fn write(root: &Dir, path: &Path, text: &str) -> Result<(), CallError> {
    let explain = |error: io::Error| format!("`{}`: {error}", path.display());
    let folder = Path::new(ROOT).join(path.parent().unwrap_or(Path::new("")));
    let draft = folder.join(format!(".{:016x}.tmp", fastrand::u64(..)));

    let drafted = root
        .create_dir_all(&folder)
        .and_then(|()| write_draft(root, &draft, path, text));
    if let Err(error) = drafted {
        _ = root.remove_file(&draft);
        return Err(NotApplied(explain(error)));
    }

    if let Err(error) = root.rename(&draft, root, path) {
        // A network file system may report an error for a rename that it has made. Then the draft
        // is gone.
        let draft_remained = root.remove_file(&draft).is_ok();
        return Err(crate::outcome::failure(draft_remained, explain(error)));
    }

    sync_folder(root, &folder).map_err(|error| Unknown(explain(error)))
}

fn write_draft(root: &Dir, draft: &Path, original: &Path, text: &str) -> io::Result<()> {
    let mut file = root.create(draft)?;
    if let Ok(metadata) = root.metadata(original) {
        file.set_permissions(metadata.permissions())?;
    }
    file.write_all(text.as_bytes())?;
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
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}
