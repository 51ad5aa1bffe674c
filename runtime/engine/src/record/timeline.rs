//! A run as nested spans of time. It is a fold of the log, so a trace and a waterfall tell the same
//! story.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_plan::ModelId;

use super::SkillUsed;
use crate::event::{Ending, Event, Fact, Purpose, RunHeader, StepKind};
use crate::{Failure, Path, Status, Timestamp, Usage, WaitKind};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Span {
    pub id: usize,
    pub parent: Option<usize>,
    pub step: Path,
    #[serde(flatten)]
    pub work: Work,
    pub status: Status,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub error: Option<Failure>,
    #[serde(skip_serializing_if = "Usage::is_nothing")]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    Workflow {
        name: String,
    },
    /// One attempt at a step, an item or a round.
    Step {
        skill: Option<SkillUsed>,
    },
    Turn {
        model: Arc<ModelId>,
        cached: bool,
    },
    Call {
        capability: String,
        tool_call_id: Option<String>,
    },
    Wait {
        reason: WaitKind,
    },
}

/// Each is told while the span, and all around it, can still be looked up.
pub trait Watcher {
    fn opened(&mut self, _span: &Span, _timeline: &Timeline) {}
    fn closed(&mut self, span: Span, cause: &Fact, timeline: &Timeline);
}

/// It holds only the spans that are open.
#[derive(Default)]
pub struct Timeline {
    admission: Option<RunHeader>,
    open: HashMap<usize, Span>,
    tasks: HashMap<Path, usize>,
    /// A path has at most one turn, call or wait under way.
    leaves: HashMap<Path, usize>,
    proposed: HashMap<Path, (Work, Value)>,
    opened: usize,
    latest: Timestamp,
}

impl Timeline {
    /// Every span of a log, parents first. `standing` is what the store says of the run.
    pub fn spans(events: &[Event], standing: Status) -> Vec<Span> {
        let (mut timeline, mut spans) = (Self::default(), Vec::new());
        events
            .iter()
            .for_each(|event| timeline.apply(event, &mut spans));
        let waiting: Vec<_> = timeline
            .open
            .values()
            .filter(|span| matches!(span.work, Work::Wait { .. }))
            .collect();
        let waiting: std::collections::HashSet<_> = waiting
            .iter()
            .flat_map(|span| span.step.lineage())
            .collect();
        for span in timeline.open.into_values() {
            let is_waiting = waiting.contains(&span.step)
                && (standing == Status::Waiting || !span.step.is_root());
            spans.push(Span {
                status: if is_waiting {
                    Status::Waiting
                } else {
                    span.status.given(standing)
                },
                ..span
            });
        }
        spans.sort_by_key(|span| span.id);
        spans
    }

    pub fn span(&self, id: usize) -> Option<&Span> {
        self.open.get(&id)
    }

    /// The turn, call or wait that is under way at a path.
    pub fn leaf(&self, path: &Path) -> Option<usize> {
        self.leaves.get(path).copied()
    }

    /// Of the call that is open at a path.
    pub fn arguments(&self, path: &Path) -> Option<&Value> {
        self.proposed.get(path).map(|(_, arguments)| arguments)
    }

    pub fn admission(&self) -> Option<&RunHeader> {
        self.admission.as_ref()
    }

    pub fn apply(&mut self, event: &Event, watcher: &mut impl Watcher) {
        let Event { path, fact, .. } = event;
        match fact {
            Fact::Admitted(admission) => self.admission = Some((**admission).clone()),
            Fact::Resumed { .. } => self.interrupt(event, watcher),
            Fact::Kept { .. } | Fact::Forked(_) | Fact::Stopped => return,
            _ => {}
        }
        self.latest = event.at;
        let task = self.enter(path, event, watcher);
        match fact {
            Fact::TurnRequested(model) => {
                self.open_leaf(
                    Work::Turn {
                        model: Arc::clone(model),
                        cached: false,
                    },
                    task,
                    event,
                    watcher,
                );
            }
            Fact::CallProposed(proposal) => {
                let tool_call_id = if let Purpose::Tool(id) = &proposal.purpose {
                    Some(id.clone())
                } else {
                    None
                };
                let call = Work::Call {
                    capability: proposal.capability.clone(),
                    tool_call_id,
                };
                self.proposed
                    .insert(path.clone(), (call, proposal.args.clone()));
            }
            // A call that is denied or rejected takes no time, but is worth seeing.
            Fact::CallSent | Fact::CallEnded(_) if self.leaf(path).is_none() => {
                let call = self.proposed.get(path).map(|(call, _)| call.clone());
                call.into_iter()
                    .for_each(|call| self.open_leaf(call, task, event, watcher));
            }
            Fact::WaitOpened(question) => {
                self.close_leaf(Status::Interrupted, None, event, watcher);
                self.open_leaf(
                    Work::Wait {
                        reason: question.kind,
                    },
                    task,
                    event,
                    watcher,
                );
            }
            _ => {}
        }
        self.count(event);
        self.end(event, watcher);
    }

    fn count(&mut self, Event { path, fact, .. }: &Event) {
        if !Usage::is_changed_by(fact) {
            return;
        }
        let mut next = self.leaf(path);
        while let Some(span) = next.and_then(|id| self.open.get_mut(&id)) {
            span.usage.count(fact);
            if let (
                Work::Turn { model, cached },
                Fact::TurnAnswered {
                    stand_in,
                    is_cached,
                    ..
                },
            ) = (&mut span.work, fact)
            {
                (*model, *cached) = (Arc::clone(stand_in.as_ref().unwrap_or(model)), *is_cached);
            }
            next = span.parent;
        }
    }

    fn end(&mut self, event: &Event, watcher: &mut impl Watcher) {
        let (status, error) = match &event.fact {
            Fact::TurnAnswered { .. } | Fact::WaitAnswered(_) => {
                return self.close_leaf(Status::Succeeded, None, event, watcher);
            }
            Fact::CallEnded(ending) => {
                self.proposed.remove(&event.path);
                return match &**ending {
                    Ending::Succeeded(_) | Ending::Reused(_) | Ending::Scripted(_) => {
                        self.close_leaf(Status::Succeeded, None, event, watcher)
                    }
                    Ending::Failed { failure, .. } | Ending::Denied { failure, .. } => {
                        self.close_leaf(Status::Failed, Some(failure), event, watcher)
                    }
                };
            }
            Fact::Cancelled { .. } => {
                (self.tasks, self.leaves) = Default::default();
                let mut all: Vec<_> = self.open.keys().copied().collect();
                all.sort_unstable_by(|a, b| b.cmp(a));
                return all
                    .into_iter()
                    .for_each(|id| self.close(id, Status::Cancelled, None, event, watcher));
            }
            Fact::Skipped | Fact::HeldBack(_) => (Status::Skipped, None),
            Fact::Succeeded(_) | Fact::LoopEnded { failure: None } => (Status::Succeeded, None),
            Fact::Failed { failure, .. }
            | Fact::RetryScheduled { failure, .. }
            | Fact::LoopEnded {
                failure: Some(failure),
            } => (Status::Failed, Some(failure)),
            _ => return,
        };
        self.close_leaf(status, error, event, watcher);
        self.tasks
            .remove(&event.path)
            .into_iter()
            .for_each(|id| self.close(id, status, error, event, watcher));
    }

    /// What was under way when the last driver went ends with the last that was heard of it.
    fn interrupt(&mut self, event: &Event, watcher: &mut impl Watcher) {
        let is_lost = |id: &usize| {
            self.open
                .get(id)
                .is_some_and(|span| !matches!(span.work, Work::Wait { .. }))
        };
        for (_, id) in self
            .leaves
            .extract_if(|_, id| is_lost(id))
            .collect::<Vec<_>>()
        {
            self.close(id, Status::Interrupted, None, event, watcher);
        }
    }

    /// The span of the work at a path. It is opened if need be, after those around it.
    fn enter(&mut self, path: &Path, event: &Event, watcher: &mut impl Watcher) -> usize {
        if let Some(&id) = self.tasks.get(path) {
            // A route's step opens for its choice, before its own skill is known.
            if let (Some(skill), Some(span)) = (self.skill(path, event), self.open.get_mut(&id)) {
                span.work = Work::Step { skill: Some(skill) };
            }
            return id;
        }
        let parent = path
            .parent()
            .map(|parent| self.enter(&parent, event, watcher));
        let work = match self.admission.as_ref().filter(|_| path.is_root()) {
            Some(admission) => Work::Workflow {
                name: admission.workflow.clone(),
            },
            None => Work::Step {
                skill: self.skill(path, event),
            },
        };
        let id = self.begin(work, parent, path, event, watcher);
        self.tasks.insert(path.clone(), id);
        id
    }

    fn skill(&self, path: &Path, event: &Event) -> Option<SkillUsed> {
        let Fact::Started(start) = &event.fact else {
            return None;
        };
        let StepKind::Skill(reference) = &start.doer else {
            return None;
        };
        self.admission
            .as_ref()
            .filter(|_| event.path == *path)?
            .pin(reference)
            .map(SkillUsed::from)
    }

    fn open_leaf(&mut self, work: Work, task: usize, event: &Event, watcher: &mut impl Watcher) {
        let id = self.begin(work, Some(task), &event.path, event, watcher);
        self.leaves.insert(event.path.clone(), id);
    }

    fn begin(
        &mut self,
        work: Work,
        parent: Option<usize>,
        path: &Path,
        event: &Event,
        watcher: &mut impl Watcher,
    ) -> usize {
        let (id, step, status, usage) =
            (self.opened, path.clone(), Status::Running, Usage::default());
        self.open.insert(
            id,
            Span {
                id,
                parent,
                step,
                work,
                status,
                started_at: event.at,
                ended_at: None,
                error: None,
                usage,
            },
        );
        self.opened += 1;
        watcher.opened(&self.open[&id], self);
        id
    }

    fn close_leaf(
        &mut self,
        status: Status,
        error: Option<&Failure>,
        event: &Event,
        watcher: &mut impl Watcher,
    ) {
        self.leaves
            .remove(&event.path)
            .into_iter()
            .for_each(|id| self.close(id, status, error, event, watcher));
    }

    fn close(
        &mut self,
        id: usize,
        status: Status,
        error: Option<&Failure>,
        event: &Event,
        watcher: &mut impl Watcher,
    ) {
        let Some(span) = self.open.remove(&id) else {
            return;
        };
        watcher.closed(
            Span {
                status,
                error: error.cloned(),
                ended_at: Some(self.latest),
                ..span
            },
            &event.fact,
            self,
        );
    }
}

impl Watcher for Vec<Span> {
    fn closed(&mut self, span: Span, _: &Fact, _: &Timeline) {
        self.push(span);
    }
}
