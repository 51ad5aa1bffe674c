//! Corrections, which give some fields of an output, and what feedback says of an answer.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use stipule_contracts::Schema;
use stipule_contracts::schema::Violations;
use stipule_engine::record::Decision;
use stipule_engine::store::scores::latest;
use stipule_source::json;

use crate::difference::mismatches;

/// An answer is badly scored if its mean for any metric is at most this. A tie is no endorsement.
pub const HIGHEST_BAD_SCORE: f64 = 0.5;

/// What the feedback that stands says of a decision's answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Assessment {
    /// Somebody has said what these fields should have been.
    Corrected(Value),
    /// It has scores, and none of them is bad.
    Good,
    /// It has no score.
    Unscored,
    /// It has a bad score and no correction.
    Bad,
}

impl Assessment {
    /// Assesses a decision by each scorer's latest feedback.
    pub fn of(decision: &Decision) -> Self {
        let mut correction: Option<Value> = None;
        let mut scores: IndexMap<&str, Vec<f64>> = IndexMap::new();
        for feedback in latest(&decision.feedback) {
            if let Some(value) = feedback.value {
                scores.entry(&feedback.metric).or_default().push(value);
            }
            if let Some(expect) = &feedback.expect {
                let combined = correction.get_or_insert_default();
                combine(combined, expect, &decision.output);
            }
        }

        let is_bad = |values: &Vec<f64>| {
            values.iter().sum::<f64>() / values.len() as f64 <= HIGHEST_BAD_SCORE
        };
        let has_bad_score = scores.values().any(is_bad);

        // A correction that only repeats a bad answer does not say what a good one is.
        if let Some(correction) = correction
            && (!has_bad_score || is_change(&decision.output, &correction))
        {
            Self::Corrected(correction)
        } else if scores.is_empty() {
            Self::Unscored
        } else if has_bad_score {
            Self::Bad
        } else {
            Self::Good
        }
    }
}

/// Adds a later correction of `output` to the earlier ones. It wins where both change a field.
pub fn combine(earlier: &mut Value, later: &Value, output: &Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            for (name, value) in later {
                let field = earlier.entry(name).or_insert(Value::Null);
                combine(field, value, &output[name]);
            }
        }
        // A correction has a list whole, so two people who correct different items both count.
        (Value::Array(earlier), Value::Array(later))
            if let Value::Array(items) = output
                && earlier.len() == items.len()
                && later.len() == items.len() =>
        {
            for (index, item) in items.iter().enumerate() {
                combine_item(&mut earlier[index], &later[index], item);
            }
        }
        (earlier, later) => *earlier = later.clone(),
    }
}

/// Takes over only what `later` changes in one item of a list.
fn combine_item(earlier: &mut Value, later: &Value, item: &Value) {
    if json::is_same(earlier, item) {
        *earlier = later.clone();
    } else if let Some(changed) = changed_fields(item, later) {
        combine(earlier, &changed, item);
    }
}

/// Returns an output with a correction laid over it. A list is replaced whole.
pub fn corrected_output(output: &Value, correction: &Value) -> Value {
    let (Value::Object(output), Value::Object(correction)) = (output, correction) else {
        return correction.clone();
    };

    let mut corrected = output.clone();
    for (name, value) in correction {
        let old = output.get(name).unwrap_or(&Value::Null);
        corrected.insert(name.clone(), corrected_output(old, value));
    }
    Value::Object(corrected)
}

/// Returns whether a correction makes any difference to an output.
pub fn is_change(output: &Value, correction: &Value) -> bool {
    !json::is_same(output, &corrected_output(output, correction))
}

/// Returns whether an output has all the fields of a correction, as an eval compares them.
pub fn has_fields(output: &Value, correction: &Value) -> bool {
    mismatches("", correction, output).is_empty()
}

/// Returns the correction that turns `output` into `corrected`, if that has any new value.
pub fn changed_fields(output: &Value, corrected: &Value) -> Option<Value> {
    if json::is_same(output, corrected) {
        return None;
    }
    let (Value::Object(output), Value::Object(corrected)) = (output, corrected) else {
        return Some(corrected.clone());
    };

    let mut fields = Map::new();
    for (name, value) in corrected {
        let changed = match output.get(name) {
            Some(old) => changed_fields(old, value),
            None => Some(value.clone()),
        };
        if let Some(changed) = changed {
            fields.insert(name.clone(), changed);
        }
    }
    (!fields.is_empty()).then_some(Value::Object(fields))
}

/// Checks that a skill with this output schema could give what a correction of `output` expects.
pub fn check_correction(schema: &Schema, output: &Value, correction: &Value) -> Result<(), String> {
    let corrected = corrected_output(output, correction);
    let admitted = match schema.admit(corrected.clone()) {
        Ok(admitted) => admitted,
        // A decision that has failed has no output to supply the other required fields.
        Err(violations) if output.is_null() => {
            return check_some_fields(schema, correction).unwrap_or(Err(violations.to_string()));
        }
        Err(violations) => return Err(without_output(violations, &corrected, correction)),
    };

    // A field that the schema does not declare is dropped from every answer.
    match first_dropped(&corrected, &admitted) {
        Some(path) => Err(no_such_field(&path)),
        None => Ok(()),
    }
}

/// Describes violations without quoting the output, which the corrector may have no right to read.
fn without_output(mut violations: Violations, corrected: &Value, correction: &Value) -> String {
    for violation in &mut violations.0 {
        if let Some(part) = corrected.pointer(&violation.pointer)
            && correction.pointer(&violation.pointer) != Some(part)
        {
            violation.message = violation.message.replace(&json::brief(part), "the value");
        }
    }
    violations.to_string()
}

/// Checks each field by itself. Returns `None` unless the correction is an object, and the schema
/// declares the fields of one.
fn check_some_fields(schema: &Schema, correction: &Value) -> Option<Result<(), String>> {
    let root = schema.root();
    root.declared().next()?;

    for (name, value) in correction.as_object()? {
        let Some(place) = root.property(name) else {
            return Some(Err(no_such_field(name)));
        };
        if let Some(violation) = schema.violation_at(&place, value) {
            return Some(Err(format!("in `{name}`, {violation}")));
        }
    }
    Some(Ok(()))
}

fn no_such_field(path: &str) -> String {
    format!("it has no field `{}`", path.trim_start_matches('.'))
}

/// Returns the path of a field that `given` has and `kept` lacks, as in `.lines[0].totl`.
fn first_dropped(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let rest = match kept.get(name) {
                Some(kept) => first_dropped(value, kept)?,
                None => String::new(),
            };
            Some(format!(".{name}{rest}"))
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let rest = first_dropped(item, &kept[index])?;
            Some(format!("[{index}]{rest}"))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    fn random_output(random: &mut Rng) -> Value {
        let mut lines = Vec::new();
        for _ in 0..random.usize(..3) {
            lines.push(json!({"amount": random.u8(..2)}));
        }
        let vendor = json!({"name": random.u8(..2), "city": random.u8(..2)});
        json!({"total": random.u8(..2), "vendor": vendor, "lines": lines})
    }

    #[test]
    fn the_changed_fields_laid_over_an_output_give_the_corrected_one() {
        let mut random = Rng::with_seed(1);
        for _ in 0..1000 {
            let output = random_output(&mut random);
            let corrected = random_output(&mut random);

            match changed_fields(&output, &corrected) {
                Some(fields) => assert_eq!(corrected_output(&output, &fields), corrected),
                None => assert_eq!(output, corrected),
            }
        }
    }

    #[test]
    fn corrections_of_different_items_both_count() {
        let output = json!({"lines": [{"a": 1, "b": 1}, {"a": 1, "b": 1}]});
        let mut combined = json!({"lines": [{"a": 2, "b": 1}, {"a": 1, "b": 1}]});
        let later = json!({"lines": [{"a": 1, "b": 3}, {"a": 4, "b": 1}]});

        combine(&mut combined, &later, &output);

        let both = json!({"lines": [{"a": 2, "b": 3}, {"a": 4, "b": 1}]});
        assert_eq!(combined, both);
    }
}
