//! `stipule skills`, which lists, shows, writes, adopts, lints, compares and publishes skills.

use std::path::PathBuf;

use serde_json::json;
use stipule_contracts::Risk;
use stipule_service::{Publication, Services, SkillSource};
use stipule_workspace::{
    AdoptedSkill, Diff, Error, Instructions, ProjectDir, Result, SkillFilter, SkillToAdopt,
    adopt_skill, create_skill, parse_reference,
};

use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the project's skills, and those in your home folder
    List {
        /// List only the skills with this risk: read_only, write or destructive
        #[arg(long)]
        risk: Option<Risk>,
        /// List only the skills that require this capability. `*` is a wildcard
        #[arg(long)]
        capability: Option<String>,
        /// List only the skills with this owner
        #[arg(long)]
        owner: Option<String>,
    },
    /// Show a skill's contract and instructions
    Show {
        /// The skill. Without a version, the highest version on disk is used
        #[arg(value_name = "ID[@VERSION]")]
        skill: String,
    },
    /// Create a skill from a template
    New {
        /// The skill's ID: words joined by dots, such as support.triage
        id: String,
    },
    /// Give a SKILL.md skill a contract and a first eval, so that it can have versions
    Adopt {
        /// The skill's name, its folder, or its @skills address
        #[arg(value_name = "NAME|PATH|ADDRESS")]
        skill: String,
    },
    /// Validate SKILL.md files against the Agent Skills specification
    Lint {
        /// Files, or folders to search [default: all of the project's SKILL.md files]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Show what changed between two versions, and check the version bump
    Diff {
        /// The old version: a skill's folder, or ID@VERSION
        #[arg(required_unless_present = "against", requires = "new")]
        old: Option<String>,
        /// The new version: a skill's folder, or ID@VERSION
        new: Option<String>,
        /// Compare every skill on disk with its version at this git commit
        #[arg(long, value_name = "GITREF", conflicts_with = "old")]
        against: Option<String>,
    },
    /// Publish a version: save an immutable copy of the skill in the store
    Publish {
        /// The skill. Without a version, the highest version on disk is used
        #[arg(value_name = "ID[@VERSION]")]
        skill: String,
    },
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::List {
            risk,
            capability,
            owner,
        } => {
            list(
                SkillFilter {
                    risk,
                    capability,
                    owner,
                },
                context,
            )
            .await
        }
        Command::Show { skill } => show(&skill, context).await,
        Command::New { id } => create(&id, context).await,
        Command::Adopt { skill } => adopt(&skill, context).await,
        Command::Lint { paths } => lint(&paths, context),
        Command::Diff {
            old: Some(old),
            new: Some(new),
            ..
        } => diff_versions(&old, &new, context).await,
        Command::Diff { against, .. } => {
            let skills = context.project()?.skills();
            let diff = skills
                .diff_since_commit(&against.unwrap_or_default())
                .await?;
            Ok(report_diff(&diff, context))
        }
        Command::Publish { skill } => publish(&skill, context).await,
    }
}

async fn list(filter: SkillFilter, context: &Context) -> Result<Exit> {
    let list = context
        .project_or_repository()?
        .skills()
        .list(filter)
        .await?;
    context.out.diagnostics(&list.warnings);
    context
        .out
        .result(&list.skills, || view::skill::table(&list.skills));
    Ok(Exit::Done)
}

async fn show(reference: &str, context: &Context) -> Result<Exit> {
    let skills = context.project_or_repository()?.skills();
    let skill = skills.show(&parse_reference(reference)?).await?;
    context.out.result(&skill, || view::skill::render(&skill));
    Ok(Exit::Done)
}

async fn create(id: &str, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let skill_id = id.parse().map_err(Error::invalid_input)?;
    let files = create_skill(&services.workspace().await?, &skill_id)?;

    let text = format!(
        "Wrote {}.\nTo use it in a workflow, add a step with `skill: {id}`.",
        files.join(" and ")
    );
    context
        .out
        .result(&json!({"id": id, "files": files}), || text);
    Ok(Exit::Done)
}

async fn adopt(typed: &str, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let workspace = services.workspace().await?;
    let registry = services.skills().registry().await?;
    let wanted = SkillToAdopt {
        typed,
        directory: &context.directory,
    };

    let adopted = adopt_skill(&workspace, &registry, &wanted)?;
    context.out.result(&adopted, || {
        view::escape_controls(&describe_adoption(&adopted, &context.invocation()))
    });
    Ok(Exit::Done)
}

fn describe_adoption(adopted: &AdoptedSkill, program: &str) -> String {
    let AdoptedSkill {
        id,
        version,
        folder,
        cases,
        ..
    } = adopted;

    let mut lines = Vec::new();
    if let Some(saved) = &adopted.saved {
        lines.push(saved.to_string());
    }
    if let Some(original) = &adopted.copied_from {
        lines.push(format!("Copied `{original}` to `{folder}`."));
    }
    if !adopted.not_copied.is_empty() {
        lines.push(format!(
            "These are no part of a version, and were not copied: {}.",
            adopted.not_copied.join(", ")
        ));
    }
    lines.push(format!(
        "Adopted {id}@{version}. Wrote {}.",
        adopted.files.join(" and ")
    ));

    if adopted.files.contains(cases) {
        lines.push(format!(
            "Edit {cases}: put a real request in `task`, and say in `judge` what a good answer has."
        ));
    } else {
        lines.push(format!("Its eval is the {cases} that it came with."));
    }
    lines.push(format!(
        "Then run `{program} eval {id}` and `{program} skills publish {id}`."
    ));
    lines.join("\n")
}

fn lint(paths: &[PathBuf], context: &Context) -> Result<Exit> {
    let services = context.project_or_repository()?;
    let dir = services.dir();
    let paths: Vec<_> = paths
        .iter()
        .map(|path| context.path_in(dir, path))
        .collect();
    let report = Instructions::new(dir, services.notifier()).lint(&paths)?;

    context.out.result(&report, || {
        context.out.diagnostics(&report.diagnostics);
        let files = view::counted(report.files, "SKILL.md file");
        format!(
            "Read {files}: {}.",
            view::diagnostic_counts(&report.diagnostics)
        )
    });
    Ok(Exit::of_check(report.ok))
}

async fn diff_versions(old: &str, new: &str, context: &Context) -> Result<Exit> {
    let services = Services::new(ProjectDir::find_or_here(&context.directory)?);
    let old = parse_source(old, context)?;
    let new = parse_source(new, context)?;
    Ok(report_diff(
        &services.skills().diff(old, new).await?,
        context,
    ))
}

/// Takes text as a path if there is something at that path, and otherwise as `ID@VERSION`.
fn parse_source(text: &str, context: &Context) -> Result<SkillSource> {
    if let Ok(path) = context.directory.join(text).canonicalize() {
        return Ok(SkillSource::Path(path));
    }
    if text.contains(['/', '\\']) {
        return Err(Error::not_found(format!("there is no folder `{text}`")));
    }
    Ok(SkillSource::Reference(parse_reference(text)?))
}

fn report_diff(diff: &Diff, context: &Context) -> Exit {
    context.out.result(diff, || {
        context.out.diagnostics(&diff.diagnostics);
        view::versions::diff(diff)
    });
    Exit::of_check(!diff.is_understated())
}

async fn publish(reference: &str, context: &Context) -> Result<Exit> {
    let publisher = context.project()?.publisher();
    let publication = publisher
        .publish(&parse_reference(reference)?, &context.caller())
        .await?;
    let text = view::versions::publication(&publication);

    let is_refused = matches!(publication, Publication::Refused { .. });
    if is_refused && !context.out.is_json() {
        context.out.note(&text);
    } else {
        context.out.result(&publication, || text);
    }
    Ok(Exit::of_check(!is_refused))
}
