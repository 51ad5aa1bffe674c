//! A workflow's input schema as that of a tool's arguments.
//!
//! Providers refuse a tool whose schema has `oneOf`, `anyOf` or `allOf` at its top, and with it the
//! whole request. So those are flattened into one set of properties. The workflow's own schema
//! still validates each call.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use stipule_contracts::schema::{Kinds, Place, inline_root_ref};

const UNIONS: [&str; 2] = ["oneOf", "anyOf"];
/// The keywords that bring other schemas to bear on the whole object.
const COMPOSING: [&str; 4] = ["oneOf", "anyOf", "allOf", "$ref"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// The name under `$defs` of the schema as it was written.
const ORIGINAL: &str = "stipule_input";

/// Returns the schema to list, unless the input is not an object.
pub(super) fn schema_of(document: &Value) -> Option<Value> {
    let shape = Shapes::default().of(&Place::root(document));
    if shape.kinds.without(Kinds::NULL) != Kinds::OBJECT {
        return None;
    }

    let mut listed = inline_root_ref(document.clone());
    listed
        .as_object_mut()?
        .insert("type".to_owned(), "object".into());
    if COMPOSING
        .iter()
        .any(|keyword| listed.get(keyword).is_some())
    {
        flatten(listed.as_object_mut()?, shape);
        keep_references(&mut listed, document);
    }
    Some(listed)
}

fn flatten(listed: &mut Map<String, Value>, shape: Shape) {
    for keyword in COMPOSING {
        listed.shift_remove(keyword);
    }
    // It could now refuse a property that a branch has admitted without naming it.
    listed.shift_remove("unevaluatedProperties");

    let mut properties = Map::new();
    for property in shape.properties {
        properties.insert(property.name, combined("allOf", property.schemas));
    }
    listed.insert("properties".to_owned(), properties.into());
    if !shape.required.is_empty() {
        listed.insert("required".to_owned(), shape.required.into());
    }

    if !shape.rules.is_empty() {
        let mut sentences = Vec::from_iter(
            listed
                .get("description")
                .and_then(Value::as_str)
                .map(str::to_owned),
        );
        sentences.extend(shape.rules);
        listed.insert("description".to_owned(), sentences.join(" ").into());
    }
}

/// A reference may point into a part that has been flattened, so it is sent to a copy of the schema
/// as it was written.
fn keep_references(listed: &mut Value, document: &Value) {
    if positional_references(listed).is_empty() {
        return;
    }

    let mut original = document.clone();
    if let Some(original) = original.as_object_mut() {
        for keyword in DEFINITIONS.into_iter().chain(["$id", "$schema"]) {
            original.shift_remove(keyword);
        }
    }
    if !listed["$defs"].is_object() {
        listed["$defs"] = json!({});
    }
    listed["$defs"][ORIGINAL] = original;

    for (pointer, target) in positional_references(listed) {
        if let Some(schema) = listed.pointer_mut(&pointer) {
            schema["$ref"] = format!("#/$defs/{ORIGINAL}/{target}").into();
        }
    }
}

/// Returns the place and the target of each reference to a part of the schema that is not one of
/// its definitions.
fn positional_references(document: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for place in Place::root(document).descendants() {
        let Some(target) = place.schema["$ref"]
            .as_str()
            .and_then(|reference| reference.strip_prefix("#/"))
        else {
            continue;
        };
        let top = target.split('/').next().unwrap_or_default();
        if !DEFINITIONS.contains(&top) {
            found.push((place.pointer().to_owned(), target.to_owned()));
        }
    }
    found
}

/// What a schema says of an object, with all that it is composed of.
#[derive(Clone)]
struct Shape {
    kinds: Kinds,
    properties: Vec<Property>,
    required: Vec<String>,
    /// What the flat schema cannot say, in sentences for a model.
    rules: Vec<String>,
}

#[derive(Clone)]
struct Property {
    name: String,
    /// All of them hold.
    schemas: Vec<Value>,
    /// Whether only some branches of a union declare it.
    is_partial: bool,
}

/// The shapes of a document's subschemas, each worked out once.
#[derive(Default)]
struct Shapes(HashMap<String, Shape>);

impl Shapes {
    fn of(&mut self, place: &Place<'_>) -> Shape {
        if let Some(known) = self.0.get(place.pointer()) {
            return known.clone();
        }

        // A reference that leads back here finds this much, and so ends.
        let mut shape = Shape::declared_at(place);
        self.0.insert(place.pointer().to_owned(), shape.clone());

        for part in place.target().into_iter().chain(place.listed("allOf")) {
            shape.intersect(self.of(&part));
        }
        for keyword in UNIONS {
            let branches: Vec<_> = place
                .listed(keyword)
                .iter()
                .map(|branch| self.of(branch))
                .collect();
            if !branches.is_empty() {
                shape.intersect(Shape::union(keyword, branches));
            }
        }

        self.0.insert(place.pointer().to_owned(), shape.clone());
        shape
    }
}

impl Shape {
    fn declared_at(place: &Place<'_>) -> Self {
        let schema = place.schema;

        // Whoever lists properties and no type means an object.
        let mut kinds = Kinds::allowed_by(schema);
        if schema.get("type").is_none()
            && (schema.get("properties").is_some() || schema.get("required").is_some())
        {
            kinds = Kinds::OBJECT;
        }

        let mut properties = Vec::new();
        for (name, property) in place.named("properties") {
            properties.push(Property {
                name: name.to_owned(),
                schemas: vec![property.schema.clone()],
                is_partial: false,
            });
        }

        let required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        Self {
            kinds,
            properties,
            required: required.map(str::to_owned).collect(),
            rules: Vec::new(),
        }
    }

    fn property(&self, name: &str) -> Option<&Property> {
        self.properties
            .iter()
            .find(|property| property.name == name)
    }

    fn intersect(&mut self, other: Self) {
        self.kinds = self.kinds.and(other.kinds);
        add_new(&mut self.required, other.required);
        add_new(&mut self.rules, other.rules);

        for property in other.properties {
            // What only some branches say of a property must not narrow what holds for all of them.
            match self
                .properties
                .iter_mut()
                .find(|known| known.name == property.name)
            {
                None => self.properties.push(property),
                Some(_) if property.is_partial => {}
                Some(known) if known.is_partial => *known = property,
                Some(known) => add_new(&mut known.schemas, property.schemas),
            }
        }
    }

    fn union(keyword: &str, mut branches: Vec<Self>) -> Self {
        let kinds = branches
            .iter()
            .fold(Kinds::NONE, |kinds, branch| kinds.or(branch.kinds));
        branches.retain(|branch| branch.kinds.overlaps(Kinds::OBJECT));

        let mut names = Vec::new();
        for branch in &branches {
            add_new(
                &mut names,
                branch
                    .properties
                    .iter()
                    .map(|property| property.name.clone()),
            );
        }
        let properties = names
            .into_iter()
            .map(|name| Property::in_any(name, &branches))
            .collect();

        let mut required = branches
            .first()
            .map(|branch| branch.required.clone())
            .unwrap_or_default();
        required.retain(|name| branches.iter().all(|branch| branch.required.contains(name)));

        let rules = if let [only] = &branches[..] {
            only.rules.clone()
        } else {
            let how_many = if keyword == "oneOf" {
                "exactly"
            } else {
                "at least"
            };
            let forms: Vec<_> = branches.iter().map(Self::in_words).collect();
            vec![format!(
                "The arguments must have {how_many} one of these forms: {}.",
                forms.join(" or ")
            )]
        };
        Self {
            kinds,
            properties,
            required,
            rules,
        }
    }

    /// Returns a form such as `(method = "card", number, optional holder)`.
    fn in_words(&self) -> String {
        let mut names: Vec<_> = self
            .properties
            .iter()
            .map(|property| property.name.clone())
            .collect();
        add_new(&mut names, self.required.clone());

        let mut words = Vec::new();
        for name in names {
            let prefix = if self.required.contains(&name) {
                ""
            } else {
                "optional "
            };
            match self.property(&name).and_then(Property::constant) {
                Some(constant) => words.push(format!("{prefix}{name} = {constant}")),
                None => words.push(format!("{prefix}{name}")),
            }
        }
        format!("({})", words.join(", "))
    }
}

impl Property {
    fn in_any(name: String, branches: &[Shape]) -> Self {
        let mut alternatives = Vec::new();
        let mut is_partial = false;
        for branch in branches {
            match branch.property(&name) {
                Some(property) => {
                    is_partial |= property.is_partial;
                    add_new(
                        &mut alternatives,
                        [combined("allOf", property.schemas.clone())],
                    );
                }
                None => is_partial = true,
            }
        }
        Self {
            name,
            schemas: vec![combined("anyOf", alternatives)],
            is_partial,
        }
    }

    fn constant(&self) -> Option<&Value> {
        self.schemas.iter().find_map(
            |schema| match schema["enum"].as_array().map(Vec::as_slice) {
                Some([only]) => Some(only),
                _ => schema.get("const"),
            },
        )
    }
}

fn combined(keyword: &str, mut schemas: Vec<Value>) -> Value {
    if schemas.len() == 1 {
        schemas.remove(0)
    } else {
        json!({keyword: schemas})
    }
}

fn add_new<T: PartialEq>(known: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}

#[cfg(test)]
mod tests {
    use stipule_contracts::Schema;

    use super::*;

    fn listed(document: &Value) -> Schema {
        let listed = schema_of(document).unwrap();
        assert!(
            COMPOSING
                .iter()
                .all(|keyword| listed.get(keyword).is_none()),
            "{listed}"
        );
        Schema::new(listed).unwrap()
    }

    #[test]
    fn a_union_keeps_its_properties_and_tells_its_forms() {
        let document = json!({
            "description": "A payment.",
            "oneOf": [{"$ref": "#/$defs/card"}, {"type": "null"}, {
                "required": ["method", "iban"],
                "properties": {
                    "method": {"const": "bank"},
                    "iban": {"type": "string"},
                    "bic": {"type": "string"},
                },
            }],
            "$defs": {
                "card": {"required": ["method"], "properties": {"method": {"enum": ["card"]}}},
            },
        });

        let listed = listed(&document);
        let listed = listed.document();
        assert_eq!(listed["required"], json!(["method"]));
        assert_eq!(
            listed["properties"]["method"],
            json!({"anyOf": [{"enum": ["card"]}, {"const": "bank"}]})
        );
        assert_eq!(listed["properties"]["iban"], json!({"type": "string"}));
        assert_eq!(
            listed["description"],
            "A payment. The arguments must have exactly one of these forms: \
             (method = \"card\") or (method = \"bank\", iban, optional bic)."
        );
    }

    #[test]
    fn a_reference_into_a_branch_still_leads_there() {
        let document = json!({"anyOf": [
            {"properties": {"from": {"type": "integer"}}},
            {"properties": {"to": {"$ref": "#/anyOf/0/properties/from"}}},
        ]});

        let listed = listed(&document);
        assert!(listed.validate(&json!({"to": 1})).is_ok());
        assert!(listed.validate(&json!({"to": "one"})).is_err());
    }

    #[test]
    fn a_union_with_other_values_is_no_object() {
        assert_eq!(
            schema_of(&json!({"oneOf": [{"type": "object"}, {"type": "string"}]})),
            None
        );
    }

    #[test]
    fn a_reference_to_itself_ends() {
        let document = json!({"type": "object", "anyOf": [{"$ref": "#"}, {"required": ["a"]}]});
        assert_eq!(schema_of(&document).unwrap()["type"], "object");
    }

    #[test]
    fn the_listed_schema_admits_whatever_the_real_one_does() {
        let closed = |mut schema: Value| {
            schema["additionalProperties"] = false.into();
            schema
        };
        let branches = [
            json!({"required": ["a"]}),
            json!({"required": ["b"]}),
            closed(json!({
                "properties": {"a": {"const": 1}, "b": {"type": "string"}},
                "required": ["a"],
            })),
            closed(json!({"properties": {"a": {"const": 2}, "b": {"type": "integer"}}})),
            closed(json!({"properties": {"b": {"const": "x"}}, "required": ["b"]})),
            json!({"oneOf": [
                {"required": ["a"], "properties": {"a": {"const": 1}}},
                {"required": ["b"]},
            ]}),
        ];
        let mut inputs = vec![json!({})];
        for value in [json!(1), json!(2), json!("x")] {
            inputs.extend([json!({"a": value}), json!({"b": value})]);
            inputs.extend([json!({"a": 1, "b": value}), json!({"a": 2, "b": value})]);
        }

        for keyword in ["oneOf", "anyOf", "allOf"] {
            for first in &branches {
                for second in &branches {
                    let document = json!({
                        "properties": {"a": {"type": "integer"}, "b": {}},
                        keyword: [first, second],
                    });
                    let real = Schema::new(document.clone()).unwrap();
                    let listed = listed(&document);

                    assert!(listed.validate(&json!({"a": "x"})).is_err(), "{document}");
                    for input in inputs.iter().filter(|input| real.validate(input).is_ok()) {
                        assert!(listed.validate(input).is_ok(), "{input} under {document}");
                    }
                }
            }
        }
    }
}
