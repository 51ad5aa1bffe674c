//! Reading `stipule.yaml`.

mod backend;
mod binding;
mod model;
mod remote;
mod secrets;
mod tokens;
mod variables;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::{self, Fields, Node};
use stipule_contracts::{Diagnostic, Report, Source};
use stipule_plan::policy::{Pattern, Policy, Rule};
use stipule_plan::{ModelOptions, Settings};
use stipule_prompts::specialization;

pub(crate) use self::backend::BackendConfig;
use self::binding::Bindings;
pub(crate) use self::binding::{Binding, CapabilityConfig, ServerConfig};
pub(crate) use self::model::{EmbeddedConfig, ModelConfig, Reach};
pub use self::tokens::{Right, TokenConfig};
use self::variables::Variables;
pub(crate) use self::variables::{from_environment, members};
use crate::{Error, Project, Result};

/// Beside `store` and `engine`.
const OTHER_KEYS: [&str; 11] = [
    "format",
    "vars",
    "skill_paths",
    "models",
    "skills",
    "mcp_servers",
    "capabilities",
    "policy",
    "features",
    "specializations",
    "server",
];

#[derive(Clone)]
pub(crate) struct Config {
    pub skill_paths: Vec<String>,
    /// Whether prompts get the catalog, and messages are expanded.
    pub has_skills: bool,
    pub specializations: Option<specialization::Settings>,
    pub models: IndexMap<String, ModelConfig>,
    pub capabilities: IndexMap<String, CapabilityConfig>,
    pub servers: IndexMap<String, ServerConfig>,
    pub tokens: Vec<TokenConfig>,
    pub backend: BackendConfig,
    pub settings: Settings,
    /// Whether `policy` is there and has no mistake, whatever the rest of the file has.
    has_sound_policy: bool,
}

impl Project {
    /// Whatever can be read of the configuration.
    pub(crate) fn config(&self, report: &Report) -> Option<Config> {
        if let Some(settled) = &self.settled {
            return Some(settled.config.clone());
        }
        let own = Report::default();
        let config = self.read_config(&own);
        own.finish()
            .into_iter()
            .for_each(|found| report.add(secrets::concealed(found)));
        config
    }

    fn read_config(&self, report: &Report) -> Option<Config> {
        let absent = || yaml::parse(&Source::new(crate::CONFIG_FILE, ""));
        let document = report.keep(
            self.config_file
                .as_ref()
                .map_or_else(absent, |path| self.files.document(path, None)),
        )?;
        let schemas = Schemas {
            files: &self.files,
            folder: Path::new(""),
        };
        Fields::read(&document, "`stipule.yaml`", report, |fields| {
            Some(Config::read(fields, schemas))
        })
    }

    /// Reads the policy from the file as it is now. A mistake elsewhere in the file does not keep a
    /// revoked grant alive.
    pub(crate) fn read_policy(&self) -> Result<Policy> {
        let report = Report::default();
        let config = self.read_config(&report);
        let mut errors: Vec<_> = report
            .finish()
            .into_iter()
            .map(secrets::concealed)
            .collect();
        errors.retain(Diagnostic::is_error);

        match config {
            Some(config) if config.has_sound_policy || errors.is_empty() => {
                self.warn_of_idle_denials(&config.settings);
                Ok(config.settings.policy())
            }
            _ => Err(Error::Files(errors)),
        }
    }

    pub(crate) fn config_with(&self, forced_model: Option<&str>) -> Result<Config> {
        let mut config = self.valid_config()?;
        forced_model
            .map(|model| config.force_model(model))
            .transpose()?;
        Ok(config)
    }

    pub(crate) fn valid_config(&self) -> Result<Config> {
        let report = Report::default();
        report
            .if_clean(|| self.config(&report))
            .ok_or_else(|| Error::Files(report.finish()))
    }
}

impl Config {
    fn read(fields: &mut Fields<'_>, schemas: Schemas<'_>) -> Self {
        let report = fields.report();
        fields.format();
        fields.get("vars");
        let variables = Variables::of(fields.node(), report);
        let filled = |node: &Node| report.keep(variables.fill(node));
        let skill_paths =
            fields.optional("skill_paths", |list| variables.fill(list)?.each(skill_path));
        let bindings = Bindings {
            schemas,
            variables: &variables,
            report,
        };
        let mut settings = Settings {
            vars: Arc::new(variables.0.clone()),
            ..Settings::default()
        };
        let models = fields.named("models", |name, entry| {
            let model = ModelConfig::read(&entry.value, &bindings);
            settings.models.insert(
                name.to_owned(),
                model
                    .as_ref()
                    .map(|model| model.profile(name))
                    .unwrap_or_default(),
            );
            model
        });
        let fallbacks = models.values().flat_map(|model| &model.fallback);
        fallbacks.for_each(|(name, mention)| _ = report.keep(settings.model(name, mention)));
        let skills = fields.named("skills", |pattern, entry| {
            let options = Fields::read(
                &filled(&entry.value)?,
                "a skill's settings",
                report,
                |fields| Some(ModelOptions::read(fields)),
            )?;
            options
                .model
                .iter()
                .for_each(|(name, mention)| _ = report.keep(settings.model(name, mention)));
            Some((
                Pattern {
                    text: pattern.to_owned(),
                    span: entry.key.clone(),
                },
                options,
            ))
        });
        settings.skills.extend(skills.into_values());
        let servers = fields.named("mcp_servers", |_, entry| {
            Some(bindings.server(&entry.value))
        });
        let capabilities = fields.named("capabilities", |name, entry| {
            bindings.capability(name, entry, &servers)
        });
        settings.capabilities.extend(
            capabilities
                .iter()
                .map(|(name, it)| (name.clone(), Arc::clone(&it.contract))),
        );
        let mut rules = Vec::new();
        let sound_policy = report.if_clean(|| {
            for rule in fields.optional("policy", Node::list)? {
                rules.extend(policy_rule(rule, &variables, &settings, report));
            }
            Some(())
        });
        settings.policy = rules;
        let skill_paths = skill_paths.unwrap_or_else(|| vec!["skills".into(), "*/skills".into()]);
        let features = fields.get("features").and_then(filled);
        let has_skills = features.and_then(|node| {
            Fields::read(&node, "`features`", report, |it| {
                it.optional("skills", Node::boolean)
            })
        });
        let specializations = fields
            .get("specializations")
            .and_then(filled)
            .and_then(|node| specialization::Settings::read(&node, report));
        let tokens = fields
            .get("server")
            .and_then(filled)
            .map(|node| tokens::read(&node, report))
            .unwrap_or_default();
        let backend = BackendConfig::read(fields, &variables, schemas.files.root());
        Self {
            backend,
            tokens,
            skill_paths,
            has_skills: has_skills.unwrap_or(true),
            specializations,
            models,
            capabilities,
            servers,
            settings,
            has_sound_policy: sound_policy.is_some(),
        }
    }

    /// Makes one model answer in place of every other: a name from the file, or `PROVIDER/MODEL`.
    fn force_model(&mut self, typed: &str) -> Result<()> {
        if !self.models.contains_key(typed) {
            let model = ModelConfig::ad_hoc(typed, &self.models)?;
            self.settings
                .models
                .insert(typed.to_owned(), model.profile(typed));
            self.models.insert(typed.to_owned(), model);
        }
        self.settings.forced_model = Some(typed.to_owned());
        Ok(())
    }
}

fn skill_path(node: &Node) -> Result<String, Diagnostic> {
    let path = node.text()?.replace('\\', "/");
    path.split('/')
        .try_for_each(|part| globset::Glob::new(part).map(drop))
        .map_err(|error| node.invalid(error.to_string()))?;
    Ok(path)
}

/// Its `when` is evaluated on every call; all else in it is fixed now.
fn policy_rule(
    node: &Node,
    variables: &Variables,
    settings: &Settings,
    report: &Report,
) -> Option<Arc<Rule>> {
    let node = report.keep(variables.fill_except(node, &["when"]))?;
    let rule = Rule::read(&node, &settings.capabilities, report)?;
    rule.when
        .iter()
        .for_each(|when| _ = report.keep(variables.require(when)));
    Some(Arc::new(rule))
}
