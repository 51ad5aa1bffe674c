//! Refusing a value that YAML reads as less than its author wrote.

use super::{Kind, Node, Read};
use crate::json::{self, LongInteger};
use serde_json::Value;

const EXPRESSION: &str = "${{";

impl Node {
    /// Returns it as data, unless a part of it would lose digits or words.
    pub fn to_faithful_json(&self) -> Read<Value> {
        self.check_faithful()?;
        Ok(self.to_json())
    }

    /// Fails on an integer that no number can hold, and on text that a `#` has cut short, at any
    /// depth.
    pub fn check_faithful(&self) -> Read<()> {
        match &self.kind {
            Kind::List(items) => items.iter().try_for_each(Self::check_faithful),
            Kind::Map(map) => map
                .values()
                .try_for_each(|entry| entry.value.check_faithful()),
            Kind::Text(_) | Kind::Literal { .. } => {
                self.check_integer()?;
                self.check_uncut(false)
            }
        }
    }

    /// Fails on a sentence that a `#` has cut short. In a sentence, `#general` is a word and not a
    /// comment.
    pub fn check_prose(&self) -> Read<()> {
        self.check_uncut(true)
    }

    fn check_integer(&self) -> Read<()> {
        if let Kind::Literal { spelling, .. } = &self.kind
            && let Some(LongInteger::Oversized(digits)) = LongInteger::read(spelling)
        {
            return Err(self.invalid(json::oversized_integer(digits)));
        }
        Ok(())
    }

    fn check_uncut(&self, is_prose: bool) -> Read<()> {
        let Some((kept, comment)) = self.before_comment() else {
            return Ok(());
        };

        let is_word = comment.starts_with(|c: char| !c.is_whitespace() && c != '#');
        let is_number = comment.starts_with(|c: char| c.is_ascii_digit());
        let is_sentence = is_prose || kept.contains(' ');
        let loses_expression = comment.trim_start().starts_with(EXPRESSION)
            && !kept.ends_with("}}")
            || comment.contains(EXPRESSION)
                && (is_word || (is_sentence && !kept.contains(EXPRESSION)));
        let is_cut = is_number || loses_expression || (is_word && (is_prose || kept.is_empty()));
        if !is_cut {
            return Ok(());
        }

        let whole = Value::from(format!("{kept} #{comment}").trim());
        let lost = json::shorten(comment.trim_end(), 60);
        Err(self
            .invalid(format!("YAML takes `#{lost}` for a comment, and leaves it out of this value"))
            .help(format!("put the value in quotes: {whole}; if it is a comment, put two spaces before the `#`")))
    }

    /// Returns an unquoted text, and the comment that follows it after one space.
    fn before_comment(&self) -> Option<(&str, &str)> {
        let written = self.span.text();
        let after = &self.span.source().text()[self.span.range().end..];

        let (kept, after) = match &self.kind {
            Kind::Text(text)
                if !written.starts_with(['"', '\'']) && !written.ends_with(char::is_whitespace) =>
            {
                (text.as_str(), after)
            }
            // A value that was left out has the place of its key.
            _ if self.is_null() => ("", after.strip_prefix(':')?),
            _ => return None,
        };
        Some((kept, after.strip_prefix(" #")?.lines().next()?))
    }
}
