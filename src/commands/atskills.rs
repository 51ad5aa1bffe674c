//! `stipule atskills`

use serde_json::json;
use stipule::contracts::Files;
use stipule::prompts::atskills::{Address, AtSkills, Content};
use stipule::{Project, Result};

use super::Context;
use crate::exit::Exit;
use crate::view::{self, inert};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a skill's SKILL.md, or the menu of a collection
    Get(Target),
    /// Copy a remote skill into .atskills/, unless that would overwrite an edit
    Save(Target),
    /// Make a skill resident, by adding a line to .atskills/.autotrigger
    Install(Target),
    /// Remove a skill's line from .atskills/.autotrigger
    Uninstall(Target),
    /// Show each line of .autotrigger, what it loads, and the tokens that takes
    Triggers,
    /// Print the resident block, for a system prompt
    Prompt,
    /// Choose the resident skills in a tree of checkboxes
    Manage,
    /// Make .atskills/, and a SKILLS.md that tells any agent how to use it
    Init,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// A path in .atskills/, gh:Owner/Repo[/path], a github.com URL, or hub:owner/name
    address: String,
}

pub(super) fn execute(command: &Command, context: &Context) -> Result<Exit> {
    let (project, _) = context.watch(context.any_project()?);
    project
        .with_atskills(|at| act(command, at, &project, context))
        .map(|()| Exit::Done)
}

fn act(command: &Command, at: &AtSkills<'_>, project: &Project, context: &Context) -> Result<()> {
    let out = &context.out;
    match command {
        Command::Get(Target { address }) => get(address, at, context)?,
        Command::Save(Target { address }) => {
            let saved = at.save(&address.parse()?)?;
            out.result(&saved, || inert(&saved.to_string()));
        }
        Command::Install(Target { address }) => {
            let line = at.install(&address.parse()?)?;
            out.result(&json!({"line": line}), || {
                inert(&format!("`.atskills/.autotrigger` has the line `{line}`."))
            });
        }
        Command::Uninstall(Target { address }) => {
            // It may be copied from the file, with a line's `@` and `/`.
            let address: Address = address
                .trim_start_matches("@skills:")
                .trim_start_matches('@')
                .trim_end_matches('/')
                .parse()?;
            let had_line = at.uninstall(&address)?;
            out.result(&json!({"removed": had_line}), || match had_line {
                true => format!("Removed the line of `{address}`."),
                false => format!("`.atskills/.autotrigger` has no line for `{address}`."),
            });
        }
        Command::Triggers => {
            let triggers = at.triggers(true);
            let tokens = stipule::prompts::tokens(&triggers.block());
            out.result(&json!({"lines": triggers.lines, "tokens": tokens}), || {
                view::triggers::account(&triggers)
            });
        }
        Command::Prompt => {
            let block = at.triggers(true).block();
            out.prompt(&json!({"text": block}), &block);
        }
        Command::Manage => view::manager::manage(project)?,
        Command::Init => {
            let files = project.create_atskills()?;
            out.result(&json!({"files": files}), || match files.is_empty() {
                true => "`.atskills/` and `SKILLS.md` are there already.".to_owned(),
                false => format!("Wrote {}.", files.join(" and ")),
            });
        }
    }
    Ok(())
}

fn get(typed: &str, at: &AtSkills<'_>, context: &Context) -> Result<()> {
    let (address, saves, installs) = Address::with_verbs(typed)?;
    saves
        .then(|| {
            at.save(&address)
                .map(|saved| context.out.note(&inert(&saved.to_string())))
        })
        .transpose()?;
    installs.then(|| at.install(&address)).transpose()?;
    let resolved = at.resolve(&address)?;
    let (path, text) = (Files::show(&resolved.folder), resolved.text());
    let commit = resolved
        .commit
        .as_ref()
        .map(|commit| format!(", at {commit}"))
        .unwrap_or_default();
    context.out.note(&inert(&format!("From {path}{commit}")));
    let kind = if matches!(resolved.content, Content::Menu(_)) {
        "menu"
    } else {
        "skill"
    };
    let document = json!({"address": address.to_string(), "kind": kind, "path": path, "commit": resolved.commit, "text": text});
    context.out.prompt(&document, &text);
    Ok(())
}
