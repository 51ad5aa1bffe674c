//! Composing what a step's system prompt gains during a run: language skills and specialization.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::skill::ContextSource;
use stipule_engine::guidance::{
    GuidanceArgs, GuidanceResult, LanguageArgs, LanguageGuidance, LanguageResult,
    SpecializationArgs,
};
use stipule_engine::record::UsedAs;
use stipule_engine::skill_context::{LoadedSkill, SkillContext};
use stipule_plan::Prepared;
use stipule_prompts::Notify;
use stipule_prompts::language::{self, Ask, LanguageSkills, StackSource};
use stipule_prompts::specialization::{self, Specialization, SpecializationRequest};

use super::Adviser;
use super::skill_access::{Lookup, SkillAccess};
use crate::error::{Error, ErrorKind, Result};
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// The fragment asks for a line of confirmation, which an answer in JSON has no place for.
const NO_CONFIRMATION: &str = "That confirmation is only for answers in text. Your answer is only \
                               the JSON, so leave the confirmation out.";

/// Answers a `language_skills` step.
pub(super) async fn language_skills(
    skills: &SkillAccess,
    args: LanguageArgs,
    adviser: Option<Adviser>,
) -> Result<LanguageResult> {
    let registry = skills.registry(&[]).await?;

    let resolve = move |workspace: Workspace| {
        let notifier = workspace.notifier();
        let ask = |entry: &str| adviser.as_ref().and_then(|adviser| adviser(entry));
        let notify = |notice| notifier.relay(notice);
        let resolved = resolve_language(&workspace, &args, &ask, &notify)?;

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

/// Chooses the language skills for the arguments of a `language_skills` step.
pub(crate) fn resolve_language(
    workspace: &Workspace,
    args: &LanguageArgs,
    ask: Ask<'_>,
    notify: Notify<'_>,
) -> Result<LanguageSkills> {
    let entries = args.stack.as_ref().map(language::stack_entries);
    let source = match (&entries, &args.context) {
        (Some(entries), None) => StackSource::Entries(entries),
        (None, Some(context)) => StackSource::File(Path::new(context)),
        _ => {
            let message = "`language_skills` needs exactly one of `stack` and `context`";
            return Err(Error::invalid_input(message));
        }
    };

    let files = workspace.dir().files();
    let settings = args.settings.as_deref().map(Path::new);
    Ok(language::resolve_stack(
        files, source, settings, ask, notify,
    )?)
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
        let compose = move |workspace: Workspace| {
            let requested = SpecializationArgs::read(&requested);
            let notify = |notice| workspace.notifier().relay(notice);
            let mut specialization =
                specialize(&workspace, &requested, &args.tier, &args.stack, &notify)?;
            specialization.session_id = Some(args.run.to_string());
            specialization.group_id = Some(args.step.to_string());
            Ok(specialization)
        };
        let mut specialization = skills.read_files(compose).await?;
        parts.push(std::mem::take(&mut specialization.block));
        guidance.sources.append(&mut specialization.sources);
        guidance.specialization = Some(audit_record(&specialization));
    }

    if let Some(language) = &args.language {
        let prompt = &language.prompt;
        let source = ContextSource::of("language skills", "language_skills_prompt", prompt);
        guidance.sources.push(source);

        let mut bodies = Vec::new();
        for name in &language.bodies {
            let skill = match skills.find(name, context, UsedAs::LanguageSkill).await {
                Ok(Lookup::Skill(skill)) => skill,
                // The `language_skills` step has warned of a skill that is not installed.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Ok(Lookup::Menu(_)) => continue,
                Err(error) => return Err(error),
            };
            guidance.sources.push(skill.source());
            loaded.extend(skill.loaded);
            bodies.push((skill.name, skill.prepared));
        }
        parts.push(language_text(language, &bodies));
    }

    parts.retain(|part| !part.is_empty());
    guidance.system = parts.join("\n\n");
    Ok((guidance, loaded))
}

/// Returns the language skills' part of a system prompt. `bodies` has the name and the version of
/// each skill that is included in full.
pub(super) fn language_text(
    language: &LanguageGuidance,
    bodies: &[(String, Arc<Prepared>)],
) -> String {
    let mut parts = vec![language.prompt.clone()];
    if language.answers_in_json {
        parts.push(NO_CONFIRMATION.to_owned());
    }
    for (name, skill) in bodies {
        parts.push(format!("[skill: {name}]\n{}", skill.instructions()));
    }
    parts.join("\n\n")
}

/// Composes a step's specialization. The step's own `stack` takes the place of `run_stack`.
pub(super) fn specialize(
    workspace: &Workspace,
    requested: &SpecializationArgs<'_>,
    tier: &str,
    run_stack: &[String],
    notify: Notify<'_>,
) -> Result<Specialization> {
    let Some(role) = requested.role else {
        return Err(Error::invalid_input("`specialization` needs a `role`"));
    };
    let request = SpecializationRequest {
        role: parse_word(role)?,
        tier: parse_word(tier)?,
        testing_mode: requested
            .testing_mode
            .map(parse_word)
            .transpose()?
            .unwrap_or_default(),
        templates: &requested.templates,
        stack: if requested.stack.is_empty() {
            run_stack
        } else {
            &requested.stack
        },
        templates_dir: None,
        project_context: None,
        path: requested.path,
    };

    let settings = workspace.config().specializations.as_ref();
    let files = workspace.dir().files();
    Ok(specialization::compose(files, &request, settings, notify)?)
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
