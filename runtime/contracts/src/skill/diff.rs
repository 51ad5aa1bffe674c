//! Lists what has changed between two versions of a skill, and the bump that each change needs.

use std::cmp::Reverse;

use super::{Bump, Change, Definition, Skill, SkillMetadata, schema_change};

/// The keys of a definition that a patch may change.
const PATCH_KEYS: &[&str] = &[
    "instructions",
    "description",
    "prompt",
    "examples",
    "context",
    "tools",
    "model_features",
    "cost_hint",
];

/// Returns the changes from `old` to `new`, those with the greatest bump first.
pub fn changes(old: &Skill, new: &Skill) -> Vec<Change> {
    if old.digest == new.digest {
        return Vec::new();
    }
    let old = &old.definition;
    let new = &new.definition;

    let mut changes = schema_change::of_input(&old.input_schema, &new.input_schema);
    changes.extend(schema_change::of_output(
        &old.output_schema,
        &new.output_schema,
    ));
    if old.id != new.id {
        let message = format!("its id changed from `{}` to `{}`", old.id, new.id);
        changes.push(Change::new(Bump::Major, message));
    }
    changes.extend(authority_changes(&old.metadata, &new.metadata));
    changes.extend(wording_changes(old, new));
    changes.extend(file_changes(old, new));

    if changes.is_empty() {
        let message = "the content sent to the model is in a different order";
        changes.push(Change::new(Bump::Patch, message));
    }
    changes.sort_by_key(|change| Reverse(change.bump));
    changes
}

/// Compares what two versions may do. More authority needs a major bump, and less a minor one.
fn authority_changes(old: &SkillMetadata, new: &SkillMetadata) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add = |bump, message: String| changes.push(Change::new(bump, message));

    if old.risk != new.risk {
        let bump = if new.risk > old.risk {
            Bump::Major
        } else {
            Bump::Minor
        };
        let message = format!("its risk changed from {} to {}", old.risk, new.risk);
        add(bump, message);
    }

    for name in difference(&new.required_capabilities, &old.required_capabilities) {
        add(Bump::Major, format!("it now requires `{name}`"));
    }
    for name in difference(&old.required_capabilities, &new.required_capabilities) {
        add(Bump::Minor, format!("it no longer requires `{name}`"));
    }

    for name in difference(&old.requires_approval, &new.requires_approval) {
        if new.required_capabilities.contains(name) {
            add(Bump::Major, format!("`{name}` no longer needs an approval"));
        }
    }
    for name in difference(&new.requires_approval, &old.requires_approval) {
        add(Bump::Minor, format!("`{name}` now needs an approval"));
    }
    changes
}

/// Returns those of `names` that are not in `others`.
fn difference<'a>(names: &'a [String], others: &'a [String]) -> impl Iterator<Item = &'a String> {
    names.iter().filter(|name| !others.contains(name))
}

fn wording_changes(old: &Definition, new: &Definition) -> Vec<Change> {
    let mut changes = Vec::new();
    if old.composed.is_some() != new.composed.is_some() {
        changes.push(Change::new(Bump::Patch, "`mode` changed"));
    }
    if let Some(old) = &old.composed
        && let Some(new) = &new.composed
        && old.frontmatter != new.frontmatter
    {
        changes.push(Change::new(
            Bump::Patch,
            "the frontmatter of its SKILL.md changed",
        ));
    }

    let old = old.to_json();
    let new = new.to_json();
    for key in PATCH_KEYS {
        if old[key] != new[key] {
            changes.push(Change::new(Bump::Patch, format!("`{key}` changed")));
        }
    }
    changes
}

fn file_changes(old: &Definition, new: &Definition) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add = |path: &str, what: &str| {
        changes.push(Change::new(
            Bump::Patch,
            format!("the file `{path}` {what}"),
        ));
    };

    for (path, file) in &new.files {
        match old.files.get(path) {
            None => add(path, "was added"),
            Some(old_file) if old_file != file => add(path, "changed"),
            Some(_) => {}
        }
    }
    for path in old.files.keys() {
        if !new.files.contains_key(path) {
            add(path, "was removed");
        }
    }
    changes
}
