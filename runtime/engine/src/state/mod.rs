//! Where a run stands: the fold of its events. Nothing here evaluates or decides anything.

mod activity;
mod call;
mod counts;
pub(crate) mod size;

use std::collections::{BTreeSet, HashMap};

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
pub(crate) use self::counts::CallCounts;
use crate::event::{
    Answer, AssignmentKey, Ending, Event, FIRST_RELEASE, Fact, Language, Pin, RunHeader, StepKind,
};
use crate::{Failure, Path, RunId, Status, Timestamp, Usage};

#[derive(Clone, Debug)]
pub struct RunState {
    pub admission: RunHeader,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub language: Option<Language>,
    /// The runs that have been forked from this one.
    pub forks: Vec<RunId>,
    /// About how many bytes of data the log holds.
    pub(crate) size: usize,
    /// How often a driver has taken the run over since it last got anywhere.
    pub(crate) fruitless_takeovers: u32,
    pub(crate) assignments: HashMap<AssignmentKey, Assignment>,
    /// The work that first began under each of those.
    pub(crate) first_in_rollout: HashMap<AssignmentKey, Path>,
    /// Work that has started. The run itself is at the root.
    tasks: foldhash::HashMap<Path, Task>,
    waits: IndexMap<Path, Wait>,
    /// Of those, with their numbers, so that finding the first takes no walk over all.
    expiries: BTreeSet<(Timestamp, u32)>,
    waits_opened: u32,
    pub(crate) let_through: CallCounts,
    /// Whether the facts that are being folded were recorded by stipule 0.1.0.
    is_first_release: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub status: Status,
    pub output: Value,
    pub failure: Option<Failure>,
    pub tolerated: bool,
    /// The approval that was not given, if that is why it was skipped.
    pub held_back_by: Option<Path>,
    /// A fork has no log of a kept step's child workflow, and is told this instead.
    pub refused_inside: Option<Path>,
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
    /// For a write in doubt, the `approval` steps that came before it.
    #[serde(skip)]
    pub approval_steps: Vec<Path>,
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
        (
            self.expires_at
                .unwrap_or(Timestamp::NEVER)
                .min(Timestamp::NEVER),
            self.number,
        )
    }
}

impl Task {
    /// The failure, if it is one that stops the work around it.
    pub(crate) fn fatal_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|_| !self.tolerated)
    }
}

impl RunState {
    pub(crate) fn new(admission: RunHeader, at: Timestamp) -> Self {
        Self {
            language: admission.language.clone(),
            is_first_release: admission.is_of_first_release(),
            size: size::of_value(&admission.input),
            admission,
            started_at: at,
            ended_at: None,
            forks: Vec::new(),
            fruitless_takeovers: 0,
            assignments: HashMap::new(),
            first_in_rollout: HashMap::new(),
            tasks: [(Path::root(), Task::default())].into_iter().collect(),
            waits: IndexMap::new(),
            expiries: BTreeSet::new(),
            waits_opened: 0,
            let_through: CallCounts::default(),
        }
    }

    /// Folds a log. Gives nothing if it does not begin with an admission.
    pub fn replay(events: &[Event]) -> Option<Self> {
        let (
            Event {
                at,
                fact: Fact::Admitted(admission),
                ..
            },
            rest,
        ) = events.split_first()?
        else {
            return None;
        };
        let mut state = Self::new((**admission).clone(), *at);
        rest.iter().for_each(|event| state.apply(event));
        Some(state)
    }

    /// By the log alone, which cannot tell that a driver has died.
    pub fn status(&self) -> Status {
        self.task(&Path::root())
            .map_or(Status::Running, |root| root.status)
    }

    /// A failed run can be tried again; one that succeeded or was cancelled is over, as is a
    /// shadow.
    pub fn can_go_on(&self) -> bool {
        !matches!(self.status(), Status::Succeeded | Status::Cancelled)
            && self.admission.shadow_of.is_none()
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

    /// Returns the version of the skill that the work at `path` runs, if it runs one.
    pub fn skill_at(&self, path: &Path) -> Option<&Pin> {
        let StepKind::Skill(reference) = &self.activity(path)?.start.doer else {
            return None;
        };
        self.admission.pin(reference)
    }

    /// Returns each path whose model has been asked and has not answered, with the number of such
    /// turns.
    pub(crate) fn unanswered_turns(&self) -> impl Iterator<Item = (&Path, u32)> {
        let running = self
            .tasks
            .iter()
            .filter(|(_, task)| task.status == Status::Running);
        running.filter_map(|(path, task)| {
            let activity = task
                .activity
                .as_ref()
                .filter(|activity| activity.next_attempt_at.is_none())?;
            (activity.attempt.unanswered_turns > 0)
                .then_some((path, activity.attempt.unanswered_turns))
        })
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

    pub(crate) fn apply(&mut self, event: &Event) {
        let Event { at, path, fact } = event;
        self.size += size::of_fact(fact);
        self.count_takeovers(fact);
        match fact {
            Fact::Forked(fork) => return self.forks.push(fork.clone()),
            Fact::Stopped => return,
            _ => {}
        }

        if Usage::is_changed_by(fact) || !self.tasks.contains_key(path) {
            path.lineage()
                .for_each(|part| self.tasks.entry(part).or_default().usage.count(fact));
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

    fn count_takeovers(&mut self, fact: &Fact) {
        match fact {
            Fact::Resumed { .. } => self.fruitless_takeovers += 1,
            Fact::Stopped
            | Fact::Paused
            | Fact::TurnAnswered { .. }
            | Fact::CallEnded(_)
            | Fact::WaitAnswered(_)
            | Fact::RetryScheduled { .. }
            | Fact::Succeeded(_)
            | Fact::Failed { .. } => self.fruitless_takeovers = 0,
            _ => {}
        }
    }

    fn apply_to_task(&mut self, path: &Path, fact: &Fact) {
        let Some(task) = self.tasks.get_mut(path) else {
            return;
        };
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
            Fact::Kept {
                status,
                output,
                failure,
                held_back_by,
                refused_inside,
            } => {
                end(*status, output, failure);
                task.held_back_by.clone_from(held_back_by);
                task.refused_inside.clone_from(refused_inside);
            }
            Fact::Skipped => task.status = Status::Skipped,
            Fact::HeldBack(approval) => {
                task.status = Status::Skipped;
                task.held_back_by = Some(approval.clone());
            }
            Fact::Paused => task.status = Status::Waiting,
            Fact::LoopStarted { items } => task.items = Some(items.clone()),
            Fact::Failed { failure, tolerated } => {
                (task.status, task.failure, task.tolerated) =
                    (Status::Failed, Some(failure.clone()), *tolerated)
            }
            Fact::Started(start) if task.activity.is_none() => {
                task.activity = Some(Box::new(Activity::new((**start).clone())))
            }
            _ => task
                .activity
                .iter_mut()
                .for_each(|activity| activity.apply(fact)),
        }
    }

    /// What a fact means beyond its own task.
    fn apply_to_run(&mut self, path: &Path, fact: &Fact) {
        match fact {
            Fact::Resumed {
                runtime_version,
                forced_model,
            } => {
                self.is_first_release = runtime_version == FIRST_RELEASE;
                self.admission.forced_model.clone_from(forced_model);
                if self.status() == Status::Failed {
                    self.reopen(|_| true);
                    // It may have failed on a candidate that has been rolled back since.
                    self.assignments.clear();
                }
            }
            Fact::Assigned(it) => {
                _ = self
                    .assignments
                    .insert((it.rollout, it.key.clone()), (**it).clone())
            }
            Fact::Started(start) if let Some(lot) = &start.lot => {
                self.first_in_rollout
                    .entry(lot.clone())
                    .or_insert_with(|| path.clone());
            }
            Fact::RetryScheduled { .. }
                if self
                    .activity(path)
                    .is_some_and(|activity| activity.start.doer == StepKind::Workflow) =>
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
            Fact::CallAllowed { .. } | Fact::WaitAnswered(_) | Fact::CallEnded(_) => {
                self.apply_call_to_run(path, fact)
            }
            Fact::WaitOpened(question) => {
                self.waits_opened += 1;
                let (message, approval, expires_at) = (
                    question.message.clone(),
                    question.approval.clone(),
                    question.expires_at.map(Timestamp),
                );
                let wait = Wait {
                    step: path.clone(),
                    kind: question.kind,
                    message,
                    approval,
                    expires_at,
                    number: self.waits_opened,
                    call: self.open_call(path).map(|it| HeldCall {
                        capability: it.capability.clone(),
                        args: it.args.clone(),
                    }),
                    approval_steps: question.approval_steps.clone(),
                };
                self.close_wait(path);
                self.expiries.insert(wait.expiry());
                self.waits.insert(path.clone(), wait);
            }
            Fact::Failed { .. } => self.close_wait(path),
            _ => {}
        }
    }

    fn apply_call_to_run(&mut self, path: &Path, fact: &Fact) {
        self.close_wait(path);
        let Some(call) = self
            .tasks
            .get_mut(path)
            .and_then(|task| task.activity.as_mut()?.calls.last_mut())
        else {
            return;
        };

        match fact {
            Fact::CallAllowed { .. } => self.let_through.add(call),
            Fact::WaitAnswered(response) if response.answer == Answer::Reject => {
                self.let_through.remove(call)
            }
            Fact::CallEnded(ending) => match &**ending {
                Ending::Succeeded(resolved) if call.capability == LANGUAGE_SKILLS => {
                    self.language = Some(Language {
                        step: path.clone(),
                        resolved: resolved.clone(),
                    });
                }
                Ending::Failed { failure, .. } if self.is_first_release => {
                    call.is_failure_unproved = call.sendings > 0 && !failure.by_decision;
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn close_wait(&mut self, path: &Path) {
        self.waits
            .shift_remove(path)
            .into_iter()
            .for_each(|wait| _ = self.expiries.remove(&wait.expiry()));
    }

    fn gather(&mut self, path: &Path, failure: Option<Failure>) {
        let count = self.items(path).map_or(0, <[Value]>::len);
        let output = (0..count)
            .map(|index| {
                self.tasks
                    .remove(&path.item(index))
                    .unwrap_or_default()
                    .output
            })
            .collect();
        let status = if failure.is_some() {
            Status::Failed
        } else {
            Status::Succeeded
        };
        self.tasks.insert(
            path.clone(),
            Task {
                status,
                output,
                failure,
                tolerated: true,
                usage: self.usage(path),
                ..Task::default()
            },
        );
    }

    /// Failed work gets a new attempt, and keeps its finished parts and writes.
    /// A tolerated failure stands, since later steps have already seen its null.
    fn reopen(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        for (_, task) in self
            .tasks
            .iter_mut()
            .filter(|(path, task)| task.fatal_failure().is_some() && is_wanted(path))
        {
            (task.status, task.failure) = (Status::Running, None);
            task.activity
                .iter_mut()
                .for_each(|activity| activity.reopen());
        }
    }
}
