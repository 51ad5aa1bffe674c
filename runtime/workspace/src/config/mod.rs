//! Reading `stipule.yaml`.

mod backend;
mod binding;
mod model;
mod notify;
mod remote;
mod secrets;
mod tokens;
mod triggers;
mod variables;
mod webhook;
mod webhook_secret;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::schema::SchemaLoader;
use stipule_engine::trace::Endpoint;
use stipule_plan::policy::{Pattern, Rule};
use stipule_plan::{ChatOptions, ModelOptions, Settings};
use stipule_prompts::specialization;
use stipule_source::yaml::{self, Fields, Node};
use stipule_source::{Diagnostic, Report, Source};

pub use self::backend::{BackendConfig, TemporalConfig, TlsConfig};
use self::binding::BindingReader;
pub(crate) use self::binding::{Binding, CapabilityConfig, ServerConfig};
pub(crate) use self::model::{EmbeddedConfig, GatewayConfig, ModelConfig};
pub use self::notify::{DestinationConfig, NotifyConfig};
pub use self::tokens::{Right, TokenConfig};
pub use self::triggers::{FolderConfig, TriggerConfig, TriggerSource, TriggerTarget};
use self::variables::Variables;
pub(crate) use self::variables::{from_environment, members};
pub use self::webhook::WebhookConfig;
use crate::error::Result;
use crate::project_dir::{CONFIG_FILE, ProjectDir};

/// This is room for the names and descriptions of 50 to 100 skills.
const DEFAULT_CATALOG_TOKENS: usize = 4000;
const MIN_CATALOG_TOKENS: u64 = 200;

/// All that `stipule.yaml` says.
#[derive(Clone)]
pub(crate) struct Config {
    /// The folders that hold skills, as patterns.
    pub skill_paths: Vec<String>,
    /// Whether prompts get the catalog, and messages are expanded.
    pub skills_enabled: bool,
    /// The most tokens that the catalog of skills may take in a prompt.
    pub catalog_tokens: usize,
    /// What `chat` says, if it offers any capability.
    pub chat: Option<ChatOptions>,
    pub specializations: Option<specialization::SpecializationConfig>,
    pub models: IndexMap<String, ModelConfig>,
    pub capabilities: IndexMap<String, CapabilityConfig>,
    /// The MCP servers, by name.
    pub servers: IndexMap<String, ServerConfig>,
    pub tokens: Vec<TokenConfig>,
    pub backend: BackendConfig,
    pub triggers: Vec<TriggerConfig>,
    pub notify: NotifyConfig,
    /// The part that the checker sees.
    pub settings: Settings,
    /// Whether `policy` is there and has no mistake, whatever the rest of the file has.
    pub has_valid_policy: bool,
}

impl Config {
    /// Reads as much of the file as it can. The mistakes are reported with secrets concealed.
    pub(crate) fn load(dir: &ProjectDir, report: &Report) -> Option<Self> {
        let unconcealed = Report::default();
        let config = Self::read_file(dir, &unconcealed);
        for diagnostic in unconcealed.finish() {
            report.add(secrets::conceal_secrets(diagnostic));
        }
        config
    }

    /// Makes one model answer in place of every other: a name from the file, or `PROVIDER/MODEL`.
    pub(crate) fn force_model(&mut self, name: &str) -> Result<()> {
        if !self.models.contains_key(name) {
            let model = ModelConfig::ad_hoc(name, &self.models)?;
            let profile = model.profile(name);
            self.settings.models.insert(name.to_owned(), profile);
            self.models.insert(name.to_owned(), model);
        }
        self.settings.forced_model = Some(name.to_owned());
        Ok(())
    }

    pub(crate) fn model_endpoints(&self) -> HashMap<String, Endpoint> {
        let mut endpoints = HashMap::new();
        for (name, model) in &self.models {
            if let GatewayConfig::Remote(settings) = &model.gateway
                && let Some(host) = settings.base_url.host_str()
                && let Some(port) = settings.base_url.port_or_known_default()
            {
                let host = host.trim_matches(['[', ']']).to_owned();
                endpoints.insert(name.clone(), Endpoint { host, port });
            }
        }
        endpoints
    }

    pub(crate) fn is_embedded_model(&self, name: &str) -> bool {
        let model = self.models.get(name);
        model.is_some_and(|model| matches!(model.gateway, GatewayConfig::Embedded(_)))
    }

    fn read_file(dir: &ProjectDir, report: &Report) -> Option<Self> {
        let document = match dir.config_file() {
            Some(path) => dir.files().document(path, None),
            None => yaml::parse(&Source::new(CONFIG_FILE, "")),
        };
        let document = report.keep(document)?;
        Fields::read(&document, "`stipule.yaml`", report, |fields| {
            Some(Self::read(fields, dir.schemas()))
        })
    }

    fn read(fields: &mut Fields<'_>, schemas: SchemaLoader<'_>) -> Self {
        let report = fields.report();
        fields.format();
        fields.get("vars");

        let variables = Variables::resolve(fields.node(), report);
        let bindings = BindingReader {
            schemas,
            variables: &variables,
            report,
        };
        let mut settings = Settings {
            vars: Arc::new(variables.0.clone()),
            ..Settings::default()
        };

        let skill_paths = read_skill_paths(fields, &variables);
        let models = read_models(fields, &bindings, &mut settings);
        settings.skills = read_skill_options(fields, &variables, &settings);

        let servers = fields.named("mcp_servers", |_, entry| {
            Some(bindings.read_server(&entry.value))
        });
        let capabilities = fields.named("capabilities", |name, entry| {
            bindings.read_capability_entry(name, entry, &servers)
        });
        for (name, capability) in &capabilities {
            let contract = Arc::clone(&capability.contract);
            settings.capabilities.insert(name.clone(), contract);
        }
        let has_valid_policy = read_policy(fields, &variables, &mut settings);

        let skills_enabled = read_skills_feature(fields, &variables).unwrap_or(true);
        let catalog_tokens = filled_section(fields, "catalog_tokens", &variables)
            .and_then(|node| report.keep(read_catalog_tokens(&node)))
            .unwrap_or(DEFAULT_CATALOG_TOKENS);
        let chat = fields
            .entry("chat")
            .and_then(|entry| ChatOptions::read(entry, report));
        let specializations = filled_section(fields, "specializations", &variables)
            .and_then(|section| specialization::SpecializationConfig::read(&section, report));
        let tokens = match filled_section(fields, "server", &variables) {
            Some(section) => tokens::read(&section, report),
            None => Vec::new(),
        };
        let backend = BackendConfig::read(fields, &variables, schemas.files.root());
        let triggers = triggers::read(fields, &variables);
        let notify = NotifyConfig::read(fields, &variables);

        Self {
            skill_paths,
            skills_enabled,
            catalog_tokens,
            chat,
            specializations,
            models,
            capabilities,
            servers,
            tokens,
            backend,
            triggers,
            notify,
            settings,
            has_valid_policy,
        }
    }
}

/// Returns a top-level section with its variables filled in.
fn filled_section(
    fields: &mut Fields<'_>,
    key: &'static str,
    variables: &Variables,
) -> Option<Node> {
    let section = fields.get(key)?;
    fields.report().keep(variables.fill(section))
}

fn read_skill_paths(fields: &mut Fields<'_>, variables: &Variables) -> Vec<String> {
    let paths = fields.optional("skill_paths", |list| {
        variables.fill(list)?.each(read_skill_path)
    });
    paths.unwrap_or_else(|| vec!["skills".to_owned(), "*/skills".to_owned()])
}

fn read_skill_path(node: &Node) -> Result<String, Diagnostic> {
    let path = node.text()?.replace('\\', "/");
    for part in path.split('/') {
        if let Err(error) = globset::Glob::new(part) {
            return Err(node.invalid(error.to_string()));
        }
    }
    Ok(path)
}

/// Reads `models`, and adds what the checker knows of each to `settings`.
fn read_models(
    fields: &mut Fields<'_>,
    bindings: &BindingReader<'_>,
    settings: &mut Settings,
) -> IndexMap<String, ModelConfig> {
    let models = fields.named("models", |name, entry| {
        let model = ModelConfig::read(&entry.value, bindings);

        // A model with mistakes keeps its name, so that the steps which use it add no more errors.
        let profile = model.as_ref().map(|model| model.profile(name));
        settings
            .models
            .insert(name.to_owned(), profile.unwrap_or_default());
        model
    });

    for model in models.values() {
        for (fallback, span) in &model.fallback {
            bindings.report.keep(settings.model(fallback, span));
        }
    }
    models
}

/// Reads `skills`, which says how the skills that match each pattern are run.
fn read_skill_options(
    fields: &mut Fields<'_>,
    variables: &Variables,
    settings: &Settings,
) -> Vec<(Pattern, ModelOptions)> {
    let report = fields.report();
    let by_pattern = fields.named("skills", |pattern, entry| {
        let node = report.keep(variables.fill(&entry.value))?;
        let options = Fields::read(&node, "a skill's settings", report, |fields| {
            Some(ModelOptions::read(fields))
        })?;
        if let Some((model, span)) = &options.model {
            report.keep(settings.model(model, span));
        }

        let pattern = Pattern {
            text: pattern.to_owned(),
            span: entry.key.clone(),
        };
        Some((pattern, options))
    });
    by_pattern.into_values().collect()
}

/// Reads `policy` into `settings`. Returns whether it is there and has no mistake.
fn read_policy(fields: &mut Fields<'_>, variables: &Variables, settings: &mut Settings) -> bool {
    let report = fields.report();
    let mut rules = Vec::new();
    let valid = report.if_clean(|| {
        for node in fields.optional("policy", Node::list)? {
            if let Some(rule) = read_rule(node, variables, settings, report) {
                rules.push(Arc::new(rule));
            }
        }
        Some(())
    });

    settings.policy = rules;
    valid.is_some()
}

/// Reads one rule. Its `when` is evaluated on every call, and all else in it is fixed now.
fn read_rule(
    node: &Node,
    variables: &Variables,
    settings: &Settings,
    report: &Report,
) -> Option<Rule> {
    let node = report.keep(variables.fill_except(node, &["when"]))?;
    let rule = Rule::read(&node, &settings.capabilities, report)?;
    if let Some(condition) = &rule.when {
        report.keep(variables.require(condition));
    }
    Some(rule)
}

/// Reads `features.skills`.
fn read_catalog_tokens(node: &Node) -> Result<usize, Diagnostic> {
    match node.to_json().as_u64() {
        Some(tokens) if tokens >= MIN_CATALOG_TOKENS => Ok(tokens as usize),
        _ => Err(node.expected(&format!("a whole number of at least {MIN_CATALOG_TOKENS}"))),
    }
}

fn read_skills_feature(fields: &mut Fields<'_>, variables: &Variables) -> Option<bool> {
    let features = filled_section(fields, "features", variables)?;
    Fields::read(&features, "`features`", fields.report(), |fields| {
        fields.optional("skills", Node::boolean)
    })
}
