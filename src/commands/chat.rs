//! `stipule chat`

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use rustyline::error::ReadlineError;
use stipule::engine::{Progress, Status};
use stipule::{Chat, Error, Project, Result, RunOptions};

use super::Context;
use crate::exit::Exit;
use crate::view::{self, Live, inert};

const HELP: &str = "Name a skill with $name or @skills:ADDRESS, or start with /name. \
    /skills chooses the resident ones, /clear forgets the conversation, and /exit or Ctrl-D ends it.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Answer just this. Without it, each line of standard input is a message
    message: Option<String>,
    /// A name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
}

struct Session<'a> {
    project: &'a Project,
    chat: Chat<'a>,
    context: &'a Context,
    /// What has been printed of the answer under way.
    streamed: Arc<Mutex<String>>,
}

pub(super) async fn execute(Args { message, model }: Args, context: &Context) -> Result<Exit> {
    let streamed = Arc::<Mutex<String>>::default();
    let (live, printed, streams) = (Live::new(), Arc::clone(&streamed), !context.out.is_json());
    let project = context
        .watched_project()?
        .0
        .observed_by(Arc::new(move |progress| {
            let mut printed = printed.lock().unwrap_or_else(PoisonError::into_inner);
            match progress {
                Progress::Saying(text) if streams => {
                    printed.push_str(text);
                    _ = io::stdout()
                        .write_all(inert(text).as_bytes())
                        .and_then(|()| io::stdout().flush());
                }
                Progress::Saying(_) | Progress::Committed { .. } => {}
                other => {
                    _ = (!std::mem::take(&mut *printed).is_empty()).then(|| writeln!(io::stdout()));
                    live.show(other);
                }
            }
        }));
    let chat = project.chat(RunOptions {
        model,
        ..RunOptions::default()
    })?;
    let mut session = Session {
        project: &project,
        chat,
        context,
        streamed,
    };
    match message {
        Some(message) if message.trim().is_empty() => Err(Error::usage("the message is empty")),
        Some(message) => session.hear(&message).await,
        None if io::stdin().is_terminal() => session.converse().await,
        None => session.follow_lines().await,
    }
}

impl Session<'_> {
    /// A message that fails ends nothing, and Ctrl-C abandons only the answer under way.
    async fn converse(&mut self) -> Result<Exit> {
        let unusable = |error| Error::usage(format!("cannot use the terminal: {error}"));
        let mut editor = rustyline::DefaultEditor::new().map_err(unusable)?;
        self.context.out.note(&view::aside(HELP));
        loop {
            match editor.readline("> ") {
                Ok(line) if matches!(line.trim(), "/exit" | "/quit") => return Ok(Exit::Done),
                Ok(line) if !line.trim().is_empty() => {
                    _ = editor.add_history_entry(&line);
                    _ = self
                        .hear(&line)
                        .await
                        .inspect_err(|error| self.context.out.error(error));
                    self.context.out.note("");
                }
                Ok(_) | Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(Exit::Done),
                Err(error) => return Err(unusable(error)),
            }
        }
    }

    async fn follow_lines(&mut self) -> Result<Exit> {
        self.context.out.print_only_lines();
        let mut lines =
            io::BufRead::lines(io::BufReader::new(stipule::contracts::decoded(io::stdin())));
        loop {
            let (line, rest) = tokio::select! {
                Ok(read) = tokio::task::spawn_blocking(move || (lines.next(), lines)) => read,
                _ = tokio::signal::ctrl_c() => return Ok(Exit::Interrupted),
            };
            lines = rest;
            match line
                .transpose()
                .map_err(|error| Error::usage(format!("cannot read standard input: {error}")))?
                .as_deref()
                .map(str::trim)
            {
                None | Some("/exit" | "/quit") => return Ok(Exit::Done),
                Some("") => {}
                Some(message) => match self.hear(message).await? {
                    Exit::Done => {}
                    other => return Ok(other),
                },
            }
        }
    }

    async fn hear(&mut self, line: &str) -> Result<Exit> {
        match line.trim() {
            "/skills" if io::stdin().is_terminal() => view::manager::manage(self.project)?,
            "/skills" => self.context.out.note(
                &self
                    .project
                    .with_atskills(|at| view::triggers::account(&at.triggers(true))),
            ),
            "/clear" => self.chat.forget(),
            "/help" => self.context.out.note(HELP),
            _ => return self.answer(line).await,
        }
        Ok(Exit::Done)
    }

    async fn answer(&mut self, message: &str) -> Result<Exit> {
        let (stop, out) = (self.project.stopper(), &self.context.out);
        let interrupt = async {
            _ = tokio::signal::ctrl_c().await;
            stop.request();
            std::future::pending().await
        };
        let run = tokio::select! { biased; never = interrupt => never, run = self.chat.say(message) => run };
        stop.withdraw();
        let (run, streamed) = (
            run?,
            std::mem::take(&mut *self.streamed.lock().unwrap_or_else(PoisonError::into_inner)),
        );
        let answer = run.output["text"].as_str().unwrap_or_default();
        if out.is_json() {
            out.json_lines(&[&run]);
        } else if !streamed.is_empty() && !streamed.ends_with('\n') {
            out.text("");
        }
        match run.status {
            Status::Succeeded if out.is_json() || streamed.trim_end().ends_with(answer) => {}
            Status::Succeeded => out.text(&inert(answer)),
            _ => out.note(
                &run.error
                    .as_ref()
                    .map_or_else(|| view::aside("Interrupted."), view::run::failure),
            ),
        }
        Ok(run.status.into())
    }
}
