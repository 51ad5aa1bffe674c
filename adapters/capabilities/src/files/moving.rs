//! Moves a file or a folder, without ever replacing another.

use std::io::{self, ErrorKind};
use std::path::Path;

use cap_std::fs::Dir;
use serde_json::{Value, json};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_plan::policy::PathPolicy;
use walkdir::WalkDir;

use super::resolve::real_path;
use super::{FilesCapability, ROOT, path_argument, requiring_all, sync_folder};

/// Everything in a folder is checked before the folder moves.
const MAX_ENTRIES: usize = 100_000;

pub(super) fn input_schema() -> Value {
    requiring_all(json!({
        "path": {"type": "string", "description": "The file or folder to move."},
        "to": {"type": "string", "description": "Its new path, which must not exist."},
    }))
}

/// The canonical paths of a move. Both end in `/` if a folder moves.
pub(super) struct Move {
    pub from: String,
    pub to: String,
}

impl FilesCapability {
    /// Spells out both paths. It does not say whether they exist, since policy has yet to rule.
    pub(super) fn resolve_move(&self, args: &Value) -> Result<Move, CallError> {
        let requested_from = path_argument(args)?;
        let requested_to = destination_argument(args)?;
        let from = self.canonical_path(requested_from)?;
        let mut to = self.canonical_path(requested_to)?;

        if from == ROOT {
            let message = "the capability's `root` itself cannot be moved";
            return Err(NotApplied(message.to_owned()));
        }
        // The canonical path names the link's target, which is not what the caller means to move.
        let root = &self.binding.root;
        if root.join(requested_from.trim_end_matches('/')).is_symlink() {
            return Err(NotApplied(format!(
                "`{requested_from}` is a symbolic link, and links are not moved"
            )));
        }

        // A folder that an earlier attempt has moved must be spelled as it was then, so that the
        // call is known to be the same.
        let names_folder = requested_from.ends_with('/') || !requested_to.ends_with('/');
        let was_folder = !root.join(&from).exists() && to.ends_with('/') && names_folder;
        if from.ends_with('/') || was_folder {
            return Ok(Move {
                from: as_folder(&from),
                to: as_folder(&to),
            });
        }

        if requested_to.ends_with('/') || to == ROOT {
            let name = from.rsplit('/').next().unwrap_or(&from);
            to = self.canonical_path(&format!("{to}/{name}"))?;
        }
        Ok(Move { from, to })
    }

    pub(super) fn perform_move(
        &self,
        from: &str,
        args: &Value,
        policy: &PathPolicy,
    ) -> Result<Value, CallError> {
        let mut to = self.confirm_path(destination_argument(args)?)?;
        if from.ends_with('/') {
            to = as_folder(&to);
        }
        let paths = Move {
            from: from.to_owned(),
            to,
        };

        let root = self.open_root()?;
        self.check_move(&root, &paths, policy)
            .map_err(|error| NotApplied(paths.describe(&error)))?;
        rename(&root, &paths)?;
        Ok(json!({"path": paths.to}))
    }

    fn check_move(&self, root: &Dir, paths: &Move, policy: &PathPolicy) -> io::Result<()> {
        if !policy.allows_move(&paths.from, &paths.to) {
            return Err(io::Error::other("policy does not allow that destination"));
        }

        root.symlink_metadata(&paths.from)?;
        if root
            .symlink_metadata(paths.to.trim_end_matches('/'))
            .is_ok()
        {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if Path::new(&paths.to).starts_with(&paths.from) {
            return Err(io::Error::other("it cannot be moved into itself"));
        }

        if paths.from.ends_with('/') {
            self.check_contents(paths, policy)?;
        }
        Ok(())
    }

    /// Checks the old and the new path of everything in a folder.
    fn check_contents(&self, paths: &Move, policy: &PathPolicy) -> io::Result<()> {
        let real_root = real_path(&self.binding.root)?;
        let folder = real_root.join(&paths.from);

        for (count, entry) in WalkDir::new(&folder).min_depth(1).into_iter().enumerate() {
            if count == MAX_ENTRIES {
                let message = format!("it holds more than {MAX_ENTRIES} files and folders");
                return Err(io::Error::other(message));
            }

            let entry = entry?;
            let relative = entry.path().strip_prefix(&folder);
            let relative = relative.map_err(io::Error::other)?.to_string_lossy();
            let mut name = relative.replace(std::path::MAIN_SEPARATOR, "/");
            if entry.file_type().is_dir() {
                name.push('/');
            }
            let from = format!("{}{name}", paths.from);
            let to = format!("{}{name}", paths.to);

            if !policy.allows_move(&from, &to) {
                let message = "policy does not allow moving all that it holds";
                return Err(io::Error::other(message));
            }
            for path in [&from, &to] {
                let absolute = real_root.join(path);
                self.guard.check_access(&absolute)?;
                self.guard.check_write(&absolute)?;
            }
            // In its new place, a link could stand in for a protected folder.
            if entry.path_is_symlink() {
                let message = format!("it holds the symbolic link `{from}`");
                return Err(io::Error::other(message));
            }
        }
        Ok(())
    }
}

impl Move {
    fn describe(&self, error: &io::Error) -> String {
        let reason = match error.kind() {
            ErrorKind::AlreadyExists => "that path exists, and a move never overwrites".to_owned(),
            _ => error.to_string(),
        };
        format!("cannot move `{}` to `{}`: {reason}", self.from, self.to)
    }
}

fn destination_argument(args: &Value) -> Result<&str, CallError> {
    match args["to"].as_str() {
        Some(to) if !to.is_empty() => Ok(to),
        _ => Err(NotApplied("a move needs the argument `to`".to_owned())),
    }
}

fn as_folder(path: &str) -> String {
    if path == ROOT || path.ends_with('/') {
        path.to_owned()
    } else {
        format!("{path}/")
    }
}

/// A name in an open folder.
struct Place<'a> {
    folder: Dir,
    name: &'a str,
}

impl<'a> Place<'a> {
    /// Opens the folder above a path, and makes it if need be.
    fn open(root: &Dir, path: &'a str) -> io::Result<Self> {
        let path = path.trim_end_matches('/');
        let (folder, name) = path.rsplit_once('/').unwrap_or((ROOT, path));
        root.create_dir_all(folder)?;
        Ok(Self {
            folder: root.open_dir(folder)?,
            name,
        })
    }

    fn exists(&self) -> bool {
        self.folder.symlink_metadata(self.name).is_ok()
    }
}

fn rename(root: &Dir, paths: &Move) -> Result<(), CallError> {
    let not_applied = |error| NotApplied(paths.describe(&error));
    let unknown = |error| Unknown(paths.describe(&error));
    let from = Place::open(root, &paths.from).map_err(not_applied)?;
    let to = Place::open(root, &paths.to).map_err(not_applied)?;

    if let Err(error) = rename_without_replacing(&from, &to) {
        // A network file system may report an error for a rename that it has made.
        if from.exists() {
            return Err(not_applied(error));
        }
        return Err(unknown(error));
    }

    sync_folder(&to.folder, Path::new(ROOT)).map_err(unknown)?;
    sync_folder(&from.folder, Path::new(ROOT)).map_err(unknown)
}

/// Fails if the new name is taken, even by a file that has appeared since the check.
fn rename_without_replacing(from: &Place<'_>, to: &Place<'_>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{RenameFlags, renameat_with};
        use rustix::io::Errno;

        let flags = RenameFlags::NOREPLACE;
        match renameat_with(&from.folder, from.name, &to.folder, to.name, flags) {
            // Some file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => {}
            result => return Ok(result?),
        }
    }

    // A folder can replace only an empty folder, and a new link replaces nothing.
    if from.folder.symlink_metadata(from.name)?.is_dir() {
        return from.folder.rename(from.name, &to.folder, to.name);
    }
    from.folder.hard_link(from.name, &to.folder, to.name)?;
    from.folder.remove_file(from.name).inspect_err(|_| {
        if from.exists() {
            _ = to.folder.remove_file(to.name);
        }
    })
}
