//! Making a stored run's plan again, from the sources that it stored and no file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::Node;
use stipule_contracts::{
    Code, Diagnostic, Digest, Report, Skill, SkillId, SkillRef, Source, Span, json,
};
use stipule_engine::RunId;
use stipule_engine::event::{Pin, RunHeader};
use stipule_engine::store::StoreError;
use stipule_plan::{
    Arm, Library, Outline, Plan, Prepared, Prompt, Resolved, Restored, Settings, Workflow,
};

use crate::config::Config;
use crate::skills::{Catalog, Versions};
use crate::{Error, Project, Result, VersionChoice};

/// Which of a stored run's versions give way to others.
#[derive(Clone, Copy)]
pub(crate) enum Repinning<'a> {
    Nothing,
    Chosen(&'a VersionChoice),
    /// Each that was stable gives way to what is stable now, and its rollout.
    Stable,
}

/// What a run has stored of its workflows and skills.
struct Sources<'a> {
    workflow: Value,
    skills: Vec<(&'a Pin, Skill)>,
    children: HashMap<&'a str, Value>,
}

impl Sources<'_> {
    fn library<'a>(&'a self, project: &'a Project, report: &Report) -> Pinned<'a> {
        let skills = self
            .skills
            .iter()
            .map(|(pin, skill)| (*pin, Prepared::new(skill.clone(), report)))
            .collect();
        Pinned {
            project,
            skills,
            workflows: &self.children,
            others: None,
            follows_rollouts: false,
        }
    }
}

struct Pinned<'a> {
    project: &'a Project,
    skills: Vec<(&'a Pin, Option<Arc<Prepared>>)>,
    workflows: &'a HashMap<&'a str, Value>,
    /// For a fork that is to take other versions of some skills.
    others: Option<Versions<'a>>,
    follows_rollouts: bool,
}

impl Pinned<'_> {
    fn stored(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        let find = |name: String| self.skills.iter().find(|(pin, _)| pin.reference == name);
        let name = reference.to_string();
        let (pin, prepared) = report.keep(
            find(name.clone()).ok_or_else(|| not_stored(Code::UnknownSkill, &name, mention)),
        )?;
        if let Some(others) = self
            .others
            .as_ref()
            .filter(|_| self.follows_rollouts && pin.arm == Arm::Stable)
        {
            return others.skill(reference, mention, report);
        }
        let candidate =
            find(Arm::Canary.pin(reference)).and_then(|(_, candidate)| candidate.clone());
        Some(Resolved {
            prepared: prepared.clone()?,
            arm: pin.arm,
            rollout: pin.rollout,
            candidate,
        })
    }

    fn read(&self, name: &str, source: &Value, report: &Report) -> Option<Workflow> {
        let place = Source::stored(format!("{name} (stored)"), name).whole();
        Workflow::read(
            Node::from_json(source, &place),
            name,
            Schemas {
                files: &self.project.files,
                folder: Path::new(""),
            },
            report,
        )
    }
}

fn not_stored(code: Code, name: &str, mention: &Span) -> Diagnostic {
    Diagnostic::error(code, format!("the run has not stored `{name}`"), mention)
}

impl Library for Pinned<'_> {
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        if let Some(others) = self.others.as_ref().filter(|it| {
            it.working_copy || it.forced.iter().any(|forced| forced.id == reference.id)
        }) {
            return others.skill(reference, mention, report);
        }
        self.stored(reference, mention, report)
    }

    fn prompt(&self, prompt: &Prompt<'_>, mention: &Span, report: &Report) -> Option<Resolved> {
        self.stored(&prompt.reference, mention, report)
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        let mut ids: Vec<_> = self
            .skills
            .iter()
            .filter(|(pin, _)| pin.reference == pin.id.as_str())
            .map(|(pin, _)| pin.id.clone())
            .collect();
        ids.sort();
        ids
    }

    fn workflow(&self, name: &str, mention: &Span, report: &Report) -> Option<Workflow> {
        self.read(
            name,
            report.keep(
                self.workflows
                    .get(name)
                    .ok_or_else(|| not_stored(Code::UnknownWorkflow, name, mention)),
            )?,
            report,
        )
    }
}

impl Project {
    /// The graph of a stored run.
    pub async fn run_outline(&self, run: &RunId) -> Result<Outline> {
        let admission = self.store()?.history(run).await?.0.admission;
        Ok(Outline::of(&self.restore_loosely(&admission).await?.plan))
    }

    /// Returns the plan that a stored run goes on with.
    pub(crate) async fn restore(
        &self,
        admission: &RunHeader,
        settings: &Settings,
    ) -> Result<Restored> {
        let sources = self.sources(admission, &[]).await?;
        let report = Report::default();
        let library = sources.library(self, &report);
        let read = |report: &Report| library.read(&admission.workflow, &sources.workflow, report);
        stipule_plan::restore(read, &library, settings, report).map_err(Error::Files)
    }

    /// The same under whatever can be read of the settings, for work that asks no model and makes
    /// no call.
    pub(crate) async fn restore_loosely(&self, admission: &RunHeader) -> Result<Restored> {
        let config = self
            .config_with(admission.forced_model.as_deref())
            .ok()
            .or_else(|| self.config(&Report::default()));
        self.restore(
            admission,
            &config.map(|config| config.settings).unwrap_or_default(),
        )
        .await
    }

    /// What is not among the contents `at_hand` comes from the store.
    async fn sources<'a>(
        &self,
        admission: &'a RunHeader,
        at_hand: &[(Digest, String)],
    ) -> Result<Sources<'a>> {
        let mut sources = Sources {
            workflow: self.content(at_hand, &admission.workflow_digest).await?,
            skills: Vec::new(),
            children: HashMap::new(),
        };
        for pin in &admission.skills {
            let stored = self.content(at_hand, &pin.digest).await?;
            let skill = Skill::restore(pin.version.clone(), pin.digest.clone(), &stored)
                .map_err(StoreError::from)?;
            sources.skills.push((pin, skill));
        }
        for (name, digest) in &admission.workflows {
            sources
                .children
                .insert(name.as_str(), self.content(at_hand, digest).await?);
        }
        Ok(sources)
    }

    async fn content(&self, at_hand: &[(Digest, String)], digest: &Digest) -> Result<Value> {
        Ok(match at_hand.iter().find(|(known, _)| known == digest) {
            Some((_, text)) => json::parse_trusted(text).map_err(StoreError::from)?,
            None => self.store()?.pinned(digest).await?,
        })
    }

    /// Checks a stored workflow in full, for new runs of it.
    pub(crate) async fn pinned_plan(
        &self,
        admission: &RunHeader,
        at_hand: &[(Digest, String)],
        config: &Config,
        repinning: Repinning<'_>,
    ) -> Result<Arc<Plan>> {
        let choice = if let Repinning::Chosen(choice) = repinning {
            choice
        } else {
            &VersionChoice::default()
        };
        let follows_rollouts = matches!(repinning, Repinning::Stable);

        let sources = self.sources(admission, at_hand).await?;
        let forced = choice.references()?;
        if let Some(idle) = forced
            .iter()
            .find(|it| !admission.skills.iter().any(|pin| pin.id == it.id))
        {
            return Err(Error::unknown(
                "step in the run that uses the skill",
                idle.id.as_str(),
                admission.skills.iter().map(|pin| &pin.id),
            ));
        }
        let registry = if follows_rollouts || choice.working_copy || !forced.is_empty() {
            Some(self.registry(&forced).await?)
        } else {
            None
        };
        let (catalog, report) = (
            registry
                .as_ref()
                .map(|_| Catalog::scan(&self.files, &config.skill_paths)),
            Report::default(),
        );
        let others = catalog
            .as_ref()
            .zip(registry.as_ref())
            .map(|(catalog, registry)| Versions {
                forced: &forced,
                working_copy: choice.working_copy,
                ..Versions::usual(self, catalog, registry)
            });
        let library = Pinned {
            others,
            follows_rollouts,
            ..sources.library(self, &report)
        };
        let read = || library.read(&admission.workflow, &sources.workflow, &report);
        stipule_plan::check(read, &library, &config.settings, &report)
            .ok_or_else(|| Error::Files(report.finish()))
    }
}
