//! Writing a schema anew as unions of plain types, with references and `allOf` worked in.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use stipule_contracts::schema::{Kinds, Place};

use super::{Dialect, is_required, kinds, literals, property, readings};

/// References that are used twice at each level would otherwise unfold without end.
const MOST_SUBSCHEMAS: usize = 20_000;
const DEEPEST: usize = 32;

/// With `is_exact`, a schema in which a null could mean two things cannot be expressed either.
pub(super) fn schema(document: &Value, dialect: Dialect, is_exact: bool) -> Option<Value> {
    let mut lowering = Lowering {
        dialect,
        open: Vec::new(),
        recursive: IndexSet::new(),
        definitions: Map::new(),
        size: Size::default(),
    };
    let mut root = lowering.subschema(&[Place::root(document)], false)??;
    if let Some(name) = root["$ref"]
        .as_str()
        .and_then(|target| target.strip_prefix("#/$defs/"))
    {
        root = lowering.definitions.get(name)?.clone();
    }
    let Size {
        properties,
        optional,
        unions,
        literals,
        levels,
        characters,
        ambiguous,
        ..
    } = lowering.size;
    let fits = match dialect {
        Dialect::Openai => {
            root["type"] == "object"
                && properties <= 5000
                && levels <= 10
                && literals <= 1000
                && characters <= 120_000
        }
        Dialect::Azure => {
            root["type"] == "object"
                && properties <= 100
                && levels <= 5
                && literals <= 500
                && characters <= 15_000
        }
        Dialect::Anthropic => optional <= 24 && unions <= 16,
        Dialect::Gemini | Dialect::AsWritten => true,
    };
    if !lowering.definitions.is_empty() {
        root["$defs"] = lowering.definitions.into();
    }
    (fits && !(is_exact && ambiguous > 0)).then_some(root)
}

/// Throughout, nothing means that the dialect cannot express it.
struct Lowering {
    dialect: Dialect,
    /// The objects and lists that are being written, each known by the places that describe its
    /// parts.
    open: Vec<Vec<String>>,
    recursive: IndexSet<Vec<String>>,
    definitions: Map<String, Value>,
    size: Size,
}

/// What providers set limits on.
#[derive(Default)]
struct Size {
    subschemas: usize,
    properties: usize,
    optional: usize,
    unions: usize,
    literals: usize,
    levels: usize,
    characters: usize,
    /// Optional properties whose null could mean null, or absence.
    ambiguous: usize,
}

impl Lowering {
    /// The inner nothing is for a subschema that no value fits.
    fn subschema(&mut self, places: &[Place<'_>], or_null: bool) -> Option<Option<Value>> {
        let (readings, mut branches) = (readings(places)?, Vec::new());
        let is_in_all =
            |place: &&Place<'_>| readings.iter().all(|together| together.contains(place));
        for together in &readings {
            for branch in self.branches(together)? {
                let branch = described(branch, together.iter().filter(|place| !is_in_all(place)));
                branches.extend((!branches.contains(&branch)).then_some(branch));
            }
        }
        let null = json!({"type": "null"});
        let takes_null = branches.iter().any(|branch| branch["type"] == "null");
        self.size.ambiguous += usize::from(or_null && takes_null);
        branches.extend((or_null && !branches.is_empty() && !takes_null).then_some(null));
        self.size.unions += usize::from(branches.len() > 1);
        let lowered = match branches.len() {
            0 => return Some(None),
            1 => branches.remove(0),
            _ => json!({"anyOf": branches}),
        };
        Some(Some(described(
            lowered,
            readings.iter().take(1).flatten().filter(is_in_all),
        )))
    }

    /// One for each type that the value may have.
    fn branches(&mut self, together: &[Place<'_>]) -> Option<Vec<Value>> {
        self.size.subschemas += 1;
        if self.size.subschemas > MOST_SUBSCHEMAS {
            return None;
        }
        let has = |keyword: &str| {
            together
                .iter()
                .any(|place| place.schema.get(keyword).is_some())
        };
        let allowed = match (kinds(together), literals(together)) {
            (allowed, Some(values)) => {
                return self.literals(values.into_iter().filter(|it| allowed.admits(it)).collect());
            }
            (Kinds::ANY, _) if has("properties") => Kinds::OBJECT,
            (Kinds::ANY, _) if has("items") => Kinds::LIST,
            (Kinds::ANY, _) => return (self.dialect == Dialect::Gemini).then(|| vec![json!({})]),
            (allowed, _) => allowed,
        };
        let branch = |name| match name {
            "object" => self.nested(together, name, Self::object),
            "array" => self.nested(together, name, Self::list),
            "string" => Some(self.constrained(
                json!({"type": name}),
                together,
                &["format", "pattern", "minLength", "maxLength"],
            )),
            "integer" | "number" => Some(self.constrained(
                json!({"type": name}),
                together,
                &[
                    "minimum",
                    "maximum",
                    "exclusiveMinimum",
                    "exclusiveMaximum",
                    "multipleOf",
                ],
            )),
            _ => Some(json!({"type": name})),
        };
        allowed.names().into_iter().map(branch).collect()
    }

    fn literals(&mut self, values: Vec<&Value>) -> Option<Vec<Value>> {
        let characters: usize = values
            .iter()
            .filter_map(|value| value.as_str())
            .map(str::len)
            .sum();
        self.size.literals += values.len();
        self.size.characters += characters;
        let present = values
            .iter()
            .fold(Kinds::NONE, |present, value| present.or(Kinds::of(value)));
        let is_too_long = self.dialect.is_strict() && values.len() > 250 && characters > 15_000;
        if present.overlaps(Kinds::OBJECT.or(Kinds::LIST)) || is_too_long {
            return None;
        }
        let branch = |name: &str| {
            let kind = Kinds::allowed_by(&json!({"type": name}));
            match name {
                "null" => json!({"type": name}),
                "boolean" if self.dialect == Dialect::Gemini => json!({"type": name}),
                _ => {
                    json!({"type": name, "enum": values.iter().filter(|value| kind.admits(value)).collect::<Vec<_>>()})
                }
            }
        };
        Some(present.names().into_iter().map(branch).collect())
    }

    /// What the provider would refuse goes into the description, where the model still reads it.
    fn constrained(&self, mut lowered: Value, together: &[Place<'_>], keywords: &[&str]) -> Value {
        let mut notes = Vec::new();
        for &keyword in keywords {
            match together.iter().find_map(|place| place.schema.get(keyword)) {
                Some(value) if self.dialect.enforces(keyword, value) => {
                    lowered[keyword] = value.clone()
                }
                Some(value) => notes.push(format!("{keyword}: {value}")),
                None => {}
            }
        }
        if !notes.is_empty() {
            lowered["description"] = format!("({})", notes.join(", ")).into();
        }
        lowered
    }

    /// An object or a list. One that is met within itself becomes a definition, which only strict
    /// mode can take.
    fn nested(
        &mut self,
        together: &[Place<'_>],
        kind: &str,
        write: fn(&mut Self, &[Place<'_>]) -> Option<Value>,
    ) -> Option<Value> {
        let has_parts = |place: &&Place<'_>| {
            [
                "properties",
                "required",
                "items",
                "prefixItems",
                "additionalProperties",
            ]
            .iter()
            .any(|it| place.schema.get(it).is_some())
        };
        let key: Vec<_> = together
            .iter()
            .filter(has_parts)
            .map(|place| place.pointer())
            .chain([kind])
            .map(str::to_owned)
            .collect();
        let mut lowered = None;
        if self.open.contains(&key) {
            self.recursive
                .insert(self.dialect.is_strict().then(|| key.clone())?);
        } else {
            self.open
                .push((self.open.len() < DEEPEST).then(|| key.clone())?);
            self.size.levels = self.size.levels.max(self.open.len());
            lowered = Some(write(self, together)?);
            self.open.pop();
        }
        let Some(number) = self.recursive.get_index_of(&key) else {
            return lowered;
        };
        self.definitions
            .extend(lowered.map(|lowered| (format!("part{number}"), lowered)));
        Some(json!({"$ref": format!("#/$defs/part{number}")}))
    }

    fn object(&mut self, together: &[Place<'_>]) -> Option<Value> {
        let has_patterns = together
            .iter()
            .any(|place| place.schema.get("patternProperties").is_some());
        let shuts = |place: &Place<'_>| {
            ["additionalProperties", "unevaluatedProperties"]
                .iter()
                .any(|it| place.schema[it] == false)
        };
        let is_closed = Place::closes(together) || (together.iter().any(shuts) && !has_patterns);
        let others = match is_closed {
            true => json!(false),
            false if self.dialect != Dialect::Gemini => return None,
            false if has_patterns => json!(true),
            false => self
                .subschema(&property(together, ""), false)?
                .filter(|it| *it != json!({}))
                .unwrap_or(json!(true)),
        };
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for name in together
            .iter()
            .flat_map(Place::declared)
            .collect::<IndexSet<_>>()
        {
            let (is_needed, is_strict) = (is_required(together, name), self.dialect.is_strict());
            let Some(lowered) =
                self.subschema(&property(together, name), is_strict && !is_needed)?
            else {
                continue;
            };
            properties.insert(name.to_owned(), lowered);
            required.extend((is_needed || is_strict).then_some(name));
            self.size.properties += 1;
            self.size.optional += usize::from(!is_needed);
            self.size.characters += name.len();
        }
        Some(
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": others}),
        )
    }

    fn list(&mut self, together: &[Place<'_>]) -> Option<Value> {
        if together.iter().any(|place| !place.items().0.is_empty()) {
            return None;
        }
        let items = self.subschema(
            &together
                .iter()
                .filter_map(|place| place.items().1)
                .collect::<Vec<_>>(),
            false,
        )??;
        Some(self.constrained(
            json!({"type": "array", "items": items}),
            together,
            &["minItems", "maxItems", "uniqueItems"],
        ))
    }
}

/// Puts what `places` say for the model's sake before any description that it has.
fn described<'a>(mut lowered: Value, places: impl Iterator<Item = &'a Place<'a>> + Clone) -> Value {
    let said = |keyword: &str| places.clone().find_map(|place| place.schema.get(keyword));
    let notes = ["default", "examples"]
        .into_iter()
        .filter_map(|keyword| Some(format!("({keyword}: {})", said(keyword)?)));
    let texts = [said("description"), lowered.get("description")]
        .into_iter()
        .filter_map(|text| Some(text?.as_str()?.to_owned()));
    let description = texts.chain(notes).collect::<Vec<_>>().join(" ");
    if !description.is_empty() && lowered.get("$ref").is_none() {
        lowered["description"] = description.into();
    }
    lowered
}
