//! A project's settings, skills and workflows, as one operation sees them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use stipule_engine::trace::Endpoint;
use stipule_plan::Settings;
use stipule_source::Report;

use crate::config::{Config, NotifyConfig, TokenConfig, TriggerConfig};
use crate::error::{Error, Result, with_report};
use crate::notifier::Notifier;
use crate::project_dir::ProjectDir;
use crate::skills::catalog::Catalog;
use crate::skills::registry::RegistrySnapshot;
use crate::workflows::WorkflowFiles;

/// A project's settings, with the skills and workflows on disk.
///
/// Loading one reads `stipule.yaml`. The folders are walked when they are first needed, and only
/// once, so an operation loads one workspace and passes it around. Clones share what has been read.
#[derive(Clone)]
pub struct Workspace {
    dir: ProjectDir,
    config: Arc<Config>,
    scans: Arc<Scans>,
    notifier: Notifier,
}

#[derive(Default)]
struct Scans {
    workflows: OnceLock<WorkflowFiles>,
    catalog: OnceLock<Catalog>,
    catalog_with_home: OnceLock<Catalog>,
}

impl Workspace {
    /// Reads `stipule.yaml`, and fails if it has mistakes.
    pub fn load(dir: &ProjectDir, notifier: &Notifier) -> Result<Self> {
        with_report(|report| report.if_clean(|| Self::load_partly(dir, notifier, report)))
    }

    /// Reads as much of `stipule.yaml` as it can, and reports the mistakes.
    pub fn load_partly(dir: &ProjectDir, notifier: &Notifier, report: &Report) -> Option<Self> {
        Some(Self {
            dir: dir.clone(),
            config: Arc::new(Config::load(dir, report)?),
            scans: Arc::default(),
            notifier: notifier.clone(),
        })
    }

    /// Returns a workspace with the same settings, which walks the folders again.
    pub fn rescan(&self) -> Self {
        Self {
            scans: Arc::default(),
            ..self.clone()
        }
    }

    /// Makes one model answer in place of every other, if `model` is given. It is a name from
    /// `stipule.yaml`, or `PROVIDER/MODEL`.
    pub fn with_model(mut self, model: Option<&str>) -> Result<Self> {
        if let Some(model) = model {
            Arc::make_mut(&mut self.config).force_model(model)?;
        }
        Ok(self)
    }

    /// Makes a skill that is tried by itself, as in an eval or a replay, use its promoted model.
    pub fn with_promoted_models(mut self, registry: &RegistrySnapshot) -> Self {
        for id in registry.ids() {
            if let Some(promoted) = registry.promoted_model(id) {
                let settings = &mut Arc::make_mut(&mut self.config).settings;
                settings.promoted_models.insert(id.clone(), promoted);
            }
        }
        self
    }

    /// Makes every model stream its answers, unless its settings say otherwise.
    pub fn with_streaming(mut self) -> Self {
        for model in Arc::make_mut(&mut self.config).models.values_mut() {
            model.prefer_streaming();
        }
        self
    }

    /// Takes over the policy, its variables and the server's tokens from a `newer` workspace.
    pub fn with_access_rules_of(mut self, newer: &Self) -> Self {
        let config = Arc::make_mut(&mut self.config);
        config.settings.policy = newer.config.settings.policy.clone();
        config.tokens = newer.config.tokens.clone();

        if let Some(variables) = newer.config.settings.vars["vars"].as_object() {
            for (name, value) in variables {
                Arc::make_mut(&mut config.settings.vars)["vars"][name] = value.clone();
            }
        }
        self
    }

    /// Returns the project's folder.
    pub fn dir(&self) -> &ProjectDir {
        &self.dir
    }

    /// Returns the models, capabilities and policy that workflows are checked against.
    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    /// Returns the tokens that the server accepts.
    pub fn tokens(&self) -> &[TokenConfig] {
        &self.config.tokens
    }

    /// Returns where notices go.
    pub fn notify(&self) -> &NotifyConfig {
        &self.config.notify
    }

    /// Returns the triggers, in the order in which they are written.
    pub fn triggers(&self) -> &[TriggerConfig] {
        &self.config.triggers
    }

    /// Finds a trigger by its name.
    pub fn trigger(&self, name: &str) -> Result<&TriggerConfig> {
        let triggers = self.triggers();
        match triggers.iter().find(|trigger| trigger.name == name) {
            Some(trigger) => Ok(trigger),
            None => {
                let names = triggers.iter().map(|trigger| &trigger.name);
                Err(Error::unknown_name("trigger", name, names))
            }
        }
    }

    /// Returns the workflow files.
    pub fn workflows(&self) -> &WorkflowFiles {
        self.scans
            .workflows
            .get_or_init(|| WorkflowFiles::scan(&self.dir))
    }

    /// Returns every workflow file, and every file that makes a folder a skill. It walks the
    /// folders on each call, so that a server can tell when a file has been added or removed.
    pub fn list_source_files(&self) -> Vec<PathBuf> {
        let mut paths = WorkflowFiles::scan(&self.dir).paths().to_vec();
        paths.extend(Catalog::entry_files(
            self.dir.files(),
            &self.config.skill_paths,
        ));
        paths
    }

    /// Returns the address of each model that is reached over a network, by the model's name.
    pub fn model_endpoints(&self) -> HashMap<String, Endpoint> {
        self.config.model_endpoints()
    }

    /// Returns whether the model with this name runs inside the process.
    pub fn is_embedded_model(&self, name: &str) -> bool {
        self.config.is_embedded_model(name)
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(crate) fn notifier(&self) -> &Notifier {
        &self.notifier
    }

    /// Returns the skills that a workflow can use, which are the same on every machine.
    pub(crate) fn catalog(&self) -> &Catalog {
        self.scans
            .catalog
            .get_or_init(|| Catalog::scan(self.dir.files(), &self.config.skill_paths))
    }

    /// Returns the project's skills, and those in the user's home folder.
    pub(crate) fn catalog_with_home(&self) -> &Catalog {
        self.scans
            .catalog_with_home
            .get_or_init(|| Catalog::scan_with_home(self.dir.files(), &self.config.skill_paths))
    }
}
