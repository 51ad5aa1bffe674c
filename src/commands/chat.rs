//! `stipule chat`, which talks to a model with the user's skills at hand.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use stipule_engine::record::Run;
use stipule_engine::{Progress, Status};
use stipule_prompts::atskills::Fetch;
use stipule_service::{Chat, RunOptions, Verdict};
use stipule_source::decoded;
use stipule_workspace::{Error, Result};
use tokio::signal::ctrl_c;

use super::context::{Context, WatchedProject};
use super::outcome::{APPROVAL_PROMPT, approval_to_ask, parse_verdict};
use crate::exit::Exit;
use crate::view::{self, ProgressDisplay, escape_controls};

const HELP: &str = "Name a skill with $name or @skills:ADDRESS, or start with /name. \
    /skills installs and uninstalls skills, /clear forgets the conversation, \
    and /exit or Ctrl-D ends the chat.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Send only this message. Without it, each line of standard input is a message
    message: Option<String>,
    /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let printer = Arc::new(StreamPrinter {
        is_enabled: !context.out.is_json(),
        printed: Mutex::default(),
        live: ProgressDisplay::new(),
    });
    let observer = Arc::clone(&printer);
    let mut project = context.project_for_runs()?;
    project.services = project
        .services
        .with_observer(Arc::new(move |progress| observer.show(progress)));

    let options = RunOptions {
        model: args.model,
        ..RunOptions::default()
    };
    let mut session = Session {
        chat: project.services.chat(options, context.caller()).await?,
        project,
        context,
        printer,
    };
    let exit = match args.message {
        Some(message) if message.trim().is_empty() => {
            Err(Error::invalid_input("the message is empty"))
        }
        Some(message) => session.handle_line(&message).await,
        None if io::stdin().is_terminal() => session.read_from_terminal().await,
        None => session.read_from_pipe().await,
    };
    session.project.services.finish_follow_ups().await;
    exit
}

/// Prints an answer while it is being written.
struct StreamPrinter {
    is_enabled: bool,
    /// What has been printed of the answer that is under way.
    printed: Mutex<String>,
    live: ProgressDisplay,
}

impl StreamPrinter {
    fn show(&self, progress: Progress<'_>) {
        let mut stdout = io::stdout();
        match progress {
            Progress::TextDelta(text) if self.is_enabled => {
                self.printed().push_str(text);
                _ = stdout.write_all(escape_controls(text).as_bytes());
                _ = stdout.flush();
            }
            Progress::TextDelta(_) | Progress::Committed { .. } | Progress::Indexed(_) => {}
            // A retry or a fallback starts the answer again, on a new line.
            other => {
                self.end_line();
                self.live.show(other);
            }
        }
    }

    /// Ends the line of an unfinished answer, and forgets that answer.
    fn end_line(&self) {
        let mut printed = self.printed();
        if !printed.is_empty() {
            printed.clear();
            _ = writeln!(io::stdout());
        }
    }

    fn printed(&self) -> MutexGuard<'_, String> {
        self.printed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Session<'a> {
    chat: Chat,
    project: WatchedProject,
    context: &'a Context,
    printer: Arc<StreamPrinter>,
}

impl Session<'_> {
    /// A message that fails does not end the chat, and Ctrl-C abandons only the answer under way.
    async fn read_from_terminal(&mut self) -> Result<Exit> {
        let terminal_error =
            |error| Error::not_configured(format!("cannot use the terminal: {error}"));
        let mut editor = DefaultEditor::new().map_err(terminal_error)?;
        let out = &self.context.out;
        out.note(&view::dimmed(HELP));

        loop {
            let line = match editor.readline("> ") {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(Exit::Done),
                Err(error) => return Err(terminal_error(error)),
            };
            if is_exit_command(&line) {
                return Ok(Exit::Done);
            }
            if line.trim().is_empty() {
                continue;
            }

            _ = editor.add_history_entry(&line);
            if let Err(error) = self.handle_line(&line).await {
                out.error(&error);
            }
            out.note("");
        }
    }

    /// Takes each line of standard input as a message, and stops at the first that fails.
    async fn read_from_pipe(&mut self) -> Result<Exit> {
        self.context.out.print_only_lines();
        let mut lines = BufReader::new(decoded(io::stdin())).lines();

        loop {
            let read = tokio::task::spawn_blocking(move || (lines.next(), lines));
            let (next, rest) = tokio::select! {
                Ok(read) = read => read,
                _ = ctrl_c() => return Ok(Exit::Interrupted),
            };
            lines = rest;

            let Some(line) = next else {
                return Ok(Exit::Done);
            };
            let line = line.map_err(|error| {
                Error::invalid_input(format!("cannot read standard input: {error}"))
            })?;
            if is_exit_command(&line) {
                return Ok(Exit::Done);
            }
            if line.trim().is_empty() {
                continue;
            }

            let exit = self.handle_line(line.trim()).await?;
            if exit != Exit::Done {
                return Ok(exit);
            }
        }
    }

    async fn handle_line(&mut self, line: &str) -> Result<Exit> {
        match line.trim() {
            "/skills" => self.show_skills()?,
            "/clear" => self.chat.clear(),
            "/help" => self.context.out.note(HELP),
            _ => return self.answer(line).await,
        }
        Ok(Exit::Done)
    }

    fn show_skills(&self) -> Result<()> {
        let instructions = self.project.instructions();
        if io::stdin().is_terminal() {
            return view::manager::manage(&instructions);
        }

        let triggers = instructions.with_atskills(|atskills| atskills.load_triggers(Fetch::Remote));
        self.context.out.note(&view::triggers::render(&triggers));
        Ok(())
    }

    async fn answer(&mut self, message: &str) -> Result<Exit> {
        let stop = self.project.services.stop().clone();
        let stop_at_ctrl_c = async {
            _ = ctrl_c().await;
            stop.request();
            std::future::pending().await
        };
        let run = tokio::select! {
            biased;
            never = stop_at_ctrl_c => never,
            run = self.send(message) => run,
        };
        stop.reset();

        let run = run?;
        self.print_answer(&run);
        Ok(run.status.into())
    }

    /// Sends a message, and asks at the terminal about each call that needs approval.
    async fn send(&mut self, message: &str) -> Result<Run> {
        let mut run = self.chat.send(message).await?;
        while let Some(verdict) = self.ask_for_approval(&run) {
            let approvals = self.project.services.approvals().await?;
            run = approvals
                .answer(&run.id, verdict, &self.context.caller())
                .await?;
            self.chat.record(&run).await?;
        }
        Ok(run)
    }

    /// It asks through a line editor, because a plain read that Ctrl-C has abandoned would go on
    /// and take the next message.
    fn ask_for_approval(&self, run: &Run) -> Option<Verdict> {
        let wait = approval_to_ask(run, self.context)?;
        self.printer.end_line();
        self.printer.live.clear();
        self.context.out.note(&view::run::question(wait));

        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut editor = DefaultEditor::with_config(config).ok()?;
        parse_verdict(&editor.readline(APPROVAL_PROMPT).ok()?, wait)
    }

    /// Prints whatever of a run's answer has not been streamed.
    fn print_answer(&self, run: &Run) {
        let out = &self.context.out;
        let streamed = std::mem::take(&mut *self.printer.printed());
        if out.is_json() {
            out.json_lines(&[run]);
        } else if !streamed.is_empty() && !streamed.ends_with('\n') {
            out.text("");
        }

        if run.status == Status::Waiting {
            out.note(&view::run::ending(run, &self.context.invocation()));
            return;
        }
        if run.status != Status::Succeeded {
            match &run.error {
                Some(failure) => out.note(&view::run::failure(failure)),
                None => out.note(&view::dimmed("Interrupted.")),
            }
            return;
        }

        let answer = run.output["text"].as_str().unwrap_or_default();
        if !out.is_json() && !streamed.trim_end().ends_with(answer) {
            out.text(&escape_controls(answer));
        }
    }
}

fn is_exit_command(line: &str) -> bool {
    matches!(line.trim(), "/exit" | "/quit")
}
