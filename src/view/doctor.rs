//! Renders the result of `stipule doctor`.

use stipule_engine::Usage;
use stipule_service::{Checkup, Finding};

use super::layout::{Row, table};
use super::style::{BOLD, CYAN, pass_mark, styled};
use super::text::escape_controls;
use super::units::{calls_and_tokens, counted};

/// Renders each check, what the checks cost, and how many failed.
pub(crate) fn render(checkup: &Checkup) -> String {
    let rows: Vec<_> = checkup.checks.iter().flat_map(finding_rows).collect();
    let mut text = table(&rows) + "\n\n";

    if let Some(usage) = &checkup.usage {
        text += &cost_line(usage);
    }

    let problems = checkup.checks.iter().filter(|finding| !finding.ok).count();
    if problems == 0 {
        text += "All checks passed.";
    } else {
        text += &format!("{} to fix.", counted(problems, "problem"));
    }
    text
}

fn finding_rows(finding: &Finding) -> Vec<Row> {
    let mark = pass_mark(finding.ok);
    let kind = finding.kind.replace("mcp_", "MCP ").replace('_', " ");
    let name = styled(BOLD, escape_controls(&finding.name));

    let mut rows = vec![vec![
        format!("{mark} {kind} {name}"),
        escape_controls(&finding.message),
    ]];
    if let Some(fix) = &finding.fix {
        let fix = format!("{}: {}", styled(CYAN, "fix"), escape_controls(fix));
        rows.push(vec![String::new(), fix]);
    }
    rows
}

fn cost_line(usage: &Usage) -> String {
    let remark = match usage.cost_usd {
        Some(0.0) => " That cost nothing.",
        None if usage.unanswered_requests == 0 => {
            " The cost is unknown, because a model has no `price`."
        }
        _ => "",
    };
    format!("The checks used {}.{remark}\n", calls_and_tokens(usage))
}
