//! Finds the commit and the folder that a `gh:` address stands for, by asking its repository.

use std::fmt;

use stipule_source::suggest;

use super::address::Address;
use super::git::{Refs, Repository, is_abbreviated_commit, is_commit};
use crate::{Notice, Notify};

/// A ref may be written without one of these.
const NAMESPACES: [&str; 2] = ["refs/heads/", "refs/tags/"];

/// A folder of one commit.
pub(super) struct Revision {
    /// The full id of the commit.
    pub commit: String,
    /// The folder's path. It is empty for the repository's root.
    pub path: String,
}

/// The reason why an address has no revision.
pub(super) enum RevisionError {
    /// Git failed for this reason.
    Unavailable(String),
    /// The repository answered, and the address's ref is unknown or ambiguous.
    BadRef(String),
}

impl fmt::Display for RevisionError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unavailable(reason) | Self::BadRef(reason)) = self;
        formatter.write_str(reason)
    }
}

/// Returns what an address stands for now. `known_commit` is the commit of a copy that exists. If
/// the address names that very commit, its history is not fetched again.
pub(super) fn find(
    repository: &Repository,
    address: &Address,
    known_commit: Option<&str>,
    notify: Notify<'_>,
) -> Result<Revision, RevisionError> {
    if let Some(ref_and_path) = address.ref_and_path() {
        return find_at_ref(repository, &ref_and_path, known_commit);
    }

    let refs = repository.refs().map_err(RevisionError::Unavailable)?;
    let Some(head) = refs.commits.get("HEAD") else {
        let reason = "the repository has no commits".to_owned();
        return Err(RevisionError::Unavailable(reason));
    };
    if let Some(branch) = address.presumed_default() {
        check_is_default(branch, address, &refs, notify)?;
    }
    Ok(Revision {
        commit: head.clone(),
        path: address.path_in_repository(),
    })
}

/// Returns the path within the repository of a copy that was made from `commit`.
pub(super) fn path_of_copy(
    repository: &Repository,
    address: &Address,
    commit: &str,
) -> Result<String, RevisionError> {
    match address.ref_and_path() {
        Some(ref_and_path) => Ok(find_at_ref(repository, &ref_and_path, Some(commit))?.path),
        None => Ok(address.path_in_repository()),
    }
}

/// Refuses a URL whose `main` or `master` is not the default branch, since the two would share a
/// copy. A repository without that branch has most likely renamed it, which only gets a warning.
fn check_is_default(
    branch: &str,
    address: &Address,
    refs: &Refs,
    notify: Notify<'_>,
) -> Result<(), RevisionError> {
    if refs.default_branch.as_deref() == Some(branch) {
        return Ok(());
    }

    let ref_and_path = format!("{branch}/{}", address.path_in_repository());
    if !matching_refs(refs, &ref_and_path).is_empty() {
        return Err(RevisionError::BadRef(format!(
            "the URL names `{branch}`, which is not the repository's default branch; write `{}`",
            address.at_ref(branch)
        )));
    }

    notify(Notice::Warning(format!(
        "the repository of `{address}` has no branch `{branch}`, so its default branch is used"
    )));
    Ok(())
}

fn find_at_ref(
    repository: &Repository,
    ref_and_path: &str,
    known_commit: Option<&str>,
) -> Result<Revision, RevisionError> {
    let (first_part, path) = ref_and_path.split_once('/').unwrap_or((ref_and_path, ""));

    // As in git, a full id is never a name, but a name comes before an abbreviated id.
    if !is_commit(first_part) {
        let refs = repository.refs().map_err(RevisionError::Unavailable)?;
        if let Some(revision) = find_named(&refs, ref_and_path)? {
            return Ok(revision);
        }
        if !is_abbreviated_commit(first_part) {
            return Err(unknown_ref_error(&refs, ref_and_path));
        }
    }

    Ok(Revision {
        commit: find_commit(repository, &first_part.to_lowercase(), known_commit)?,
        path: path.to_owned(),
    })
}

fn find_commit(
    repository: &Repository,
    id: &str,
    known_commit: Option<&str>,
) -> Result<String, RevisionError> {
    if let Some(commit) = known_commit
        && commit.starts_with(id)
    {
        return Ok(commit.to_owned());
    }

    match repository.expand_commit(id) {
        Ok(Some(commit)) => Ok(commit),
        Ok(None) => Err(RevisionError::BadRef(format!(
            "`{id}` is not a branch or a tag, nor the id of exactly one commit"
        ))),
        Err(reason) => Err(RevisionError::Unavailable(reason)),
    }
}

/// One way to read a text as a ref and a path.
struct RefMatch<'a> {
    full_name: &'a str,
    commit: &'a str,
    path: &'a str,
    has_same_case: bool,
}

/// Finds the branch or the tag that a text starts with.
fn find_named(refs: &Refs, ref_and_path: &str) -> Result<Option<Revision>, RevisionError> {
    let matches = matching_refs(refs, ref_and_path);
    let Some(chosen) = matches.iter().find(|found| found.has_same_case) else {
        return Ok(None);
    };

    // Names that differ only in case are ambiguous too, since their saved copies would be one.
    for other in &matches {
        if other.commit != chosen.commit || other.path != chosen.path {
            return Err(RevisionError::BadRef(format!(
                "its ref could be `{}` or `{}`; write the ref in full, or write its commit",
                chosen.full_name, other.full_name
            )));
        }
    }
    Ok(Some(Revision {
        commit: chosen.commit.to_owned(),
        path: chosen.path.to_owned(),
    }))
}

/// Returns each ref that a text starts with, by its full or its short name, in any letter case.
fn matching_refs<'a>(refs: &'a Refs, ref_and_path: &'a str) -> Vec<RefMatch<'a>> {
    let mut matches = Vec::new();

    for (full_name, commit) in &refs.commits {
        for name in [full_name.as_str(), short_name(full_name)] {
            if let Some((start, rest)) = ref_and_path.split_at_checked(name.len())
                && start.eq_ignore_ascii_case(name)
                && (rest.is_empty() || rest.starts_with('/'))
            {
                matches.push(RefMatch {
                    full_name,
                    commit,
                    path: rest.trim_matches('/'),
                    has_same_case: start == name,
                });
            }
        }
    }
    matches
}

fn short_name(name: &str) -> &str {
    NAMESPACES
        .iter()
        .find_map(|namespace| name.strip_prefix(namespace))
        .unwrap_or(name)
}

fn unknown_ref_error(refs: &Refs, ref_and_path: &str) -> RevisionError {
    let ref_and_path = short_name(ref_and_path);
    let mut message = format!("`{ref_and_path}` starts with no branch or tag of the repository");

    let names: Vec<_> = refs.commits.keys().map(|name| short_name(name)).collect();
    for typed in crate::paths::prefixes(ref_and_path) {
        if let Some(closest) = suggest::closest(typed, &names) {
            message += &format!("; did you mean `{closest}`?");
            break;
        }
    }
    RevisionError::BadRef(message)
}
