//! The text of a file, and spans that point into it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// One file's text, with `\n` for every line end.
pub struct Source {
    path: String,
    text: String,
    is_stored: bool,
    /// The offset of each line. It is computed on first use, since few sources are ever quoted.
    line_starts: OnceLock<Vec<usize>>,
}

/// Where a line is in its source.
struct Line {
    /// Lines are numbered from 1.
    number: usize,
    /// The offset of the line's first byte.
    start: usize,
}

impl Source {
    /// Makes the source of a file. `path` is the name that users are shown.
    pub fn new(path: impl Into<String>, text: &str) -> Arc<Self> {
        Arc::new(Self::from_text(path.into(), text))
    }

    /// Makes the source of something that was read back from a store.
    ///
    /// Nobody can edit such a text, so it must stay readable even if it would be refused in a file
    /// today.
    pub fn stored(path: impl Into<String>, text: &str) -> Arc<Self> {
        Arc::new(Self {
            is_stored: true,
            ..Self::from_text(path.into(), text)
        })
    }

    fn from_text(path: String, text: &str) -> Self {
        Self {
            path,
            text: text.replace("\r\n", "\n"),
            is_stored: false,
            line_starts: OnceLock::new(),
        }
    }

    /// Returns whether the text came from a store, and not from a file.
    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// Returns the name that users are shown.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the whole text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the span of a byte range, clamped to the text and widened to whole characters.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end.max(start));
        Span {
            source: Arc::clone(self),
            range: start..end,
        }
    }

    /// Returns the span of the whole text.
    pub fn whole(self: &Arc<Self>) -> Span {
        self.span(0..self.text.len())
    }

    /// Returns the line that holds `offset`.
    fn line_at(&self, offset: usize) -> Line {
        let starts = self.line_starts.get_or_init(|| line_starts(&self.text));
        let number = starts.partition_point(|&start| start <= offset);
        Line {
            number,
            start: starts[number - 1],
        }
    }
}

fn line_starts(text: &str) -> Vec<usize> {
    let mut starts = vec![0];
    for (newline, _) in text.match_indices('\n') {
        starts.push(newline + 1);
    }
    starts
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

/// A range of bytes in a source. It is displayed as `path:line:column`.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
}

impl Span {
    /// Returns the source that the span points into.
    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// Returns the span's byte range in its source.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Returns the text that the span covers.
    pub fn text(&self) -> &str {
        &self.source.text[self.range()]
    }

    /// Returns the number of the line on which the span starts, counted from 1.
    pub fn line(&self) -> usize {
        self.source.line_at(self.range.start).number
    }

    /// Returns the column at which the span starts, counted in characters from 1.
    pub fn column(&self) -> usize {
        let before = &self.source.text[self.line_start()..self.range.start];
        before.chars().count() + 1
    }

    /// Returns the part of this span at `range`, which is counted from the span's start.
    pub fn part(&self, range: Range<usize>) -> Span {
        let base = self.range.start;
        self.source.span(base + range.start..base + range.end)
    }

    /// Returns the part of this span before its first line end.
    pub fn first_line(&self) -> Span {
        let line = self.text().lines().next().unwrap_or_default();
        self.part(0..line.len())
    }

    /// Returns the whole line on which the span starts, without its line end.
    pub(crate) fn line_text(&self) -> &str {
        let rest = &self.source.text[self.line_start()..];
        rest.split('\n').next().unwrap_or_default()
    }

    /// Returns the part of [`Self::line_text`] that the span covers.
    pub(crate) fn range_in_line(&self) -> Range<usize> {
        let line_start = self.line_start();
        let end = (self.range.end - line_start).min(self.line_text().len());
        self.range.start - line_start..end
    }

    fn line_start(&self) -> usize {
        self.source.line_at(self.range.start).start
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source.path, self.line(), self.column())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A text, and the place in a file where it is written.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// The text as it was parsed.
    pub text: Arc<str>,
    /// Where the text is written, perhaps with quotes, escapes or folded lines.
    pub span: Span,
}

impl Excerpt {
    /// Makes an excerpt of a whole source.
    pub fn of(source: &Arc<Source>) -> Self {
        Self {
            text: source.text().into(),
            span: source.whole(),
        }
    }

    /// Returns where `range` of the text is in the file, or the whole span if it cannot be found.
    pub fn locate(&self, range: Range<usize>) -> Span {
        let written = self.span.text();
        if let Some(start) = written.find(&*self.text) {
            return self.span.part(start + range.start..start + range.end);
        }

        // The file spells the text with escapes or folded lines. So look for the first piece of the
        // range that has neither, and take the same occurrence of it as in the parsed text.
        let Some(wanted) = self.text.get(range.clone()) else {
            return self.span.clone();
        };
        let mut pieces = wanted.split(['\n', '\'', '"', '\\']);
        let piece = pieces.find(|piece| !piece.is_empty()).unwrap_or(wanted);
        let occurrence = self.text[..range.start].matches(piece).count();

        match written.match_indices(piece).nth(occurrence) {
            Some((start, _)) => self.span.part(start..start + piece.len()),
            None => self.span.clone(),
        }
    }
}
