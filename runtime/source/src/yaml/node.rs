//! The tree of a parsed document, and the methods that read typed values from it.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::{Code, Diagnostic, Excerpt, Span, json};

/// A message quotes at most this many characters of a value.
pub(super) const MAX_QUOTED_CHARS: usize = 60;
/// Every duration is shorter than this, which is about a century.
const DURATION_LIMIT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A value that was read from a node, or the diagnostic that says why it could not be.
pub type Read<T> = Result<T, Diagnostic>;

/// One value in a document.
#[derive(Clone, Debug)]
pub struct Node {
    /// What the value is.
    pub kind: Kind,
    /// Where the value is written.
    pub span: Span,
}

/// The content of a [`Node`].
#[derive(Clone, Debug)]
pub enum Kind {
    /// The node is a string.
    Text(String),
    /// The node is null, a boolean or a number.
    Literal {
        /// The value as JSON.
        value: Value,
        /// The value as it is written, which tells version `1.10` from `1.1`.
        spelling: String,
    },
    /// The node is a sequence.
    List(Vec<Node>),
    /// The node is a mapping. Its entries are in the order in which they are written.
    Map(Box<IndexMap<String, Entry>>),
}

/// One entry of a map.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Where the key is written.
    pub key: Span,
    /// The value under the key.
    pub value: Node,
}

impl Node {
    /// Makes a tree from a JSON value, such as a stored one. Every node of it gets `span`.
    pub fn from_json(value: &Value, span: &Span) -> Self {
        let kind = match value {
            Value::String(text) => Kind::Text(text.clone()),
            Value::Array(items) => {
                let nodes = items.iter().map(|item| Self::from_json(item, span));
                Kind::List(nodes.collect())
            }
            Value::Object(map) => Kind::Map(Box::new(entries_from_json(map, span))),
            literal => Kind::Literal {
                value: literal.clone(),
                spelling: literal.to_string(),
            },
        };
        Self {
            kind,
            span: span.clone(),
        }
    }

    /// Converts the tree to JSON, which has no spans.
    pub fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Text(text) => text.as_str().into(),
            Kind::Literal { value, .. } => value.clone(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Map(map) => map
                .iter()
                .map(|(key, entry)| (key.clone(), entry.value.to_json()))
                .collect(),
        }
    }

    /// Returns whether the node is null, which includes a value that was left out.
    pub fn is_null(&self) -> bool {
        self.literal().is_some_and(Value::is_null)
    }

    /// Returns the entry under `key`, if the node is a map that has it.
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        match &self.kind {
            Kind::Map(map) => map.get(key),
            _ => None,
        }
    }

    /// Returns the value under `key`, if the node is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// Follows a JSON pointer as far as it exists, and returns the last node on the way.
    pub fn nearest(&self, pointer: &str) -> &Self {
        let mut node = self;
        for token in pointer.split('/').skip(1) {
            match node.child(token) {
                Some(child) => node = child,
                None => break,
            }
        }
        node
    }

    /// Returns the child that one token of a JSON pointer names.
    fn child(&self, token: &str) -> Option<&Self> {
        if let Kind::List(items) = &self.kind {
            let index: usize = token.parse().ok()?;
            return items.get(index);
        }
        let key = token.replace("~1", "/").replace("~0", "~");
        self.get(&key)
    }

    /// Makes an `invalid-value` error at this node.
    pub fn invalid(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(Code::InvalidValue, message, &self.span)
    }

    /// Makes an error that says what was wanted here, such as "a list", and what was found.
    pub fn expected(&self, wanted: &str) -> Diagnostic {
        let found = match &self.kind {
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
            _ if self.is_null() => "nothing".to_owned(),
            Kind::Text(text) | Kind::Literal { spelling: text, .. } => {
                format!("`{}`", json::shorten(text, MAX_QUOTED_CHARS))
            }
        };
        self.invalid(format!("expected {wanted}, found {found}"))
    }

    /// Reads text. Where text is wanted, `4` and `true` are text too.
    pub fn text(&self) -> Read<&str> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            Kind::Literal { value, spelling } if !value.is_null() => Ok(spelling),
            _ => Err(self.expected("text")),
        }
    }

    /// Reads text into an owned string.
    pub fn string(&self) -> Read<String> {
        self.text().map(str::to_owned)
    }

    /// Reads text together with its span, so that a mistake inside the text can be pointed at.
    pub fn excerpt(&self) -> Read<Excerpt> {
        Ok(Excerpt {
            text: self.text()?.into(),
            span: self.span.clone(),
        })
    }

    /// Reads `true` or `false`.
    pub fn boolean(&self) -> Read<bool> {
        let flag = self.literal().and_then(Value::as_bool);
        flag.ok_or_else(|| self.expected("`true` or `false`"))
    }

    /// Reads a whole number that is 0 or more.
    pub fn count(&self) -> Read<u32> {
        self.as_u32()
            .ok_or_else(|| self.expected("a whole number, 0 or more"))
    }

    /// Reads a whole number that is 1 or more.
    pub fn positive(&self) -> Read<u32> {
        match self.as_u32() {
            Some(count) if count > 0 => Ok(count),
            _ => Err(self.expected("a whole number, 1 or more")),
        }
    }

    /// Reads any number that is 0 or more.
    pub fn amount(&self) -> Read<f64> {
        match self.literal().and_then(Value::as_f64) {
            Some(amount) if amount >= 0.0 => Ok(amount),
            _ => Err(self.expected("a number, 0 or more")),
        }
    }

    /// Reads a duration such as `30s`.
    pub fn duration(&self) -> Read<Duration> {
        if let Ok(text) = self.text()
            && let Ok(duration) = humantime::parse_duration(&text.to_lowercase())
            && duration < DURATION_LIMIT
        {
            return Ok(duration);
        }
        Err(self.expected("a duration such as `250ms`, `30s` or `24h`"))
    }

    /// Reads one of a fixed set of words, in upper or lower case, and returns the value beside it.
    /// `what` names the set in messages, as in "unknown risk".
    pub fn word<T: Copy>(&self, what: &str, words: &[(&str, T)]) -> Read<T> {
        let typed = self.text()?;
        for (word, value) in words {
            if word.eq_ignore_ascii_case(typed) {
                return Ok(*value);
            }
        }

        let names = words.iter().map(|(word, _)| word);
        let error = self.invalid(format!("unknown {what} `{typed}`"));
        Err(error.suggest(typed, names))
    }

    /// Reads a list.
    pub fn list(&self) -> Read<&[Self]> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.expected("a list")),
        }
    }

    /// Reads each item of a list with `read`. A lone scalar is a list of one.
    pub fn each<'a, T>(&'a self, read: impl FnMut(&'a Self) -> Read<T>) -> Read<Vec<T>> {
        let items = if self.text().is_ok() {
            std::slice::from_ref(self)
        } else {
            self.list()?
        };
        items.iter().map(read).collect()
    }

    /// Reads a map with any keys. [`Fields`](super::Fields) reads one whose keys are fixed.
    pub fn map(&self) -> Read<&IndexMap<String, Entry>> {
        match &self.kind {
            Kind::Map(map) => Ok(map),
            _ => Err(self.expected("a map")),
        }
    }

    fn literal(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Literal { value, .. } => Some(value),
            _ => None,
        }
    }

    fn as_u32(&self) -> Option<u32> {
        let number = self.literal()?.as_u64()?;
        u32::try_from(number).ok()
    }
}

fn entries_from_json(map: &Map<String, Value>, span: &Span) -> IndexMap<String, Entry> {
    let mut entries = IndexMap::with_capacity(map.len());
    for (key, value) in map {
        let entry = Entry {
            key: span.clone(),
            value: Node::from_json(value, span),
        };
        entries.insert(key.clone(), entry);
    }
    entries
}
