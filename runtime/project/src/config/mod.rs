//! Reading `stipule.yaml`.

mod binding;
mod model;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::schema::Schemas;
use stipule_contracts::skill::dotted_name;
use stipule_contracts::yaml::{self, Entry, Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report, Source};
use stipule_plan::policy::{Contract, Pattern, Rule};
use stipule_plan::{ModelOptions, Settings};

pub(crate) use self::model::{ModelConfig, Provider};
use crate::{Error, Project, Result};

pub(crate) struct Config {
    pub skill_paths: Vec<String>,
    pub models: IndexMap<String, ModelConfig>,
    pub settings: Settings,
}

impl Project {
    /// Whatever can be read of the configuration.
    pub(crate) fn config(&self, report: &Report) -> Option<Config> {
        let absent = || yaml::parse(&Source::new(crate::CONFIG_FILE, ""));
        let document =
            report.keep(self.config_file.as_ref().map_or_else(absent, |path| self.files.document(path, None)))?;
        let schemas = Schemas { files: &self.files, folder: Path::new("") };
        Fields::read(&document, "`stipule.yaml`", report, |fields| Some(Config::read(fields, schemas)))
    }

    pub(crate) fn config_with(&self, forced_model: Option<&str>) -> Result<Config> {
        let mut config = self.valid_config()?;
        forced_model.map(|model| config.force_model(model)).transpose()?;
        Ok(config)
    }

    pub(crate) fn valid_config(&self) -> Result<Config> {
        let report = Report::default();
        report.if_clean(|| self.config(&report)).ok_or_else(|| Error::Files(report.finish()))
    }
}

impl Config {
    fn read(fields: &mut Fields<'_>, schemas: Schemas<'_>) -> Self {
        let report = fields.report();
        fields.format();
        let skill_paths = fields.optional("skill_paths", |list| list.each(skill_path));
        let models = fields.named("models", |_, entry| Some(ModelConfig::read(&entry.value, report)));
        let mut settings = Settings::default();
        settings.models.extend(models.iter().map(|(name, model)| (name.clone(), model.id(name))));
        let skills = fields.named("skills", |pattern, entry| {
            let options =
                Fields::read(&entry.value, "a skill's settings", report, |fields| Some(ModelOptions::read(fields)))?;
            options.model.iter().for_each(|(name, mention)| _ = report.keep(settings.model(name, mention)));
            Some((Pattern { text: pattern.to_owned(), span: entry.key.clone() }, options))
        });
        settings.skills.extend(skills.into_values());
        let servers = fields.named("mcp_servers", |_, entry| binding::server(&entry.value, report).or(Some(())));
        settings.capabilities =
            fields.named("capabilities", |name, entry| capability(name, entry, &servers, schemas, report));
        let rules = fields.optional("policy", Node::list).unwrap_or_default();
        settings.policy.extend(rules.iter().filter_map(|rule| Rule::read(rule, report)).map(Arc::new));
        Self { skill_paths: skill_paths.unwrap_or_else(|| vec!["skills".into(), "*/skills".into()]), models, settings }
    }

    /// Makes one model answer in place of every other: a name from the file, or `PROVIDER/MODEL`.
    fn force_model(&mut self, typed: &str) -> Result<()> {
        if !self.models.contains_key(typed) {
            let model = ModelConfig::ad_hoc(typed, &self.models)?;
            self.models.insert(typed.to_owned(), model);
        }
        self.settings.forced_model = Some(self.models[typed].id(typed));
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

fn capability(
    name: &str,
    entry: &Entry,
    servers: &IndexMap<String, ()>,
    schemas: Schemas<'_>,
    report: &Report,
) -> Option<Arc<Contract>> {
    report.keep(dotted_name(name).map_err(|why| Diagnostic::error(Code::InvalidValue, why, &entry.key)));
    Fields::read(&entry.value, "a capability", report, |fields| {
        binding::read(fields, servers);
        Some(Arc::new(Contract::read(fields, schemas)))
    })
}
