//! A capability over the files under one folder. Neither `..` nor a link leads out of it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde_json::{Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};

use stipule_engine::capability::Envelope;

use crate::MAX_RESULT_BYTES;

/// The store holds every run's data, and a write into `.git` can run a program.
const OFF_LIMITS: &[&str] = &[".stipule", ".git"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    Read,
    List,
    Write,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub root: PathBuf,
    pub action: FileAction,
}

impl FileAction {
    /// The schemas of its arguments and of its result.
    pub fn schemas(self) -> [Value; 2] {
        let text = json!({"type": "string"});
        let object = |properties: Value| {
            let names: Vec<_> = properties.as_object().into_iter().flatten().map(|(name, _)| name).collect();
            json!({"type": "object", "required": names, "properties": properties})
        };
        match self {
            Self::Read => [object(json!({"path": text})), object(json!({"text": text}))],
            Self::List => [
                json!({"type": "object", "properties": {"path": text}}),
                object(json!({"paths": {"type": "array", "items": text}})),
            ],
            Self::Write => [object(json!({"path": text, "text": text})), object(json!({"path": text}))],
        }
    }
}

#[async_trait]
impl Capability for Files {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        let (files, args) = (self.clone(), args.clone());
        tokio::task::spawn_blocking(move || files.act(&args)).await.map_err(|error| Unknown(error.to_string()))?
    }

    async fn probe(&self) -> Result<String, CallError> {
        match (self.root.is_dir(), self.action) {
            (true, _) => Ok("its folder is there".to_owned()),
            (false, FileAction::Write) => Ok("its first write will make its folder".to_owned()),
            (false, _) => {
                Err(NotApplied(format!("there is no folder `{}`; make it, or mend `root`", self.root.display())))
            }
        }
    }
}

impl Files {
    fn act(&self, args: &Value) -> Result<Value, CallError> {
        let typed = args["path"].as_str().filter(|path| !path.is_empty()).unwrap_or(".");
        let failed = |error: io::Error| NotApplied(format!("`{typed}`: {error}"));
        if self.action == FileAction::Write {
            std::fs::create_dir_all(&self.root).map_err(failed)?;
        }
        let root = Dir::open_ambient_dir(&self.root, ambient_authority())
            .map_err(|error| NotApplied(format!("its `root` cannot be opened: {error}")))?;
        let path = resolve(&root, Path::new(typed)).map_err(failed)?;
        match self.action {
            FileAction::Read => read(&root, &path).map(|text| json!({"text": text})).map_err(failed),
            FileAction::List => list(&root, &path).map(|paths| json!({"paths": paths})).map_err(failed),
            FileAction::Write if typed.ends_with('/') => Err(NotApplied(format!("`{typed}` names a folder"))),
            FileAction::Write => {
                let text = args["text"].as_str().ok_or_else(|| NotApplied("it needs `text`".to_owned()))?;
                write(&root, &path, text).map(|()| json!({"path": typed})).map_err(failed)
            }
        }
    }
}

/// The path with the links in its existing part followed.
fn resolve(root: &Dir, path: &Path) -> io::Result<PathBuf> {
    let resolved = match (root.canonicalize(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == io::ErrorKind::NotFound => {
            resolve(root, &Path::new(".").join(folder))?.join(name)
        }
        (found, _) => found?,
    };
    if resolved.iter().any(is_off_limits) {
        return Err(io::Error::other("`.git` and `.stipule` are never reached"));
    }
    Ok(resolved)
}

fn is_off_limits(name: &std::ffi::OsStr) -> bool {
    OFF_LIMITS.iter().any(|it| name.eq_ignore_ascii_case(it))
}

fn read(root: &Dir, path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !root.metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    stipule_contracts::read_text(root.open(path)?, MAX_RESULT_BYTES as u64).map_err(io::Error::other)
}

/// What is directly in a folder, from the root. A folder's path ends in `/`.
fn list(root: &Dir, folder: &Path) -> io::Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in root.read_dir(folder)? {
        let entry = entry?;
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        paths.extend(
            (!is_off_limits(&entry.file_name()))
                .then(|| stipule_contracts::Files::show(&folder.join(entry.file_name())) + slash),
        );
    }
    paths.sort();
    Ok(paths)
}

/// The file is replaced whole or not at all.
fn write(root: &Dir, path: &Path, text: &str) -> io::Result<()> {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .map(|folder| root.create_dir_all(folder))
        .transpose()?;
    let draft = path.with_file_name(format!(".{:016x}.tmp", fastrand::u64(..)));
    let written = root.create(&draft).and_then(|mut file| {
        root.metadata(path).into_iter().try_for_each(|old| file.set_permissions(old.permissions()))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        root.rename(&draft, root, path)
    });
    written.inspect_err(|_| _ = root.remove_file(&draft))
}
