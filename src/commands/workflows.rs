//! `stipule workflows`, which lists and creates workflows.

use serde_json::json;
use stipule_workspace::{ProjectDir, Result, WorkflowFiles, create_workflow};

use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the project's workflows, with their inputs
    List,
    /// Create a workflow from a template
    New {
        /// The workflow's name, such as `refund`, or `billing/refund` to put it in a subfolder
        name: String,
    },
}

pub(super) fn execute(command: Command, context: &Context) -> Result<Exit> {
    let dir = ProjectDir::find(&context.directory)?;
    match command {
        Command::List => {
            let workflows = WorkflowFiles::scan(&dir).list();
            context
                .out
                .result(&workflows, || view::workflows::table(&workflows));
        }
        Command::New { name } => {
            let workflow = create_workflow(&dir, &name)?;
            let name = &workflow.name;
            let stipule = context.invocation();

            let mut files = vec![workflow.path];
            let mut commands = format!("  {stipule} run {name} --set name=Ada");
            if let Some(test_path) = workflow.test_path {
                files.push(test_path);
                commands += &format!("\n  {stipule} test {name}");
            }

            let text = format!("Wrote {}. Try it:\n\n{commands}", files.join(" and "));
            let document = json!({"name": name, "files": files});
            context.out.result(&document, || text);
        }
    }
    Ok(Exit::Done)
}
