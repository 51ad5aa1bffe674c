//! References to skills, as a request gives them.

use semver::{Comparator, Op, VersionReq};
use stipule_contracts::{SkillId, SkillRef, Version};

use crate::error::{Error, Result};

/// Parses `ID`, `ID@VERSION` or `ID@RANGE`. A version with a dot means exactly that version.
pub fn parse_reference(text: &str) -> Result<SkillRef> {
    SkillRef::exact_or_range(text).map_err(Error::invalid_input)
}

/// Returns the reference that admits every version of a skill.
pub fn any_version(id: &SkillId) -> SkillRef {
    SkillRef {
        id: id.clone(),
        range: None,
    }
}

/// Returns the reference that admits only this version.
pub fn exact_version(id: &SkillId, version: &Version) -> SkillRef {
    let exact = Comparator {
        op: Op::Exact,
        major: version.major,
        minor: Some(version.minor),
        patch: Some(version.patch),
        pre: version.pre.clone(),
    };
    SkillRef {
        id: id.clone(),
        range: Some(VersionReq {
            comparators: vec![exact],
        }),
    }
}

/// Spells a reference as a request would, so an exact version has no `=`.
pub fn spell_reference(reference: &SkillRef) -> String {
    reference.to_string().replacen("@=", "@", 1)
}
