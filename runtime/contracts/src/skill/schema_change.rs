//! Lists what has changed between two versions of a skill's input schema or output schema.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use stipule_source::json;

use super::{Bump, Change};
use crate::Schema;
use crate::schema::{Compatibility, changed_defaults};
use crate::types::{Identity, Object, Type, Variant};

/// The search for added and removed properties stops at a path of this many bytes.
const MAX_PATH_BYTES: usize = 1024;

/// The words in which the changes of one schema are described.
struct Wording {
    name: &'static str,
    incompatible: &'static str,
    compatible: &'static str,
}

const INPUT: Wording = Wording {
    name: "input",
    incompatible: "an input that was valid is now rejected",
    compatible: "it accepts more inputs",
};
const OUTPUT: Wording = Wording {
    name: "output",
    incompatible: "it can return an output that the old schema rejects",
    compatible: "its output schema is stricter",
};

/// Compares input schemas. The new one must accept all that old callers send.
pub(super) fn of_input(old: &Schema, new: &Schema) -> Vec<Change> {
    if old.document() == new.document() {
        return Vec::new();
    }

    // Callers need not give an input that has a default.
    let new_contract = new.for_callers();
    let old_type = Type::of_schema(&old.for_callers());
    let new_type = Type::of_schema(&new_contract);

    let verdict = old_type.fits(&new_contract, &new_contract.root());
    let removed = Excess::of(&old_type, &new_type);
    let added = Excess::of(&new_type, &old_type);
    let mut changes = INPUT.describe(verdict, &removed, &added);
    changes.extend(default_changes(old, new));

    if changes.is_empty() {
        changes.push(INPUT.describe_compatible(&old_type, &new_type));
    }
    changes
}

/// Compares output schemas. Old readers must accept all that the new one gives.
pub(super) fn of_output(old: &Schema, new: &Schema) -> Vec<Change> {
    if old.document() == new.document() {
        return Vec::new();
    }

    let old_type = Type::of_schema(old);
    let new_type = Type::of_schema(new);

    let verdict = new_type.fits(old, &old.root());
    let removed = Excess::of(&old_type, &new_type);
    let added = Excess::of(&new_type, &old_type);
    let mut changes = OUTPUT.describe(verdict, &removed, &added);

    // Readers were proved to fit on the promise that undeclared properties are dropped.
    if added.is_more_open {
        let message = "the output can now have properties that it does not declare";
        changes.push(Change::new(Bump::Major, message));
    }

    if changes.is_empty() {
        changes.push(OUTPUT.describe_compatible(&old_type, &new_type));
    }
    changes
}

impl Wording {
    /// Describes any incompatibility, and each property that was removed or added.
    fn describe(&self, verdict: Compatibility, removed: &Excess, added: &Excess) -> Vec<Change> {
        let name = self.name;
        let mut changes = Vec::new();

        match verdict {
            Compatibility::Compatible => {}
            Compatibility::Incompatible { counterexample } => changes.push(Change {
                counterexample,
                ..Change::new(Bump::Major, self.incompatible)
            }),
            Compatibility::Unknown { reason } => {
                let message = format!("the new {name} cannot be proved compatible: {reason}");
                changes.push(Change::new(Bump::Major, message));
            }
        }

        for path in &removed.properties {
            let message = format!("the {name} no longer has `{path}`");
            changes.push(Change::new(Bump::Major, message));
        }
        for path in &added.properties {
            let message = format!("the {name} now has `{path}`");
            changes.push(Change::new(Bump::Minor, message));
        }
        changes
    }

    /// Describes schemas that differ, but are compatible and have the same properties.
    fn describe_compatible(&self, old: &Type, new: &Type) -> Change {
        if old.is_equivalent(new) {
            let message = format!(
                "the {} schema is written differently but is equivalent",
                self.name
            );
            Change::new(Bump::Patch, message)
        } else {
            Change::new(Bump::Minor, self.compatible)
        }
    }
}

/// Describes each changed default. That breaks no caller, but the same call then gives the skill
/// another input.
fn default_changes(old: &Schema, new: &Schema) -> Vec<Change> {
    let show = |default: Option<Value>| match default {
        Some(value) => json::brief(&value),
        None => "none".to_owned(),
    };

    let mut changes = Vec::new();
    for changed in changed_defaults(old, new) {
        let message = format!(
            "the default of `{}` changed from {} to {}",
            changed.path,
            show(changed.old),
            show(changed.new)
        );
        changes.push(Change::new(Bump::Minor, message));
    }
    changes
}

/// What one type has and another lacks, in the objects that both have.
#[derive(Default)]
struct Excess {
    /// The paths of the properties that only the first type has.
    properties: BTreeSet<String>,
    /// Whether the first type allows undeclared properties somewhere that the other does not.
    is_more_open: bool,
    /// The comparisons that have been made, so that recursive types come to an end.
    seen: HashSet<(Identity, BTreeSet<Identity>)>,
    /// The types of those comparisons. An identity is an address, which a later type could get if
    /// these were dropped.
    compared: Vec<Type>,
}

impl Excess {
    fn of(ours: &Type, theirs: &Type) -> Self {
        let mut excess = Self::default();
        excess.compare(ours, std::slice::from_ref(theirs), "");
        excess
    }

    /// Compares our type at a path with every type that the other side can have there.
    fn compare(&mut self, ours: &Type, theirs: &[Type], path: &str) {
        if theirs.is_empty() || path.len() > MAX_PATH_BYTES {
            return;
        }
        let their_identities = theirs.iter().map(Type::identity).collect();
        if !self.seen.insert((ours.identity(), their_identities)) {
            return;
        }
        self.compared.push(ours.clone());
        self.compared.extend_from_slice(theirs);

        for item in item_types(ours) {
            let their_items: Vec<_> = theirs.iter().flat_map(item_types).collect();
            self.compare(&item, &their_items, &format!("{path}[]"));
        }

        for object in ours.variants().iter().filter_map(Variant::as_object) {
            let counterparts = counterparts(&object, theirs);
            if !counterparts.is_empty() {
                self.compare_object(&object, &counterparts, path);
            }
        }
    }

    fn compare_object(&mut self, ours: &Object, theirs: &[Object], path: &str) {
        if let Some(rest) = &ours.rest {
            let their_rests: Vec<_> = theirs
                .iter()
                .filter_map(|object| object.rest.clone())
                .collect();
            self.is_more_open |= their_rests.is_empty();
            self.compare(rest, &their_rests, &format!("{path}.*"));
        }

        for (name, field) in ours.fields.iter() {
            let path = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            let their_fields = theirs.iter().filter_map(|object| object.fields.get(name));
            let their_types: Vec<_> = their_fields.map(|field| field.value_type.clone()).collect();

            if their_types.is_empty() {
                self.properties.insert(path);
            } else {
                self.compare(&field.value_type, &their_types, &path);
            }
        }
    }
}

/// Returns the types of the items of every list in a type.
fn item_types(union: &Type) -> Vec<Type> {
    let mut items = Vec::new();
    for list in union.variants().iter().filter_map(Variant::as_list) {
        items.extend(list.item_types().cloned());
    }
    items
}

/// Returns the objects in `types` that `object` is compared with. In a tagged union, those are the
/// branches with its tag.
fn counterparts(object: &Object, types: &[Type]) -> Vec<Object> {
    let variants = types.iter().flat_map(Type::variants);
    let mut objects: Vec<_> = variants.filter_map(Variant::as_object).collect();
    if objects.len() > 1 {
        objects.retain(|other| !object.differs_by_tag(other));
    }
    objects
}
