//! YAML and JSON documents as trees in which every value knows its place.

mod faithful;
mod fields;
mod parse;
mod spaces;

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

pub use self::fields::Fields;
pub use self::parse::parse;
use crate::{Code, Diagnostic, Excerpt, Span, json};

/// A value read from a node, or why the node is not one.
pub type Read<T> = Result<T, Diagnostic>;

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Text(String),
    /// Null, a boolean or a number. Its spelling tells version `1.10` from `1.1`.
    Literal {
        value: Value,
        spelling: String,
    },
    List(Vec<Node>),
    Map(Box<IndexMap<String, Entry>>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Span,
    pub value: Node,
}

impl Node {
    /// A tree for a stored value, all of it at one place.
    pub fn from_json(value: &Value, span: &Span) -> Self {
        let entry = |value| Entry {
            key: span.clone(),
            value: Self::from_json(value, span),
        };
        let kind = match value {
            Value::String(text) => Kind::Text(text.clone()),
            Value::Array(items) => Kind::List(
                items
                    .iter()
                    .map(|item| Self::from_json(item, span))
                    .collect(),
            ),
            Value::Object(map) => Kind::Map(Box::new(
                map.iter()
                    .map(|(key, value)| (key.clone(), entry(value)))
                    .collect(),
            )),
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

    pub fn is_null(&self) -> bool {
        matches!(
            self.kind,
            Kind::Literal {
                value: Value::Null,
                ..
            }
        )
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        match &self.kind {
            Kind::Map(map) => map.get(key),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// The deepest node on the way to a JSON pointer.
    pub fn nearest(&self, pointer: &str) -> &Self {
        let mut node = self;
        for token in pointer.split('/').skip(1) {
            let child = match &node.kind {
                Kind::List(items) => token.parse().ok().and_then(|index: usize| items.get(index)),
                _ => node.get(&token.replace("~1", "/").replace("~0", "~")),
            };
            let Some(child) = child else { break };
            node = child;
        }
        node
    }

    pub fn invalid(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(Code::InvalidValue, message, &self.span)
    }

    pub fn expected(&self, wanted: &str) -> Diagnostic {
        let found = match &self.kind {
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
            _ if self.is_null() => "nothing".to_owned(),
            Kind::Text(text) | Kind::Literal { spelling: text, .. } => {
                format!("`{}`", json::shorten(text, 60))
            }
        };
        self.invalid(format!("expected {wanted}, found {found}"))
    }

    /// Where text is wanted, `4` and `true` are text too.
    pub fn text(&self) -> Read<&str> {
        match &self.kind {
            Kind::Text(text) | Kind::Literal { spelling: text, .. } if !self.is_null() => Ok(text),
            _ => Err(self.expected("text")),
        }
    }

    pub fn string(&self) -> Read<String> {
        self.text().map(str::to_owned)
    }

    pub fn excerpt(&self) -> Read<Excerpt> {
        Ok(Excerpt {
            text: self.text()?.into(),
            span: self.span.clone(),
        })
    }

    fn literal<T>(&self, wanted: &str, read: impl FnOnce(&Value) -> Option<T>) -> Read<T> {
        match &self.kind {
            Kind::Literal { value, .. } => read(value),
            _ => None,
        }
        .ok_or_else(|| self.expected(wanted))
    }

    pub fn boolean(&self) -> Read<bool> {
        self.literal("`true` or `false`", Value::as_bool)
    }

    pub fn count(&self) -> Read<u32> {
        self.literal("a whole number, 0 or more", |value| {
            value.as_u64()?.try_into().ok()
        })
    }

    pub fn positive(&self) -> Read<u32> {
        self.count()
            .ok()
            .filter(|&count| count > 0)
            .ok_or_else(|| self.expected("a whole number, 1 or more"))
    }

    pub fn amount(&self) -> Read<f64> {
        self.literal("a number, 0 or more", |value| {
            value.as_f64().filter(|&amount| amount >= 0.0)
        })
    }

    pub fn duration(&self) -> Read<Duration> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let parsed = self
            .text()
            .ok()
            .and_then(|text| humantime::parse_duration(&text.to_lowercase()).ok());
        parsed
            .filter(|&time| time < CENTURY)
            .ok_or_else(|| self.expected("a duration such as `250ms`, `30s` or `24h`"))
    }

    /// One of a fixed set of words, in any letter case.
    pub fn word<T: Copy>(&self, what: &str, words: &[(&str, T)]) -> Read<T> {
        let typed = self.text()?;
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(typed))
            .map(|&(_, meaning)| meaning);
        let names = words.iter().map(|(word, _)| word);
        found.ok_or_else(|| {
            self.invalid(format!("unknown {what} `{typed}`"))
                .suggest(typed, names)
        })
    }

    pub fn list(&self) -> Read<&[Self]> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.expected("a list")),
        }
    }

    /// Reads each item of a list. A lone scalar is a list of one.
    pub fn each<'a, T>(&'a self, read: impl FnMut(&'a Self) -> Read<T>) -> Read<Vec<T>> {
        let items = if self.text().is_ok() {
            std::slice::from_ref(self)
        } else {
            self.list()?
        };
        items.iter().map(read).collect()
    }

    pub fn map(&self) -> Read<&IndexMap<String, Entry>> {
        match &self.kind {
            Kind::Map(map) => Ok(map),
            _ => Err(self.expected("a map")),
        }
    }
}
