//! Trying a skill without letting it act. Evals, replays and shadows are all this.
//!
//! A rehearsal goes through the same machine as any run. It writes nothing, so it need not be
//! durable.

mod script;
mod shadow;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Plan;
use stipule_rollout::Measure;

pub use self::script::{Fixture, Script};
pub use self::shadow::{Shadow, Shadows};
use crate::event::{Event, RunHeader};
use crate::executor::Setting;
use crate::record::Decision;
use crate::{Executor, Machine, Observer, PolicySource, RunId, RunTemplate, Status, Timestamp};

pub struct Rehearsal {
    /// Absent if the step could not even begin.
    decision: Option<Decision>,
    launch: RunTemplate,
    events: Vec<Event>,
    status: Status,
}

impl Executor {
    /// Gives the decision of a plan's one step.
    pub async fn try_out(
        &self,
        plan: Arc<Plan>,
        script: Script,
        observer: &Observer,
    ) -> Option<Decision> {
        self.rehearse(
            plan,
            script,
            RunId::new(Timestamp::now()),
            None,
            None,
            observer,
        )
        .await
        .decision
    }

    async fn rehearse(
        &self,
        plan: Arc<Plan>,
        script: Script,
        id: RunId,
        shadow_of: Option<RunId>,
        policy: Option<&dyn PolicySource>,
        observer: &Observer,
    ) -> Rehearsal {
        let launch = RunTemplate::new(Arc::clone(&plan), script.principal.clone(), None);
        let admission = RunHeader {
            shadow_of,
            language: script.language.clone(),
            ..launch.admission(id, Value::Null)
        };
        let mut machine = Machine::for_rehearsal(admission, script, Timestamp::now());
        machine.set_policy(policy.and_then(PolicySource::current));
        machine.enter_run(plan);

        let mut events = Vec::new();
        loop {
            let mut decided = machine.take();
            events.append(&mut decided.events);
            // One step has one effect under way at a time.
            let Some(effect) = decided.effects.pop() else {
                break;
            };
            let signal = self
                .perform(
                    effect,
                    None,
                    Setting {
                        observer,
                        cache: None,
                    },
                )
                .await;
            machine.set_policy(policy.and_then(PolicySource::current));
            machine.decide(signal, Timestamp::now());
        }
        let (state, status) = (machine.state(), machine.state().status());
        let decision = Decision::all(state, &events, &HashMap::new(), status).pop();
        Rehearsal {
            decision,
            launch,
            events,
            status,
        }
    }
}

impl Rehearsal {
    fn measure(&self) -> Option<Measure> {
        self.decision.as_ref()?.measure
    }
}
