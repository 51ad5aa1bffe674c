//! Finds templates: in a folder that no name can leave, or else in the built-in set.

use std::path::{Path, PathBuf};

use stipule_source::{FileError, Files, Source, has_extension, suggest};
use walkdir::WalkDir;

use super::template::Template;
use crate::paths::stays_inside;
use crate::{Error, Result};

const DEFAULT_FOLDERS: [&str; 2] = [
    "skills/specializations",
    "bazinga/templates/specializations",
];
/// A folder's templates are listed down to this depth.
const MAX_LISTING_DEPTH: usize = 4;

/// Pairs each path with the text of that file in this crate's `templates` folder.
macro_rules! include_templates {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../templates/", $path))),)*]
    };
}

const BUILT_IN_TEMPLATES: &[(&str, &str)] = include_templates![
    "01-languages/go.md",
    "01-languages/python.md",
    "01-languages/rust.md",
    "01-languages/typescript.md",
    "02-frameworks/fastapi.md",
    "02-frameworks/react.md",
    "08-testing/playwright-cypress.md",
    "08-testing/qa-strategies.md",
    "08-testing/selenium.md",
    "08-testing/testing-patterns.md",
    "11-domains/backend-api.md",
    "11-domains/code-review.md",
    "11-domains/research-analysis.md",
];

/// The place that templates are read from.
pub(super) enum TemplateLibrary {
    /// The templates are those compiled into this crate.
    BuiltIn,
    /// The templates are files in one folder.
    Folder {
        /// The folder, as the project names it.
        folder: PathBuf,
        /// The folder's files.
        files: Box<Files>,
    },
}

/// The result of asking a library for a template.
pub(super) enum Lookup {
    /// The template was read.
    Found(Box<Template>),
    /// The template exists, but cannot be used for this reason.
    Invalid(String),
    /// The library has no such template.
    Missing,
}

/// Checks that a template exists and can be read, as [`compose`](super::compose()) would find it.
/// Without `templates_dir`, it is looked for in the default folders or the built-in set.
///
/// The error names the template and the cause, and suggests the template that may have been meant.
pub fn check_template(files: &Files, templates_dir: Option<&Path>, name: &str) -> Result<()> {
    let library = TemplateLibrary::open(files, templates_dir)?;
    let path = library.normalize(name)?;

    let reason = match library.get(&path)? {
        Lookup::Found(_) => return Ok(()),
        Lookup::Invalid(reason) => reason,
        Lookup::Missing => library.explain_missing(&path),
    };
    Err(Error::Refused(format!(
        "the template `{name}` cannot be used: {reason}"
    )))
}

impl TemplateLibrary {
    /// Opens `folder`, or else the first default folder that exists, or else the built-in set.
    pub(super) fn open(project: &Files, folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder.or_else(|| default_folder(project)) else {
            return Ok(Self::BuiltIn);
        };

        match Files::new(&project.root().join(folder)) {
            Ok(files) if files.root().is_dir() => Ok(Self::Folder {
                folder: folder.to_owned(),
                files: Box::new(files),
            }),
            _ => Err(Error::Refused(format!(
                "there is no template folder `{}`",
                folder.display()
            ))),
        }
    }

    /// Returns a template's path within the library. It may be given with the folder in front.
    pub(super) fn normalize(&self, given: &str) -> Result<String> {
        let with_slashes = given.trim().replace('\\', "/");
        let path = Path::new(with_slashes.trim_start_matches("./"));

        let mut prefixes = match self {
            Self::BuiltIn => Vec::new(),
            Self::Folder { folder, files } => vec![folder.as_path(), files.root()],
        };
        prefixes.extend(DEFAULT_FOLDERS.map(Path::new));
        let relative = prefixes
            .iter()
            .find_map(|prefix| path.strip_prefix(prefix).ok())
            .unwrap_or(path);

        if !stays_inside(relative) {
            return Err(outside_error(given));
        }
        Ok(Files::show(relative))
    }

    /// Reads the template at a normalized path. It is an error if a link leads out of the folder.
    pub(super) fn get(&self, path: &str) -> Result<Lookup> {
        let Self::Folder { folder, files } = self else {
            return Ok(get_built_in(path));
        };

        match files.read(Path::new(path)) {
            Ok(source) => Ok(parse(&source, &Files::show(&folder.join(path)))),
            Err(FileError::Missing) => Ok(Lookup::Missing),
            Err(FileError::Outside) => Err(outside_error(path)),
            Err(error) => Ok(Lookup::Invalid(error.to_string())),
        }
    }

    /// Lists the paths of the templates, in name order.
    pub(super) fn paths(&self) -> Vec<String> {
        let Self::Folder { files, .. } = self else {
            let paths = BUILT_IN_TEMPLATES.iter().map(|(path, _)| path.to_string());
            return paths.collect();
        };

        let entries = WalkDir::new(files.root())
            .max_depth(MAX_LISTING_DEPTH)
            .sort_by_file_name();
        let mut paths = Vec::new();
        for entry in entries.into_iter().flatten() {
            if has_extension(entry.path(), &["md"])
                && let Ok(path) = entry.path().strip_prefix(files.root())
            {
                paths.push(Files::show(path));
            }
        }
        paths
    }

    /// Reads every template that can be read, in name order.
    pub(super) fn all(&self) -> Vec<Template> {
        let mut templates = Vec::new();
        for path in self.paths() {
            if let Ok(Lookup::Found(template)) = self.get(&path) {
                templates.push(*template);
            }
        }
        templates
    }

    /// Says where a missing template was looked for, and which one may have been meant.
    pub(super) fn explain_missing(&self, path: &str) -> String {
        let mut message = match self {
            Self::BuiltIn => "it is not in the built-in set".to_owned(),
            Self::Folder { folder, .. } => format!("it is not in `{}`", folder.display()),
        };

        let known_paths = self.paths();
        let closest = closest_path(path, &known_paths);
        if let Some(closest) = closest {
            message += &format!("; did you mean `{closest}`?");
        }
        message
    }
}

fn default_folder(project: &Files) -> Option<&'static Path> {
    DEFAULT_FOLDERS
        .into_iter()
        .map(Path::new)
        .find(|folder| project.root().join(folder).is_dir())
}

fn get_built_in(path: &str) -> Lookup {
    match BUILT_IN_TEMPLATES.iter().find(|(known, _)| *known == path) {
        Some((_, text)) => parse(&Source::new(path, text), &format!("built in: {path}")),
        None => Lookup::Missing,
    }
}

fn parse(source: &Source, origin: &str) -> Lookup {
    match Template::parse(source, origin) {
        Ok(template) => Lookup::Found(Box::new(template)),
        Err(reason) => Lookup::Invalid(reason),
    }
}

/// Returns the path that may have been meant. The file's name is tried first, since a long folder
/// name would make any two templates in that folder look alike.
fn closest_path<'a>(typed: &str, known_paths: &'a [String]) -> Option<&'a String> {
    let stems = known_paths.iter().map(|path| lower_case_stem(path));
    let stem = suggest::closest(&lower_case_stem(typed), stems)?;

    let candidates: Vec<_> = known_paths
        .iter()
        .filter(|path| lower_case_stem(path) == stem)
        .collect();
    suggest::closest(typed, candidates.iter().copied()).or(candidates.first().copied())
}

fn lower_case_stem(path: &str) -> String {
    let stem = Path::new(path).file_stem().unwrap_or_default();
    stem.to_string_lossy().to_lowercase()
}

fn outside_error(path: &str) -> Error {
    Error::Refused(format!(
        "the template `{path}` is outside the template folder"
    ))
}
