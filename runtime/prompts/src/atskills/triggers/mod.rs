//! `.autotrigger`: the skills whose names and descriptions are in every prompt.

mod editing;

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use stipule_contracts::skill::ContextSource;
use stipule_contracts::{FileError, Files};

use super::{Address, AtSkills, Content};
use crate::skills::SkillFile;
use crate::{Result, one_line};

const FILE: &str = ".atskills/.autotrigger";

#[derive(Debug, Default)]
pub struct Triggers {
    pub lines: Vec<Trigger>,
    /// Each skill once: the project's by path, and then those that are followed.
    pub residents: Vec<Resident>,
    pub sources: Vec<ContextSource>,
}

#[derive(Debug, serde::Serialize)]
pub struct Trigger {
    pub number: usize,
    pub line: String,
    /// The addresses of the skills that it makes resident.
    pub loads: Vec<String>,
    pub tokens: usize,
    pub error: Option<String>,
}

#[derive(Debug)]
pub struct Resident {
    pub address: Address,
    pub skill: SkillFile,
}

impl Resident {
    fn line(&self) -> String {
        let name = self.skill.own_name.as_ref().unwrap_or(&self.skill.name);
        format!(
            "\n- {name}{} ({})",
            self.skill.described(": "),
            one_line(&Files::show(&self.skill.path))
        )
    }
}

impl Triggers {
    /// It is empty if no skill is resident.
    pub fn block(&self) -> String {
        let lines: String = self.residents.iter().map(Resident::line).collect();
        if lines.is_empty() {
            lines
        } else {
            format!("Auto-triggered Skills ({FILE}):{lines}")
        }
    }

    fn admit(&mut self, index: usize, resident: Resident) {
        if self
            .residents
            .iter()
            .any(|known| known.skill.path == resident.skill.path)
        {
            return;
        }
        let trigger = &mut self.lines[index];
        match usable(&resident.skill) {
            Ok(()) => {
                trigger.loads.push(resident.address.to_string());
                trigger.tokens += crate::tokens(&resident.line());
                self.residents.push(resident);
            }
            Err(why) => trigger.fail(&why),
        }
    }
}

impl Trigger {
    /// The address of an `@` line.
    pub fn followed(&self) -> Option<Address> {
        followed(self.line.strip_prefix('@')?).ok()
    }

    fn fail(&mut self, why: &str) {
        self.error = Some(
            self.error
                .take()
                .map_or_else(|| why.to_owned(), |earlier| format!("{earlier}; {why}")),
        );
    }
}

impl AtSkills<'_> {
    /// A line that fails is reported, and stops no other. Without `fetches`, remote lines are only
    /// read for their form.
    pub fn triggers(&self, fetches: bool) -> Triggers {
        let text = match self.files.read_lossy(Path::new(FILE)) {
            Ok(text) => text.replace("\r\n", "\n"),
            Err(FileError::Missing) => return Triggers::default(),
            Err(error) => {
                return (
                    self.warn(format!("`{FILE}` is passed over: {error}")),
                    Triggers::default(),
                )
                    .1;
            }
        };
        let (rules, lines) = Rules::read(&text);
        let mut triggers = Triggers {
            lines,
            residents: Vec::new(),
            sources: vec![ContextSource::of("resident skills", FILE, &text)],
        };
        for (address, file) in self.local_skills() {
            let line = rules.loading(&address.disk_path());
            let Some(index) =
                line.and_then(|line| triggers.lines.iter().rposition(|it| it.line == line))
            else {
                continue;
            };
            match SkillFile::read(self.files, &file) {
                Ok(skill) => triggers.admit(index, Resident { address, skill }),
                Err(mistake) => triggers.lines[index].fail(&mistake.message),
            }
        }
        for index in 0..triggers.lines.len() {
            let Trigger {
                line, error: None, ..
            } = &triggers.lines[index]
            else {
                continue;
            };
            let Some(typed) = line.strip_prefix('@').map(str::to_owned) else {
                continue;
            };
            self.follow(&typed, fetches, index, &mut triggers)
                .unwrap_or_else(|error| triggers.lines[index].fail(&error.to_string()));
        }
        for Trigger {
            number,
            line,
            error,
            ..
        } in &triggers.lines
        {
            error
                .iter()
                .for_each(|why| self.warn(format!("{FILE}:{number}: `{line}`: {why}")));
        }
        triggers
    }

    fn follow(
        &self,
        typed: &str,
        fetches: bool,
        index: usize,
        triggers: &mut Triggers,
    ) -> Result<()> {
        let address = followed(typed)?;
        if address.is_fetched() && !fetches {
            return Ok(());
        }
        let resolved = self.resolve(&address)?;
        if matches!(resolved.content, Content::Menu(_)) && !typed.ends_with('/') {
            return Err(crate::Error::Refused(
                "it is a collection, so its line has to end in `/`".to_owned(),
            ));
        }
        triggers.sources.push(resolved.record());
        resolved
            .into_skills()
            .into_iter()
            .for_each(|(address, skill)| triggers.admit(index, Resident { address, skill }));
        Ok(())
    }
}

/// The address of a line, less its `@`.
fn followed(typed: &str) -> Result<Address> {
    typed
        .trim_start_matches("skills:")
        .strip_suffix('/')
        .unwrap_or(typed.trim_start_matches("skills:"))
        .parse()
}

/// A model could not tell when to load a skill without both.
fn usable(skill: &SkillFile) -> Result<(), String> {
    let lacking = [
        ("name", skill.own_name.is_none()),
        ("description", skill.description.is_none()),
    ]
    .into_iter()
    .find(|(_, lacks)| *lacks);
    lacking.map_or(Ok(()), |(key, _)| {
        Err(format!("`{}` has no `{key}`", skill.source.path()))
    })
}

/// The plain lines, as one gitignore file in which "ignored" means resident.
struct Rules(Gitignore);

impl Rules {
    fn read(text: &str) -> (Self, Vec<Trigger>) {
        let (mut rules, mut lines) = (GitignoreBuilder::new(""), Vec::new());
        _ = rules.case_insensitive(true);
        rules.allow_unclosed_class(false);
        for (line, number) in text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        {
            let error = match line {
                _ if line.contains(char::REPLACEMENT_CHARACTER) => {
                    Some("it is not UTF-8 text".to_owned())
                }
                _ if line.starts_with('@') => None,
                _ => rules
                    .add_line(None, line)
                    .err()
                    .map(|error| error.to_string()),
            };
            lines.push(Trigger {
                number,
                line: line.to_owned(),
                loads: Vec::new(),
                tokens: 0,
                error,
            });
        }
        (
            Self(rules.build().unwrap_or_else(|_| Gitignore::empty())),
            lines,
        )
    }

    /// The line that takes in a skill. As in git, once a folder is taken in, nothing under it can
    /// be left out.
    fn loading(&self, path: &str) -> Option<&str> {
        folders(path).find_map(|folder| self.taking(folder))
    }

    fn taking(&self, folder: &str) -> Option<&str> {
        self.0
            .matched(folder, true)
            .inner()
            .filter(|rule| !rule.is_whitelist())
            .map(|rule| rule.original())
    }
}

/// From the outermost to the path itself.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/')
        .map(|(at, _)| &path[..at])
        .chain([path])
}
