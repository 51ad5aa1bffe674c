//! Reading a run's input from `--input` and `--set`.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use indexmap::IndexSet;
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::is_data_url;
use stipule_contracts::schema::Place;
use stipule_service::{MAX_INPUT_BYTES, anchor_paths};
use stipule_source::json::{self, JsonError, JsonErrorKind};
use stipule_source::{Source, has_extension, read_text, yaml};
use stipule_workspace::{Error, ErrorKind, Result};

/// Reads JSON, or YAML if the extension of `name` says so.
pub(crate) fn read_input(reader: impl Read, name: &str) -> Result<Value> {
    let text = read_text(reader, MAX_INPUT_BYTES)
        .map_err(|error| Error::invalid_input(format!("cannot read {name}: {error}")))?;
    if text.trim().is_empty() {
        return Err(Error::invalid_input(format!("{name} is empty")));
    }

    if has_extension(Path::new(name), &["yaml", "yml"]) {
        return Ok(yaml::parse(&Source::new(name, &text))?.to_lossless_json()?);
    }
    json::parse_input(&text).map_err(|cause| {
        let error = Error::invalid_input(format!("{name} {}: {cause}", cause.summary()));
        if has_several_documents(&text) {
            return error.with_help("for a file with one input on each line, use `--batch`");
        }
        error
    })
}

/// Returns whether text goes on after its first JSON value.
fn has_several_documents(text: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    matches!(values.next(), Some(Ok(_))) && values.next().is_some()
}

/// Applies each `KEY=VALUE` to `input`. A key such as `a.b` names the property `b` of `a`, and a
/// value is read as the type that `schema` gives its key. The path of a file starts from `folder`.
pub(crate) fn apply_assignments(
    input: &mut Value,
    assignments: &[String],
    schema: Option<&Schema>,
    folder: &Path,
) -> Result<()> {
    let mut assigned_keys = HashSet::new();
    for assignment in assignments {
        let Some((key, text)) = assignment.split_once('=') else {
            return Err(Error::invalid_input(format!(
                "`--set {assignment}` is not `KEY=VALUE`"
            )));
        };
        let assignment = Assignment {
            key,
            text,
            folder,
            is_repeated: !assigned_keys.insert(key),
        };
        let pointer = assign(input, &assignment, schema)?;
        anchor_paths(input, schema, &pointer, folder);
    }
    Ok(())
}

/// One `--set KEY=VALUE`.
struct Assignment<'a> {
    key: &'a str,
    text: &'a str,
    folder: &'a Path,
    /// Whether an earlier assignment has the same key.
    is_repeated: bool,
}

impl Assignment<'_> {
    /// Returns the paths of a list of files, which may have commas between them.
    fn paths(&self) -> Vec<Value> {
        let text = self.text;
        if is_data_url(text) || self.folder.join(text).is_file() {
            return vec![text.into()];
        }
        text.split(',').map(|path| path.trim().into()).collect()
    }

    /// A file's name may look like a number, so only these forms count as JSON.
    fn is_json(&self) -> bool {
        let parsed = json::parse_input(self.text);
        matches!(parsed, Ok(Value::Null | Value::Array(_) | Value::Object(_)))
    }
}

/// Sets one property, and returns its JSON pointer.
fn assign(
    input: &mut Value,
    assignment: &Assignment<'_>,
    schema: Option<&Schema>,
) -> Result<String> {
    let Assignment { key, text, .. } = *assignment;
    let mut pointer = String::new();
    let mut expected = Expected::root(schema);
    let mut target = input;
    let mut remaining = Some(key.trim());

    for _ in 0..json::MAX_DEPTH {
        let Some(path) = remaining else { break };
        expected.expand();
        let (name, rest) = expected.split_path(path);
        expected.enter(name)?;
        remaining = rest;

        if target.is_null() {
            *target = json!({});
        }
        let Some(object) = target.as_object_mut() else {
            let message =
                format!("`--set {key}=…` cannot set `{name}`, because its parent is not an object");
            return Err(Error::invalid_input(message));
        };
        target = object.entry(name).or_insert(Value::Null);
        pointer += &format!("/{}", name.replace('~', "~0").replace('/', "~1"));
    }

    if expected.takes_file() && !assignment.is_json() {
        *target = text.into();
        return Ok(pointer);
    }
    if expected.takes_list_of_files() && !assignment.is_json() {
        match target {
            Value::Array(earlier) if assignment.is_repeated => earlier.extend(assignment.paths()),
            _ => *target = assignment.paths().into(),
        }
        return Ok(pointer);
    }

    *target = expected.parse(text).map_err(|error| {
        Error::invalid_input(format!(
            "`--set {key}=…` {}: {}",
            error.summary(),
            error.cause
        ))
    })?;
    Ok(pointer)
}

/// What the schema expects at one place in the input.
struct Expected<'a> {
    schema: Option<&'a Schema>,
    /// A value fits if it is valid under all subschemas of any one alternative.
    alternatives: Vec<Vec<Place<'a>>>,
}

impl<'a> Expected<'a> {
    fn root(schema: Option<&'a Schema>) -> Self {
        let mut places = Vec::new();
        places.extend(schema.map(Schema::root));
        Self {
            schema,
            alternatives: vec![places],
        }
    }

    /// Splits each alternative at its unions, and follows its references.
    fn expand(&mut self) {
        let mut expanded = Vec::new();
        for places in &self.alternatives {
            expanded.extend(Place::all_alternatives(places).unwrap_or_default());
        }
        self.alternatives = expanded;
    }

    fn declared_properties(&self) -> IndexSet<&'a str> {
        self.alternatives
            .iter()
            .flatten()
            .flat_map(Place::declared)
            .collect()
    }

    /// Returns the first name of a dotted path, and the rest. A declared name may have dots in it.
    fn split_path<'p>(&self, path: &'p str) -> (&'p str, Option<&'p str>) {
        match path.split_once('.') {
            Some((name, rest)) if !self.declared_properties().contains(path) => (name, Some(rest)),
            _ => (path, None),
        }
    }

    /// Moves on to the property `name`.
    fn enter(&mut self, name: &str) -> Result<()> {
        let declared = self.declared_properties();
        let is_declared = declared.contains(name);
        self.alternatives
            .retain(|places| places.iter().all(|place| place.schema["type"] != "null"));

        // Such a property would be dropped, or refused with a vaguer message.
        let all_are_closed = self.alternatives.iter().all(|places| is_closed(places));
        if !is_declared && !self.alternatives.is_empty() && all_are_closed {
            return Err(
                Error::unknown_name("input", name, declared).with_kind(ErrorKind::InvalidInput)
            );
        }

        for places in &mut self.alternatives {
            *places = places
                .iter()
                .filter_map(|place| place.property(name))
                .collect();
        }
        if is_declared {
            self.alternatives.retain(|places| !places.is_empty());
        }
        Ok(())
    }

    fn takes_file(&self) -> bool {
        self.all_places().iter().any(Place::is_file)
    }

    fn takes_list_of_files(&self) -> bool {
        let mut items = Vec::new();
        for list in self.all_places() {
            items.extend(list.rest_items().map(|item| vec![item]));
        }
        let expected = Self {
            schema: self.schema,
            alternatives: items,
        };
        expected.takes_file()
    }

    /// Returns the subschemas of all alternatives, through their unions and references.
    fn all_places(&self) -> Vec<Place<'a>> {
        let mut all = Vec::new();
        for places in &self.alternatives {
            let expanded = Place::all_alternatives(places).unwrap_or_default();
            all.extend(expanded.into_iter().flatten());
        }
        all
    }

    /// Keeps text as text wherever text is allowed, so that `007` and `1.10` survive. Otherwise it
    /// reads the text as JSON.
    fn parse(&self, text: &str) -> Result<Value, JsonError> {
        let as_text = Value::from(text);
        if self.fits(&as_text) {
            return Ok(as_text);
        }

        let parsed = match json::parse_input(text) {
            Ok(value) => Some(value),
            Err(error) if error.kind == JsonErrorKind::OversizedInteger => return Err(error),
            // People type `True` and `NULL`.
            Err(_) => json::parse_input(&text.to_lowercase()).ok(),
        };

        // If neither fits, the one that is more likely meant gives the clearer error.
        match parsed {
            Some(value) if self.fits(&value) || !self.mentions_string_type() => Ok(value),
            _ => Ok(as_text),
        }
    }

    fn fits(&self, value: &Value) -> bool {
        let Some(schema) = self.schema else {
            return !self.alternatives.is_empty();
        };
        let accepts = |place: &Place<'_>| schema.accepts_at(place, value) != Some(false);
        self.alternatives
            .iter()
            .any(|places| places.iter().all(accepts))
    }

    fn mentions_string_type(&self) -> bool {
        self.alternatives
            .iter()
            .flatten()
            .any(|place| match &place.schema["type"] {
                Value::Array(types) => types.iter().any(|name| name == "string"),
                name => name == "string",
            })
    }
}

/// Returns whether an object with these subschemas has no properties but the declared ones.
fn is_closed(places: &[Place<'_>]) -> bool {
    Place::is_closed(places)
        || places
            .iter()
            .any(|place| place.schema["additionalProperties"] == false)
}
