//! Where a run stands: the fold of its events. Nothing here evaluates or decides anything.

mod activity;
mod call;

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_plan::built_in::LANGUAGE_SKILLS;
use stipule_plan::policy::Approval;
use stipule_rollout::Assignment;

pub(crate) use self::activity::Activity;
pub(crate) use self::call::Stage;
pub use self::call::{Call, Outcome};
use crate::event::{Admission, Answer, Doer, Ending, Event, Fact, Language, Lot};
use crate::{Failure, Path, Status, Timestamp, Usage};

#[derive(Clone, Debug)]
pub struct RunState {
    pub admission: Admission,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub language: Option<Language>,
    pub(crate) assignments: HashMap<Lot, Assignment>,
    /// The work that first began under each of those.
    pub(crate) first_in_rollout: HashMap<Lot, Path>,
    /// Work that has started. The run itself is at the root.
    tasks: foldhash::HashMap<Path, Task>,
    waits: IndexMap<Path, Wait>,
    /// Of those, with their numbers, so that finding the first takes no walk over all.
    expiries: BTreeSet<(Timestamp, u32)>,
    waits_opened: u32,
    /// For each of policy's rules, the calls that it has let through.
    let_through: HashMap<String, HashSet<String>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub status: Status,
    pub output: Value,
    pub failure: Option<Failure>,
    pub tolerated: bool,
    /// By it and all its parts, in every attempt.
    pub usage: Usage,
    pub items: Option<Vec<Value>>,
    pub activity: Option<Box<Activity>>,
}

/// A question that a person has yet to answer.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Wait {
    pub step: Path,
    pub kind: WaitKind,
    pub message: String,
    #[serde(flatten)]
    pub approval: Approval,
    pub expires_at: Option<Timestamp>,
    /// Its place among all that the run has asked.
    pub number: u32,
    /// The call that is to be approved, or is in doubt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<HeldCall>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HeldCall {
    pub capability: String,
    pub args: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Approval,
    InDoubt,
}

impl Wait {
    fn expiry(&self) -> (Timestamp, u32) {
        (self.expires_at.unwrap_or(Timestamp::NEVER).min(Timestamp::NEVER), self.number)
    }
}

impl Task {
    /// The failure, if it is one that stops the work around it.
    pub(crate) fn fatal_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|_| !self.tolerated)
    }
}

impl RunState {
    pub(crate) fn new(admission: Admission, at: Timestamp) -> Self {
        let (tasks, waits, let_through) =
            ([(Path::root(), Task::default())].into_iter().collect(), IndexMap::new(), HashMap::new());
        Self {
            language: admission.language.clone(),
            admission,
            started_at: at,
            ended_at: None,
            assignments: HashMap::new(),
            first_in_rollout: HashMap::new(),
            tasks,
            waits,
            expiries: BTreeSet::new(),
            waits_opened: 0,
            let_through,
        }
    }

    /// Folds a log. Gives nothing if it does not begin with an admission.
    pub fn replay(events: &[Event]) -> Option<Self> {
        let (Event { at, fact: Fact::Admitted(admission), .. }, rest) = events.split_first()? else { return None };
        let mut state = Self::new((**admission).clone(), *at);
        rest.iter().for_each(|event| state.apply(event));
        Some(state)
    }

    /// By the log alone, which cannot tell that a driver has died.
    pub fn status(&self) -> Status {
        self.task(&Path::root()).map_or(Status::Running, |root| root.status)
    }

    /// A failed run can be tried again; one that succeeded or was cancelled is over, as is a shadow.
    pub fn can_go_on(&self) -> bool {
        !matches!(self.status(), Status::Succeeded | Status::Cancelled) && self.admission.shadow_of.is_none()
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.waits.values()
    }

    /// When the first of its waits runs out of time, if it has any.
    pub(crate) fn first_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|(at, _)| *at)
    }

    /// The call that the work at `path` has under way.
    pub fn open_call(&self, path: &Path) -> Option<&Call> {
        self.activity(path)?.open_call()
    }

    pub(crate) fn wait(&self, path: &Path) -> Option<&Wait> {
        self.waits.get(path)
    }

    pub(crate) fn usage(&self, path: &Path) -> Usage {
        self.task(path).map(|task| task.usage).unwrap_or_default()
    }

    pub(crate) fn task(&self, path: &Path) -> Option<&Task> {
        self.tasks.get(path)
    }

    pub(crate) fn items(&self, path: &Path) -> Option<&[Value]> {
        self.task(path)?.items.as_deref()
    }

    pub(crate) fn activity(&self, path: &Path) -> Option<&Activity> {
        self.task(path)?.activity.as_deref()
    }

    /// How many calls other than `call` a rule has let through.
    pub(crate) fn let_through(&self, rule_key: &str, call: &Call) -> usize {
        self.let_through.get(rule_key).map_or(0, |calls| calls.len() - usize::from(calls.contains(&call.ticket)))
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let Event { at, path, fact } = event;
        if matches!(fact, Fact::TurnRequested(_) | Fact::TurnAnswered { .. }) || !self.tasks.contains_key(path) {
            path.lineage().for_each(|part| self.tasks.entry(part).or_default().usage.count(fact));
        }
        if self.status() == Status::Waiting {
            self.tasks.entry(Path::root()).or_default().status = Status::Running;
        }
        self.apply_to_task(path, fact);
        self.apply_to_run(path, fact);
        if path.is_root() {
            self.ended_at = self.status().has_ended().then_some(*at);
        }
    }

    fn apply_to_task(&mut self, path: &Path, fact: &Fact) {
        let Some(task) = self.tasks.get_mut(path) else { return };
        let mut end = |status, output: &Value, failure: &Option<Failure>| {
            *task = Task {
                status,
                output: output.clone(),
                failure: failure.clone(),
                tolerated: true,
                usage: task.usage,
                ..Task::default()
            };
        };
        match fact {
            Fact::Succeeded(output) => end(Status::Succeeded, output, &None),
            Fact::Kept { status, output, failure } => end(*status, output, failure),
            Fact::Skipped => task.status = Status::Skipped,
            Fact::Paused => task.status = Status::Waiting,
            Fact::LoopStarted { items } => task.items = Some(items.clone()),
            Fact::Failed { failure, tolerated } => {
                (task.status, task.failure, task.tolerated) = (Status::Failed, Some(failure.clone()), *tolerated)
            }
            Fact::Started(start) if task.activity.is_none() => {
                task.activity = Some(Box::new(Activity::new((**start).clone())))
            }
            _ => task.activity.iter_mut().for_each(|activity| activity.apply(fact)),
        }
    }

    /// What a fact means beyond its own task.
    fn apply_to_run(&mut self, path: &Path, fact: &Fact) {
        let open_call = || self.open_call(path).map(|call| call.ticket.clone());
        match fact {
            Fact::Resumed { forced_model, .. } => {
                self.admission.forced_model.clone_from(forced_model);
                if self.status() == Status::Failed {
                    self.reopen(|_| true);
                    // It may have failed on a candidate that has been rolled back since.
                    self.assignments.clear();
                }
            }
            Fact::Assigned(it) => _ = self.assignments.insert((it.rollout, it.key.clone()), (**it).clone()),
            Fact::Started(start) if let Some(lot) = &start.lot => {
                self.first_in_rollout.entry(lot.clone()).or_insert_with(|| path.clone());
            }
            Fact::RetryScheduled { .. }
                if self.activity(path).is_some_and(|activity| activity.start.doer == Doer::Workflow) =>
            {
                self.reopen(|part| part.is_within(path.as_str()));
            }
            Fact::Cancelled { .. } => {
                self.tasks
                    .values_mut()
                    .filter(|task| !task.status.has_ended())
                    .for_each(|task| task.status = Status::Cancelled);
                (self.waits, self.expiries) = Default::default();
            }
            Fact::LoopEnded { failure } => self.gather(path, failure.clone()),
            Fact::CallAllowed { rule_key, .. } => {
                let ticket = open_call();
                self.let_through.entry(rule_key.clone()).or_default().extend(ticket);
            }
            Fact::WaitOpened(question) => {
                self.waits_opened += 1;
                let (message, approval, expires_at) =
                    (question.message.clone(), question.approval.clone(), question.expires_at.map(Timestamp));
                let wait = Wait {
                    step: path.clone(),
                    kind: question.kind,
                    message,
                    approval,
                    expires_at,
                    number: self.waits_opened,
                    call: self
                        .open_call(path)
                        .map(|it| HeldCall { capability: it.capability.clone(), args: it.args.clone() }),
                };
                self.close_wait(path);
                self.expiries.insert(wait.expiry());
                self.waits.insert(path.clone(), wait);
            }
            Fact::WaitAnswered(response) => {
                if let Some(ticket) = open_call().filter(|_| response.answer == Answer::Reject) {
                    self.let_through.values_mut().for_each(|calls| _ = calls.remove(&ticket));
                }
                self.close_wait(path);
            }
            Fact::CallEnded(ending) => {
                let latest = self.activity(path).and_then(|activity| activity.calls.last());
                if let (Ending::Succeeded(resolved), true) =
                    (&**ending, latest.is_some_and(|call| call.capability == LANGUAGE_SKILLS))
                {
                    self.language = Some(Language { step: path.clone(), resolved: resolved.clone() });
                }
                self.close_wait(path);
            }
            Fact::Failed { .. } => self.close_wait(path),
            _ => {}
        }
    }

    fn close_wait(&mut self, path: &Path) {
        self.waits.shift_remove(path).into_iter().for_each(|wait| _ = self.expiries.remove(&wait.expiry()));
    }

    fn gather(&mut self, path: &Path, failure: Option<Failure>) {
        let count = self.items(path).map_or(0, <[Value]>::len);
        let output = (0..count).map(|index| self.tasks.remove(&path.item(index)).unwrap_or_default().output).collect();
        let status = if failure.is_some() { Status::Failed } else { Status::Succeeded };
        self.tasks.insert(
            path.clone(),
            Task { status, output, failure, tolerated: true, usage: self.usage(path), ..Task::default() },
        );
    }

    /// Failed work gets a new attempt, and keeps its finished parts and writes.
    /// A tolerated failure stands, since later steps have already seen its null.
    fn reopen(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        for (_, task) in self.tasks.iter_mut().filter(|(path, task)| task.fatal_failure().is_some() && is_wanted(path))
        {
            (task.status, task.failure) = (Status::Running, None);
            task.activity.iter_mut().for_each(|activity| activity.reopen());
        }
    }
}
