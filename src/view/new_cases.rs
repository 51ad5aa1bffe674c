//! Renders the results of `stipule eval add`.

use indexmap::IndexMap;
use stipule_service::{AddedCase, AddedCases, CaseBasis, LeftOutDecision};

use super::layout::{paragraphs, table};
use super::style::{DIM, styled};
use super::text::{brief_text, escape_controls};
use super::units::counted;

const MAX_LISTED_CASES: usize = 20;
const MAX_LISTED_PER_REASON: usize = 3;

/// Says which case was added, and what the user should still do with it.
pub(crate) fn one(added: &AddedCase) -> String {
    let advice = match added.basis {
        CaseBasis::Correction => "The case expects the corrected fields.",
        CaseBasis::GoodScore | CaseBasis::Unscored => {
            "The case expects the recorded output. Correct it, or keep only the fields that matter."
        }
        CaseBasis::Failure => {
            "The decision failed, so the case expects only a valid answer. Add an `expect`."
        }
        CaseBasis::BadScore => {
            "The answer has a bad score and no correction, so the case expects only a valid \
             answer. Add an `expect`."
        }
        CaseBasis::BadElsewhere => {
            "The same answer to the same input has a bad score, a correction or a rejection in \
             another decision, so the case expects only a valid answer. Add an `expect`."
        }
        CaseBasis::Rejected => {
            "A reviewer has rejected the answer, so the case expects only a valid answer. Add an \
             `expect`."
        }
        CaseBasis::Unreviewed => {
            "No reviewer has approved the answer yet, so the case expects only a valid answer. \
             Add an `expect`."
        }
    };
    escape_controls(&format!(
        "Added the case {} to `{}`.\n{advice}\nThe case contains the run's real data, so review \
         it before you commit it.",
        added.case["name"], added.path
    ))
}

/// Lists the new cases of each file, and then the decisions that were left out, by reason.
pub(crate) fn many(result: &AddedCases) -> String {
    if result.added.is_empty() && result.left_out.is_empty() {
        return "No decision of a skill matches, so no case was added.".to_owned();
    }

    let mut by_file: IndexMap<&str, Vec<&AddedCase>> = IndexMap::new();
    for added in &result.added {
        by_file.entry(&added.path).or_default().push(added);
    }

    let verb = if result.dry_run { "Would add" } else { "Added" };
    let mut parts = Vec::new();
    for (path, cases) in by_file {
        let count = counted(cases.len(), "case");
        let path = escape_controls(path);
        parts.push(format!("{verb} {count} to `{path}`:\n{}", list(&cases)));
    }
    if result.added.is_empty() {
        parts.push(format!("{verb} no case."));
    }

    parts.push(left_out(&result.left_out));
    if !result.added.is_empty() && !result.dry_run {
        parts.push("The cases contain real data, so review them before you commit them.".into());
    }
    paragraphs(parts)
}

fn list(cases: &[&AddedCase]) -> String {
    let mut rows = Vec::new();
    for added in cases.iter().take(MAX_LISTED_CASES) {
        let name = brief_text(added.case["name"].as_str().unwrap_or_default());
        let expectation = match added.basis {
            CaseBasis::Correction => brief_text(&format!("corrected to {}", added.case["expect"])),
            CaseBasis::GoodScore => "expects the recorded output, which has good scores".into(),
            CaseBasis::Unscored => "expects the recorded output, which nobody has scored".into(),
            CaseBasis::Failure
            | CaseBasis::BadScore
            | CaseBasis::BadElsewhere
            | CaseBasis::Rejected
            | CaseBasis::Unreviewed => "expects only a valid answer".into(),
        };
        rows.push(vec![format!("  {name}"), styled(DIM, expectation)]);
    }

    let mut text = table(&rows);
    if cases.len() > MAX_LISTED_CASES {
        let count = cases.len() - MAX_LISTED_CASES;
        text += &format!("\n  And {count} more. Use `--json` to see them all.");
    }
    text
}

fn left_out(decisions: &[LeftOutDecision]) -> String {
    let mut by_reason: IndexMap<&str, Vec<&LeftOutDecision>> = IndexMap::new();
    for decision in decisions {
        by_reason
            .entry(&decision.reason)
            .or_default()
            .push(decision);
    }

    let mut lines = Vec::new();
    for (reason, decisions) in by_reason {
        let count = counted(decisions.len(), "decision");
        let line = match decisions.len() {
            1 => format!("Left out {count}: {reason}."),
            _ => format!("Left out {count}, each because {reason}."),
        };
        lines.push(escape_controls(&line));
        for decision in decisions.iter().take(MAX_LISTED_PER_REASON) {
            let name = format!("  {} in run {}", decision.step, decision.run);
            lines.push(styled(DIM, name));
        }
        if decisions.len() > MAX_LISTED_PER_REASON {
            let count = decisions.len() - MAX_LISTED_PER_REASON;
            lines.push(styled(DIM, format!("  and {count} more")));
        }
    }
    lines.join("\n")
}
