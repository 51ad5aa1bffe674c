//! The block itself, and trimming it to a budget.

use std::collections::HashSet;

use stipule_contracts::json::shorten;

use super::template::{Section, is_bullet};
use super::versions::Versions;
use super::{Budget, Role, Template};

const ADVISORY: &str = "## SPECIALIZATION GUIDANCE (Advisory)

> This guidance is supplementary. It does NOT override:
> - Mandatory validation gates (tests must pass)
> - Routing and status requirements
> - Pre-commit quality checks (lint, build)
> - Core agent workflow rules

For this session, your identity is enhanced:";

/// Each section's heading, and its name in the record.
const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Profile, "Your expertise includes:", "expertise"),
    (Section::Apply, "### Patterns to Apply", "patterns_to_apply"),
    (Section::Avoid, "### Patterns to Avoid", "patterns_to_avoid"),
    (
        Section::Checklist,
        "### Verification Checklist",
        "checklist",
    ),
    (Section::Code, "### Code Patterns", "code_patterns"),
];

pub(super) struct Block {
    identity: String,
    /// By section, and in each by template.
    lists: [Vec<Vec<String>>; 5],
    /// In characters.
    length: usize,
    trimmed: Vec<&'static str>,
}

impl Block {
    pub(super) fn new(
        identity: &str,
        templates: &[Template],
        role: Role,
        versions: &Versions,
    ) -> Self {
        let mut seen = HashSet::new();
        let lists = SECTIONS.map(|(section, ..)| {
            let own = |template: &Template| -> Vec<_> {
                let wanted = template.items.iter().filter(|item| {
                    item.section == section && (section != Section::Code || role.writes_code())
                });
                let holding = wanted.filter(|item| {
                    item.guard
                        .as_ref()
                        .is_none_or(|guard| versions.satisfy(guard))
                });
                let texts = holding.map(|item| {
                    if is_bullet(&item.text) || section != Section::Profile {
                        item.text.clone()
                    } else {
                        format!("- {}", crate::one_line(&item.text))
                    }
                });
                texts
                    .filter(|text| seen.insert((section, text.clone())))
                    .collect()
            };
            templates.iter().map(own).collect()
        });
        Self {
            identity: identity.to_owned(),
            lists,
            length: 0,
            trimmed: Vec::new(),
        }
    }

    /// The text, and the names of what was trimmed from it.
    pub(super) fn fitted(mut self, Budget { soft, hard }: Budget) -> (String, Vec<&'static str>) {
        let (aim, limit) = (soft.min(hard).saturating_mul(4), hard.saturating_mul(4));
        self.measure();
        if self.length > aim && self.count(Section::Code as usize) > 0 {
            self.lists[Section::Code as usize].clear();
            self.note("code_patterns");
            self.measure();
        }
        self.shorten_to_leads(aim);
        self.drop_items(aim);
        if self.length > limit {
            self.lists[Section::Profile as usize].clear();
            self.measure();
            let spare = self
                .lists
                .iter()
                .flatten()
                .flatten()
                .map(|text| size(text))
                .sum::<usize>()
                .saturating_sub(self.length.saturating_sub(limit));
            self.lists
                .iter_mut()
                .flatten()
                .flatten()
                .for_each(|text| *text = shorten(text, (spare / 3).saturating_sub(2)));
            self.note("cut");
        }
        (self.text().chars().take(limit).collect(), self.trimmed)
    }

    /// Last bullets go first, a template at a time, and no more of them than need be.
    fn shorten_to_leads(&mut self, aim: usize) {
        let longest = self.lists.iter().flatten().map(Vec::len).max().unwrap_or(0);
        for (place, section) in (0..longest).rev().flat_map(|place| {
            [Section::Avoid, Section::Apply, Section::Checklist].map(|it| (place, it))
        }) {
            for template in (0..self.lists[section as usize].len()).rev() {
                let Some(text) = self.lists[section as usize][template]
                    .get_mut(place)
                    .filter(|_| self.length > aim)
                else {
                    continue;
                };
                if let Some(end) = lead_end(text).filter(|&end| end < text.len()) {
                    self.length -= text[end..].chars().count();
                    text.truncate(end);
                    self.note("explanations");
                }
            }
        }
    }

    /// From the longest list, and there from the template with the most. Each list keeps one.
    fn drop_items(&mut self, aim: usize) {
        while self.length > aim {
            let Some(section) = [3, 1, 2, 0]
                .into_iter()
                .filter(|&it| self.count(it) > 1)
                .max_by_key(|&it| self.count(it))
            else {
                return;
            };
            let Some(list) = self.lists[section].iter_mut().max_by_key(|list| list.len()) else {
                return;
            };
            // One outsized item would otherwise push out all the rest, and then still not fit.
            let outsized = list.iter().take(64).position(|text| text.len() > aim);
            self.length -= size(&list.remove(outsized.unwrap_or(list.len() - 1)));
            self.note(SECTIONS[section].2);
        }
    }

    fn count(&self, section: usize) -> usize {
        self.lists[section].iter().map(Vec::len).sum()
    }

    fn note(&mut self, what: &'static str) {
        self.trimmed
            .extend((!self.trimmed.contains(&what)).then_some(what));
    }

    fn measure(&mut self) {
        self.length = self.text().chars().count();
    }

    fn text(&self) -> String {
        let mut text = format!("{ADVISORY}\n\n**{}**", self.identity);
        for ((_, heading, _), lists) in SECTIONS
            .iter()
            .zip(&self.lists)
            .filter(|(_, lists)| lists.iter().any(|list| !list.is_empty()))
        {
            text.extend(["\n\n", heading]);
            lists
                .iter()
                .flatten()
                .for_each(|item| text.extend(["\n", item]));
        }
        text
    }
}

/// With its line break.
fn size(item: &str) -> usize {
    item.chars().count() + 1
}

/// Where a bullet's bold lead ends, if only marks stand before that.
fn lead_end(text: &str) -> Option<usize> {
    let (before, rest) = text.lines().next()?.split_once("**")?;
    let is_lead = is_bullet(text) && !before.contains(char::is_alphabetic);
    rest.find("**")
        .filter(|_| is_lead)
        .map(|length| before.len() + length + 4)
}
