//! Where a skill is. An address that has been parsed cannot leave the folder that it is joined to.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    origin: Origin,
    /// Its path on disk, which for a remote one starts with `gh` or `hub`.
    segments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Local,
    Github,
    Hub,
}

impl Address {
    /// Also says whether it ends in `:save`, and whether in `:install`.
    pub fn with_verbs(typed: &str) -> Result<(Self, bool, bool)> {
        let (mut rest, mut saves, mut installs) = (typed, false, false);
        while let Some((before, verb @ ("save" | "install"))) = rest.rsplit_once(':') {
            (rest, saves, installs) = (
                before,
                saves || verb == "save",
                installs || verb == "install",
            );
        }
        Ok((rest.parse()?, saves, installs))
    }

    /// Of a folder in `.atskills/`, in the letter case that it has there.
    pub(super) fn of_folder(path: &str) -> Self {
        Self {
            origin: Origin::Local,
            segments: Vec::new(),
        }
        .below(path)
    }

    pub fn disk_path(&self) -> String {
        self.segments.join("/")
    }

    pub(super) fn segments(&self) -> &[String] {
        &self.segments
    }

    pub fn is_fetched(&self) -> bool {
        self.origin == Origin::Github
    }

    pub(super) fn is_on_hub(&self) -> bool {
        self.origin == Origin::Hub
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.origin == other.origin && self.segments.starts_with(&other.segments)
    }

    /// The URL of a `gh:` address's repository, and the path within that.
    pub(super) fn repository(&self) -> (String, String) {
        let (repository, path) = self.segments.split_at(self.segments.len().min(3));
        (
            format!("https://github.com/{}.git", repository[1..].join("/")),
            path.join("/"),
        )
    }

    /// This, and each address above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        (if self.origin == Origin::Local { 1 } else { 3 }..=self.segments.len())
            .rev()
            .map(|length| Self {
                origin: self.origin,
                segments: self.segments[..length].to_vec(),
            })
    }

    pub(super) fn below(&self, path: &str) -> Self {
        let more = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .map(str::to_owned);
        Self {
            origin: self.origin,
            segments: self.segments.iter().cloned().chain(more).collect(),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let refuse = |why: &str| Error::Refused(format!("`{typed}` is not an address: {why}"));
        let bare = typed.trim().trim_start_matches("@skills:");
        let after = |prefix: &str| {
            bare.split_at_checked(prefix.len())
                .filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
                .map(|(_, rest)| rest)
        };
        let web = ["https://", "http://", ""]
            .iter()
            .flat_map(|scheme| ["", "www."].map(|www| format!("{scheme}{www}github.com/")));
        let (origin, written) = match (
            web.into_iter().find_map(|prefix| after(&prefix)),
            after("gh:"),
            after("hub:"),
        ) {
            (Some(path), ..) => (Origin::Github, in_url(path)),
            (_, Some(path), _) => (Origin::Github, path.split('/').collect()),
            (.., Some(path)) => (Origin::Hub, path.split('/').collect()),
            _ if bare
                .split('/')
                .next()
                .is_some_and(|first| first.contains(':')) =>
            {
                return Err(refuse(
                    "it is a path in `.atskills/`, `gh:Owner/Repo[/path]`, a github.com URL or `hub:owner/name`",
                ));
            }
            _ => (Origin::Local, bare.split('/').collect()),
        };
        let mut segments = Vec::from_iter(
            [(Origin::Github, "gh"), (Origin::Hub, "hub")]
                .iter()
                .filter(|(it, _)| *it == origin)
                .map(|(_, folder)| (*folder).to_owned()),
        );
        for part in &written {
            let segment = percent_decode_str(part)
                .decode_utf8()
                .map_err(|_| refuse("a part of it is not UTF-8"))?;
            match segment.as_ref() {
                "" => {
                    return Err(refuse(
                        "a part of it is empty; it has no `/` at its start or end, and no `//`",
                    ));
                }
                _ if !is_plain(&segment) => {
                    return Err(refuse(
                        "a part of it is `.`, `..` or `.git`, or has a separator or a control character",
                    ));
                }
                _ => segments.push(if origin == Origin::Github {
                    segment.into_owned()
                } else {
                    segment.to_lowercase()
                }),
            }
        }
        let is_name = |segment: &String| {
            segment
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match origin {
            Origin::Github if written.len() < 2 || !segments[1..3].iter().all(is_name) => {
                Err(refuse("write `gh:Owner/Repo`, and then any path"))
            }
            Origin::Hub if written.len() != 2 => Err(refuse("write `hub:owner/name`")),
            _ => Ok(Self { origin, segments }),
        }
    }
}

pub(super) fn is_plain(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..")
        && !segment.eq_ignore_ascii_case(".git")
        && !segment.contains(|c: char| {
            c == '/' || c == '\\' || c.is_control() || (cfg!(windows) && c == ':')
        })
}

/// The segments of a page's path that name the skill.
fn in_url(path: &str) -> Vec<&str> {
    let mut segments: Vec<_> = path
        .split(['?', '#'])
        .next()
        .unwrap_or(path)
        .trim_end_matches('/')
        .split('/')
        .collect();
    if let [_, _, "tree" | "blob", _, ..] = segments[..] {
        segments.drain(2..4);
    }
    segments
        .get_mut(1)
        .into_iter()
        .for_each(|repository| *repository = repository.trim_end_matches(".git"));
    segments.pop_if(|last| last.eq_ignore_ascii_case("SKILL.md"));
    segments
}

/// It reads back as itself, also in a message.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, skipped) = match self.origin {
            Origin::Local => ("", 0),
            Origin::Github => ("gh:", 1),
            Origin::Hub => ("hub:", 1),
        };
        let path = self.segments[skipped..]
            .join("/")
            .replace('%', "%25")
            .replace(' ', "%20")
            .replace(':', "%3A");
        write!(f, "{prefix}{path}")
    }
}
