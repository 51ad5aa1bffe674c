//! Finds the placeholders that other tools would fill in: `{{ name }}`, `${name}` and `{name}`.

use std::ops::Range;

/// No placeholder is longer than this, so a text full of braces is still read in one pass.
const MAX_BYTES: usize = 200;
/// Names under which this tool or another one holds a run's input.
const INPUT_NAMES: &[&str] = &["input", "inputs", "json"];

/// Something in plain text that has the form of a placeholder. Only its names can tell whether it
/// is meant as one.
#[derive(Clone, Debug)]
pub struct Placeholder<'a> {
    /// Where the placeholder is in the text that was searched.
    pub range: Range<usize>,
    /// The whole placeholder, with its braces.
    pub text: &'a str,
    /// The text between the braces.
    pub expression: &'a str,
    /// The name that the expression starts with.
    pub root: &'a str,
    /// Whether it is in double braces and holds only a path and filters, which is seldom anything
    /// but a placeholder.
    pub is_mustache: bool,
}

impl<'a> Placeholder<'a> {
    /// Returns the placeholders in a text, in order.
    pub fn find_all(text: &'a str) -> impl Iterator<Item = Self> {
        text.match_indices('{')
            .filter_map(|(offset, _)| Self::at(text, offset))
    }

    /// Parses the placeholder whose first brace is at the offset `open`, if there is one.
    fn at(text: &'a str, open: usize) -> Option<Self> {
        let before = &text[..open];
        if before.ends_with('{') {
            return None;
        }

        let ahead = &text[open..text.floor_char_boundary(open + MAX_BYTES)];
        let braces = ahead.bytes().take_while(|byte| *byte == b'{').count();
        let close = ahead.find(&"}".repeat(braces))?;
        let inside = &ahead[braces..close];

        let is_double = braces > 1;
        let expression = if is_double {
            // Go's templates and n8n start a path with a sign, and Jinja trims white space with a
            // dash.
            let trimmed = inside.trim_matches('-').trim();
            trimmed.trim_start_matches(['.', '$'])
        } else {
            inside.trim()
        };
        let starts_with_name = expression.starts_with(|c: char| c.is_alphabetic() || c == '_');
        if inside.contains('\n') || !starts_with_name {
            return None;
        }

        let after_root = expression.trim_start_matches(is_in_name);
        let root = &expression[..expression.len() - after_root.len()];
        let after_path = after_root
            .trim_start_matches(|c| is_in_name(c) || ".[]'\"".contains(c))
            .trim_start();
        let is_path = after_path.is_empty() || after_path.starts_with('|');
        let has_dollar = before.ends_with('$');

        // Single braces are also JSON, `{ name }` in JavaScript, and `\frac{a}{b}` in TeX.
        if !is_double && !has_dollar {
            let is_attached = before.ends_with(|c: char| c.is_alphanumeric() || c == '}');
            let is_padded = inside != expression;
            let is_lone_name = after_root.is_empty();
            if !is_path || (is_lone_name && (is_attached || is_padded)) {
                return None;
            }
        }

        let start = if has_dollar { open - 1 } else { open };
        let range = start..open + close + braces;
        Some(Self {
            text: &text[range.clone()],
            range,
            expression,
            root,
            is_mustache: is_double && is_path,
        })
    }

    /// Returns whether it reads the input as a whole, by our name for it or by another tool's.
    pub fn reads_input(&self) -> bool {
        self.root == "input"
            || (INPUT_NAMES.contains(&self.root) && self.after_root().starts_with('.'))
    }

    /// Returns the expression that it most likely stands for. A root that is not among `names` is
    /// taken from the input.
    pub fn intended_expression(&self, names: &[&str]) -> String {
        if names.contains(&self.root) {
            self.expression.to_owned()
        } else if self.reads_input() {
            format!("input{}", self.after_root())
        } else {
            format!("input.{}", self.expression)
        }
    }

    /// Returns the placeholder's text as a string literal of the expression language.
    pub fn quoted(&self) -> String {
        let escaped = self.text.replace('\\', "\\\\").replace('\'', "\\'");
        format!("'{escaped}'")
    }

    fn after_root(&self) -> &str {
        &self.expression[self.root.len()..]
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<(&str, String)> {
        Placeholder::find_all(text)
            .map(|placeholder| {
                (
                    placeholder.text,
                    placeholder.intended_expression(&["steps"]),
                )
            })
            .collect()
    }

    #[test]
    fn the_forms_of_other_tools_are_found() {
        for (text, meant) in [
            ("{{ text }}", "input.text"),
            ("{{{größe}}}", "input.größe"),
            ("{{- input.a | upper -}}", "input.a | upper"),
            ("{{ $json.a }}", "input.a"),
            ("{{.name}}", "input.name"),
            ("${inputs.a[0]}", "input.a[0]"),
            ("{steps.a.output}", "steps.a.output"),
        ] {
            assert_eq!(found(&format!("Say {text}.")), [(text, meant.to_owned())]);
        }
    }

    #[test]
    fn other_braces_are_not_placeholders() {
        for text in [
            r#"{"a": {"b": 1}}"#,
            r#"{{"a": 1}}"#,
            "{ name }",
            r"\frac{a}{b}",
            "a{2,3}",
            "{a: 1}",
            "{{",
            "{}}{",
        ] {
            assert_eq!(found(text), [], "{text}");
        }
    }
}
