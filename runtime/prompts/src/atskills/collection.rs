//! Limits how many skills one address may stand for.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::address::Address;
use crate::paths::prefixes;
use crate::{Error, Result};

const MAX_SKILLS: usize = 128;
const MAX_SUGGESTIONS: usize = 6;

/// Rejects a collection that is too large for any model to use, and names the largest parts of it
/// that are not. `skill_paths` are relative to `address`.
pub(super) fn check_size(address: &Address, skill_paths: &[String]) -> Result<()> {
    if skill_paths.len() <= MAX_SKILLS {
        return Ok(());
    }

    let mut message = format!(
        "`{address}` has {} skills, and at most {MAX_SKILLS} are taken at once. These parts of it \
         fit:",
        skill_paths.len()
    );
    for (path, count) in largest_parts(skill_paths).into_iter().take(MAX_SUGGESTIONS) {
        message += &format!("\n  {} ({count})", address.join(path));
    }
    Err(Error::Failed(message))
}

/// Returns each outermost folder that is within the limit, with its number of skills, largest
/// first.
fn largest_parts(skill_paths: &[String]) -> Vec<(&str, usize)> {
    let mut counts = IndexMap::<&str, usize>::new();
    for skill_path in skill_paths {
        for folder in prefixes(skill_path) {
            *counts.entry(folder).or_default() += 1;
        }
    }

    let mut parts = Vec::new();
    for (&folder, &count) in &counts {
        let parent_fits = match folder.rsplit_once('/') {
            Some((parent, _)) => counts[parent] <= MAX_SKILLS,
            None => false,
        };
        if count <= MAX_SKILLS && !parent_fits {
            parts.push((folder, count));
        }
    }
    parts.sort_by_key(|(_, count)| Reverse(*count));
    parts
}
