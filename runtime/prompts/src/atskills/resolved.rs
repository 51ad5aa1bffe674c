//! What an address stands for: one skill, or a menu of them.

use std::path::{Path, PathBuf};

use stipule_contracts::Files;
use stipule_contracts::skill::ContextSource;

use super::cache::check_count;
use super::{Address, AtSkills};
use crate::skills::{SkillFile, bundled_files};
use crate::{Error, Result};

#[derive(Debug)]
pub struct Resolved {
    pub address: Address,
    /// Relative to the project, unless it is in the cache.
    pub folder: PathBuf,
    pub commit: Option<String>,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Skill {
        skill: Box<SkillFile>,
        files: Vec<String>,
    },
    Menu(Vec<(Address, SkillFile)>),
}

impl Resolved {
    pub(super) fn read(
        at: &AtSkills<'_>,
        address: &Address,
        folder: &Path,
        commit: Option<String>,
    ) -> Result<Self> {
        let found = at.skills_in(folder);
        let within = |file: &PathBuf| {
            Files::show(
                file.parent()
                    .and_then(|own| own.strip_prefix(folder).ok())
                    .unwrap_or(file),
            )
        };
        let paths: Vec<_> = found.iter().map(within).collect();
        check_count(address, &paths)?;
        let read =
            |file: &PathBuf| SkillFile::read(at.files, file).map_err(|mistake| mistake.message);
        let content = match (&found[..], &paths[..]) {
            ([], _) => return Err(at.absence(address)),
            ([file], [path]) if path.is_empty() => Content::Skill {
                skill: Box::new(read(file).map_err(Error::Failed)?),
                files: bundled_files(&at.files.root().join(folder)),
            },
            _ => {
                let entry = |(file, path): (&PathBuf, &String)| {
                    Some((
                        address.below(path),
                        read(file).map_err(|why| at.warn(why)).ok()?,
                    ))
                };
                Content::Menu(found.iter().zip(&paths).filter_map(entry).collect())
            }
        };
        Ok(Self {
            address: address.clone(),
            folder: folder.to_owned(),
            commit,
            content,
        })
    }

    /// A menu in which saved copies stand for their originals.
    pub(super) fn overlaid(mut self, saved: Self) -> Self {
        if let Content::Menu(entries) = &mut self.content {
            for (address, skill) in saved.into_skills() {
                match entries
                    .iter_mut()
                    .find(|(listed, _)| address.is_within(listed))
                {
                    Some((listed, original)) if *listed == address => *original = skill,
                    Some(_) => {}
                    None => entries.push((address, skill)),
                }
            }
        }
        self
    }

    /// What a model, or a person, is given.
    pub fn text(&self) -> String {
        match &self.content {
            Content::Skill { skill, files } => {
                let heading = if files.is_empty() {
                    ""
                } else {
                    "\n\nOther files of this skill:"
                };
                let files: String = files
                    .iter()
                    .map(|file| format!("\n- {}", crate::one_line(file)))
                    .collect();
                format!("{}{heading}{files}", skill.source.text().trim_end())
            }
            Content::Menu(entries) => entries
                .iter()
                .map(|(address, skill)| format!("- {address}{}", skill.described(": ")))
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }

    pub fn record(&self) -> ContextSource {
        let source = ContextSource::of(
            &self.address.to_string(),
            &Files::show(&self.folder),
            &self.text(),
        );
        ContextSource {
            commit: self.commit.clone(),
            ..source
        }
    }

    pub(super) fn into_skills(self) -> Vec<(Address, SkillFile)> {
        match self.content {
            Content::Skill { skill, .. } => vec![(self.address, *skill)],
            Content::Menu(entries) => entries,
        }
    }
}
