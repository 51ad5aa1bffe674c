//! A run as nested spans of time.
//!
//! The timeline is a fold of the log, so an exported trace and a waterfall in the terminal show the
//! same spans. Each piece of work has a span, and inside it a *leaf* span for each of its turns,
//! calls and waits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_plan::ModelId;

use super::decision::SkillUsed;
use crate::event::{CallEnding, CallProposal, CallPurpose, Event, Fact, RunHeader, StepKind};
use crate::{Failure, Path, Status, Timestamp, Usage, WaitKind};

/// A span of time in which a run did one thing.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Span {
    /// The number of the span, in the order in which spans were opened.
    pub id: usize,
    /// The id of the span that this one is inside.
    pub parent: Option<usize>,
    /// The work that the span belongs to.
    pub step: Path,
    /// What was done in the span.
    #[serde(flatten)]
    pub work: SpanWork,
    /// How the span ended, or its current status.
    pub status: Status,
    /// When the span was opened.
    pub started_at: Timestamp,
    /// When the span was closed.
    pub ended_at: Option<Timestamp>,
    /// Why the work in the span failed.
    pub error: Option<Failure>,
    /// What was spent on models in the span.
    #[serde(skip_serializing_if = "Usage::is_empty")]
    pub usage: Usage,
}

/// What is done in a span.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "Work")]
pub enum SpanWork {
    /// The span is the whole run.
    Workflow {
        /// The name of the workflow.
        name: String,
    },
    /// The span is one attempt at a step, an item or a round.
    Step {
        /// The version of the skill, if the step runs one.
        skill: Option<SkillUsed>,
    },
    /// The span is one turn of a model.
    Turn {
        /// The model that answered, or else the one that was asked.
        model: Arc<ModelId>,
        /// Whether the reply came from the response cache.
        cached: bool,
    },
    /// The span is a call to a capability.
    Call {
        /// The name of the capability.
        capability: String,
        /// The id that the model gave the call, if a model asked for it.
        tool_call_id: Option<String>,
    },
    /// The span is a wait for a person, an event or a time.
    Wait {
        /// What is waited for.
        reason: WaitKind,
    },
}

/// A receiver of spans as a timeline opens and closes them. The spans around the one that it is
/// given can still be looked up in the timeline.
pub trait SpanListener {
    /// Receives a span that has just been opened.
    fn opened(&mut self, _span: &Span, _timeline: &Timeline) {}

    /// Receives a span that has just been closed, with the fact that closed it.
    fn closed(&mut self, span: Span, cause: &Fact, timeline: &Timeline);
}

impl SpanListener for Vec<Span> {
    fn closed(&mut self, span: Span, _: &Fact, _: &Timeline) {
        self.push(span);
    }
}

/// The fold of a log into spans. It holds only the spans that are open.
#[derive(Default)]
pub struct Timeline {
    header: Option<RunHeader>,
    open_spans: HashMap<usize, Span>,
    /// The id of the open span of each piece of work.
    task_spans: HashMap<Path, usize>,
    /// The id of the open turn, call or wait of each piece of work. It has at most one.
    leaf_spans: HashMap<Path, usize>,
    /// The calls that have been proposed, and have not ended.
    open_calls: HashMap<Path, CallProposal>,
    next_id: usize,
    /// The time of the latest event, at which any span that is closed now ends.
    now: Timestamp,
}

impl Timeline {
    /// Returns every span of a log, parents first. `run_status` is what the store says of the run,
    /// which decides the status of spans that the log leaves open.
    pub fn spans(events: &[Event], run_status: Status) -> Vec<Span> {
        let mut timeline = Self::default();
        let mut spans = Vec::new();
        for event in events {
            timeline.apply(event, &mut spans);
        }

        let mut waiting_paths = HashSet::new();
        for span in timeline.open_spans.values() {
            if span.is_wait() {
                waiting_paths.extend(span.step.ancestors());
            }
        }
        // A step is shown as waiting if any part of it waits, but the run only if all of it does.
        if run_status != Status::Waiting {
            waiting_paths.remove(&Path::root());
        }

        for mut span in timeline.open_spans.into_values() {
            span.status = if waiting_paths.contains(&span.step) {
                Status::Waiting
            } else {
                span.status.within_run(run_status)
            };
            spans.push(span);
        }
        spans.sort_by_key(|span| span.id);
        spans
    }

    /// Returns the span with this id, if it is open.
    pub fn span(&self, id: usize) -> Option<&Span> {
        self.open_spans.get(&id)
    }

    /// Returns the id of the turn, call or wait that is in progress at a path.
    pub fn leaf(&self, path: &Path) -> Option<usize> {
        self.leaf_spans.get(path).copied()
    }

    /// Returns the arguments of the call that is open at a path.
    pub fn arguments(&self, path: &Path) -> Option<&Value> {
        self.open_calls.get(path).map(|call| &call.args)
    }

    /// Returns the run's header, once the first event has been applied.
    pub fn header(&self) -> Option<&RunHeader> {
        self.header.as_ref()
    }

    /// Applies the next event of the log, and passes on the spans that it opens and closes.
    pub fn apply(&mut self, event: &Event, listener: &mut impl SpanListener) {
        let mut update = Update {
            timeline: self,
            event,
            listener,
        };
        update.apply();
    }

    /// Adds what an event has spent to its leaf span, and to all the spans around that.
    fn count_usage(&mut self, event: &Event) {
        if !Usage::is_changed_by(&event.fact) {
            return;
        }
        let mut next_id = self.leaf(&event.path);
        while let Some(id) = next_id
            && let Some(span) = self.open_spans.get_mut(&id)
        {
            span.count_usage(&event.fact);
            next_id = span.parent;
        }
    }
}

impl Span {
    fn is_wait(&self) -> bool {
        matches!(self.work, SpanWork::Wait { .. })
    }

    fn count_usage(&mut self, fact: &Fact) {
        self.usage.count(fact);

        if let SpanWork::Turn { model, cached } = &mut self.work
            && let Fact::TurnAnswered {
                fallback,
                is_cached,
                ..
            } = fact
        {
            *cached = *is_cached;
            if let Some(fallback) = fallback {
                *model = Arc::clone(fallback);
            }
        }
    }
}

/// The application of one event to a timeline.
struct Update<'a, L> {
    timeline: &'a mut Timeline,
    event: &'a Event,
    listener: &'a mut L,
}

impl<L: SpanListener> Update<'_, L> {
    fn apply(&mut self) {
        let event = self.event;
        match &event.fact {
            Fact::Admitted(header) => self.timeline.header = Some((**header).clone()),
            // This comes before the time moves on, so those spans end with the last event of the
            // driver that had them.
            Fact::Resumed { .. } => self.close_interrupted_leaves(),
            Fact::Kept { .. }
            | Fact::ItemsCarried { .. }
            | Fact::Forked(_)
            | Fact::EventReceived(_)
            | Fact::Stopped => return,
            _ => {}
        }
        self.timeline.now = event.at;

        let task_span = self.ensure_task_span(&event.path);
        if let Some(skill) = self.started_skill()
            && let Some(span) = self.timeline.open_spans.get_mut(&task_span)
        {
            // A route's span is opened for its choice, before its own skill is known.
            span.work = SpanWork::Step { skill: Some(skill) };
        }

        self.open_spans_for_fact(task_span);
        self.timeline.count_usage(event);
        self.close_spans_for_fact();
    }

    /// Returns the id of the span of the work at a path. If that is not open, this opens it, after
    /// the spans around it.
    fn ensure_task_span(&mut self, path: &Path) -> usize {
        if let Some(&id) = self.timeline.task_spans.get(path) {
            return id;
        }
        let parent = path.parent().map(|parent| self.ensure_task_span(&parent));

        let work = match &self.timeline.header {
            Some(header) if path.is_root() => SpanWork::Workflow {
                name: header.workflow.clone(),
            },
            _ if *path == self.event.path => SpanWork::Step {
                skill: self.started_skill(),
            },
            _ => SpanWork::Step { skill: None },
        };
        let id = self.open(work, parent, path);
        self.timeline.task_spans.insert(path.clone(), id);
        id
    }

    /// Returns the skill that the event starts, if it starts one.
    fn started_skill(&self) -> Option<SkillUsed> {
        let Fact::Started(start) = &self.event.fact else {
            return None;
        };
        let StepKind::Skill(reference) = &start.kind else {
            return None;
        };
        let header = self.timeline.header.as_ref()?;
        header.pin(reference).map(SkillUsed::from)
    }

    fn open_spans_for_fact(&mut self, task_span: usize) {
        let Event { path, fact, .. } = self.event;
        match fact {
            Fact::TurnRequested(model) => {
                let turn = SpanWork::Turn {
                    model: Arc::clone(model),
                    cached: false,
                };
                self.open_leaf(turn, task_span);
            }
            Fact::CallProposed(proposal) => {
                let proposal = (**proposal).clone();
                self.timeline.open_calls.insert(path.clone(), proposal);
            }
            // A call that is denied or rejected is never sent, but is worth seeing.
            Fact::CallSent | Fact::CallEnded(_) if self.timeline.leaf(path).is_none() => {
                if let Some(proposal) = self.timeline.open_calls.get(path) {
                    self.open_leaf(call_work(proposal), task_span);
                }
            }
            Fact::WaitOpened(request) => {
                self.close_leaf(Status::Interrupted, None);
                let reason = request.kind;
                self.open_leaf(SpanWork::Wait { reason }, task_span);
            }
            Fact::EventAwaited { .. } => {
                let reason = WaitKind::Event;
                self.open_leaf(SpanWork::Wait { reason }, task_span);
            }
            Fact::TimerSet { .. } => {
                let reason = WaitKind::Timer;
                self.open_leaf(SpanWork::Wait { reason }, task_span);
            }
            _ => {}
        }
    }

    fn close_spans_for_fact(&mut self) {
        let Event { path, fact, .. } = self.event;
        match fact {
            Fact::TurnAnswered { .. } | Fact::WaitAnswered(_) | Fact::EventTaken { .. } => {
                self.close_leaf(Status::Succeeded, None);
            }
            Fact::CallEnded(ending) => {
                self.timeline.open_calls.remove(path);
                match &**ending {
                    CallEnding::Succeeded(_) | CallEnding::Reused(_) | CallEnding::Scripted(_) => {
                        self.close_leaf(Status::Succeeded, None);
                    }
                    CallEnding::Failed { failure, .. } | CallEnding::Denied { failure, .. } => {
                        self.close_leaf(Status::Failed, Some(failure));
                    }
                }
            }
            Fact::Skipped | Fact::HeldBack(_) => self.close_task(Status::Skipped, None),
            Fact::Succeeded(_) => self.close_task(Status::Succeeded, None),
            Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                self.close_task(Status::Failed, Some(failure));
            }
            Fact::LoopEnded { failure } => match failure {
                Some(failure) => self.close_task(Status::Failed, Some(failure)),
                None => self.close_task(Status::Succeeded, None),
            },
            Fact::Cancelled { .. } => self.cancel_all(),
            _ => {}
        }
    }

    fn open_leaf(&mut self, work: SpanWork, task_span: usize) {
        let path = &self.event.path;
        let id = self.open(work, Some(task_span), path);
        self.timeline.leaf_spans.insert(path.clone(), id);
    }

    fn open(&mut self, work: SpanWork, parent: Option<usize>, path: &Path) -> usize {
        let id = self.timeline.next_id;
        self.timeline.next_id += 1;

        let span = Span {
            id,
            parent,
            step: path.clone(),
            work,
            status: Status::Running,
            started_at: self.event.at,
            ended_at: None,
            error: None,
            usage: Usage::default(),
        };
        self.timeline.open_spans.insert(id, span);
        self.listener
            .opened(&self.timeline.open_spans[&id], self.timeline);
        id
    }

    /// Closes the turns and calls that the last driver had in flight. Waits outlive a driver.
    fn close_interrupted_leaves(&mut self) {
        let open_spans = &self.timeline.open_spans;
        let was_in_flight = |id: &usize| open_spans.get(id).is_some_and(|span| !span.is_wait());

        let leaves = &mut self.timeline.leaf_spans;
        let interrupted: Vec<_> = leaves.extract_if(|_, id| was_in_flight(id)).collect();
        for (_, id) in interrupted {
            self.close(id, Status::Interrupted, None);
        }
    }

    /// Closes every span, the innermost first.
    fn cancel_all(&mut self) {
        self.timeline.task_spans.clear();
        self.timeline.leaf_spans.clear();

        let mut ids: Vec<_> = self.timeline.open_spans.keys().copied().collect();
        ids.sort_unstable();
        for id in ids.into_iter().rev() {
            self.close(id, Status::Cancelled, None);
        }
    }

    fn close_task(&mut self, status: Status, error: Option<&Failure>) {
        self.close_leaf(status, error);
        if let Some(id) = self.timeline.task_spans.remove(&self.event.path) {
            self.close(id, status, error);
        }
    }

    fn close_leaf(&mut self, status: Status, error: Option<&Failure>) {
        if let Some(id) = self.timeline.leaf_spans.remove(&self.event.path) {
            self.close(id, status, error);
        }
    }

    fn close(&mut self, id: usize, status: Status, error: Option<&Failure>) {
        let Some(mut span) = self.timeline.open_spans.remove(&id) else {
            return;
        };
        span.status = status;
        span.error = error.cloned();
        span.ended_at = Some(self.timeline.now);
        self.listener.closed(span, &self.event.fact, self.timeline);
    }
}

fn call_work(proposal: &CallProposal) -> SpanWork {
    let tool_call_id = match &proposal.purpose {
        CallPurpose::Tool(id) => Some(id.clone()),
        _ => None,
    };
    SpanWork::Call {
        capability: proposal.capability.clone(),
        tool_call_id,
    }
}
