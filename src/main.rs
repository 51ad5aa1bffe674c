//! The command line: the only place that prints.

mod commands;
mod exit;
mod view;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use stipule::{Project, Result};
use tokio::runtime::Builder;

use self::commands::{Command, Context};
use self::exit::Exit;
use self::view::Output;

/// As much as the main thread has, which the limits on nesting are made for.
const STACK_BYTES: usize = 8 << 20;

/// Checking and running are mostly small allocations, at which this is faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Run declarative workflows of LLM skills: typed, durable and explained.
#[derive(Parser)]
#[command(name = "stipule", version, max_term_width = 100)]
struct Cli {
    /// Start in DIR instead of the working directory
    #[arg(
        short = 'C',
        value_name = "DIR",
        global = true,
        default_value = ".",
        hide_default_value = true,
        help_heading = "Everywhere"
    )]
    directory: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Everywhere")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli {
        directory,
        json,
        command,
    } = Cli::try_parse().unwrap_or_else(|error| refuse(&error));
    let context = Context {
        directory,
        out: Output::new(json),
        telemetry: Default::default(),
    };
    let exit = load_env_file(&context.directory).and_then(|()| execute(command, &context));
    let exit = exit.unwrap_or_else(|error| {
        context.out.error(&error);
        Exit::from(&error)
    });
    context.finish_traces();
    context.out.finish(exit).into()
}

/// The variables go into the process's own environment, since libraries read theirs there.
#[expect(
    unsafe_code,
    reason = "the environment can be changed safely only while there is one thread"
)]
fn load_env_file(directory: &Path) -> Result<()> {
    // The command itself reports a folder that cannot be entered.
    let Ok(project) = Project::find_or_here(directory) else {
        return Ok(());
    };
    for (name, value) in project.env_file()? {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

fn execute(command: Command, context: &Context) -> Result<Exit> {
    // Runs wait on models and the disk, not on each other, so one thread serves all of a command's.
    // A server must also go on answering while it checks a project or reads a large run.
    let mut builder = if command.runs_for_long() {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder.enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime =
        runtime.map_err(|error| stipule::Error::usage(format!("cannot start: {error}")))?;

    let result = runtime.block_on(command.execute(context));
    // An abandoned embedded model may be in the middle of a long computation.
    runtime.shutdown_background();
    result
}

fn refuse(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        let told = error.to_string();
        let (message, _usage) = told
            .trim_start_matches("error: ")
            .split_once("\n\n")
            .unwrap_or((&told, ""));
        Output::new(true)
            .error(&stipule::Error::usage(message).help("`--help` says what it takes"));
        std::process::exit(error.exit_code());
    }
    error.exit()
}
