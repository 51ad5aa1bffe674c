//! Reads `.autotrigger`, which lists the resident skills: those whose names and descriptions are in
//! every prompt.
//!
//! A plain line is a pattern over the project's own skills. A line that starts with `@` follows an
//! address, which may be remote.

mod edit;
mod rules;

use std::path::Path;

use stipule_contracts::skill::ContextSource;
use stipule_source::{FileError, Files};

use self::rules::{Line, Rules};
use super::address::Address;
use super::client::AtSkills;
use super::resolved::{Content, Resolved};
use crate::skills::SkillFile;
use crate::text::{estimate_tokens, one_line};
use crate::{Error, Result};

const FILE: &str = ".atskills/.autotrigger";

/// Whether reading `.autotrigger` may use the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// The skills of remote lines are fetched.
    Remote,
    /// Remote lines load what is on this machine already, and nothing if it is not.
    Cached,
    /// Remote lines are only parsed, and load nothing.
    Nothing,
}

/// The lines of `.autotrigger`, and the skills that they make resident.
#[derive(Debug, Default)]
pub struct Triggers {
    /// The lines that are neither blank nor comments.
    pub lines: Vec<Trigger>,
    /// Each resident skill once: the project's own in path order, and then the followed ones.
    pub residents: Vec<Resident>,
    /// The file itself, and what each followed address gave.
    pub sources: Vec<ContextSource>,
}

/// One line of `.autotrigger`, with its effect.
#[derive(Debug, serde::Serialize)]
pub struct Trigger {
    /// The line's number, from 1.
    pub number: usize,
    /// The trimmed text.
    pub line: String,
    /// The addresses of the skills that the line makes resident.
    pub loads: Vec<String>,
    /// The estimated number of tokens that those skills add to a prompt.
    pub tokens: usize,
    /// Whatever went wrong with the line or its skills.
    pub error: Option<String>,
}

/// A skill that every prompt mentions.
#[derive(Clone, Debug)]
pub struct Resident {
    /// The skill's address.
    pub address: Address,
    /// The skill's SKILL.md.
    pub skill: SkillFile,
}

impl Resident {
    /// Returns the skill's line in a prompt, after a line break.
    fn prompt_line(&self) -> String {
        let skill = &self.skill;
        let name = skill.declared_name.as_ref().unwrap_or(&skill.name);
        let path = one_line(&Files::show(&skill.path));
        format!("\n- {name}{} ({path})", skill.description_after(": "))
    }
}

impl Triggers {
    /// Returns the text that goes into every prompt. It is empty if no skill is resident.
    pub fn block(&self) -> String {
        Self::block_of(&self.residents)
    }

    /// Returns the text that lists some of the resident skills.
    pub fn block_of(residents: &[Resident]) -> String {
        let mut lines = String::new();
        for resident in residents {
            if !resident.skill.disables_model_invocation {
                lines += &resident.prompt_line();
            }
        }
        if lines.is_empty() {
            return lines;
        }
        format!("Auto-triggered Skills ({FILE}):{lines}")
    }

    /// Makes a skill resident on behalf of the line at `index`, unless it is resident already.
    fn add_resident(&mut self, index: usize, resident: Resident) {
        let is_resident = self
            .residents
            .iter()
            .any(|other| other.skill.path == resident.skill.path);
        if is_resident {
            return;
        }

        let trigger = &mut self.lines[index];
        if let Err(reason) = check_can_be_resident(&resident.skill) {
            trigger.add_error(&reason);
            return;
        }
        trigger.loads.push(resident.address.to_string());
        trigger.tokens += estimate_tokens(&resident.prompt_line());
        self.residents.push(resident);
    }
}

impl Trigger {
    fn new(line: &Line<'_>) -> Self {
        Self {
            number: line.number,
            line: line.text.to_owned(),
            loads: Vec::new(),
            tokens: 0,
            error: line.error.clone(),
        }
    }

    /// Returns the address of a well-formed `@` line.
    pub fn followed(&self) -> Option<Address> {
        parse_followed(self.line.strip_prefix('@')?).ok()
    }

    fn add_error(&mut self, reason: &str) {
        self.error = match &self.error {
            Some(earlier) => Some(format!("{earlier}; {reason}")),
            None => Some(reason.to_owned()),
        };
    }
}

impl AtSkills<'_> {
    /// Reads `.autotrigger`, and loads the resident skills. A line that fails is reported, and
    /// does not stop the others.
    pub fn load_triggers(&self, fetch: Fetch) -> Triggers {
        let text = match self.files.read_lossy(Path::new(FILE)) {
            Ok(text) => text.replace("\r\n", "\n"),
            Err(FileError::Missing) => return Triggers::default(),
            Err(error) => {
                self.warn(format!("`{FILE}` is ignored: {error}"));
                return Triggers::default();
            }
        };

        let rules = Rules::parse(&text);
        let mut triggers = Triggers {
            lines: rules.lines.iter().map(Trigger::new).collect(),
            residents: Vec::new(),
            sources: vec![ContextSource::of("resident skills", FILE, &text)],
        };
        self.load_local_skills(&rules, &mut triggers);
        self.load_followed_skills(fetch, &mut triggers);

        for trigger in &triggers.lines {
            if let Some(error) = &trigger.error {
                let Trigger { number, line, .. } = trigger;
                self.warn(format!("{FILE}:{number}: `{line}`: {error}"));
            }
        }
        triggers
    }

    fn load_local_skills(&self, rules: &Rules<'_>, triggers: &mut Triggers) {
        for (address, file) in self.local_skills() {
            let Some(rule) = rules.including_rule(&address.disk_path()) else {
                continue;
            };
            // Of two equal lines, the later one decides.
            let Some(index) = rules.lines.iter().rposition(|line| line.text == rule) else {
                continue;
            };

            match SkillFile::read(self.files, &file) {
                Ok(skill) => triggers.add_resident(index, Resident { address, skill }),
                Err(error) => triggers.lines[index].add_error(&error.message),
            }
        }
    }

    fn load_followed_skills(&self, fetch: Fetch, triggers: &mut Triggers) {
        for index in 0..triggers.lines.len() {
            let trigger = &mut triggers.lines[index];
            if trigger.error.is_some() {
                continue;
            }
            let Some(text) = trigger.line.strip_prefix('@') else {
                continue;
            };

            match self.resolve_followed(text, fetch) {
                Ok(Some(resolved)) => {
                    triggers.sources.push(resolved.context_source());
                    for (address, skill) in resolved.into_skills() {
                        triggers.add_resident(index, Resident { address, skill });
                    }
                }
                Ok(None) => {}
                Err(error) => trigger.add_error(&error.to_string()),
            }
        }
    }

    /// Resolves the text after a line's `@`. Returns `None` if that needs a fetch that is not
    /// allowed.
    fn resolve_followed(&self, text: &str, fetch: Fetch) -> Result<Option<Resolved>> {
        let address = parse_followed(text)?;
        if address.is_on_github() && fetch == Fetch::Nothing {
            return Ok(None);
        }

        let resolved = if fetch == Fetch::Cached && address.is_on_github() {
            let Ok(cached) = self.resolve_offline(&address) else {
                return Ok(None);
            };
            cached
        } else {
            self.resolve(&address)?
        };
        if matches!(resolved.content, Content::Menu(_)) && !text.ends_with('/') {
            let message = "it is a collection, so its line has to end in `/`";
            return Err(Error::Refused(message.to_owned()));
        }
        Ok(Some(resolved))
    }
}

/// Parses the text after a line's `@`.
fn parse_followed(text: &str) -> Result<Address> {
    let address = text.trim_start_matches("skills:");
    address.strip_suffix('/').unwrap_or(address).parse()
}

/// Rejects a skill without a name or a description. A model could not tell when to load it.
fn check_can_be_resident(skill: &SkillFile) -> Result<(), String> {
    let path = skill.source.path();
    if skill.declared_name.is_none() {
        return Err(format!("`{path}` has no `name`"));
    }
    if skill.description.is_none() {
        return Err(format!("`{path}` has no `description`"));
    }
    Ok(())
}
