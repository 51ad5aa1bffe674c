//! The `Skill` tool, with which a model reads a skill's instructions and its other files.

use stipule_contracts::skill::{Context, ContextSource};
use stipule_engine::guidance::{SkillToolArgs, SkillToolResult};
use stipule_engine::record::UsedAs;
use stipule_engine::skill_context::{LoadedSkill, SkillContext};
use stipule_source::{read_text, suggest};

use super::skill_access::{Lookup, OpenSkill, SkillAccess, path_in_skill, skill_with_file};
use crate::error::{Error, Result};

/// A longer file is returned in parts, each of which fits the default limit of a tool's result.
const PAGE_BYTES: usize = 60_000;

/// Answers one call, and says which skill it has loaded, if that is new to the step.
pub(super) async fn call(
    skills: &SkillAccess,
    args: &SkillToolArgs,
    context: &SkillContext,
) -> Result<(SkillToolResult, Option<LoadedSkill>)> {
    let mut path = args.file.as_deref().map(path_in_skill).unwrap_or_default();

    // A model that has been told the path of a SKILL.md often asks for that file.
    if path.eq_ignore_ascii_case("SKILL.md") {
        path.clear();
    }

    let skill = match SkillToolArgs::skill_name(args.skill.as_deref()) {
        None => skill_with_file(skills, &path, context).await?,
        Some(name) => match skills.find(name, context, UsedAs::Tool).await? {
            Lookup::Skill(skill) => *skill,
            Lookup::Menu(menu) => {
                let skill = name.to_owned();
                return Ok((SkillToolResult::Menu { skill, menu }, None));
            }
        },
    };

    let result = if path.is_empty() {
        instructions(&skill)
    } else {
        read_page(skills, &skill, &path, args.offset.unwrap_or(0)).await?
    };
    Ok((result, skill.loaded))
}

fn instructions(skill: &OpenSkill) -> SkillToolResult {
    let files = skill.prepared.skill.definition.files.keys();
    SkillToolResult::Instructions {
        skill: skill.name.clone(),
        instructions: skill.prepared.instructions().into_owned(),
        files: files.cloned().collect(),
        source: skill.source(),
    }
}

async fn read_page(
    skills: &SkillAccess,
    skill: &OpenSkill,
    path: &str,
    offset: usize,
) -> Result<SkillToolResult> {
    let text = read_file(skills, skill, path).await?;
    if offset > text.len() {
        let message = format!("`{path}` ends at offset {}", text.len());
        return Err(Error::invalid_input(message));
    }

    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + PAGE_BYTES);
    let source = ContextSource::of(&skill.name, &format!("{}/{path}", skill.folder()), &text);
    Ok(SkillToolResult::File {
        skill: skill.name.clone(),
        file: path.to_owned(),
        text: text[start..end].to_owned(),
        next_offset: (end < text.len()).then_some(end),
        source: ContextSource {
            commit: skill.commit.clone(),
            ..source
        },
    })
}

async fn read_file(skills: &SkillAccess, skill: &OpenSkill, path: &str) -> Result<String> {
    let definition = &skill.prepared.skill.definition;

    // A file that the skill lists under `context` is a part of its definition.
    for entry in definition.context.values() {
        if let Context::File { file, text } = entry
            && path_in_skill(file) == path
        {
            return Ok(text.clone());
        }
    }

    let copy = skills.copy_with_files(&skill.prepared.skill).await?;
    let holder = &copy.as_ref().unwrap_or(&skill.prepared).skill;
    let files = &holder.definition.files;

    let Some(file) = files.get(path) else {
        let mut message = format!("the skill has no file `{path}`");
        if let Some(advice) = suggest::advice(path, files.keys()) {
            message += &format!("; {advice}");
        }
        return Err(Error::not_found(message));
    };

    let bytes = skills.bytes(holder, &file.digest).await?;
    match read_text(&*bytes, u64::from(u32::MAX)) {
        Ok(text) if !text.contains('\0') => Ok(text),
        _ => Err(Error::invalid_input(format!(
            "`{path}` is not UTF-8 text, so it cannot be shown; only a script can use it"
        ))),
    }
}
