//! `stipule compose`, which prints prompts for an agent of the user's own.

use std::path::{Path, PathBuf};

use serde_json::json;
use stipule_prompts::specialization::{Role, SpecializationRequest, TestingMode, Tier};
use stipule_workspace::Result;

use super::context::{Context, WatchedProject};
use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the names and descriptions of all SKILL.md skills, for a system prompt
    Catalog {
        /// The system prompt to put before them
        #[arg(
            long,
            value_name = "TEXT",
            default_value = "",
            hide_default_value = true,
            allow_hyphen_values = true
        )]
        base: String,
    },
    /// Print a message as a model receives it, with the skills that it names expanded
    Message {
        /// A message that contains `$name`, `/name args` or `@skills:ADDRESS`
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print the prompt that tells an agent which skills to load for a tech stack
    LanguageSkills {
        /// A Markdown file whose frontmatter has `tech_stack`
        #[arg(long, value_name = "FILE")]
        context: PathBuf,
        /// The file with the profiles [default: .agentic.json, or .agentic.settings.json in
        /// .claude, .cursor or .agents]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
    /// Print the guidance for a role on this project's tech stack
    Specialization(SpecializationArgs),
}

#[derive(clap::Args)]
pub(crate) struct SpecializationArgs {
    /// The role: developer, senior_software_engineer, qa_expert, tech_lead, requirements_engineer
    /// or investigator
    #[arg(long)]
    role: Role,
    /// The model tier, which sets the token budget: haiku, sonnet or opus
    #[arg(long, default_value = "sonnet")]
    tier: Tier,
    /// A template to use, as a path in the templates folder
    #[arg(long = "template", value_name = "FILE")]
    templates: Vec<String>,
    /// A technology that the work uses, such as "python 3.12" or react. It overrides what is
    /// detected. Repeat the option, or separate entries with commas
    #[arg(long, value_name = "TECH", value_delimiter = ',')]
    stack: Vec<String>,
    /// The templates folder [default: skills/specializations, bazinga/templates/specializations,
    /// or the built-in templates]
    #[arg(long, value_name = "DIR")]
    templates_dir: Option<PathBuf>,
    /// A JSON file that describes the tech stack [default: bazinga/project_context.json,
    /// project_context.json, or the project's package manifests]
    #[arg(long, value_name = "FILE")]
    project_context: Option<PathBuf>,
    /// The folder that the work is in, relative to the project's root
    #[arg(long, value_name = "SUBFOLDER")]
    path: Option<String>,
    /// How much testing guidance to include: full, minimal or disabled
    #[arg(long, value_name = "MODE", default_value = "full")]
    testing_mode: TestingMode,
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project_or_repository()?);
    match command {
        Command::Catalog { base } => {
            let registry = project.services.skills().registry().await?;
            let text = project.instructions().catalog_prompt(&registry, &base)?;
            context.out.prompt(&json!({"text": text}), &text);
        }
        Command::Message { text } => {
            let registry = project.services.skills().registry().await?;
            let message = project.instructions().expand_message(&registry, &text)?;
            context.out.prompt(&message, &message.text);
        }
        Command::LanguageSkills {
            context: file,
            settings,
        } => {
            language_skills(&file, settings.as_deref(), &project, context)?;
        }
        Command::Specialization(args) => specialization(&args, &project, context)?,
    }
    Ok(Exit::Done)
}

fn language_skills(
    file: &Path,
    settings: Option<&Path>,
    project: &WatchedProject,
    context: &Context,
) -> Result<()> {
    let dir = project.services.dir();
    let file = context.path_in(dir, file);
    let settings = settings.map(|path| context.path_in(dir, path));
    let adviser = context.adviser(&project.live);
    let resolved =
        project
            .instructions()
            .language_skills(&file, settings.as_deref(), adviser.as_ref())?;

    for entry in &resolved.unmatched {
        context
            .out
            .warning(&format!("LOW_CONFIDENCE: no profile detects `{entry}`"));
    }
    let document = json!({
        "prompt": resolved.prompt,
        "skills": resolved.skills,
        "unmatched": resolved.unmatched,
    });
    context.out.prompt(&document, &resolved.prompt);
    Ok(())
}

fn specialization(
    args: &SpecializationArgs,
    project: &WatchedProject,
    context: &Context,
) -> Result<()> {
    let in_project = |path: &PathBuf| context.path_in(project.services.dir(), path);
    let templates_dir = args.templates_dir.as_ref().map(in_project);
    let project_context = args.project_context.as_ref().map(in_project);
    let request = SpecializationRequest {
        role: args.role,
        tier: args.tier,
        testing_mode: args.testing_mode,
        templates: &args.templates,
        stack: &args.stack,
        templates_dir: templates_dir.as_deref(),
        project_context: project_context.as_deref(),
        path: args.path.as_deref(),
    };

    let specialization = project.instructions().specialization(&request)?;
    if !specialization.enabled {
        context
            .out
            .notes(&["specializations are turned off in this project".to_owned()]);
    }
    context
        .out
        .prompt(&specialization, &specialization.with_markers());
    Ok(())
}
