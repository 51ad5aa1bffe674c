//! Builds a tree from the YAML parser's events, within limits on depth and on aliases.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};
use indexmap::IndexMap;
use serde_json::{Number, Value};

use super::syntax_error::{EXPRESSION_HINT, malformed, too_deep};
use super::{Entry, Kind, Node, Read, spaces};
use crate::json::MAX_DEPTH;
use crate::{Code, Diagnostic, Source, Span};

/// All the aliases of a file together may expand to this many nodes.
const MAX_ALIASED_NODES: usize = 10_000;
/// All the aliases of a file together may expand to this many bytes of text.
const MAX_ALIASED_BYTES: usize = 16 << 20;
/// The key whose value is merged into the map that has it.
const MERGE_KEY: &str = "<<";

/// Parses one YAML or JSON document. An empty file is null.
pub fn parse(source: &Arc<Source>) -> Read<Node> {
    let mut builder = Builder {
        source,
        events: Parser::new_from_str(source.text()),
        anchors: HashMap::new(),
        aliased: Size::default(),
    };

    match builder.document()? {
        Some(document) => Ok(document),
        None => Ok(Node::from_json(&Value::Null, &source.span(0..0))),
    }
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    events: Parser<'a, StrInput<'a>>,
    /// The anchored nodes that are complete, by the parser's id for the anchor.
    anchors: HashMap<usize, Anchor>,
    /// What the aliases so far have expanded to.
    aliased: Size,
}

struct Anchor {
    /// A node that is too large to be repeated even once is not kept.
    node: Option<Node>,
    size: Size,
}

impl<'a> Builder<'a> {
    /// Reads the whole stream, and returns its only document that is not empty.
    fn document(&mut self) -> Read<Option<Node>> {
        let mut document = None;
        loop {
            let (event, span) = self.next_event()?;
            if matches!(event, Event::StreamEnd { .. }) {
                return Ok(document);
            }
            if !event.is_node() {
                continue;
            }

            let node = self.node(event, span.clone(), 0)?;
            if node.is_null() {
                continue;
            }
            if document.is_some() {
                let error = Diagnostic::error(Code::Syntax, "a second document starts here", &span);
                return Err(
                    error.help("a file can contain only one YAML document; remove the `---` above")
                );
            }
            document = Some(node);
        }
    }

    fn next_event(&mut self) -> Read<(Event<'a>, Span)> {
        match self.events.next() {
            Some(Ok((event, markers))) => {
                let range = byte_offset(&markers.start)..byte_offset(&markers.end);
                Ok((event, self.source.span(range)))
            }
            Some(Err(error)) => {
                let offset = byte_offset(error.marker());
                Err(malformed(self.source, offset, &error.info()))
            }
            None => {
                let span = self.source.whole();
                Err(Diagnostic::error(
                    Code::Syntax,
                    "the file ends unexpectedly",
                    &span,
                ))
            }
        }
    }

    /// Builds the node that starts with `event`. `depth` counts the lists and maps around it.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Read<Node> {
        if let Some(tag) = event.tag()
            && tag.is_custom()
        {
            let message = format!("unknown tag `{}`", tag.original());
            let error = Diagnostic::error(Code::Syntax, message, &span);
            return Err(error.help("quote text that starts with `!`"));
        }

        let anchor_id = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &span, depth),
            Event::Scalar {
                value, style, tag, ..
            } => scalar(value.into(), style, tag.as_deref(), span)?,
            _ if depth >= MAX_DEPTH => return Err(too_deep(&span)),
            Event::SequenceStart { .. } => self.list(&span, depth + 1)?,
            _ => self.map(&span, depth + 1)?,
        };

        if let Some(anchor_id) = anchor_id {
            self.add_anchor(anchor_id, &node);
        }
        Ok(node)
    }

    fn add_anchor(&mut self, anchor_id: usize, node: &Node) {
        let size = Size::of(node);
        let node = if size.nodes <= MAX_ALIASED_NODES {
            Some(node.clone())
        } else {
            None
        };
        self.anchors.insert(anchor_id, Anchor { node, size });
    }

    /// Returns a copy of an anchored node, and counts it against the limits.
    fn alias(&mut self, anchor_id: usize, span: &Span, depth: usize) -> Read<Node> {
        let Some(anchor) = self.anchors.get(&anchor_id) else {
            let message = "an alias cannot be used inside its own anchor";
            return Err(Diagnostic::error(Code::Syntax, message, span));
        };
        if depth + anchor.size.depth > MAX_DEPTH {
            return Err(too_deep(span));
        }

        self.aliased.nodes += anchor.size.nodes;
        self.aliased.bytes += anchor.size.bytes;
        let is_within_limits =
            self.aliased.nodes <= MAX_ALIASED_NODES && self.aliased.bytes <= MAX_ALIASED_BYTES;
        if is_within_limits && let Some(node) = &anchor.node {
            return Ok(node.clone());
        }

        let mebibytes = MAX_ALIASED_BYTES >> 20;
        let message =
            format!("aliases expand to more than {MAX_ALIASED_NODES} nodes or {mebibytes} MiB");
        Err(Diagnostic::error(Code::Limit, message, span))
    }

    fn list(&mut self, start: &Span, depth: usize) -> Read<Node> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next_event()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(self.collection(Kind::List(items), start, &span));
            }
            items.push(self.node(event, span, depth)?);
        }
    }

    fn map(&mut self, start: &Span, depth: usize) -> Read<Node> {
        let mut entries = IndexMap::new();
        let mut merged = Vec::new();
        let end = loop {
            let (event, span) = self.next_event()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break span;
            }
            let key = self.node(event, span, depth)?;
            let value = self.value_of(&key, depth)?;

            let (Kind::Text(name) | Kind::Literal { spelling: name, .. }) = key.kind else {
                let error = Diagnostic::error(Code::Syntax, "a key must be text", &key.span);
                return Err(error.help(EXPRESSION_HINT));
            };
            if key.span.text() == MERGE_KEY {
                merged.push(value);
            } else {
                let key = key.span;
                insert_unique(&mut entries, name, Entry { key, value })?;
            }
        };

        for value in &merged {
            merge(&mut entries, value)?;
        }
        Ok(self.collection(Kind::Map(Box::new(entries)), start, &end))
    }

    /// Builds the value that follows `key` in a map.
    fn value_of(&mut self, key: &Node, depth: usize) -> Read<Node> {
        let (event, mut span) = self.next_event()?;
        // A value that was left out has no width, and may be placed on a later line.
        if span.text().is_empty() {
            span = key.span.clone();
        }
        self.node(event, span, depth)
    }

    fn collection(&self, kind: Kind, start: &Span, end: &Span) -> Node {
        Node {
            kind,
            span: self.source.span(start.range().start..end.range().end),
        }
    }
}

fn byte_offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or(marker.index())
}

fn insert_unique(entries: &mut IndexMap<String, Entry>, name: String, entry: Entry) -> Read<()> {
    if let Some(first) = entries.get(&name) {
        let message = format!("the key `{name}` is repeated");
        let error = Diagnostic::error(Code::Duplicate, message, &entry.key);
        return Err(error.related(&first.key, "first defined here"));
    }
    entries.insert(name, entry);
    Ok(())
}

/// Adds the entries of a map, or of each map in a list, under the keys that are not yet taken.
fn merge(entries: &mut IndexMap<String, Entry>, value: &Node) -> Read<()> {
    let bases = value.list().unwrap_or(std::slice::from_ref(value));
    for base in bases {
        for (name, entry) in base.map()? {
            entries.entry(name.clone()).or_insert_with(|| entry.clone());
        }
    }
    Ok(())
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Read<Node> {
    let is_unquoted = matches!(style, ScalarStyle::Plain { .. });
    if is_unquoted {
        spaces::check_scalar(&span)?;
    }

    let is_tagged_as_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
    let kind = if is_unquoted
        && !is_tagged_as_text
        && let Some(value) = parse_literal(&text)
    {
        Kind::Literal {
            value,
            spelling: text,
        }
    } else {
        Kind::Text(text)
    };
    Ok(Node { kind, span })
}

/// Parses null, a boolean or a number.
///
/// Apart from a fraction such as `.5`, only JSON's spellings are numbers. So `007`, `0x1F` and
/// `1_000` stay text, as do `no` and `on`.
fn parse_literal(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" => Some(Value::Bool(true)),
        "false" | "False" | "FALSE" => Some(Value::Bool(false)),
        fraction if fraction.starts_with('.') => parse_number(&format!("0{fraction}")),
        other => parse_number(other),
    }
}

fn parse_number(text: &str) -> Option<Value> {
    text.parse::<Number>().ok().map(Value::Number)
}

/// How large a tree is.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    /// The length of all keys and scalars.
    bytes: usize,
    /// How many levels of lists and maps there are.
    depth: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let mut size = Self {
            nodes: 1,
            bytes: 0,
            depth: 1,
        };
        match &node.kind {
            Kind::Text(text) | Kind::Literal { spelling: text, .. } => {
                size.bytes = text.len();
                size.depth = 0;
            }
            Kind::List(items) => {
                for item in items {
                    size.add_child(item);
                }
            }
            Kind::Map(map) => {
                for (key, entry) in map.iter() {
                    size.bytes += key.len();
                    size.add_child(&entry.value);
                }
            }
        }
        size
    }

    fn add_child(&mut self, child: &Node) {
        let child = Self::of(child);
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}
