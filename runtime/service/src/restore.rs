//! Making a stored run's plan again, from the sources that it has stored and from no file.

use std::borrow::Cow;
use std::sync::Arc;

use stipule_contracts::Skill;
use stipule_engine::event::{RunHeader, SkillPin};
use stipule_engine::rollout::RolloutState;
use stipule_engine::store::StoreError;
use stipule_plan::{
    Bindings, Graph, PinnedSkills, Restored, Settings, StoredSkill, StoredWorkflows,
};
use stipule_workspace::{Error, PinnedGraph, RegistrySnapshot, Result};

use crate::backend::Backend;
use crate::blocking::blocking;
use crate::loader::WorkspaceLoader;

/// Reads the graphs and the skills that stored runs are pinned to.
#[derive(Clone)]
pub(crate) struct Restorer {
    pub backend: Backend,
    pub loader: WorkspaceLoader,
}

impl Restorer {
    /// Reads the workflow of a run and its child workflows.
    pub(crate) async fn graph(&self, header: &RunHeader) -> Result<Arc<Graph>> {
        let store = self.backend.store().await?;
        let mut stored = StoredWorkflows {
            name: header.workflow.clone(),
            source: store.pinned(&header.workflow_digest).await?,
            children: Vec::new(),
        };
        for (name, digest) in &header.workflows {
            stored
                .children
                .push((name.clone(), store.pinned(digest).await?));
        }

        let dir = self.loader.dir().clone();
        blocking(move || {
            Graph::from_stored(&stored, dir.schemas().files).map_err(Error::invalid_project)
        })
        .await
    }

    /// Returns a run's pins. A promoted model that has since been rolled back or superseded is
    /// replaced by the one that holds now, if any does.
    pub(crate) async fn current_pins<'h>(
        &self,
        header: &'h RunHeader,
    ) -> Result<Cow<'h, [SkillPin]>> {
        let pins = &header.skills;
        if pins.iter().all(|pin| pin.models.promoted.is_none()) {
            return Ok(Cow::Borrowed(pins));
        }

        let routings = self.backend.store().await?.routings().await?;
        let registry = RegistrySnapshot::new(Vec::new(), routings);
        let still_holds = |number: u32| {
            registry.routings().iter().any(|routing| {
                routing.number == number
                    && routing.state == RolloutState::Promoted
                    && routing
                        .models
                        .as_ref()
                        .is_some_and(|models| !models.is_superseded)
            })
        };

        let mut pins = pins.clone();
        for pin in &mut pins {
            if let Some(promoted) = &pin.models.promoted
                && !still_holds(promoted.rollout)
            {
                pin.models.promoted = registry.promoted_model(&pin.id).map(Box::new);
            }
        }
        Ok(Cow::Owned(pins))
    }

    /// Reads the graph of a run with the versions of skills that it is pinned to.
    pub(crate) async fn pinned_graph(&self, header: &RunHeader) -> Result<PinnedGraph> {
        let graph = self.graph(header).await?;

        let store = self.backend.store().await?;
        let mut skills = Vec::new();
        for pin in self.current_pins(header).await?.iter() {
            let definition = store.pinned(&pin.digest).await?;
            let skill = Skill::restore(pin.version.clone(), pin.digest.clone(), &definition);
            skills.push(StoredSkill {
                reference: pin.reference.clone(),
                skill: skill.map_err(StoreError::from)?,
                arm: pin.arm,
                rollout: pin.rollout,
                models: pin.models.clone(),
            });
        }

        let skills = blocking(move || Ok(PinnedSkills::from_stored(skills))).await?;
        Ok(PinnedGraph { graph, skills })
    }

    /// Returns the plan that a stored run goes on with. It is not proved again.
    pub(crate) async fn restore(&self, header: &RunHeader, settings: Settings) -> Result<Restored> {
        let pinned = self.pinned_graph(header).await?;
        blocking(move || {
            let bindings = Bindings::new(&settings, &pinned.skills);
            pinned
                .graph
                .bind_for_resume(&bindings)
                .map_err(Error::invalid_project)
        })
        .await
    }

    /// Restores a plan under whatever can be read of the settings. It is for work that asks no
    /// model and makes no call, which a mistake in `stipule.yaml` must not stop.
    pub(crate) async fn restore_leniently(&self, header: &RunHeader) -> Result<Restored> {
        let mut settings = Settings::default();
        if let Some(workspace) = self.loader.load_partly().await {
            let forced = workspace.clone().with_model(header.forced_model.as_deref());
            settings = forced.unwrap_or(workspace).settings().clone();
        }
        self.restore(header, settings).await
    }
}
