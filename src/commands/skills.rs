//! `stipule skills`

use stipule::Result;

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the project's skills
    List,
    /// Show a skill's contract and instructions
    Show {
        /// ID for the highest version, or ID@VERSION
        #[arg(value_name = "ID")]
        skill: String,
    },
}

pub(super) fn execute(command: Command, context: &Context) -> Result<Exit> {
    let project = context.project()?;
    match command {
        Command::List => {
            let (skills, warnings) = project.skills()?;
            context.out.diagnostics(&warnings);
            context.out.result(&skills, || view::skill::table(&skills));
        }
        Command::Show { skill } => {
            let skill = project.skill(&skill)?;
            context.out.result(&skill, || view::skill::account(&skill));
        }
    }
    Ok(Exit::Done)
}
