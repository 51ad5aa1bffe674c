//! Reading a run's input, or the correction of a value, from a file, `--set` or `--expect`.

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

/// Applies each `KEY=VALUE` to `input`. A key such as `a.b` names the property `b` of `a`, and
/// `a[0]` or `a.0` an item of the list `a`. A value is read as the type that `schema` gives its
/// key. The path of a file starts from `folder`.
pub(crate) fn apply_assignments(
    input: &mut Value,
    assignments: &[String],
    schema: Option<&Schema>,
    folder: &Path,
) -> Result<()> {
    for assignment in parse_assignments("--set", assignments, Some(folder))? {
        let pointer = assign(input, &assignment, Expected::root(schema, "input"))?;
        anchor_paths(input, schema, &pointer, folder);
    }
    Ok(())
}

/// Does the same as [`apply_assignments`] for the value of an approval, whose files are named by
/// their digests.
pub(crate) fn apply_corrections(
    value: &mut Value,
    assignments: &[String],
    schema: &Schema,
) -> Result<()> {
    for assignment in parse_assignments("--set", assignments, None)? {
        assign(value, &assignment, Expected::root(Some(schema), "field"))?;
    }
    Ok(())
}

/// Reads each `--expect FIELD=VALUE`, and returns the fields of `output` that they correct. A list
/// is returned whole. An output that is no object has the one field `output`.
pub(crate) fn read_expectations(
    output: &Value,
    arguments: &[String],
    schema: &Schema,
) -> Result<Value> {
    let mut root = Expected::root(Some(schema), "field");
    root.expand();
    let has_fields = output.is_object() || !root.declared_properties().is_empty();

    let mut corrected = output.clone();
    let mut pointers = Vec::new();
    for mut assignment in parse_assignments("--expect", arguments, None)? {
        let expected = Expected::root(Some(schema), "field");
        if has_fields {
            pointers.push(assign(&mut corrected, &assignment, expected)?);
            continue;
        }

        match assignment.key.trim().strip_prefix("output") {
            Some("") => corrected = root.parse_value(&assignment)?,
            Some(item) if corrected.is_array() => {
                assignment.key = item.strip_prefix('.').unwrap_or(item);
                assign(&mut corrected, &assignment, expected)?;
            }
            _ => {
                let message = format!("the skill's output has no field `{}`", assignment.key);
                let help = "it is no object, so give it whole, as in `--expect output=VALUE`";
                return Err(Error::invalid_input(message).with_help(help));
            }
        }
    }

    if !has_fields {
        return Ok(corrected);
    }
    Ok(fields_at(&corrected, "", &pointers))
}

/// Returns the parts of a value that `pointers` lead to. The value itself is at `pointer`.
fn fields_at(value: &Value, pointer: &str, pointers: &[String]) -> Value {
    let Value::Object(fields) = value else {
        return value.clone();
    };
    if pointers.iter().any(|wanted| wanted == pointer) {
        return value.clone();
    }

    let mut kept = json!({});
    for (name, field) in fields {
        let pointer = format!("{pointer}/{}", escape_pointer(name));
        let inside = format!("{pointer}/");
        let is_wanted = |wanted: &String| *wanted == pointer || wanted.starts_with(&inside);
        if pointers.iter().any(is_wanted) {
            kept[name] = fields_at(field, &pointer, pointers);
        }
    }
    kept
}

fn escape_pointer(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

/// Reads `--value`. It is JSON, but text needs no quotes where the schema takes text.
pub(crate) fn parse_whole_value(text: &str, schema: &Schema) -> Result<Value> {
    let as_text = Value::from(text);
    match json::parse_input(text) {
        Ok(value) if schema.validate(&value).is_ok() => Ok(value),
        _ if schema.validate(&as_text).is_ok() => Ok(as_text),
        Ok(value) => Ok(value),
        Err(cause) => Err(Error::invalid_input(format!(
            "`--value` {}: {cause}",
            cause.summary()
        ))),
    }
}

fn parse_assignments<'a>(
    option: &'static str,
    arguments: &'a [String],
    folder: Option<&'a Path>,
) -> Result<Vec<Assignment<'a>>> {
    let mut assigned_keys = HashSet::new();
    let mut assignments = Vec::new();
    for argument in arguments {
        let Some((key, text)) = argument.split_once('=') else {
            return Err(Error::invalid_input(format!(
                "`{option} {argument}` is not `KEY=VALUE`"
            )));
        };
        assignments.push(Assignment {
            option,
            key,
            text,
            folder,
            is_repeated: !assigned_keys.insert(key),
        });
    }
    Ok(assignments)
}

/// One `--set KEY=VALUE`.
struct Assignment<'a> {
    /// The option that has given it, which messages name.
    option: &'static str,
    key: &'a str,
    text: &'a str,
    /// The folder that paths start from, if files may be given as paths.
    folder: Option<&'a Path>,
    /// Whether an earlier assignment has the same key.
    is_repeated: bool,
}

impl Assignment<'_> {
    /// Returns the paths of a list of files, which may have commas between them.
    fn paths(&self) -> Vec<Value> {
        let text = self.text;
        let is_one_file = self
            .folder
            .is_some_and(|folder| folder.join(text).is_file());
        if is_data_url(text) || is_one_file {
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

/// Sets one property or item, and returns its JSON pointer.
fn assign(
    input: &mut Value,
    assignment: &Assignment<'_>,
    mut expected: Expected<'_>,
) -> Result<String> {
    let Assignment {
        option, key, text, ..
    } = *assignment;
    let mut pointer = String::new();
    let mut target = input;
    let mut remaining = Some(key.trim());

    for _ in 0..json::MAX_DEPTH {
        let Some(path) = remaining else { break };
        expected.expand();

        if let Value::Array(items) = target {
            let (index, rest) = split_index(path, items.len(), assignment)?;
            expected.enter_item(index);
            remaining = rest;

            if index == items.len() {
                items.push(Value::Null);
            }
            target = &mut items[index];
            pointer += &format!("/{index}");
            continue;
        }

        let (name, rest) = expected.split_path(path, target);
        expected.enter(name)?;
        remaining = rest;

        if target.is_null() {
            *target = json!({});
        }
        let Some(object) = target.as_object_mut() else {
            let message = format!(
                "`{option} {key}=…` cannot set `{name}`, because its parent is not an object"
            );
            return Err(Error::invalid_input(message));
        };
        target = object.entry(name).or_insert(Value::Null);
        pointer += &format!("/{}", escape_pointer(name));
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

    *target = expected.parse_value(assignment)?;
    Ok(pointer)
}

/// Returns the index at the start of a path, which is `2` or `[2]`, and the rest of the path. The
/// index after the last item adds an item.
fn split_index<'p>(
    path: &'p str,
    length: usize,
    assignment: &Assignment<'_>,
) -> Result<(usize, Option<&'p str>)> {
    let Assignment { option, key, .. } = *assignment;
    let (digits, rest) = match path
        .strip_prefix('[')
        .and_then(|inner| inner.split_once(']'))
    {
        Some(parts) => parts,
        None => path.split_at(path.find(['.', '[']).unwrap_or(path.len())),
    };

    let Ok(index) = digits.parse::<usize>() else {
        return Err(Error::invalid_input(format!(
            "`{option} {key}=…` cannot set `{digits}`, because its parent is a list"
        ))
        .with_help("name an item by its index, such as `[0]`"));
    };
    if index > length {
        return Err(Error::invalid_input(format!(
            "`{option} {key}=…` cannot set item {index} of a list whose length is {length}"
        ))
        .with_help(format!("indexes start at 0, and `[{length}]` adds an item")));
    }

    if rest.is_empty() {
        return Ok((index, None));
    }
    Ok((index, Some(rest.strip_prefix('.').unwrap_or(rest))))
}

/// What the schema expects at one place in the input.
struct Expected<'a> {
    schema: Option<&'a Schema>,
    /// What messages call a property.
    noun: &'static str,
    /// A value fits if it is valid under all subschemas of any one alternative.
    alternatives: Vec<Vec<Place<'a>>>,
}

impl<'a> Expected<'a> {
    fn root(schema: Option<&'a Schema>, noun: &'static str) -> Self {
        let mut places = Vec::new();
        places.extend(schema.map(Schema::root));
        Self {
            schema,
            noun,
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

    /// Returns the first name of a path into `parent`, and the rest. A declared name may have dots
    /// and brackets in it.
    fn split_path<'p>(&self, path: &'p str, parent: &Value) -> (&'p str, Option<&'p str>) {
        let declared = self.declared_properties();
        if declared.contains(path) {
            return (path, None);
        }

        // A bracket starts an index only after the name of a list.
        let (name, brackets) = path.split_at(path.find('[').unwrap_or(path.len()));
        if !brackets.is_empty() && parent[name].is_array() {
            return (name, Some(brackets));
        }
        match path.split_once('.') {
            Some((name, rest)) => (name, Some(rest)),
            None => (path, None),
        }
    }

    /// Moves on to the item at `index`.
    fn enter_item(&mut self, index: usize) {
        let describes_item =
            |places: &Vec<Place<'_>>| places.iter().any(|place| place.item(index).is_some());
        if self.alternatives.iter().any(describes_item) {
            self.alternatives.retain(describes_item);
        }
        for places in &mut self.alternatives {
            *places = places
                .iter()
                .filter_map(|place| place.item(index))
                .collect();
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
                Error::unknown_name(self.noun, name, declared).with_kind(ErrorKind::InvalidInput)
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
            noun: self.noun,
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

    fn parse_value(&self, assignment: &Assignment<'_>) -> Result<Value> {
        let Assignment { option, key, .. } = *assignment;
        self.parse(assignment.text).map_err(|error| {
            Error::invalid_input(format!(
                "`{option} {key}=…` {}: {}",
                error.summary(),
                error.cause
            ))
        })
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
