//! Which version of which skill decided what, from which input, through which model.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_contracts::{Digest, Skill, SkillId, Version};
use stipule_plan::{Arm, Briefing, ModelId, built_in};
use stipule_rollout::{Assignment, Measure, Phase, Side};

use crate::event::{AssignmentKey, Event, Fact, Pin, Purpose, Response, Start, StepKind};
use crate::gateway::{Finish, Message, Role};
use crate::rehearsal::Script;
use crate::state::Activity;
use crate::store::Feedback;
use crate::{Call, Failure, Path, RunId, RunState, Status, Timestamp, Usage};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Decision {
    pub run: RunId,
    /// The run whose step it was tried on, if it is a shadow's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_of: Option<RunId>,
    pub step: Path,
    pub status: Status,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub skill: Option<SkillUsed>,
    pub arm: Option<Arm>,
    pub arm_reason: Option<String>,
    /// Absent if no model was asked.
    pub model: Option<ModelUsed>,
    pub runtime_version: String,
    pub principal: String,
    pub user: String,
    pub input: Value,
    pub output: Value,
    pub error: Option<Failure>,
    /// Whether its answer came from the response cache.
    pub cached: bool,
    pub context: Vec<ContextSource>,
    /// How the block in its system prompt came about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub specialization: Option<Value>,
    pub calls: Vec<Call>,
    /// What people answered when it waited.
    pub responses: Vec<Response>,
    /// The whole conversation, with the model's replies as they came.
    pub messages: Vec<Message>,
    pub repairs: u32,
    /// The steps whose decisions fed this one.
    pub upstream: Vec<Path>,
    /// The versions that made those, for each of them that has any.
    pub upstream_skills: IndexMap<Path, Vec<SkillUsed>>,
    /// Those that were answered.
    pub turns: Vec<TurnTaken>,
    pub usage: Usage,
    pub feedback: Vec<Feedback>,
    /// Absent for a cache hit.
    #[serde(skip)]
    pub measure: Option<Measure>,
    /// What it takes to put the same question again.
    #[serde(skip)]
    pub script: Script,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TurnTaken {
    pub model: ModelUsed,
    pub finish: Finish,
    /// The thoughts that the model wrote before its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    pub cached: bool,
    pub ended_at: Timestamp,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SkillUsed {
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
}

impl From<&Skill> for SkillUsed {
    fn from(skill: &Skill) -> Self {
        Self {
            id: skill.id().clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
        }
    }
}

impl From<&Pin> for SkillUsed {
    fn from(pin: &Pin) -> Self {
        Self {
            id: pin.id.clone(),
            version: pin.version.clone(),
            digest: pin.digest.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelUsed {
    #[serde(flatten)]
    pub asked: ModelId,
    pub answered: Option<String>,
    /// The name of the model that it stood in for, as its fallback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place_of: Option<String>,
}

impl Decision {
    /// A run's decisions, oldest first. A step that was tried again has one for each attempt.
    pub fn all(
        state: &RunState,
        events: &[Event],
        briefings: &HashMap<Digest, Briefing>,
        standing: Status,
    ) -> Vec<Self> {
        let (admission, (decisions, activities, open, assignments)) =
            (&state.admission, Default::default());
        let run_input = Arc::new(admission.input.clone());
        let mut fold = Fold {
            state,
            run_input,
            briefings,
            decisions,
            activities,
            open,
            assignments,
        };
        let mut runtime_version = &admission.runtime_version;
        for event @ Event { at, path, fact } in events {
            match (fact, fold.activities.get_mut(path)) {
                (Fact::Started(start), None) => {
                    _ = fold
                        .activities
                        .insert(path, Activity::new((**start).clone()))
                }
                (_, activity) => activity
                    .into_iter()
                    .for_each(|activity| activity.apply(fact)),
            }
            match fact {
                Fact::Resumed {
                    runtime_version: newer,
                    ..
                } => runtime_version = newer,
                Fact::Assigned(it) => _ = fold.assignments.insert((it.rollout, it.key.clone()), it),
                Fact::Cancelled { .. } => fold.close_all(Status::Cancelled, Some(*at)),
                Fact::Started(start) if start.doer != StepKind::Workflow => {
                    fold.begin(event, start, runtime_version)
                }
                _ => fold.apply(event),
            }
        }
        fold.close_all(Status::Running.given(standing), None);
        name_upstream(fold.decisions)
    }
}

fn name_upstream(mut decisions: Vec<Decision>) -> Vec<Decision> {
    let mut within = HashMap::<Path, Vec<SkillUsed>>::new();
    for (step, skill) in decisions
        .iter()
        .filter_map(|it| Some((&it.step, it.skill.as_ref()?)))
    {
        for part in step.lineage() {
            let skills = within.entry(part).or_default();
            skills.extend((!skills.contains(skill)).then(|| skill.clone()));
        }
    }
    for Decision {
        upstream,
        upstream_skills,
        ..
    } in &mut decisions
    {
        upstream_skills.extend(
            upstream
                .iter()
                .filter_map(|step| Some((step.clone(), within.get(step)?.clone()))),
        );
    }
    decisions
}

fn arm(pin: &Pin, assignment: Option<&Assignment>) -> (Arm, String) {
    let Some(Assignment {
        side,
        phase,
        reason,
        ..
    }) = assignment
    else {
        let reason = match pin.arm {
            Arm::WorkingCopy => {
                "it was on disk, and no published version was asked for or in range"
            }
            Arm::Forced => "it was named with `--use`",
            Arm::Shadow => {
                "it was tried on what the stable version had answered, and its answer was not used"
            }
            _ => "it was the stable version in range",
        };
        return (pin.arm, reason.to_owned());
    };
    let arm = match (side, phase) {
        (Side::Candidate, Some(Phase::Canary)) => Arm::Canary,
        (Side::Stable, Some(Phase::Holdback)) => Arm::Holdback,
        _ => Arm::Stable,
    };
    (arm, reason.clone())
}

struct Fold<'a> {
    state: &'a RunState,
    run_input: Arc<Value>,
    assignments: HashMap<AssignmentKey, &'a Assignment>,
    briefings: &'a HashMap<Digest, Briefing>,
    decisions: Vec<Decision>,
    activities: HashMap<&'a Path, Activity>,
    /// The index of each decision that has not ended, and its skill's briefing.
    open: HashMap<&'a Path, (usize, Option<&'a Briefing>)>,
}

impl<'a> Fold<'a> {
    fn begin(&mut self, event: &'a Event, start: &Start, runtime_version: &str) {
        let admission = &self.state.admission;
        let pin = if let StepKind::Skill(reference) = &start.doer {
            admission.pin(reference)
        } else {
            None
        };
        let assignment = start
            .lot
            .as_ref()
            .and_then(|lot| self.assignments.get(lot).copied());
        let (arm, arm_reason) = pin.map(|pin| arm(pin, assignment)).unzip();
        self.open.insert(
            &event.path,
            (
                self.decisions.len(),
                pin.and_then(|pin| self.briefings.get(&pin.briefing)),
            ),
        );
        self.decisions.push(Decision {
            run: admission.id.clone(),
            step: event.path.clone(),
            status: Status::Running,
            started_at: event.at,
            ended_at: None,
            skill: pin.map(SkillUsed::from),
            arm,
            arm_reason,
            shadow_of: admission.shadow_of.clone(),
            model: None,
            runtime_version: runtime_version.to_owned(),
            principal: admission.principal.name().to_owned(),
            user: admission.principal.user.clone(),
            input: start.input.clone(),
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
            feedback: Vec::new(),
            measure: None,
            script: Script::default(),
            turns: Vec::new(),
            usage: Usage::default(),
        });
    }

    fn apply(&mut self, Event { at, path, fact }: &Event) {
        let Some(decision) = self
            .open
            .get(path)
            .map(|(index, _)| &mut self.decisions[*index])
        else {
            return;
        };
        decision.usage.count(fact);
        match fact {
            Fact::TurnRequested(model) => {
                decision.model = Some(ModelUsed {
                    asked: (**model).clone(),
                    answered: None,
                    in_place_of: None,
                });
            }
            Fact::TurnAnswered {
                reply,
                reasoning,
                stand_in,
                is_cached,
                ..
            } => {
                let Some(model) = &mut decision.model else {
                    return;
                };
                model.in_place_of = stand_in
                    .as_ref()
                    .map(|it| std::mem::replace(&mut model.asked, (**it).clone()).name);
                (model.answered, decision.cached) = (reply.model.clone(), *is_cached);
                let mut usage = Usage {
                    model_calls: 1,
                    ..Usage::default()
                };
                usage.count(fact);
                decision.turns.push(TurnTaken {
                    model: model.clone(),
                    finish: reply.finish.clone(),
                    reasoning: reasoning.clone(),
                    cached: *is_cached,
                    ended_at: *at,
                    usage,
                });
            }
            Fact::WaitOpened(_) => decision.status = Status::Waiting,
            Fact::WaitAnswered(response) => {
                decision.status = Status::Running;
                decision.responses.push(Response {
                    receipt: None,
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

    fn close_all(&mut self, status: Status, at: Option<Timestamp>) {
        self.open
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|path| self.close(path, status, at));
    }

    fn close(&mut self, path: &Path, status: Status, at: Option<Timestamp>) {
        let Some(((index, briefing), activity)) =
            self.open.remove(path).zip(self.activities.get(path))
        else {
            return;
        };
        let decision = &mut self.decisions[index];
        if at.is_some() || decision.status != Status::Waiting {
            (decision.status, decision.ended_at) = (status, at);
        }
        decision.measure = activity.attempt.measure(decision.error.as_ref());
        decision.script = Script::recorded(activity, self.state, Arc::clone(&self.run_input));
        decision.repairs = activity.attempt.repairs;
        decision.calls = activity
            .own_calls()
            .iter()
            .filter(|call| call.purpose != Purpose::Guidance)
            .cloned()
            .collect();
        let gathered = activity.gathered.iter().filter_map(|(name, value)| {
            let call = activity
                .calls
                .iter()
                .find(|call| call.purpose == Purpose::Context(name.clone()))?;
            Some(ContextSource {
                name: name.clone(),
                source: call.capability.clone(),
                digest: Digest::of(value),
                commit: None,
            })
        });
        let own = decision
            .calls
            .iter()
            .filter(|call| built_in::ALL.contains(&call.capability.as_str()))
            .map(|call| &call.result);
        let composed = activity.guidance.iter().chain(own).flat_map(|result| {
            result["sources"]
                .as_array()
                .into_iter()
                .flatten()
                .chain(result.get("source"))
        });
        let composed = composed.filter_map(|source| serde_json::from_value(source.clone()).ok());
        decision.context = briefing
            .iter()
            .flat_map(|it| it.context.clone())
            .chain(gathered)
            .chain(composed)
            .collect();
        decision.specialization = activity
            .guidance
            .as_ref()
            .map(|it| it["specialization"].clone())
            .filter(Value::is_object);
        let Some(briefing) = briefing else { return };
        if decision.model.is_some() {
            decision.messages = [
                vec![Role::System.says(activity.system(briefing))],
                activity.conversation(briefing),
            ]
            .concat();
        }
    }
}
