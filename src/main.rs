//! The command line, which is the only part of stipule that prints.

mod background_notices;
mod commands;
mod exit;
mod hints;
mod input;
mod logging;
mod signals;
mod view;

use std::path::Path;
use std::process::ExitCode;

use stipule_workspace::{Error, ProjectDir, Result, read_env_file};
use tokio::runtime::Builder;

use self::background_notices::sending_notices_of;
use self::commands::context::Context;
use self::commands::{Cli, Command};
use self::exit::Exit;
use self::view::Output;

/// Every thread gets as much stack as the main one has, which the limits on nesting are made for.
const STACK_BYTES: usize = 8 << 20;

/// Checking and running are mostly small allocations, at which this is faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    stipule_documents::isolate_pdf_parsing();

    let cli = Cli::from_arguments().unwrap_or_else(|error| exit_with_usage_error(&error));
    let context = Context::new(cli.directory, Output::new(cli.json));

    let exit = match run(cli.command, &context) {
        Ok(exit) => exit,
        Err(error) => {
            context.out.error(&error);
            Exit::from(&error)
        }
    };
    context.finish_traces();
    context.out.finish(exit).into()
}

fn run(command: Command, context: &Context) -> Result<Exit> {
    load_env_file(&context.directory)?;
    logging::init(&context.out);

    // Runs wait on models and the disk, and not on each other, so one thread serves all runs of a
    // command. A server must also go on answering while it reads a large run.
    let mut builder = if command.is_server() {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(|error| Error::not_configured(format!("cannot start: {error}")))?;

    let result = runtime.block_on(execute(command, context));

    // An abandoned embedded model may be in the middle of a long computation.
    runtime.shutdown_background();
    result
}

async fn execute(command: Command, context: &Context) -> Result<Exit> {
    // A server and a worker send their notices themselves, and what is left at their next start.
    let is_sender = matches!(command, Command::Serve(_) | Command::Worker(_));
    let execution = Box::pin(command.execute(context));
    let result = if is_sender {
        execution.await
    } else {
        sending_notices_of(execution, context).await
    };

    context.close_projects();
    result
}

/// Puts the variables of `.env` into the process's own environment, since libraries read theirs
/// there.
#[expect(
    unsafe_code,
    reason = "the environment can be changed safely only while there is one thread"
)]
fn load_env_file(directory: &Path) -> Result<()> {
    // The command itself reports a folder that cannot be entered.
    let Ok(dir) = ProjectDir::find_or_here(directory) else {
        return Ok(());
    };
    for (name, value) in read_env_file(&dir)? {
        // SAFETY: No other thread has been started yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

/// Reports a mistake in the arguments, as JSON if that was asked for. It also prints the help.
fn exit_with_usage_error(error: &clap::Error) -> ! {
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    if !error.use_stderr() || !wants_json {
        error.exit();
    }

    let text = error.to_string();
    let message = match text.trim_start_matches("error: ").split_once("\n\n") {
        Some((message, _usage)) => message,
        None => &text,
    };
    let out = Output::new(wants_json);
    out.error(
        &Error::invalid_input(message)
            .with_help("run the command with `--help` to see its options"),
    );
    std::process::exit(error.exit_code());
}
