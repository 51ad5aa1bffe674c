//! Tries a skill without letting it act. Evals, replays and shadows are all rehearsals.
//!
//! A rehearsal goes through the same machine as any run, with a [`Script`] that answers its calls.
//! It writes nothing, so it need not be durable.

mod script;
mod shadow;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Plan;
use stipule_rollout::Measurement;

pub use self::script::{Fixture, Script};
pub(crate) use self::shadow::{ShadowOf, ShadowTask};
use crate::event::{Event, RunHeader};
use crate::executor::EffectContext;
use crate::record::Decision;
use crate::store::{Feedback, FollowUp};
use crate::{
    Executor, Machine, Observer, PolicySource, RunId, RunState, RunTemplate, Status, Timestamp,
};

/// A rehearsal that has ended, with all that it takes to store it as a run.
pub(crate) struct Rehearsal {
    /// The step's decision. It is absent if the step could not even begin.
    decision: Option<Decision>,
    pub template: RunTemplate,
    pub state: RunState,
    pub events: Vec<Event>,
    pub status: Status,
    /// The scores that a shadow's monitors have given.
    pub feedback: Vec<Feedback>,
    /// The judges that a shadow's monitors have asked for.
    pub follow_ups: Vec<FollowUp>,
}

impl Rehearsal {
    pub(crate) fn measure(&self) -> Option<Measurement> {
        self.decision.as_ref()?.measure
    }
}

impl Executor {
    /// Rehearses a plan that has one step, and returns that step's decision. Returns `None` if the
    /// step could not even begin.
    pub async fn rehearse_step(
        &self,
        plan: Arc<Plan>,
        script: Script,
        observer: &Observer,
    ) -> Option<Decision> {
        let id = RunId::new(Timestamp::now());
        let rehearsal = self.rehearse(plan, script, id, None, None, observer);
        rehearsal.await.decision
    }

    /// Drives a plan that has one step to its end, in memory.
    pub(crate) async fn rehearse(
        &self,
        plan: Arc<Plan>,
        script: Script,
        id: RunId,
        shadow_of: Option<ShadowOf>,
        policy: Option<&dyn PolicySource>,
        observer: &Observer,
    ) -> Rehearsal {
        let template = RunTemplate::new(Arc::clone(&plan), script.principal.clone(), None);
        let mut header = RunHeader {
            files: script.files.clone(),
            language: script.language.clone(),
            ..template.header_for(id, Value::Null)
        };
        if let Some(original) = shadow_of {
            header.shadow_of = Some(original.run);
            header.workflow = original.workflow;
            header.monitors = original.monitors;
        }
        let mut machine = Machine::for_rehearsal(header, script, Timestamp::now());
        machine.set_policy(policy.and_then(PolicySource::current));
        machine.enter_run(plan);

        let context = EffectContext {
            observer,
            cache: None,
        };
        let mut events = Vec::new();
        let mut feedback = Vec::new();
        let mut follow_ups = Vec::new();
        loop {
            let mut transition = machine.take_transition();
            events.append(&mut transition.events);
            feedback.append(&mut transition.feedback);
            follow_ups.append(&mut transition.follow_ups);

            // One step has one effect in flight at a time.
            let Some(effect) = transition.effects.pop() else {
                break;
            };
            let signal = self.perform(effect, None, context).await;
            machine.set_policy(policy.and_then(PolicySource::current));
            machine.decide(signal, Timestamp::now());
        }

        let state = machine.state();
        let status = state.status();
        Rehearsal {
            decision: Decision::all(state, &events, &HashMap::new(), status).pop(),
            template,
            state: state.clone(),
            events,
            status,
            feedback,
            follow_ups,
        }
    }
}
