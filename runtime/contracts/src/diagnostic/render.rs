//! A diagnostic as a person reads it.

use std::fmt;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Diagnostic, Severity};
use crate::{Span, json};

impl Diagnostic {
    /// With terminal colours.
    pub fn styled(&self) -> String {
        Renderer::styled().render(&[self.group()])
    }

    fn group(&self) -> Group<'_> {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let related = self
            .related
            .iter()
            .map(|(span, role)| snippet(span, AnnotationKind::Context, Some(role.clone())));
        let example = self
            .counterexample
            .as_ref()
            .map(|value| format!("this can be {}", json::shorten(&value.to_string(), 200)));
        Group::with_title(level.primary_title(&self.message).id(self.code.name()))
            .element(snippet(&self.span, AnnotationKind::Primary, example))
            .elements(related)
            .elements(self.help.iter().map(|help| Level::HELP.message(help)))
    }
}

fn snippet<'a>(
    span: &'a Span,
    kind: AnnotationKind,
    label: Option<String>,
) -> Snippet<'a, Annotation<'a>> {
    let (line, range) = span.within_line();
    Snippet::source(line)
        .path(span.source().path())
        .line_start(span.line())
        .annotation(kind.span(range).label(label))
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Renderer::plain().render(&[self.group()]))
    }
}

impl std::error::Error for Diagnostic {}
