//! What every run of one plan has in common, and making new runs from that.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::skill::FileContents;
use stipule_contracts::{Digest, SkillId, SkillRef};
use stipule_plan::policy::Principal;
use stipule_plan::{Plan, Resolved, VersionChoice};

use crate::event::{Fact, RunHeader, SkillPin};
use crate::store::{ANY_SKILL, IfBusy, NewRun, Pins};
use crate::{Inheritance, Path, RUNTIME_VERSION, RunId, RunState, Timestamp};

/// A plan with its sources encoded once, however many runs are started from it.
#[derive(Debug)]
pub struct RunTemplate {
    /// The plan that the runs follow.
    pub plan: Arc<Plan>,
    /// The plan's workflows, skill definitions and briefings, as a store keeps them.
    pub(crate) pins: Arc<Pins>,
    /// The header of every run, without an id or an input.
    header: RunHeader,
}

/// A run that has yet to be stored.
pub struct PendingRun {
    /// The first event of the run's log.
    pub header: RunHeader,
    /// The idempotency key. No two runs have the same.
    pub key: Option<Digest>,
    /// The results that a fork takes over.
    pub kept: Vec<(Path, Fact)>,
    pub(crate) plan: Arc<Plan>,
    pins: Arc<Pins>,
}

impl PendingRun {
    /// Returns what the store is told of this run if it starts now.
    pub(crate) fn new_run(&self) -> NewRun {
        NewRun {
            id: self.header.id.clone(),
            workflow: self.header.workflow.clone(),
            started_at: Timestamp::now(),
            key: self.key.clone(),
            shadow_of: None,
            parent: self.header.parent.clone(),
            pins: Arc::clone(&self.pins),
            if_busy: IfBusy::default(),
        }
    }
}

impl RunTemplate {
    /// Encodes a plan's sources. `forced_model` is recorded so that a resumed run asks the same
    /// model.
    pub fn new(plan: Arc<Plan>, principal: Principal, forced_model: Option<String>) -> Self {
        let mut contents = vec![(plan.digest.clone(), plan.source.to_string())];
        let mut workflows = Vec::new();
        for (name, child) in &plan.uses.workflows {
            contents.push((child.digest.clone(), child.source.to_string()));
            workflows.push((name.clone(), child.digest.clone()));
        }

        let mut skills = Vec::new();
        let mut blobs = Vec::new();
        let mut files = FileContents::new();
        for (reference, resolved) in &plan.uses.skills {
            for version in resolved.versions() {
                let pin = pin(reference, &version);
                let definition = version.prepared.skill.definition.to_json();
                let briefing = json!(version.prepared.briefing);
                contents.push((pin.digest.clone(), definition.to_string()));
                contents.push((pin.briefing.clone(), briefing.to_string()));
                skills.push(pin);

                let skill = &version.prepared.skill;
                blobs.extend(
                    skill
                        .definition
                        .files
                        .values()
                        .map(|file| file.digest.clone()),
                );
                files.extend(FileContents::clone(&skill.contents));
            }
        }

        let mut skill_ids: Vec<_> = skills.iter().map(|pin| pin.id.clone()).collect();
        if plan.uses.loads_other_skills() {
            skill_ids.push(SkillId::plain(ANY_SKILL));
        }
        let pins = Pins::new(contents.into(), &skill_ids, blobs).with_files(files);

        let header = RunHeader {
            id: RunId(String::new()),
            parent: None,
            shadow_of: None,
            workflow: plan.name.clone(),
            workflow_digest: plan.digest.clone(),
            steps: plan.steps.keys().cloned().collect(),
            skills,
            workflows,
            input: Value::Null,
            files: Vec::new(),
            principal,
            runtime_version: RUNTIME_VERSION.to_owned(),
            forced_model,
            version_choice: VersionChoice::default(),
            language: None,
            repeats_writes: false,
            concurrency: None,
            traceparent: None,
            monitors: Vec::new(),
            flows_needing_approval: plan.flows_needing_approval.clone(),
        };
        Self {
            plan,
            pins: Arc::new(pins),
            header,
        }
    }

    /// Makes the runs choose versions in this way for the skills that they load.
    pub fn with_version_choice(mut self, choice: &VersionChoice) -> Self {
        self.header.version_choice = choice.clone();
        self
    }

    /// Makes a run with a new id. It holds no file, whatever `input` names, until the caller lists
    /// some in its header. This fails if the input gives no `concurrency` key.
    pub fn instantiate(&self, input: Value, key: Option<Digest>) -> Result<PendingRun, String> {
        let concurrency = self.plan.concurrency_group(&input)?;
        let mut header = self.header_for(RunId::new(Timestamp::now()), input);
        header.concurrency = concurrency;

        Ok(PendingRun {
            header,
            key,
            kept: Vec::new(),
            plan: Arc::clone(&self.plan),
            pins: Arc::clone(&self.pins),
        })
    }

    /// Makes a run that has the input of `parent`, and the results that it inherits.
    pub fn fork(&self, parent: &RunState, inheritance: Inheritance) -> Result<PendingRun, String> {
        let mut fork = self.instantiate(parent.header.input.clone(), None)?;
        fork.header.parent = Some(parent.header.id.clone());
        fork.header.files = parent.files.iter().cloned().collect();
        if let Some(language) = &parent.language
            && inheritance.includes(&language.step)
        {
            fork.header.language = Some(language.clone());
        }
        fork.kept = inheritance.facts;
        Ok(fork)
    }

    /// Returns the header of a run with this id and input.
    pub fn header_for(&self, id: RunId, input: Value) -> RunHeader {
        RunHeader {
            id,
            input,
            ..self.header.clone()
        }
    }
}

/// Returns the record of one version that a reference stands for.
fn pin(reference: &SkillRef, version: &Resolved) -> SkillPin {
    let skill = &version.prepared.skill;
    SkillPin {
        reference: version.arm.pin(reference),
        id: skill.id().clone(),
        version: skill.version.clone(),
        digest: skill.digest.clone(),
        briefing: version.prepared.briefing_digest.clone(),
        arm: version.arm,
        rollout: version.rollout,
        models: version.models.clone(),
    }
}
