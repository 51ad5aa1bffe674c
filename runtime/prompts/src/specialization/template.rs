//! Parses a template: its frontmatter, and its items, each with a section and a version guard.

use std::path::Path;
use std::sync::Arc;

use stipule_contracts::skill::ContextSource;
use stipule_source::Source;

use super::role::Role;
use super::versions::canonical_name;
use crate::frontmatter::Document;

/// These words of a template's heading do not say what it is about.
const FILLER_WORDS: [&str; 2] = ["Engineering", "Expertise"];
/// A second-level heading that contains one of these phrases starts that section.
const SECTION_PHRASES: [(&str, Section); 6] = [
    ("profile", Section::Profile),
    ("to follow", Section::Apply),
    ("to apply", Section::Apply),
    ("to avoid", Section::Avoid),
    ("checklist", Section::Checklist),
    ("code patterns", Section::Code),
];
const MIN_FENCE_LENGTH: usize = 3;

/// A Markdown file of guidance about one language, framework or domain.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// The template's path within its library.
    pub path: String,
    /// What the template is about, as its heading says, such as "Spring Boot".
    pub title: String,
    /// The template's `type`.
    pub kind: TemplateKind,
    /// Templates with a lower number come first in the block.
    pub priority: u32,
    /// The guidance, in order.
    pub items: Vec<Item>,
    /// The entry that records this file among the sources of a decision.
    pub source: ContextSource,
    /// The template's `name`, or else its file's name.
    pub name: String,
    /// The names of the roles that the template suits. If there are none, it suits all.
    compatible_with: Vec<String>,
}

/// What sort of subject a template has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TemplateKind {
    /// The subject is a programming language.
    Language,
    /// The subject is a framework.
    Framework,
    /// The subject is a kind of work, such as code review.
    Domain,
    /// The template has another `type`, or none.
    Other,
}

/// A part of a template, and of the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Section {
    /// The items say what the specialist knows.
    Profile,
    /// The items are patterns to follow.
    Apply,
    /// The items are patterns to avoid.
    Avoid,
    /// The items are things to verify.
    Checklist,
    /// The items are examples of code.
    Code,
}

/// A bullet with whatever is indented under it, a paragraph, or a fenced block.
#[derive(Clone, Debug)]
pub(super) struct Item {
    /// The section that the item is in.
    pub section: Section,
    /// The item's Markdown.
    pub text: String,
    /// The condition of the `<!-- version: … -->` comment above the item.
    pub guard: Option<Arc<str>>,
    /// The subheading that the item is under, which may be empty.
    pub topic: Arc<str>,
}

impl Template {
    /// Parses a template. `origin` is recorded as its source, and the error says what is wrong.
    pub(super) fn parse(source: &Source, origin: &str) -> Result<Self, String> {
        let document = Document::parse(source);
        if document.is_unclosed() {
            return Err("the frontmatter has no closing `---` line".to_owned());
        }

        let mut parser = BodyParser::default();
        for line in document.body.lines() {
            parser.parse_line(line);
        }
        if parser.open_fence.is_some() {
            return Err("a code fence in it is never closed".to_owned());
        }
        if parser.items.is_empty() {
            let reason = "it has nothing under a heading such as `## Patterns to Follow`";
            return Err(reason.to_owned());
        }

        let name = document.text("name").unwrap_or_else(|| file_stem(source));
        let kind = TemplateKind::from_name(&document.text("type").unwrap_or_default());
        let priority = document.text("priority").and_then(|text| text.parse().ok());
        Ok(Self {
            path: source.path().to_owned(),
            title: without_filler_words(parser.title.unwrap_or(&name)),
            kind,
            priority: priority.unwrap_or(kind.default_priority()),
            items: parser.items,
            source: ContextSource::of("template", origin, source.text()),
            name,
            compatible_with: document.list("compatible_with"),
        })
    }

    /// Returns whether the template's `compatible_with` allows a role.
    pub(super) fn suits(&self, role: Role) -> bool {
        let names = &self.compatible_with;
        names.is_empty() || names.iter().any(|name| name.parse() == Ok(role))
    }

    /// Returns whether the template's `type` is `language` or `framework`.
    pub(super) fn is_language_or_framework(&self) -> bool {
        matches!(self.kind, TemplateKind::Language | TemplateKind::Framework)
    }

    /// Returns whether the template is about a language or a framework. One template may be about
    /// several, as `Gin/Fiber` is.
    pub(super) fn is_about(&self, technology: &str) -> bool {
        let mut subjects = vec![self.name.as_str(), self.title.as_str()];
        // The signs in `C++` separate nothing.
        if !self.title.ends_with('+') {
            subjects.extend(self.title.split(['/', '+']));
        }

        let wanted = canonical_name(technology);
        subjects
            .iter()
            .any(|subject| canonical_name(subject) == wanted)
    }
}

impl TemplateKind {
    fn from_name(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "language" => Self::Language,
            "framework" => Self::Framework,
            "domain" => Self::Domain,
            _ => Self::Other,
        }
    }

    fn default_priority(self) -> u32 {
        match self {
            Self::Language => 1,
            Self::Framework => 2,
            Self::Domain => 3,
            Self::Other => 4,
        }
    }
}

impl Section {
    /// Lists the sections in the order of the block, which is also the order of the variants.
    pub(super) const ALL: [Self; 5] = [
        Self::Profile,
        Self::Apply,
        Self::Avoid,
        Self::Checklist,
        Self::Code,
    ];

    fn from_heading(heading: &str) -> Option<Self> {
        let heading = heading.to_lowercase();
        SECTION_PHRASES
            .into_iter()
            .find(|(phrase, _)| heading.contains(phrase))
            .map(|(_, section)| section)
    }
}

/// Splits a template's body into items, one line at a time.
#[derive(Default)]
struct BodyParser<'a> {
    /// The first top-level heading.
    title: Option<&'a str>,
    /// The current section. Lines outside any section are dropped.
    section: Option<Section>,
    /// The current version guard, which lasts until the next guard, heading or rule.
    guard: Option<Arc<str>>,
    /// The current subheading.
    topic: Arc<str>,
    /// The run of backticks or tildes that opened the current code block.
    open_fence: Option<&'a str>,
    is_in_comment: bool,
    /// Whether the next line may still belong to the last item.
    is_item_open: bool,
    items: Vec<Item>,
}

impl<'a> BodyParser<'a> {
    fn parse_line(&mut self, line: &'a str) {
        let trimmed = line.trim();

        if let Some(fence) = self.open_fence {
            self.parse_code_line(line, fence);
        } else if self.is_in_comment || trimmed.starts_with("<!--") {
            self.parse_comment_line(trimmed);
        } else if let Some(fence) = opening_fence(trimmed) {
            self.open_fence = Some(fence);
            // An indented code block belongs to the bullet above it.
            if !line.starts_with(' ') {
                self.is_item_open = false;
            }
            self.add_line(line);
        } else if let Some((level, text)) = split_heading(line) {
            self.parse_heading(level, text);
        } else if trimmed == "---" {
            self.set_guard(None);
        } else if trimmed.is_empty() {
            self.is_item_open = false;
        } else {
            if is_bullet(line) || line.starts_with(['>', '*']) {
                self.is_item_open = false;
            }
            self.add_line(line.trim_end());
        }
    }

    fn parse_code_line(&mut self, line: &str, fence: &str) {
        self.add_line(line);

        let trimmed = line.trim();
        let closes_block = leading_fence(trimmed) == Some(trimmed) && trimmed.starts_with(fence);
        if closes_block {
            self.open_fence = None;
        }
        self.is_item_open = !closes_block;
    }

    fn parse_comment_line(&mut self, line: &str) {
        if let Some(condition) = version_condition(line) {
            self.set_guard(Some(condition.into()));
        }
        self.is_in_comment = !line.contains("-->");
    }

    fn parse_heading(&mut self, level: usize, text: &'a str) {
        self.set_guard(None);
        match level {
            1 if self.title.is_none() => self.title = Some(text),
            2 => {
                self.section = Section::from_heading(text);
                self.topic = Arc::default();
            }
            _ => self.topic = text.into(),
        }
    }

    fn set_guard(&mut self, guard: Option<Arc<str>>) {
        self.guard = guard;
        self.is_item_open = false;
    }

    /// Adds a line to the open item, or else starts a new item with it.
    fn add_line(&mut self, line: &str) {
        let Some(section) = self.section else { return };

        if self.is_item_open
            && let Some(item) = self.items.last_mut()
        {
            item.text += "\n";
            item.text += line;
        } else {
            self.items.push(Item {
                section,
                text: line.to_owned(),
                guard: self.guard.clone(),
                topic: self.topic.clone(),
            });
        }
        self.is_item_open = true;
    }
}

/// Returns the run of three or more backticks or tildes that a trimmed line starts with.
fn leading_fence(line: &str) -> Option<&str> {
    for mark in ['`', '~'] {
        let length = line.len() - line.trim_start_matches(mark).len();
        if length >= MIN_FENCE_LENGTH {
            return Some(&line[..length]);
        }
    }
    None
}

/// Returns the fence of a line that opens a code block. With more backticks, it is inline code.
fn opening_fence(line: &str) -> Option<&str> {
    leading_fence(line).filter(|fence| !line[fence.len()..].contains('`'))
}

/// Returns the level and the text of a heading.
fn split_heading(line: &str) -> Option<(usize, &str)> {
    let rest = line.trim_start_matches('#');
    let level = line.len() - rest.len();
    if level == 0 || !rest.starts_with(' ') {
        return None;
    }
    Some((level, rest.trim()))
}

/// Returns the condition of a line such as `<!-- version: python >= 3.10 -->`.
fn version_condition(line: &str) -> Option<&str> {
    let (comment, _) = line.strip_prefix("<!--")?.split_once("-->")?;
    let (label, condition) = comment.trim().split_once(':')?;
    let is_version = label.trim().eq_ignore_ascii_case("version");
    is_version.then_some(condition)
}

/// Returns whether a line starts an item of a list, with a mark or a number.
pub(super) fn is_bullet(line: &str) -> bool {
    let has_mark = ["- ", "* ", "+ "].iter().any(|mark| line.starts_with(mark));

    let after_digits = line.trim_start_matches(|character: char| character.is_ascii_digit());
    let has_number = after_digits.len() < line.len() && after_digits.starts_with(". ");
    has_mark || has_number
}

fn file_stem(source: &Source) -> String {
    let stem = Path::new(source.path()).file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

fn without_filler_words(heading: &str) -> String {
    let words: Vec<_> = heading
        .split_whitespace()
        .filter(|word| !FILLER_WORDS.contains(word))
        .collect();
    words.join(" ")
}
