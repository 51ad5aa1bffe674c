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
mod events;
mod feedback;
mod help;
mod init;
mod notices;
mod outcome;
mod plan;
mod report;
mod result_file;
mod rollout;
mod run;
mod runs;
mod schema;
mod serve;
mod skills;
mod test;
mod triggers;
mod why;
mod workflows;

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use stipule_engine::event::Answer;
use stipule_workspace::Result;

use self::context::Context;
use self::help::{examples, with_grouped_help};
use crate::exit::Exit;

/// Run workflows of LLM skills that are type-checked, survive crashes and can be audited
#[derive(Parser)]
#[command(name = "stipule", version, max_term_width = 100)]
pub(crate) struct Cli {
    /// Run as if started in DIR
    #[arg(
        short = 'C',
        value_name = "DIR",
        global = true,
        default_value = ".",
        hide_default_value = true,
        help_heading = "Global options"
    )]
    pub directory: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a project from a template
    #[command(after_help = examples(&[
        "stipule init demo",
        "stipule init helpdesk --template support --provider anthropic",
    ]))]
    Init(init::Args),
    /// Find errors in workflows, skills and policy without running anything
    Check(check::Args),
    /// Run a workflow and print its output
    #[command(after_help = examples(&[
        "stipule run intake --set 'message=Where is order 51236?'",
        "stipule run intake --input message.json",
        "stipule run intake --batch messages.jsonl --concurrency 4",
        "stipule run intake --batch messages.xlsx --output results.csv",
    ]))]
    Run(run::Args),
    /// Approve a waiting step and resume its run
    #[command(after_help = examples(&[
        "stipule approve last --note 'Checked the invoice'",
        "stipule approve last --set total=12",
    ]))]
    Approve(answer::ApproveArgs),
    /// Reject a waiting step and resume its run
    Reject(answer::Args),
    /// Show which skill version and model made each decision of a run
    #[command(after_help = examples(&["stipule why", "stipule why last extract --messages"]))]
    Why(why::Args),
    /// List, inspect, resume, cancel and delete runs
    #[command(subcommand)]
    Runs(runs::Command),

    /// List and create workflows
    #[command(subcommand)]
    Workflows(workflows::Command),
    /// List, create, compare and publish skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// Show a workflow's steps, versions, models and permissions
    Plan(plan::Args),
    /// Test API keys, endpoints, MCP servers and the store, and suggest fixes
    Doctor(doctor::Args),
    /// Chat with a model that can use your skills
    Chat(chat::Args),

    /// Test whole workflows, with fixtures in place of models, tools and people
    #[command(after_help = examples(&[
        "stipule test",
        "stipule test support --name reminded --junit tests.xml",
        "stipule test add last",
    ]))]
    Test(test::Args),
    /// Test a skill on its eval cases
    #[command(after_help = examples(&[
        "stipule eval intake.extract",
        "stipule eval intake.extract --against 1.0.0 --repeat 3",
    ]))]
    Eval(eval::Args),
    /// Run a version of a skill on past inputs, and show what changes
    Replay(eval::ReplayArgs),
    /// Release a version through shadow and canary, with automatic rollback
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Score a decision, so that a rollout can compare versions
    #[command(after_help = examples(&["stipule feedback last extract correct=1"]))]
    Feedback(feedback::Args),
    /// List decisions across runs, and the writes that they led to
    Decisions(decisions::Args),
    /// Show what past decisions cost, how long they took and how they scored
    #[command(after_help = examples(&[
        "stipule report",
        "stipule report --since 30d --by model,day --csv",
    ]))]
    Report(report::Args),

    /// Send an event to the runs that wait for it, or list events
    #[command(subcommand)]
    #[command(after_help = examples(&[
        r#"stipule events send customer.replied --key T-1 --data '{"answer": "Firefox"}'"#,
        "stipule events list --key T-1",
    ]))]
    Events(events::Command),
    /// List the schedules, webhooks and folders that start runs, or fire one by hand
    #[command(subcommand)]
    #[command(after_help = examples(&[
        "stipule triggers list --from 2027-10-29",
        "stipule triggers fire helpdesk --body delivery.json",
        "stipule triggers fire scans --file invoice.pdf",
    ]))]
    Triggers(triggers::Command),
    /// List and send the notices that have not been delivered
    #[command(subcommand)]
    Notices(notices::Command),

    /// Start the HTTP API, the web UI and the MCP endpoint
    Serve(serve::Args),
    /// Serve the workflows as MCP tools on standard input and output
    Mcp(serve::McpArgs),
    /// Execute runs from a Temporal task queue (needs the `cluster` feature)
    Worker(cluster::WorkerArgs),
    /// Copy the store from SQLite to PostgreSQL (needs the `cluster` feature)
    #[command(subcommand)]
    Store(cluster::StoreCommand),

    /// Print prompts built from SKILL.md files, for use in another agent
    #[command(subcommand)]
    Compose(compose::Command),
    /// Download and install shared skills by their @skills addresses
    #[command(subcommand)]
    Atskills(atskills::Command),
    /// Compare JSON Schemas, or print the schemas of stipule's own files
    #[command(subcommand)]
    Schema(schema::Command),
    /// Print a shell completion script
    #[command(after_help = examples(&["source <(stipule completions bash)"]))]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

impl Cli {
    /// Parses the arguments of this process.
    pub(crate) fn from_arguments() -> Result<Self, clap::Error> {
        let mut command = with_grouped_help(Self::command());
        let mut matches = command.try_get_matches_from_mut(std::env::args_os())?;
        Self::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut command))
    }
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
            Self::Approve(args) => answer::approve(args, context).await,
            Self::Reject(args) => answer::execute(args, Answer::Reject, context).await,
            Self::Runs(command) => runs::execute(command, context).await,
            Self::Events(command) => events::execute(command, context).await,
            Self::Why(args) => why::execute(&args, context).await,
            Self::Workflows(command) => workflows::execute(command, context),
            Self::Skills(command) => skills::execute(command, context).await,
            Self::Report(args) => report::execute(args, context).await,
            Self::Decisions(args) => decisions::execute(args, context).await,
            Self::Test(args) => test::execute(args, context).await,
            Self::Eval(args) => eval::execute(args, context).await,
            Self::Replay(args) => eval::replay(&args, context).await,
            Self::Rollout(command) => rollout::execute(command, context).await,
            Self::Feedback(args) => feedback::execute(args, context).await,
            Self::Serve(args) => serve::execute(args, context).await,
            Self::Triggers(command) => triggers::execute(command, context).await,
            Self::Notices(command) => notices::execute(command, context).await,
            Self::Mcp(args) => serve::mcp(args, context).await,
            Self::Worker(args) => cluster::worker(args, context).await,
            Self::Store(command) => cluster::store(command, context).await,
            Self::Chat(args) => chat::execute(args, context).await,
            Self::Compose(command) => compose::execute(command, context).await,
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
