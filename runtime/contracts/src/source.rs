//! Text that remembers where it came from.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// One file's text, with `\n` for every line end.
pub struct Source {
    path: String,
    text: String,
    is_stored: bool,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    /// `path` is the name shown to users.
    pub fn new(path: impl Into<String>, text: &str) -> Arc<Self> {
        Arc::new(Self::written(path.into(), text))
    }

    /// Makes the source of something that was read back from a store.
    ///
    /// Nobody can edit such a text, so it must stay readable even if it would be refused in a file
    /// today.
    pub fn stored(path: impl Into<String>, text: &str) -> Arc<Self> {
        Arc::new(Self {
            is_stored: true,
            ..Self::written(path.into(), text)
        })
    }

    fn written(path: String, text: &str) -> Self {
        Self {
            path,
            text: text.replace("\r\n", "\n"),
            is_stored: false,
            line_starts: OnceLock::new(),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        Span {
            source: Arc::clone(self),
            range: start..self.text.ceil_char_boundary(range.end.max(start)),
        }
    }

    pub fn whole(self: &Arc<Self>) -> Span {
        self.span(0..self.text.len())
    }

    /// The number of the line that holds `offset`, from 1, and the offset at which that line
    /// starts.
    fn line_at(&self, offset: usize) -> (usize, usize) {
        let after_newlines = self.text.match_indices('\n').map(|(at, _)| at + 1);
        let starts = self
            .line_starts
            .get_or_init(|| [0].into_iter().chain(after_newlines).collect());
        let line = starts.partition_point(|&start| start <= offset);
        (line, starts[line - 1])
    }
}

/// A stretch of a source.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
}

impl Span {
    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range()]
    }

    pub fn line(&self) -> usize {
        self.source.line_at(self.range.start).0
    }

    pub fn column(&self) -> usize {
        let (_, line_start) = self.source.line_at(self.range.start);
        self.source.text[line_start..self.range.start]
            .chars()
            .count()
            + 1
    }

    /// The part of this span at `range`, counted from its start.
    pub fn part(&self, range: Range<usize>) -> Span {
        self.source
            .span(self.range.start + range.start..self.range.start + range.end)
    }

    pub fn first_line(&self) -> Span {
        self.part(0..self.text().lines().next().map_or(0, str::len))
    }

    /// The whole line on which this span starts, and the span's place within it.
    pub(crate) fn within_line(&self) -> (&str, Range<usize>) {
        let (_, line_start) = self.source.line_at(self.range.start);
        let line = self.source.text[line_start..]
            .split('\n')
            .next()
            .unwrap_or_default();
        (
            line,
            self.range.start - line_start..(self.range.end - line_start).min(line.len()),
        )
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source.path, self.line(), self.column())
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A text and the span that spells it, perhaps with quotes, escapes or folded lines.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub text: Arc<str>,
    pub span: Span,
}

impl Excerpt {
    pub fn of(source: &Arc<Source>) -> Self {
        Self {
            text: source.text().into(),
            span: source.whole(),
        }
    }

    /// Where `range` of the text stands in the file, or the whole span if it is spelled otherwise
    /// there.
    pub fn locate(&self, range: Range<usize>) -> Span {
        let written = self.span.text();
        if let Some(start) = written.find(&*self.text) {
            return self.span.part(start + range.start..start + range.end);
        }
        let Some(piece) = self.text.get(range.clone()) else {
            return self.span.clone();
        };
        let piece = piece
            .split(['\n', '\'', '"', '\\'])
            .find(|part| !part.is_empty())
            .unwrap_or(piece);
        let earlier = self.text[..range.start].matches(piece).count();
        match written.match_indices(piece).nth(earlier) {
            Some((start, _)) => self.span.part(start..start + piece.len()),
            None => self.span.clone(),
        }
    }
}
