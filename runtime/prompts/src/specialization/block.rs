//! Lays out the specialization block, and trims it to a budget.

use std::collections::HashSet;

use stipule_source::json::shorten;

use super::role::Role;
use super::settings::Budget;
use super::template::{Item, Section, Template, is_bullet};
use super::versions::StackVersions;
use crate::text::{CHARS_PER_TOKEN, one_line};

const ADVISORY: &str = "## SPECIALIZATION GUIDANCE (Advisory)

> This guidance is supplementary. It does NOT override:
> - Mandatory validation gates (tests must pass)
> - Routing and status requirements
> - Pre-commit quality checks (lint, build)
> - Core agent workflow rules

For this session, your identity is enhanced:";

/// Explanations are trimmed from these sections, in this order.
const EXPLAINED_SECTIONS: [Section; 3] = [Section::Avoid, Section::Apply, Section::Checklist];
/// Items are dropped from these sections. Of two that are equally long, the later one loses.
const DROPPABLE_SECTIONS: [Section; 4] = [
    Section::Checklist,
    Section::Apply,
    Section::Avoid,
    Section::Profile,
];
/// Only this many items of a list are searched for an oversized one.
const OVERSIZED_SEARCH_LIMIT: usize = 64;

/// The items that one template gives to one section.
type ItemList = Vec<String>;

/// A block that has not been trimmed yet.
pub(super) struct Block {
    identity: String,
    /// Each section's lists, one for each template, in the order of [`Section::ALL`].
    sections: Vec<Vec<ItemList>>,
    /// The length of the text in characters, which is kept up to date during trimming.
    length: usize,
    trimmed: Vec<&'static str>,
}

/// A block that fits its budget.
pub(super) struct FittedBlock {
    /// The final text.
    pub text: String,
    /// The names of the parts that were trimmed, in order.
    pub trimmed: Vec<&'static str>,
}

impl Block {
    /// Collects the templates' items that apply to the role and the stack's versions.
    pub(super) fn new(
        identity: &str,
        templates: &[Template],
        role: Role,
        versions: &StackVersions,
    ) -> Self {
        let mut sections = Vec::new();
        for section in Section::ALL {
            if section == Section::Code && !role.writes_code() {
                sections.push(Vec::new());
            } else {
                sections.push(collect_section(section, templates, versions));
            }
        }

        let mut block = Self {
            identity: identity.to_owned(),
            sections,
            length: 0,
            trimmed: Vec::new(),
        };
        block.measure();
        block
    }

    /// Trims the block, from the least to the most important part, until it is within the soft
    /// limit. Only to meet the hard limit does it cut into the items that remain.
    pub(super) fn fit(mut self, budget: Budget) -> FittedBlock {
        let target = budget.soft.min(budget.hard).saturating_mul(CHARS_PER_TOKEN);
        let limit = budget.hard.saturating_mul(CHARS_PER_TOKEN);

        self.drop_code(target);
        self.drop_explanations(target);
        self.drop_items(target);
        self.cut_items(limit);

        FittedBlock {
            text: self.text().chars().take(limit).collect(),
            trimmed: self.trimmed,
        }
    }

    fn drop_code(&mut self, target: usize) {
        if self.length > target && self.item_count(Section::Code) > 0 {
            self.lists_mut(Section::Code).clear();
            self.record_trim(record_name(Section::Code));
            self.measure();
        }
    }

    /// Shortens bullets to their bold leads. The last bullets go first, one template at a time, and
    /// no more of them than necessary.
    fn drop_explanations(&mut self, target: usize) {
        let all_lists = self.sections.iter().flatten();
        let longest_list = all_lists.map(Vec::len).max().unwrap_or(0);

        for position in (0..longest_list).rev() {
            for section in EXPLAINED_SECTIONS {
                for template in (0..self.lists(section).len()).rev() {
                    if self.length <= target {
                        return;
                    }
                    self.drop_explanation(section, template, position);
                }
            }
        }
    }

    fn drop_explanation(&mut self, section: Section, template: usize, position: usize) {
        if let Some(item) = self.lists_mut(section)[template].get_mut(position)
            && let Some(end) = end_of_lead(item)
            && end < item.len()
        {
            let explanation = item.split_off(end);
            self.length -= explanation.chars().count();
            self.record_trim("explanations");
        }
    }

    /// Drops items from the longest section, and there from the template with the most. Each
    /// section keeps one item.
    fn drop_items(&mut self, target: usize) {
        while self.length > target {
            let longest_section = DROPPABLE_SECTIONS
                .into_iter()
                .filter(|section| self.item_count(*section) > 1)
                .max_by_key(|section| self.item_count(*section));
            let Some(section) = longest_section else {
                return;
            };
            let lists = self.lists_mut(section).iter_mut();
            let Some(list) = lists.max_by_key(|list| list.len()) else {
                return;
            };

            // One oversized item would otherwise push out all the rest, and then still not fit.
            let oversized = list
                .iter()
                .take(OVERSIZED_SEARCH_LIMIT)
                .position(|item| item.len() > target);
            let item = list.remove(oversized.unwrap_or(list.len() - 1));

            self.length -= line_length(&item);
            self.record_trim(record_name(section));
        }
    }

    /// Drops the profile, and cuts the three items that are left to equal shares of the room.
    fn cut_items(&mut self, limit: usize) {
        if self.length <= limit {
            return;
        }
        self.lists_mut(Section::Profile).clear();
        self.measure();

        let items = self.sections.iter().flatten().flatten();
        let items_length: usize = items.map(|item| line_length(item)).sum();
        let excess = self.length.saturating_sub(limit);
        let room = items_length.saturating_sub(excess);
        // Each item also needs a line break and an ellipsis.
        let max_item_length = (room / EXPLAINED_SECTIONS.len()).saturating_sub(2);

        for item in self.sections.iter_mut().flatten().flatten() {
            *item = shorten(item, max_item_length);
        }
        self.record_trim("cut");
    }

    fn lists(&self, section: Section) -> &[ItemList] {
        &self.sections[section as usize]
    }

    fn lists_mut(&mut self, section: Section) -> &mut Vec<ItemList> {
        &mut self.sections[section as usize]
    }

    fn item_count(&self, section: Section) -> usize {
        self.lists(section).iter().map(Vec::len).sum()
    }

    fn record_trim(&mut self, name: &'static str) {
        if !self.trimmed.contains(&name) {
            self.trimmed.push(name);
        }
    }

    fn measure(&mut self) {
        self.length = self.text().chars().count();
    }

    fn text(&self) -> String {
        let mut text = format!("{ADVISORY}\n\n**{}**", self.identity);
        for section in Section::ALL {
            if self.item_count(section) == 0 {
                continue;
            }
            text += "\n\n";
            text += heading(section);
            for item in self.lists(section).iter().flatten() {
                text += "\n";
                text += item;
            }
        }
        text
    }
}

/// Returns each template's items for a section, without those that an earlier one has given.
fn collect_section(
    section: Section,
    templates: &[Template],
    versions: &StackVersions,
) -> Vec<ItemList> {
    let mut seen = HashSet::new();
    let mut lists = Vec::new();

    for template in templates {
        let mut list = Vec::new();
        for item in &template.items {
            if item.section != section || !item.applies_to(versions) {
                continue;
            }
            let text = item_text(item);
            if seen.insert(text.clone()) {
                list.push(text);
            }
        }
        lists.push(list);
    }
    lists
}

/// Returns an item's text. A paragraph of the profile becomes a bullet.
fn item_text(item: &Item) -> String {
    if item.section == Section::Profile && !is_bullet(&item.text) {
        format!("- {}", one_line(&item.text))
    } else {
        item.text.clone()
    }
}

fn heading(section: Section) -> &'static str {
    match section {
        Section::Profile => "Your expertise includes:",
        Section::Apply => "### Patterns to Apply",
        Section::Avoid => "### Patterns to Avoid",
        Section::Checklist => "### Verification Checklist",
        Section::Code => "### Code Patterns",
    }
}

/// Returns a section's name in the record of what was trimmed.
fn record_name(section: Section) -> &'static str {
    match section {
        Section::Profile => "expertise",
        Section::Apply => "patterns_to_apply",
        Section::Avoid => "patterns_to_avoid",
        Section::Checklist => "checklist",
        Section::Code => "code_patterns",
    }
}

/// Counts an item's characters, with its line break.
fn line_length(item: &str) -> usize {
    item.chars().count() + 1
}

/// Returns where a bullet's bold lead ends, as in `- **Lead**: explanation`. No letter may come
/// before the lead.
fn end_of_lead(item: &str) -> Option<usize> {
    const BOLD: &str = "**";

    let (before, rest) = item.lines().next()?.split_once(BOLD)?;
    if !is_bullet(item) || before.contains(char::is_alphabetic) {
        return None;
    }
    let (lead, _) = rest.split_once(BOLD)?;
    Some(before.len() + BOLD.len() + lead.len() + BOLD.len())
}
