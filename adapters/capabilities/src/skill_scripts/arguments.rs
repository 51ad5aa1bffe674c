//! Reads the arguments of a call to a `scripts` capability.

use serde_json::Value;
use stipule_plan::FOLDER_PLACEHOLDERS;

use crate::file_values::GivenFiles;

/// Skills write this for their own folder.
pub(super) const BASE_DIR: &str = "{baseDir}";

/// What a call asks for.
pub(super) struct ScriptCall {
    /// The one spelling of the script's path from the skill's folder.
    pub script: String,
    pub arguments: Vec<String>,
    pub stdin: String,
    pub skill: Option<String>,
    /// The files that the script gets a copy of. They are opened only for the call itself.
    pub files: GivenFiles,
}

impl ScriptCall {
    pub(super) fn read(args: &Value) -> Result<Self, String> {
        let script = optional_text(args, "script")?.ok_or("the argument `script` is missing")?;
        Ok(Self {
            script: normalize(&script)?,
            arguments: read_arguments(&args["args"])?,
            stdin: optional_text(args, "stdin")?.unwrap_or_default(),
            skill: optional_text(args, "skill")?.filter(|name| !name.is_empty()),
            files: GivenFiles::default(),
        })
    }

    /// Returns the command-line arguments with the path of each file in the place of its name. The
    /// path of a file that no argument names comes last.
    pub(super) fn arguments_with_paths(&self, paths: &[String]) -> Vec<String> {
        let mut arguments = self.arguments.clone();
        for (open, path) in self.files.all().iter().zip(paths) {
            let mut is_named = false;
            for argument in &mut arguments {
                // The name may be the value of an option, as in `--input=scan.pdf`.
                if let Some(before) = argument.strip_suffix(&open.file.name)
                    && (before.is_empty() || before.ends_with('='))
                {
                    *argument = format!("{before}{path}");
                    is_named = true;
                }
            }
            if !is_named {
                arguments.push(path.clone());
            }
        }
        arguments
    }
}

fn optional_text(args: &Value, name: &str) -> Result<Option<String>, String> {
    match &args[name] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone())),
        _ => Err(format!("the argument `{name}` must be a string")),
    }
}

fn read_arguments(value: &Value) -> Result<Vec<String>, String> {
    if value.is_null() {
        return Ok(Vec::new());
    }
    serde_json::from_value(value.clone())
        .map_err(|_| "the argument `args` must be a list of strings".to_owned())
}

/// Puts `folder` wherever a text has a name for the skill's folder, such as `{baseDir}`.
pub(super) fn replace_placeholders(text: &str, folder: &str) -> String {
    let mut replaced = text.to_owned();
    for placeholder in FOLDER_PLACEHOLDERS {
        replaced = replaced.replace(placeholder, folder);
    }
    replaced
}

/// Returns a path without `{baseDir}/`, `.`, `..` or doubled slashes.
fn normalize(path: &str) -> Result<String, String> {
    let outside = || format!("`{path}` is not a file in the skill's folder");

    let relative = replace_placeholders(path.trim(), ".").replace('\\', "/");
    if relative.starts_with('/') {
        return Err(outside());
    }

    let mut names = Vec::new();
    for name in relative.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop().ok_or_else(outside)?,
            name => names.push(name),
        }
    }
    if names.is_empty() {
        return Err(outside());
    }
    Ok(names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_accepted_stays_inside_the_folder() {
        let pieces = [BASE_DIR, "/", "/", ".", "..", "a", "b.py"];
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..5000 {
            let path: String = (0..6).filter_map(|_| random.choice(pieces)).collect();
            if let Ok(normal) = normalize(&path) {
                let mut names = normal.split('/');
                assert!(names.all(|name| !["", ".", ".."].contains(&name)), "{path}");
            }
        }
        assert_eq!(normalize("{baseDir}/./a//../b.py").unwrap(), "b.py");
    }
}
