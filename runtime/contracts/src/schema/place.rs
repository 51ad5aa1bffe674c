//! Navigates the subschemas of a schema.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::pointer;

/// The keywords whose value is one subschema.
const SINGLE_KEYWORDS: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// The keywords whose value is a list of subschemas. Before 2020, `items` may be one.
const LIST_KEYWORDS: &[&str] = &["allOf", "anyOf", "items", "oneOf", "prefixItems"];
/// The keywords whose value is a map of subschemas.
const MAP_KEYWORDS: &[&str] = &[
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// The keywords that say which properties may stand beside the declared ones, or lead to a
/// subschema that may.
const OTHER_PROPERTY_KEYWORDS: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "additionalProperties",
    "patternProperties",
    "propertyNames",
    "unevaluatedProperties",
];

/// A subschema, and where it is in its document. Two places are equal only if they are the very
/// same subschema.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    document: &'a Value,
    pointer: String,
    /// The subschema as JSON.
    pub schema: &'a Value,
}

impl PartialEq for Place<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.schema, other.schema)
    }
}

impl<'a> Place<'a> {
    /// Returns the place of a whole document.
    pub fn root(document: &'a Value) -> Self {
        Self {
            document,
            pointer: String::new(),
            schema: document,
        }
    }

    /// Returns the JSON pointer of this place in its document.
    pub fn pointer(&self) -> &str {
        &self.pointer
    }

    pub(crate) fn is_root(&self) -> bool {
        self.pointer.is_empty()
    }

    /// Returns whether this subschema has a keyword.
    pub(crate) fn has(&self, keyword: &str) -> bool {
        self.schema.get(keyword).is_some()
    }

    /// Returns whether this subschema has any of `keywords`.
    pub(crate) fn has_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.has(keyword))
    }

    /// Returns the place at a pointer, which starts from the root of the same document.
    pub fn at(&self, pointer: &str) -> Option<Self> {
        Some(Self {
            document: self.document,
            pointer: pointer.to_owned(),
            schema: self.document.pointer(pointer)?,
        })
    }

    /// Returns the place directly under `key`.
    pub fn child(&self, key: &str) -> Option<Self> {
        let schema = self.schema.get(key)?;
        Some(self.join(key, schema))
    }

    fn join(&self, key: &str, schema: &'a Value) -> Self {
        Self {
            document: self.document,
            pointer: format!("{}/{}", self.pointer, pointer::escape(key)),
            schema,
        }
    }

    /// Returns the subschemas in the list under `keyword`.
    pub fn listed(&self, keyword: &str) -> Vec<Self> {
        let Some(value @ Value::Array(schemas)) = self.schema.get(keyword) else {
            return Vec::new();
        };
        let list = self.join(keyword, value);
        schemas
            .iter()
            .enumerate()
            .map(|(index, schema)| list.join(&index.to_string(), schema))
            .collect()
    }

    /// Returns the subschemas in the map under `keyword`, each with its name.
    pub fn named(&self, keyword: &str) -> Vec<(&'a str, Self)> {
        let Some(value @ Value::Object(schemas)) = self.schema.get(keyword) else {
            return Vec::new();
        };
        let map = self.join(keyword, value);

        let mut named = Vec::new();
        for (name, schema) in schemas {
            // Under `dependencies`, a list holds the names of properties.
            if !schema.is_array() {
                named.push((name.as_str(), map.join(name, schema)));
            }
        }
        named
    }

    /// Returns every subschema directly under this one.
    pub fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        for keyword in SINGLE_KEYWORDS {
            if let Some(child) = self.child(keyword)
                && !child.schema.is_array()
            {
                children.push(child);
            }
        }
        for keyword in LIST_KEYWORDS {
            children.extend(self.listed(keyword));
        }
        for keyword in MAP_KEYWORDS {
            for (_, child) in self.named(keyword) {
                children.push(child);
            }
        }
        children
    }

    /// Returns this subschema and all under it, breadth first.
    pub fn descendants(&self) -> Vec<Self> {
        let mut found = vec![self.clone()];
        let mut next = 0;
        while let Some(place) = found.get(next) {
            found.extend(place.children());
            next += 1;
        }
        found
    }

    /// Returns what this subschema's `$ref` points at.
    pub fn target(&self) -> Option<Self> {
        let reference = self.schema.get("$ref")?.as_str()?;
        let fragment = reference.strip_prefix('#')?;
        self.at(&percent_decode_str(fragment).decode_utf8_lossy())
    }

    /// Returns `places` and all that is reached from them by `$ref` and by `successors`, each once
    /// and nearest first.
    pub(crate) fn reachable(places: &[Self], successors: impl Fn(&Self) -> Vec<Self>) -> Vec<Self> {
        let mut seen = HashSet::new();
        let mut is_new = |place: &Self| seen.insert(std::ptr::from_ref(place.schema));

        let mut found = Vec::new();
        for place in places {
            if is_new(place) {
                found.push(place.clone());
            }
        }

        let mut next = 0;
        while let Some(place) = found.get(next) {
            let target = place.target();
            let others = successors(place);
            if let Some(target) = target
                && is_new(&target)
            {
                found.push(target);
            }
            found.extend(others.into_iter().filter(&mut is_new));
            next += 1;
        }
        found
    }

    /// Returns the subschemas of a document that a value can meet. That leaves out unused
    /// definitions, of which a file that is referred to may hold many.
    pub(super) fn all_in_use(document: &'a Value) -> Vec<Self> {
        Self::reachable(&[Self::root(document)], |place| {
            let defs = format!("{}/$defs/", place.pointer);
            let definitions = format!("{}/definitions/", place.pointer);
            let mut children = place.children();
            children.retain(|child| {
                !child.pointer.starts_with(&defs) && !child.pointer.starts_with(&definitions)
            });
            children
        })
    }

    /// Returns `places` and the subschemas that hold whenever they do, through `$ref` and `allOf`.
    pub(crate) fn conjuncts(places: &[Self]) -> Vec<Self> {
        Self::reachable(places, |place| place.listed("allOf"))
    }

    /// Returns the branches of this subschema's `anyOf`, and those of its `oneOf`.
    pub(crate) fn unions(&self) -> Vec<Vec<Self>> {
        let mut unions = Vec::new();
        for keyword in ["anyOf", "oneOf"] {
            let branches = self.listed(keyword);
            if !branches.is_empty() {
                unions.push(branches);
            }
        }
        unions
    }

    /// Returns the subschemas, other than those of unions, that test a value or apply to only some
    /// values.
    pub(crate) fn conditionals(&self) -> Vec<Self> {
        let mut conditionals: Vec<_> = ["not", "if", "then", "else"]
            .into_iter()
            .filter_map(|keyword| self.child(keyword))
            .collect();
        for (_, dependent) in self.dependents() {
            conditionals.push(dependent);
        }
        conditionals
    }

    /// Returns the subschemas directly under this one that look at the same value, and not at a
    /// part of it. JSON Schema calls their keywords "in-place applicators".
    pub(crate) fn in_place(&self) -> Vec<Self> {
        let mut subschemas = self.listed("allOf");
        for branches in self.unions() {
            subschemas.extend(branches);
        }
        subschemas.extend(self.conditionals());
        subschemas
    }

    /// Returns the values that this subschema's `const` or `enum` lists.
    pub(crate) fn constants(&self) -> Option<&'a [Value]> {
        match self.schema.get("const") {
            Some(constant) => Some(std::slice::from_ref(constant)),
            None => self.schema["enum"].as_array().map(Vec::as_slice),
        }
    }

    /// Returns the subschemas that apply only when a property is present, each with that property's
    /// name.
    pub fn dependents(&self) -> Vec<(&'a str, Self)> {
        let mut dependents = self.named("dependentSchemas");
        dependents.extend(self.named("dependencies"));
        dependents
    }

    /// Returns the subschema for a property, if it is declared or falls under
    /// `additionalProperties`.
    pub fn property(&self, name: &str) -> Option<Self> {
        if let Some(properties) = self.child("properties")
            && let Some(declared) = properties.child(name)
        {
            return Some(declared);
        }
        self.undeclared_properties()
    }

    /// Returns the subschema that every undeclared property must fit. With `patternProperties`
    /// there is none, since a property may fall under a pattern instead.
    pub(crate) fn undeclared_properties(&self) -> Option<Self> {
        if self.has("patternProperties") {
            return None;
        }
        self.child("additionalProperties")
    }

    /// Returns the subschemas for the first items of a list, one for each position.
    pub fn prefix_items(&self) -> Vec<Self> {
        if self.has_legacy_tuple() {
            self.listed("items")
        } else {
            self.listed("prefixItems")
        }
    }

    /// Returns the subschema for the items after [`Self::prefix_items`].
    pub fn rest_items(&self) -> Option<Self> {
        if self.has_legacy_tuple() {
            self.child("additionalItems")
        } else {
            self.child("items")
        }
    }

    /// Returns whether `items` is a list, which is how drafts before 2020 write `prefixItems`.
    fn has_legacy_tuple(&self) -> bool {
        self.schema["items"].is_array()
    }

    /// Returns the subschema for the item at `index`.
    pub fn item(&self, index: usize) -> Option<Self> {
        let positional = self.prefix_items().into_iter().nth(index);
        positional.or_else(|| self.rest_items())
    }

    /// Returns the names of the properties that this subschema requires.
    pub fn required(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        strings(&self.schema["required"])
    }

    /// Returns the names of the properties that this subschema describes or requires, perhaps only
    /// beside another. A name may come more than once.
    pub fn declared(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let described = entries(&self.schema["properties"]).map(|(name, _)| name.as_str());
        let dependent_required = entries(&self.schema["dependentRequired"]);
        let companions = dependent_required.flat_map(|(_, names)| strings(names));
        described.chain(self.required()).chain(companions)
    }

    /// Returns whether subschemas that all hold of an object list its properties and say nothing of
    /// others. Such an object loses its undeclared properties when it is admitted.
    pub fn is_closed(conjunction: &[Self]) -> bool {
        let lists_properties = |place: &Self| entries(&place.schema["properties"]).next().is_some();
        let mentions_others = |place: &Self| place.has_any(OTHER_PROPERTY_KEYWORDS);
        conjunction.iter().any(lists_properties) && !conjunction.iter().any(mentions_others)
    }
}

/// Returns the entries of an object. Any other value has none.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns the strings in a list. Any other value has none.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().map(Vec::as_slice).unwrap_or_default();
    items.iter().filter_map(Value::as_str)
}
