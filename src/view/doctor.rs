//! A project's checkup, in words.

use stipule::engine::{Status, Usage};
use stipule::{Checkup, Finding};

use super::{BOLD, CYAN, counted, inert, mark, spending, styled, table};

pub(crate) fn account(checkup: &Checkup) -> String {
    let rows = |Finding {
                    kind,
                    name,
                    ok,
                    message,
                    fix,
                }: &Finding| {
        let subject = format!(
            "{} {}",
            kind.replace("mcp_", "MCP ").replace('_', " "),
            styled(BOLD, inert(name))
        );
        let found = vec![
            format!(
                "{} {subject}",
                mark(if *ok {
                    Status::Succeeded
                } else {
                    Status::Failed
                })
            ),
            inert(message),
        ];
        let fix = fix.as_ref().map(|fix| {
            vec![
                String::new(),
                format!("{}: {}", styled(CYAN, "fix"), inert(fix)),
            ]
        });
        [found].into_iter().chain(fix)
    };
    let verdict = match checkup.checks.iter().filter(|finding| !finding.ok).count() {
        0 => "All is well.".to_owned(),
        problems => format!("{} to mend.", counted(problems, "problem")),
    };
    let spent = checkup.usage.as_ref().map(spent).unwrap_or_default();
    format!(
        "{}\n\n{spent}{verdict}",
        table(&checkup.checks.iter().flat_map(rows).collect::<Vec<_>>())
    )
}

fn spent(usage: &Usage) -> String {
    let cost = match usage.cost_usd {
        Some(0.0) => " That cost nothing.",
        None if usage.unanswered_requests == 0 => {
            " The cost is unknown, since a model has no `price`."
        }
        _ => "",
    };
    format!("This took {}.{cost}\n", spending(usage))
}
