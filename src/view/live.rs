//! Shows progress on standard error.
//!
//! A terminal gets spinners and bars. Any other reader gets only the lines that explain a delay.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use stipule_engine::event::{Event, Fact, StepKind};
use stipule_engine::{Path, Progress, Status, Timestamp, Usage};
use stipule_plan::built_in;

use super::run;
use super::style::{CYAN, DIM, YELLOW, status_mark, styled};
use super::text::{brief_text, escape_controls};
use super::units::{duration, tokens};

const TICK: Duration = Duration::from_millis(100);
/// More steps than this may run at once, but they would not fit on a screen.
const MAX_SPINNERS: usize = 16;
/// At most this many lines are remembered, in order not to repeat them.
const MAX_REMEMBERED_LINES: usize = 1000;

const STEP_TEMPLATE: &str = "{spinner} {prefix}  {elapsed:>6}  {msg:48!.dim}";
const LOOP_TEMPLATE: &str = "{spinner} {prefix}  {elapsed:>6}  {pos} of {len}  {msg:48!.dim}";
const RUNS_TEMPLATE: &str = "{spinner} {bar:30} {pos} of {len} runs{msg}, {elapsed}";
const TRIES_TEMPLATE: &str = "{spinner} {bar:30} {pos} of {len} attempts, {elapsed}";
const DOWNLOAD_TEMPLATE: &str =
    "  {bar:30} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";

/// The progress display of one command.
pub(crate) struct ProgressDisplay {
    bars: MultiProgress,
    is_terminal: bool,
    state: Mutex<State>,
    /// While a question is open, lines wait here, so that it stays the last thing on the screen.
    deferred_lines: Mutex<Option<Vec<String>>>,
}

/// What is on the screen.
#[derive(Default)]
struct State {
    /// The top-level steps that are running, by name.
    steps: HashMap<String, RunningStep>,
    /// The length of the longest step name, which all names are padded to.
    name_width: usize,
    /// The bar of a batch of runs or tries. While there is one, single steps are not shown.
    batch: Option<ProgressBar>,
    download: Option<ProgressBar>,
    printed_lines: HashSet<String>,
}

struct RunningStep {
    /// The bar is hidden until the step has something to show.
    bar: ProgressBar,
    started_at: Timestamp,
    usage: Usage,
    skill: String,
    /// The number of the step's items, if its loop has started on this screen.
    item_count: Option<usize>,
    failed_items: usize,
}

impl ProgressDisplay {
    /// Creates an empty display.
    pub(crate) fn new() -> Self {
        Self {
            bars: MultiProgress::new(),
            is_terminal: io::stderr().is_terminal(),
            state: Mutex::default(),
            deferred_lines: Mutex::default(),
        }
    }

    /// Shows one progress report.
    pub(crate) fn show(&self, progress: Progress<'_>) {
        let state = &mut *self.state();

        match progress {
            Progress::Committed { events, .. } if self.is_terminal && state.batch.is_none() => {
                for event in events {
                    self.show_event(event, state);
                }
            }
            Progress::Committed { .. } | Progress::Indexed(_) | Progress::TextDelta(_) => {}
            Progress::FallingBack { model, reason } => {
                let text = format!("Falling back to `{model}`: {reason}");
                self.print_once(styled(YELLOW, escape_controls(&text)), state);
            }
            Progress::Retrying {
                model,
                wait,
                reason,
            } => {
                let text = format!("Retrying `{model}` in {}: {reason}", duration(wait));
                self.print(&styled(YELLOW, escape_controls(&text)));
            }
            Progress::Note(text) => {
                let line = format!("{}: {}", styled(CYAN, "note"), escape_controls(text));
                self.print_once(line, state);
            }
            Progress::Warning(text) => {
                let line = format!("{}: {}", styled(YELLOW, "warning"), escape_controls(text));
                self.print_once(line, state);
            }
            Progress::WaitingFor(what) => self.print_once(format!("Waiting for {what}."), state),
            Progress::Trials { done, total } => {
                let bar = state
                    .batch
                    .get_or_insert_with(|| self.add_bar(Some(total), TRIES_TEMPLATE));
                bar.set_position(done);
            }
            Progress::Downloading { model, done, total } => {
                self.show_download(model, done, total, state);
            }
        }
    }

    /// Starts the bar of a batch of runs.
    pub(crate) fn count_runs(&self, total: u64) {
        self.state().batch = Some(self.add_bar(Some(total), RUNS_TEMPLATE));
    }

    /// Counts some of a batch's runs, and lets `print` write them without tearing the bar.
    pub(crate) fn runs_ended(&self, count: usize, failed_so_far: usize, print: impl FnOnce()) {
        if let Some(bar) = &self.state().batch {
            bar.inc(count as u64);
            if failed_so_far > 0 {
                bar.set_message(format!(", {failed_so_far} failed"));
            }
        }

        if self.is_terminal && io::stdout().is_terminal() {
            self.bars.suspend(print);
        } else {
            print();
        }
    }

    /// Removes every bar from the screen, and forgets what was printed.
    pub(crate) fn clear(&self) {
        let state = std::mem::take(&mut *self.state());

        for step in state.steps.into_values() {
            step.bar.finish_and_clear();
        }
        if let Some(bar) = state.batch {
            bar.finish_and_clear();
        }
        if let Some(bar) = state.download {
            bar.finish_and_clear();
        }
    }

    /// Asks a question, and reads a line from the terminal. Nobody is asked during a batch.
    pub(crate) fn ask(&self, question: &str) -> Option<String> {
        if self.state().batch.is_some() {
            return None;
        }

        *self.deferred_lines() = Some(Vec::new());
        _ = self.bars.clear();
        self.bars.set_draw_target(ProgressDrawTarget::hidden());

        _ = write!(io::stderr(), "{}", escape_controls(question));
        let answer = io::stdin().lines().next().and_then(Result::ok);

        self.bars.set_draw_target(ProgressDrawTarget::stderr());
        let deferred = self.deferred_lines().take().unwrap_or_default();
        for line in deferred {
            self.print(&line);
        }
        answer
    }

    fn show_download(&self, model: &str, done: u64, total: u64, state: &mut State) {
        let megabytes = total.div_ceil(1_000_000);
        let line = format!("Downloading {model} ({megabytes} MB). This happens only once.");
        self.print_once(line, state);

        let bar = state
            .download
            .get_or_insert_with(|| self.add_bar(Some(total), DOWNLOAD_TEMPLATE));
        bar.set_position(done);
        if done >= total {
            bar.finish_and_clear();
            state.download = None;
        }
    }

    /// Updates the line of the top-level step that an event belongs to.
    fn show_event(&self, event: &Event, state: &mut State) {
        let Event { at, path, fact } = event;

        if let Fact::Admitted(header) = fact {
            state.name_width = header.steps.iter().map(String::len).max().unwrap_or(0);
        }
        if path.is_root() {
            return;
        }

        let name = path.top_step();
        let label = format!("{name:width$}", width = state.name_width);
        let has_room = state.steps.len() < MAX_SPINNERS;
        let step = state
            .steps
            .entry(name.to_owned())
            .or_insert_with(|| RunningStep::new(*at));
        step.usage.count(fact);

        if matches!(fact, Fact::Kept { .. }) {
            if path.as_str() == name {
                state.steps.remove(name);
            } else if is_item_of_top_step(path) {
                step.count_item(Status::Succeeded);
            }
            return;
        }
        if let Fact::LoopStarted { items } = fact
            && path.as_str() == name
        {
            step.item_count = Some(items.len());
        }
        match final_status(fact) {
            None => self.show_activity(step, fact, label, has_room),
            Some(status) if path.as_str() == name => {
                self.finish_step(step, &label, status, *at);
                state.steps.remove(name);
            }
            Some(status) if is_item_of_top_step(path) => step.count_item(status),
            Some(_) => {}
        }
    }

    /// Shows what a step is doing. It gets a bar of its own only if the screen `has_room`.
    fn show_activity(&self, step: &mut RunningStep, fact: &Fact, label: String, has_room: bool) {
        if let Fact::Started(start) = fact
            && let StepKind::Skill(reference) = &start.kind
            && !reference.starts_with(built_in::PROMPT)
        {
            step.skill.clone_from(reference);
        }
        // A loop inside one of the step's items must not replace the bar that counts those items.
        let is_counting = step.bar.length().is_some() && step.item_count.is_some();
        if has_room
            && !is_counting
            && let Fact::LoopStarted { items } = fact
        {
            let bar = self.add_bar(Some(items.len() as u64), LOOP_TEMPLATE);
            step.bar = bar.with_prefix(label);
            return;
        }

        let Some(mut activity) = describe_activity(fact) else {
            return;
        };
        if has_room && step.bar.is_hidden() {
            step.bar = self.add_bar(None, STEP_TEMPLATE).with_prefix(label);
        }
        if step.usage.output_tokens > 0 {
            activity = format!("{}  {activity}", tokens(&step.usage));
        }
        if step.failed_items > 0 {
            activity = format!("{} failed  {activity}", step.failed_items);
        }
        step.bar.set_message(brief_text(&activity));
    }

    /// Replaces a step's bar with a line that says how it ended.
    fn finish_step(&self, step: &RunningStep, label: &str, status: Status, ended_at: Timestamp) {
        step.bar.finish_and_clear();
        self.bars.remove(&step.bar);

        let elapsed = duration(ended_at.since(step.started_at));
        let mut detail = if status == Status::Skipped {
            "skipped".to_owned()
        } else if step.usage.model_calls == 0 {
            format!("{elapsed:>6}")
        } else {
            format!("{elapsed:>6}  {}  {}", tokens(&step.usage), step.skill)
        };

        if let Some(total) = step.item_count
            && step.failed_items > 0
        {
            detail += &format!("  {}", run::items_failed(step.failed_items, total));
        }

        let mark = status_mark(status);
        self.print(&format!("{mark} {label}  {}", styled(DIM, detail)));
    }

    /// Adds a bar to the screen. Without a terminal, the bar is hidden.
    fn add_bar(&self, length: Option<u64>, template: &str) -> ProgressBar {
        if !self.is_terminal {
            return ProgressBar::hidden();
        }

        let bar = match length {
            Some(length) => ProgressBar::new(length),
            None => ProgressBar::no_length(),
        };
        let style = ProgressStyle::with_template(template)
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ");

        let bar = self.bars.add(bar);
        bar.set_style(style);
        bar.enable_steady_tick(TICK);
        bar
    }

    /// Prints a line once, however often it is reported.
    fn print_once(&self, line: String, state: &mut State) {
        if state.printed_lines.contains(&line) {
            return;
        }
        self.print(&line);
        if state.printed_lines.len() < MAX_REMEMBERED_LINES {
            state.printed_lines.insert(line);
        }
    }

    /// Prints a line above the bars, or defers it while a question is open.
    fn print(&self, line: &str) {
        match &mut *self.deferred_lines() {
            Some(deferred) => deferred.push(line.to_owned()),
            None => self.bars.suspend(|| {
                _ = writeln!(anstream::stderr(), "{line}");
            }),
        }
    }

    fn deferred_lines(&self) -> MutexGuard<'_, Option<Vec<String>>> {
        self.deferred_lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RunningStep {
    fn new(started_at: Timestamp) -> Self {
        Self {
            bar: ProgressBar::hidden(),
            started_at,
            usage: Usage::default(),
            skill: String::new(),
            item_count: None,
            failed_items: 0,
        }
    }

    /// Counts one of the step's items, which has ended with this status.
    fn count_item(&mut self, status: Status) {
        self.bar.inc(1);
        if status == Status::Failed {
            self.failed_items += 1;
            self.bar
                .set_message(format!("{} failed", self.failed_items));
        }
    }
}

/// Returns the status that a fact ends its work with, or `None` if the work goes on.
fn final_status(fact: &Fact) -> Option<Status> {
    match fact {
        Fact::Succeeded(_) | Fact::LoopEnded { failure: None } => Some(Status::Succeeded),
        Fact::Failed { .. } | Fact::LoopEnded { .. } => Some(Status::Failed),
        Fact::Skipped | Fact::HeldBack(_) => Some(Status::Skipped),
        _ => None,
    }
}

fn describe_activity(fact: &Fact) -> Option<String> {
    match fact {
        Fact::TurnRequested(model) => Some(format!("asking {}", model.requested)),
        Fact::CallProposed(call) => Some(format!("calling {}", call.capability)),
        Fact::WaitOpened(_) => Some("waiting for a person".to_owned()),
        Fact::EventAwaited { subject, .. } => Some(format!("waiting for {}", subject.name)),
        Fact::TimerSet { .. } => Some("sleeping".to_owned()),
        Fact::RetryScheduled { failure, .. } => {
            Some(format!("waiting to retry: {}", failure.message))
        }
        _ => None,
    }
}

/// Returns whether a path is an item of a top-level loop, as in `each[3]`.
fn is_item_of_top_step(path: &Path) -> bool {
    path.as_str().ends_with(']')
        && path
            .parent()
            .is_some_and(|parent| parent.as_str() == path.top_step())
}
