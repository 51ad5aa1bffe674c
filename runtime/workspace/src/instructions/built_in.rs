//! The adapters of the runtime's own capabilities, which read instruction skills during a run.
//!
//! None of them uses the network or writes anything.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use stipule_contracts::skill::{ContextSource, LoadableSkills};
use stipule_engine::capability::{CallError, Envelope};
use stipule_engine::guidance::{
    GuidanceArgs, GuidanceResult, LanguageArgs, LanguageGuidance, LanguageResult, SkillToolArgs,
    SkillToolResult, SpecializationArgs,
};
use stipule_engine::{Binding, Capability};
use stipule_plan::{Plan, built_in};
use stipule_prompts::atskills::{Address, AtSkills, Content};
use stipule_prompts::skills::{SkillFile, bundled_files, read_bundled};
use stipule_prompts::specialization::{self, Specialization, SpecializationRequest};
use stipule_prompts::{Error, Result, language};
use stipule_source::{Files, suggest};

use super::Adviser;
use crate::skills::catalog::Catalog;
use crate::workspace::Workspace;

/// A `language_skills` step may ask a person, who takes their time.
const LANGUAGE_SKILLS_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
enum Kind {
    SkillTool,
    LanguageSkills,
    Guidance,
}

struct BuiltIn {
    kind: Kind,
    workspace: Workspace,
    loadable: Arc<LoadableSkills>,
    adviser: Option<Adviser>,
}

/// One call of a built-in capability. It sees the files as they are when the call is made.
struct Call {
    workspace: Workspace,
    loadable: Arc<LoadableSkills>,
    adviser: Option<Adviser>,
}

/// Returns the adapter of each built-in capability that `plan` uses, by its name.
pub(crate) fn bind_all(
    workspace: &Workspace,
    plan: &Plan,
    adviser: Option<&Adviser>,
) -> Vec<(String, Binding)> {
    let kinds = [
        (built_in::SKILL_TOOL, Kind::SkillTool),
        (built_in::LANGUAGE_SKILLS, Kind::LanguageSkills),
        (built_in::GUIDANCE, Kind::Guidance),
    ];

    let mut bindings = Vec::new();
    for (name, kind) in kinds {
        if !plan.uses.capabilities.contains(name) {
            continue;
        }
        let adapter = Arc::new(BuiltIn {
            kind,
            workspace: workspace.rescan(),
            loadable: Arc::new(loadable_in(plan)),
            adviser: adviser.cloned(),
        });
        let timeout = match kind {
            Kind::LanguageSkills => Some(LANGUAGE_SKILLS_TIMEOUT),
            Kind::SkillTool | Kind::Guidance => None,
        };
        bindings.push((name.to_owned(), Binding { adapter, timeout }));
    }
    bindings
}

/// Returns all that the `prompt` steps of a plan may load.
fn loadable_in(plan: &Plan) -> LoadableSkills {
    let mut all = LoadableSkills::default();
    for resolved in plan.uses.skills.values() {
        if let Some(composed) = &resolved.prepared.skill.definition.composed
            && let Some(loadable) = &composed.loadable
        {
            all.with_home |= loadable.with_home;
            all.addresses.extend(loadable.addresses.iter().cloned());
        }
    }
    all
}

#[async_trait]
impl Capability for BuiltIn {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        let kind = self.kind;
        let args = args.clone();
        let call = Call {
            workspace: self.workspace.rescan(),
            loadable: Arc::clone(&self.loadable),
            adviser: self.adviser.clone(),
        };

        match tokio::task::spawn_blocking(move || call.run(kind, &args)).await {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(error)) => Err(CallError::NotApplied(error.to_string())),
            Err(panic) => Err(CallError::Unknown(panic.to_string())),
        }
    }
}

impl Call {
    fn run(&self, kind: Kind, args: &Value) -> Result<Value> {
        Ok(match kind {
            Kind::SkillTool => json!(self.load_skill(&parse_args(args)?)?),
            Kind::LanguageSkills => json!(self.language_skills(&parse_args(args)?)?),
            Kind::Guidance => json!(self.guidance(&parse_args(args)?)?),
        })
    }

    fn catalog(&self) -> &Catalog {
        if self.loadable.with_home {
            self.workspace.catalog_with_home()
        } else {
            self.workspace.catalog()
        }
    }

    fn files(&self) -> &Files {
        self.workspace.dir().files()
    }

    /// Answers the `Skill` tool.
    fn load_skill(&self, args: &SkillToolArgs) -> Result<SkillToolResult> {
        let name = args.skill.trim().trim_start_matches('$');
        let file = args.file.as_deref();
        let instructions = self.catalog().instructions();
        if let Some(skill) = instructions.find(name) {
            return self.read_skill(skill, file, None);
        }

        let Some(address) = self.allowed_address(name) else {
            let mut message = format!("there is no skill `{name}`");
            if let Some(meant) = suggest::closest(name, instructions.names()) {
                message += &format!("; did you mean `{meant}`?");
            }
            return Err(Error::Failed(message));
        };

        let notify = |notice| self.workspace.notifier().relay(notice);
        let resolved = AtSkills::new(self.files(), &notify).resolve_offline(&address)?;
        match &resolved.content {
            Content::Skill { skill, .. } => self.read_skill(skill, file, resolved.commit.clone()),
            Content::Menu(_) => Ok(SkillToolResult::Menu {
                skill: name.to_owned(),
                menu: resolved.text(),
            }),
        }
    }

    /// Returns one file of a skill, or else its instructions.
    fn read_skill(
        &self,
        skill: &SkillFile,
        file: Option<&str>,
        commit: Option<String>,
    ) -> Result<SkillToolResult> {
        let folder = self.files().root().join(skill.folder());
        let Some(file) = file.filter(|file| !file.is_empty()) else {
            return Ok(SkillToolResult::Instructions {
                skill: skill.name.clone(),
                instructions: skill.body.clone(),
                files: bundled_files(&folder),
                source: ContextSource {
                    commit,
                    ..skill.context_source()
                },
            });
        };

        let content = read_bundled(&folder, file).map_err(Error::Failed)?;
        let path = Files::show(&skill.folder().join(file));
        let source = ContextSource::of(&skill.name, &path, content.text());
        Ok(SkillToolResult::File {
            skill: skill.name.clone(),
            file: file.to_owned(),
            text: content.text().to_owned(),
            source: ContextSource { commit, ..source },
        })
    }

    /// A model reaches only what an author has referred to or made resident, and what is below
    /// that.
    fn allowed_address(&self, name: &str) -> Option<Address> {
        let allowed = &self.loadable.addresses;
        let by_name = allowed
            .iter()
            .find(|(_, known_as)| known_as.eq_ignore_ascii_case(name));
        if let Some((address, _)) = by_name
            && let Ok(address) = address.parse()
        {
            return Some(address);
        }

        let address: Address = name.parse().ok()?;
        for (parent, _) in allowed {
            if parent
                .parse()
                .is_ok_and(|parent| address.is_within(&parent))
            {
                return Some(address);
            }
        }
        None
    }

    /// Answers a `language_skills` step.
    fn language_skills(&self, args: &LanguageArgs) -> Result<LanguageResult> {
        let notifier = self.workspace.notifier();
        let context = Path::new(&args.context);
        let settings = args.settings.as_deref().map(Path::new);
        let ask = |entry: &str| self.adviser.as_ref().and_then(|adviser| adviser(entry));
        let notify = |notice| notifier.relay(notice);
        let resolved = language::resolve(self.files(), context, settings, &ask, &notify)?;

        let mut not_installed = Vec::new();
        for name in &resolved.skills {
            if self.catalog().instructions().find(name).is_none() {
                notifier.warn(&format!(
                    "the language skill `{name}` is not installed in this project"
                ));
                not_installed.push(name.clone());
            }
        }
        Ok(LanguageResult {
            resolved,
            not_installed,
        })
    }

    /// Composes what is added to a step's system prompt: its specialization and language skills.
    fn guidance(&self, args: &GuidanceArgs) -> Result<GuidanceResult> {
        let mut guidance = GuidanceResult::default();
        let mut parts = Vec::new();

        if let Some(requested) = &args.specialization {
            let mut specialization = self.specialize(&SpecializationArgs::read(requested), args)?;
            parts.push(std::mem::take(&mut specialization.block));
            guidance.sources.append(&mut specialization.sources);
            guidance.specialization = Some(audit_record(&specialization));
        }
        if let Some(language) = &args.language {
            self.add_language_skills(language, &mut parts, &mut guidance.sources);
        }

        parts.retain(|part| !part.is_empty());
        guidance.system = parts.join("\n\n");
        Ok(guidance)
    }

    fn specialize(
        &self,
        requested: &SpecializationArgs<'_>,
        args: &GuidanceArgs,
    ) -> Result<Specialization> {
        let Some(role) = requested.role else {
            return Err(Error::Refused("`specialization` needs a `role`".to_owned()));
        };
        let request = SpecializationRequest {
            role: parse_word(role)?,
            tier: parse_word(&args.tier)?,
            testing_mode: requested
                .testing_mode
                .map(parse_word)
                .transpose()?
                .unwrap_or_default(),
            templates: &requested.templates,
            stack: &[],
            templates_dir: None,
            project_context: None,
            path: requested.path,
        };

        let settings = self.workspace.config().specializations.as_ref();
        let notify = |notice| self.workspace.notifier().relay(notice);
        let mut specialization =
            specialization::compose(self.files(), &request, settings, &notify)?;
        specialization.session_id = Some(args.run.to_string());
        specialization.group_id = Some(args.step.to_string());
        Ok(specialization)
    }

    fn add_language_skills(
        &self,
        language: &LanguageGuidance,
        parts: &mut Vec<String>,
        sources: &mut Vec<ContextSource>,
    ) {
        let prompt = &language.prompt;
        parts.push(prompt.clone());
        sources.push(ContextSource::of(
            "language skills",
            "language_skills_prompt",
            prompt,
        ));

        for name in &language.bodies {
            if let Some(skill) = self.catalog().instructions().find(name) {
                parts.push(skill.labelled_body());
                sources.push(skill.context_source());
            }
        }
    }
}

/// Returns how a specialization was composed, without what the guidance holds already.
fn audit_record(specialization: &Specialization) -> Value {
    let mut record = json!(specialization);
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|name, _| name != "block" && name != "sources");
    }
    record
}

fn parse_args<'a, T: Deserialize<'a>>(args: &'a Value) -> Result<T> {
    T::deserialize(args)
        .map_err(|error| Error::Refused(format!("the arguments are invalid: {error}")))
}

fn parse_word<T: FromStr<Err: Display>>(word: &str) -> Result<T> {
    word.parse()
        .map_err(|cause| Error::Refused(format!("`{word}` is not known here; {cause}")))
}
