//! Version numbers, and what a step from one to another promises.

use std::fmt;

use schemars::JsonSchema;
use semver::Version;
use serde::Serialize;

/// Parses a version. It may start with `v`, and missing parts are zero, so `2.1` is 2.1.0.
pub fn parse_version(text: &str) -> Result<Version, String> {
    let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let suffix_start = bare.find(['-', '+']).unwrap_or(bare.len());
    let (numbers, suffix) = bare.split_at(suffix_start);
    let padding = match numbers.matches('.').count() {
        0 => ".0.0",
        1 => ".0",
        _ => "",
    };

    Version::parse(&format!("{numbers}{padding}{suffix}"))
        .map_err(|_| format!("`{text}` is not a version such as `2.1.0`"))
}

/// Returns a key for a version's release line. Versions in one line keep each other's contract. A
/// line is a major version or, below 1.0, a minor one.
pub fn release_line(version: &Version) -> (u64, u64) {
    if version.major == 0 {
        (0, version.minor)
    } else {
        (version.major, 0)
    }
}

/// The size of a step between versions, as in semantic versioning. Only a `major` one may break
/// callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(
    missing_docs,
    reason = "variant docs would turn OpenAPI's `enum` into `oneOf`"
)]
pub enum Bump {
    #[default]
    None,
    Patch,
    Minor,
    Major,
}

impl Bump {
    /// Returns what going from one version to another promises. Below 1.0, each part counts as the
    /// next greater one.
    pub fn between(old: &Version, new: &Version) -> Self {
        if new.cmp_precedence(old).is_le() {
            Self::None
        } else if release_line(old) != release_line(new) {
            Self::Major
        } else if new.minor != old.minor || (new.major == 0 && new.patch != old.patch) {
            Self::Minor
        } else {
            Self::Patch
        }
    }

    /// Returns the lowest version after `old` that makes this promise.
    pub fn apply(self, old: &Version) -> Version {
        let next_patch = Version::new(old.major, old.minor, old.patch.saturating_add(1));
        let next_minor = Version::new(old.major, old.minor.saturating_add(1), 0);
        let next_major = Version::new(old.major.saturating_add(1), 0, 0);

        match self {
            Self::None => old.clone(),
            Self::Patch => next_patch,
            Self::Minor if old.major == 0 => next_patch,
            Self::Minor => next_minor,
            Self::Major if old.major == 0 => next_minor,
            Self::Major => next_major,
        }
    }
}

impl fmt::Display for Bump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Patch => "patch",
            Self::Minor => "minor",
            Self::Major => "major",
        })
    }
}
