//! What changed between two versions of a skill, and how much of a new number that takes.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Definition, Skill};
use crate::schema::{Verdict, changed_defaults};
use crate::types::{Identity, Object, Type, Variant};
use crate::{Schema, Version, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Bump {
    #[default]
    None,
    Patch,
    Minor,
    Major,
}

impl Bump {
    /// What going from one number to another promises. Below 1.0, each part counts as the next
    /// greater.
    pub fn between(old: &Version, new: &Version) -> Self {
        match new.cmp_precedence(old) {
            std::cmp::Ordering::Less | std::cmp::Ordering::Equal => Self::None,
            _ if line(old) != line(new) => Self::Major,
            _ if new.minor != old.minor || (new.major == 0 && new.patch != old.patch) => {
                Self::Minor
            }
            _ => Self::Patch,
        }
    }

    /// The lowest number after `old` that makes this promise.
    pub fn apply(self, old: &Version) -> Version {
        let [major, minor, patch] =
            [old.major, old.minor, old.patch].map(|part| part.saturating_add(1));
        match (self, old.major) {
            (Self::None, _) => old.clone(),
            (Self::Patch, _) | (Self::Minor, 0) => Version::new(old.major, old.minor, patch),
            (Self::Minor, _) | (Self::Major, 0) => Version::new(old.major, minor, 0),
            (Self::Major, _) => Version::new(major, 0, 0),
        }
    }
}

impl fmt::Display for Bump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Versions in one line keep each other's contract: a major line or, below 1.0, a minor one.
pub fn line(version: &Version) -> (u64, u64) {
    (
        version.major,
        if version.major == 0 { version.minor } else { 0 },
    )
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Change {
    pub bump: Bump,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counterexample: Option<Value>,
}

impl Change {
    pub fn new(bump: Bump, message: impl Into<String>) -> Self {
        Self {
            bump,
            message: message.into(),
            counterexample: None,
        }
    }
}

/// The greatest first.
pub fn changes(old: &Skill, new: &Skill) -> Vec<Change> {
    if old.digest == new.digest {
        return Vec::new();
    }
    let (old, new) = (&old.definition, &new.definition);
    let mut changes = [
        Side::Input.changes(&old.input_schema, &new.input_schema),
        Side::Output.changes(&old.output_schema, &new.output_schema),
    ]
    .concat();
    changes.extend(authority_changes(old, new));
    let (before, after) = (old.to_json(), new.to_json());
    let wording = [
        "instructions",
        "description",
        "prompt",
        "examples",
        "context",
        "tools",
        "model_features",
        "cost_hint",
    ];
    changes.extend(
        wording
            .iter()
            .filter(|key| before[key] != after[key])
            .map(|key| Change::new(Bump::Patch, format!("`{key}` changed"))),
    );
    if changes.is_empty() {
        changes.push(Change::new(
            Bump::Patch,
            "what the model sees is in another order",
        ));
    }
    changes.sort_by_key(|change| std::cmp::Reverse(change.bump));
    changes
}

fn authority_changes(old: &Definition, new: &Definition) -> Vec<Change> {
    let missing =
        |from: &[String], names: &[String], bump, says: &dyn Fn(&str) -> String| -> Vec<Change> {
            names
                .iter()
                .filter(|name| !from.contains(name))
                .map(|name| Change::new(bump, says(name)))
                .collect()
        };
    let (before, after) = (&old.terms, &new.terms);
    let mut unguarded = before.requires_approval.clone();
    unguarded.retain(|name| after.required_capabilities.contains(name));
    let risk = Change::new(
        if after.risk > before.risk {
            Bump::Major
        } else {
            Bump::Minor
        },
        format!("its risk went from {} to {}", before.risk, after.risk),
    );
    [
        Vec::from_iter((old.id != new.id).then(|| {
            Change::new(
                Bump::Major,
                format!("its id went from `{}` to `{}`", old.id, new.id),
            )
        })),
        Vec::from_iter((before.risk != after.risk).then_some(risk)),
        missing(
            &before.required_capabilities,
            &after.required_capabilities,
            Bump::Major,
            &|name| format!("it now requires `{name}`"),
        ),
        missing(
            &after.required_capabilities,
            &before.required_capabilities,
            Bump::Minor,
            &|name| format!("it no longer requires `{name}`"),
        ),
        missing(&after.requires_approval, &unguarded, Bump::Major, &|name| {
            format!("`{name}` no longer needs an approval")
        }),
        missing(
            &before.requires_approval,
            &after.requires_approval,
            Bump::Minor,
            &|name| format!("`{name}` now needs an approval"),
        ),
    ]
    .concat()
}

#[derive(Clone, Copy)]
enum Side {
    Input,
    Output,
}

impl Side {
    fn contract(self, schema: &Schema) -> Schema {
        match self {
            Self::Input => schema.for_callers(),
            Self::Output => schema.clone(),
        }
    }

    fn changes(self, old: &Schema, new: &Schema) -> Vec<Change> {
        if old.document() == new.document() {
            return Vec::new();
        }

        // Callers need not give an input that has a default.
        let old_contract = self.contract(old);
        let new_contract = self.contract(new);
        let before = Type::written_by(&old_contract);
        let after = Type::written_by(&new_contract);
        let (name, verdict, broken, eased) = match self {
            Self::Input => (
                "input",
                before.fits(&new_contract, &new_contract.root()),
                "an input that was valid is now refused",
                "it takes more input",
            ),
            Self::Output => (
                "output",
                after.fits(old, &old.root()),
                "it can give an output that old readers refuse",
                "its output is narrower",
            ),
        };
        let mut changes = Vec::from_iter(match verdict {
            Verdict::Compatible => None,
            Verdict::Incompatible { counterexample } => Some(Change {
                counterexample,
                ..Change::new(Bump::Major, broken)
            }),
            Verdict::Unknown { reason } => Some(Change::new(
                Bump::Major,
                format!("the new {name} cannot be proved compatible: {reason}"),
            )),
        });
        let (lost, gained) = (Excess::of(&before, &after), Excess::of(&after, &before));
        changes.extend(
            lost.properties
                .iter()
                .map(|path| Change::new(Bump::Major, format!("the {name} no longer has `{path}`"))),
        );
        changes.extend(
            gained
                .properties
                .iter()
                .map(|path| Change::new(Bump::Minor, format!("the {name} now has `{path}`"))),
        );
        // Readers were proved to fit on the promise that undeclared properties are dropped.
        if matches!(self, Self::Output) && gained.is_more_open {
            changes.push(Change::new(
                Bump::Major,
                "the output can now have properties that it does not declare",
            ));
        }
        if matches!(self, Self::Input) {
            changes.extend(default_changes(old, new));
        }
        if changes.is_empty() {
            let reworded = || {
                Change::new(
                    Bump::Patch,
                    format!("the {name} schema is worded differently"),
                )
            };
            changes.push(if before.is_equivalent(&after) {
                reworded()
            } else {
                Change::new(Bump::Minor, eased)
            });
        }
        changes
    }
}

/// Another default breaks no caller, but the same call then gives the skill another input.
fn default_changes(old: &Schema, new: &Schema) -> Vec<Change> {
    let show = |default: Option<Value>| {
        default.map_or_else(|| "none".to_owned(), |value| json::brief(&value))
    };

    let mut changes = Vec::new();
    for changed in changed_defaults(old, new) {
        let message = format!(
            "the default of `{}` went from {} to {}",
            changed.path,
            show(changed.old),
            show(changed.new)
        );
        changes.push(Change::new(Bump::Minor, message));
    }
    changes
}

/// What one type has and another does not, in objects that both have.
#[derive(Default)]
struct Excess {
    properties: BTreeSet<String>,
    is_more_open: bool,
    seen: HashSet<(Identity, BTreeSet<Identity>)>,
}

impl Excess {
    fn of(from: &Type, to: &Type) -> Self {
        let mut excess = Self::default();
        excess.compare(from, vec![to.clone()], String::new());
        excess
    }

    fn compare(&mut self, from: &Type, to: Vec<Type>, path: String) {
        let identities = (from.identity(), to.iter().map(Type::identity).collect());
        if to.is_empty() || path.len() > 1024 || !self.seen.insert(identities) {
            return;
        }
        let items = |of: &Type| {
            of.variants()
                .iter()
                .filter_map(Variant::as_list)
                .flat_map(|it| it.first.into_iter().chain([it.rest]))
                .collect::<Vec<_>>()
        };
        items(from).iter().for_each(|item| {
            self.compare(
                item,
                to.iter().flat_map(items).collect(),
                format!("{path}[]"),
            )
        });
        for object in from.variants().iter().filter_map(Variant::as_object) {
            let mut others: Vec<_> = to
                .iter()
                .flat_map(Type::variants)
                .filter_map(Variant::as_object)
                .collect();
            // In a tagged union, a branch is held to the branch with its tag.
            let is_union = others.len() > 1;
            others.retain(|other| !is_union || !object.is_told_apart_from(other));
            if !others.is_empty() {
                self.compare_object(&object, &others, &path);
            }
        }
    }

    fn compare_object(&mut self, object: &Object, others: &[Object], path: &str) {
        if let Some(rest) = &object.rest {
            self.is_more_open |= others.iter().all(|other| other.rest.is_none());
            self.compare(
                rest,
                others
                    .iter()
                    .filter_map(|other| other.rest.clone())
                    .collect(),
                format!("{path}.*"),
            );
        }
        for (name, field) in object.fields.iter() {
            let path = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            match others
                .iter()
                .filter_map(|other| Some(other.fields.get(name)?.of.clone()))
                .collect::<Vec<_>>()
            {
                kept if kept.is_empty() => _ = self.properties.insert(path),
                kept => self.compare(&field.of, kept, path),
            }
        }
    }
}
