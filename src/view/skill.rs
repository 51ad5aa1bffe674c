//! Renders skills for `stipule skills list` and `stipule skills show`.

use std::collections::BTreeMap;

use serde_json::Value;
use stipule_contracts::schema::Place;
use stipule_contracts::skill::BundledFile;
use stipule_contracts::{Schema, Version};
use stipule_engine::store::Release;
use stipule_service::SkillDetails;
use stipule_workspace::ListedSkill;

use super::layout::{self, Row, labelled};
use super::style::{BOLD, DIM, styled};
use super::text::{brief_text, escape_controls};
use super::units::counted;

/// `skills show` lists at most this many of a skill's files.
const MAX_FILES: usize = 20;

/// Renders a row for each skill.
pub(crate) fn table(skills: &[ListedSkill]) -> String {
    if skills.is_empty() {
        return "No skills.".to_owned();
    }
    let rows: Vec<_> = skills.iter().map(skill_row).collect();
    layout::table(&rows)
}

fn skill_row(skill: &ListedSkill) -> Row {
    let listing = &skill.listing;
    let description = listing.metadata.description.as_deref().unwrap_or_default();

    vec![
        styled(BOLD, escape_controls(listing.id.as_str())),
        listing.version.to_string(),
        styled(DIM, release_status(skill)),
        listing.metadata.risk.to_string(),
        brief_text(description),
    ]
}

fn release_status(skill: &ListedSkill) -> &'static str {
    let version = &skill.listing.version;
    match skill
        .published
        .iter()
        .find(|release| release.version == *version)
    {
        Some(release) if release.is_stable => "stable",
        Some(_) if skill.rolled_back.contains(version) => "rolled back",
        Some(_) => "published",
        // A SKILL.md without a descriptor has this version.
        None if *version == Version::new(0, 0, 0) => "plain",
        None => "unpublished",
    }
}

/// Renders one skill in full: its description, its contract and its instructions.
pub(crate) fn render(skill: &SkillDetails) -> String {
    let definition = &skill.definition;

    let mut text = styled(BOLD, format!("{}@{}", definition.id, skill.version));
    if let Some(description) = &definition.metadata.description {
        text += &format!("\n{}", escape_controls(description));
    }
    text += "\n";

    for (label, value) in properties(skill) {
        if !value.is_empty() {
            text += &labelled(label, &value);
        }
    }
    format!("{text}\n\n{}", escape_controls(&definition.instructions))
}

/// Returns each label with its value, which is empty if the skill has none.
fn properties(skill: &SkillDetails) -> Vec<(&'static str, String)> {
    let definition = &skill.definition;

    let mut releases = Vec::new();
    for release in &skill.published {
        releases.push(release_name(release, &skill.rolled_back));
    }
    let context_names: Vec<_> = definition.context.keys().cloned().collect();
    let examples = match definition.examples.len() {
        0 => String::new(),
        count => counted(count, "worked turn"),
    };

    vec![
        (
            "folder",
            escape_controls(skill.path.as_deref().unwrap_or_default()),
        ),
        ("versions", releases.join(", ")),
        ("digest", skill.digest.to_string()),
        (
            "owner",
            escape_controls(skill.owner.as_deref().unwrap_or_default()),
        ),
        ("risk", definition.metadata.risk.to_string()),
        (
            "requires",
            definition.metadata.required_capabilities.join(", "),
        ),
        ("input", schema_outline(&definition.input_schema)),
        ("output", schema_outline(&definition.output_schema)),
        ("context", escape_controls(&context_names.join(", "))),
        ("examples", examples),
        ("files", file_list(&definition.files)),
    ]
}

fn file_list(files: &BTreeMap<String, BundledFile>) -> String {
    let mut lines: Vec<_> = files
        .keys()
        .take(MAX_FILES)
        .map(|path| brief_text(path))
        .collect();
    if files.len() > MAX_FILES {
        lines.push(format!("and {} more", files.len() - MAX_FILES));
    }
    lines.join("\n")
}

fn release_name(release: &Release, rolled_back: &[Version]) -> String {
    if release.is_stable {
        format!("{} (stable)", release.version)
    } else if rolled_back.contains(&release.version) {
        format!("{} (rolled back)", release.version)
    } else {
        release.version.to_string()
    }
}

/// Renders a line for each property of a schema, with its type and description.
fn schema_outline(schema: &Schema) -> String {
    let root = schema.root().target().unwrap_or_else(|| schema.root());

    let mut rows = Vec::new();
    for (name, property) in root.named("properties") {
        let is_required = root.required().any(|required| required == name);
        let optional_mark = if is_required { "" } else { "?" };

        let mut row = vec![
            format!("{}{optional_mark}", brief_text(name)),
            brief_text(&type_name(&property)),
        ];
        if let Some(description) = property.schema["description"].as_str() {
            row.push(styled(DIM, brief_text(description)));
        }
        rows.push(row);
    }

    if rows.is_empty() {
        return brief_text(&type_name(&root));
    }
    layout::table(&rows)
}

/// Describes the type of a subschema, as in `list of string` and `"low" | "high"`.
fn type_name(place: &Place<'_>) -> String {
    if let Value::Array(options) = &place.schema["enum"] {
        return alternatives(options.iter().map(Value::to_string));
    }

    match &place.schema["type"] {
        Value::String(name) => match place.child("items") {
            Some(items) => format!("list of {}", type_name(&items)),
            None => name.clone(),
        },
        Value::Array(names) => {
            alternatives(names.iter().filter_map(Value::as_str).map(str::to_owned))
        }
        _ => composite_type_name(place),
    }
}

/// Describes a subschema that has no `type`: by its branches, or by the name that it refers to.
fn composite_type_name(place: &Place<'_>) -> String {
    let branches = [place.listed("anyOf"), place.listed("oneOf")].concat();
    if !branches.is_empty() {
        return alternatives(branches.iter().map(type_name));
    }

    match place.schema["$ref"].as_str() {
        Some(target) => target.rsplit('/').next().unwrap_or(target).to_owned(),
        None => "any".to_owned(),
    }
}

fn alternatives(names: impl Iterator<Item = String>) -> String {
    names.collect::<Vec<_>>().join(" | ")
}
