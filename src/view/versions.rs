//! Changes between versions, in words.

use stipule::contracts::skill::{Bump, Change};
use stipule::contracts::suggest::listed;
use stipule::{Compared, Diff, Publication};

use super::{BOLD, DIM, GREEN, RED, YELLOW, brief_text, inert, styled};

pub(crate) fn diff(diff: &Diff) -> String {
    let mut parts: Vec<_> = diff.skills.iter().map(compared).collect();
    if parts.is_empty() {
        parts.push("No skill has changed.".to_owned());
    }
    if !diff.broken_workflows.is_empty() {
        parts.push(format!(
            "{} {}",
            styled(RED, "Workflows that would break:"),
            inert(&listed(&diff.broken_workflows))
        ));
    }
    parts.join("\n\n")
}

fn compared(skill: &Compared) -> String {
    let (bump, new) = (
        skill.required_bump,
        skill
            .new
            .as_ref()
            .map_or_else(|| "gone".to_owned(), ToString::to_string),
    );
    let verdict = match bump {
        _ if skill.new.is_none() => String::new(),
        Bump::None if skill.understated => format!(": {}", styled(RED, "its number has gone down")),
        Bump::None => ": no change in content".to_owned(),
        _ if skill.understated => {
            format!(
                ": {}",
                styled(
                    RED,
                    format!(
                        "a {bump} change, which needs {} or higher",
                        bump.apply(&skill.old)
                    )
                )
            )
        }
        _ => format!(
            ": {}",
            styled(GREEN, format!("a {bump} change, which the number allows"))
        ),
    };
    format!(
        "{} {} → {new}{verdict}{}",
        styled(BOLD, &skill.id),
        skill.old,
        changes(&skill.changes)
    )
}

fn changes(changes: &[Change]) -> String {
    let line = |change: &Change| {
        let example = change
            .counterexample
            .as_ref()
            .map(|value| format!(", such as {}", brief_text(&value.to_string())))
            .unwrap_or_default();
        format!(
            "\n  {}  {}{example}",
            styled(
                if change.bump == Bump::Major {
                    YELLOW
                } else {
                    DIM
                },
                change.bump
            ),
            inert(&change.message)
        )
    };
    changes.iter().map(line).collect()
}

pub(crate) fn publication(publication: &Publication) -> String {
    match publication {
        Publication::Refused {
            reason,
            changes: all,
            ..
        } => {
            format!("{}: {reason}{}", styled(RED, "refused"), changes(all))
        }
        Publication::Unchanged(it) => format!(
            "{}@{} is already published, with the same content.",
            it.id, it.version
        ),
        Publication::Published(it) => {
            let standing = match it.is_stable {
                true => "It is the stable version of its line.".to_owned(),
                false => format!(
                    "It is not stable: `--use {0}@{1}` runs it, and `stipule rollout start {0}@{1}` rolls it out.",
                    it.id, it.version
                ),
            };
            format!(
                "Published {}@{}, digest {}. {standing}",
                it.id,
                it.version,
                it.digest.short()
            )
        }
    }
}
