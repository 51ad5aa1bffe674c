//! Who may answer a wait. The project's files decide that as they are now, and not as they were
//! when the wait began.
//!
//! Where they no longer say, because a step or a rule is gone or the file has mistakes, the list in
//! the run's log holds.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use stipule_contracts::{Report, Schema};
use stipule_engine::event::RunHeader;
use stipule_engine::record::Run;
use stipule_engine::{HeldCall, Path, RunId, RunState, Wait, WaitKind};
use stipule_plan::built_in::PROMPT;
use stipule_plan::policy::{Approval, Ask, Contract, Grant, Policy};

use crate::{Project, Result};

/// Looks approvers up, and reads each file once however many runs it is asked about.
pub struct Approvers<'a> {
    project: &'a Project,
    policy: Option<Option<Arc<Policy>>>,
    /// The `approval` steps on disk, by their workflow and their own name.
    current: HashMap<String, HashMap<String, Approval>>,
    /// The workflows that runs have stored, by digest.
    stored: HashMap<String, Arc<Value>>,
}

impl Project {
    pub fn approvers(&self) -> Approvers<'_> {
        Approvers {
            project: self,
            policy: None,
            current: HashMap::new(),
            stored: HashMap::new(),
        }
    }
}

impl Approvers<'_> {
    /// Returns a run, with each of its waits naming those who may answer it now.
    pub async fn run(&mut self, id: &RunId) -> Result<Run> {
        let standing = self.project.standing(id).await?;
        let (state, _) = self.project.store()?.history(id).await?;

        let mut run = Run::of(&state, standing);
        for wait in &mut run.waiting {
            wait.approval = self.of(&state, wait).await?;
        }
        Ok(run)
    }

    pub(crate) async fn of(&mut self, state: &RunState, wait: &Wait) -> Result<Approval> {
        if let Some(call) = &wait.call {
            match self.of_call(state, &wait.step, call).await? {
                None => return Ok(wait.approval.clone()),
                Some(of_rule) if of_rule.approvers.is_some() => return Ok(of_rule),
                Some(_) => {}
            }
        } else if wait.kind == WaitKind::Approval {
            return self.of_step(&state.admission, &wait.step).await;
        }

        let mut approval_steps = wait.approval_steps.clone();
        if approval_steps.is_empty() && state.admission.is_of_first_release() {
            approval_steps = self
                .approval_steps_around(&state.admission, &wait.step)
                .await?;
        }
        let mut of_steps = Vec::new();
        for step in &approval_steps {
            of_steps.push(self.of_step(&state.admission, step).await?);
        }
        Ok(Approval::any_named_in(of_steps))
    }

    /// Returns every `approval` step of the workflows around a path, for a wait that does not say
    /// which came before it.
    async fn approval_steps_around(
        &mut self,
        admission: &RunHeader,
        path: &Path,
    ) -> Result<Vec<Path>> {
        let mut found = Vec::new();
        let mut place = Path::root();
        for (workflow, next) in self
            .workflows_around(admission, path)
            .await?
            .iter()
            .zip(path.step_names())
        {
            for (name, step) in workflow["steps"].as_object().into_iter().flatten() {
                if step.get("approval").is_some() {
                    found.push(place.step(name));
                }
            }
            place = place.step(next);
        }
        Ok(found)
    }

    async fn of_step(&mut self, admission: &RunHeader, path: &Path) -> Result<Approval> {
        let workflows = self.workflows_around(admission, path).await?;
        let (Some(stored), Some(step)) = (workflows.last(), path.step_names().last()) else {
            return Ok(Approval::default());
        };

        let name = stored["id"].as_str().unwrap_or_default();
        let current = self
            .current
            .entry(name.to_owned())
            .or_insert_with(|| approvals_on_disk(self.project, name));
        if let Some(approval) = current.get(step) {
            return Ok(approval.clone());
        }
        Ok(Approval {
            approvers: names(&stored["steps"][step]["approvers"]),
        })
    }

    /// Returns the approvers of the rule that allows a call, if one does.
    async fn of_call(
        &mut self,
        state: &RunState,
        path: &Path,
        call: &HeldCall,
    ) -> Result<Option<Approval>> {
        let Some(policy) = self
            .policy
            .get_or_insert_with(|| self.project.policy())
            .clone()
        else {
            return Ok(None);
        };
        let Some(first_rule) = policy.rules.first() else {
            return Ok(None);
        };

        let admission = &state.admission;
        let workflows = self.workflows_around(admission, path).await?;
        let names: Vec<_> = workflows
            .iter()
            .filter_map(|workflow| workflow["id"].as_str().map(str::to_owned))
            .collect();
        // To policy, a `prompt` step has no skill.
        let skill = state
            .skill_at(path)
            .map(|pin| pin.id.as_str())
            .filter(|id| *id != PROMPT);
        let grant = Grant::new(
            &Arc::new(Contract::bare(&call.capability, &first_rule.span)),
            skill,
            &names,
            &policy,
        );

        let mut input = admission.input.clone();
        if grant.rules.iter().any(|rule| {
            rule.when
                .as_ref()
                .is_some_and(|when| when.mentions("input"))
        }) && let Some(Ok(Some(schema))) = workflows
            .first()
            .map(|top| Option::<Schema>::deserialize(&top["input_schema"]))
        {
            input = schema.admit_input(input.clone()).unwrap_or(input);
        }
        Ok(grant.approvers(&Ask {
            args: &call.args,
            input: &input,
            principal: &admission.principal,
            spent: &|_| 0,
        }))
    }

    /// Returns the stored workflows that lead to a step, outermost first.
    async fn workflows_around(
        &mut self,
        admission: &RunHeader,
        path: &Path,
    ) -> Result<Vec<Arc<Value>>> {
        let mut workflows = Vec::new();
        let mut next = Some(&admission.workflow_digest);
        for step in path.step_names() {
            let Some(digest) = next else { break };
            if !self.stored.contains_key(digest.as_str()) {
                let source = self.project.store()?.pinned(digest).await?;
                self.stored
                    .insert(digest.as_str().to_owned(), Arc::new(source));
            }
            let workflow = Arc::clone(&self.stored[digest.as_str()]);

            let child = &workflow["steps"][step]["workflow"];
            next = admission
                .workflows
                .iter()
                .find(|(name, _)| child == name)
                .map(|(_, digest)| digest);
            workflows.push(workflow);
        }
        Ok(workflows)
    }
}

/// Returns who may answer each `approval` step of a workflow's file. A step with a mistake of its
/// own is left out, since a mistyped `approvers` would admit anyone.
fn approvals_on_disk(project: &Project, name: &str) -> HashMap<String, Approval> {
    let report = Report::default();
    let path = project.workflow_file(name).ok();
    let workflow = path.and_then(|path| project.read_workflow(&path, &report));
    let Some(workflow) = workflow.filter(|workflow| workflow.name == name) else {
        return HashMap::new();
    };

    let mistakes = report.finish();
    let mut approvals = HashMap::new();
    for (step, approval, written) in workflow.approvals() {
        if !mistakes
            .iter()
            .any(|mistake| mistake.is_error() && written.contains(&mistake.span.range().start))
        {
            approvals.insert(step.to_owned(), approval.clone());
        }
    }
    approvals
}

/// Reads `approvers` as a workflow gives them: a list, or one name by itself.
fn names(written: &Value) -> Option<Vec<String>> {
    let text = |name| stipule_contracts::json::to_text(name).into_owned();
    match written {
        Value::Null => None,
        Value::Array(names) => Some(names.iter().map(text).collect()),
        name => Some(vec![text(name)]),
    }
}
