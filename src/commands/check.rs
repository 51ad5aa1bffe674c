//! `stipule check`

use stipule::Result;

use super::Context;
use crate::exit::Exit;
use crate::view::counted;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check only these, and the skills that they use
    #[arg(value_name = "WORKFLOW")]
    workflows: Vec<String>,
}

pub(super) fn execute(args: &Args, context: &Context) -> Result<Exit> {
    let findings = context.project()?.check(&args.workflows)?;
    context.out.result(&findings, || {
        context.out.diagnostics(&findings.diagnostics);
        let errors = findings.diagnostics.iter().filter(|found| found.is_error()).count();
        let found = match (errors, findings.diagnostics.len() - errors) {
            (0, 0) => "no mistakes".to_owned(),
            (errors, 0) => counted(errors, "error"),
            (0, warnings) => counted(warnings, "warning"),
            (errors, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
        };
        format!("Checked {}: {found}.", counted(findings.workflows, "workflow"))
    });
    Ok(if findings.ok { Exit::Done } else { Exit::Refused })
}
