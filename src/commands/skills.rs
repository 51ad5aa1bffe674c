//! `stipule skills`

use serde_json::json;
use stipule::contracts::Risk;
use stipule::{Project, Publication, Result, SkillFilter};

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the project's skills, and those in your home folder
    List {
        /// Only those with this risk: read_only, write or destructive
        #[arg(long)]
        risk: Option<Risk>,
        /// Only those that require this capability; `*` stands for anything
        #[arg(long)]
        capability: Option<String>,
        /// Only those with this owner
        #[arg(long)]
        owner: Option<String>,
    },
    /// Show a skill's contract and instructions
    Show {
        /// ID for the highest version on disk, or ID@VERSION
        #[arg(value_name = "ID[@VERSION]")]
        skill: String,
    },
    /// Write a new skill to start from
    New {
        /// Words joined by dots, such as support.triage
        id: String,
    },
    /// Hold SKILL.md files to the rules of Agent Skills
    Lint {
        /// Files, or folders to look in [default: all of the project's]
        #[arg(value_name = "PATH")]
        paths: Vec<std::path::PathBuf>,
    },
    /// Tell what changed between two versions, and whether their numbers say so
    Diff {
        /// A skill's folder, or ID@VERSION
        #[arg(required_unless_present = "against", requires = "new")]
        old: Option<String>,
        /// A skill's folder, or ID@VERSION
        new: Option<String>,
        /// Compare every skill on disk with what it was at this commit
        #[arg(long, value_name = "GITREF", conflicts_with = "old")]
        against: Option<String>,
    },
    /// Store an immutable copy of a skill under its version
    Publish {
        /// ID for the highest version on disk, or ID@VERSION
        #[arg(value_name = "ID[@VERSION]")]
        skill: String,
    },
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let out = &context.out;
    match command {
        Command::List {
            risk,
            capability,
            owner,
        } => {
            let (skills, warnings) = context
                .any_project()?
                .skills(&SkillFilter {
                    risk,
                    capability,
                    owner,
                })
                .await?;
            out.diagnostics(&warnings);
            out.result(&skills, || view::skill::table(&skills));
        }
        Command::Show { skill } => {
            let skill = context.any_project()?.skill(&skill).await?;
            out.result(&skill, || view::skill::account(&skill));
        }
        Command::New { id } => {
            let files = context.project()?.create_skill(&id)?;
            out.result(&json!({"id": id, "files": files}), || {
                format!(
                    "Wrote {}.\nA step runs it with `skill: {id}`.",
                    files.join(" and ")
                )
            });
        }
        Command::Lint { paths } => {
            let project = context.any_project()?;
            let lint = project.lint(
                &paths
                    .iter()
                    .map(|path| context.path_in(&project, path))
                    .collect::<Vec<_>>(),
            )?;
            out.result(&lint, || {
                out.diagnostics(&lint.diagnostics);
                format!(
                    "Read {}: {}.",
                    view::counted(lint.files, "SKILL.md file"),
                    view::tally(&lint.diagnostics)
                )
            });
            if !lint.ok {
                return Ok(Exit::Failed);
            }
        }
        Command::Diff { old, new, against } => {
            let diff = match (against, old.zip(new)) {
                (None, Some((old, new))) => {
                    Project::find_or_here(&context.directory)?
                        .diff(&old, &new, &context.directory)
                        .await?
                }
                (against, _) => {
                    context
                        .project()?
                        .diff_against(&against.unwrap_or_default())
                        .await?
                }
            };
            out.result(&diff, || {
                out.diagnostics(&diff.diagnostics);
                view::versions::diff(&diff)
            });
            if diff.is_understated() {
                return Ok(Exit::Failed);
            }
        }
        Command::Publish { skill } => {
            let publication = context.project()?.publish(&skill).await?;
            let is_refused = matches!(publication, Publication::Refused { .. });
            match (out.is_json(), is_refused) {
                (false, true) => out.note(&view::versions::publication(&publication)),
                _ => out.result(&publication, || view::versions::publication(&publication)),
            }
            if is_refused {
                return Ok(Exit::Failed);
            }
        }
    }
    Ok(Exit::Done)
}
