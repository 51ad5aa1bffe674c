//! Chooses the skills that an agent is to load, from a task's tech stack and a team's profiles.

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_source::yaml::{self, Node, Read};
use stipule_source::{FileError, Files, Source, suggest};

use crate::frontmatter::Document;
use crate::paths::first_existing_file;
use crate::text::one_line;
use crate::{Error, Notice, Notify, Result};

const DEFAULT_SETTINGS_FILES: [&str; 4] = [
    ".agentic.json",
    ".claude/.agentic.settings.json",
    ".cursor/.agentic.settings.json",
    ".agents/.agentic.settings.json",
];
/// In `skillOverrides`, this value drops a skill.
const REMOVE_MARKER: &str = "_remove_";

/// The skills for one task, and how they were chosen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LanguageSkills {
    /// The fragment for a system prompt. It is empty if there are no skills.
    pub prompt: String,
    /// The names of the skills to load.
    pub skills: Vec<String>,
    /// The stack's entries that no profile detects, and that no person has answered for.
    pub unmatched: Vec<String>,
    /// The entries that a person has answered for, each with a skill or with none.
    #[serde(rename = "settled")]
    pub answered: IndexMap<String, Option<String>>,
    /// The task's `tech_stack`, without duplicates.
    pub stack: Vec<String>,
    /// The files that were read.
    pub sources: Vec<ContextSource>,
}

/// Asks a person which skill suits an entry of the stack. A blank answer skips the entry, and
/// `None` leaves it unmatched.
pub type Ask<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Where a task's stack comes from.
#[derive(Clone, Copy, Debug)]
pub enum StackSource<'a> {
    /// It is the `tech_stack` in the frontmatter of this file.
    File(&'a Path),
    /// It is these entries.
    Entries(&'a [String]),
}

/// Chooses the skills for the `tech_stack` in the frontmatter of the file `context`.
pub fn resolve(
    files: &Files,
    context: &Path,
    settings: Option<&Path>,
    ask: Ask<'_>,
    notify: Notify<'_>,
) -> Result<LanguageSkills> {
    resolve_stack(files, StackSource::File(context), settings, ask, notify)
}

/// Chooses the skills for a stack.
///
/// The profiles come from the file `settings`, or else from the first default file that exists.
/// If a file is missing, there are no skills. The result has the stack even without profiles, since
/// specialization uses it too.
pub fn resolve_stack(
    files: &Files,
    source: StackSource<'_>,
    settings: Option<&Path>,
    ask: Ask<'_>,
    notify: Notify<'_>,
) -> Result<LanguageSkills> {
    let mut result = LanguageSkills::default();

    let mut profiles = Vec::new();
    let mut document = None;
    if let Some(settings) = read_settings(files, settings, notify)? {
        result.add_source("settings", &settings);
        let settings = yaml::parse(&settings)?;
        profiles = read_profiles(&settings)?;
        document = Some(settings);
    }

    match source {
        StackSource::Entries(entries) => result.stack = distinct(entries.to_vec()),
        StackSource::File(path) => {
            if let Some(context) = read_if_present(files, path, notify)? {
                result.add_source("context", &context);
                result.stack = read_stack(&context, notify);
            }
        }
    }

    if let Some(settings) = document
        && !profiles.is_empty()
    {
        let skills = result.match_stack(&profiles, ask, notify);
        result.skills = apply_overrides(skills, &settings)?;
        result.prompt = prompt_fragment(&result.skills);
    }
    Ok(result)
}

/// Returns whether the file of profiles exists, and fails if it is broken.
pub fn has_valid_settings(files: &Files, settings: Option<&Path>) -> Result<bool> {
    let Some(settings) = read_settings(files, settings, &|_| {})? else {
        return Ok(false);
    };
    let settings = yaml::parse(&settings)?;

    let mut skills = IndexSet::new();
    for profile in read_profiles(&settings)? {
        skills.extend(profile.skills);
    }
    apply_overrides(skills, &settings)?;
    Ok(true)
}

/// Returns the entries of a stack that is a list, or a text with commas or lines between them.
pub fn stack_entries(stack: &Value) -> Vec<String> {
    let texts: Vec<&str> = match stack {
        Value::String(text) => text.split([',', '\n']).collect(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    };
    let mut entries: Vec<_> = texts.iter().map(|text| one_line(text.trim())).collect();
    entries.retain(|entry| !entry.is_empty());
    entries
}

fn read_settings(
    files: &Files,
    settings: Option<&Path>,
    notify: Notify<'_>,
) -> Result<Option<Arc<Source>>> {
    match settings.or_else(|| first_existing_file(files, &DEFAULT_SETTINGS_FILES)) {
        Some(path) => read_if_present(files, path, notify),
        None => Ok(None),
    }
}

impl LanguageSkills {
    fn add_source(&mut self, name: &str, source: &Source) {
        let source = ContextSource::of(name, source.path(), source.text());
        self.sources.push(source);
    }

    /// Returns the skills for the stack. A person is asked about each entry that no profile
    /// detects, and the answer is recorded.
    fn match_stack(
        &mut self,
        profiles: &[Profile],
        ask: Ask<'_>,
        notify: Notify<'_>,
    ) -> IndexSet<String> {
        let mut skills = IndexSet::new();

        for entry in &self.stack {
            let mut is_detected = false;
            for profile in profiles {
                if profile.detects(entry) {
                    is_detected = true;
                    skills.extend(profile.all_skills(profiles, notify));
                }
            }
            if is_detected {
                continue;
            }

            match ask(entry).as_deref().map(str::trim) {
                None => self.unmatched.push(entry.clone()),
                Some("") => {
                    self.answered.insert(entry.clone(), None);
                }
                Some(skill) => {
                    skills.insert(skill.to_owned());
                    self.answered.insert(entry.clone(), Some(skill.to_owned()));
                }
            }
        }
        skills
    }
}

/// One entry of the settings' `profiles`.
struct Profile {
    name: String,
    /// The entries of a stack that the profile applies to, in lower case.
    detect: Vec<String>,
    skills: Vec<String>,
    extends: Option<String>,
}

impl Profile {
    fn read(node: &Node) -> Read<Self> {
        node.map()?;

        let name = read_text(node, "name")?;
        let detect = read_words(node, "detect")?;
        Ok(Self {
            name: name.unwrap_or_default(),
            detect: detect.iter().map(|word| word.to_lowercase()).collect(),
            skills: read_words(node, "skills")?,
            extends: read_text(node, "extends")?,
        })
    }

    /// An entry may end in a version, as in `python 3.12` or `react@19`, for specialization.
    fn detects(&self, entry: &str) -> bool {
        let entry = entry.to_lowercase();
        if self.detect.contains(&entry) {
            return true;
        }
        let Some((name, version)) = entry.rsplit_once([' ', '@']) else {
            return false;
        };
        version.starts_with(|first: char| first.is_ascii_digit())
            && self.detect.iter().any(|word| word == name)
    }

    /// Returns the profile's skills, after those of the profiles that it extends.
    fn all_skills(&self, profiles: &[Self], notify: Notify<'_>) -> Vec<String> {
        let mut chain = vec![self];
        let mut current = self;

        while let Some(base_name) = &current.extends {
            let base = profiles
                .iter()
                .find(|profile| profile.name.eq_ignore_ascii_case(base_name));
            let Some(base) = base else {
                notify(self.unknown_base_warning(base_name, profiles));
                break;
            };

            let is_cycle = chain.iter().any(|profile| std::ptr::eq(*profile, base));
            if is_cycle {
                break;
            }
            chain.push(base);
            current = base;
        }

        chain
            .iter()
            .rev()
            .flat_map(|profile| profile.skills.clone())
            .collect()
    }

    fn unknown_base_warning(&self, base_name: &str, profiles: &[Self]) -> Notice {
        let names = profiles.iter().map(|profile| &profile.name);
        let advice = suggest::advice(base_name, names).unwrap_or_default();
        Notice::Warning(format!(
            "the profile `{}` extends `{base_name}`, which is not a profile; {advice}",
            self.name
        ))
    }
}

/// Reads a file. A missing one is noted, and is no error.
fn read_if_present(files: &Files, path: &Path, notify: Notify<'_>) -> Result<Option<Arc<Source>>> {
    let name = Files::show(path);
    match files.read(path) {
        Ok(source) => Ok(Some(source)),
        Err(FileError::Missing) => {
            let note = format!("there is no `{name}`, so no language skills are loaded");
            notify(Notice::Note(note));
            Ok(None)
        }
        Err(error) => Err(Error::Refused(format!("cannot read `{name}`: {error}"))),
    }
}

fn read_profiles(settings: &Node) -> Read<Vec<Profile>> {
    match non_null(settings, "profiles") {
        Some(profiles) => profiles.list()?.iter().map(Profile::read).collect(),
        None => Ok(Vec::new()),
    }
}

/// Reads the `tech_stack`.
fn read_stack(context: &Source, notify: Notify<'_>) -> Vec<String> {
    let document = Document::parse(context);
    if document.is_unclosed() {
        notify(Notice::Warning(format!(
            "`{}` has no `---` line to close its frontmatter",
            context.path()
        )));
    }

    distinct(document.list("tech_stack"))
}

/// Of entries that differ only in letter case, keeps the first.
fn distinct(mut stack: Vec<String>) -> Vec<String> {
    let mut seen = IndexSet::new();
    stack.retain(|entry| seen.insert(entry.to_lowercase()));
    stack
}

/// Replaces or drops skills as the settings' `skillOverrides` says.
fn apply_overrides(skills: IndexSet<String>, settings: &Node) -> Read<Vec<String>> {
    let overrides = non_null(settings, "skillOverrides");

    let mut result = IndexSet::new();
    for mut skill in skills {
        if let Some(overrides) = overrides
            && let Some(replacement) = read_text(overrides, &skill)?
        {
            skill = replacement;
        }
        if skill != REMOVE_MARKER && !skill.is_empty() {
            result.insert(skill);
        }
    }
    Ok(result.into_iter().collect())
}

fn prompt_fragment(skills: &[String]) -> String {
    if skills.is_empty() {
        return String::new();
    }

    let mut load = "Load these language-specific skills before proceeding:".to_owned();
    for skill in skills {
        load += &format!("\n- Skill(skill={})", serde_json::json!(skill));
    }
    let names = one_line(&skills.join(", "));
    let confirm = format!("Confirm: \"Language skills loaded: {names}\"");

    ["---", "# Language Skills", &load, &confirm, "---"].join("\n\n")
}

fn non_null<'a>(map: &'a Node, key: &str) -> Option<&'a Node> {
    map.get(key).filter(|value| !value.is_null())
}

fn read_text(map: &Node, key: &str) -> Read<Option<String>> {
    non_null(map, key).map(Node::string).transpose()
}

fn read_words(map: &Node, key: &str) -> Read<Vec<String>> {
    match non_null(map, key) {
        Some(list) => list.each(|word| Ok(word.text()?.trim().to_owned())),
        None => Ok(Vec::new()),
    }
}
