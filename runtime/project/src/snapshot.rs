//! A project as it was when it passed `check`, for a process that outlives edits to its files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use stipule_contracts::{Diagnostic, Digest, FileTimes, Files, suggest};
use stipule_engine::rollout::RolloutRouting;
use stipule_engine::{RunId, RunTemplate};
use stipule_plan::{Arm, Plan};
use stipule_prompts::message::Reach;
use tokio::sync::OnceCell;

use crate::config::Config;
use crate::pinned::Repinning;
use crate::resuming::Reopened;
use crate::skills::{Catalog, Registry, Stranded};
use crate::{Error, Project, Remarks, Result, RunOptions, Runner, TokenConfig, VersionChoice};

const MOST_REOPENED: usize = 256;

/// Which versions of skills are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Serving {
    /// The stable version, or else what is on disk.
    #[default]
    Usual,
    /// What is on disk, even where a version is published.
    WorkingCopy,
    /// A workflow that would get an unpublished skill is a mistake.
    PublishedOnly,
}

pub struct Snapshot {
    pub project: Project,
    pub workflows: Vec<Offered>,
    pub tokens: Vec<TokenConfig>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone)]
pub struct Offered {
    /// Its name, or its path where two have the same.
    pub name: String,
    pub plan: Arc<Plan>,
    /// An error says why it cannot run here, such as a key that is not set.
    pub runner: Result<Arc<Runner>>,
    path: PathBuf,
    options: RunOptions,
    remarks: Remarks,
    /// A rollback has left it without a version to run, so its plan only describes it.
    is_stranded: bool,
}

impl Offered {
    fn stranded(plan: Arc<Plan>, path: PathBuf, refusal: Error) -> Self {
        Self {
            name: plan.name.clone(),
            plan,
            runner: Err(refusal),
            path,
            options: RunOptions::default(),
            remarks: Remarks::default(),
            is_stranded: true,
        }
    }
}

/// What a snapshot was made from, or could not be made from.
#[derive(Default)]
pub struct Fingerprint {
    readings: Arc<FileTimes>,
    skill_paths: Vec<String>,
    found: Vec<PathBuf>,
    registry: (usize, Vec<RolloutRouting>),
}

pub(crate) struct FrozenConfig {
    pub config: Config,
    reopened: Mutex<HashMap<Digest, Arc<OnceCell<Reopened>>>>,
}

impl FrozenConfig {
    /// Stored runs with the same sources share a plan, and with it their connections and MCP
    /// servers.
    pub(crate) fn reopened(&self, sources: Digest) -> Arc<OnceCell<Reopened>> {
        let mut known = self.reopened.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MOST_REOPENED {
            known.clear();
        }
        Arc::clone(known.entry(sources).or_default())
    }
}

impl Project {
    /// Checks everything, and readies every workflow.
    pub async fn snapshot(&self, serving: Serving) -> (Result<Snapshot>, Fingerprint) {
        let mut edition = Fingerprint::default();
        let noting = Self {
            files: self.files.noting(&edition.readings),
            settled: None,
            ..self.clone()
        };
        let snapshot = noting.read_snapshot(serving, &mut edition).await;
        edition.readings.close();
        (snapshot, edition)
    }

    /// Whether a file, the published versions or a rollout has changed since.
    pub async fn has_changed(&self, edition: &Fingerprint) -> Result<bool> {
        Ok(edition.readings.are_stale()
            || self.found(&edition.skill_paths) != edition.found
            || self.registry_mark().await? != edition.registry)
    }

    pub(crate) fn settled_on(&self, config: Config) -> Self {
        Self {
            settled: Some(Arc::new(FrozenConfig {
                config,
                reopened: Mutex::default(),
            })),
            ..self.clone()
        }
    }

    async fn read_snapshot(&self, serving: Serving, edition: &mut Fingerprint) -> Result<Snapshot> {
        let config = self.valid_config();
        edition.skill_paths = config
            .iter()
            .flat_map(|config| config.skill_paths.clone())
            .collect();
        edition.found = self.found(&edition.skill_paths);
        edition.registry = self.registry_mark().await?;
        let config = config?;

        let project = self.settled_on(config.clone());
        let versions = VersionChoice {
            working_copy: serving == Serving::WorkingCopy,
            ..VersionChoice::default()
        };
        let mut diagnostics = project.check(&[], &versions).await?.diagnostics;

        // A rollback can happen by itself at any time, and must not take the other workflows down.
        let mut stranded = Vec::new();
        if diagnostics.iter().any(Diagnostic::is_error) {
            stranded = project
                .stranded_workflows(&config, versions.working_copy)
                .await?;
            stranded.retain(|workflow| workflow.former_plan.is_some());
            diagnostics.retain(|diagnostic| !is_excused(diagnostic, &stranded));
        }
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::Files(diagnostics));
        }

        let options = RunOptions {
            versions,
            ..RunOptions::default()
        };
        let mut workflows = Vec::new();
        for path in project.workflow_files() {
            if let Some(workflow) = stranded.iter().find(|workflow| workflow.path == path)
                && let Some(plan) = &workflow.former_plan
            {
                workflows.push(Offered::stranded(
                    Arc::clone(plan),
                    path,
                    workflow.refusal(&plan.name),
                ));
            } else {
                workflows.push(project.offer(path, &config, &options, serving).await?);
            }
        }

        let names: Vec<_> = workflows.iter().map(|it| it.name.clone()).collect();
        for twin in workflows
            .iter_mut()
            .filter(|it| names.iter().filter(|name| **name == it.name).count() > 1)
        {
            twin.name = Files::show(
                &twin
                    .path
                    .with_extension("")
                    .iter()
                    .skip(1)
                    .collect::<PathBuf>(),
            );
        }
        Ok(Snapshot {
            project,
            workflows,
            tokens: config.tokens,
            warnings: diagnostics,
        })
    }

    async fn offer(
        &self,
        path: PathBuf,
        config: &Config,
        options: &RunOptions,
        serving: Serving,
    ) -> Result<Offered> {
        let (plan, _, remarks) = self.plan(&Files::show(&path), options, Reach::Read).await?;
        if serving == Serving::PublishedOnly
            && let Err(unpublished) = refuse_unpublished(&plan)
        {
            let refusal = lost_to_rollback(&plan, &self.registry(&[]).await?).ok_or(unpublished)?;
            return Ok(Offered::stranded(plan, path, refusal));
        }

        let runner = self
            .runner_of(Arc::clone(&plan), config, options.clone(), remarks.clone())
            .map(Arc::new);
        let name = plan.name.clone();
        Ok(Offered {
            name,
            plan,
            runner,
            path,
            options: options.clone(),
            remarks,
            is_stranded: false,
        })
    }

    fn found(&self, skill_paths: &[String]) -> Vec<PathBuf> {
        [
            self.workflow_files(),
            Catalog::marks(&self.files, skill_paths),
        ]
        .concat()
    }

    async fn registry_mark(&self) -> Result<(usize, Vec<RolloutRouting>)> {
        let Some(store) = self.existing_store()? else {
            return Ok(Default::default());
        };
        Ok((store.releases().await?.len(), store.courses().await?))
    }
}

impl Snapshot {
    /// By its name, or by its file's.
    pub fn workflow(&self, name: &str) -> Result<&Offered> {
        let of_file = || {
            let is_its = |it: &&Offered| {
                it.path.with_extension("").ends_with(Path::new(name)) && !name.is_empty()
            };
            let mut found = self.workflows.iter().filter(is_its);
            found.next().filter(|_| found.next().is_none())
        };
        let found = self
            .workflows
            .iter()
            .find(|it| it.name == name)
            .or_else(of_file);
        found.ok_or_else(|| {
            Error::unknown("workflow", name, self.workflows.iter().map(|it| &it.name))
        })
    }

    /// The same workflows and skills, under the policy and tokens that `stipule.yaml` has now.
    /// Revoking a grant makes `check` fail, and must bite all the same.
    pub async fn under_current_policy(&self) -> Result<Self> {
        let now = Project {
            settled: None,
            ..self.project.clone()
        }
        .valid_config()?;
        let (mut config, mut workflows) = (self.project.valid_config()?, Vec::new());
        for (name, value) in now.settings.vars["vars"].as_object().into_iter().flatten() {
            Arc::make_mut(&mut config.settings.vars)["vars"][name] = value.clone();
        }
        (config.settings.policy, config.tokens) = (now.settings.policy, now.tokens);
        let project = self.project.settled_on(config.clone());
        for offered in &self.workflows {
            let runner = if offered.is_stranded {
                offered.runner.clone()
            } else {
                project.renew_runner(offered, &config).await.map(Arc::new)
            };
            workflows.push(Offered {
                runner,
                ..offered.clone()
            });
        }
        Ok(Self {
            project,
            workflows,
            tokens: config.tokens,
            warnings: Vec::new(),
        })
    }
}

impl Project {
    /// Makes a runner from an earlier plan, under `config` and the rollouts as they are now.
    async fn renew_runner(&self, offered: &Offered, config: &Config) -> Result<Runner> {
        let launch = RunTemplate::new(Arc::clone(&offered.plan), self.principal(None), None);
        let admission = launch.admission(RunId(String::new()), ().into());
        let plan = self
            .pinned_plan(&admission, &launch.contents, config, Repinning::Nothing)
            .await?;
        let runner = self
            .runner_of(
                plan,
                config,
                offered.options.clone(),
                offered.remarks.clone(),
            )?
            .outdated();

        // A refusal shows in the list of workflows at once. After any other failure, the first run
        // tries again.
        if let Err(refusal @ Error::Failed(_)) = runner.current().await {
            return Err(refusal);
        }
        Ok(runner)
    }
}

/// Whether it is one of the errors that a rollback has caused.
fn is_excused(diagnostic: &Diagnostic, stranded: &[Stranded]) -> bool {
    let place = diagnostic.span.to_string();
    let mut caused = stranded.iter().flat_map(|workflow| &workflow.errors);
    caused.any(|error| error.message == diagnostic.message && error.span.to_string() == place)
}

/// Returns why a workflow is refused, if it gets a working copy for want of a version that has been
/// rolled back.
fn lost_to_rollback(plan: &Plan, registry: &Registry) -> Option<Error> {
    for (reference, resolved) in &plan.uses.skills {
        if resolved.arm == Arm::WorkingCopy
            && let Some(version) = registry.rolled_back_within(reference)
        {
            return Some(Error::Failed(format!(
                "the workflow `{}` no longer runs, since `{}@{version}` has been rolled back, and `{reference}` admits \
                 no stable version",
                plan.name, reference.id
            )));
        }
    }
    None
}

/// The runtime's own skills, such as that of a `prompt` step, are a part of their workflow.
fn refuse_unpublished(plan: &Plan) -> Result<()> {
    let on_disk = plan
        .uses
        .skills
        .values()
        .filter(|it| it.arm == Arm::WorkingCopy)
        .map(|it| it.prepared.skill.id());
    let unpublished: Vec<_> = on_disk
        .filter(|id| !id.as_str().starts_with("stipule."))
        .collect();
    let Some(first) = unpublished.first() else {
        return Ok(());
    };
    let (name, all) = (&plan.name, suggest::listed(&unpublished));
    Err(Error::usage(format!(
        "off loopback only published skills are served, and `{name}` uses the unpublished {all}"
    ))
    .help(format!(
        "publish with `stipule skills publish {first}`, or add `--working-copy`"
    )))
}
