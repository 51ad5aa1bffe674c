//! Finds the file that a path really names, even if that file does not exist yet.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// Linux gives up after as many links.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

/// Returns the path from `root` without `.`, `..` or links, and with each name spelled as its
/// folder has it.
///
/// `root` must be a real path. `check` is asked about each step on the way, links included.
pub(super) fn resolve_under(
    root: &Path,
    path: &Path,
    check: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(io::Error::other("the path is too long"));
    }

    let outside = || io::Error::other("the path leads outside the capability's `root`");
    let mut resolved = PathBuf::new();
    let mut remaining = reversed_steps(path);
    let mut links = 0;

    while let Some(step) = remaining.pop() {
        let name = match step.components().next() {
            None | Some(Component::CurDir) => continue,
            Some(Component::RootDir | Component::Prefix(_)) => return Err(outside()),
            Some(Component::ParentDir) => {
                if !resolved.pop() {
                    return Err(outside());
                }
                continue;
            }
            Some(Component::Normal(name)) => name,
        };

        let folder = root.join(&resolved);
        let Some(metadata) = metadata_if_present(&folder.join(name))? else {
            check(&folder.join(name))?;
            resolved.push(name);
            continue;
        };

        let name = stored_name(&folder, name, &metadata)?;
        check(&folder.join(&name))?;
        if metadata.is_symlink() {
            count_link(&mut links)?;
            remaining.extend(reversed_steps(&fs::read_link(folder.join(&name))?));
        } else {
            resolved.push(name);
        }
    }
    Ok(resolved)
}

/// Returns an absolute path with its links followed, wherever they lead.
pub(super) fn real_path(path: &Path) -> io::Result<PathBuf> {
    if let Ok(real) = path.canonicalize() {
        return Ok(real);
    }

    let mut resolved = PathBuf::new();
    let mut remaining = reversed_steps(path);
    let mut links = 0;

    while let Some(step) = remaining.pop() {
        if step == Path::new("..") {
            resolved.pop();
        } else if let Ok(target) = fs::read_link(resolved.join(&step)) {
            count_link(&mut links)?;
            remaining.extend(reversed_steps(&target));
        } else if step != Path::new(".") {
            resolved.push(step);
        }
    }
    Ok(resolved)
}

/// Returns a path's components as a stack, with the first on top.
fn reversed_steps(path: &Path) -> Vec<PathBuf> {
    path.components()
        .rev()
        .map(|step| PathBuf::from(step.as_os_str()))
        .collect()
}

fn count_link(links: &mut usize) -> io::Result<()> {
    *links += 1;
    if *links > MAX_LINKS {
        return Err(io::Error::other(
            "the path has too many symbolic links, or a loop of links",
        ));
    }
    Ok(())
}

fn metadata_if_present(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Returns the name under which a folder lists an entry.
///
/// A file system may open `secrets` when it is asked for `SECRETS`, for another Unicode form,
/// or for a short name.
fn stored_name(folder: &Path, name: &OsStr, metadata: &Metadata) -> io::Result<OsString> {
    if !may_be_alias(folder, name) {
        return Ok(name.to_owned());
    }

    let mut names = Vec::new();
    for entry in folder.read_dir()? {
        names.push(entry?.file_name());
    }

    let is_same_file = |other: &OsStr| {
        let other = folder.join(other).symlink_metadata();
        other.is_ok_and(|other| has_same_inode(&other, metadata))
    };
    choose_name(name, &names, is_same_file)
        .ok_or_else(|| io::Error::other("the name does not match the name that its folder lists"))
}

/// Returns whether the folder could list this entry under another name. Asking spares listing a
/// large folder where the file system tells cases apart.
fn may_be_alias(folder: &Path, name: &OsStr) -> bool {
    if cfg!(windows) || !name.is_ascii() {
        return true;
    }

    let has_lower_case = name.as_encoded_bytes().iter().any(u8::is_ascii_lowercase);
    let other_case = if has_lower_case {
        name.to_ascii_uppercase()
    } else {
        name.to_ascii_lowercase()
    };
    other_case != name && folder.join(other_case).symlink_metadata().is_ok()
}

/// Picks the listed name that is the same, or else the same but for case, or else the same file.
fn choose_name(
    requested: &OsStr,
    listed: &[OsString],
    is_same_file: impl Fn(&OsStr) -> bool,
) -> Option<OsString> {
    let folded = fold_case(requested);
    let exact = listed.iter().find(|name| *name == requested);
    exact
        .or_else(|| listed.iter().find(|name| fold_case(name) == folded))
        .or_else(|| listed.iter().find(|name| is_same_file(name)))
        .cloned()
}

/// Returns a text that is the same for names that differ only in case. Upper case comes first,
/// since `ſ` is an `s`.
pub(super) fn fold_case(name: &OsStr) -> String {
    name.to_string_lossy().to_uppercase().to_lowercase()
}

#[cfg(unix)]
fn has_same_inode(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;

    one.dev() == other.dev() && one.ino() == other.ino()
}

/// Without a file's identity, a name that differs in more than its case is refused.
#[cfg(not(unix))]
fn has_same_inode(_: &Metadata, _: &Metadata) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelled_as_its_folder_lists_it() {
        let listed = ["Notes", "notes", "secrets", "caf\u{e9}"].map(OsString::from);
        let choose = |requested: &str, same: &str| {
            choose_name(requested.as_ref(), &listed, |name| name == same)
        };

        assert_eq!(choose("notes", "").unwrap(), "notes");
        assert_eq!(choose("SECRETS", "").unwrap(), "secrets");
        assert_eq!(choose("\u{17f}ecrets", "").unwrap(), "secrets");
        assert_eq!(choose("cafe\u{301}", "caf\u{e9}").unwrap(), "caf\u{e9}");
        assert_eq!(choose("SECRET~1", ""), None);
    }
}
