//! The rules and the limits that an event must keep to.

use serde_json::Value;
use stipule_engine::event::Subject;
use stipule_plan::{key_text, validate_event_name};
use stipule_source::json::MAX_DEPTH;
use stipule_workspace::{Error, Result};

use super::NewEvent;

/// Each run that takes an event keeps a copy of its data, so large data belongs elsewhere.
const MAX_DATA_BYTES: usize = 1 << 20;
const MAX_ID_BYTES: usize = 1024;

/// Checks an event, and returns its subject.
pub(super) fn validate(event: &NewEvent) -> Result<Subject> {
    validate_event_name(&event.name).map_err(Error::invalid_input)?;
    let key = key_text(&event.key)
        .map_err(|cause| Error::invalid_input(format!("the event's key is invalid: {cause}")))?;
    if let Some(id) = &event.id {
        validate_id(id)?;
    }
    validate_data(&event.data)?;

    Ok(Subject {
        name: event.name.clone(),
        key,
    })
}

fn validate_id(id: &str) -> Result<()> {
    // An empty id is usually a variable that is not set, and would make all later events repeats.
    if id.is_empty() {
        return Err(Error::invalid_input("the event's id is empty"));
    }
    if id.len() > MAX_ID_BYTES {
        return Err(Error::invalid_input(format!(
            "the event's id is longer than {MAX_ID_BYTES} bytes"
        )));
    }
    Ok(())
}

fn validate_data(data: &Value) -> Result<()> {
    if is_deeper_than(data, MAX_DEPTH) {
        return Err(Error::invalid_input(format!(
            "the event's data is nested deeper than {MAX_DEPTH} levels"
        )));
    }

    let bytes = data.to_string().len();
    if bytes > MAX_DATA_BYTES {
        let message = format!("the event's data has {bytes} bytes, and the limit is 1 MiB");
        return Err(Error::invalid_input(message)
            .with_help("send an id or a URL, and let a later step fetch the rest"));
    }
    Ok(())
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let is_too_deep = |child| is_deeper_than(child, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(is_too_deep),
        Value::Object(fields) => levels == 0 || fields.values().any(is_too_deep),
        _ => false,
    }
}
