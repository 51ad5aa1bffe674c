//! Making a stored run's plan again, from the sources that it stored and no file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::Node;
use stipule_contracts::{Code, Diagnostic, Report, Skill, SkillRef, Source, Span};
use stipule_engine::event::Admission;
use stipule_engine::store::StoreError;
use stipule_plan::{Library, Plan, Prepared, Resolved, Workflow};

use crate::config::Config;
use crate::{Error, Project, Result};

struct Pinned(HashMap<String, Resolved>);

impl Library for Pinned {
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        let missing =
            || Diagnostic::error(Code::UnknownSkill, format!("the run has not stored `{reference}`"), mention);
        report.keep(self.0.get(&reference.to_string()).cloned().ok_or_else(missing))
    }
}

impl Project {
    pub(crate) async fn pinned_plan(&self, admission: &Admission, config: &Config) -> Result<Arc<Plan>> {
        let store = self.store()?;
        let source: Value = store.pinned(&admission.workflow_digest).await?;
        let mut skills = Vec::new();
        for pin in &admission.skills {
            let stored = store.pinned(&pin.digest).await?;
            skills.push((
                pin,
                Skill::restore(pin.version.clone(), pin.digest.clone(), &stored).map_err(StoreError::from)?,
            ));
        }
        let report = Report::default();
        let resolved = skills.into_iter().filter_map(|(pin, skill)| {
            Some((pin.reference.clone(), Resolved { prepared: Prepared::new(skill, &report)?, arm: pin.arm }))
        });
        let library = Pinned(resolved.collect());
        let place = Source::new(format!("{} (stored)", admission.workflow), &admission.workflow).whole();
        let schemas = Schemas { files: &self.files, folder: Path::new("") };
        let read = || Workflow::read(Node::from_json(&source, &place), &admission.workflow, schemas, &report);
        stipule_plan::check(read, &library, &config.settings, &report).ok_or_else(|| Error::Files(report.finish()))
    }
}
