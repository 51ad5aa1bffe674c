//! One template: its frontmatter, and its items by section, each under its version guard.

use std::path::Path;
use std::sync::Arc;

use stipule_contracts::Source;
use stipule_contracts::skill::ContextSource;

use super::Role;
use super::versions::subject;
use crate::frontmatter::{Document, Flaw};

#[derive(Clone, Debug)]
pub(super) struct Template {
    pub path: String,
    /// What it is about, as its title says: "Spring Boot".
    pub title: String,
    pub kind: String,
    pub priority: u32,
    pub items: Vec<Item>,
    pub source: ContextSource,
    name: String,
    compatible_with: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Profile,
    Apply,
    Avoid,
    Checklist,
    Code,
}

/// A bullet with whatever is indented under it, a paragraph, or a fenced block.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub section: Section,
    pub guard: Option<Arc<str>>,
    pub text: String,
}

impl Template {
    pub(super) fn read(source: &Source, place: &str) -> Result<Self, String> {
        let document = Document::read(source);
        if matches!(document.flaw, Some(Flaw::Unclosed)) {
            return Err("no `---` line closes its frontmatter".to_owned());
        }
        let mut reader = Reader::default();
        document.body.lines().for_each(|line| reader.read(line));
        if reader.fence.is_some() {
            return Err("a code fence in it is never closed".to_owned());
        } else if reader.items.is_empty() {
            return Err(
                "it has nothing under a heading such as `## Patterns to Follow`".to_owned(),
            );
        }
        let stem = Path::new(source.path())
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let (name, kind) = (
            document.text("name").unwrap_or(stem),
            document.text("type").unwrap_or_default().to_lowercase(),
        );
        let usual_priority = ["language", "framework", "domain"]
            .iter()
            .position(|known| *known == kind)
            .map_or(4, |place| place as u32 + 1);
        let words = reader
            .title
            .unwrap_or(&name)
            .split_whitespace()
            .filter(|word| !["Engineering", "Expertise"].contains(word));
        Ok(Self {
            path: source.path().to_owned(),
            title: words.collect::<Vec<_>>().join(" "),
            priority: document
                .text("priority")
                .and_then(|text| text.parse().ok())
                .unwrap_or(usual_priority),
            compatible_with: document.list("compatible_with"),
            source: ContextSource::of("template", place, source.text()),
            items: reader.items,
            name,
            kind,
        })
    }

    pub(super) fn suits(&self, role: Role) -> bool {
        self.compatible_with.is_empty()
            || self
                .compatible_with
                .iter()
                .any(|name| name.parse() == Ok(role))
    }

    /// Whether it is about a language or a framework. One template may be about several, as
    /// `Gin/Fiber` is.
    pub(super) fn is_about(&self, name: &str) -> bool {
        let wanted = subject(name);
        [self.name.as_str(), &self.title]
            .into_iter()
            .chain(
                self.title
                    .split(['/', '+'].as_slice())
                    .filter(|_| !self.title.ends_with('+')),
            )
            .any(|own| subject(own) == wanted)
    }
}

#[derive(Default)]
struct Reader<'a> {
    title: Option<&'a str>,
    section: Option<Section>,
    guard: Option<Arc<str>>,
    /// The run of backticks or tildes that will close the block that is open.
    fence: Option<&'a str>,
    is_in_comment: bool,
    /// Whether an indented line, or more of a paragraph, belongs to the last item.
    goes_on: bool,
    items: Vec<Item>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &'a str) {
        let bare = line.trim();
        let marks = ['`', '~']
            .into_iter()
            .map(|mark| &bare[..bare.len() - bare.trim_start_matches(mark).len()])
            .find(|run| run.len() >= 3);
        let hashes = line.len() - line.trim_start_matches('#').len();
        match (self.fence, marks) {
            (Some(opening), _) => {
                self.fence = self
                    .fence
                    .filter(|_| marks != Some(bare) || !bare.starts_with(opening));
                self.add(line, false);
                self.goes_on = self.fence.is_some();
            }
            _ if self.is_in_comment || bare.starts_with("<!--") => self.comment(bare),
            (None, Some(run)) if !bare[run.len()..].contains('`') => {
                self.fence = marks;
                self.add(line, !line.starts_with(' '));
            }
            _ if hashes > 0 && line[hashes..].starts_with(' ') => {
                self.heading(hashes, line[hashes..].trim())
            }
            _ if bare == "---" => (self.guard, self.goes_on) = (None, false),
            _ if bare.is_empty() => self.goes_on = false,
            _ => self.add(
                line.trim_end(),
                is_bullet(line) || line.starts_with(['>', '*']),
            ),
        }
    }

    fn comment(&mut self, line: &str) {
        let inside = line
            .strip_prefix("<!--")
            .and_then(|rest| rest.split_once("-->"))
            .map(|(inside, _)| inside.trim());
        let condition = inside
            .and_then(|inside| inside.split_once(':'))
            .filter(|(label, _)| label.trim().eq_ignore_ascii_case("version"));
        if let Some((_, condition)) = condition {
            (self.guard, self.goes_on) = (Some(condition.into()), false);
        }
        self.is_in_comment = !line.contains("-->");
    }

    fn heading(&mut self, level: usize, text: &'a str) {
        (self.guard, self.goes_on) = (None, false);
        let names = [
            ("profile", Section::Profile),
            ("to follow", Section::Apply),
            ("to apply", Section::Apply),
            ("to avoid", Section::Avoid),
            ("checklist", Section::Checklist),
            ("code patterns", Section::Code),
        ];
        match level {
            1 => self.title = self.title.or(Some(text)),
            2 => {
                self.section = names
                    .into_iter()
                    .find(|(name, _)| text.to_lowercase().contains(name))
                    .map(|(_, section)| section)
            }
            _ => {}
        }
    }

    fn add(&mut self, line: &str, starts_item: bool) {
        let Some(section) = self.section else { return };
        match self
            .items
            .last_mut()
            .filter(|_| self.goes_on && !starts_item)
        {
            Some(item) => item.text.extend(["\n", line]),
            None => self.items.push(Item {
                section,
                guard: self.guard.clone(),
                text: line.to_owned(),
            }),
        }
        self.goes_on = true;
    }
}

pub(super) fn is_bullet(line: &str) -> bool {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    ["- ", "* ", "+ "].iter().any(|mark| line.starts_with(mark))
        || (after_number.len() < line.len() && after_number.starts_with(". "))
}
