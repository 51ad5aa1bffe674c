//! Progress on standard error: live on a terminal, and elsewhere only what explains a wait.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use stipule::engine::event::{Event, Fact, StepKind};
use stipule::engine::{Progress, Status, Timestamp, Usage};

use super::{CYAN, DIM, YELLOW, brief_text, duration, inert, mark, styled, tokens};

const TICK: Duration = Duration::from_millis(100);
/// More steps than this may run at once, but they would not fit on a screen.
const MOST_SPINNERS: usize = 16;

const MOST_REMEMBERED: usize = 1000;

pub(crate) struct Live {
    bars: MultiProgress,
    is_terminal: bool,
    board: Mutex<Board>,
    /// While a question is open, lines wait here, so that it stays the last thing on the screen.
    held: Mutex<Option<Vec<String>>>,
}

#[derive(Default)]
struct Board {
    steps: HashMap<String, Step>,
    name_width: usize,
    /// With this bar, single steps are not shown.
    batch: Option<ProgressBar>,
    download: Option<ProgressBar>,
    said: HashSet<String>,
}

struct Step {
    bar: ProgressBar,
    started_at: Timestamp,
    usage: Usage,
    skill: String,
}

impl Live {
    pub(crate) fn new() -> Self {
        Self {
            bars: MultiProgress::new(),
            is_terminal: io::stderr().is_terminal(),
            board: Mutex::default(),
            held: Mutex::default(),
        }
    }

    pub(crate) fn show(&self, progress: Progress<'_>) {
        let board = &mut *self.board();
        match progress {
            Progress::Committed { events, .. } if self.is_terminal && board.batch.is_none() => {
                events.iter().for_each(|event| self.follow(event, board));
            }
            Progress::Committed { .. } | Progress::Saying(_) => {}
            Progress::FallingBack { model, reason } => self.once(
                styled(
                    YELLOW,
                    inert(&format!("Asking `{model}` instead: {reason}")),
                ),
                board,
            ),
            Progress::Retrying {
                model,
                wait,
                reason,
            } => {
                self.say(&styled(
                    YELLOW,
                    inert(&format!(
                        "Trying `{model}` again in {}: {reason}",
                        duration(wait)
                    )),
                ));
            }
            Progress::Note(text) => {
                self.once(format!("{}: {}", styled(CYAN, "note"), inert(text)), board)
            }
            Progress::Warning(text) => self.once(
                format!("{}: {}", styled(YELLOW, "warning"), inert(text)),
                board,
            ),
            Progress::WaitingFor(what) => self.once(format!("Waiting for {what}."), board),
            Progress::Tried { done, total } => {
                let look = "{spinner} {bar:30} {pos} of {len} tries, {elapsed}";
                board
                    .batch
                    .get_or_insert_with(|| self.bar(Some(total), look))
                    .set_position(done);
            }
            Progress::Downloading { model, done, total } => {
                self.once(
                    format!(
                        "Downloading {model} ({} MB), once.",
                        total.div_ceil(1_000_000)
                    ),
                    board,
                );
                let look = "  {bar:30} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
                board
                    .download
                    .get_or_insert_with(|| self.bar(Some(total), look))
                    .set_position(done);
                board
                    .download
                    .take_if(|_| done >= total)
                    .inspect(ProgressBar::finish_and_clear);
            }
        }
    }

    pub(crate) fn count_runs(&self, total: u64) {
        self.board().batch = Some(self.bar(
            Some(total),
            "{spinner} {bar:30} {pos} of {len} runs{msg}, {elapsed}",
        ));
    }

    /// Counts some of a batch's runs, and lets `print` write them without tearing the bar.
    pub(crate) fn runs_ended(&self, count: usize, failed_so_far: usize, print: impl FnOnce()) {
        if let Some(bar) = &self.board().batch {
            bar.inc(count as u64);
            if failed_so_far > 0 {
                bar.set_message(format!(", {failed_so_far} failed"));
            }
        }
        if self.is_terminal && io::stdout().is_terminal() {
            self.bars.suspend(print)
        } else {
            print()
        }
    }

    pub(crate) fn clear(&self) {
        let Board {
            steps,
            batch,
            download,
            ..
        } = std::mem::take(&mut *self.board());
        steps
            .into_values()
            .map(|step| step.bar)
            .chain(batch)
            .chain(download)
            .for_each(|bar| bar.finish_and_clear());
    }

    fn follow(&self, Event { at, path, fact }: &Event, board: &mut Board) {
        if let Fact::Admitted(admission) = fact {
            board.name_width = admission.steps.iter().map(String::len).max().unwrap_or(0);
        }
        if path.is_root() {
            return;
        }
        let (name, has_room) = (
            format!("{:1$}", path.top(), board.name_width),
            board.steps.len() < MOST_SPINNERS,
        );
        let step = board
            .steps
            .entry(path.top().to_owned())
            .or_insert_with(|| Step {
                bar: ProgressBar::hidden(),
                started_at: *at,
                usage: Usage::default(),
                skill: String::new(),
            });
        step.usage.count(fact);
        let ended = match fact {
            Fact::Succeeded(_) | Fact::LoopEnded { failure: None } => Status::Succeeded,
            Fact::Failed { .. } | Fact::LoopEnded { .. } => Status::Failed,
            Fact::Skipped | Fact::HeldBack(_) => Status::Skipped,
            Fact::Kept { .. } => return drop(board.steps.remove(path.top())),
            _ => return self.update(step, name, fact, has_room),
        };
        if path.as_str() != path.top() {
            return step.bar.inc(u64::from(
                path.as_str().ends_with(']')
                    && path.parent().is_some_and(|it| it.as_str() == path.top()),
            ));
        }
        step.bar.finish_and_clear();
        self.bars.remove(&step.bar);
        let detail = match (ended, step.usage.model_calls) {
            (Status::Skipped, _) => "skipped".to_owned(),
            (_, 0) => format!("{:>6}", duration(at.since(step.started_at))),
            _ => format!(
                "{:>6}  {}  {}",
                duration(at.since(step.started_at)),
                tokens(&step.usage),
                step.skill
            ),
        };
        self.say(&format!("{} {name}  {}", mark(ended), styled(DIM, detail)));
        board.steps.remove(path.top());
    }

    fn update(&self, step: &mut Step, name: String, fact: &Fact, has_room: bool) {
        match fact {
            Fact::LoopStarted { items } if has_room => {
                step.bar = self
                    .bar(
                        Some(items.len() as u64),
                        "{spinner} {prefix}  {elapsed:>6}  {pos} of {len}  {msg:48!.dim}",
                    )
                    .with_prefix(name);
            }
            Fact::Started(start) => {
                if let StepKind::Skill(reference) = &start.doer
                    && !reference.starts_with(stipule::plan::built_in::PROMPT)
                {
                    step.skill.clone_from(reference);
                }
            }
            Fact::TurnRequested(model) => {
                self.say_doing(step, name, has_room, &format!("asking {}", model.requested))
            }
            Fact::CallProposed(call) => self.say_doing(
                step,
                name,
                has_room,
                &format!("calling {}", call.capability),
            ),
            Fact::WaitOpened(_) => self.say_doing(step, name, has_room, "waiting for a person"),
            Fact::RetryScheduled { failure, .. } => self.say_doing(
                step,
                name,
                has_room,
                &format!("to be tried again: {}", failure.message),
            ),
            _ => {}
        }
    }

    fn say_doing(&self, step: &mut Step, name: String, has_room: bool, what: &str) {
        if step.bar.is_hidden() && has_room {
            step.bar = self
                .bar(None, "{spinner} {prefix}  {elapsed:>6}  {msg:48!.dim}")
                .with_prefix(name);
        }
        let so_far = if step.usage.output_tokens > 0 {
            format!("{}  ", tokens(&step.usage))
        } else {
            String::new()
        };
        step.bar.set_message(brief_text(&format!("{so_far}{what}")));
    }

    fn bar(&self, length: Option<u64>, look: &str) -> ProgressBar {
        if !self.is_terminal {
            return ProgressBar::hidden();
        }
        let bar = self
            .bars
            .add(length.map_or_else(ProgressBar::no_length, ProgressBar::new));
        bar.set_style(
            ProgressStyle::with_template(look)
                .unwrap_or_else(|_| ProgressStyle::default_bar())
                .tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "),
        );
        bar.enable_steady_tick(TICK);
        bar
    }

    /// Says it once, however often it is reported.
    fn once(&self, text: String, board: &mut Board) {
        if !board.said.contains(&text) {
            self.say(&text);
            board
                .said
                .extend((board.said.len() < MOST_REMEMBERED).then_some(text));
        }
    }

    /// Reads a line from the terminal. Nobody is asked in the middle of a batch.
    pub(crate) fn ask(&self, question: &str) -> Option<String> {
        self.board().batch.is_none().then_some(())?;
        *self.held() = Some(Vec::new());
        _ = self.bars.clear();
        self.bars.set_draw_target(ProgressDrawTarget::hidden());
        _ = write!(io::stderr(), "{}", inert(question));
        let answer = io::stdin().lines().next().and_then(Result::ok);
        self.bars.set_draw_target(ProgressDrawTarget::stderr());
        let held = self.held().take();
        held.iter().flatten().for_each(|line| self.say(line));
        answer
    }

    fn say(&self, line: &str) {
        match &mut *self.held() {
            Some(held) => held.push(line.to_owned()),
            None => self
                .bars
                .suspend(|| _ = writeln!(anstream::stderr(), "{line}")),
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<String>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
