//! Tells a typo in `paginate.next` from a list that has only one page.
//!
//! Many services leave the cursor out of their last page, so a missing property proves nothing by
//! itself. It is a typo if the response has a value under nearly the same name, or under that name
//! in another place.

use serde_json::{Map, Value};

/// Returns what is wrong with the first path in `expression` that narrowly misses a value of
/// `response`.
pub(super) fn find(expression: &str, response: &Value) -> Option<String> {
    for (start, root) in expression.match_indices("response") {
        let keys = leading_keys(&expression[start + root.len()..]);
        if let Some(typo) = check_path(&keys, response) {
            return Some(typo);
        }
    }
    None
}

/// Follows `keys` into the response, and describes the first one that is missing if it looks like a
/// typo.
fn check_path(keys: &[&str], response: &Value) -> Option<String> {
    let mut value = response;
    for key in keys {
        let fields = value.as_object()?;
        if let Some(inner) = fields.get(*key) {
            value = inner;
            continue;
        }

        let near_miss = fields
            .iter()
            .find(|(name, value)| is_set(value) && is_typo_of(key, name));
        if let Some((name, _)) = near_miss {
            return Some(format!(
                "reads `{key}`, which the response does not have; did you mean `{name}`?"
            ));
        }
        let place = find_path(keys.last()?, response["body"].as_object()?)?;
        return Some(format!(
            "reads `{key}`, which the response does not have at that level; did you mean \
             `response.body.{place}`?"
        ));
    }
    None
}

/// Returns the keys that a text such as `.body['a b'].c` starts with. A method's name is not one.
fn leading_keys(mut text: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    while let Some((key, rest)) = split_key(text) {
        if rest.starts_with('(') {
            break;
        }
        keys.push(key);
        text = rest;
    }
    keys
}

/// Splits off the key that a text starts with, in any of the forms `.a`, `['a']` and `["a"]`.
fn split_key(text: &str) -> Option<(&str, &str)> {
    if let Some(name) = text.strip_prefix('.') {
        let end = name.find(|character: char| !character.is_alphanumeric() && character != '_');
        return Some(name.split_at(end.unwrap_or(name.len())));
    }
    if let Some(name) = text.strip_prefix("['") {
        return name.split_once("']");
    }
    text.strip_prefix("[\"")?.split_once("\"]")
}

/// This is stricter than a suggestion, since a last page has `nextSyncToken` for `nextPageToken`,
/// and `text` is not `next`.
fn is_typo_of(typed: &str, name: &str) -> bool {
    let typed = normalize(typed);
    let name = normalize(name);
    typed.chars().next() == name.chars().next() && strsim::osa_distance(&typed, &name) <= 1
}

fn normalize(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// Returns the dotted path of a value with this name. Lists are not searched, since their items may
/// have cursors of their own.
fn find_path(wanted: &str, fields: &Map<String, Value>) -> Option<String> {
    for (name, value) in fields {
        if let Value::Object(inner) = value {
            if let Some(place) = find_path(wanted, inner) {
                return Some(format!("{name}.{place}"));
            }
        } else if name == wanted && is_set(value) {
            return Some(name.clone());
        }
    }
    None
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != false && value != ""
}
