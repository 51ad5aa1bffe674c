//! Indexing the runs that were stored before stores had indexes.
//!
//! A migration hands each such run's first entry to [`index`]. So does a store that finds a run
//! which an older process has admitted since. Nothing else in a store looks inside an entry.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{PinKind, Pins};
use crate::RunId;

const DIGEST_LENGTH: usize = 64;

/// What a store indexes about a run, as [`NewRun`](super::NewRun) would have given it.
#[derive(Debug)]
pub struct RunIndex {
    /// The run that this one is a fork of.
    pub parent: Option<RunId>,
    /// What the run is pinned to. The contents are in the store already.
    pub pins: Pins,
}

/// The first event of a log. These types are frozen copies of the parts that are needed, so that
/// the run's input is skipped and a later change to the events cannot break a migration.
#[derive(Deserialize)]
struct FirstEvent(IgnoredAny, IgnoredAny, FirstFact);

#[derive(Deserialize)]
struct FirstFact {
    admitted: Header,
}

#[derive(Deserialize)]
struct Header {
    parent: Option<RunId>,
    workflow_digest: String,
    skills: Vec<SkillPin>,
    /// Each child workflow's name and digest.
    #[serde(default)]
    workflows: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct SkillPin {
    id: String,
    digest: String,
    briefing: String,
}

/// Reads a run's index from its first entry.
///
/// A damaged entry must neither keep the store from opening, nor cost its run any content that a
/// repair would need. Such a run is pinned to everything in the entry that looks like a digest.
pub fn index(first_entry: &str) -> RunIndex {
    let Some(header) = read_header(first_entry) else {
        return RunIndex {
            parent: None,
            pins: possible_contents(first_entry),
        };
    };

    let mut index = BTreeSet::from([(PinKind::Content, header.workflow_digest)]);
    for (_, digest) in header.workflows {
        index.insert((PinKind::Content, digest));
    }
    for skill in header.skills {
        index.insert((PinKind::Skill, skill.id));
        index.insert((PinKind::Content, skill.digest));
        index.insert((PinKind::Content, skill.briefing));
    }

    RunIndex {
        parent: header.parent,
        pins: Pins::from_index(index),
    }
}

/// An entry is a list of events, and only the first is parsed.
fn read_header(entry: &str) -> Option<Header> {
    let events = entry.strip_prefix('[')?;
    let mut parser = serde_json::Deserializer::from_str(events);
    let FirstEvent(_, _, fact) = FirstEvent::deserialize(&mut parser).ok()?;
    Some(fact.admitted)
}

fn possible_contents(entry: &str) -> Pins {
    let index = entry
        .split(|character: char| !character.is_ascii_hexdigit())
        .filter(|word| word.len() == DIGEST_LENGTH)
        .map(|digest| (PinKind::Content, digest.to_owned()))
        .collect();
    Pins::from_index(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_header_counts_however_deep_the_input_is() {
        let input = format!(r#"{}{{"parent":"x"}}{}"#, "[".repeat(500), "]".repeat(500));
        let entry = format!(
            r#"[[1,"",{{"admitted":{{"input":{input},"parent":"p","workflow_digest":"w",
            "workflows":[["child","c"]],"skills":[{{"id":"s","digest":"d","briefing":"b"}}]}}}}],
            [1,"a","skipped"]]"#
        );

        let found = index(&entry);

        assert_eq!(found.parent, Some(RunId("p".to_owned())));
        assert_eq!(
            found.pins.index().collect::<Vec<_>>(),
            [
                (PinKind::Content, "b"),
                (PinKind::Content, "c"),
                (PinKind::Content, "d"),
                (PinKind::Content, "w"),
                (PinKind::Skill, "s"),
            ]
        );
    }

    #[test]
    fn a_damaged_entry_keeps_whatever_looks_like_a_digest() {
        let digest = "a".repeat(DIGEST_LENGTH);

        let found = index(&format!(r#"[[1,"",{{"admitted":{{"x":"{digest}","#));

        assert_eq!(
            found.pins.index().collect::<Vec<_>>(),
            [(PinKind::Content, digest.as_str())]
        );
    }
}
