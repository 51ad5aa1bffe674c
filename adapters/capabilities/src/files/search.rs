//! Finds the lines that match a query, in the files that a call may read.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use globset::{GlobBuilder, GlobSet};
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_plan::policy::PathPolicy;

use super::resolve::real_path;
use super::{FilesCapability, ROOT};
use crate::outcome::MAX_RESULT_BYTES;

const MAX_MATCHES: usize = 200;
const MAX_ENTRIES: usize = 100_000;
const MAX_TOTAL_BYTES: usize = 1 << 30;
const MAX_PATTERN_CHARS: usize = 1000;
const MAX_LINE_BYTES: usize = 400;
/// A file is binary if this much of its start has a zero byte, as Git decides it.
const SNIFFED_BYTES: u64 = 8000;

pub(super) fn input_schema() -> Value {
    json!({
        "type": "object",
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "The text to find in a line."},
            "glob": {
                "type": "string",
                "description": "The files to search, such as `*.md` or `src/**/*.py`.",
            },
            "path": {"type": "string", "description": "The folder to search, if not all."},
            "regex": {"type": "boolean", "description": "Whether `query` is a regular expression."},
            "case_sensitive": {"type": "boolean"},
        },
    })
}

pub(super) fn output_schema() -> Value {
    let one_match = super::requiring_all(json!({
        "path": {"type": "string"},
        "line": {"type": "integer"},
        "text": {"type": "string"},
    }));
    json!({
        "type": "object",
        "required": ["matches", "truncated"],
        "properties": {
            "matches": {"type": "array", "items": one_match},
            "truncated": {"type": "boolean"},
            "note": {"type": "string"},
        },
    })
}

/// A search in progress.
struct Search<'a> {
    capability: &'a FilesCapability,
    policy: &'a PathPolicy,
    root: Dir,
    real_root: PathBuf,
    query: Regex,
    glob: Option<GlobSet>,
    matches: Vec<Value>,
    entries_seen: usize,
    bytes_read: usize,
    /// The limit that has ended the search.
    limit_reached: Option<String>,
    /// The first path that could not be searched, and why.
    first_failure: Option<String>,
}

impl FilesCapability {
    /// Searches under a canonical path.
    pub(super) fn search(
        &self,
        start: &str,
        args: &Value,
        policy: &PathPolicy,
    ) -> Result<Value, CallError> {
        let failed = |error: io::Error| NotApplied(format!("`{start}`: {error}"));
        let mut search = Search {
            capability: self,
            policy,
            root: self.open_root()?,
            real_root: real_path(&self.binding.root).map_err(failed)?,
            query: read_query(args).map_err(NotApplied)?,
            glob: read_glob(args).map_err(NotApplied)?,
            matches: Vec::new(),
            entries_seen: 0,
            bytes_read: 0,
            limit_reached: None,
            first_failure: None,
        };

        let metadata = search.root.metadata(start).map_err(failed)?;
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(NotApplied(format!("`{start}` is not a file or a folder")));
        }
        search.walk(start);
        Ok(search.into_result())
    }
}

impl Search<'_> {
    fn walk(&mut self, start: &str) {
        let mut pending = vec![start.to_owned()];
        while self.limit_reached.is_none()
            && let Some(path) = pending.pop()
        {
            let result = if path == ROOT || path.ends_with('/') {
                self.entries(&path)
                    .map(|entries| pending.extend(entries.into_iter().rev()))
            } else {
                self.search_file(&path)
            };

            if let Err(error) = result
                && self.first_failure.is_none()
            {
                self.first_failure = Some(format!("`{path}` was not searched: {error}"));
            }
        }
    }

    /// Returns the canonical paths of what is to be searched in a folder, in order.
    fn entries(&mut self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = if folder == ROOT { "" } else { folder };
        let mut paths = Vec::new();

        for entry in self.root.read_dir(folder)? {
            self.entries_seen += 1;
            if self.entries_seen > MAX_ENTRIES {
                self.limit_reached = Some(format!("{MAX_ENTRIES} files and folders"));
                break;
            }

            let entry = entry?;
            let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            let guard = &self.capability.guard;
            if guard.check_access(&self.real_root.join(&path)).is_err() {
                continue;
            }

            // A link is skipped. If it stays inside the root, its target has a path of its own.
            let kind = entry.file_type()?;
            if kind.is_dir() && !self.policy.denies(&format!("{path}/")) {
                paths.push(format!("{path}/"));
            } else if kind.is_file() {
                paths.push(path);
            }
        }

        paths.sort();
        Ok(paths)
    }

    fn search_file(&mut self, path: &str) -> io::Result<()> {
        let is_wanted = self.glob.as_ref().is_none_or(|glob| glob.is_match(path));
        if !is_wanted || !self.policy.allows(path) {
            return Ok(());
        }
        if self.bytes_read > MAX_TOTAL_BYTES {
            self.limit_reached = Some(format!("{} GiB", MAX_TOTAL_BYTES >> 30));
            return Ok(());
        }

        let bytes = self.read_unless_binary(Path::new(path))?;
        let text = String::from_utf8_lossy(&bytes);
        if !self.query.is_match(&text) {
            return Ok(());
        }

        // Otherwise a caller could guess a secret letter by letter, or see half of it in a cut.
        let text = self.capability.environment.redactor().redact(&text);
        for (index, line) in text.lines().enumerate() {
            let Some(found) = self.query.find(line) else {
                continue;
            };
            if self.matches.len() == MAX_MATCHES {
                self.limit_reached = Some(format!("{MAX_MATCHES} matches"));
                break;
            }
            let text = excerpt(line, found.start());
            self.matches
                .push(json!({"path": path, "line": index + 1, "text": text}));
        }
        Ok(())
    }

    /// Returns a file's bytes, or none of them if it is binary.
    fn read_unless_binary(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let mut file = self.root.open(path)?;
        let mut bytes = Vec::new();

        self.bytes_read += file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut bytes)?;
        if bytes.contains(&0) {
            return Ok(Vec::new());
        }
        if file.metadata()?.len() > MAX_RESULT_BYTES as u64 {
            let mebibytes = MAX_RESULT_BYTES >> 20;
            return Err(io::Error::other(format!(
                "it is larger than {mebibytes} MiB"
            )));
        }

        self.bytes_read += file.take(MAX_RESULT_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn into_result(self) -> Value {
        let note = match self.limit_reached {
            Some(limit) => Some(format!(
                "the search stopped at its limit of {limit}; narrow `query`, `glob` or `path`"
            )),
            None => self.first_failure,
        };

        let mut result = json!({"matches": self.matches, "truncated": note.is_some()});
        if let Some(note) = note {
            result["note"] = note.into();
        }
        result
    }
}

fn read_query(args: &Value) -> Result<Regex, String> {
    let Some(query) = pattern_argument(args, "query")? else {
        return Err("a search needs a `query` that is not empty".to_owned());
    };
    let pattern = if args["regex"] == true {
        query.to_owned()
    } else {
        regex::escape(query)
    };

    RegexBuilder::new(&pattern)
        .case_insensitive(args["case_sensitive"] != true)
        .multi_line(true)
        .crlf(true)
        .build()
        .map_err(|error| format!("`query` is not a valid regular expression: {error}"))
}

fn read_glob(args: &Value) -> Result<Option<GlobSet>, String> {
    let Some(written) = pattern_argument(args, "glob")? else {
        return Ok(None);
    };
    if written.starts_with('/') || written.split('/').any(|name| name == "..") {
        return Err(format!(
            "the glob `{written}` leads outside the capability's `root`"
        ));
    }

    let mut pattern = if written.contains('/') {
        written.trim_start_matches("./").to_owned()
    } else {
        format!("**/{written}")
    };
    if written.ends_with('/') {
        pattern += "**";
    }

    // A set reports a pattern that is too complex, where a single matcher would panic.
    let invalid =
        |error: globset::Error| format!("`{written}` is not a valid glob: {}", error.kind());
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
    let set = GlobSet::new([glob.map_err(invalid)?]);
    Ok(Some(set.map_err(invalid)?))
}

/// Returns a text argument, unless it is absent or empty.
fn pattern_argument<'a>(args: &'a Value, name: &str) -> Result<Option<&'a str>, String> {
    match &args[name] {
        Value::Null => Ok(None),
        Value::String(text) if text.is_empty() => Ok(None),
        Value::String(text) if text.chars().count() <= MAX_PATTERN_CHARS => Ok(Some(text)),
        _ => Err(format!(
            "the argument `{name}` must be a string of at most {MAX_PATTERN_CHARS} characters"
        )),
    }
}

/// Returns a line, or the part of a long line around the byte at `position`.
fn excerpt(line: &str, position: usize) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.to_owned();
    }

    let start = line.floor_char_boundary(position.saturating_sub(MAX_LINE_BYTES / 4));
    let end = line.floor_char_boundary(start + MAX_LINE_BYTES);
    let before = if start > 0 { "…" } else { "" };
    let after = if end < line.len() { "…" } else { "" };
    format!("{before}{}{after}", &line[start..end])
}
