//! Reading a project's `.env` file.
//!
//! The usual crates take `pa$word` for a variable and quote the faulty line in their errors. Here a
//! value is a secret, so it stays as it is written, and an error names only its line.

use std::fs::File;
use std::path::Path;

use indexmap::IndexMap;
use stipule_source::read_text;

use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;

pub(crate) const NAME: &str = ".env";
const MAX_BYTES: u64 = 1 << 20;

/// Returns the variables of `.env` that the process's environment does not have already.
pub fn read_env_file(dir: &ProjectDir) -> Result<IndexMap<String, String>> {
    // Python's users often have a virtual environment of that name, which is a folder.
    let path = dir.root().join(NAME);
    if dir.config_file().is_none() || !path.is_file() {
        return Ok(IndexMap::new());
    }

    let text = read(&path)
        .map_err(|cause| Error::not_configured(format!("cannot read `{NAME}`: {cause}")))?;
    let mut variables = parse(&text, &|name| std::env::var(name).ok())?;
    variables.retain(|name, _| std::env::var_os(name).is_none() && !can_run_programs(name));
    Ok(variables)
}

fn read(path: &Path) -> Result<String, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    read_text(file, MAX_BYTES).map_err(|error| error.to_string())
}

/// Merely looking at a project runs `git`, and must not run the project's own code.
fn can_run_programs(name: &str) -> bool {
    let steers_git = name.starts_with("GIT_") && !name.ends_with("_TOKEN");
    steers_git || name.starts_with("LD_") || name.starts_with("DYLD_") || name == "XDG_CONFIG_HOME"
}

/// Looks a variable up in the real environment.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

fn parse(text: &str, environment: Environment<'_>) -> Result<IndexMap<String, String>> {
    let text = text.replace("\r\n", "\n");
    let mut variables = IndexMap::<String, String>::new();
    let mut rest = text.trim_start();

    while !rest.is_empty() {
        if rest.starts_with('#') {
            let (_comment, after) = split_line(rest);
            rest = after.trim_start();
            continue;
        }
        let known = |name: &str| environment(name).or_else(|| variables.get(name).cloned());
        let (name, value, after) = assignment(rest, &known).map_err(|why| {
            let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
            Error::not_configured(format!("`{NAME}`, line {line}: {why}"))
        })?;
        variables.insert(name.to_owned(), value);
        rest = after.trim_start();
    }
    Ok(variables)
}

/// Reads `NAME=VALUE` at the start of a text. Returns the name, the value and the text after them.
fn assignment<'t>(
    text: &'t str,
    known: Environment<'_>,
) -> Result<(&'t str, String, &'t str), String> {
    let text = text.strip_prefix("export ").unwrap_or(text);
    let Some((name, written)) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name.trim_matches([' ', '\t'])))
    else {
        return Err("expected `NAME=VALUE`".to_owned());
    };

    let (value, rest) = match written.trim_start_matches([' ', '\t']).split_at_checked(1) {
        Some(("'", inside)) => {
            let (value, after) = inside.split_once('\'').ok_or("the quote is never closed")?;
            (value.to_owned(), end_of_line(after)?)
        }
        Some(("\"", inside)) => {
            let (value, after) = double_quoted(inside, known)?;
            (value, end_of_line(after)?)
        }
        _ => {
            let (line, rest) = split_line(written);
            let comment = [" #", "\t#"]
                .iter()
                .filter_map(|mark| line.find(mark))
                .min();
            (
                expand(line[..comment.unwrap_or(line.len())].trim(), known)?,
                rest,
            )
        }
    };
    if value.contains('\0') {
        return Err("the value contains a NUL character".to_owned());
    }
    Ok((name.trim(), value, rest))
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'))
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Returns the text after this line. Only a comment may follow a closing quote.
fn end_of_line(text: &str) -> Result<&str, &'static str> {
    let (line, rest) = split_line(text);
    if line.trim().is_empty() || line.trim().starts_with('#') {
        Ok(rest)
    } else {
        Err("there is text after the closing quote")
    }
}

/// Reads up to the closing double quote. Returns the value, and the text after the quote.
fn double_quoted<'t>(text: &'t str, known: Environment<'_>) -> Result<(String, &'t str), String> {
    let mut expanded = String::new();
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => return Ok((expanded + &expand(&value, known)?, characters.as_str())),
            '\\' => match characters.next() {
                Some('n') => value.push('\n'),
                Some(escaped @ ('"' | '\\')) => value.push(escaped),
                // This dollar sign must not start a variable's name.
                Some('$') => {
                    expanded += &expand(&std::mem::take(&mut value), known)?;
                    expanded.push('$');
                }
                // Any other backslash is meant as one, as in a Windows path.
                other => {
                    value.push('\\');
                    value.extend(other);
                }
            },
            _ => value.push(character),
        }
    }
    Err("the quote is never closed".to_owned())
}

/// Replaces `${NAME}` and `${NAME:-DEFAULT}`. Any other `$` is a part of the value.
fn expand(value: &str, known: Environment<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        if reference.contains("${") {
            return Err(
                "a `${…}` is nested inside another; define the inner value on its own line"
                    .to_owned(),
            );
        }
        let found = match reference.split_once(":-") {
            Some((name, default)) => known(name)
                .filter(|value| !value.is_empty())
                .or(Some(default.to_owned())),
            None => known(reference),
        };
        let unset = "a `${…}` refers to a variable that is not set; for literal text, put the \
                     value in single quotes";
        expanded += before;
        expanded += &found.ok_or(unset)?;
        if expanded.len() as u64 > MAX_BYTES {
            return Err(format!("the value is longer than {} MiB", MAX_BYTES >> 20));
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// Returns the help for an environment variable that is missing.
pub(crate) fn how_to_set(variable: &str) -> String {
    format!("run `export {variable}=…`, or add `{variable}=…` to the project's `{NAME}` file")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(name: &str) -> Option<String> {
        (name == "HOST").then(|| "real".to_owned())
    }

    #[test]
    fn values_stay_as_they_are_meant() {
        for (written, expected) in [
            ("A=pa$word#1", "pa$word#1"),
            ("  export A = two words  # a comment\r\n", "two words"),
            ("A=\nB=1", ""),
            ("A= # nothing", ""),
            ("A='${HOST} \\n # \"'", "${HOST} \\n # \""),
            (
                "A=\"one\\ntwo\r\n\\\"3\\\" C:\\dir\" # a comment",
                "one\ntwo\n\"3\" C:\\dir",
            ),
            (
                "HOST=file\nPORT=1\n\n# A=no\nA=${HOST}:${PORT}/${DB:-app}",
                "real:1/app",
            ),
            ("A=\"${HOST}\\${HOST}\"", "real${HOST}"),
            ("A=first\nA=größe==", "größe=="),
        ] {
            assert_eq!(
                parse(written, &environment).unwrap()["A"],
                expected,
                "{written}"
            );
        }
    }

    #[test]
    fn a_mistake_names_its_line_and_not_its_secret() {
        for line in [
            "hunter2",
            "A: hunter2",
            "A=\"hunter2",
            "A='hunter2'x",
            "A=${hunter2}",
            "A=${C:-${B}}",
            "A=hunter2\0",
        ] {
            let message = parse(&format!("# keys\nB=1\n{line}\nC=2"), &environment)
                .unwrap_err()
                .to_string();
            assert!(
                message.contains("line 3") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
