//! The adapters of the runtime's own capabilities. None of them uses the network or writes
//! anything.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use stipule_contracts::skill::{ContextSource, Loadable};
use stipule_contracts::{Files, suggest};
use stipule_engine::capability::{CallError, Envelope};
use stipule_engine::{Binding, Capability, Observer};
use stipule_plan::Plan;
use stipule_plan::built_in::{LANGUAGE_SKILLS, SKILL_TOOL};
use stipule_prompts::atskills::{Address, AtSkills, Content};
use stipule_prompts::skills::{bundled_files, read_bundled};
use stipule_prompts::specialization::{self, Request, Settings};
use stipule_prompts::{Error, Notice, Result, language};

use super::{Adviser, relay};
use crate::Project;
use crate::config::Config;
use crate::skills::Catalog;

/// A person may be asked, and takes their time.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct BuiltIn {
    name: &'static str,
    files: Files,
    skill_paths: Vec<String>,
    loadable: Arc<Loadable>,
    specializations: Option<Settings>,
    observer: Observer,
    adviser: Option<Adviser>,
}

#[async_trait]
impl Capability for BuiltIn {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        let (this, args) = (self.clone(), args.clone());
        let result = tokio::task::spawn_blocking(move || match this.name {
            SKILL_TOOL => this.load(
                args["skill"].as_str().unwrap_or_default(),
                args["file"].as_str(),
            ),
            LANGUAGE_SKILLS => this.language_skills(&args),
            _ => this.guidance(&args),
        });
        result
            .await
            .map_err(|error| CallError::Unknown(error.to_string()))?
            .map_err(|error| CallError::NotApplied(error.to_string()))
    }
}

impl BuiltIn {
    pub(crate) fn bind(
        name: &'static str,
        project: &Project,
        config: &Config,
        plan: &Plan,
    ) -> Binding {
        let turns = || {
            plan.uses.skills.values().filter_map(|it| {
                it.prepared
                    .skill
                    .definition
                    .composed
                    .as_ref()?
                    .loadable
                    .as_ref()
            })
        };
        let loadable = Loadable {
            with_home: turns().any(|it| it.with_home),
            addresses: turns().flat_map(|it| it.addresses.clone()).collect(),
        };
        let adapter = Self {
            name,
            files: project.files.clone(),
            skill_paths: config.skill_paths.clone(),
            loadable: Arc::new(loadable),
            specializations: config.specializations.clone(),
            observer: Arc::clone(&project.observer),
            adviser: project.adviser.clone(),
        };
        Binding {
            adapter: Arc::new(adapter),
            timeout: (name == LANGUAGE_SKILLS).then_some(PATIENCE),
        }
    }

    fn catalog(&self) -> Catalog<'_> {
        if self.loadable.with_home {
            Catalog::with_home(&self.files, &self.skill_paths)
        } else {
            Catalog::scan(&self.files, &self.skill_paths)
        }
    }

    fn tell(&self, notice: Notice) {
        relay(&self.observer, &notice);
    }

    fn load(&self, asked: &str, file: Option<&str>) -> Result<Value> {
        let (catalog, asked) = (self.catalog(), asked.trim().trim_start_matches('$'));
        let (skill, commit) = match (catalog.instructions().find(asked), self.address(asked)) {
            (Some(skill), _) => (skill.clone(), None),
            (None, Some(address)) => {
                let resolved = AtSkills::new(&self.files, &|notice| self.tell(notice))
                    .resolve_offline(&address)?;
                match resolved.content {
                    Content::Skill { skill, .. } => (*skill, resolved.commit),
                    Content::Menu(_) => {
                        return Ok(json!({"skill": asked, "menu": resolved.text()}));
                    }
                }
            }
            (None, None) => {
                let advice = suggest::closest(asked, catalog.instructions().names())
                    .map(|meant| format!("; did you mean `{meant}`?"));
                return Err(Error::Failed(format!(
                    "there is no skill `{asked}`{}",
                    advice.unwrap_or_default()
                )));
            }
        };
        let (folder, source) = (
            self.files.root().join(skill.folder()),
            ContextSource {
                commit,
                ..skill.record()
            },
        );
        let Some(file) = file.filter(|file| !file.is_empty()) else {
            return Ok(
                json!({"skill": skill.name, "instructions": skill.body, "files": bundled_files(&folder), "source": source}),
            );
        };
        let text = read_bundled(&folder, file).map_err(Error::Failed)?;
        let place = Files::show(&skill.folder().join(file));
        let source = ContextSource {
            commit: source.commit,
            ..ContextSource::of(&skill.name, &place, text.text())
        };
        Ok(json!({"skill": skill.name, "file": file, "text": text.text(), "source": source}))
    }

    /// A model reaches only what an author has referred to or made resident, and what is below
    /// that.
    fn address(&self, asked: &str) -> Option<Address> {
        let known = &self.loadable.addresses;
        let by_name = known
            .iter()
            .find(|(_, name)| name.eq_ignore_ascii_case(asked))
            .and_then(|(address, _)| address.parse().ok());
        let is_open = |address: &Address| {
            known
                .iter()
                .any(|(above, _)| above.parse().is_ok_and(|above| address.is_within(&above)))
        };
        by_name.or_else(|| asked.parse().ok().filter(is_open))
    }

    fn language_skills(&self, args: &Value) -> Result<Value> {
        let (context, settings) = (
            Path::new(args["context"].as_str().unwrap_or_default()),
            args["settings"].as_str().map(Path::new),
        );
        let ask = |entry: &str| self.adviser.as_ref().and_then(|adviser| adviser(entry));
        let mut resolved = json!(language::resolve(
            &self.files,
            context,
            settings,
            &ask,
            &|notice| self.tell(notice)
        )?);
        let catalog = self.catalog();
        let absent: Vec<_> = texts(&resolved["skills"])
            .into_iter()
            .filter(|name| catalog.instructions().find(name).is_none())
            .collect();
        absent.iter().for_each(|name| {
            self.tell(Notice::Warning(format!(
                "the language skill `{name}` is not installed in this project"
            )))
        });
        resolved["not_installed"] = absent.into();
        Ok(resolved)
    }

    fn guidance(&self, args: &Value) -> Result<Value> {
        let (mut parts, mut sources, mut audit) = (Vec::new(), Vec::new(), Value::Null);
        if let Some(asked) = args.get("specialization").filter(|asked| !asked.is_null()) {
            let request = Request {
                role: word(&asked["role"])?
                    .ok_or_else(|| Error::Refused("`specialization` needs a `role`".to_owned()))?,
                tier: word(&args["tier"])?.unwrap_or_default(),
                testing_mode: word(&asked["testing_mode"])?.unwrap_or_default(),
                templates: &texts(&asked["templates"]),
                templates_dir: None,
                project_context: None,
                path: asked["path"].as_str(),
            };
            let mut made = specialization::compose(
                &self.files,
                &request,
                self.specializations.as_ref(),
                &|notice| self.tell(notice),
            )?;
            (made.session_id, made.group_id) = (word(&args["run"])?, word(&args["step"])?);
            parts.push(std::mem::take(&mut made.block));
            sources.append(&mut made.sources);
            audit = json!(made);
            audit
                .as_object_mut()
                .into_iter()
                .for_each(|record| record.retain(|name, _| name != "block" && name != "sources"));
        }
        if let Some(fragment) = args["language"]["prompt"].as_str() {
            parts.push(fragment.to_owned());
            sources.push(ContextSource::of(
                "language skills",
                "language_skills_prompt",
                fragment,
            ));
            let (bodies, catalog) = (
                texts(&args["language"]["bodies"]),
                std::cell::LazyCell::new(|| self.catalog()),
            );
            for skill in bodies
                .iter()
                .filter_map(|name| catalog.instructions().find(name))
            {
                parts.push(skill.quoted());
                sources.push(skill.record());
            }
        }
        parts.retain(|part| !part.is_empty());
        Ok(json!({"system": parts.join("\n\n"), "specialization": audit, "sources": sources}))
    }
}

/// A lone text is a list of one.
fn texts(value: &Value) -> Vec<String> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

fn word<T: std::str::FromStr<Err: std::fmt::Display>>(value: &Value) -> Result<Option<T>> {
    value
        .as_str()
        .map(|text| {
            text.parse()
                .map_err(|why| Error::Refused(format!("`{text}` is not known here; {why}")))
        })
        .transpose()
}
