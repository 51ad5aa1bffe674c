//! Refuses a value that YAML reads as less than its author wrote.
//!
//! A long integer can lose digits, and unquoted text can lose whatever follows a `#`.

use serde_json::Value;

use super::node::MAX_QUOTED_CHARS;
use super::{Kind, Node, Read};
use crate::json::{self, LongInteger};

const EXPRESSION_START: &str = "${{";
const EXPRESSION_END: &str = "}}";

/// What a text is used for, which decides how likely a `#` is to be a part of it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    Data,
    Prose,
}

/// An unquoted value that is followed by one space and a `#`.
struct Commented<'a> {
    /// The value as YAML reads it.
    kept: &'a str,
    /// The rest of the line after the `#`.
    comment: &'a str,
}

impl Node {
    /// Converts the tree to JSON, unless a part of it would lose digits or words.
    pub fn to_lossless_json(&self) -> Read<Value> {
        self.check_lossless()?;
        Ok(self.to_json())
    }

    /// Fails on an integer that no number can hold, and on text that a `#` has cut short, at any
    /// depth.
    pub fn check_lossless(&self) -> Read<()> {
        match &self.kind {
            Kind::List(items) => {
                for item in items {
                    item.check_lossless()?;
                }
            }
            Kind::Map(map) => {
                for entry in map.values() {
                    entry.value.check_lossless()?;
                }
            }
            Kind::Text(_) | Kind::Literal { .. } => {
                self.check_integer()?;
                self.check_comment(Usage::Data)?;
            }
        }
        Ok(())
    }

    /// Fails on a sentence that a `#` has cut short. In a sentence, `#general` is a word and not a
    /// comment.
    pub fn check_prose(&self) -> Read<()> {
        self.check_comment(Usage::Prose)
    }

    fn check_integer(&self) -> Read<()> {
        if let Kind::Literal { spelling, .. } = &self.kind
            && let Some(LongInteger::Oversized(digits)) = LongInteger::read(spelling)
        {
            return Err(self.invalid(json::oversized_integer(digits)));
        }
        Ok(())
    }

    fn check_comment(&self, usage: Usage) -> Read<()> {
        let Some(commented) = self.commented() else {
            return Ok(());
        };
        if !commented.is_cut_short(usage) {
            return Ok(());
        }

        let Commented { kept, comment } = commented;
        let lost = json::shorten(comment.trim_end(), MAX_QUOTED_CHARS);
        let quoted = Value::from(format!("{kept} #{comment}").trim());
        let message = format!("YAML reads `#{lost}` as a comment, so it is not part of this value");
        let help = format!(
            "put the value in quotes: {quoted}; if it is a comment, put two spaces before the `#`"
        );
        Err(self.invalid(message).help(help))
    }

    /// Returns the node's text and its comment, if it is unquoted and a comment follows it.
    fn commented(&self) -> Option<Commented<'_>> {
        let written = self.span.text();
        let is_unquoted =
            !written.starts_with(['"', '\'']) && !written.ends_with(char::is_whitespace);
        let mut after = &self.span.source().text()[self.span.range().end..];

        let kept = match &self.kind {
            Kind::Text(text) if is_unquoted => text.as_str(),
            _ if self.is_null() => {
                // A value that was left out has the span of its key.
                after = after.strip_prefix(':')?;
                ""
            }
            _ => return None,
        };
        let comment = after.strip_prefix(" #")?.lines().next()?;
        Some(Commented { kept, comment })
    }
}

impl Commented<'_> {
    /// Returns whether the comment was most likely meant as a part of the value.
    fn is_cut_short(&self, usage: Usage) -> bool {
        // As in `Fixes #12`.
        if self.comment.starts_with(|c: char| c.is_ascii_digit()) {
            return true;
        }

        // As in `Post it in #general`, or `channel: #general`.
        if self.is_attached() && (usage == Usage::Prose || self.kept.is_empty()) {
            return true;
        }

        self.loses_expression(usage)
    }

    /// Returns whether the comment holds an expression that belongs to the value.
    fn loses_expression(&self, usage: Usage) -> bool {
        // As in `Issue # ${{ input.id }}`. After another expression, it is more likely an
        // alternative that was commented out.
        let starts_with_expression = self.comment.trim_start().starts_with(EXPRESSION_START);
        if starts_with_expression && !self.kept.ends_with(EXPRESSION_END) {
            return true;
        }

        if !self.comment.contains(EXPRESSION_START) {
            return false;
        }
        let is_sentence = usage == Usage::Prose || self.kept.contains(' ');
        self.is_attached() || (is_sentence && !self.kept.contains(EXPRESSION_START))
    }

    /// Returns whether a word follows the `#` at once, which is seldom so in a real comment.
    fn is_attached(&self) -> bool {
        self.comment
            .starts_with(|c: char| !c.is_whitespace() && c != '#')
    }
}
