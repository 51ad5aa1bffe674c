//! Renders a diagnostic as text for people, and as JSON for programs.

use std::fmt;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Diagnostic, Related, Severity};
use crate::{Span, json};

const MAX_COUNTEREXAMPLE_CHARS: usize = 200;

impl Diagnostic {
    /// Renders the diagnostic with terminal colours. `Display` renders it without them.
    pub fn styled(&self) -> String {
        Renderer::styled().render(&[self.group()])
    }

    fn group(&self) -> Group<'_> {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let title = level.primary_title(&self.message).id(self.code.name());
        let primary = snippet(&self.span, AnnotationKind::Primary, self.label());

        let mut group = Group::with_title(title).element(primary);
        for related in &self.related {
            let label = Some(related.message.clone());
            group = group.element(snippet(&related.span, AnnotationKind::Context, label));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        group
    }

    /// Returns the text beside the underline, which shows the counterexample.
    fn label(&self) -> Option<String> {
        let value = self.counterexample.as_ref()?;
        let shown = json::shorten(&value.to_string(), MAX_COUNTEREXAMPLE_CHARS);
        Some(format!("this can be {shown}"))
    }
}

/// Quotes the first line of a span, and underlines the span in it.
fn snippet<'a>(
    span: &'a Span,
    kind: AnnotationKind,
    label: Option<String>,
) -> Snippet<'a, Annotation<'a>> {
    Snippet::source(span.line_text())
        .path(span.source().path())
        .line_start(span.line())
        .annotation(kind.span(span.range_in_line()).label(label))
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Renderer::plain().render(&[self.group()]))
    }
}

impl std::error::Error for Diagnostic {}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("severity", &self.severity)?;
        map.serialize_entry("code", self.code.name())?;
        map.serialize_entry("message", &self.summary())?;
        serialize_position(&mut map, &self.span)?;
        map.serialize_entry("help", &self.help)?;
        map.serialize_entry("related", &self.related)?;

        // Null is a counterexample like any other, so the key is left out when there is none.
        if let Some(value) = &self.counterexample {
            map.serialize_entry("counterexample", value)?;
        }
        map.end()
    }
}

impl Serialize for Related {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_position(&mut map, &self.span)?;
        map.serialize_entry("message", &self.message)?;
        map.end()
    }
}

fn serialize_position<M: SerializeMap>(map: &mut M, span: &Span) -> Result<(), M::Error> {
    map.serialize_entry("file", span.source().path())?;
    map.serialize_entry("line", &span.line())?;
    map.serialize_entry("column", &span.column())
}
