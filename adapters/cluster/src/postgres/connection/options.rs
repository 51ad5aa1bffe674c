//! libpq's options, gathered from the connection string, the service file and the `PG…` variables,
//! in that order.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::known_options::{KNOWN, is_known};
use super::syntax::{self, Pairs};

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The value of each option that is set anywhere.
pub(super) struct Options {
    values: HashMap<String, String>,
    home: Option<PathBuf>,
}

impl Options {
    /// Reads a connection string, and fills in what it leaves out.
    pub(super) fn gather(text: &str, environment: Environment<'_>) -> Result<Self, String> {
        let mut options = Self {
            values: parse_known(text)?,
            home: environment("HOME").map(PathBuf::from),
        };

        let service = match options.get("service") {
            Some(service) => Some(service.to_owned()),
            None => environment("PGSERVICE"),
        };
        if let Some(service) = service {
            for (key, value) in options.service(&service, environment)? {
                options.values.entry(key).or_insert(value);
            }
        }

        for (key, variable) in KNOWN {
            if let Some(value) = variable.and_then(environment) {
                options.values.entry((*key).to_owned()).or_insert(value);
            }
        }
        Ok(options)
    }

    /// Returns an option's value. An empty one asks for the default.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let value = self.values.get(key)?;
        if value.is_empty() {
            return None;
        }
        Some(value)
    }

    /// Returns the items of an option that is a list with commas.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        match self.get(key) {
            Some(list) => list.split(',').collect(),
            None => Vec::new(),
        }
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(format!("its `{key}` is not a whole number")),
        }
    }

    /// Returns what an option's value stands for.
    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };

        let mut names = Vec::new();
        for &(name, meaning) in choices {
            if name.eq_ignore_ascii_case(value) {
                return Ok(Some(meaning));
            }
            names.push(format!("`{name}`"));
        }
        Err(format!("its `{key}` must be one of {}", names.join(", ")))
    }

    /// Returns the file that an option names, or else libpq's default in the home folder if that
    /// exists.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        match self.get(key) {
            Some(path) => Some(path.into()),
            None => self.in_home(default).filter(|path| path.exists()),
        }
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }

    /// Returns the options of a service, from the user's file or else from the system's.
    fn service(&self, name: &str, environment: Environment<'_>) -> Result<Pairs, String> {
        let mut files = Vec::new();
        if let Some(file) = environment("PGSERVICEFILE") {
            files.push(PathBuf::from(file));
        } else if let Some(file) = self.in_home(".pg_service.conf") {
            files.push(file);
        }
        if let Some(folder) = environment("PGSYSCONFDIR") {
            files.push(Path::new(&folder).join("pg_service.conf"));
        }

        for file in files {
            if file.exists()
                && let Some(pairs) = read_service(&file, name)?
            {
                return Ok(pairs);
            }
        }
        Err(format!(
            "the service `{name}` is in neither `PGSERVICEFILE` nor `~/.pg_service.conf`"
        ))
    }
}

/// Parses a connection string, and refuses an option that libpq does not have.
fn parse_known(text: &str) -> Result<HashMap<String, String>, String> {
    let mut values = HashMap::new();
    let mut follows_password = false;
    for (key, value) in syntax::parse(text)? {
        if !is_known(&key) {
            // What follows a password may be the rest of it.
            if follows_password || key.contains(['@', '/', ':']) {
                let message =
                    "it has an option that libpq does not know, or a password that needs escaping";
                return Err(message.to_owned());
            }
            return Err(format!("libpq has no option `{key}`"));
        }
        follows_password = key.ends_with("password") && text.contains(&format!("{key}="));
        values.insert(key, value);
    }
    Ok(values)
}

/// Returns the options under the heading `[name]`, or nothing if the file has no such heading.
fn read_service(file: &Path, name: &str) -> Result<Option<Pairs>, String> {
    let shown = file.display();
    let text = std::fs::read_to_string(file).map_err(|error| format!("`{shown}`: {error}"))?;

    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }

    let mut pairs = Vec::new();
    for (line, number) in lines {
        if line.starts_with('[') {
            break;
        }
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.split_once('=') {
            Some((key, value)) if is_known(key) => pairs.push((key.to_owned(), value.to_owned())),
            _ => {
                return Err(format!("line {number} of `{shown}` is not a libpq option"));
            }
        }
    }
    Ok(Some(pairs))
}
