//! From subschemas to the variants of their type, one level at a time.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Field, Keywords, List, Object, Origin, Type, Variant};
use crate::Schema;
use crate::schema::{Certain, Kinds, Place};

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

/// A keyword that is left out only widens the type, and counterexamples are validated against the
/// schema itself.
pub(super) fn variants(
    Origin {
        schema,
        pointers,
        has_defaults,
    }: &Origin,
) -> Vec<Variant> {
    let places: Vec<_> = pointers
        .iter()
        .filter_map(|pointer| schema.root().at(pointer))
        .collect();
    let Some(alternatives) = Place::alternatives(&places, &|_| None, &|_| None) else {
        return vec![Variant::Unknown];
    };
    let may_overlap = alternatives
        .iter()
        .flatten()
        .any(|place| place.schema.get("anyOf").is_some());
    // Before 2019, whatever stands beside a `$ref` is ignored.
    let is_old = schema.document()["$schema"]
        .as_str()
        .is_some_and(|dialect| dialect.contains("/draft-0"));
    let mut variants = Vec::new();
    for mut together in alternatives {
        together.retain(|place| !is_old || place.schema.get("$ref").is_none());
        let filled_from = has_defaults.then_some(places.as_slice());
        variants.extend(
            Alternative {
                schema,
                together: &together,
                filled_from,
            }
            .variants(),
        );
    }
    if may_overlap {
        share_fields(&mut variants);
    }
    variants.into_iter().map(|(variant, _)| variant).collect()
}

/// A variant, and whether it is an object that is closed only because undeclared properties are
/// dropped.
type Expanded = (Variant, bool);

struct Alternative<'a> {
    schema: &'a Schema,
    together: &'a [Place<'a>],
    /// The subschemas that this is an alternative of, if their defaults have been filled in.
    filled_from: Option<&'a [Place<'a>]>,
}

impl Alternative<'_> {
    fn variants(&self) -> Vec<Expanded> {
        let kinds = Kinds::allowed_by_all(self.together);
        if self.has(&["$dynamicRef", "$recursiveRef"]) {
            return vec![(Variant::Unknown, false)];
        }
        let constant = |value: &Value| {
            let is_valid = kinds.admits(value)
                && self.together.iter().all(|place| {
                    is_plain(place, value) || self.schema.accepts_at(place, value) != Some(false)
                });
            is_valid.then(|| (Variant::Constant(value.clone()), false))
        };
        if let Some(listed) = self.together.iter().find_map(Place::constants) {
            return listed.iter().filter_map(constant).collect();
        }
        let is_typed = kinds != Kinds::ANY;
        let (mut variants, mut open) = (Vec::new(), if is_typed { Kinds::NONE } else { kinds });
        let mut describe = |kind: Kinds, is_described: bool, variant: &dyn Fn() -> Expanded| {
            if kinds.overlaps(kind) && (is_typed || is_described || self.has(&["not"])) {
                variants.push(variant());
                open = open.without(kind);
            }
        };
        let scalar = |kind: Kinds, keywords| {
            (
                Variant::Scalar(kinds.and(kind), self.keywords(keywords)),
                false,
            )
        };
        describe(Kinds::STRING, self.has(STRING_KEYWORDS), &|| {
            scalar(Kinds::STRING, STRING_KEYWORDS)
        });
        describe(Kinds::NUMBER, self.has(NUMBER_KEYWORDS), &|| {
            scalar(Kinds::NUMBER, NUMBER_KEYWORDS)
        });
        describe(
            Kinds::LIST,
            self.has(LIST_KEYWORDS) || self.has(&["items", "prefixItems", "contains"]),
            &|| (self.list(), false),
        );
        let of_objects = [
            "properties",
            "required",
            "additionalProperties",
            "patternProperties",
        ];
        describe(
            Kinds::OBJECT,
            self.has(OBJECT_KEYWORDS) || self.has(&of_objects),
            &|| self.object(),
        );
        if is_typed || self.has(&["not"]) {
            variants.extend(
                [true.into(), false.into(), Value::Null]
                    .iter()
                    .filter_map(constant),
            );
        } else {
            variants.push((Variant::Any(open), false));
        }
        variants
    }

    fn has(&self, keywords: &[&str]) -> bool {
        self.together.iter().any(|place| {
            keywords
                .iter()
                .any(|keyword| place.schema.get(keyword).is_some())
        })
    }

    /// Those of `wanted`, and any `not`, that mean the same outside their document.
    fn keywords(&self, wanted: &[&str]) -> Keywords {
        let all = self
            .together
            .iter()
            .filter_map(|place| place.schema.as_object())
            .flatten();
        let is_portable = |keyword: &str, value: &Value| match keyword {
            "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
            _ => !value.is_object() || !has_reference(value),
        };
        let kept = all.filter(|(keyword, value)| {
            (wanted.contains(&keyword.as_str()) || *keyword == "not") && is_portable(keyword, value)
        });
        Keywords(
            kept.map(|(keyword, value)| (keyword.clone(), value.clone()))
                .collect(),
        )
    }

    /// Returns what is sure about the defaults in a value of one kind, if defaults have been filled
    /// in.
    fn certain(&self, kind: Kinds) -> Option<Certain<'_>> {
        Some(Certain::new(
            self.schema,
            self.filled_from?,
            self.together,
            kind,
        ))
    }

    fn child<'p>(
        &'p self,
        has_defaults: bool,
        pick: impl Fn(&Place<'p>) -> Option<Place<'p>>,
    ) -> Type {
        // Going straight to a reference's target gives a recursive type one identity.
        let direct = |place: Place<'p>| {
            place
                .target()
                .filter(|_| place.schema.as_object().is_some_and(|map| map.len() == 1))
                .unwrap_or(place)
        };
        let pointers = self
            .together
            .iter()
            .filter_map(pick)
            .map(|place| direct(place).pointer().to_owned())
            .collect();
        Type::of_origin(Origin {
            schema: self.schema.clone(),
            pointers,
            has_defaults,
        })
    }

    fn list(&self) -> Variant {
        let positional = self
            .together
            .iter()
            .map(|place| place.items().0.len())
            .max()
            .unwrap_or(0);
        let mut keywords = self.keywords(LIST_KEYWORDS);
        if !self.has(&["minContains"]) {
            keywords.0.extend(self.keywords(&["contains"]).0);
        }

        let certain = self.certain(Kinds::LIST);
        let item = |index: usize| {
            let has_defaults = certain
                .as_ref()
                .is_some_and(|certain| certain.reaches_item(index));
            self.child(has_defaults, |place| place.item(index))
        };
        Variant::List(List {
            first: (0..positional).map(item).collect(),
            rest: item(positional),
            keywords,
        })
    }

    fn object(&self) -> Expanded {
        let certain = self.certain(Kinds::OBJECT);
        let field = |name: &str| {
            let is_required = self
                .together
                .iter()
                .any(|place| place.required().any(|required| required == name));
            let required =
                is_required || certain.as_ref().is_some_and(|certain| certain.fills(name));
            let has_defaults = certain
                .as_ref()
                .is_some_and(|certain| certain.reaches_property(name));
            (
                name.to_owned(),
                Field {
                    of: self.child(has_defaults, |place| place.property(name)),
                    required,
                },
            )
        };
        let fields: IndexMap<_, _> = self
            .together
            .iter()
            .flat_map(Place::declared)
            .map(field)
            .collect();
        let mut keywords = self.keywords(OBJECT_KEYWORDS);
        let is_pruned = Place::closes(self.together);
        let has_patterns = self.has(&["patternProperties"]);
        let refuses_others = !has_patterns
            && self
                .together
                .iter()
                .any(|place| place.schema["unevaluatedProperties"] == false)
            && !self.has(&["additionalProperties"]);
        for place in self
            .together
            .iter()
            .filter(|place| place.schema.get("patternProperties").is_some())
        {
            // These three mean what they do only side by side.
            let names: Value = place
                .named("properties")
                .into_iter()
                .map(|(name, _)| (name, true))
                .collect();
            let others = place
                .schema
                .get("additionalProperties")
                .unwrap_or(&Value::Bool(true));
            let rule = serde_json::json!({"properties": names, "patternProperties": place.schema["patternProperties"], "additionalProperties": others});
            if !has_reference(&rule) {
                keywords = keywords.with("allOf", vec![rule]);
            }
        }
        let rest = (!is_pruned && !refuses_others).then(|| {
            self.child(
                certain
                    .as_ref()
                    .is_some_and(Certain::reaches_other_properties),
                |place| {
                    place
                        .child("additionalProperties")
                        .filter(|_| place.child("patternProperties").is_none())
                },
            )
        });
        let rest = rest.filter(|_| {
            has_patterns
                || !self
                    .together
                    .iter()
                    .any(|place| place.schema["additionalProperties"] == false)
        });
        (
            Variant::Object(Object {
                fields: Arc::new(fields),
                rest,
                keywords,
            }),
            is_pruned,
        )
    }
}

fn has_reference(schema: &Value) -> bool {
    let text = schema.to_string();
    ["\"$ref\"", "\"$dynamicRef\"", "\"$recursiveRef\""]
        .iter()
        .any(|keyword| text.contains(keyword))
}

/// Whether a subschema plainly allows a value of one of its types, so that no validator need be
/// built.
fn is_plain(place: &Place<'_>, value: &Value) -> bool {
    let restricts = |keyword: &String| match keyword.as_str() {
        "const" | "enum" => place
            .constants()
            .is_none_or(|values| values.len() > 64 || !values.contains(value)),
        other => {
            other == "not"
                || (!value.is_null()
                    && !value.is_boolean()
                    && !["type", "title", "description", "default"].contains(&other))
        }
    };
    !place
        .schema
        .as_object()
        .into_iter()
        .flatten()
        .any(|(keyword, _)| restricts(keyword))
}

/// An object that fits two branches of an `anyOf` keeps the properties of both.
fn share_fields(variants: &mut [Expanded]) {
    let objects: Vec<_> = variants
        .iter()
        .filter_map(|(variant, _)| variant.as_object())
        .collect();
    for (variant, is_pruned) in variants {
        let (Variant::Object(object), true) = (variant, is_pruned) else {
            continue;
        };
        for other in objects
            .iter()
            .filter(|other| !object.is_told_apart_from(other))
            .collect::<Vec<_>>()
        {
            for (name, field) in other.fields.iter() {
                Arc::make_mut(&mut object.fields)
                    .entry(name.clone())
                    .or_insert_with(|| Field {
                        required: false,
                        ..field.clone()
                    });
            }
            object.rest = object.rest.take().or_else(|| other.rest.clone());
        }
    }
}

impl Object {
    /// Whether they have a tag with different values.
    pub(crate) fn is_told_apart_from(&self, other: &Self) -> bool {
        let tags = |field: &Field| {
            let Origin {
                schema, pointers, ..
            } = field.of.0.origin.as_ref()?;
            pointers.iter().find_map(|pointer| {
                schema
                    .root()
                    .at(pointer)?
                    .constants()
                    .map(<[Value]>::to_vec)
            })
        };
        self.fields.iter().any(|(name, field)| {
            let both = other
                .fields
                .get(name)
                .filter(|other| other.required || field.required)
                .and_then(|other| tags(field).zip(tags(other)));
            both.is_some_and(|(ours, theirs)| !ours.iter().any(|tag| theirs.contains(tag)))
        })
    }
}
