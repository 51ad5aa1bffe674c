//! Turning a reviewer's edits of a proposed value into a score for each decision behind it.

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_engine::event::ReviewScore;
use stipule_evals::correction::{changed_fields, check_correction};
use stipule_plan::expression::{Key, Origin};
use stipule_source::json;

use super::alignment::align;
use super::provenance::Source;

/// One change of a decision's output.
struct Edit<'a> {
    keys: Vec<Key>,
    /// The new value. It is `None` if the reviewer has removed the old one.
    value: Option<&'a Value>,
    /// Whether the decision had given a value there.
    was_answered: bool,
}

/// The edits of each decision that has proposed a part of a value, by the number of its source.
struct Edits<'a> {
    sources: &'a [Source],
    by_source: IndexMap<usize, Vec<Edit<'a>>>,
}

/// Returns each decision that has proposed a part of a value, with the score that it gets.
pub(super) fn score_sources<'a>(
    sources: &'a [Source],
    origin: &Origin,
    proposed: &Value,
    approved: &'a Value,
) -> Vec<(&'a Source, ReviewScore)> {
    let mut edits = Edits {
        sources,
        by_source: IndexMap::new(),
    };
    edits.compare(origin, Some(proposed), Some(approved));

    let mut scores = Vec::new();
    for (index, edits) in edits.by_source {
        scores.push((&sources[index], score(&sources[index], &edits)));
    }
    scores
}

impl<'a> Edits<'a> {
    /// Notes the edits in one part of the value. An absent part is `None`.
    fn compare(&mut self, origin: &Origin, proposed: Option<&Value>, approved: Option<&'a Value>) {
        match (origin, proposed) {
            (Origin::Copy { source, keys }, _) => {
                self.compare_copy(origin, *source, keys, proposed, approved);
            }
            (Origin::Object(_), Some(Value::Object(proposed))) => {
                for (name, old) in proposed {
                    let new = approved.and_then(|approved| approved.get(name));
                    self.compare(&origin.property(name), Some(old), new);
                }
            }
            (Origin::List(_), Some(Value::Array(proposed))) => {
                let approved = approved.and_then(Value::as_array);
                let approved = approved.map(Vec::as_slice).unwrap_or_default();
                for (index, position) in align(proposed, approved).into_iter().enumerate() {
                    let new = position.map(|position| &approved[position]);
                    self.compare(&origin.item(index), Some(&proposed[index]), new);
                }
            }
            _ => {}
        }
    }

    fn compare_copy(
        &mut self,
        origin: &Origin,
        source: usize,
        keys: &[Key],
        proposed: Option<&Value>,
        approved: Option<&'a Value>,
    ) {
        let answered = part(&self.sources[source].output, keys);
        let edits = self.by_source.entry(source).or_default();
        if let Some(proposed) = proposed
            && let Some(approved) = approved
            && json::is_same(proposed, approved)
        {
            return;
        }

        // The schema of `edit` may have hidden some fields from the reviewer, so the edits are
        // taken one by one.
        match (proposed, approved, answered) {
            (Some(Value::Object(old)), Some(Value::Object(new)), Some(Value::Object(_))) => {
                let added = new.keys().filter(|name| !old.contains_key(*name));
                for name in old.keys().chain(added) {
                    self.compare(&origin.property(name), old.get(name), new.get(name));
                }
            }
            (Some(Value::Array(old)), Some(Value::Array(new)), Some(Value::Array(_)))
                if old.len() == new.len() =>
            {
                for (index, item) in new.iter().enumerate() {
                    self.compare(&origin.item(index), Some(&old[index]), Some(item));
                }
            }
            _ => {
                // A form may drop a null, and a reviewer may type in just what was hidden.
                let before = answered.unwrap_or(&Value::Null);
                if !json::is_same(before, approved.unwrap_or(&Value::Null)) {
                    edits.push(Edit {
                        keys: keys.to_vec(),
                        value: approved,
                        was_answered: answered.is_some(),
                    });
                }
            }
        }
    }
}

fn score(source: &Source, edits: &[Edit<'_>]) -> ReviewScore {
    let fits =
        |corrected: &Value| check_correction(&source.schema, &source.output, corrected).is_ok();

    let mut corrected = source.output.clone();
    for edit in edits {
        edit.apply(&mut corrected);
    }

    // The schema of `edit` may allow more than the skill's does. What the skill could never give
    // is not expected of it.
    if !fits(&corrected) {
        corrected = source.output.clone();
        for edit in edits {
            let mut attempt = corrected.clone();
            edit.apply(&mut attempt);
            if fits(&attempt) {
                corrected = attempt;
            }
        }
    }

    let expect = changed_fields(&source.output, &corrected);
    ReviewScore {
        run: source.run.clone(),
        step: source.step.clone(),
        is_correct: expect.is_none() && !edits.iter().any(|edit| edit.was_answered),
        expect,
    }
}

impl Edit<'_> {
    /// Writes the new value into an output. A removal is left out, since no case can expect one.
    fn apply(&self, output: &mut Value) {
        let Some(value) = self.value else {
            return;
        };

        let mut target = output;
        for key in &self.keys {
            if target.is_null() && matches!(key, Key::Property(_)) {
                *target = json!({});
            }
            target = match (target, key) {
                (Value::Object(fields), Key::Property(name)) => {
                    fields.entry(name).or_insert(Value::Null)
                }
                (Value::Array(items), Key::Item(index)) if *index < items.len() => {
                    &mut items[*index]
                }
                _ => return,
            };
        }
        *target = value.clone();
    }
}

fn part<'v>(value: &'v Value, keys: &[Key]) -> Option<&'v Value> {
    let mut part = value;
    for key in keys {
        part = match key {
            Key::Property(name) => part.get(name)?,
            Key::Item(index) => part.get(index)?,
        };
    }
    Some(part)
}
