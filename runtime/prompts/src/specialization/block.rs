//! Lays out the specialization block, and trims it to a budget.

use std::collections::{HashMap, HashSet};

use stipule_source::json::shorten;

use super::guards::applicable_items;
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

/// A list gives way to the checklist only down to this many items.
const SHORT_LIST: usize = 3;
/// Each step drops items from these sections, down to this many in each. Of two sections that are
/// equally long, the later one loses.
const TRIM_STEPS: [(&[Section], usize); 6] = [
    (&[Section::Code], 0),
    (&[Section::Apply, Section::Avoid], SHORT_LIST),
    (&[Section::Profile], SHORT_LIST),
    (&[Section::Checklist], SHORT_LIST),
    (&[Section::Apply, Section::Avoid, Section::Profile], 1),
    (&[Section::Checklist], 1),
];
/// These sections keep an item under any budget.
const KEPT_SECTIONS: [Section; 3] = [Section::Apply, Section::Avoid, Section::Checklist];

/// The items that one template gives to one section. The last is the first to be dropped.
type ItemList = Vec<Entry>;

/// An item of the block.
struct Entry {
    text: String,
    /// The item's place in its template, which is also its place in the text.
    position: usize,
    /// How many items come before it under the same subheading.
    rank: usize,
}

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
        let items: Vec<_> = templates
            .iter()
            .map(|template| applicable_items(template, versions))
            .collect();

        let mut sections = Vec::new();
        for section in Section::ALL {
            if section == Section::Code && !role.writes_code() {
                sections.push(Vec::new());
            } else {
                sections.push(collect_section(section, &items));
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

        self.drop_oversized_items(target);
        for (sections, min_items) in TRIM_STEPS {
            self.drop_items(sections, min_items, target);
        }
        self.cut_items(limit);

        FittedBlock {
            text: self.text().chars().take(limit).collect(),
            trimmed: self.trimmed,
        }
    }

    /// Drops each item that could never fit, and would otherwise push out all the rest.
    fn drop_oversized_items(&mut self, target: usize) {
        let fits = |entry: &Entry| line_length(&entry.text) <= target;

        for section in Section::ALL {
            let entries = self.lists(section).iter().flatten();
            let fitting = entries.filter(|entry| fits(entry)).count();
            if fitting == 0 || fitting == self.item_count(section) {
                continue;
            }
            for list in self.lists_mut(section) {
                list.retain(fits);
            }
            self.record_trim(record_name(section));
        }
        self.measure();
    }

    /// Drops whole items from the longest of the sections, and there from the template with the
    /// most, until the block fits or each section has only `min_items`.
    fn drop_items(&mut self, sections: &[Section], min_items: usize, target: usize) {
        while self.length > target {
            let longest_section = sections
                .iter()
                .filter(|section| self.item_count(**section) > min_items)
                .max_by_key(|section| self.item_count(**section));
            let Some(&section) = longest_section else {
                return;
            };
            let lists = self.lists_mut(section).iter_mut();
            let Some(entry) = lists.max_by_key(|list| list.len()).and_then(Vec::pop) else {
                return;
            };

            self.length -= line_length(&entry.text);
            self.record_trim(record_name(section));
            // The heading goes with the last item.
            if self.item_count(section) == 0 {
                self.measure();
            }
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
        let items_length: usize = items.map(|item| line_length(&item.text)).sum();
        let excess = self.length.saturating_sub(limit);
        let room = items_length.saturating_sub(excess);
        // Each item also needs a line break and an ellipsis.
        let max_item_length = (room / KEPT_SECTIONS.len()).saturating_sub(2);

        for item in self.sections.iter_mut().flatten().flatten() {
            item.text = shorten(&item.text, max_item_length);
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
            for list in self.lists(section) {
                let mut entries: Vec<_> = list.iter().collect();
                entries.sort_by_key(|entry| entry.position);
                for entry in entries {
                    text += "\n";
                    text += &entry.text;
                }
            }
        }
        text
    }
}

/// Returns each template's items for a section, without those that an earlier one has given.
///
/// The first items under each subheading are kept longest, so that a short list still covers many
/// topics.
fn collect_section(section: Section, items_by_template: &[Vec<Item>]) -> Vec<ItemList> {
    let mut seen = HashSet::new();
    let mut lists = Vec::new();

    for items in items_by_template {
        let mut list = ItemList::new();
        let mut counts_by_topic = HashMap::new();

        for item in items.iter().filter(|item| item.section == section) {
            let text = item_text(item);
            if !seen.insert(text.clone()) {
                continue;
            }
            let count = counts_by_topic.entry(&item.topic).or_insert(0);
            list.push(Entry {
                text,
                position: list.len(),
                rank: *count,
            });
            *count += 1;
        }

        list.sort_by_key(|entry| entry.rank);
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
