//! Checking the value with which a person corrects an approval.

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::file::FileRef;
use stipule_engine::Wait;
use stipule_engine::event::{Answer, Edit};
use stipule_engine::files::HeldFiles;
use stipule_source::json;
use stipule_workspace::{Error, Result};

use crate::files::fields::{self, FileField, source_of};

/// A digest may be as short as `stipule runs files` prints it.
const MIN_DIGEST_PREFIX: usize = 12;

/// A value that waits for a person, who may correct it.
pub struct Proposal {
    /// The number of the wait, so that a correction of this value cannot go to a later one.
    pub wait: u32,
    /// The value that the workflow proposes.
    pub value: Value,
    /// What a corrected value must match.
    pub schema: Schema,
}

impl Proposal {
    /// Returns what a wait proposes. It fails if the wait takes no correction.
    pub(super) fn of(wait: &Wait) -> Result<Self> {
        let edit = edit_of(wait)?;
        Ok(Self {
            wait: wait.number,
            value: edit.value.clone(),
            schema: schema_of(edit)?,
        })
    }
}

/// Validates a correction. One that changes nothing is recorded as a plain approval.
pub(super) fn check(mut corrected: Value, wait: &Wait, held: &HeldFiles) -> Result<Answer> {
    let edit = edit_of(wait)?;
    let schema = schema_of(edit)?;

    for field in fields::find(&corrected, Some(&schema)) {
        if let Some(given) = corrected.pointer_mut(&field.pointer)
            && edit.value.pointer(&field.pointer) != Some(&*given)
        {
            *given = find_held(given, &field, held)?.to_json();
        }
    }

    let corrected = edit.admit(corrected).map_err(|mistakes| {
        Error::invalid_input(format!(
            "the corrected value does not match its schema: {mistakes}"
        ))
    })?;
    if json::is_same(&corrected, &edit.value) {
        return Ok(Answer::Approve);
    }
    Ok(Answer::Correct(corrected))
}

fn edit_of(wait: &Wait) -> Result<&Edit> {
    if let Some(edit) = &wait.edit {
        return Ok(edit);
    }

    let step = &wait.step;
    let cause = match wait.call {
        Some(_) => "it is for the exact arguments of a call",
        None => "the step has no `edit`",
    };
    let message = format!("the approval at `{step}` takes no correction: {cause}");
    Err(Error::invalid_input(message).with_help("approve it as it is, or reject it"))
}

fn schema_of(edit: &Edit) -> Result<Schema> {
    Schema::new(edit.schema.clone())
        .map_err(|cause| Error::failed(format!("the stored schema of `edit` is invalid: {cause}")))
}

/// Returns the file of the run that a correction names by its digest.
fn find_held<'h>(given: &Value, field: &FileField, held: &'h HeldFiles) -> Result<&'h FileRef> {
    let digest = source_of(given);
    if digest.len() >= MIN_DIGEST_PREFIX
        && let Some(file) = held
            .iter()
            .find(|file| file.digest.as_str().starts_with(digest))
    {
        return Ok(file);
    }

    let place = match field.label.as_str() {
        "" => "the corrected value".to_owned(),
        label => format!("`{label}`"),
    };
    Err(
        Error::invalid_input(format!("{place} is not a file that the run holds"))
            .with_help("a correction cannot add a file; name one of the run's files by its digest"),
    )
}
