//! Adding and removing lines of `.autotrigger`. All others stay as they are, with their line ends.

use std::fs::File;
use std::path::Path;

use stipule_contracts::{Files, read_text};

use super::{FILE, Rules, folders, followed, usable};
use crate::atskills::swap::write_whole;
use crate::atskills::{Address, AtSkills, Content, FOLDER, cannot_write};
use crate::{Error, Result};

impl AtSkills<'_> {
    /// Gives the line that the file now has.
    pub fn install(&self, address: &Address) -> Result<String> {
        let resolved = self.resolve(address)?;
        let slash = match &resolved.content {
            Content::Skill { skill, .. } => usable(skill)
                .map(|()| "")
                .map_err(|why| Error::Failed(format!("it cannot be installed: {why}")))?,
            Content::Menu(_) => "/",
        };
        let local = resolved.folder.strip_prefix(FOLDER).ok().map(Files::show);
        let line = local.as_ref().map_or_else(
            || format!("@{address}{slash}"),
            |path| self.rule_for(path, slash),
        );
        self.edit(|text| {
            let is_there = text
                .lines()
                .any(|known| known.trim().eq_ignore_ascii_case(&line));
            if !is_there
                || local
                    .as_ref()
                    .is_some_and(|path| Rules::read(text).0.loading(path).is_none())
            {
                append(text, &line);
            }
        })?;
        Ok(line)
    }

    /// A bare name holds at every depth, so it is anchored if it would take in a namesake.
    fn rule_for(&self, path: &str, slash: &str) -> String {
        let (rule, own) = (
            format!("{}{slash}", literal(path)),
            Address::of_folder(path),
        );
        let rules = Rules::read(&rule).0;
        let strays = |(other, _): &(Address, _)| {
            !other.is_within(&own) && rules.loading(&other.disk_path()).is_some()
        };
        if self.local_skills().iter().any(strays) {
            format!("/{rule}")
        } else {
            rule
        }
    }

    /// Says whether there was a line to remove. Another line may still take the skill in, which is
    /// said too.
    pub fn uninstall(&self, address: &Address) -> Result<bool> {
        self.edit(|text| {
            let had_line = remove(text, address);
            if let Some(line) =
                Rules::read(text).0.loading(&address.disk_path()).filter(|_| self.saved_folder(address).is_some())
            {
                self.warn(format!(
                    "the line `{line}` still takes `{address}` in; `stipule atskills manage` can leave it out"
                ));
            }
            had_line
        })
    }

    /// Makes one of the project's skills no longer resident, whichever lines take it in, and
    /// changes no other's standing.
    pub fn leave_out(&self, address: &Address) -> Result<()> {
        let (path, skills) = (address.disk_path(), self.local_skills());
        let others = |text: &str| {
            let (rules, others) = (
                Rules::read(text).0,
                skills.iter().filter(|(other, _)| !other.is_within(address)),
            );
            others
                .map(|(other, _)| rules.loading(&other.disk_path()).is_some())
                .collect::<Vec<_>>()
        };
        self.edit(|text| {
            // Its own line may take in its namesakes in other folders too.
            let mut without = text.clone();
            if remove(&mut without, address) && others(&without) == others(text) {
                *text = without;
            }
            for folder in folders(&path) {
                if Rules::read(text).0.taking(folder).is_some() {
                    // Without a `/` in it, a rule would hold at every depth.
                    append(
                        text,
                        &format!(
                            "!{}{}",
                            if folder.contains('/') { "" } else { "/" },
                            literal(folder)
                        ),
                    );
                    (folder != path).then(|| append(text, &format!("{}/*", literal(folder))));
                }
            }
        })
    }

    fn edit<T>(&self, change: impl FnOnce(&mut String) -> T) -> Result<T> {
        let (path, unreadable) = (Path::new(FILE), |error| {
            Error::Failed(format!("cannot read `{FILE}`: {error}"))
        });
        let _turn = self.take_turn();
        let before = match self.files.read(path) {
            Err(stipule_contracts::FileError::Missing) => String::new(),
            checked => checked
                .and_then(|_| read_text(File::open(self.files.root().join(path))?, u32::MAX.into()))
                .map_err(unreadable)?,
        };
        let mut text = before.clone();
        let result = change(&mut text);
        if text != before {
            let place = self.writable(path)?;
            write_whole(&place.canonicalize().unwrap_or(place), &text)
                .map_err(cannot_write(path))?;
        }
        Ok(result)
    }
}

fn append(text: &mut String, line: &str) {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text.extend([
        if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            end
        },
        line,
        end,
    ]);
}

fn remove(text: &mut String, address: &Address) -> bool {
    let (path, length) = (address.disk_path().to_lowercase(), text.len());
    let names_it = |line: &str| match line.strip_prefix('@') {
        Some(typed) => {
            followed(typed).is_ok_and(|followed| followed.disk_path().to_lowercase() == path)
        }
        None => line.trim_matches('/').to_lowercase() == literal(&path),
    };
    *text = text
        .split_inclusive('\n')
        .filter(|line| !names_it(line.trim()))
        .collect();
    text.len() < length
}

/// A rule that matches just this path.
fn literal(path: &str) -> String {
    let escaped = |(at, c): (usize, char)| {
        ("*?[]{}\\".contains(c) || (at == 0 && "#!@".contains(c)))
            .then_some('\\')
            .into_iter()
            .chain([c])
    };
    path.char_indices().flat_map(escaped).collect()
}
