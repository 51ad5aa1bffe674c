//! A project's checkup, in words.

use stipule::engine::Status;
use stipule::{Checkup, Finding};

use super::{BOLD, CYAN, counted, inert, mark, styled, table};

pub(crate) fn account(checkup: &Checkup) -> String {
    let rows = |Finding { kind, name, ok, message, fix }: &Finding| {
        let subject = format!("{} {}", kind.replace("mcp_", "MCP "), styled(BOLD, inert(name)));
        let found =
            vec![format!("{} {subject}", mark(if *ok { Status::Succeeded } else { Status::Failed })), inert(message)];
        let fix = fix.as_ref().map(|fix| vec![String::new(), format!("{}: {}", styled(CYAN, "fix"), inert(fix))]);
        [found].into_iter().chain(fix)
    };
    let verdict = match checkup.checks.iter().filter(|finding| !finding.ok).count() {
        0 => "All is well.".to_owned(),
        problems => format!("{} to mend.", counted(problems, "problem")),
    };
    format!("{}\n\n{verdict}", table(&checkup.checks.iter().flat_map(rows).collect::<Vec<_>>()))
}
