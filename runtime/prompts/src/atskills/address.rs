//! Parses the address of a skill. A parsed address cannot leave the folder that it is joined to.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::github_url;
use crate::{Error, Result};

/// A remote address starts with this many segments: its host's folder, an owner and a name.
const REMOTE_ROOT_SEGMENTS: usize = 3;
/// This segment of a `gh:` address is `Repo`, or `Repo@ref`.
const REPOSITORY_SEGMENT: usize = 2;

/// The address of a skill, or of a collection of skills.
///
/// `gh:Owner/Repo@ref/path` names a branch, a tag or a commit. The ref is part of the path on disk,
/// so each ref has its own copies. A ref may contain `/`, and only the repository knows where it
/// ends and the path begins.
#[derive(Clone, Debug, Eq)]
pub struct Address {
    host: Host,
    /// The path on disk, which for a remote address starts with `gh` or `hub`.
    segments: Vec<String>,
    /// The branch, `main` or `master`, that a URL named and that is taken to be the default branch.
    presumed_default: Option<&'static str>,
}

/// A presumed default branch is only something to verify, and does not make another address.
impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.host == other.host && self.segments == other.segments
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Host {
    Local,
    Github,
    Hub,
}

impl Host {
    /// Returns the folder that copies from this host are kept in, which is also its scheme.
    fn folder(self) -> Option<&'static str> {
        match self {
            Self::Local => None,
            Self::Github => Some("gh"),
            Self::Hub => Some("hub"),
        }
    }
}

/// An address with the actions that follow it, as in `gh:Owner/Repo:save:install`.
#[derive(Clone, Debug)]
pub struct Reference {
    /// The address without the actions.
    pub address: Address,
    /// Whether the skill is to be saved into the project.
    pub saves: bool,
    /// Whether the skill is to be added to `.autotrigger`.
    pub installs: bool,
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(mut text: &str) -> Result<Self> {
        let mut saves = false;
        let mut installs = false;
        while let Some((before, action)) = text.rsplit_once(':') {
            match action {
                "save" => saves = true,
                "install" => installs = true,
                _ => break,
            }
            text = before;
        }

        Ok(Self {
            address: text.parse()?,
            saves,
            installs,
        })
    }
}

impl Address {
    /// Returns the address of a folder in `.atskills/`, in the letter case that it has there.
    pub(super) fn local(path: &str) -> Self {
        let root = Self {
            host: Host::Local,
            segments: Vec::new(),
            presumed_default: None,
        };
        root.join(path)
    }

    /// Returns the path within `.atskills/` or the cache.
    pub fn disk_path(&self) -> String {
        self.segments.join("/")
    }

    /// Returns the parts of [`Self::disk_path`].
    pub(super) fn segments(&self) -> &[String] {
        &self.segments
    }

    /// Returns whether the address is on GitHub, and so can be fetched.
    pub fn is_on_github(&self) -> bool {
        self.host == Host::Github
    }

    /// Returns whether this is a `hub:` address.
    pub(super) fn is_on_hub(&self) -> bool {
        self.host == Host::Hub
    }

    /// Returns whether this address is `other`, or below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.host == other.host && self.segments.starts_with(&other.segments)
    }

    /// Returns the URL of a `gh:` address's repository.
    pub(super) fn repository_url(&self) -> String {
        let owner = &self.segments[REPOSITORY_SEGMENT - 1];
        let (name, _) = split_ref(&self.segments[REPOSITORY_SEGMENT]);
        format!("https://github.com/{owner}/{name}.git")
    }

    /// Returns the path within the repository, for a `gh:` address that has no ref.
    pub(super) fn path_in_repository(&self) -> String {
        self.segments[REMOTE_ROOT_SEGMENTS..].join("/")
    }

    /// Returns all that follows the `@` of a `gh:` address: the ref, and then any path.
    pub(super) fn ref_and_path(&self) -> Option<String> {
        let (_, git_ref) = split_ref(&self.segments[REPOSITORY_SEGMENT]);

        let mut parts = vec![git_ref?];
        for segment in &self.segments[REMOTE_ROOT_SEGMENTS..] {
            parts.push(segment);
        }
        Some(parts.join("/"))
    }

    /// Returns the branch that a URL named, if this address takes it to be the default branch.
    pub(super) fn presumed_default(&self) -> Option<&'static str> {
        self.presumed_default
    }

    /// Returns the same path at a ref, for a `gh:` address that has none.
    pub(super) fn at_ref(&self, git_ref: &str) -> Self {
        let mut address = self.clone();
        address.segments[REPOSITORY_SEGMENT] += &format!("@{git_ref}");
        address.presumed_default = None;
        address
    }

    /// Returns this address, and then each address above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let min_length = match self.host {
            Host::Local => 1,
            Host::Github | Host::Hub => REMOTE_ROOT_SEGMENTS,
        };
        (min_length..=self.segments.len()).rev().map(|length| Self {
            host: self.host,
            segments: self.segments[..length].to_vec(),
            presumed_default: self.presumed_default,
        })
    }

    /// Returns the address at a path below this one.
    pub(super) fn join(&self, path: &str) -> Self {
        let mut address = self.clone();
        for segment in path.split('/') {
            if !segment.is_empty() {
                address.segments.push(segment.to_owned());
            }
        }
        address
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim().trim_start_matches("@skills:"))
            .map_err(|reason| Error::Refused(format!("`{text}` is not an address: {reason}")))
    }
}

/// The text parses back to the same address, also when it stands in a message.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut segments = self.segments.as_slice();
        if let Some(scheme) = self.host.folder() {
            write!(formatter, "{scheme}:")?;
            segments = &segments[1..];
        }

        let path = segments
            .join("/")
            .replace('%', "%25")
            .replace(' ', "%20")
            .replace(':', "%3A");
        formatter.write_str(&path)
    }
}

/// Parses an address. The error says why the text is not one.
fn parse(text: &str) -> Result<Address, &'static str> {
    if let Some(url) = github_url::parse(text) {
        let mut address = from_parts(Host::Github, url.path.split('/').collect())?;
        address.presumed_default = url.presumed_default;
        return Ok(address);
    }

    let (host, parts) = split_host(text)?;
    from_parts(host, parts)
}

fn from_parts(host: Host, parts: Vec<&str>) -> Result<Address, &'static str> {
    let mut segments = Vec::new();
    for part in parts {
        let segment = decode_segment(part)?;
        match host {
            Host::Github => segments.push(segment),
            Host::Local | Host::Hub => segments.push(segment.to_lowercase()),
        }
    }

    match (host, segments.as_slice()) {
        (Host::Local, _) | (Host::Hub, [_, _]) => {}
        (Host::Hub, _) => return Err("write `hub:owner/name`"),
        (Host::Github, [owner, name, ..]) if is_github_name(owner) && is_repository(name) => {}
        (Host::Github, _) => {
            return Err("write `gh:Owner/Repo` or `gh:Owner/Repo@ref`, and then any path");
        }
    }

    if let Some(folder) = host.folder() {
        segments.insert(0, folder.to_owned());
    }
    Ok(Address {
        host,
        segments,
        presumed_default: None,
    })
}

/// Returns the host that an address names, and the parts of the path after it.
fn split_host(text: &str) -> Result<(Host, Vec<&str>), &'static str> {
    if let Some(path) = strip_prefix_ignoring_case(text, "gh:") {
        return Ok((Host::Github, path.split('/').collect()));
    }
    if let Some(path) = strip_prefix_ignoring_case(text, "hub:") {
        return Ok((Host::Hub, path.split('/').collect()));
    }

    let parts: Vec<_> = text.split('/').collect();
    let has_other_scheme = parts.first().is_some_and(|first| first.contains(':'));
    if has_other_scheme {
        return Err(
            "it is a path in `.atskills/`, `gh:Owner/Repo[/path]`, a github.com URL or \
             `hub:owner/name`",
        );
    }
    Ok((Host::Local, parts))
}

/// Splits `Repo@ref` into the repository's name and the ref, or the ref's first part.
fn split_ref(segment: &str) -> (&str, Option<&str>) {
    match segment.split_once('@') {
        Some((name, git_ref)) => (name, Some(git_ref)),
        None => (segment, None),
    }
}

fn is_repository(segment: &str) -> bool {
    let (name, git_ref) = split_ref(segment);
    is_github_name(name) && is_safe_segment(name) && git_ref.is_none_or(is_safe_segment)
}

fn decode_segment(part: &str) -> Result<String, &'static str> {
    let Ok(segment) = percent_decode_str(part).decode_utf8() else {
        return Err("a part of it is not UTF-8");
    };
    if segment.is_empty() {
        return Err("a part of it is empty; it has no `/` at its start or end, and no `//`");
    }
    if !is_safe_segment(&segment) {
        return Err(
            "a part of it is `.`, `..` or `.git`, or has a separator or a control character",
        );
    }
    Ok(segment.into_owned())
}

/// Returns whether a name is safe to use as one component of a path.
pub(super) fn is_safe_segment(segment: &str) -> bool {
    let is_reserved = matches!(segment, "" | "." | "..") || segment.eq_ignore_ascii_case(".git");
    let has_separator = segment.contains(['/', '\\']) || (cfg!(windows) && segment.contains(':'));
    !is_reserved && !has_separator && !segment.contains(char::is_control)
}

fn is_github_name(name: &str) -> bool {
    name.chars()
        .all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

/// Returns the text after a prefix, which may be in any letter case.
pub(super) fn strip_prefix_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
