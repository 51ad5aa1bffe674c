//! Adds and removes lines of `.autotrigger`. All other lines stay as they are, with their line
//! ends.

use std::fs::File;
use std::path::Path;

use stipule_source::{FileError, Files, read_text};

use super::rules::{Rules, escape};
use super::{FILE, check_can_be_resident, parse_followed};
use crate::atskills::atomic::{self, write_error};
use crate::atskills::{Address, AtSkills, Content, FOLDER};
use crate::paths::prefixes;
use crate::{Error, Result};

impl AtSkills<'_> {
    /// Makes a skill or a collection resident. Returns the line that the file now has for it.
    pub fn install(&self, address: &Address) -> Result<String> {
        let resolved = self.resolve(address)?;
        let suffix = match &resolved.content {
            Content::Skill { skill, .. } => {
                check_can_be_resident(skill)
                    .map_err(|reason| Error::Failed(format!("it cannot be installed: {reason}")))?;
                ""
            }
            Content::Menu(_) => "/",
        };

        let local_path = resolved.folder.strip_prefix(FOLDER).ok().map(Files::show);
        let line = match &local_path {
            Some(path) => self.rule_for(path, suffix),
            None => format!("@{address}{suffix}"),
        };

        self.edit(|text| {
            // A later `!` line may have overruled a line that the file has already.
            let is_left_out = local_path
                .as_ref()
                .is_some_and(|path| !Rules::parse(text).includes(path));
            if is_left_out || !has_line(text, &line) {
                append_line(text, &line);
            }
        })?;
        Ok(line)
    }

    /// Removes an address's own lines, and returns whether there were any. It warns if another
    /// line still makes the skill resident.
    pub fn uninstall(&self, address: &Address) -> Result<bool> {
        self.edit(|text| {
            let had_line = remove_lines(text, address);

            if let Some(rule) = Rules::parse(text).including_rule(&address.disk_path())
                && self.local_folder(address).is_some()
            {
                self.warn(format!(
                    "the line `{rule}` still includes `{address}`; to exclude it, run `stipule \
                     atskills manage`"
                ));
            }
            had_line
        })
    }

    /// Makes one of the project's skills no longer resident, whichever lines include it. Every
    /// other skill stays as it was.
    pub fn leave_out(&self, address: &Address) -> Result<()> {
        let mut other_paths = Vec::new();
        for (other, _) in self.local_skills() {
            if !other.is_within(address) {
                other_paths.push(other.disk_path());
            }
        }

        self.edit(|text| {
            // The skill's own line may also include skills of the same name in other folders.
            let mut shortened = text.clone();
            if remove_lines(&mut shortened, address)
                && includes_the_same(text, &shortened, &other_paths)
            {
                *text = shortened;
            }
            append_exclusions(text, &address.disk_path());
        })
    }

    /// Returns the rule for a folder of the project. A bare name matches at every depth, so the
    /// rule is anchored if it would also include a skill elsewhere.
    fn rule_for(&self, path: &str, suffix: &str) -> String {
        let rule = format!("{}{suffix}", escape(path));
        let rules = Rules::parse(&rule);
        let address = Address::local(path);

        for (other, _) in self.local_skills() {
            if !other.is_within(&address) && rules.includes(&other.disk_path()) {
                return format!("/{rule}");
            }
        }
        rule
    }

    /// Changes the file's text under the project's lock, and writes it back if it differs.
    fn edit<T>(&self, change: impl FnOnce(&mut String) -> T) -> Result<T> {
        let path = Path::new(FILE);

        // Locking is best effort, since not every platform can lock a folder.
        let _lock = self.lock_project();
        let original = read_verbatim(self.files, path)
            .map_err(|error| Error::Failed(format!("cannot read `{FILE}`: {error}")))?;

        let mut text = original.clone();
        let result = change(&mut text);

        if text != original {
            let absolute = self.prepare_write(path)?;
            // If the file is a link, its target is replaced.
            let target = absolute.canonicalize().unwrap_or(absolute);
            atomic::write_file(&target, &text).map_err(write_error(path))?;
        }
        Ok(result)
    }
}

/// Reads a file with its own line ends. A missing file is empty.
fn read_verbatim(files: &Files, path: &Path) -> Result<String, FileError> {
    // `Files::read` checks that the file may be read, but it normalizes the text.
    match files.read(path) {
        Ok(_) => read_text(File::open(files.root().join(path))?, u32::MAX.into()),
        Err(FileError::Missing) => Ok(String::new()),
        Err(error) => Err(error),
    }
}

/// Returns whether two versions of the file include the same ones of these skills.
fn includes_the_same(old_text: &str, new_text: &str, paths: &[String]) -> bool {
    let old = Rules::parse(old_text);
    let new = Rules::parse(new_text);
    paths
        .iter()
        .all(|path| old.includes(path) == new.includes(path))
}

/// Appends the rules that leave out the skill at `path`. A folder above it that is included as a
/// whole is excluded, and its children are then included one by one.
fn append_exclusions(text: &mut String, path: &str) {
    for folder in prefixes(path) {
        if Rules::parse(text).direct_rule(folder).is_none() {
            continue;
        }

        let pattern = escape(folder);
        // Without a `/` in it, a rule would match at every depth.
        let anchor = if folder.contains('/') { "" } else { "/" };
        append_line(text, &format!("!{anchor}{pattern}"));
        if folder != path {
            append_line(text, &format!("{pattern}/*"));
        }
    }
}

fn has_line(text: &str, wanted: &str) -> bool {
    text.lines()
        .any(|line| line.trim().eq_ignore_ascii_case(wanted))
}

fn append_line(text: &mut String, line: &str) {
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    if !text.is_empty() && !text.ends_with('\n') {
        text.push_str(line_end);
    }
    text.push_str(line);
    text.push_str(line_end);
}

/// Removes the lines that name exactly this address, and returns whether there were any.
fn remove_lines(text: &mut String, address: &Address) -> bool {
    let path = address.disk_path().to_lowercase();
    let old_length = text.len();

    *text = text
        .split_inclusive('\n')
        .filter(|line| !names_path(line.trim(), &path))
        .collect();
    text.len() < old_length
}

/// Returns whether a line names exactly `path`, which is in lower case.
fn names_path(line: &str, path: &str) -> bool {
    match line.strip_prefix('@') {
        Some(text) => {
            parse_followed(text).is_ok_and(|address| address.disk_path().to_lowercase() == path)
        }
        None => line.trim_matches('/').to_lowercase() == escape(path),
    }
}
