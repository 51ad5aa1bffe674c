//! Composing what a step's system prompt gains during a run: language skills and specialization.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use serde_json::{Value, json};
use stipule_contracts::skill::ContextSource;
use stipule_engine::guidance::{
    GuidanceArgs, GuidanceResult, LanguageArgs, LanguageResult, SpecializationArgs,
};
use stipule_engine::record::UsedAs;
use stipule_engine::skill_context::{LoadedSkill, SkillContext};
use stipule_prompts::language;
use stipule_prompts::specialization::{self, Specialization, SpecializationRequest};

use super::Adviser;
use super::skill_access::{Lookup, SkillAccess};
use crate::error::{Error, ErrorKind, Result};
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// Answers a `language_skills` step.
pub(super) async fn language_skills(
    skills: &SkillAccess,
    args: LanguageArgs,
    adviser: Option<Adviser>,
) -> Result<LanguageResult> {
    let registry = skills.registry(&[]).await?;

    let resolve = move |workspace: Workspace| {
        let notifier = workspace.notifier();
        let context = Path::new(&args.context);
        let settings = args.settings.as_deref().map(Path::new);
        let ask = |entry: &str| adviser.as_ref().and_then(|adviser| adviser(entry));
        let notify = |notice| notifier.relay(notice);
        let files = workspace.dir().files();
        let resolved = language::resolve(files, context, settings, &ask, &notify)?;

        let names = SkillResolver::new(workspace.catalog(), &registry).names();
        let mut not_installed = Vec::new();
        for name in &resolved.skills {
            if names.find(name).is_none() {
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
    };
    skills.read_files(resolve).await
}

/// Composes what is added to a step's system prompt, and says which skills went into it.
pub(super) async fn compose(
    skills: &SkillAccess,
    args: GuidanceArgs,
    context: &SkillContext,
) -> Result<(GuidanceResult, Vec<LoadedSkill>)> {
    let mut guidance = GuidanceResult::default();
    let mut parts = Vec::new();
    let mut loaded = Vec::new();

    if let Some(requested) = args.specialization.clone() {
        let args = args.clone();
        let specialize =
            move |workspace| specialize(&workspace, &SpecializationArgs::read(&requested), &args);
        let mut specialization = skills.read_files(specialize).await?;
        parts.push(std::mem::take(&mut specialization.block));
        guidance.sources.append(&mut specialization.sources);
        guidance.specialization = Some(audit_record(&specialization));
    }

    if let Some(language) = &args.language {
        let prompt = &language.prompt;
        parts.push(prompt.clone());
        let source = ContextSource::of("language skills", "language_skills_prompt", prompt);
        guidance.sources.push(source);

        for name in &language.bodies {
            let skill = match skills.find(name, context, UsedAs::LanguageSkill).await {
                Ok(Lookup::Skill(skill)) => skill,
                // The `language_skills` step has warned of a skill that is not installed.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Ok(Lookup::Menu(_)) => continue,
                Err(error) => return Err(error),
            };
            parts.push(format!(
                "[skill: {}]\n{}",
                skill.name,
                skill.prepared.instructions()
            ));
            guidance.sources.push(skill.source());
            loaded.extend(skill.loaded);
        }
    }

    parts.retain(|part| !part.is_empty());
    guidance.system = parts.join("\n\n");
    Ok((guidance, loaded))
}

fn specialize(
    workspace: &Workspace,
    requested: &SpecializationArgs<'_>,
    args: &GuidanceArgs,
) -> Result<Specialization> {
    let Some(role) = requested.role else {
        return Err(Error::invalid_input("`specialization` needs a `role`"));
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

    let settings = workspace.config().specializations.as_ref();
    let notify = |notice| workspace.notifier().relay(notice);
    let mut specialization =
        specialization::compose(workspace.dir().files(), &request, settings, &notify)?;
    specialization.session_id = Some(args.run.to_string());
    specialization.group_id = Some(args.step.to_string());
    Ok(specialization)
}

/// Returns how a specialization was composed, without what the guidance holds already.
fn audit_record(specialization: &Specialization) -> Value {
    let mut record = json!(specialization);
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|name, _| name != "block" && name != "sources");
    }
    record
}

fn parse_word<T: FromStr<Err: Display>>(word: &str) -> Result<T> {
    word.parse()
        .map_err(|cause| Error::invalid_input(format!("`{word}` is not known here; {cause}")))
}
