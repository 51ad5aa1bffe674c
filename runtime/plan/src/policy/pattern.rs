//! Names with wildcards.

use stipule_source::Span;
use stipule_source::yaml::{Node, Read};

/// A name in which `*` stands for any run of characters.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The pattern as it is written.
    pub text: String,
    /// Where it is written.
    pub span: Span,
}

impl Pattern {
    /// Reads a pattern from a text.
    pub fn read(node: &Node) -> Read<Self> {
        Ok(Self {
            text: node.string()?,
            span: node.span.clone(),
        })
    }

    /// Says whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        matches(&self.text, name)
    }

    /// Returns a key by which an exact name sorts after any wildcard, and a longer pattern after a
    /// shorter one.
    pub(crate) fn precision(&self) -> (bool, usize) {
        let is_exact = !self.text.contains('*');
        (is_exact, self.text.len())
    }
}

/// Says whether `name` matches a pattern in which `*` stands for any run of characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let prefix = parts.next().unwrap_or_default();
    let Some(mut rest) = name.strip_prefix(prefix) else {
        return false;
    };
    let Some(suffix) = parts.next_back() else {
        return rest.is_empty();
    };

    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            return false;
        };
        rest = after;
    }
    rest.ends_with(suffix)
}
