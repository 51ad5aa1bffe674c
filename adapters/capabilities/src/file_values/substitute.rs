//! Puts a text in the place of each file, such as its path or its content in base64.

use serde_json::Value;
use stipule_contracts::file::{FILE_KEY, FileRef};
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_plan::expression::{Form, Formula, Piece};
use stipule_source::json;

use crate::environment::BindingEnvironment;

/// Returns the text that stands for a file.
pub(crate) type FileText<'a> = &'a dyn Fn(&FileRef) -> Result<String, String>;

/// Replaces each file in a value, at any depth.
pub(crate) fn in_value(value: &mut Value, text_of: FileText<'_>) -> Result<(), CallError> {
    if let Some(file) = FileRef::of(value) {
        *value = text_of(&file).map_err(NotApplied)?.into();
        return Ok(());
    }
    match value {
        Value::Array(items) => {
            for item in items {
                in_value(item, text_of)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                in_value(field, text_of)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Replaces each file in the pieces of a template.
pub(crate) fn in_pieces(pieces: &mut [Piece], text_of: FileText<'_>) -> Result<(), CallError> {
    for piece in pieces {
        in_value(&mut piece.value, text_of)?;
    }
    Ok(())
}

/// Replaces the files in the middle of a formula's texts, as in `"--in=${{ args.scan }}"`. `value`
/// is what the formula has evaluated to.
pub(crate) fn in_templates(
    value: &mut Value,
    formula: &Formula,
    environment: &BindingEnvironment,
    args: &Value,
    text_of: FileText<'_>,
) -> Result<(), CallError> {
    match (&formula.form, value) {
        (Form::Map(entries), Value::Object(fields)) => {
            for (key, (_, entry)) in entries {
                if let Some(field) = fields.get_mut(key) {
                    in_templates(field, entry, environment, args, text_of)?;
                }
            }
        }
        (Form::List(entries), Value::Array(items)) => {
            for (entry, item) in entries.iter().zip(items) {
                in_templates(item, entry, environment, args, text_of)?;
            }
        }
        (Form::Expression(template), Value::String(text)) if text.contains(FILE_KEY) => {
            let mut pieces = environment.evaluate_pieces(template, args)?;
            in_pieces(&mut pieces, text_of)?;

            text.clear();
            for piece in &pieces {
                text.push_str(&json::to_text(&piece.value));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Fails if a text holds the JSON of a file in `args`, as it does after `tojson`. Whoever got that
/// would have only a digest. `place` names the text for the message.
pub(crate) fn check_none_left(text: &str, args: &Value, place: &str) -> Result<(), CallError> {
    if !text.contains(FILE_KEY) {
        return Ok(());
    }
    for file in FileRef::all_in(args) {
        if text.contains(file.digest.as_str()) {
            return Err(NotApplied(format!(
                "{place} would have only the digest of the file `{}`, and not its content; pass \
                 the file without a filter in `body` or `command`, or use a property such as \
                 `.name`",
                file.name
            )));
        }
    }
    Ok(())
}

/// Applies [`check_none_left`] to each text in a value.
pub(crate) fn check_value(value: &Value, args: &Value, place: &str) -> Result<(), CallError> {
    match value {
        Value::String(text) => check_none_left(text, args, place)?,
        Value::Array(items) => {
            for item in items {
                check_value(item, args, place)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                check_value(field, args, place)?;
            }
        }
        _ => {}
    }
    Ok(())
}
