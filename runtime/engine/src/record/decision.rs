//! Which version of which skill decided what, from which input, through which model.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_plan::{Arm, Briefing, ContextSource, ModelId};

use crate::event::{Admission, Event, Fact, SkillStart};
use crate::gateway::{Message, Role};
use crate::{Failure, Path, RunId, Status, Timestamp, Usage};

#[derive(Clone, Debug, Serialize)]
pub struct Decision {
    pub run: RunId,
    pub step: Path,
    pub status: Status,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub skill: Option<SkillUsed>,
    pub arm: Option<Arm>,
    /// Absent if no model was asked.
    pub model: Option<ModelUsed>,
    pub runtime_version: String,
    pub principal: String,
    pub input: Value,
    pub output: Value,
    pub error: Option<Failure>,
    pub cached: bool,
    pub context: Vec<ContextSource>,
    pub calls: Vec<Value>,
    /// The whole conversation, with the model's replies as they came.
    pub messages: Vec<Message>,
    pub repairs: u32,
    /// The steps whose decisions fed this one.
    pub upstream: Vec<Path>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct SkillUsed {
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModelUsed {
    #[serde(flatten)]
    pub asked: ModelId,
    pub answered: Option<String>,
}

/// The worked examples and the first question.
pub(crate) fn opening(briefing: &Briefing, start: &SkillStart) -> Vec<Message> {
    let examples = briefing
        .examples
        .iter()
        .flat_map(|(question, answer)| [Role::User.says(question), Role::Assistant.says(answer)]);
    examples.chain([Role::User.says(briefing.question(&start.input, start.rendered.as_deref()))]).collect()
}

impl Decision {
    /// A run's decisions, oldest first. A step that was tried again has one for each attempt.
    pub fn all(
        run: &RunId,
        admission: &Admission,
        events: &[Event],
        briefings: &HashMap<Digest, Briefing>,
        standing: Status,
    ) -> Vec<Self> {
        let (mut decisions, mut open) = (Vec::<Self>::new(), HashMap::new());
        let mut runtime_version = &admission.runtime_version;
        for event in events {
            match &event.fact {
                Fact::Resumed { runtime_version: newer, .. } => runtime_version = newer,
                Fact::Cancelled { .. } => {
                    open.drain().for_each(|(_, index): (_, usize)| decisions[index].end(Status::Cancelled, event.at))
                }
                Fact::SkillStarted(start) => {
                    open.insert(&event.path, decisions.len());
                    let mut decision = Self::begin(run, event, admission, runtime_version, standing);
                    decision.brief(start, admission, briefings);
                    decisions.push(decision);
                }
                _ => {
                    if let Some(&index) = open.get(&event.path) {
                        decisions[index].apply(event);
                        if decisions[index].status.has_ended() {
                            open.remove(&event.path);
                        }
                    }
                }
            }
        }
        decisions
    }

    fn begin(run: &RunId, event: &Event, admission: &Admission, runtime_version: &str, standing: Status) -> Self {
        Self {
            run: run.clone(),
            step: event.path.clone(),
            status: Status::Running.given(standing),
            started_at: event.at,
            ended_at: None,
            skill: None,
            arm: None,
            model: None,
            runtime_version: runtime_version.to_owned(),
            principal: admission.principal.clone(),
            input: Value::Null,
            output: Value::Null,
            error: None,
            cached: false,
            context: Vec::new(),
            calls: Vec::new(),
            messages: Vec::new(),
            repairs: 0,
            upstream: Vec::new(),
            usage: Usage::default(),
        }
    }

    fn brief(&mut self, start: &SkillStart, admission: &Admission, briefings: &HashMap<Digest, Briefing>) {
        (self.input, self.upstream) = (start.input.clone(), start.upstream.clone());
        let Some(pin) = admission.skills.iter().find(|pin| pin.reference == start.skill) else { return };
        self.skill = Some(SkillUsed { id: pin.id.clone(), version: pin.version.clone(), digest: pin.digest.clone() });
        self.arm = Some(pin.arm);
        let Some(briefing) = briefings.get(&pin.briefing) else { return };
        self.context = briefing.context.clone();
        self.messages = [vec![Role::System.says(&briefing.system)], opening(briefing, start)].concat();
    }

    fn apply(&mut self, Event { at, fact, .. }: &Event) {
        self.usage.count(fact);
        match fact {
            Fact::TurnRequested(model) => self.model = Some(ModelUsed { asked: (**model).clone(), answered: None }),
            Fact::TurnAnswered { reply, .. } => {
                self.model.iter_mut().for_each(|model| model.answered.clone_from(&reply.model));
                self.messages.push(Role::Assistant.says(&reply.text));
            }
            Fact::RepairAsked(request) => {
                self.repairs += 1;
                self.messages.push(Role::User.says(request));
            }
            Fact::Succeeded(output) => {
                self.output = output.clone();
                self.end(Status::Succeeded, *at);
            }
            Fact::Failed { failure, .. } => {
                self.error = Some(failure.clone());
                self.end(Status::Failed, *at);
            }
            _ => {}
        }
    }

    fn end(&mut self, status: Status, at: Timestamp) {
        (self.status, self.ended_at) = (status, Some(at));
        if self.model.is_none() {
            self.messages.clear();
        }
    }
}
