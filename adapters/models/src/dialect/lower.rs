//! Rewrites a schema as unions of plain types, with its references and `allOf` inlined.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use stipule_contracts::schema::{Kinds, Place};

use super::Dialect;
use super::conjunction::{
    allowed_kinds, allowed_literals, alternatives, has_keyword, is_required, property,
};

/// References that are used twice at each level would otherwise unfold without end.
const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_DEPTH: usize = 32;

const STRING_CONSTRAINTS: &[&str] = &["format", "pattern", "minLength", "maxLength"];
const NUMBER_CONSTRAINTS: &[&str] = &[
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];
const ARRAY_CONSTRAINTS: &[&str] = &["minItems", "maxItems", "uniqueItems"];
/// These describe the members of an object or an array.
const MEMBER_KEYWORDS: &[&str] = &[
    "properties",
    "required",
    "items",
    "prefixItems",
    "additionalProperties",
];

/// What to do about an optional property that may also be null. In strict mode, a null there could
/// mean null or absence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AmbiguousNulls {
    Allow,
    Reject,
}

/// Returns the schema in a dialect, or `None` if the dialect cannot express it.
pub(super) fn lower(document: &Value, dialect: Dialect, nulls: AmbiguousNulls) -> Option<Value> {
    let mut lowering = Lowering {
        dialect,
        ancestors: Vec::new(),
        recursive: IndexSet::new(),
        definitions: Map::new(),
        size: Size::default(),
        has_ambiguous_null: false,
    };
    let Ok(Some(mut root)) = lowering.subschema(&[Place::root(document)], Absence::NotWritten)
    else {
        return None;
    };

    // The root of a recursive schema is written out, since it may not be a reference.
    if let Some(target) = root["$ref"].as_str()
        && let Some(name) = target.strip_prefix("#/$defs/")
    {
        root = lowering.definitions.get(name)?.clone();
    }

    if dialect.is_strict() && root["type"] != "object" {
        return None;
    }
    if !lowering.size.fits(dialect) {
        return None;
    }
    if nulls == AmbiguousNulls::Reject && lowering.has_ambiguous_null {
        return None;
    }

    if !lowering.definitions.is_empty() {
        root["$defs"] = lowering.definitions.into();
    }
    Some(root)
}

/// The dialect has no way to write the schema.
struct Inexpressible;

type Lowered<T> = Result<T, Inexpressible>;

/// How a model is to write a value that it leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    NotWritten,
    WrittenAsNull,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Container {
    Object,
    Array,
}

/// Identifies an object or an array by the subschemas that describe its members.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ContainerKey {
    container: Container,
    pointers: Vec<String>,
}

/// The state of lowering one schema.
struct Lowering {
    dialect: Dialect,
    /// The containers that are being lowered, outermost first.
    ancestors: Vec<ContainerKey>,
    /// The containers that occur within themselves. Each is named after its index here.
    recursive: IndexSet<ContainerKey>,
    /// The entries of `$defs`.
    definitions: Map<String, Value>,
    size: Size,
    has_ambiguous_null: bool,
}

/// The measures of a schema that providers limit.
#[derive(Default)]
struct Size {
    subschemas: usize,
    properties: usize,
    optional_properties: usize,
    unions: usize,
    literals: usize,
    depth: usize,
    /// The total length of the property names and the string literals.
    characters: usize,
}

impl Size {
    fn fits(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::Openai => {
                self.properties <= 5000
                    && self.depth <= 10
                    && self.literals <= 1000
                    && self.characters <= 120_000
            }
            Dialect::Azure => {
                self.properties <= 100
                    && self.depth <= 5
                    && self.literals <= 500
                    && self.characters <= 15_000
            }
            Dialect::Anthropic => self.optional_properties <= 24 && self.unions <= 16,
            Dialect::Gemini | Dialect::AsWritten => true,
        }
    }
}

impl Lowering {
    /// Lowers the subschemas of one value. Returns `None` if no value fits them.
    fn subschema(&mut self, places: &[Place<'_>], absence: Absence) -> Lowered<Option<Value>> {
        let alternatives = alternatives(places).ok_or(Inexpressible)?;

        // What all alternatives share describes the union. The rest describes its own branch.
        let is_shared = |place: &Place<'_>| {
            alternatives
                .iter()
                .all(|conjunction| conjunction.contains(place))
        };

        let mut branches = Vec::new();
        for conjunction in &alternatives {
            let own: Vec<_> = conjunction
                .iter()
                .filter(|place| !is_shared(place))
                .collect();
            for mut branch in self.branches(conjunction)? {
                add_description(&mut branch, &own);
                if !branches.contains(&branch) {
                    branches.push(branch);
                }
            }
        }
        if branches.is_empty() {
            return Ok(None);
        }

        if absence == Absence::WrittenAsNull {
            if branches.iter().any(|branch| branch["type"] == "null") {
                self.has_ambiguous_null = true;
            } else {
                branches.push(json!({"type": "null"}));
            }
        }

        let mut lowered = if branches.len() == 1 {
            branches.remove(0)
        } else {
            self.size.unions += 1;
            json!({"anyOf": branches})
        };
        if let Some(first) = alternatives.first() {
            let shared: Vec<_> = first.iter().filter(|place| is_shared(place)).collect();
            add_description(&mut lowered, &shared);
        }
        Ok(Some(lowered))
    }

    /// Returns one branch for each type that the value may have.
    fn branches(&mut self, conjunction: &[Place<'_>]) -> Lowered<Vec<Value>> {
        self.size.subschemas += 1;
        if self.size.subschemas > MAX_SUBSCHEMAS {
            return Err(Inexpressible);
        }

        let kinds = allowed_kinds(conjunction);
        if let Some(mut values) = allowed_literals(conjunction) {
            values.retain(|value| kinds.admits(value));
            return self.literal_branches(&values);
        }

        let kinds = match kinds {
            Kinds::ANY if has_keyword(conjunction, "properties") => Kinds::OBJECT,
            Kinds::ANY if has_keyword(conjunction, "items") => Kinds::LIST,
            // Only Gemini can be told that a value may be anything.
            Kinds::ANY if self.dialect == Dialect::Gemini => return Ok(vec![json!({})]),
            Kinds::ANY => return Err(Inexpressible),
            declared => declared,
        };

        let mut branches = Vec::new();
        for type_name in kinds.names() {
            branches.push(self.branch(conjunction, type_name)?);
        }
        Ok(branches)
    }

    fn branch(&mut self, conjunction: &[Place<'_>], type_name: &str) -> Lowered<Value> {
        let constraints = match type_name {
            "object" => return self.container(conjunction, Container::Object),
            "array" => return self.container(conjunction, Container::Array),
            "string" => STRING_CONSTRAINTS,
            "integer" | "number" => NUMBER_CONSTRAINTS,
            _ => &[],
        };

        let mut branch = json!({"type": type_name});
        self.add_constraints(&mut branch, conjunction, constraints);
        Ok(branch)
    }

    /// Returns one branch for each type among the values of an `enum`.
    fn literal_branches(&mut self, values: &[&Value]) -> Lowered<Vec<Value>> {
        let mut kinds = Kinds::NONE;
        let mut characters = 0;
        for value in values {
            kinds = kinds.or(Kinds::of(value));
            characters += value.as_str().unwrap_or_default().len();
        }
        self.size.literals += values.len();
        self.size.characters += characters;

        let is_too_long = self.dialect.is_strict() && values.len() > 250 && characters > 15_000;
        if kinds.overlaps(Kinds::OBJECT.or(Kinds::LIST)) || is_too_long {
            return Err(Inexpressible);
        }

        let mut branches = Vec::new();
        for type_name in kinds.names() {
            let mut branch = json!({"type": type_name});
            let takes_enum = match type_name {
                "null" => false,
                "boolean" => self.dialect != Dialect::Gemini,
                _ => true,
            };
            if takes_enum {
                let kind = Kinds::allowed_by(&branch);
                let of_type: Vec<_> = values.iter().filter(|value| kind.admits(value)).collect();
                branch["enum"] = json!(of_type);
            }
            branches.push(branch);
        }
        Ok(branches)
    }

    /// Copies the constraints that the provider enforces. Those that it would reject go into the
    /// description, where the model still reads them.
    fn add_constraints(&self, lowered: &mut Value, conjunction: &[Place<'_>], keywords: &[&str]) {
        let mut notes = Vec::new();
        for &keyword in keywords {
            let Some(value) = conjunction
                .iter()
                .find_map(|place| place.schema.get(keyword))
            else {
                continue;
            };
            if self.dialect.enforces(keyword, value) {
                lowered[keyword] = value.clone();
            } else {
                notes.push(format!("{keyword}: {value}"));
            }
        }

        if !notes.is_empty() {
            lowered["description"] = format!("({})", notes.join(", ")).into();
        }
    }

    /// Lowers an object or an array. One that occurs within itself becomes a definition, which only
    /// strict mode accepts.
    fn container(&mut self, conjunction: &[Place<'_>], container: Container) -> Lowered<Value> {
        let key = ContainerKey::new(conjunction, container);

        if self.ancestors.contains(&key) {
            if !self.dialect.is_strict() {
                return Err(Inexpressible);
            }
            let (index, _) = self.recursive.insert_full(key);
            return Ok(reference_to(index));
        }
        if self.ancestors.len() >= MAX_DEPTH {
            return Err(Inexpressible);
        }

        self.ancestors.push(key.clone());
        self.size.depth = self.size.depth.max(self.ancestors.len());
        let lowered = match container {
            Container::Object => self.object(conjunction)?,
            Container::Array => self.array(conjunction)?,
        };
        self.ancestors.pop();

        let Some(index) = self.recursive.get_index_of(&key) else {
            return Ok(lowered);
        };
        self.definitions.insert(definition_name(index), lowered);
        Ok(reference_to(index))
    }

    fn object(&mut self, conjunction: &[Place<'_>]) -> Lowered<Value> {
        let additional_properties = self.additional_properties(conjunction)?;
        let names: IndexSet<_> = conjunction.iter().flat_map(Place::declared).collect();
        let is_strict = self.dialect.is_strict();

        let mut properties = Map::new();
        let mut required = Vec::new();
        for name in names {
            let is_optional = !is_required(conjunction, name);
            let absence = if is_strict && is_optional {
                Absence::WrittenAsNull
            } else {
                Absence::NotWritten
            };
            let Some(lowered) = self.subschema(&property(conjunction, name), absence)? else {
                continue;
            };

            properties.insert(name.to_owned(), lowered);
            if is_strict || !is_optional {
                required.push(name);
            }

            self.size.properties += 1;
            self.size.characters += name.len();
            if is_optional {
                self.size.optional_properties += 1;
            }
        }

        Ok(json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": additional_properties,
        }))
    }

    /// Returns the value of `additionalProperties`. Only Gemini accepts another than `false`.
    fn additional_properties(&mut self, conjunction: &[Place<'_>]) -> Lowered<Value> {
        let has_patterns = has_keyword(conjunction, "patternProperties");
        let forbids_others = conjunction.iter().any(|place| {
            place.schema["additionalProperties"] == false
                || place.schema["unevaluatedProperties"] == false
        });
        if Place::is_closed(conjunction) || (forbids_others && !has_patterns) {
            return Ok(json!(false));
        }

        if self.dialect != Dialect::Gemini {
            return Err(Inexpressible);
        }
        if has_patterns {
            return Ok(json!(true));
        }

        // The empty name stands for any property that is not declared.
        match self.subschema(&property(conjunction, ""), Absence::NotWritten)? {
            Some(schema) if schema != json!({}) => Ok(schema),
            _ => Ok(json!(true)),
        }
    }

    fn array(&mut self, conjunction: &[Place<'_>]) -> Lowered<Value> {
        let mut item_schemas = Vec::new();
        for place in conjunction {
            if !place.prefix_items().is_empty() {
                return Err(Inexpressible);
            }
            if let Some(items) = place.rest_items() {
                item_schemas.push(items);
            }
        }

        let Some(items) = self.subschema(&item_schemas, Absence::NotWritten)? else {
            return Err(Inexpressible);
        };
        let mut array = json!({"type": "array", "items": items});
        self.add_constraints(&mut array, conjunction, ARRAY_CONSTRAINTS);
        Ok(array)
    }
}

impl ContainerKey {
    fn new(conjunction: &[Place<'_>], container: Container) -> Self {
        let mut pointers = Vec::new();
        for place in conjunction {
            if MEMBER_KEYWORDS
                .iter()
                .any(|keyword| place.schema.get(keyword).is_some())
            {
                pointers.push(place.pointer().to_owned());
            }
        }
        Self {
            container,
            pointers,
        }
    }
}

fn definition_name(index: usize) -> String {
    format!("part{index}")
}

fn reference_to(index: usize) -> Value {
    json!({"$ref": format!("#/$defs/{}", definition_name(index))})
}

/// Writes the `description`, `default` and `examples` of `places` into the description of a lowered
/// schema, where the model reads them. A reference gets none.
fn add_description(lowered: &mut Value, places: &[&Place<'_>]) {
    if lowered.get("$ref").is_some() {
        return;
    }
    let annotation = |keyword: &str| places.iter().find_map(|place| place.schema.get(keyword));

    let mut parts = Vec::new();
    if let Some(Value::String(original)) = annotation("description") {
        parts.push(original.clone());
    }
    if let Some(Value::String(existing)) = lowered.get("description") {
        parts.push(existing.clone());
    }
    for keyword in ["default", "examples"] {
        if let Some(value) = annotation(keyword) {
            parts.push(format!("({keyword}: {value})"));
        }
    }

    let description = parts.join(" ");
    if !description.is_empty() {
        lowered["description"] = description.into();
    }
}
