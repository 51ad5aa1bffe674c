//! `stipule compose`

use std::path::PathBuf;

use serde_json::json;
use stipule::Result;
use stipule::prompts::specialization::{Request, Role, TestingMode, Tier};

use super::Context;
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
    /// Print a message with the skills that it names: $name, /name args, @skills:ADDRESS
    Message {
        /// As a person would type it, with `$name`, `/name` or `@skills:` in it
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print the fragment that has an agent load the skills for a task's stack
    LanguageSkills {
        /// A Markdown file whose frontmatter has `tech_stack`
        #[arg(long, value_name = "FILE")]
        context: PathBuf,
        /// The file with the profiles [default: .agentic.json, or .agentic.settings.json in
        /// .claude, .cursor or .agents]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
    /// Print the advisory block for a role on this project's stack
    Specialization(Specialization),
}

#[derive(clap::Args)]
pub(crate) struct Specialization {
    /// developer, senior_software_engineer, qa_expert, tech_lead, requirements_engineer or
    /// investigator
    #[arg(long)]
    role: Role,
    /// haiku, sonnet or opus: it sets the budget of tokens
    #[arg(long, default_value = "sonnet")]
    tier: Tier,
    /// A template, by its path in the folder of templates
    #[arg(long = "template", value_name = "FILE")]
    templates: Vec<String>,
    /// [default: skills/specializations, else bazinga/templates/specializations, else the built-in
    /// set]
    #[arg(long, value_name = "DIR")]
    templates_dir: Option<PathBuf>,
    /// [default: bazinga/project_context.json or project_context.json, else the project's
    /// manifests]
    #[arg(long, value_name = "FILE")]
    project_context: Option<PathBuf>,
    /// The part of the project that the work is in, from its root
    #[arg(long, value_name = "SUBFOLDER")]
    path: Option<String>,
    /// full, minimal or disabled
    #[arg(long, value_name = "MODE", default_value = "full")]
    testing_mode: TestingMode,
}

pub(super) fn execute(command: Command, context: &Context) -> Result<Exit> {
    let (project, live) = context.watch(context.any_project()?);
    let (project, out) = (context.attended(project, &live), &context.out);
    let from_here = |path: &PathBuf| context.path_in(&project, path);
    match command {
        Command::Catalog { base } => {
            let text = project.advertise(&base)?;
            out.prompt(&json!({"text": text}), &text);
        }
        Command::Message { text } => {
            let message = project.expand(&text)?;
            out.prompt(&message, &message.text);
        }
        Command::LanguageSkills {
            context: file,
            settings,
        } => {
            let resolved = project.language_skills(
                &from_here(&file),
                settings.as_ref().map(from_here).as_deref(),
            )?;
            resolved.unmatched.iter().for_each(|entry| {
                out.warning(&format!("LOW_CONFIDENCE: no profile detects `{entry}`"))
            });
            out.prompt(
                &json!({"prompt": resolved.prompt, "skills": resolved.skills, "unmatched": resolved.unmatched}),
                &resolved.prompt,
            );
        }
        Command::Specialization(Specialization {
            role,
            tier,
            templates,
            templates_dir,
            project_context,
            path,
            testing_mode,
        }) => {
            let [templates_dir, project_context] =
                [templates_dir, project_context].map(|given| given.as_ref().map(from_here));
            let (templates_dir, project_context, path) = (
                templates_dir.as_deref(),
                project_context.as_deref(),
                path.as_deref(),
            );
            let made = project.specialize(&Request {
                role,
                tier,
                testing_mode,
                templates: &templates,
                templates_dir,
                project_context,
                path,
            })?;
            out.notes(&Vec::from_iter((!made.enabled).then(|| {
                "specializations are turned off in this project".to_owned()
            })));
            out.prompt(&made, &made.marked());
        }
    }
    Ok(Exit::Done)
}
