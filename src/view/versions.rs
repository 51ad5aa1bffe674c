//! Renders the changes between versions of skills, and the result of publishing one.

use stipule_contracts::skill::{Bump, Change};
use stipule_engine::store::Release;
use stipule_service::Publication;
use stipule_source::suggest::listed;
use stipule_workspace::{ComparedSkill, Diff};

use super::style::{BOLD, DIM, GREEN, RED, YELLOW, styled};
use super::text::{brief_text, escape_controls};

/// Renders `stipule skills diff`.
pub(crate) fn diff(diff: &Diff) -> String {
    let mut parts: Vec<_> = diff.skills.iter().map(skill_diff).collect();
    if parts.is_empty() {
        parts.push("No skill has changed.".to_owned());
    }

    if !diff.broken_workflows.is_empty() {
        let label = styled(RED, "Workflows that would break:");
        let workflows = escape_controls(&listed(&diff.broken_workflows));
        parts.push(format!("{label} {workflows}"));
    }
    parts.join("\n\n")
}

fn skill_diff(skill: &ComparedSkill) -> String {
    let new = match &skill.new {
        Some(version) => format!("{version}: {}", bump_verdict(skill)),
        None => "gone".to_owned(),
    };
    let id = styled(BOLD, &skill.id);
    format!("{id} {} → {new}{}", skill.old, change_lines(&skill.changes))
}

/// Says whether the new version number is high enough for the changes.
fn bump_verdict(skill: &ComparedSkill) -> String {
    match skill.required_bump {
        Bump::None if skill.understated => styled(RED, "its version number has decreased"),
        Bump::None => "no change in content".to_owned(),
        bump if skill.understated => {
            let minimum = bump.apply(&skill.old);
            let text = format!("a {bump} change, which needs {minimum} or higher");
            styled(RED, text)
        }
        bump => styled(
            GREEN,
            format!("a {bump} change, which the version number allows"),
        ),
    }
}

/// Renders each change on a new, indented line.
fn change_lines(changes: &[Change]) -> String {
    let mut text = String::new();
    for change in changes {
        let style = match change.bump {
            Bump::Major => YELLOW,
            _ => DIM,
        };
        let bump = styled(style, change.bump);
        text += &format!("\n  {bump}  {}", escape_controls(&change.message));

        if let Some(value) = &change.counterexample {
            text += &format!(", such as {}", brief_text(&value.to_string()));
        }
    }
    text
}

/// Renders `stipule skills publish`.
pub(crate) fn publication(publication: &Publication) -> String {
    match publication {
        Publication::Refused {
            reason, changes, ..
        } => {
            let label = styled(RED, "refused");
            format!("{label}: {reason}{}", change_lines(changes))
        }
        Publication::Unchanged(release) => format!(
            "{}@{} is already published, with the same content.",
            release.id, release.version
        ),
        Publication::Published(release) => new_release(release),
    }
}

fn new_release(release: &Release) -> String {
    let name = format!("{}@{}", release.id, release.version);
    let stability = if release.is_stable {
        "It is the stable version of its release line.".to_owned()
    } else {
        format!(
            "It is not the stable version yet. Run it with `--use {name}`, or roll it out with \
             `stipule rollout start {name}`."
        )
    };
    let digest = release.digest.short();
    format!("Published {name}, digest {digest}. {stability}")
}
