//! Renders what a person is shown for an approval, and what they have corrected.

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_engine::Wait;

use super::files::{as_json, as_text};
use super::layout::labelled;
use super::text::{brief_text, escape_controls};

const MAX_LINES: usize = 200;
const MAX_LINE_CHARS: usize = 4000;
const MAX_CHANGES: usize = 20;

/// The parts of a value that have no parts, by the keys that `--set` takes.
type Leaves<'v> = IndexMap<String, &'v Value>;

/// Returns the lines to append to the question of an approval, with its context and its value.
pub(super) fn details(wait: &Wait) -> String {
    let mut text = String::new();
    if let Some(show) = &wait.show {
        text += &labelled("show", &outline(show));
    }
    if let Some(edit) = &wait.edit {
        text += &labelled("proposed", &outline(&edit.value));
    }
    text
}

/// Returns the option that corrects a value, as a template for a person to fill in.
pub(super) fn correction_option(proposed: &Value) -> &'static str {
    if proposed.is_object() {
        "--set FIELD=VALUE"
    } else {
        "--value JSON"
    }
}

/// Renders a value with a line for each field. People approve what they read here, so it shortens
/// only what is very long, and says so.
fn outline(value: &Value) -> String {
    let mut lines = Vec::new();
    for (key, leaf) in leaves(value) {
        let text = match leaf {
            Value::String(text) if !text.is_empty() => text.replace("\r\n", "\n"),
            Value::String(_) => as_json(leaf),
            _ => as_text(leaf),
        };
        let label = if key.is_empty() {
            String::new()
        } else {
            format!("{}: ", brief_text(&key))
        };

        // The bar keeps a later line of a text from passing for a field of its own.
        for (index, line) in text.split('\n').enumerate() {
            let start = if index == 0 { label.as_str() } else { "  | " };
            lines.push(format!("{start}{}", limited(line)));
        }
    }

    if lines.len() > MAX_LINES {
        let hidden = lines.len() - MAX_LINES;
        lines.truncate(MAX_LINES);
        lines.push(format!("and {hidden} more lines, which `--json` shows"));
    }
    escape_reordering(&lines.join("\n"))
}

/// Returns a line such as `total: 21 → 12` for each field that differs.
pub(super) fn changes(proposed: &Value, approved: &Value) -> Vec<String> {
    let before = leaves(proposed);
    let after = leaves(approved);
    let added = after.keys().filter(|key| !before.contains_key(*key));

    let mut lines = Vec::new();
    for key in before.keys().chain(added) {
        let old = before.get(key).copied();
        let new = after.get(key).copied();
        if is_same(old, new) {
            continue;
        }

        let mut line = format!("{} → {}", side_of_change(old), side_of_change(new));
        if !key.is_empty() {
            line = format!("{}: {line}", brief_text(key));
        }
        lines.push(escape_reordering(&line));
    }

    if lines.len() > MAX_CHANGES {
        let hidden = lines.len() - MAX_CHANGES;
        lines.truncate(MAX_CHANGES);
        lines.push(format!("and {hidden} more"));
    }
    lines
}

/// A browser sends `180.0` back as `180`, which is no correction.
fn is_same(old: Option<&Value>, new: Option<&Value>) -> bool {
    if let (Some(Value::Number(old)), Some(Value::Number(new))) = (old, new)
        && (old.is_f64() || new.is_f64())
    {
        return old.as_f64() == new.as_f64();
    }
    old == new
}

fn side_of_change(value: Option<&Value>) -> String {
    match value {
        Some(value) => brief_text(&as_json(value)),
        None => "(missing)".to_owned(),
    }
}

fn leaves(value: &Value) -> Leaves<'_> {
    let mut found = Leaves::new();
    collect_leaves(value, String::new(), &mut found);
    found
}

fn collect_leaves<'v>(value: &'v Value, key: String, found: &mut Leaves<'v>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                collect_leaves(item, format!("{key}[{index}]"), found);
            }
        }
        Value::Object(properties) if !properties.is_empty() && FileRef::of(value).is_none() => {
            for (name, property) in properties {
                collect_leaves(property, property_key(&key, name), found);
            }
        }
        _ => _ = found.insert(key, value),
    }
}

/// Quotes a name such as `a.b`, which would otherwise hide the field `b` of `a`.
fn property_key(parent: &str, name: &str) -> String {
    let mut key = parent.to_owned();
    if !key.is_empty() {
        key.push('.');
    }
    if name.is_empty() || name.contains(['.', '[', '"', ':']) {
        key += &Value::from(name).to_string();
    } else {
        key += name;
    }
    key
}

fn limited(line: &str) -> String {
    let Some((end, _)) = line.char_indices().nth(MAX_LINE_CHARS) else {
        return escape_controls(line);
    };
    let start = escape_controls(&line[..end]);
    format!("{start}… (`--json` shows the rest)")
}

/// Spells out the characters that make a terminal show others in another order, such as `21` for
/// `12`.
fn escape_reordering(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_unicode());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
