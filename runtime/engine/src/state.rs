//! Where a run stands: the fold of its events. Nothing here evaluates or decides anything.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::event::{Admission, Event, Fact, SkillStart};
use crate::gateway::{Message, Role};
use crate::{Failure, Path, Timestamp};

/// Of a run or a step. Only steps are pending or skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    #[default]
    Running,
    Waiting,
    Interrupted,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

impl Status {
    pub const OF_RUNS: [Self; 6] =
        [Self::Running, Self::Waiting, Self::Interrupted, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled | Self::Skipped)
    }

    /// The status of work in a run that has this `standing`: nothing runs in a run without a driver.
    pub(crate) fn given(self, standing: Self) -> Self {
        if (self, standing) == (Self::Running, Self::Interrupted) { standing } else { self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::OF_RUNS.into_iter().find(|status| status.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| stipule_contracts::suggest::advice(text, Self::OF_RUNS.map(Self::name)).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Absent as soon as one answer's cost is unknown.
    pub cost_usd: Option<f64>,
}

impl Default for Usage {
    fn default() -> Self {
        Self { model_calls: 0, input_tokens: 0, output_tokens: 0, cost_usd: Some(0.0) }
    }
}

impl Usage {
    pub fn count(&mut self, fact: &Fact) {
        match fact {
            Fact::TurnRequested(_) => self.model_calls += 1,
            Fact::TurnAnswered { reply, cost } => {
                let tokens = reply.tokens.unwrap_or_default();
                self.input_tokens = self.input_tokens.saturating_add(tokens.input);
                self.output_tokens = self.output_tokens.saturating_add(tokens.output);
                self.cost_usd = self.cost_usd.zip(*cost).map(|(so_far, cost)| so_far + cost);
            }
            _ => {}
        }
    }
}

#[derive(Clone, Debug)]
pub struct RunState {
    pub admission: Admission,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub usage: Usage,
    /// Work that has started. The run itself is at the root.
    tasks: HashMap<Path, Task>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub status: Status,
    pub output: Value,
    pub failure: Option<Failure>,
    pub tolerated: bool,
    pub work: Work,
}

/// What unfinished work needs in order to go on.
#[derive(Clone, Debug, Default)]
pub(crate) enum Work {
    #[default]
    None,
    Workflow,
    Loop(Vec<Value>),
    Conversation(Box<Conversation>),
}

#[derive(Clone, Debug)]
pub(crate) struct Conversation {
    pub start: SkillStart,
    /// What followed the first question.
    pub messages: Vec<Message>,
    pub turns: u32,
    pub repairs: u32,
}

impl Task {
    /// The failure, if it is one that stops the work around it.
    pub(crate) fn fatal_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|_| !self.tolerated)
    }
}

impl RunState {
    pub(crate) fn new(admission: Admission, at: Timestamp) -> Self {
        let tasks = [(Path::root(), Task { work: Work::Workflow, ..Task::default() })].into();
        Self { admission, started_at: at, ended_at: None, usage: Usage::default(), tasks }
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

    /// A failed run can be tried again; one that succeeded or was cancelled is over.
    pub fn can_go_on(&self) -> bool {
        !matches!(self.status(), Status::Succeeded | Status::Cancelled)
    }

    pub(crate) fn task(&self, path: &Path) -> Option<&Task> {
        self.tasks.get(path)
    }

    pub(crate) fn items(&self, path: &Path) -> Option<&[Value]> {
        match &self.task(path)?.work {
            Work::Loop(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn conversation(&self, path: &Path) -> Option<&Conversation> {
        match &self.task(path)?.work {
            Work::Conversation(conversation) => Some(conversation),
            _ => None,
        }
    }

    pub(crate) fn apply(&mut self, Event { at, path, fact }: &Event) {
        self.usage.count(fact);
        let task = self.tasks.entry(path.clone()).or_default();
        match (fact, &mut task.work) {
            (Fact::Admitted(_) | Fact::TurnRequested(_), _) => {}
            (Fact::Resumed { forced_model, .. }, _) => {
                self.admission.forced_model.clone_from(forced_model);
                if self.status() == Status::Failed {
                    self.reopen();
                }
            }
            (Fact::Cancelled { .. }, _) => {
                self.tasks
                    .values_mut()
                    .filter(|task| !task.status.has_ended())
                    .for_each(|task| task.status = Status::Cancelled);
            }
            (Fact::Skipped, _) => task.status = Status::Skipped,
            (Fact::LoopStarted { items }, work) => *work = Work::Loop(items.clone()),
            (Fact::LoopEnded { failure }, _) => self.gather(path, failure.clone()),
            (Fact::SkillStarted(start), work) => {
                *work = Work::Conversation(Box::new(Conversation {
                    start: (**start).clone(),
                    messages: Vec::new(),
                    turns: 0,
                    repairs: 0,
                }));
            }
            (Fact::TurnAnswered { reply, .. }, Work::Conversation(conversation)) => {
                conversation.turns += 1;
                conversation.messages.push(Role::Assistant.says(&reply.text));
            }
            (Fact::RepairAsked(request), Work::Conversation(conversation)) => {
                conversation.repairs += 1;
                conversation.messages.push(Role::User.says(request));
            }
            (Fact::TurnAnswered { .. } | Fact::RepairAsked(_), _) => {}
            (Fact::Succeeded(output), _) => {
                *task = Task { status: Status::Succeeded, output: output.clone(), ..Task::default() }
            }
            (Fact::Failed { failure, tolerated }, _) => {
                (task.status, task.failure, task.tolerated) = (Status::Failed, Some(failure.clone()), *tolerated);
            }
        }
        if path.is_root() {
            self.ended_at = self.status().has_ended().then_some(*at);
        }
    }

    fn gather(&mut self, path: &Path, failure: Option<Failure>) {
        let count = self.items(path).map_or(0, <[Value]>::len);
        let output = (0..count).map(|index| self.tasks.remove(&path.item(index)).unwrap_or_default().output).collect();
        let status = if failure.is_some() { Status::Failed } else { Status::Succeeded };
        self.tasks.insert(path.clone(), Task { status, output, failure, tolerated: true, work: Work::None });
    }

    /// Work made of parts keeps the parts that are done; other failed work starts afresh.
    /// A tolerated failure stands, since later steps have already seen its null.
    fn reopen(&mut self) {
        self.tasks.retain(|_, task| {
            if task.fatal_failure().is_none() {
                return true;
            }
            (task.status, task.failure) = (Status::Running, None);
            matches!(task.work, Work::Workflow | Work::Loop(_))
        });
    }
}
