//! Describes what an address stands for: one skill, or a menu of skills.

use std::path::PathBuf;

use stipule_contracts::skill::ContextSource;
use stipule_source::Files;

use super::address::Address;
use crate::skills::SkillFile;
use crate::text::one_line;

/// An address with what was found there.
#[derive(Debug)]
pub struct Resolved {
    /// The address that was resolved.
    pub address: Address,
    /// The folder that was read. It is relative to the project, unless it is in the cache.
    pub folder: PathBuf,
    /// The commit that a saved or cached copy was made from.
    pub commit: Option<String>,
    /// The skill or the skills in the folder.
    pub content: Content,
}

/// The contents of the folder at an address.
#[derive(Debug)]
pub enum Content {
    /// The folder is one skill.
    Skill {
        /// The skill's SKILL.md.
        skill: Box<SkillFile>,
        /// The paths of the skill's other files.
        files: Vec<String>,
    },
    /// The folder is a collection of these skills.
    Menu(Vec<(Address, SkillFile)>),
}

impl Resolved {
    /// Returns the text that a model or a person is given: a whole skill, or a line for each skill
    /// of a menu.
    pub fn text(&self) -> String {
        match &self.content {
            Content::Skill { skill, files } => skill_text(skill, files),
            Content::Menu(entries) => menu_text(entries),
        }
    }

    /// Returns the entry that records this text among the sources of a decision.
    pub fn context_source(&self) -> ContextSource {
        let name = self.address.to_string();
        let mut source = ContextSource::of(&name, &Files::show(&self.folder), &self.text());
        source.commit = self.commit.clone();
        source
    }

    /// Puts saved copies in place of their originals in a menu, and adds those that it lacks.
    pub(super) fn overlay(mut self, saved: Self) -> Self {
        let Content::Menu(entries) = &mut self.content else {
            return self;
        };

        for (address, skill) in saved.into_skills() {
            let enclosing = entries
                .iter_mut()
                .find(|(listed, _)| address.is_within(listed));
            match enclosing {
                Some((listed, original)) if *listed == address => *original = skill,
                // A skill inside another is not listed on its own.
                Some(_) => {}
                None => entries.push((address, skill)),
            }
        }
        self
    }

    /// Returns each skill with its address.
    pub(super) fn into_skills(self) -> Vec<(Address, SkillFile)> {
        match self.content {
            Content::Skill { skill, .. } => vec![(self.address, *skill)],
            Content::Menu(entries) => entries,
        }
    }
}

fn skill_text(skill: &SkillFile, other_files: &[String]) -> String {
    let mut text = skill.source.text().trim_end().to_owned();
    if !other_files.is_empty() {
        text += "\n\nOther files of this skill:";
    }
    for file in other_files {
        text += &format!("\n- {}", one_line(file));
    }
    text
}

fn menu_text(entries: &[(Address, SkillFile)]) -> String {
    let lines: Vec<_> = entries
        .iter()
        .map(|(address, skill)| format!("- {address}{}", skill.description_after(": ")))
        .collect();
    lines.join("\n")
}
