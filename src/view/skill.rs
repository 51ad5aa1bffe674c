//! Skills, in words.

use serde_json::Value;
use stipule::contracts::schema::Place;
use stipule::contracts::{Schema, Version};
use stipule::engine::store::Release;
use stipule::{ListedSkill, SkillDetails};

use super::{BOLD, DIM, brief_text, counted, inert, labelled, styled};

pub(crate) fn table(skills: &[ListedSkill]) -> String {
    if skills.is_empty() {
        return "No skills.".to_owned();
    }
    let row = |ListedSkill {
                   listing: skill,
                   published,
               }: &ListedSkill| {
        let release = published
            .iter()
            .find(|release| release.version == skill.version);
        let standing = release.map_or(
            if skill.version == Version::new(0, 0, 0) {
                "plain"
            } else {
                "unpublished"
            },
            |release| {
                if release.is_stable {
                    "stable"
                } else {
                    "published"
                }
            },
        );
        let description = brief_text(skill.terms.description.as_deref().unwrap_or_default());
        vec![
            styled(BOLD, inert(skill.id.as_str())),
            skill.version.to_string(),
            styled(DIM, standing),
            skill.terms.risk.to_string(),
            description,
        ]
    };
    super::table(&skills.iter().map(row).collect::<Vec<_>>())
}

pub(crate) fn account(skill: &SkillDetails) -> String {
    let (definition, terms) = (&skill.definition, &skill.definition.terms);
    let mut text = styled(BOLD, format!("{}@{}", definition.id, skill.version));
    text.extend(
        terms
            .description
            .iter()
            .map(|description| format!("\n{}", inert(description))),
    );
    text += "\n";
    let facts = [
        ("folder", inert(skill.path.as_deref().unwrap_or_default())),
        (
            "published",
            skill
                .published
                .iter()
                .map(release)
                .collect::<Vec<_>>()
                .join(", "),
        ),
        ("digest", skill.digest.to_string()),
        ("owner", inert(skill.owner.as_deref().unwrap_or_default())),
        ("risk", terms.risk.to_string()),
        ("requires", terms.required_capabilities.join(", ")),
        ("input", outline(&definition.input_schema)),
        ("output", outline(&definition.output_schema)),
        (
            "context",
            inert(
                &definition
                    .context
                    .keys()
                    .cloned()
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
        ),
        (
            "examples",
            Some(definition.examples.len())
                .filter(|&count| count > 0)
                .map(|count| counted(count, "worked turn"))
                .unwrap_or_default(),
        ),
    ];
    text.extend(
        facts
            .iter()
            .filter(|(_, fact)| !fact.is_empty())
            .map(|(label, fact)| labelled(label, fact)),
    );
    format!("{text}\n\n{}", inert(&definition.instructions))
}

fn release(release: &Release) -> String {
    format!(
        "{}{}",
        release.version,
        if release.is_stable { " (stable)" } else { "" }
    )
}

/// A line for each property, with its type and description.
fn outline(schema: &Schema) -> String {
    let root = schema.root().target().unwrap_or_else(|| schema.root());
    let row = |(name, property): (&str, Place<'_>)| {
        let optional = if root.required().any(|required| required == name) {
            ""
        } else {
            "?"
        };
        let description = property.schema["description"]
            .as_str()
            .map(|text| styled(DIM, brief_text(text)));
        [
            format!("{}{optional}", brief_text(name)),
            brief_text(&type_name(&property)),
        ]
        .into_iter()
        .chain(description)
        .collect()
    };
    let rows: Vec<_> = root.named("properties").into_iter().map(row).collect();
    if rows.is_empty() {
        brief_text(&type_name(&root))
    } else {
        super::table(&rows)
    }
}

fn type_name(place: &Place<'_>) -> String {
    let branches = [place.listed("anyOf"), place.listed("oneOf")].concat();
    let names: Vec<_> = match (
        &place.schema["enum"],
        &place.schema["type"],
        place.child("items"),
    ) {
        (Value::Array(options), ..) => options.iter().map(Value::to_string).collect(),
        (_, Value::String(_), Some(items)) => vec![format!("list of {}", type_name(&items))],
        (_, Value::String(name), None) => vec![name.clone()],
        (_, Value::Array(names), _) => names
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        _ if !branches.is_empty() => branches.iter().map(type_name).collect(),
        _ => {
            vec![
                place.schema["$ref"]
                    .as_str()
                    .and_then(|target| target.rsplit('/').next())
                    .unwrap_or("any")
                    .to_owned(),
            ]
        }
    };
    names.join(" | ")
}
