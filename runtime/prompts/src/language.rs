//! From a task's stack and a team's profiles to the skills that its agents are to load.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use stipule_contracts::skill::ContextSource;
use stipule_contracts::yaml::{self, Node, Read};
use stipule_contracts::{FileError, Files, suggest};

use crate::frontmatter::{Document, Flaw};
use crate::{Error, Notice, Result, Tell};

const SETTINGS: [&str; 4] = [
    ".agentic.json",
    ".claude/.agentic.settings.json",
    ".cursor/.agentic.settings.json",
    ".agents/.agentic.settings.json",
];
const REMOVE: &str = "_remove_";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LanguageSkills {
    /// The fragment for a system prompt. It is empty if there are no skills.
    pub prompt: String,
    pub skills: Vec<String>,
    /// The entries that no profile detects, and that nobody has settled.
    pub unmatched: Vec<String>,
    /// Those that a person has settled, each with a skill or with none.
    pub settled: IndexMap<String, Option<String>>,
    pub stack: Vec<String>,
    pub sources: Vec<ContextSource>,
}

/// Asks a person which skill suits an entry of the stack. A blank answer skips it, and none leaves
/// it unmatched.
pub type Ask<'a> = &'a dyn Fn(&str) -> Option<String>;

struct Profile {
    name: String,
    detect: Vec<String>,
    skills: Vec<String>,
    extends: Option<String>,
}

pub fn resolve(
    files: &Files,
    context: &Path,
    settings: Option<&Path>,
    ask: Ask<'_>,
    tell: Tell<'_>,
) -> Result<LanguageSkills> {
    let usual = || {
        SETTINGS
            .iter()
            .map(PathBuf::from)
            .find(|path| files.root().join(path).is_file())
    };
    let mut resolved = LanguageSkills::default();
    let Some(settings) = settings.map(Path::to_owned).or_else(usual) else {
        return Ok(resolved);
    };
    let mut read = |name: &str, path: &Path| match files.read(path) {
        Ok(source) => Ok(Some(
            (
                resolved
                    .sources
                    .push(ContextSource::of(name, source.path(), source.text())),
                source,
            )
                .1,
        )),
        Err(FileError::Missing) => Ok((
            tell(Notice::Note(format!(
                "there is no `{}`, so no language skills",
                Files::show(path)
            ))),
            None,
        )
            .1),
        Err(error) => Err(Error::Refused(format!(
            "cannot read `{}`: {error}",
            Files::show(path)
        ))),
    };
    let Some(settings) = read("settings", &settings)?
        .map(|source| yaml::parse(&source))
        .transpose()?
    else {
        return Ok(resolved);
    };
    let profiles = given(&settings, "profiles").map_or(Ok(Vec::new()), |list| {
        list.list()?.iter().map(profile).collect::<Read<_>>()
    })?;
    let Some(context) = (!profiles.is_empty())
        .then(|| read("context", context))
        .transpose()?
        .flatten()
    else {
        return Ok(resolved);
    };
    let document = Document::read(&context);
    if matches!(document.flaw, Some(Flaw::Unclosed)) {
        tell(Notice::Warning(format!(
            "`{}` has no `---` line to close its frontmatter",
            context.path()
        )));
    }
    let mut seen = IndexSet::new();
    resolved.stack = document
        .list("tech_stack")
        .into_iter()
        .filter(|entry| seen.insert(entry.to_lowercase()))
        .collect();
    let mut wanted = IndexSet::new();
    for entry in &resolved.stack {
        let mut matching = profiles
            .iter()
            .filter(|profile| profile.detect.contains(&entry.to_lowercase()))
            .peekable();
        match matching.peek().is_none().then(|| ask(entry)) {
            None => wanted.extend(matching.flat_map(|profile| inherited(profile, &profiles, tell))),
            Some(None) => resolved.unmatched.push(entry.clone()),
            Some(Some(answer)) => {
                let skill = Some(answer.trim().to_owned()).filter(|skill| !skill.is_empty());
                wanted.extend(skill.clone());
                resolved.settled.insert(entry.clone(), skill);
            }
        }
    }
    let overrides = given(&settings, "skillOverrides");
    let replaced = |skill: String| {
        overrides
            .and_then(|it| given(it, &skill))
            .map_or(Ok(skill), Node::string)
    };
    let skills: IndexSet<_> = wanted.into_iter().map(replaced).collect::<Read<_>>()?;
    resolved.skills = skills
        .into_iter()
        .filter(|skill| skill != REMOVE && !skill.is_empty())
        .collect();
    Ok(LanguageSkills {
        prompt: fragment(&resolved.skills),
        ..resolved
    })
}

fn given<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    node.get(key).filter(|value| !value.is_null())
}

fn profile(node: &Node) -> Read<Profile> {
    node.map()?;
    let words = |key| {
        given(node, key).map_or(Ok(Vec::new()), |list| {
            list.each(|word| Ok(word.text()?.trim().to_owned()))
        })
    };
    Ok(Profile {
        name: given(node, "name")
            .map(Node::string)
            .transpose()?
            .unwrap_or_default(),
        detect: words("detect")?
            .iter()
            .map(|word| word.to_lowercase())
            .collect(),
        skills: words("skills")?,
        extends: given(node, "extends").map(Node::string).transpose()?,
    })
}

/// A profile's skills, after those of the profiles that it extends.
fn inherited(profile: &Profile, all: &[Profile], tell: Tell<'_>) -> Vec<String> {
    let mut line = vec![profile];
    while let Some(name) = line.last().and_then(|last| last.extends.as_ref()) {
        match all
            .iter()
            .find(|other| other.name.eq_ignore_ascii_case(name))
        {
            Some(base) if !line.iter().any(|known| std::ptr::eq(*known, base)) => line.push(base),
            Some(_) => break,
            None => {
                let advice =
                    suggest::advice(name, all.iter().map(|other| &other.name)).unwrap_or_default();
                tell(Notice::Warning(format!(
                    "the profile `{}` extends `{name}`, which is none; {advice}",
                    profile.name
                )));
                break;
            }
        }
    }
    line.into_iter()
        .rev()
        .flat_map(|profile| profile.skills.clone())
        .collect()
}

fn fragment(skills: &[String]) -> String {
    if skills.is_empty() {
        return String::new();
    }
    let calls: String = skills
        .iter()
        .map(|skill| format!("\n- Skill(skill={})", serde_json::json!(skill)))
        .collect();
    let load = format!("Load these language-specific skills before proceeding:{calls}");
    let confirm = format!(
        "Confirm: \"Language skills loaded: {}\"",
        crate::one_line(&skills.join(", "))
    );
    ["---", "# Language Skills", &load, &confirm, "---"].join("\n\n")
}
