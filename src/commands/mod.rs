//! The arguments of the command line, and one file for each command.

mod answer;
mod arguments;
mod atskills;
mod batch;
mod chat;
mod check;
mod cluster;
mod compose;
pub(crate) mod context;
mod decisions;
mod doctor;
mod eval;
mod feedback;
mod init;
mod outcome;
mod plan;
mod rollout;
mod run;
mod runs;
mod schema;
mod serve;
mod skills;
mod why;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use stipule_engine::event::Answer;
use stipule_workspace::Result;

use self::context::Context;
use crate::exit::Exit;

/// Run declarative workflows of LLM skills: typed, durable and explained.
#[derive(Parser)]
#[command(name = "stipule", version, max_term_width = 100)]
pub(crate) struct Cli {
    /// Start in DIR instead of the working directory
    #[arg(
        short = 'C',
        value_name = "DIR",
        global = true,
        default_value = ".",
        hide_default_value = true,
        help_heading = "Everywhere"
    )]
    pub directory: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Everywhere")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a project with a workflow that runs as it is
    Init(init::Args),
    /// Find the mistakes in a project without running anything
    Check(check::Args),
    /// Show what a run would do: its graph, versions and most model calls
    Plan(plan::Args),
    /// Run a workflow and print its output
    Run(run::Args),
    /// Let a waiting step go ahead, and carry the run on
    Approve(answer::Args),
    /// Refuse a waiting step, and carry the run on
    Reject(answer::Args),
    /// List, show, trace, export, resume, resolve, fork, cancel and prune runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Tell which skill version and model made each decision of a run
    Why(why::Args),
    /// List decisions across runs, with the writes that came of them
    Decisions(decisions::Args),
    /// List, show, write, lint, compare and publish skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// Try a skill on its cases, with fixtures in place of the world
    Eval(eval::Args),
    /// Put past decisions to another version, and show what it would have done otherwise
    Replay(eval::ReplayArgs),
    /// Roll a version out through shadow and canary, and back if it does worse
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Score a decision, for the guards of a rollout
    Feedback(feedback::Args),
    /// Serve the HTTP API, the web UI and MCP, and keep runs going
    Serve(serve::Args),
    /// Offer the workflows as MCP tools, over standard input and output
    Mcp(serve::McpArgs),
    /// Drive the runs that Temporal places on this machine (needs the `cluster` feature)
    Worker(cluster::WorkerArgs),
    /// Copy the store from SQLite to PostgreSQL (needs the `cluster` feature)
    #[command(subcommand)]
    Store(cluster::StoreCommand),
    /// Talk to a model, with your skills at hand
    Chat(chat::Args),
    /// Print a prompt that is composed from SKILL.md files, profiles or templates
    #[command(subcommand)]
    Compose(compose::Command),
    /// Get, save and install skills by their @skills addresses
    #[command(subcommand)]
    Atskills(atskills::Command),
    /// Compare JSON Schemas, or print those of stipule's own files
    #[command(subcommand)]
    Schema(schema::Command),
    /// Check keys, endpoints, MCP servers and the store, and say how to mend them
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Returns whether the command serves until it is told to stop.
    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Mcp(_) | Self::Worker(_))
    }

    pub(crate) async fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Init(args) => init::execute(args, context),
            Self::Check(args) => check::execute(args, context).await,
            Self::Plan(args) => plan::execute(args, context).await,
            Self::Run(args) => run::execute(args, context).await,
            Self::Approve(args) => answer::execute(args, Answer::Approve, context).await,
            Self::Reject(args) => answer::execute(args, Answer::Reject, context).await,
            Self::Runs(command) => runs::execute(command, context).await,
            Self::Why(args) => why::execute(&args, context).await,
            Self::Skills(command) => skills::execute(command, context).await,
            Self::Decisions(args) => decisions::execute(args, context).await,
            Self::Eval(args) => eval::execute(args, context).await,
            Self::Replay(args) => eval::replay(&args, context).await,
            Self::Rollout(command) => rollout::execute(command, context).await,
            Self::Feedback(args) => feedback::execute(args, context).await,
            Self::Serve(args) => serve::execute(args, context).await,
            Self::Mcp(args) => serve::mcp(args, context).await,
            Self::Worker(args) => cluster::worker(args, context).await,
            Self::Store(command) => cluster::store(command, context).await,
            Self::Chat(args) => chat::execute(args, context).await,
            Self::Compose(command) => compose::execute(command, context),
            Self::Atskills(command) => atskills::execute(&command, context),
            Self::Schema(command) => schema::execute(command, context),
            Self::Doctor(args) => doctor::execute(args, context).await,
            Self::Completions { shell } => Ok(print_completions(shell, context)),
        }
    }
}

fn print_completions(shell: clap_complete::Shell, context: &Context) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stipule", &mut script);
    context.out.text(&String::from_utf8_lossy(&script));
    Exit::Done
}
