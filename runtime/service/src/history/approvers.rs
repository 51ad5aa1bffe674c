//! Finding out who may answer a wait.
//!
//! The project's files decide that as they are now, and not as they were when the wait began. Where
//! they no longer say, because a step or a rule is gone or the file has mistakes, what the run has
//! stored holds. Stored workflows are read as plain JSON here, so that no change to the workflow
//! reader can make an old list of approvers disappear.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use stipule_contracts::{Digest, Schema};
use stipule_engine::event::RunHeader;
use stipule_engine::{HeldCall, Path, PolicySource, RunState, Wait, WaitKind};
use stipule_plan::built_in::PROMPT;
use stipule_plan::policy::{Approval, Contract, Grant, Policy, PolicyRequest};
use stipule_source::{Report, json};
use stipule_workspace::{LivePolicy, ProjectDir, Result, WorkflowFiles};

use crate::backend::Backend;
use crate::blocking::blocking;
use crate::loader::WorkspaceLoader;

/// The files that name approvers: `stipule.yaml` and the workflows.
#[derive(Clone)]
pub(crate) struct ApproverSources {
    pub loader: WorkspaceLoader,
    pub policy: Arc<LivePolicy>,
}

/// Looks approvers up, and reads each file once however many waits it is asked about.
pub(crate) struct ApproverLookup<'a> {
    backend: &'a Backend,
    sources: &'a ApproverSources,
    /// The policy, once it has been read. It is empty if the file has mistakes.
    policy: Option<Arc<Policy>>,
    /// The `approval` steps on disk, by their workflow and then by their own name.
    steps_on_disk: HashMap<String, HashMap<String, Approval>>,
    stored_workflows: HashMap<Digest, Arc<Value>>,
}

impl<'a> ApproverLookup<'a> {
    pub(super) fn new(backend: &'a Backend, sources: &'a ApproverSources) -> Self {
        Self {
            backend,
            sources,
            policy: None,
            steps_on_disk: HashMap::new(),
            stored_workflows: HashMap::new(),
        }
    }

    /// Returns who may answer a wait now.
    pub(crate) async fn of_wait(&mut self, state: &RunState, wait: &Wait) -> Result<Approval> {
        let header = &state.header;
        let Some(call) = &wait.call else {
            if wait.kind == WaitKind::Approval {
                return self.of_step(header, &wait.step).await;
            }
            return self.of_earlier_steps(header, wait).await;
        };

        match self.of_rule(state, &wait.step, call).await? {
            // No rule allows the call any more.
            None => Ok(wait.approval.clone()),
            Some(approval) if approval.approvers.is_some() => Ok(approval),
            Some(_) => self.of_earlier_steps(header, wait).await,
        }
    }

    /// Returns those who are named by any `approval` step that came before a wait.
    async fn of_earlier_steps(&mut self, header: &RunHeader, wait: &Wait) -> Result<Approval> {
        let mut steps = wait.approval_steps.clone();
        if steps.is_empty() && header.is_of_first_release() {
            steps = self.all_approval_steps(header, &wait.step).await?;
        }

        let mut approvals = Vec::new();
        for step in &steps {
            approvals.push(self.of_step(header, step).await?);
        }
        Ok(Approval::union(approvals))
    }

    /// Returns every `approval` step of the workflows around a path. It is for the waits of stipule
    /// 0.1.0, which do not say which steps came before them.
    async fn all_approval_steps(&mut self, header: &RunHeader, path: &Path) -> Result<Vec<Path>> {
        let workflows = self.workflows_around(header, path).await?;

        let mut found = Vec::new();
        let mut parent = Path::root();
        for (workflow, next_step) in workflows.iter().zip(path.step_names()) {
            if let Some(steps) = workflow["steps"].as_object() {
                for (name, step) in steps {
                    if step.get("approval").is_some() {
                        found.push(parent.step(name));
                    }
                }
            }
            parent = parent.step(next_step);
        }
        Ok(found)
    }

    /// Returns who may answer the `approval` step at `path`.
    async fn of_step(&mut self, header: &RunHeader, path: &Path) -> Result<Approval> {
        let workflows = self.workflows_around(header, path).await?;
        let (Some(stored), Some(step)) = (workflows.last(), path.step_names().last()) else {
            return Ok(Approval::default());
        };

        let workflow = stored["id"].as_str().unwrap_or_default();
        if let Some(approval) = self.steps_on_disk(workflow).await?.get(step) {
            return Ok(approval.clone());
        }
        Ok(Approval {
            approvers: read_names(&stored["steps"][step]["approvers"]),
        })
    }

    /// Returns the approvers of the rule that allows a call, if one does.
    async fn of_rule(
        &mut self,
        state: &RunState,
        path: &Path,
        call: &HeldCall,
    ) -> Result<Option<Approval>> {
        let policy = self.policy().await?;
        let Some(first_rule) = policy.rules.first() else {
            return Ok(None);
        };

        let header = &state.header;
        let workflows = self.workflows_around(header, path).await?;
        let mut workflow_names = Vec::new();
        for workflow in &workflows {
            workflow_names.extend(workflow["id"].as_str().map(str::to_owned));
        }

        // To policy, a `prompt` step has no skill.
        let skill = state.skill_at(path).map(|pin| pin.id.as_str());
        let skill = skill.filter(|id| *id != PROMPT);
        let contract = Arc::new(Contract::read_only(&call.capability, &first_rule.span));
        let grant = Grant::new(&contract, skill, &workflow_names, &policy);

        let mut input = header.input.clone();
        if mentions_input(&grant)
            && let Some(root) = workflows.first()
            && let Ok(Some(schema)) = Option::<Schema>::deserialize(&root["input_schema"])
        {
            input = schema.admit_input(input.clone()).unwrap_or(input);
        }

        Ok(grant.approvers(&PolicyRequest {
            args: &call.args,
            input: &input,
            principal: &header.principal,
            calls_allowed_by: &|_| 0,
        }))
    }

    /// Returns the stored workflows that lead to a step, outermost first.
    async fn workflows_around(
        &mut self,
        header: &RunHeader,
        path: &Path,
    ) -> Result<Vec<Arc<Value>>> {
        let mut workflows = Vec::new();
        let mut digest = &header.workflow_digest;
        for step in path.step_names() {
            let workflow = self.stored_workflow(digest).await?;
            let child_name = &workflow["steps"][step]["workflow"];
            let child = header.workflows.iter().find(|(name, _)| child_name == name);
            workflows.push(workflow);

            match child {
                Some((_, child_digest)) => digest = child_digest,
                None => break,
            }
        }
        Ok(workflows)
    }

    async fn stored_workflow(&mut self, digest: &Digest) -> Result<Arc<Value>> {
        if let Some(workflow) = self.stored_workflows.get(digest) {
            return Ok(Arc::clone(workflow));
        }

        let workflow = Arc::new(self.backend.store().await?.pinned(digest).await?);
        self.stored_workflows
            .insert(digest.clone(), Arc::clone(&workflow));
        Ok(workflow)
    }

    async fn steps_on_disk(&mut self, workflow: &str) -> Result<&HashMap<String, Approval>> {
        if !self.steps_on_disk.contains_key(workflow) {
            let dir = self.sources.loader.dir().clone();
            let name = workflow.to_owned();
            let steps = blocking(move || Ok(read_approval_steps(&dir, &name))).await?;
            self.steps_on_disk.insert(workflow.to_owned(), steps);
        }
        Ok(&self.steps_on_disk[workflow])
    }

    async fn policy(&mut self) -> Result<Arc<Policy>> {
        if let Some(policy) = &self.policy {
            return Ok(Arc::clone(policy));
        }

        let sources = self.sources.clone();
        let policy = blocking(move || Ok(sources.current_policy())).await?;
        self.policy = Some(Arc::clone(&policy));
        Ok(policy)
    }
}

impl ApproverSources {
    fn current_policy(&self) -> Arc<Policy> {
        if let Some(edited) = self.policy.current() {
            return edited;
        }
        Arc::new(match &self.loader {
            WorkspaceLoader::Frozen(workspace) => workspace.settings().policy(),
            WorkspaceLoader::Live { .. } => self.policy.read().unwrap_or_default(),
        })
    }
}

fn mentions_input(grant: &Grant) -> bool {
    let mut conditions = grant.rules.iter().filter_map(|rule| rule.when.as_ref());
    conditions.any(|condition| condition.mentions("input"))
}

/// Returns who may answer each `approval` step in a workflow's file. A step with a mistake of its
/// own is left out, since a mistyped `approvers` would admit anyone.
fn read_approval_steps(dir: &ProjectDir, name: &str) -> HashMap<String, Approval> {
    let mut approvals = HashMap::new();
    let files = WorkflowFiles::scan(dir);
    let report = Report::default();
    let Ok(path) = files.find(name) else {
        return approvals;
    };
    let Some(workflow) = files.read(path, &report) else {
        return approvals;
    };
    if workflow.name != name {
        return approvals;
    }

    let diagnostics = report.finish();
    for (step, approval, byte_range) in workflow.approvals() {
        let has_mistake = diagnostics
            .iter()
            .any(|found| found.is_error() && byte_range.contains(&found.span.range().start));
        if !has_mistake {
            approvals.insert(step.to_owned(), approval.clone());
        }
    }
    approvals
}

/// Reads `approvers` as a workflow gives them: a list, or one name by itself.
fn read_names(approvers: &Value) -> Option<Vec<String>> {
    let to_name = |name| json::to_text(name).into_owned();
    match approvers {
        Value::Null => None,
        Value::Array(names) => Some(names.iter().map(to_name).collect()),
        name => Some(vec![to_name(name)]),
    }
}
