//! Derives a run's decisions from its log.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::skill::ContextSource;
use stipule_plan::{Arm, Briefing, ModelId, built_in};
use stipule_rollout::{Assignment, Phase, Side};

use super::decision::{Decision, ModelUsed, OtherSkill, SkillUsed, TurnTaken, UsedAs};
use crate::event::{
    AssignmentKey, AttemptStart, CallPurpose, Event, Fact, HumanResponse, SkillPin, StepKind,
};
use crate::gateway::Role;
use crate::rehearsal::Script;
use crate::state::Activity;
use crate::{Path, RunState, Status, Timestamp, Usage, guidance};

impl Decision {
    /// Returns a run's decisions, oldest first. A step that was retried has one for each attempt.
    ///
    /// A decision has its messages only if `briefings` has its skill's. `run_status` is what the
    /// store says of the run, which decides the status of attempts that the log leaves open.
    pub fn all(
        state: &RunState,
        events: &[Event],
        briefings: &HashMap<Digest, Briefing>,
        run_status: Status,
    ) -> Vec<Self> {
        let mut fold = DecisionFold {
            state,
            briefings,
            run_input: Arc::new(state.header.input.clone()),
            runtime_version: &state.header.runtime_version,
            assignments: HashMap::new(),
            activities: HashMap::new(),
            open: HashMap::new(),
            decisions: Vec::new(),
        };
        for event in events {
            fold.apply(event);
        }
        fold.close_all(Status::Running.within_run(run_status), None);

        add_upstream_skills(&mut fold.decisions);
        fold.decisions
    }
}

struct DecisionFold<'a> {
    state: &'a RunState,
    briefings: &'a HashMap<Digest, Briefing>,
    run_input: Arc<Value>,
    /// The version of stipule that recorded the current event.
    runtime_version: &'a str,
    assignments: HashMap<AssignmentKey, &'a Assignment>,
    /// The attempts as of the current event. The run's state has only the latest of each, and none
    /// of those that succeeded.
    activities: HashMap<&'a Path, Activity>,
    open: HashMap<&'a Path, OpenDecision<'a>>,
    decisions: Vec<Decision>,
}

/// A decision whose attempt has not ended.
struct OpenDecision<'a> {
    /// Its index in the fold's decisions.
    index: usize,
    briefing: Option<&'a Briefing>,
    /// The model of its arm, if a rollout of a model has assigned it one.
    model_of_arm: Option<&'a ModelId>,
}

impl<'a> DecisionFold<'a> {
    fn apply(&mut self, event: &'a Event) {
        let Event { at, path, fact } = event;

        if let Some(activity) = self.activities.get_mut(path) {
            activity.apply(fact);
        } else if let Fact::Started(start) = fact {
            let activity = Activity::new((**start).clone());
            self.activities.insert(path, activity);
        }

        match fact {
            Fact::Resumed {
                runtime_version, ..
            } => self.runtime_version = runtime_version,
            Fact::Assigned(assignment) => {
                let key = (assignment.rollout, assignment.key.clone());
                self.assignments.insert(key, assignment);
            }
            Fact::Cancelled { .. } => self.close_all(Status::Cancelled, Some(*at)),
            Fact::Started(start) if is_decision(&start.kind) => self.open(event, start),
            _ => self.apply_to_open_decision(event),
        }
    }

    fn open(&mut self, event: &'a Event, start: &AttemptStart) {
        let header = &self.state.header;
        let pin = match &start.kind {
            StepKind::Skill(reference) => header.pin(reference),
            _ => None,
        };
        let assignment = match &start.assignment_key {
            Some(key) => self.assignments.get(key).copied(),
            None => None,
        };

        let open = OpenDecision {
            index: self.decisions.len(),
            briefing: pin.and_then(|pin| self.briefings.get(&pin.briefing)),
            model_of_arm: assignment.and(pin).and_then(SkillPin::model_of_arm),
        };
        self.open.insert(&event.path, open);

        self.decisions.push(Decision {
            run: header.id.clone(),
            shadow_of: header.shadow_of.clone(),
            step: event.path.clone(),
            status: Status::Running,
            started_at: event.at,
            ended_at: None,
            skill: pin.map(SkillUsed::from),
            arm: pin.map(|pin| arm(pin.arm, assignment)),
            arm_reason: pin.map(|pin| arm_reason(pin.arm, assignment).to_owned()),
            other_skills: Vec::new(),
            model: None,
            model_reason: start.model_reason.as_deref().map(str::to_owned),
            runtime_version: self.runtime_version.to_owned(),
            principal: header.principal.name().to_owned(),
            user: header.principal.user.clone(),
            input: start.input.clone(),
            show: None,
            proposed: None,
            output: Value::Null,
            error: None,
            cached: false,
            context: Vec::new(),
            specialization: None,
            calls: Vec::new(),
            responses: Vec::new(),
            messages: Vec::new(),
            repairs: 0,
            upstream: start.upstream.clone(),
            upstream_skills: IndexMap::new(),
            turns: Vec::new(),
            usage: Usage::default(),
            feedback: Vec::new(),
            measure: None,
            script: Script::default(),
        });
    }

    fn apply_to_open_decision(&mut self, event: &Event) {
        let Event { at, path, fact } = event;
        let Some(open) = self.open.get(path) else {
            return;
        };
        let decision = &mut self.decisions[open.index];
        decision.usage.count(fact);

        match fact {
            Fact::TurnRequested(model) => {
                if open.model_of_arm.is_some_and(|own| *own != **model) {
                    let reason = "it left its rollout when it was resumed on another model";
                    decision.arm = Some(Arm::Stable);
                    decision.arm_reason = Some(reason.to_owned());
                }
                decision.model = Some(ModelUsed {
                    asked: (**model).clone(),
                    answered: None,
                    in_place_of: None,
                });
            }
            Fact::TurnAnswered { .. } => add_turn(decision, event),
            Fact::WaitOpened(request) => {
                decision.status = Status::Waiting;
                decision.show = request.show.clone();
                decision.proposed = request.edit.as_ref().map(|edit| edit.value.clone());
            }
            Fact::WaitAnswered(response) => {
                decision.status = Status::Running;
                decision.responses.push(HumanResponse {
                    receipt: None,
                    scores: Vec::new(),
                    ..(**response).clone()
                });
            }
            Fact::Succeeded(output) => {
                decision.output = output.clone();
                self.close(path, Status::Succeeded, Some(*at));
                self.activities.remove(path);
            }
            Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                decision.error = Some(failure.clone());
                self.close(path, Status::Failed, Some(*at));
            }
            _ => {}
        }
    }

    fn close_all(&mut self, status: Status, ended_at: Option<Timestamp>) {
        let paths: Vec<_> = self.open.keys().copied().collect();
        for path in paths {
            self.close(path, status, ended_at);
        }
    }

    /// Completes a decision from its attempt's state. Without `ended_at`, it is the log that has
    /// ended, and not the attempt.
    fn close(&mut self, path: &Path, status: Status, ended_at: Option<Timestamp>) {
        let Some(open) = self.open.remove(path) else {
            return;
        };
        let Some(activity) = self.activities.get(path) else {
            return;
        };
        let other_skills = self.other_skills(activity);
        let mut context = self.sources_of_mentions(activity);
        context.extend(context_sources(activity, open.briefing));
        let decision = &mut self.decisions[open.index];

        let still_waits = ended_at.is_none() && decision.status == Status::Waiting;
        if !still_waits {
            decision.status = status;
            decision.ended_at = ended_at;
        }

        decision.measure = activity.attempt.measure(decision.error.as_ref());
        decision.script = Script::recorded(activity, self.state, Arc::clone(&self.run_input));
        decision.repairs = activity.attempt.repairs;
        decision.other_skills = other_skills;
        decision.context = context;

        // The guidance call is the runtime's own work, and shows as context and specialization.
        for call in activity.attempt_calls() {
            if call.purpose != CallPurpose::Guidance {
                decision.calls.push(call.clone());
            }
        }
        if let Some(guidance) = &activity.guidance {
            decision.specialization = guidance.specialization.clone();
        }

        if let Some(briefing) = open.briefing
            && decision.model.is_some()
        {
            decision.messages = vec![Role::System.message(activity.system_prompt(briefing))];
            decision
                .messages
                .extend(activity.conversation(briefing, &self.state.files));
        }
    }

    fn other_skills(&self, activity: &Activity) -> Vec<OtherSkill> {
        let mut others: Vec<OtherSkill> = Vec::new();
        for usage in &activity.skill_uses {
            if others.iter().any(|other| other.skill == usage.skill) {
                continue;
            }
            let assignment = match &usage.assignment_key {
                Some(key) => self.assignments.get(key).copied(),
                None => None,
            };
            others.push(OtherSkill {
                skill: usage.skill.clone(),
                arm: arm(usage.arm, assignment),
                arm_reason: arm_reason(usage.arm, assignment).to_owned(),
                used_as: usage.used_as,
            });
        }
        others
    }

    /// Returns the SKILL.md of each plain skill that the prompt names, which has no version number
    /// to be found by.
    fn sources_of_mentions(&self, activity: &Activity) -> Vec<ContextSource> {
        let mut sources = Vec::new();
        for usage in &activity.skill_uses {
            let mut pins = self.state.header.skills.iter();
            if usage.used_as == UsedAs::Mention
                && let Some(pin) = pins.find(|pin| pin.digest == usage.skill.digest)
                && pin.reference == pin.id.as_str()
                && let Some(briefing) = self.briefings.get(&pin.briefing)
                && briefing.asks_in_text
            {
                sources.extend_from_slice(&briefing.context);
            }
        }
        sources
    }
}

/// Returns whether an attempt decides anything. In a child workflow, it is the steps that do.
fn is_decision(kind: &StepKind) -> bool {
    match kind {
        StepKind::Skill(_) | StepKind::Call | StepKind::Approval => true,
        StepKind::Wait | StepKind::Sleep | StepKind::Workflow => false,
    }
}

/// Adds the turn of a `TurnAnswered` event to a decision.
fn add_turn(decision: &mut Decision, event: &Event) {
    let Fact::TurnAnswered {
        reply,
        reasoning,
        fallback,
        is_cached,
        ..
    } = &event.fact
    else {
        return;
    };
    let Some(model) = &mut decision.model else {
        return;
    };

    if let Some(fallback) = fallback {
        let first_choice = std::mem::replace(&mut model.asked, (**fallback).clone());
        model.in_place_of = Some(first_choice.name);
    }
    model.answered = reply.model.clone();
    decision.cached = *is_cached;

    let mut usage = Usage {
        model_calls: 1,
        ..Usage::default()
    };
    usage.count(&event.fact);

    decision.turns.push(TurnTaken {
        model: model.clone(),
        finish: reply.finish.clone(),
        reasoning: reasoning.clone(),
        cached: *is_cached,
        ended_at: event.at,
        usage,
    });
}

/// Returns all that went into an attempt's prompt: the skill's own files, the results of its
/// context calls, its guidance, and what the built-in capabilities have loaded for it.
fn context_sources(activity: &Activity, briefing: Option<&Briefing>) -> Vec<ContextSource> {
    let mut sources = match briefing {
        Some(briefing) => briefing.context.clone(),
        None => Vec::new(),
    };

    for (name, result) in &activity.context {
        let purpose = CallPurpose::Context(name.clone());
        if let Some(call) = activity.calls.iter().find(|call| call.purpose == purpose) {
            sources.push(ContextSource {
                name: name.clone(),
                source: call.capability.clone(),
                digest: Digest::of(result),
                commit: None,
            });
        }
    }

    if let Some(guidance) = &activity.guidance {
        sources.extend_from_slice(&guidance.sources);
    }
    for call in activity.attempt_calls() {
        let is_built_in = built_in::ALL.contains(&call.capability.as_str());
        if is_built_in && call.purpose != CallPurpose::Guidance {
            sources.extend(guidance::sources_in(&call.result));
        }
    }
    sources
}

/// Fills in, for each decision, the skill versions that ran in each of its upstream steps.
fn add_upstream_skills(decisions: &mut [Decision]) {
    let mut skills_within: HashMap<Path, Vec<SkillUsed>> = HashMap::new();
    for decision in &*decisions {
        for (skill, _) in decision.skills() {
            for ancestor in decision.step.ancestors() {
                let skills = skills_within.entry(ancestor).or_default();
                if !skills.contains(skill) {
                    skills.push(skill.clone());
                }
            }
        }
    }

    for decision in decisions {
        for step in &decision.upstream {
            if let Some(skills) = skills_within.get(step) {
                let upstream_skills = &mut decision.upstream_skills;
                upstream_skills.insert(step.clone(), skills.clone());
            }
        }
    }
}

/// Returns the arm of an attempt, given that of its pin and what its rollout has assigned.
pub(crate) fn arm(planned: Arm, assignment: Option<&Assignment>) -> Arm {
    let Some(assignment) = assignment else {
        return planned;
    };
    match (assignment.side, assignment.phase) {
        (Side::Candidate, Some(Phase::Canary)) => Arm::Canary,
        (Side::Stable, Some(Phase::Holdback)) => Arm::Holdback,
        _ => Arm::Stable,
    }
}

fn arm_reason(planned: Arm, assignment: Option<&Assignment>) -> &str {
    if let Some(assignment) = assignment {
        return &assignment.reason;
    }
    match planned {
        Arm::WorkingCopy => {
            "it is the working copy, and no published version was requested or in range"
        }
        Arm::Forced => "it was named with `--use`",
        Arm::Shadow => {
            "it ran in shadow on the stable version's input, and its answer was not used"
        }
        _ => "it was the stable version in range",
    }
}
