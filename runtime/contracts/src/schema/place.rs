//! Finding one's way around a schema.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Past this many, a schema's alternatives are not worked through.
const MOST_ALTERNATIVES: usize = 256;

const ONE_SUBSCHEMA: &[&str] = &[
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
const LISTED_SUBSCHEMAS: &[&str] = &["allOf", "anyOf", "items", "oneOf", "prefixItems"];
const NAMED_SUBSCHEMAS: &[&str] = &[
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// Keywords that say which properties may stand beside the declared ones, or lead to a subschema
/// that may.
const OPENERS: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "additionalProperties",
    "patternProperties",
    "propertyNames",
    "unevaluatedProperties",
];

/// A subschema, and where it stands in its document.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    document: &'a Value,
    pointer: String,
    pub schema: &'a Value,
}

impl PartialEq for Place<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.schema, other.schema)
    }
}

impl<'a> Place<'a> {
    pub fn root(document: &'a Value) -> Self {
        Self {
            document,
            pointer: String::new(),
            schema: document,
        }
    }

    pub fn pointer(&self) -> &str {
        &self.pointer
    }

    /// Another place in the same document.
    pub fn at(&self, pointer: &str) -> Option<Self> {
        Some(Self {
            document: self.document,
            pointer: pointer.to_owned(),
            schema: self.document.pointer(pointer)?,
        })
    }

    fn below(&self, token: &str, schema: &'a Value) -> Self {
        let pointer = format!(
            "{}/{}",
            self.pointer,
            token.replace('~', "~0").replace('/', "~1")
        );
        Self {
            document: self.document,
            pointer,
            schema,
        }
    }

    pub fn child(&self, key: &str) -> Option<Self> {
        self.schema.get(key).map(|schema| self.below(key, schema))
    }

    /// The subschemas in the list under `keyword`.
    pub fn listed(&self, keyword: &str) -> Vec<Self> {
        let Some(list) = self.child(keyword) else {
            return Vec::new();
        };
        let items = list.schema.as_array().into_iter().flatten().enumerate();
        items
            .map(|(index, schema)| list.below(&index.to_string(), schema))
            .collect()
    }

    /// The subschemas in the map under `keyword`.
    pub fn named(&self, keyword: &str) -> Vec<(&'a str, Self)> {
        let Some(map) = self.child(keyword) else {
            return Vec::new();
        };
        let entries = map
            .schema
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, schema)| !schema.is_array());
        entries
            .map(|(name, schema)| (name.as_str(), map.below(name, schema)))
            .collect()
    }

    /// Every subschema directly under this one.
    pub fn children(&self) -> Vec<Self> {
        let single = ONE_SUBSCHEMA
            .iter()
            .filter_map(|key| self.child(key))
            .filter(|place| !place.schema.is_array());
        let named = NAMED_SUBSCHEMAS
            .iter()
            .flat_map(|key| self.named(key))
            .map(|(_, place)| place);
        single
            .chain(LISTED_SUBSCHEMAS.iter().flat_map(|key| self.listed(key)))
            .chain(named)
            .collect()
    }

    /// This subschema and all under it, parents first.
    pub fn descendants(&self) -> Vec<Self> {
        let (mut all, mut next) = (vec![self.clone()], 0);
        while let Some(place) = all.get(next) {
            all.extend(place.children());
            next += 1;
        }
        all
    }

    /// What its `$ref` points at.
    pub fn target(&self) -> Option<Self> {
        let fragment = self.schema.get("$ref")?.as_str()?.strip_prefix('#')?;
        self.at(&percent_decode_str(fragment).decode_utf8_lossy())
    }

    /// Returns `places` and all that is reached from them by `$ref` and by `next`, each once and
    /// nearest first.
    pub(crate) fn reachable(places: &[Self], next: impl Fn(&Self) -> Vec<Self>) -> Vec<Self> {
        let mut seen = HashSet::new();
        let mut is_new = |place: &Self| seen.insert(std::ptr::from_ref(place.schema));
        let mut all: Vec<_> = places
            .iter()
            .filter(|place| is_new(place))
            .cloned()
            .collect();

        let mut index = 0;
        while let Some(place) = all.get(index) {
            let found = place.target().into_iter().chain(next(place));
            all.extend(found.filter(&mut is_new));
            index += 1;
        }
        all
    }

    /// Returns `places` and the subschemas that hold whenever they do, through `$ref` and `allOf`.
    pub(crate) fn conjuncts(places: &[Self]) -> Vec<Self> {
        Self::reachable(places, |place| place.listed("allOf"))
    }

    /// Returns the branches of its `anyOf` and of its `oneOf`.
    pub(crate) fn unions(&self) -> Vec<Vec<Self>> {
        let mut unions = vec![self.listed("anyOf"), self.listed("oneOf")];
        unions.retain(|branches| !branches.is_empty());
        unions
    }

    /// Returns the subschemas, other than those of unions, that test a value or apply to only some
    /// values.
    pub(crate) fn conditionals(&self) -> Vec<Self> {
        let single = ["not", "if", "then", "else"]
            .into_iter()
            .filter_map(|keyword| self.child(keyword));
        single
            .chain(self.dependents().into_iter().map(|(_, place)| place))
            .collect()
    }

    /// Returns the subschemas directly under this one that look at the same value, and not at a
    /// part of it.
    pub(crate) fn in_place(&self) -> Vec<Self> {
        [
            self.listed("allOf"),
            self.unions().concat(),
            self.conditionals(),
        ]
        .concat()
    }

    /// Returns the values that its `const` or `enum` lists.
    pub(crate) fn constants(&self) -> Option<&'a [Value]> {
        match self.schema.get("const") {
            Some(constant) => Some(std::slice::from_ref(constant)),
            None => self.schema["enum"].as_array().map(Vec::as_slice),
        }
    }

    /// The subschemas that apply only when the property they are named after is present.
    pub fn dependents(&self) -> Vec<(&'a str, Self)> {
        [self.named("dependentSchemas"), self.named("dependencies")].concat()
    }

    /// The subschema for a property, if it is declared or falls under `additionalProperties`.
    pub fn property(&self, name: &str) -> Option<Self> {
        let declared = self
            .child("properties")
            .and_then(|properties| properties.child(name));
        declared.or_else(|| {
            self.child("additionalProperties")
                .filter(|_| self.schema.get("patternProperties").is_none())
        })
    }

    /// The subschemas for the first items of a list, and the one for the rest.
    pub fn items(&self) -> (Vec<Self>, Option<Self>) {
        if self.schema.get("items").is_some_and(Value::is_array) {
            (self.listed("items"), self.child("additionalItems"))
        } else {
            (self.listed("prefixItems"), self.child("items"))
        }
    }

    pub fn item(&self, index: usize) -> Option<Self> {
        let (first, rest) = self.items();
        first.into_iter().nth(index).or(rest)
    }

    pub fn required(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.schema
            .get("required")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// The names of the properties that it describes or requires.
    pub fn declared(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let described = self
            .schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let companions = self
            .schema
            .get("dependentRequired")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let companions = companions
            .filter_map(|(_, names)| names.as_array())
            .flatten()
            .filter_map(Value::as_str);
        described
            .map(|(name, _)| name.as_str())
            .chain(self.required())
            .chain(companions)
    }

    /// Whether subschemas that all hold of an object list its properties and say nothing of others.
    pub fn closes(together: &[Self]) -> bool {
        let lists = |place: &Self| {
            place
                .schema
                .get("properties")
                .and_then(Value::as_object)
                .is_some_and(|map| !map.is_empty())
        };
        together.iter().any(lists)
            && !together
                .iter()
                .any(|place| OPENERS.iter().any(|key| place.schema.get(key).is_some()))
    }

    /// The ways in which all of `places` can hold, each as the subschemas that then hold together.
    ///
    /// `holds` rules branches in or out where it can, and `has` does so for a property's presence.
    /// Gives nothing if there are too many ways.
    pub fn alternatives(
        places: &[Self],
        holds: &impl Fn(&Self) -> Option<bool>,
        has: &impl Fn(&str) -> Option<bool>,
    ) -> Option<Vec<Vec<Self>>> {
        let (mut finished, mut unfinished) = (
            Vec::new(),
            vec![(Vec::new(), places.iter().rev().cloned().collect::<Vec<_>>())],
        );
        while let Some((mut together, mut pending)) = unfinished.pop() {
            let Some(place) = pending.pop() else {
                finished.push(together);
                continue;
            };
            if together.contains(&place) {
                unfinished.push((together, pending));
                continue;
            }
            pending.extend(
                place
                    .listed("allOf")
                    .into_iter()
                    .rev()
                    .chain(place.target()),
            );
            let mut ways = vec![pending];
            for options in place.choices(holds, has) {
                ways = ways
                    .iter()
                    .flat_map(|way| {
                        options
                            .iter()
                            .map(|option| [way.as_slice(), option].concat())
                    })
                    .collect();
                if finished.len() + unfinished.len() + ways.len() > MOST_ALTERNATIVES {
                    return None;
                }
            }
            together.push(place);
            unfinished.extend(
                ways.into_iter()
                    .rev()
                    .map(|pending| (together.clone(), pending)),
            );
        }
        Some(finished)
    }

    /// Each choice that this subschema offers, as the options that remain open.
    fn choices(
        &self,
        holds: &impl Fn(&Self) -> Option<bool>,
        has: &impl Fn(&str) -> Option<bool>,
    ) -> Vec<Vec<Vec<Self>>> {
        let either = |known: Option<bool>, yes: Vec<Self>, no: Vec<Self>| match known {
            Some(true) => vec![yes],
            Some(false) => vec![no],
            None => vec![yes, no],
        };
        let unions = ["anyOf", "oneOf"]
            .into_iter()
            .map(|key| self.listed(key))
            .filter(|branches| !branches.is_empty());
        let unions = unions.map(|branches| {
            branches
                .into_iter()
                .filter(|b| holds(b) != Some(false))
                .map(|b| vec![b])
                .collect()
        });
        let conditional = self.child("if").map(|test| {
            either(
                holds(&test),
                [test].into_iter().chain(self.child("then")).collect(),
                self.child("else").into_iter().collect(),
            )
        });
        let dependents = self
            .dependents()
            .into_iter()
            .map(|(name, place)| either(has(name), vec![place], Vec::new()));
        unions.chain(conditional).chain(dependents).collect()
    }
}
