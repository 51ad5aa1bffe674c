//! Chooses the items of a template that suit the versions of a stack.
//!
//! Authors guard the bullet that introduces a feature, and then often name the feature again
//! without a guard, as in a checklist. Such a mention is left out together with the feature.

use std::collections::{HashMap, HashSet};

use super::features::{self, Name};
use super::template::{Item, Section, Template};
use super::versions::{StackVersions, Verdict, canonical_name};

/// An item with the verdict on its guard or its version note, if it has either.
struct JudgedItem<'a> {
    item: &'a Item,
    verdict: Option<Verdict>,
}

/// Returns the items that the versions allow, in order.
pub(super) fn applicable_items(template: &Template, versions: &StackVersions) -> Vec<Item> {
    let mut judged = Vec::new();
    for item in &template.items {
        let verdict = judge(item, template, versions);
        judged.push(JudgedItem { item, verdict });
    }
    let missing = missing_features(&judged, template, versions);

    let mut items = Vec::new();
    for JudgedItem { item, verdict } in judged {
        match verdict {
            Some(Verdict::Holds) => items.push(item.clone()),
            Some(_) => {}
            None => items.extend(without_mentions(item, &missing)),
        }
    }
    items
}

/// Evaluates an item's guard. Without one, a note such as "(8.1+)" on the item or its heading
/// decides, but only if that version is known.
fn judge(item: &Item, template: &Template, versions: &StackVersions) -> Option<Verdict> {
    if let Some(guard) = &item.guard {
        return Some(versions.judge(guard));
    }

    for note in item_notes(&item.text) {
        if let Some(verdict) = judge_note(note, template, versions) {
            return Some(verdict);
        }
    }

    // A heading that holds vouches for none of the features that its items mention.
    for note in heading_notes(&item.topic) {
        if judge_note(&note, template, versions) == Some(Verdict::TooOld) {
            return Some(Verdict::TooOld);
        }
    }
    None
}

/// Returns the text in any parentheses that end an item's lead, follow it, or end the item.
fn item_notes(text: &str) -> Vec<&str> {
    let mut notes = Vec::new();
    if let Some((lead, explanation)) = features::split_lead(text) {
        notes.extend(closing_note(lead));
        if let Some(rest) = explanation.strip_prefix(" (")
            && let Some((note, _)) = rest.split_once(')')
        {
            notes.push(note);
        }
    }
    notes.extend(closing_note(text));
    notes
}

/// Returns what may be a version in a heading such as "Runes (Svelte 5+)" or "Swift 6 Concurrency".
fn heading_notes(heading: &str) -> Vec<String> {
    let first_words: Vec<_> = heading.split_whitespace().take(2).collect();

    let mut notes = vec![first_words.join(" ")];
    notes.extend(closing_note(heading).map(str::to_owned));
    notes
}

fn closing_note(text: &str) -> Option<&str> {
    let (_, note) = text.strip_suffix(')')?.rsplit_once(" (")?;
    Some(note)
}

/// Evaluates a note such as `Java 16+`, `Svelte 5` or `8.1+` as a lowest version. A note without a
/// name is about the template's own subject.
fn judge_note(note: &str, template: &Template, versions: &StackVersions) -> Option<Verdict> {
    let (name, version) = match note.rsplit_once(' ') {
        Some((name, version)) => (name, version.trim_end_matches('+')),
        None => (template.name.as_str(), note.strip_suffix('+')?),
    };
    match versions.judge(&format!("{name} >= {version}")) {
        Verdict::Unknown => None,
        verdict => Some(verdict),
    }
}

/// Returns the names of the features that the template introduces only for later versions.
///
/// What it advises for earlier versions is not among them, since that usually still works.
fn missing_features(
    judged: &[JudgedItem<'_>],
    template: &Template,
    versions: &StackVersions,
) -> HashSet<Name> {
    let mut missing = HashSet::new();
    let mut present = HashSet::new();
    let mut is_topic_missing = HashMap::new();

    for JudgedItem { item, verdict } in judged {
        if !matches!(item.section, Section::Apply | Section::Code) {
            continue;
        }
        match verdict {
            Some(Verdict::TooOld) => missing.extend(features::introduced_by(item)),
            Some(Verdict::Holds) => present.extend(features::introduced_by(item)),
            _ => {}
        }
        if item.section == Section::Apply {
            let is_missing = is_topic_missing.entry(&item.topic).or_insert(true);
            *is_missing &= *verdict == Some(Verdict::TooOld);
        }
    }
    for (topic, is_missing) in is_topic_missing {
        if is_missing {
            missing.extend(features::in_label(topic));
        }
    }

    // The technology itself is there, however old it is.
    let is_technology = |name: &Name| {
        let name = canonical_name(&name.concat());
        let mut title_words = template.title.split_whitespace();
        title_words.any(|word| canonical_name(word) == name)
            || template.is_about(&name)
            || versions.get(&name).is_some()
    };
    missing.retain(|name| !present.contains(name) && !is_technology(name));
    missing
}

/// Returns an item, unless it mentions one of the features. A profile only loses those sentences.
fn without_mentions(item: &Item, missing: &HashSet<Name>) -> Option<Item> {
    if !features::mentions(&item.text, missing) {
        return Some(item.clone());
    }
    if item.section != Section::Profile {
        return None;
    }

    let text: String = item
        .text
        .split_inclusive(". ")
        .filter(|sentence| !features::mentions(sentence, missing))
        .collect();
    if text.is_empty() {
        return None;
    }
    Some(Item {
        text: text.trim_end().to_owned(),
        ..item.clone()
    })
}
