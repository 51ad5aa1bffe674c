//! From the YAML parser's events to a tree, within limits.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};
use indexmap::IndexMap;
use serde_json::{Number, Value};

use super::{Entry, Kind, Node, Read, spaces};
use crate::json::MAX_DEPTH;
use crate::{Code, Diagnostic, Source, Span};

const MAX_ALIASED_NODES: usize = 10_000;
const MAX_ALIASED_BYTES: usize = 16 << 20;

/// Parses one document. An empty file is null.
pub fn parse(source: &Arc<Source>) -> Read<Node> {
    let events = Parser::new_from_str(source.text());
    let mut builder = Builder {
        source,
        events,
        anchors: HashMap::new(),
        aliased: Size::default(),
    };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (event, span) if event.is_node() => {
                let node = builder.node(event, span.clone(), 0)?;
                if !node.is_null() && document.replace(node).is_some() {
                    return Err(Diagnostic::error(
                        Code::Syntax,
                        "a second document starts here",
                        &span,
                    )
                    .help("a file holds one document; remove the `---` above"));
                }
            }
            _ => {}
        }
    }
    Ok(document.unwrap_or_else(|| Node::from_json(&Value::Null, &source.span(0..0))))
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let nest = |sum: Self, (key, child): (&str, &Node)| {
            let child = Self::of(child);
            let bytes = sum.bytes + key.len() + child.bytes;
            Self {
                nodes: sum.nodes + child.nodes,
                bytes,
                depth: sum.depth.max(child.depth + 1),
            }
        };
        let empty = Self {
            nodes: 1,
            bytes: 0,
            depth: 1,
        };
        match &node.kind {
            Kind::Text(text) | Kind::Literal { spelling: text, .. } => Self {
                nodes: 1,
                bytes: text.len(),
                depth: 0,
            },
            Kind::List(items) => items.iter().map(|item| ("", item)).fold(empty, nest),
            Kind::Map(map) => map
                .iter()
                .map(|(key, entry)| (key.as_str(), &entry.value))
                .fold(empty, nest),
        }
    }
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    events: Parser<'a, StrInput<'a>>,
    /// A node too large to be repeated even once is not kept.
    anchors: HashMap<usize, (Option<Node>, Size)>,
    aliased: Size,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Read<(Event<'a>, Span)> {
        match self.events.next() {
            Some(Ok((event, at))) => Ok((
                event,
                self.source
                    .span(self.offset(&at.start)..self.offset(&at.end)),
            )),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Diagnostic::error(
                Code::Syntax,
                "the file ends too early",
                &self.source.whole(),
            )),
        }
    }

    fn offset(&self, marker: &Marker) -> usize {
        marker.byte_offset().unwrap_or(marker.index())
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let at = self
            .offset(error.marker())
            .min(self.source.text().trim_end().len());
        let span = self.source.span(at..at + 1);
        // The scanner reads brackets ahead, and so meets its own limit before we meet ours.
        if error.info().contains("recursion limit") {
            return too_deep(&span);
        }
        if let Some(odd_space) = spaces::near(self.source, &span) {
            return odd_space;
        }

        let diagnostic = Diagnostic::error(
            Code::Syntax,
            format!("malformed YAML: {}", error.info()),
            &span,
        );
        let lines_so_far = || {
            self.source.text()[..span.range().end]
                .lines()
                .map(str::trim_start)
        };
        match span.within_line().0 {
            _ if self.source.text().trim_start().starts_with("```") => {
                diagnostic.help("remove the lines with ``` around it, which are Markdown")
            }
            line if line.starts_with('\t') => diagnostic.help("indent with spaces, not tabs"),
            line if line.contains("${{") => {
                diagnostic.help("inside `{…}` or `[…]`, or if it holds `: `, an expression needs quotes: \"${{ … }}\"")
            }
            line if line.contains("${") => diagnostic.help("an expression is written \"${{ … }}\""),
            _ if lines_so_far().any(|line| line.starts_with("//")) => {
                diagnostic.help("a comment starts with `#`, not `//`")
            }
            _ => diagnostic,
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Read<Node> {
        if let Some(tag) = event.tag().filter(|tag| tag.is_custom()) {
            let message = format!("unknown tag `{}`", tag.original());
            return Err(Diagnostic::error(Code::Syntax, message, &span)
                .help("quote text that starts with `!`"));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &span, depth),
            Event::Scalar {
                value, style, tag, ..
            } => {
                if matches!(style, ScalarStyle::Plain { .. }) {
                    spaces::check_scalar(&span)?;
                }
                Node {
                    kind: scalar(value.into(), style, tag.as_deref()),
                    span,
                }
            }
            _ if depth >= MAX_DEPTH => return Err(too_deep(&span)),
            Event::SequenceStart { .. } => self.list(&span, depth + 1)?,
            _ => self.map(&span, depth + 1)?,
        };
        if let Some(anchor) = anchor {
            let size = Size::of(&node);
            self.anchors.insert(
                anchor,
                (
                    (size.nodes <= MAX_ALIASED_NODES).then(|| node.clone()),
                    size,
                ),
            );
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, span: &Span, depth: usize) -> Read<Node> {
        let Some((node, size)) = self.anchors.get(&anchor) else {
            return Err(Diagnostic::error(
                Code::Syntax,
                "an alias cannot stand inside its own anchor",
                span,
            ));
        };
        self.aliased.nodes += size.nodes;
        self.aliased.bytes += size.bytes;
        match node {
            _ if depth + size.depth > MAX_DEPTH => Err(too_deep(span)),
            Some(node)
                if self.aliased.nodes <= MAX_ALIASED_NODES
                    && self.aliased.bytes <= MAX_ALIASED_BYTES =>
            {
                Ok(node.clone())
            }
            _ => {
                let message = format!(
                    "aliases expand past {MAX_ALIASED_NODES} nodes or {} MiB",
                    MAX_ALIASED_BYTES >> 20
                );
                Err(Diagnostic::error(Code::Limit, message, span))
            }
        }
    }

    fn list(&mut self, start: &Span, depth: usize) -> Read<Node> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, end) => {
                    return Ok(self.collection(Kind::List(items), start, &end));
                }
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, start: &Span, depth: usize) -> Read<Node> {
        let mut entries = IndexMap::<String, Entry>::new();
        let mut merged = Vec::new();
        let end = loop {
            let key = match self.next()? {
                (Event::MappingEnd { .. }, end) => break end,
                (event, span) => self.node(event, span, depth)?,
            };
            let (event, span) = self.next()?;
            // A value that was left out has no width, and may be placed on a later line.
            let span = if span.text().is_empty() {
                key.span.clone()
            } else {
                span
            };
            let value = self.node(event, span, depth)?;
            let (Kind::Text(name) | Kind::Literal { spelling: name, .. }) = key.kind else {
                return Err(
                    Diagnostic::error(Code::Syntax, "a key must be text", &key.span)
                        .help("an expression is written \"${{ … }}\""),
                );
            };
            if key.span.text() == "<<" {
                merged.push(value);
            } else if let Some(first) = entries.get(&name) {
                return Err(Diagnostic::error(
                    Code::Duplicate,
                    format!("the key `{name}` is repeated"),
                    &key.span,
                )
                .related(&first.key, "first given here"));
            } else {
                entries.insert(
                    name,
                    Entry {
                        key: key.span,
                        value,
                    },
                );
            }
        };
        for base in merged
            .iter()
            .flat_map(|value| value.list().unwrap_or(std::slice::from_ref(value)))
        {
            for (name, entry) in base.map()? {
                entries.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        Ok(self.collection(Kind::Map(Box::new(entries)), start, &end))
    }

    fn collection(&self, kind: Kind, start: &Span, end: &Span) -> Node {
        Node {
            kind,
            span: self.source.span(start.range().start..end.range().end),
        }
    }
}

fn too_deep(span: &Span) -> Diagnostic {
    Diagnostic::error(
        Code::Limit,
        format!("nested deeper than {MAX_DEPTH} levels"),
        span,
    )
}

/// Only JSON's spellings are numbers, so `007`, `0x1F` and `1_000` stay text, as do `no` and `on`.
fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Kind {
    if !matches!(style, ScalarStyle::Plain { .. })
        || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"))
    {
        return Kind::Text(text);
    }
    let value = match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        fraction if fraction.starts_with('.') => format!("0{fraction}")
            .parse::<Number>()
            .ok()
            .map(Value::Number),
        other => other.parse::<Number>().ok().map(Value::Number),
    };
    match value {
        Some(value) => Kind::Literal {
            value,
            spelling: text,
        },
        None => Kind::Text(text),
    }
}
