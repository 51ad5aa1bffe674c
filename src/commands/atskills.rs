//! `stipule atskills`, which gets, saves and installs skills by their @skills addresses.

use serde_json::json;
use stipule_prompts::atskills::{Address, AtSkills, Content, Fetch, Reference};
use stipule_source::Files;
use stipule_workspace::{Result, create_atskills};

use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view::{self, Output, escape_controls};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a skill's SKILL.md, or list the skills in a collection
    Get(Target),
    /// Copy a remote skill into .atskills/, unless that would overwrite an edit
    Save(Target),
    /// List a skill in every system prompt, by adding it to .atskills/.autotrigger
    Install(Target),
    /// Remove a skill from .atskills/.autotrigger
    Uninstall(Target),
    /// Show what each line of .autotrigger loads, and how many tokens it costs
    Triggers,
    /// Print the list of installed skills, for a system prompt
    Prompt,
    /// Install and uninstall skills in an interactive list
    Manage,
    /// Create .atskills/, and a SKILLS.md that tells any agent how to use it
    Init,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// A path in .atskills/, gh:Owner/Repo[/path], a github.com URL, or hub:owner/name
    address: String,
}

pub(super) fn execute(command: &Command, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project_or_repository()?);
    let instructions = project.instructions();
    let out = &context.out;

    instructions.with_atskills(|atskills| match command {
        Command::Get(target) => get(&target.address, atskills, out),
        Command::Save(target) => save(&target.address, atskills, out),
        Command::Install(target) => install(&target.address, atskills, out),
        Command::Uninstall(target) => uninstall(&target.address, atskills, out),
        Command::Triggers => Ok(print_triggers(atskills, out)),
        Command::Prompt => Ok(print_resident_block(atskills, out)),
        Command::Manage => view::manager::manage(&instructions).map(|()| Exit::Done),
        Command::Init => init(&project, out),
    })
}

fn get(text: &str, atskills: &AtSkills<'_>, out: &Output) -> Result<Exit> {
    let Reference {
        address,
        saves,
        installs,
    } = text.parse()?;
    if saves {
        out.note(&escape_controls(&atskills.save(&address)?.to_string()));
    }
    if installs {
        atskills.install(&address)?;
    }

    let resolved = atskills.resolve(&address)?;
    let path = Files::show(&resolved.folder);
    let mut origin = format!("From {path}");
    if let Some(commit) = &resolved.commit {
        origin += &format!(", at {commit}");
    }
    out.note(&escape_controls(&origin));

    let kind = match resolved.content {
        Content::Menu(_) => "menu",
        Content::Skill { .. } => "skill",
    };
    let text = resolved.text();
    let document = json!({
        "address": address.to_string(),
        "kind": kind,
        "path": path,
        "commit": resolved.commit,
        "text": text,
    });
    out.prompt(&document, &text);
    Ok(Exit::Done)
}

fn save(address: &str, atskills: &AtSkills<'_>, out: &Output) -> Result<Exit> {
    let saved = atskills.save(&address.parse()?)?;
    out.result(&saved, || escape_controls(&saved.to_string()));
    Ok(Exit::Done)
}

fn install(address: &str, atskills: &AtSkills<'_>, out: &Output) -> Result<Exit> {
    let line = atskills.install(&address.parse()?)?;
    let text = format!("`.atskills/.autotrigger` has the line `{line}`.");
    out.result(&json!({"line": line}), || escape_controls(&text));
    Ok(Exit::Done)
}

fn uninstall(address: &str, atskills: &AtSkills<'_>, out: &Output) -> Result<Exit> {
    // The address may be copied from the file, with the `@` and the `/` that a line has.
    let address = address
        .trim_start_matches("@skills:")
        .trim_start_matches('@')
        .trim_end_matches('/');
    let address: Address = address.parse()?;

    let had_line = atskills.uninstall(&address)?;
    let text = if had_line {
        format!("Removed the line of `{address}`.")
    } else {
        format!("`.atskills/.autotrigger` has no line for `{address}`.")
    };
    out.result(&json!({"removed": had_line}), || text);
    Ok(Exit::Done)
}

fn print_triggers(atskills: &AtSkills<'_>, out: &Output) -> Exit {
    let triggers = atskills.load_triggers(Fetch::Remote);
    let tokens = stipule_prompts::estimate_tokens(&triggers.block());
    let document = json!({"lines": triggers.lines, "tokens": tokens});
    out.result(&document, || view::triggers::render(&triggers));
    Exit::Done
}

fn print_resident_block(atskills: &AtSkills<'_>, out: &Output) -> Exit {
    let block = atskills.load_triggers(Fetch::Remote).block();
    out.prompt(&json!({"text": block}), &block);
    Exit::Done
}

fn init(project: &WatchedProject, out: &Output) -> Result<Exit> {
    let files = create_atskills(project.services.dir())?;
    let text = if files.is_empty() {
        "`.atskills/` and `SKILLS.md` already exist.".to_owned()
    } else {
        format!("Wrote {}.", files.join(" and "))
    };
    out.result(&json!({"files": files}), || text);
    Ok(Exit::Done)
}
