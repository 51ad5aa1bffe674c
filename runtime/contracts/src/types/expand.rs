//! Expands subschemas into the variants of their type, one level at a time.
//!
//! Not every keyword is carried over. One that is left out only widens the type, and
//! counterexamples are validated against the schema itself.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{Field, Keywords, List, Object, Origin, Type, Variant};
use crate::Schema;
use crate::schema::conjunction::{self, Conjunction};
use crate::schema::{Guarantees, Kinds, Place, entries};

// These keywords are copied into a variant as they are.
const STRING_KEYWORDS: &[&str] = &["format", "maxLength", "minLength", "pattern"];
const NUMBER_KEYWORDS: &[&str] = &[
    "exclusiveMaximum",
    "exclusiveMinimum",
    "maximum",
    "minimum",
    "multipleOf",
];
const LIST_KEYWORDS: &[&str] = &["maxItems", "minItems", "uniqueItems"];
const OBJECT_KEYWORDS: &[&str] = &[
    "dependentRequired",
    "maxProperties",
    "minProperties",
    "propertyNames",
];

// These keywords describe the parts of a list or an object.
const ITEM_KEYWORDS: &[&str] = &["items", "prefixItems", "contains"];
const PROPERTY_KEYWORDS: &[&str] = &[
    "properties",
    "required",
    "additionalProperties",
    "patternProperties",
];

/// An `enum` with more values than this is left to a validator, and is not searched.
const MAX_SEARCHED_CONSTANTS: usize = 64;

/// Returns the variants of the values that fit all of an origin's subschemas.
pub(super) fn variants(origin: &Origin) -> Vec<Variant> {
    let places: Vec<_> = origin.places().collect();
    let Some(alternatives) = Place::all_alternatives(&places) else {
        return vec![Variant::Unknown];
    };
    let may_overlap = alternatives
        .iter()
        .flatten()
        .any(|place| place.has("anyOf"));
    let ignores_ref_siblings = is_before_2019(&origin.schema);

    let mut expanded = Vec::new();
    for mut subschemas in alternatives {
        if ignores_ref_siblings {
            subschemas.retain(|place| !place.has("$ref"));
        }
        let alternative = Alternative {
            origin,
            origin_places: &places,
            places: &subschemas,
        };

        let is_pruned = Place::is_closed(&subschemas);
        for variant in alternative.variants() {
            expanded.push(Expanded { variant, is_pruned });
        }
    }

    if may_overlap {
        share_fields(&mut expanded);
    }
    expanded.into_iter().map(|entry| entry.variant).collect()
}

/// Returns whether a schema is of a draft that ignores whatever stands beside a `$ref`.
fn is_before_2019(schema: &Schema) -> bool {
    let dialect = schema.document()["$schema"].as_str();
    dialect.is_some_and(|dialect| dialect.contains("/draft-0"))
}

struct Expanded {
    variant: Variant,
    /// For an object, whether it is closed only because undeclared properties are dropped.
    is_pruned: bool,
}

/// One way in which the subschemas of an origin can hold.
struct Alternative<'a> {
    origin: &'a Origin,
    origin_places: &'a [Place<'a>],
    /// The subschemas that hold in this alternative.
    places: &'a [Place<'a>],
}

impl Alternative<'_> {
    fn variants(&self) -> Vec<Variant> {
        if self.has(&["$dynamicRef", "$recursiveRef"]) {
            return vec![Variant::Unknown];
        }
        let kinds = Kinds::allowed_by_all(self.places);
        if let Some(listed) = self.places.iter().find_map(Place::constants) {
            return self.valid_constants(listed, kinds);
        }

        // Without a `type` or a `not`, the kinds that no keyword describes are left as one `Any`.
        let spells_out_every_kind = kinds != Kinds::ANY || self.has(&["not"]);
        let needs_variant = |kind: Kinds, is_described: bool| {
            kinds.overlaps(kind) && (spells_out_every_kind || is_described)
        };
        let describes_lists = self.has(LIST_KEYWORDS) || self.has(ITEM_KEYWORDS);
        let describes_objects = self.has(OBJECT_KEYWORDS) || self.has(PROPERTY_KEYWORDS);

        let mut variants = Vec::new();
        if needs_variant(Kinds::STRING, self.has(STRING_KEYWORDS)) {
            let keywords = self.keywords(STRING_KEYWORDS);
            variants.push(Variant::Scalar(Kinds::STRING, keywords));
        }
        if needs_variant(Kinds::NUMBER, self.has(NUMBER_KEYWORDS)) {
            let keywords = self.keywords(NUMBER_KEYWORDS);
            variants.push(Variant::Scalar(kinds.and(Kinds::NUMBER), keywords));
        }
        if needs_variant(Kinds::LIST, describes_lists) {
            variants.push(Variant::List(self.list()));
        }
        if needs_variant(Kinds::OBJECT, describes_objects) {
            variants.push(Variant::Object(self.object()));
        }

        if spells_out_every_kind {
            let literals = [Value::Bool(true), Value::Bool(false), Value::Null];
            variants.extend(self.valid_constants(&literals, kinds));
        } else {
            let described = variants.iter().map(Variant::kinds);
            let undescribed = described.fold(Kinds::ANY, Kinds::without);
            variants.push(Variant::Any(undescribed));
        }
        variants
    }

    fn has(&self, keywords: &[&str]) -> bool {
        conjunction::has_keyword(self.places, keywords)
    }

    /// Returns whether any of the subschemas sets a keyword to `false`.
    fn forbids(&self, keyword: &str) -> bool {
        let mut places = self.places.iter();
        places.any(|place| place.schema[keyword] == false)
    }

    /// Returns a constant for each of `values` that is of `kinds`, and that no subschema refuses.
    fn valid_constants(&self, values: &[Value], kinds: Kinds) -> Vec<Variant> {
        let mut constants = Vec::new();
        for value in values {
            let refuses = |place: &Place<'_>| {
                !obviously_accepts(place, value) && self.origin.schema.refuses_at(place, value)
            };
            if kinds.admits(value) && !self.places.iter().any(refuses) {
                constants.push(Variant::Constant(value.clone()));
            }
        }
        constants
    }

    /// Returns those of the `wanted` keywords, and any `not`, that mean the same outside their
    /// document.
    fn keywords(&self, wanted: &[&str]) -> Keywords {
        let mut keywords = Keywords::default();
        for place in self.places {
            for (keyword, value) in entries(place.schema) {
                let is_wanted = wanted.contains(&keyword.as_str()) || keyword == "not";
                if is_wanted && is_portable(keyword, value) {
                    keywords = keywords.with(keyword, value.clone());
                }
            }
        }
        keywords
    }

    /// Returns what is sure about the defaults in a value of one kind, if defaults have been filled
    /// in.
    fn guarantees(&self, kind: Kinds) -> Option<Guarantees<'_>> {
        if !self.origin.has_defaults {
            return None;
        }
        let schema = &self.origin.schema;
        Some(Guarantees::new(
            schema,
            self.origin_places,
            self.places,
            kind,
        ))
    }

    /// Returns the type of an item or a property, which is expanded only when it is looked at.
    fn child(&self, subschemas: Conjunction<'_>, has_defaults: bool) -> Type {
        let pointers = subschemas
            .into_iter()
            .map(|place| skip_bare_reference(place).pointer().to_owned());
        Type::from_origin(Origin {
            schema: self.origin.schema.clone(),
            pointers: pointers.collect(),
            has_defaults,
        })
    }

    fn list(&self) -> List {
        let mut keywords = self.keywords(LIST_KEYWORDS);
        // `minContains` is not carried over, and `contains` could ask for more without it.
        if !self.has(&["minContains"]) {
            keywords.0.extend(self.keywords(&["contains"]).0);
        }

        let guarantees = self.guarantees(Kinds::LIST);
        let item_at = |index: usize| {
            let has_defaults = guarantees
                .as_ref()
                .is_some_and(|guarantees| guarantees.reaches_item(index));
            self.child(conjunction::item(self.places, index), has_defaults)
        };
        let prefix_length = conjunction::prefix_length(self.places);
        List {
            prefix: (0..prefix_length).map(item_at).collect(),
            rest: item_at(prefix_length),
            keywords,
        }
    }

    fn object(&self) -> Object {
        let guarantees = self.guarantees(Kinds::OBJECT);
        let guarantees = guarantees.as_ref();

        let mut fields = IndexMap::new();
        for name in self.places.iter().flat_map(Place::declared) {
            if !fields.contains_key(name) {
                fields.insert(name.to_owned(), self.field(name, guarantees));
            }
        }

        let mut keywords = self.keywords(OBJECT_KEYWORDS);
        for rule in self.places.iter().filter_map(pattern_rule) {
            keywords = keywords.with("allOf", vec![rule]);
        }

        Object {
            fields: Arc::new(fields),
            rest: self.other_properties(guarantees),
            keywords,
        }
    }

    fn field(&self, name: &str, guarantees: Option<&Guarantees<'_>>) -> Field {
        let required = conjunction::requires(self.places, name)
            || guarantees.is_some_and(|guarantees| guarantees.fills(name));
        let has_defaults = guarantees.is_some_and(|guarantees| guarantees.reaches_property(name));
        Field {
            value_type: self.child(conjunction::property(self.places, name), has_defaults),
            required,
        }
    }

    /// Returns the type of the undeclared properties, unless they are dropped or refused.
    fn other_properties(&self, guarantees: Option<&Guarantees<'_>>) -> Option<Type> {
        if Place::is_closed(self.places) || self.refuses_other_properties() {
            return None;
        }

        let subschemas = self.places.iter().filter_map(Place::undeclared_properties);
        let has_defaults = guarantees.is_some_and(Guarantees::reaches_other_properties);
        Some(self.child(subschemas.collect(), has_defaults))
    }

    fn refuses_other_properties(&self) -> bool {
        if self.has(&["patternProperties"]) {
            return false;
        }
        if self.has(&["additionalProperties"]) {
            self.forbids("additionalProperties")
        } else {
            self.forbids("unevaluatedProperties")
        }
    }
}

/// Goes straight to the target of a subschema that is only a `$ref`. That gives a recursive type
/// one identity.
fn skip_bare_reference(place: Place<'_>) -> Place<'_> {
    let has_one_keyword = place.schema.as_object().is_some_and(|map| map.len() == 1);
    if has_one_keyword && let Some(target) = place.target() {
        return target;
    }
    place
}

/// Returns a subschema's `patternProperties` as a schema that can stand alone. It means what it
/// does only beside `properties` and `additionalProperties`, so those come with it.
fn pattern_rule(place: &Place<'_>) -> Option<Value> {
    let patterns = place.schema.get("patternProperties")?;
    let mut declared = Map::new();
    for (name, _) in place.named("properties") {
        declared.insert(name.to_owned(), Value::Bool(true));
    }
    let others = place.schema.get("additionalProperties");

    let rule = json!({
        "properties": declared,
        "patternProperties": patterns,
        "additionalProperties": others.unwrap_or(&Value::Bool(true)),
    });
    if has_reference(&rule) {
        None
    } else {
        Some(rule)
    }
}

/// Returns whether a keyword means the same in another document, which may be of another draft.
fn is_portable(keyword: &str, value: &Value) -> bool {
    match keyword {
        // In draft 4, these are flags on `minimum` and `maximum`.
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        _ => !value.is_object() || !has_reference(value),
    }
}

fn has_reference(schema: &Value) -> bool {
    let text = schema.to_string();
    ["\"$ref\"", "\"$dynamicRef\"", "\"$recursiveRef\""]
        .iter()
        .any(|keyword| text.contains(keyword))
}

/// Returns whether a subschema clearly allows a value of one of its types, so that no validator
/// need be built.
fn obviously_accepts(place: &Place<'_>, value: &Value) -> bool {
    entries(place.schema).all(|(keyword, _)| match keyword.as_str() {
        "const" | "enum" => place.constants().is_some_and(|constants| {
            constants.len() <= MAX_SEARCHED_CONSTANTS && constants.contains(value)
        }),
        "not" => false,
        "type" | "title" | "description" | "default" => true,
        // Any other keyword constrains only strings, numbers, lists or objects, or leads to a
        // subschema that is checked by itself.
        _ => value.is_null() || value.is_boolean(),
    })
}

/// Adds to each pruned object the properties of the other branches of an `anyOf` that it may also
/// fit. An object that fits two branches keeps the properties of both.
fn share_fields(expanded: &mut [Expanded]) {
    let objects: Vec<_> = expanded
        .iter()
        .filter_map(|entry| entry.variant.as_object())
        .collect();

    for entry in expanded {
        if entry.is_pruned
            && let Variant::Object(object) = &mut entry.variant
        {
            let overlapping: Vec<_> = objects
                .iter()
                .filter(|other| !object.differs_by_tag(other))
                .collect();
            for other in overlapping {
                add_optional_fields(object, other);
            }
        }
    }
}

fn add_optional_fields(object: &mut Object, other: &Object) {
    for (name, field) in other.fields.iter() {
        if !object.fields.contains_key(name) {
            let optional = Field {
                value_type: field.value_type.clone(),
                required: false,
            };
            Arc::make_mut(&mut object.fields).insert(name.clone(), optional);
        }
    }

    if object.rest.is_none() {
        object.rest.clone_from(&other.rest);
    }
}
