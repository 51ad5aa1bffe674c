//! A run's input, from a file and from `KEY=VALUE` pairs.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::json::{JsonError, JsonErrorKind};
use stipule_contracts::schema::Place;
use stipule_contracts::{Schema, Source, has_extension, json, read_text, yaml};

use crate::{Error, Result, Runner};

pub(crate) const MAX_INPUT_BYTES: u64 = 64 << 20;

/// Reads JSON, or YAML if `name` says so.
pub fn read_input(reader: impl Read, name: &str) -> Result<Value> {
    let text = read_text(reader, MAX_INPUT_BYTES)
        .map_err(|error| Error::usage(format!("cannot read {name}: {error}")))?;
    if text.trim().is_empty() {
        return Err(Error::usage(format!("{name} is empty")));
    }
    if has_extension(Path::new(name), &["yaml", "yml"]) {
        return Ok(yaml::parse(&Source::new(name, &text))?.to_faithful_json()?);
    }
    json::parse_input(&text).map_err(|error| {
        let failure = Error::usage(format!("{name} {}: {error}", error.verdict()));
        if error.cause == "trailing characters" {
            failure.help("for a file with one input on each line, use `--batch`")
        } else {
            failure
        }
    })
}

impl Runner {
    /// Applies `KEY=VALUE`, reading the value as the type that the input schema gives the key.
    /// `a.b` is a property of `a`.
    pub fn assign(&self, input: &mut Value, assignment: &str) -> Result<()> {
        let (key, text) = assignment
            .split_once('=')
            .ok_or_else(|| Error::usage(format!("`--set {assignment}` is not `KEY=VALUE`")))?;
        let schema = self.plan().input_schema.as_ref();
        let (mut readings, mut target, mut rest) = (
            vec![Vec::from_iter(schema.map(Schema::root))],
            input,
            Some(key.trim()),
        );
        for _ in 0..json::MAX_DEPTH {
            let Some(path) = rest else { break };
            let expanded: Vec<_> = readings
                .iter()
                .flat_map(|all| Place::alternatives(all, &|_| None, &|_| None).unwrap_or_default())
                .collect();
            let declared: Vec<_> = expanded
                .iter()
                .flatten()
                .flat_map(Place::declared)
                .collect();
            let name;
            (name, rest) = path
                .split_once('.')
                .filter(|_| !declared.contains(&path))
                .map_or((path, None), |(name, rest)| (name, Some(rest)));
            // It would be dropped, or refused with a vaguer message.
            let is_shut = |all: &Vec<Place<'_>>| {
                Place::closes(all)
                    || all
                        .iter()
                        .any(|place| place.schema["additionalProperties"] == false)
            };
            let objects: Vec<_> = expanded
                .iter()
                .filter(|all| all.iter().all(|place| place.schema["type"] != "null"))
                .collect();
            if !declared.contains(&name)
                && !objects.is_empty()
                && objects.iter().all(|all| is_shut(all))
            {
                return Err(Error::unknown(
                    "input",
                    name,
                    declared.into_iter().collect::<indexmap::IndexSet<_>>(),
                ));
            }
            readings = objects
                .iter()
                .map(|all| {
                    all.iter()
                        .filter_map(|place| place.property(name))
                        .collect::<Vec<_>>()
                })
                .collect();
            if declared.contains(&name) {
                readings.retain(|all| !all.is_empty());
            }
            if target.is_null() {
                *target = json!({});
            }
            let object = target.as_object_mut().ok_or_else(|| {
                Error::usage(format!(
                    "`--set {key}=…` needs an object to put `{name}` in"
                ))
            })?;
            target = object.entry(name).or_insert(Value::Null);
        }
        let fits = |value: &Value| {
            readings.iter().any(|all| {
                all.iter()
                    .all(|place| schema.and_then(|s| s.accepts_at(place, value)) != Some(false))
            })
        };
        let names_text = |place: &Place<'_>| place.schema["type"].to_string().contains("string");
        *target =
            typed(text, fits, readings.iter().flatten().any(names_text)).map_err(|error| {
                Error::usage(format!(
                    "`--set {key}=…` {}: {}",
                    error.verdict(),
                    error.cause
                ))
            })?;
        Ok(())
    }
}

/// Text stays text wherever text is allowed, so `007` and `1.10` survive. Otherwise it is read as
/// JSON.
fn typed(text: &str, fits: impl Fn(&Value) -> bool, may_be_text: bool) -> Result<Value, JsonError> {
    let as_text = Value::from(text);
    if fits(&as_text) {
        return Ok(as_text);
    }

    let parsed = match json::parse_input(text) {
        Err(error) if error.kind == JsonErrorKind::OversizedInteger => return Err(error),
        parsed => parsed.or_else(|_| json::parse_input(&text.to_lowercase())),
    };

    // If neither fits, the one that is more likely meant gives the clearer error.
    match parsed {
        Ok(value) if fits(&value) || !may_be_text => Ok(value),
        _ => Ok(as_text),
    }
}
