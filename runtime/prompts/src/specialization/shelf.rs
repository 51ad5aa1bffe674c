//! Where templates are kept: a folder that no name can leave, or else our own set.

use std::path::{Component, Path, PathBuf};

use stipule_contracts::{FileError, Files, Source, has_extension, suggest};
use walkdir::WalkDir;

use super::Template;
use crate::{Error, Result};

const USUAL_FOLDERS: [&str; 2] = [
    "skills/specializations",
    "bazinga/templates/specializations",
];

macro_rules! shipped {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../templates/", $path))),)*] };
}

const SHIPPED: &[(&str, &str)] = shipped![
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

/// The folder as the project names it, and its files.
pub(super) struct Shelf(Option<(PathBuf, Files)>);

impl Shelf {
    pub(super) fn open(files: &Files, chosen: Option<&Path>) -> Result<Self> {
        let usual = || {
            USUAL_FOLDERS
                .iter()
                .map(Path::new)
                .find(|folder| files.root().join(folder).is_dir())
        };
        let Some(folder) = chosen.or_else(usual) else {
            return Ok(Self(None));
        };
        let opened = Files::new(&files.root().join(folder))
            .ok()
            .filter(|opened| opened.root().is_dir());
        let opened = opened.ok_or_else(|| {
            Error::Refused(format!(
                "there is no folder of templates `{}`",
                folder.display()
            ))
        })?;
        Ok(Self(Some((folder.to_owned(), opened))))
    }

    /// A template's path within the folder. It may be typed with the folder in front.
    pub(super) fn name(&self, typed: &str) -> Result<String> {
        let slashed = typed.trim().replace('\\', "/");
        let path = Path::new(slashed.trim_start_matches("./"));
        let folders = self
            .0
            .iter()
            .flat_map(|(named, files)| [named.as_path(), files.root()]);
        let inside = folders
            .chain(USUAL_FOLDERS.map(Path::new))
            .find_map(|folder| path.strip_prefix(folder).ok())
            .unwrap_or(path);
        let stays = inside
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if stays {
            Ok(Files::show(inside))
        } else {
            Err(outside(typed))
        }
    }

    /// Nothing if there is none, and the reason if it cannot be used.
    pub(super) fn get(&self, name: &str) -> Result<Option<Result<Template, String>>> {
        let Some((folder, files)) = &self.0 else {
            let found = SHIPPED.iter().find(|(path, _)| *path == name);
            return Ok(found.map(|(_, text)| {
                Template::read(&Source::new(name, text), &format!("built in: {name}"))
            }));
        };
        match files.read(Path::new(name)) {
            Ok(source) => Ok(Some(Template::read(
                &source,
                &Files::show(&folder.join(name)),
            ))),
            Err(FileError::Missing) => Ok(None),
            Err(FileError::Outside) => Err(outside(name)),
            Err(error) => Ok(Some(Err(error.to_string()))),
        }
    }

    pub(super) fn names(&self) -> Vec<String> {
        let Some((_, files)) = &self.0 else {
            return SHIPPED.iter().map(|(path, _)| (*path).to_owned()).collect();
        };
        let paths = WalkDir::new(files.root())
            .max_depth(4)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .map(walkdir::DirEntry::into_path);
        paths
            .filter(|path| has_extension(path, &["md"]))
            .filter_map(|path| path.strip_prefix(files.root()).ok().map(Files::show))
            .collect()
    }

    pub(super) fn explain_absence(&self, name: &str) -> String {
        let place = self.0.as_ref().map_or_else(
            || "the built-in set".to_owned(),
            |(folder, _)| format!("`{}`", folder.display()),
        );
        let (names, stem) = (self.names(), |path: &str| {
            Path::new(path)
                .file_stem()
                .map(|stem| stem.to_ascii_lowercase())
        });
        let meant = names
            .iter()
            .find(|known| stem(known) == stem(name))
            .or_else(|| suggest::closest(name, &names));
        format!(
            "it is not in {place}{}",
            meant
                .map(|meant| format!("; did you mean `{meant}`?"))
                .unwrap_or_default()
        )
    }
}

fn outside(typed: &str) -> Error {
    Error::Refused(format!(
        "the template `{typed}` is outside the folder of templates"
    ))
}
