//! Reads the repository, the ref and the path from the URL of a page or a raw file on GitHub.

use super::address::strip_prefix_ignoring_case;
use super::git::is_abbreviated_commit;

const SCHEMES: [&str; 2] = ["https://", "http://"];
const PAGE_HOSTS: [&str; 2] = ["github.com/", "www.github.com/"];
const RAW_HOST: &str = "raw.githubusercontent.com/";
/// Nearly every URL that is copied from a browser names one of these, and means the default branch.
const USUAL_DEFAULT_BRANCHES: [&str; 2] = ["main", "master"];

/// What a URL refers to.
pub(super) struct GithubUrl {
    /// `Owner/Repo/path` or `Owner/Repo@ref/path`. It is neither decoded nor validated.
    pub path: String,
    /// The branch that is left out of `path`, because it is taken to be the default branch.
    pub presumed_default: Option<&'static str>,
}

/// Returns what a URL refers to, or `None` if the text is not a URL on GitHub.
pub(super) fn parse(text: &str) -> Option<GithubUrl> {
    let text = strip_any_prefix(text, &SCHEMES).unwrap_or(text);
    let raw_location = strip_prefix_ignoring_case(text, RAW_HOST);
    let location = raw_location.or_else(|| strip_any_prefix(text, &PAGE_HOSTS))?;

    let (location, fragment) = location.split_once('#').unwrap_or((location, ""));
    let (location, _query) = location.split_once('?').unwrap_or((location, ""));
    let mut parts: Vec<_> = location.trim_end_matches('/').split('/').collect();
    parts.pop_if(|last| last.eq_ignore_ascii_case("SKILL.md"));

    let [owner, name, rest @ ..] = parts.as_slice() else {
        return Some(without_ref(&parts.join("/"), &[]));
    };
    let repository = format!("{owner}/{}", name.trim_end_matches(".git"));

    let ref_and_path = match rest {
        [_, ..] if raw_location.is_some() => rest.join("/"),
        ["tree" | "blob" | "raw" | "blame", _, ..] => rest[1..].join("/"),
        ["commit", commit] if is_abbreviated_commit(commit) => (*commit).to_owned(),
        ["releases", "tag", _, ..] => format!("refs/tags/{}", rest[2..].join("/")),
        // Package managers write a ref as `Repo.git#ref`.
        [] if name.ends_with(".git") && !fragment.is_empty() => fragment.to_owned(),
        _ => return Some(without_ref(&repository, rest)),
    };
    Some(with_ref(&repository, &ref_and_path))
}

fn with_ref(repository: &str, ref_and_path: &str) -> GithubUrl {
    // GitHub sometimes escapes the slashes in a ref.
    let ref_and_path = ref_and_path.replace("%2F", "/").replace("%2f", "/");

    let unqualified = ref_and_path.trim_start_matches("refs/heads/");
    let parts: Vec<_> = unqualified.split('/').collect();
    let presumed_default = USUAL_DEFAULT_BRANCHES
        .into_iter()
        .find(|branch| *branch == parts[0]);

    if presumed_default.is_some() || parts[0] == "HEAD" {
        return GithubUrl {
            presumed_default,
            ..without_ref(repository, &parts[1..])
        };
    }
    GithubUrl {
        path: format!("{repository}@{ref_and_path}"),
        presumed_default: None,
    }
}

fn without_ref(repository: &str, path: &[&str]) -> GithubUrl {
    let mut parts = vec![repository];
    parts.extend(path);
    GithubUrl {
        path: parts.join("/"),
        presumed_default: None,
    }
}

fn strip_any_prefix<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes
        .iter()
        .find_map(|prefix| strip_prefix_ignoring_case(text, prefix))
}
