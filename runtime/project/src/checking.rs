//! Checking a project, or the part of it that a run needs.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use stipule_contracts::{Diagnostic, Report};
use stipule_plan::Plan;

use crate::catalog::Catalog;
use crate::config::Config;
use crate::{Error, Project, Result};

#[derive(Debug, Serialize)]
pub struct Findings {
    pub ok: bool,
    pub diagnostics: Vec<Diagnostic>,
    /// How many were checked.
    pub workflows: usize,
}

impl Project {
    /// Checks the named workflows and what they use or, if none is named, everything.
    pub fn check(&self, names: &[String]) -> Result<Findings> {
        let named: Vec<_> = names.iter().map(|name| self.workflow_file(name)).collect::<Result<_>>()?;
        let paths = if names.is_empty() { self.workflow_files() } else { named };
        let report = Report::default();
        if let Some(config) = self.config(&report) {
            let catalog = Catalog::scan(&self.files, &config.skill_paths);
            if names.is_empty() {
                catalog.check_all(&report);
            } else {
                warn_of_unreadable(&catalog, &report);
            }
            paths.iter().for_each(|path| _ = self.compile(path, &catalog, &config, &report));
        }
        let diagnostics = report.finish();
        Ok(Findings { ok: !diagnostics.iter().any(Diagnostic::is_error), diagnostics, workflows: paths.len() })
    }

    /// A workflow's plan, and the warnings that came with it.
    pub(crate) fn plan(&self, name: &str, config: &Config) -> Result<(Arc<Plan>, Vec<Diagnostic>)> {
        let (path, report) = (self.workflow_file(name)?, Report::default());
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        warn_of_unreadable(&catalog, &report);
        match self.compile(&path, &catalog, config, &report) {
            Some(plan) => Ok((plan, report.finish())),
            None => Err(Error::Files(report.finish())),
        }
    }

    fn compile(&self, path: &Path, catalog: &Catalog<'_>, config: &Config, report: &Report) -> Option<Arc<Plan>> {
        stipule_plan::check(|| self.read_workflow(path, report), catalog, &config.settings, report)
    }
}

/// Another team's broken skill stops no run. But it might be the version that this one was meant to use.
fn warn_of_unreadable(catalog: &Catalog<'_>, report: &Report) {
    catalog.unreadable.iter().for_each(|problem| report.add(problem.clone().into_warning()));
}
