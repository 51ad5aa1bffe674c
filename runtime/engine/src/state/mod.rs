//! The state of a run, which is the fold of its events.
//!
//! Nothing here evaluates an expression or makes a decision, so a log can be replayed without its
//! workflow, and always gives the same state.

mod activity;
mod call;
mod counts;
mod events;
mod loops;
mod mailbox;
pub(crate) mod size;
mod task;
mod waits;

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};
use stipule_plan::built_in::LANGUAGE_SKILLS;
use stipule_rollout::Assignment;

pub(crate) use self::activity::Activity;
pub use self::call::CallRecord;
pub(crate) use self::call::CallStage;
pub(crate) use self::counts::CallCounts;
use self::events::AwaitedEvent;
pub use self::events::PassedOver;
use self::mailbox::Mailbox;
pub(crate) use self::task::Task;
pub(crate) use self::waits::Awaited;
use self::waits::Waits;
pub use self::waits::{HeldCall, Wait};
use crate::event::{
    Answer, AssignmentKey, CallEnding, CarriedLoop, Event, FIRST_RELEASE, Fact, RunHeader,
    SkillPin, StepKind,
};
use crate::files::HeldFiles;
use crate::guidance::Language;
use crate::{Failure, Path, RunId, Status, Timestamp, Usage};

/// Everything that a run's log says about the run so far.
#[derive(Clone, Debug)]
pub struct RunState {
    /// The header with which the log begins.
    pub header: RunHeader,
    /// When the run was created.
    pub started_at: Timestamp,
    /// When the run ended, if it has.
    pub ended_at: Option<Timestamp>,
    /// The run's language skills, once a step has resolved them.
    pub language: Option<Language>,
    /// The runs that have been forked from this one.
    pub forks: Vec<RunId>,
    /// The value of `run` in expressions.
    pub(crate) run_variable: Value,
    /// The items that a fork brings from its parent, by the path of their loop. An entry is emptied
    /// when its loop starts.
    pub(crate) carried_loops: HashMap<Path, CarriedLoop>,
    /// Roughly how many bytes of data the log holds.
    pub(crate) size: usize,
    /// How often a driver has taken the run over since it last made progress.
    pub(crate) takeovers_without_progress: u32,
    /// The files that the run may open.
    pub files: HeldFiles,
    /// The versions that rollouts have assigned to the run.
    pub(crate) assignments: HashMap<AssignmentKey, Assignment>,
    /// The work that began first under each assignment.
    pub(crate) first_in_rollout: HashMap<AssignmentKey, Path>,
    /// The calls that each rule of policy has allowed.
    pub(crate) allowed_calls: CallCounts,
    /// The waits that are open.
    pub(crate) open_waits: Waits,
    /// The external events that no wait has taken yet.
    pub(crate) mailbox: Mailbox,
    /// The work that has started. The run itself is at the root.
    tasks: foldhash::HashMap<Path, Task>,
    /// The work that has had a fatal failure, in order, so that a retry need not look at all tasks.
    failed_paths: BTreeSet<Path>,
    /// Whether the facts that are being folded were recorded by stipule 0.1.0.
    is_first_release: bool,
}

// Reading the state.
impl RunState {
    /// Returns the run's status by its log alone, which cannot show that a driver has died.
    pub fn status(&self) -> Status {
        match self.task(&Path::root()) {
            Some(root) => root.status,
            None => Status::Running,
        }
    }

    /// Returns whether the run can be resumed. A failed run can, but one that succeeded or was
    /// cancelled is over, and so is a shadow.
    pub fn can_resume(&self) -> bool {
        let is_over = matches!(self.status(), Status::Succeeded | Status::Cancelled);
        !is_over && self.header.shadow_of.is_none()
    }

    /// Returns the waits that a person has yet to answer, oldest first.
    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.open_waits
            .iter()
            .filter_map(|(_, wait)| wait.human_wait())
    }

    /// Returns the request to a person that the work at `path` has open.
    pub fn wait_at(&self, path: &Path) -> Option<&Wait> {
        self.open_waits.get(path)?.human_wait()
    }

    /// Describes the open waits of every kind, oldest first.
    pub(crate) fn describe_waits(&self) -> Vec<Wait> {
        let waits = self.open_waits.iter();
        waits
            .map(|(path, wait)| wait.describe(path, &self.mailbox))
            .collect()
    }

    /// Returns whether the run is asking a person for an approval, or about a write in doubt.
    pub fn is_asking(&self) -> bool {
        self.open_waits.is_asking()
    }

    /// Returns the earliest time at which a wait needs a driver, whatever it waits for.
    ///
    /// The pause before a retry is not a wait: the run keeps its driver meanwhile.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.open_waits.first_deadline()
    }

    /// Returns the call that the work at `path` has proposed, and that has not ended.
    pub fn open_call(&self, path: &Path) -> Option<&CallRecord> {
        self.activity(path)?.open_call()
    }

    /// Returns the version of the skill that the work at `path` runs, if it runs one.
    pub fn skill_at(&self, path: &Path) -> Option<&SkillPin> {
        let StepKind::Skill(reference) = &self.activity(path)?.start.kind else {
            return None;
        };
        self.header.pin(reference)
    }

    /// Returns each path whose model has been asked and has not answered, with the number of such
    /// turns.
    pub(crate) fn unanswered_turns(&self) -> foldhash::HashMap<Path, u32> {
        let mut unanswered = foldhash::HashMap::default();
        for (path, task) in &self.tasks {
            if task.status == Status::Running
                && let Some(activity) = &task.activity
                && activity.is_in_attempt()
                && activity.attempt.unanswered_turns > 0
            {
                unanswered.insert(path.clone(), activity.attempt.unanswered_turns);
            }
        }
        unanswered
    }

    /// Returns what the work at `path` and all of its parts have spent.
    pub(crate) fn usage(&self, path: &Path) -> Usage {
        self.task(path).map(|task| task.usage).unwrap_or_default()
    }

    pub(crate) fn task(&self, path: &Path) -> Option<&Task> {
        self.tasks.get(path)
    }

    /// Returns all the work that has started, in no order.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = (&Path, &Task)> {
        self.tasks.iter()
    }

    /// Returns the failure of the work at `path`, whether or not the run tolerates it.
    pub(crate) fn failure(&self, path: &Path) -> Option<&Failure> {
        self.task(path)?.failure.as_ref()
    }

    /// Returns the items of the `for_each` that is in progress at `path`.
    pub(crate) fn items(&self, path: &Path) -> Option<&[Value]> {
        self.task(path)?.items.as_deref()
    }

    pub(crate) fn activity(&self, path: &Path) -> Option<&Activity> {
        self.task(path)?.activity.as_deref()
    }

    /// Returns the calls that the work at `path` has made in all of its attempts.
    pub(crate) fn all_calls(&self, path: &Path) -> &[CallRecord] {
        match self.activity(path) {
            Some(activity) => &activity.calls,
            None => &[],
        }
    }

    /// Returns the calls that the work at `path` has made in its latest attempt.
    pub(crate) fn attempt_calls(&self, path: &Path) -> &[CallRecord] {
        match self.activity(path) {
            Some(activity) => activity.attempt_calls(),
            None => &[],
        }
    }
}

// Folding events into the state.
impl RunState {
    pub(crate) fn new(header: RunHeader, started_at: Timestamp) -> Self {
        let mut tasks = foldhash::HashMap::default();
        tasks.insert(Path::root(), Task::default());

        Self {
            language: header.language.clone(),
            failed_paths: BTreeSet::new(),
            is_first_release: header.is_of_first_release(),
            size: size::of_value(&header.input),
            files: HeldFiles::of(&header.files),
            run_variable: json!({"id": header.id, "started_at": started_at}),
            carried_loops: HashMap::new(),
            header,
            started_at,
            ended_at: None,
            forks: Vec::new(),
            takeovers_without_progress: 0,
            assignments: HashMap::new(),
            first_in_rollout: HashMap::new(),
            allowed_calls: CallCounts::default(),
            open_waits: Waits::default(),
            mailbox: Mailbox::default(),
            tasks,
        }
    }

    /// Folds a log. Returns `None` if the log does not begin with a header.
    pub fn replay(events: &[Event]) -> Option<Self> {
        let (first, rest) = events.split_first()?;
        let Fact::Admitted(header) = &first.fact else {
            return None;
        };

        let mut state = Self::new((**header).clone(), first.at);
        for event in rest {
            state.apply(event);
        }
        Some(state)
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let fact = &event.fact;
        self.size += size::of_fact(fact);
        self.count_takeovers(fact);

        // The first three change no work, so a run that waits or has ended stays as it is.
        match fact {
            Fact::Forked(fork) => self.forks.push(fork.clone()),
            Fact::EventReceived(received) => self.mailbox.add(received),
            Fact::Stopped => {}
            _ => self.apply_to_work(event),
        }
    }

    fn count_takeovers(&mut self, fact: &Fact) {
        match fact {
            Fact::Resumed { .. } => self.takeovers_without_progress += 1,
            Fact::Stopped
            | Fact::Paused
            | Fact::TurnAnswered { .. }
            | Fact::CallEnded(_)
            | Fact::WaitAnswered(_)
            | Fact::EventTaken { .. }
            | Fact::RetryScheduled { .. }
            | Fact::Succeeded(_)
            | Fact::Failed { .. } => self.takeovers_without_progress = 0,
            _ => {}
        }
    }

    fn apply_to_work(&mut self, event: &Event) {
        let Event { at, path, fact } = event;

        // Spending counts for all the work around the path. The same walk creates missing tasks.
        if Usage::is_changed_by(fact) || !self.tasks.contains_key(path) {
            for ancestor in path.ancestors() {
                self.tasks.entry(ancestor).or_default().usage.count(fact);
            }
        }
        if self.status() == Status::Waiting {
            self.tasks.entry(Path::root()).or_default().status = Status::Running;
        }

        if let Some(task) = self.tasks.get_mut(path) {
            task.apply(fact);
            if task.fatal_failure().is_some() {
                self.failed_paths.insert(path.clone());
            }
        }
        self.apply_to_waits(path, fact);
        self.apply_to_run(path, fact);

        if path.is_root() {
            self.ended_at = self.status().has_ended().then_some(*at);
        }
    }

    fn apply_to_waits(&mut self, path: &Path, fact: &Fact) {
        match fact {
            Fact::WaitOpened(request) => {
                let call = self.open_call(path).map(HeldCall::from);
                self.open_waits.open_for_person(path, request, call);
            }
            Fact::EventAwaited {
                subject,
                expires_at,
                schema,
            } => {
                let awaited = AwaitedEvent::new(subject.clone(), schema.clone());
                self.open_waits
                    .open_for_event(path, awaited, Timestamp(*expires_at));
            }
            Fact::TimerSet { at } => self.open_waits.open_timer(path, Timestamp(*at)),
            Fact::EventTaken { id } => self.take_event(path, id),
            Fact::WaitAnswered(_)
            | Fact::CallAllowed { .. }
            | Fact::CallEnded(_)
            | Fact::Failed { .. } => self.open_waits.close(path),
            // A wait that has reached its deadline has no fact of its own. It ends with its
            // attempt.
            Fact::Succeeded(_) | Fact::RetryScheduled { .. } => {
                let wait = self.open_waits.get(path);
                if wait.is_some_and(|wait| wait.deadline.is_some()) {
                    self.open_waits.close(path);
                }
            }
            Fact::Cancelled { .. } => self.open_waits.close_all(),
            _ => {}
        }
    }

    /// Moves an event from the mailbox to the attempt that has waited for it.
    fn take_event(&mut self, path: &Path, id: &str) {
        self.open_waits.close(path);
        let data = self.mailbox.take(id);

        if let Some(task) = self.tasks.get_mut(path)
            && let Some(activity) = &mut task.activity
        {
            activity.attempt.event_data = data;
        }
    }

    /// Applies what a fact means beyond its own task.
    fn apply_to_run(&mut self, path: &Path, fact: &Fact) {
        match fact {
            Fact::Resumed {
                runtime_version,
                forced_model,
            } => {
                self.is_first_release = runtime_version == FIRST_RELEASE;
                self.header.forced_model.clone_from(forced_model);
                if self.status() == Status::Failed {
                    self.reopen_failed_work(&Path::root());
                    // The run may have failed on a candidate that has been rolled back since.
                    self.assignments.clear();
                    // Other runs of its queue may have taken these since. The store hands out the
                    // rest again when the run listens for them.
                    if self.header.concurrency.is_some() {
                        self.mailbox.forget_unread();
                    }
                }
            }
            Fact::Cancelled { .. } => self.cancel_unfinished_work(),
            Fact::FilesAdded(files) => self.files.add(files),
            Fact::Assigned(assignment) => {
                let key = (assignment.rollout, assignment.key.clone());
                self.assignments.insert(key, (**assignment).clone());
            }
            Fact::Started(start) if let Some(key) = &start.assignment_key => {
                self.first_in_rollout
                    .entry(key.clone())
                    .or_insert_with(|| path.clone());
            }
            Fact::SkillUsed(usage) if let Some(key) = &usage.assignment_key => {
                self.first_in_rollout
                    .entry(key.clone())
                    .or_insert_with(|| path.clone());
            }
            Fact::RetryScheduled { .. } if self.runs_child_workflow(path) => {
                self.reopen_failed_work(path);
            }
            Fact::ItemsCarried { step, carried } => {
                self.carried_loops.insert(step.clone(), (**carried).clone());
            }
            Fact::LoopStarted { .. } => self.start_loop(path),
            Fact::LoopEnded { failure } => self.end_loop(path, failure.clone()),
            Fact::CallAllowed { .. } | Fact::WaitAnswered(_) | Fact::CallEnded(_) => {
                self.apply_call_to_run(path, fact);
            }
            _ => {}
        }
    }

    fn apply_call_to_run(&mut self, path: &Path, fact: &Fact) {
        let Some(call) = self.tasks.get_mut(path).and_then(Task::last_call_mut) else {
            return;
        };

        match fact {
            Fact::CallAllowed { .. } => self.allowed_calls.add(call),
            Fact::WaitAnswered(response) if response.answer == Answer::Reject => {
                self.allowed_calls.remove(call);
            }
            Fact::CallEnded(ending) => match &**ending {
                CallEnding::Succeeded(result) if call.capability == LANGUAGE_SKILLS => {
                    self.language = Some(Language {
                        step: path.clone(),
                        resolved: result.clone(),
                    });
                }
                CallEnding::Failed { failure, .. } if self.is_first_release => {
                    call.is_failure_unproved = call.send_count > 0 && !failure.by_decision;
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn runs_child_workflow(&self, path: &Path) -> bool {
        self.activity(path)
            .is_some_and(|activity| activity.start.kind == StepKind::Workflow)
    }

    fn cancel_unfinished_work(&mut self) {
        for task in self.tasks.values_mut() {
            if !task.status.has_ended() {
                task.status = Status::Cancelled;
            }
        }
    }

    /// Gives a new attempt to the failed work at `root` and below it.
    ///
    /// A tolerated failure stands, since later steps have already seen its null output.
    fn reopen_failed_work(&mut self, root: &Path) {
        let mut below_root = Vec::new();
        for path in self.failed_paths.range(root..) {
            if !path.as_str().starts_with(root.as_str()) {
                break;
            }
            if root.is_root() || path.is_within(root.as_str()) {
                below_root.push(path.clone());
            }
        }

        for path in below_root {
            self.failed_paths.remove(&path);
            if let Some(task) = self.tasks.get_mut(&path)
                && task.fatal_failure().is_some()
            {
                task.reopen();
            }
        }
    }
}
