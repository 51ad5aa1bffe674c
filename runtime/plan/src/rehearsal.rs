//! Plans of one step, for trying a skill without letting it act.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::types::Type;

use crate::workflow::{Task, TaskKind, WrittenStep};
use crate::{Action, Arm, Budget, Graph, Options, Plan, Resolved, SkillCall, Step, Uses, Workflow};

impl Plan {
    /// Returns a plan that runs only the candidate of one of this plan's steps. Its step gets the
    /// `name` of the work that it shadows.
    pub fn shadow(&self, step: &Step, name: &str, candidate: &SkillCall) -> Arc<Self> {
        let prepared = Arc::clone(&candidate.resolved.prepared);
        let mut call = SkillCall {
            resolved: Resolved::new(prepared, Arm::Shadow),
            candidate: None,
            ..candidate.clone()
        };

        // A fallback's answer says nothing about the candidate model, so none is paid for.
        if candidate.is_in_model_trial() {
            call.models = [Arc::clone(candidate.model())].into();
        }
        Self::rehearsal(&self.name, name, call, &step.options, self.budget)
    }

    /// Returns a plan whose only step makes `call`.
    ///
    /// The step has no input or scope of its own, since a script gives those. It is tried once, and
    /// is never answered from the cache.
    pub(crate) fn rehearsal(
        workflow_name: &str,
        step_name: &str,
        mut call: SkillCall,
        options: &Options,
        budget: Option<Budget>,
    ) -> Arc<Self> {
        call.cache = None;
        let reference = call.reference.clone();
        let span = call.resolved.prepared.skill.span_of("id");

        let mut written = WrittenStep::new(span);
        written.task = Some(Task::Skill(reference.clone(), span.clone()));
        written.options.timeout = options.timeout;
        written.options.budget = options.budget;

        let mut uses = Uses {
            models: call.models.iter().map(|model| model.name.clone()).collect(),
            capabilities: call.grants.keys().cloned().collect(),
            ..Uses::default()
        };
        uses.add_skill(&call);

        let step = Step::new(&written, TaskKind::Skill, Action::Skill(call));
        let steps = [(step_name.to_owned(), step)].into();

        let mut workflow = Workflow::rehearsal(workflow_name, step_name, &reference, written);
        workflow.budget = budget;
        let graph = Graph::new(Arc::new(workflow), IndexMap::new());
        Arc::new(Self::new(graph, steps, vec![0], Type::null(), uses))
    }
}
