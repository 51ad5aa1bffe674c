//! Makes a test case of a real run, from its log.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use stipule_engine::event::{
    Answer, CallEnding, CallProposal, CallPurpose, Event, Fact, HumanResponse, StepKind,
};
use stipule_engine::record::Run;
use stipule_engine::{CallOutcome, Failure, FailureKind, Path, RunState, WaitKind};
use stipule_plan::built_in;

/// A run that has ended, with what the outside world has given each of its steps.
pub struct RecordedRun {
    run: Run,
    /// The work that has had an attempt, in the order in which it began.
    work: IndexMap<Path, Work>,
}

/// Whether a case says how long each answer has taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// Every answer comes at once.
    Instant,
    /// The answers come in the order in which they did. That decides which parallel steps begin
    /// before another one fails.
    Recorded,
}

/// The last attempt at a step, an item or a round. The earlier ones leave no mark on the result.
#[derive(Clone)]
struct Work {
    kind: StepKind,
    /// When the attempt began and ended, in milliseconds.
    began_at: u64,
    ended_at: u64,
    result: Option<Result<Value, Failure>>,
    response: Option<HumanResponse>,
    /// Whether it had a wait that was never ended by an answer or an event.
    is_unanswered: bool,
    calls: Vec<Call>,
}

#[derive(Clone)]
struct Call {
    proposal: CallProposal,
    response: Option<HumanResponse>,
    is_held: bool,
    ending: Option<CallEnding>,
}

impl RecordedRun {
    /// Reads a run's log. For a fork, `parent` has the steps whose results it has kept.
    pub fn new(state: &RunState, events: &[Event], parent: Option<&Self>) -> Self {
        let mut recorded = Self {
            run: Run::from_state(state, state.status()),
            work: IndexMap::new(),
        };

        // Many things end within one millisecond, so each ending moves this clock on by one more.
        let mut endings = 0;
        for event in events {
            if matches!(event.fact, Fact::Succeeded(_) | Fact::Failed { .. }) {
                endings += 1;
            }
            match (&event.fact, parent) {
                (Fact::Kept { .. }, Some(parent)) => recorded.inherit(parent, &event.path),
                _ => recorded.apply(event, event.at.0 + endings),
            }
        }
        recorded
    }

    fn inherit(&mut self, parent: &Self, kept: &Path) {
        for (path, work) in &parent.work {
            if path.is_within(kept.as_str()) {
                let mut work = work.clone();
                work.ended_at = work.began_at;
                self.work.insert(path.clone(), work);
            }
        }
    }

    fn apply(&mut self, event: &Event, at: u64) {
        if let Fact::Started(start) = &event.fact {
            let mut work = Work::new(start.kind.clone(), at);
            // An approval of a call holds for later attempts, which do not ask again.
            if let Some(earlier) = self.work.get(&event.path) {
                work.response.clone_from(&earlier.response);
            }
            self.work.insert(event.path.clone(), work);
        } else if let Some(work) = self.work.get_mut(&event.path) {
            work.apply(&event.fact, at);
        }
    }

    /// Returns a case that repeats the run, as the JSON of an entry of `cases`.
    pub fn to_case(&self, name: &str, timing: Timing) -> Value {
        let run = &self.run;
        let mut case = json!({
            "name": name,
            "run": {"id": run.id, "started_at": run.started_at},
            "principal": run.principal,
            "input": run.input,
        });

        let mut steps = Map::new();
        let mut calls = Vec::new();
        for (path, work) in &self.work {
            if let Some((route, fixture)) = self.failed_choice(path, work) {
                steps.insert(route.to_string(), fixture);
            } else if !self.is_choice(path)
                && let Some(mut fixture) = work.fixture()
            {
                let millis = work.ended_at.saturating_sub(work.began_at);
                let is_answered = fixture.get("timeout").is_none() && !work.is_unanswered;
                if timing == Timing::Recorded && is_answered && millis > 0 {
                    fixture["after"] = json!(format!("{millis}ms"));
                }
                steps.insert(path.to_string(), fixture);
            }
            calls.extend(work.calls.iter().filter_map(Call::entry_of_calls));
        }
        drop_repeats(&mut calls);

        if !steps.is_empty() {
            case["steps"] = Value::Object(steps);
        }
        if !calls.is_empty() {
            case["calls"] = Value::Array(calls);
        }
        case["expect"] = self.expectation();
        case
    }

    /// Returns whether `path` is the choice of a route, which the route's own fixture answers.
    fn is_choice(&self, path: &Path) -> bool {
        let caller = path.parent().and_then(|parent| self.work.get(&parent));
        let is_in_child = caller.is_some_and(|caller| caller.kind == StepKind::Workflow);
        path.as_str().ends_with("/choice") && !is_in_child
    }

    /// Returns a route and its fixture, if `path` is its choice and has failed.
    fn failed_choice(&self, path: &Path, work: &Work) -> Option<(Path, Value)> {
        match &work.result {
            Some(Err(failure)) if self.is_choice(path) => {
                Some((path.parent()?, model_failure(failure)))
            }
            _ => None,
        }
    }

    fn expectation(&self) -> Value {
        let run = &self.run;
        let mut steps = Map::new();
        for (name, step) in &run.steps {
            steps.insert(name.clone(), json!(step.status));
        }

        let mut expect = json!({"status": run.status, "steps": steps});
        if let Some(error) = &run.error {
            expect["error"] = json!({"kind": error.kind, "step": error.step});
        } else {
            expect["output"] = run.output.clone();
        }
        expect
    }
}

impl Work {
    fn new(kind: StepKind, at: u64) -> Self {
        Self {
            kind,
            began_at: at,
            ended_at: at,
            result: None,
            response: None,
            is_unanswered: false,
            calls: Vec::new(),
        }
    }

    fn apply(&mut self, fact: &Fact, at: u64) {
        self.ended_at = at;
        match (fact, self.calls.last_mut()) {
            (Fact::Succeeded(output), _) => self.result = Some(Ok(output.clone())),
            (Fact::Failed { failure, .. }, _) => self.result = Some(Err(failure.clone())),
            (Fact::EventAwaited { .. }, _) => self.is_unanswered = true,
            (Fact::EventTaken { .. }, _) => self.is_unanswered = false,
            (Fact::WaitOpened(request), call) if request.kind == WaitKind::Approval => {
                self.is_unanswered = true;
                if let Some(call) = call {
                    call.is_held = true;
                }
            }
            (Fact::WaitAnswered(response), call)
                if response.answer.wait_kind() == WaitKind::Approval =>
            {
                self.is_unanswered = false;
                self.response = Some((**response).clone());
                if let Some(call) = call {
                    call.response = Some((**response).clone());
                }
            }
            (Fact::CallProposed(proposal), _) => self.calls.push(Call {
                proposal: (**proposal).clone(),
                response: None,
                is_held: false,
                ending: None,
            }),
            (Fact::CallEnded(ending), Some(call)) => call.ending = Some((**ending).clone()),
            _ => {}
        }
    }

    /// Returns the entry of `steps` for this work, unless it needs none.
    fn fixture(&self) -> Option<Value> {
        let mut fixture = match (&self.kind, self.result.as_ref()?) {
            (StepKind::Sleep | StepKind::Workflow, _) => return None,
            (StepKind::Approval | StepKind::Wait, Err(failure)) if self.is_unanswered => {
                // A wait that another step's failure has cancelled carries that failure.
                let is_cancelled = failure.message.ends_with("the wait was cancelled")
                    || failure.message.ends_with("did not wait for the approval");
                let key = if is_cancelled { "waiting" } else { "timeout" };
                return Some(json!({key: true}));
            }
            (StepKind::Approval, _) => json!({}),
            (StepKind::Wait, result) => json!({"output": result.as_ref().ok()?}),
            (StepKind::Call, _) => self.calls.last()?.outcome("output")?,
            (StepKind::Skill(_), Ok(output)) => json!({"output": output}),
            (StepKind::Skill(_), Err(failure)) => model_failure(failure),
        };

        let tool_calls: Vec<_> = self.calls.iter().filter_map(Call::tool_call).collect();
        if !tool_calls.is_empty() {
            fixture["tool_calls"] = Value::Array(tool_calls);
        }
        if let Some(response) = &self.response {
            add_response(&mut fixture, response);
        } else if self.kind == StepKind::Approval {
            return None;
        }
        Some(fixture)
    }
}

impl Call {
    /// Returns how the call has ended, with its result under `result_key`. A call has no fixture if
    /// it is denied, or if it is one that a test makes for real.
    fn outcome(&self, result_key: &str) -> Option<Value> {
        let capability = self.proposal.capability.as_str();
        if built_in::ALL.contains(&capability) {
            return None;
        }

        match &self.ending {
            Some(
                CallEnding::Succeeded(result)
                | CallEnding::Reused(result)
                | CallEnding::Scripted(result),
            ) => Some(json!({result_key: result})),
            Some(CallEnding::Failed { failure, .. }) if failure.kind == FailureKind::Rejected => {
                Some(json!({}))
            }
            Some(CallEnding::Failed { failure, outcome }) if *outcome != CallOutcome::NotSent => {
                if failure.kind == FailureKind::Timeout {
                    return Some(json!({"timeout": true}));
                }
                // The engine puts this before whatever a capability says.
                let prefix = format!("`{capability}` failed: ");
                let message = failure.message.strip_prefix(&prefix);
                Some(json!({"error": message.unwrap_or(&failure.message)}))
            }
            None if self.is_held => Some(json!({"waiting": true})),
            _ => None,
        }
    }

    /// Returns the entry of `calls` for a call that a skill has made.
    fn entry_of_calls(&self) -> Option<Value> {
        if self.proposal.purpose == CallPurpose::Step {
            return None;
        }
        let Value::Object(outcome) = self.outcome("result")? else {
            return None;
        };

        let mut entry = json!({"capability": self.proposal.capability, "args": self.proposal.args});
        for (key, value) in outcome {
            entry[key] = value;
        }
        if let Some(response) = &self.response {
            add_response(&mut entry, response);
        }
        Some(entry)
    }

    fn tool_call(&self) -> Option<Value> {
        let is_tool = matches!(self.proposal.purpose, CallPurpose::Tool(_));
        if !is_tool || self.outcome("result").is_none() {
            return None;
        }
        Some(json!({"capability": self.proposal.capability, "args": self.proposal.args}))
    }
}

fn model_failure(failure: &Failure) -> Value {
    json!({"error": failure.message, "kind": failure.kind})
}

fn add_response(fixture: &mut Value, response: &HumanResponse) {
    match &response.answer {
        Answer::Reject => fixture["reject"] = json!(true),
        Answer::Correct(value) => {
            fixture["approve"] = json!(true);
            fixture["value"] = value.clone();
        }
        _ => fixture["approve"] = json!(true),
    }
    fixture["by"] = json!(response.by.name());
    if let Some(note) = &response.note {
        fixture["note"] = json!(note);
    }
}

/// Keeps one entry of a call that has always ended in the same way, since one serves every repeat.
fn drop_repeats(calls: &mut Vec<Value>) {
    let identity = |call: &Value| json!([call["capability"], call["args"]]).to_string();

    let mut groups: HashMap<String, Vec<Value>> = HashMap::new();
    for call in calls.iter() {
        groups.entry(identity(call)).or_default().push(call.clone());
    }
    groups.retain(|_, group| group.iter().all(|call| *call == group[0]));

    calls.retain(|call| match groups.get_mut(&identity(call)) {
        Some(group) => !std::mem::take(group).is_empty(),
        None => true,
    });
}
