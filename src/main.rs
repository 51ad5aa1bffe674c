//! The command line: the only place that prints.

mod commands;
mod exit;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::commands::{Command, Context};
use self::exit::Exit;
use self::view::Output;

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
    let Cli { directory, json, command } = Cli::parse();
    let context = Context { directory, out: Output::new(json), telemetry: Default::default() };
    // Runs wait on models and the disk, not on each other, so one thread serves them all.
    let exit = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(command.execute(&context));
            // An abandoned embedded model may be in the middle of a long computation.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(stipule::Error::usage(format!("cannot start: {error}"))),
    };
    let exit = exit.unwrap_or_else(|error| {
        context.out.error(&error);
        Exit::from(&error)
    });
    context.finish_traces();
    context.out.finish(exit).into()
}
