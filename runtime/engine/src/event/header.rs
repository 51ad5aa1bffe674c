//! The header with which every run's log begins.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_plan::policy::Principal;
use stipule_plan::{Arm, ConcurrencyGroup, ModelId, ModelRouting, VersionChoice};

use crate::RunId;
use crate::guidance::Language;
use crate::monitor::Monitor;
use crate::serialization::is_default;

/// The first release of stipule, whose logs say less than later ones.
pub(crate) const FIRST_RELEASE: &str = "0.1.0";

/// What a run was asked to do, and the sources that it is pinned to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunHeader {
    /// The run's identifier.
    pub id: RunId,
    /// The run that this one is a fork of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<RunId>,
    /// The run on whose step this one tries a candidate version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow_of: Option<RunId>,
    /// The name of the workflow.
    pub workflow: String,
    /// The digest under which the store keeps the workflow.
    pub workflow_digest: Digest,
    /// The names of the workflow's steps, in the order in which they are written.
    pub steps: Vec<String>,
    /// The skill versions that the run is pinned to.
    pub skills: Vec<SkillPin>,
    /// The digests of the child workflows, by the names that steps call them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workflows: Vec<(String, Digest)>,
    /// The run's input as it was given.
    pub input: Value,
    /// The files that the run holds from its start: those of its input, and a fork's parent's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileRef>,
    /// The principal that the run acts for.
    pub principal: Principal,
    /// The version of stipule that started the run.
    pub runtime_version: String,
    /// The model that replaces all others in this run, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced_model: Option<String>,
    /// The run's departures from the usual versions, which also hold for skills that it loads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version_choice: VersionChoice,
    /// The language skills that a fork has kept from its parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Option<Language>,
    /// Whether this fork may send writes that the runs it is related to have sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats_writes: bool,
    /// The capabilities that passed the flow check only with an approval. They keep needing one,
    /// whatever policy says later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows_needing_approval: Vec<String>,
    /// The runs with which this one takes turns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency: Option<ConcurrencyGroup>,
    /// The W3C `traceparent` of whoever asked for the run, so that its spans join that trace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
    /// The monitors that the run's skills had when it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub monitors: Vec<Arc<Monitor>>,
}

impl RunHeader {
    /// Returns whether stipule 0.1.0 started the run. Its logs do not name a run's forks, or the
    /// approvals before a write.
    pub fn is_of_first_release(&self) -> bool {
        self.runtime_version == FIRST_RELEASE
    }

    /// Returns the version that a reference to a skill is pinned to.
    pub fn pin(&self, reference: &str) -> Option<&SkillPin> {
        self.skills.iter().find(|pin| pin.reference == reference)
    }
}

/// The version that one of the workflow's references to a skill resolved to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillPin {
    /// The reference by which attempts name this pin.
    pub reference: String,
    /// The skill's identifier.
    pub id: SkillId,
    /// The skill's version.
    pub version: Version,
    /// The digest under which the store keeps the skill's definition.
    pub digest: Digest,
    /// The digest under which the store keeps what the model is told for every input.
    pub briefing: Digest,
    /// How the version was chosen.
    pub arm: Arm,
    /// The number of the live rollout that the version is a part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<u32>,
    /// What rollouts said of the skill's model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: ModelRouting,
}

impl SkillPin {
    /// Returns the model of this pin's arm, if its rollout compares two models. An attempt that is
    /// resumed on any other model has left that arm.
    pub(crate) fn model_of_arm(&self) -> Option<&ModelId> {
        let trial = self.models.trial.as_deref()?;
        match self.arm {
            Arm::Canary => Some(&trial.candidate),
            _ => Some(&trial.stable),
        }
    }
}
