//! What the work is written in, from the project's context file or else from its manifests.

use std::path::{Component, Path};

use stipule_contracts::Files;
use stipule_contracts::skill::ContextSource;
use stipule_contracts::yaml::{self, Node};

use super::versions::{Versions, subject};
use super::{Request, Template, detection};
use crate::{Error, Notice, Result, Tell};

const USUAL_FILES: [&str; 2] = ["bazinga/project_context.json", "project_context.json"];

#[derive(Debug, Default)]
pub(super) struct Stack {
    /// The likeliest first. Manifests can show several.
    pub languages: Vec<String>,
    pub frameworks: Vec<String>,
    /// Such as `backend`.
    pub kind: Option<String>,
    /// Its test frameworks, if a context file names them.
    pub testing: Option<Vec<String>>,
    pub versions: Versions,
    pub sources: Vec<ContextSource>,
}

impl Stack {
    pub(super) fn of(
        files: &Files,
        request: &Request<'_>,
        templates: &[Template],
        tell: Tell<'_>,
    ) -> Result<Self> {
        let path = request.path.map(|path| path.replace('\\', "/"));
        let path = path.as_deref().map(|path| {
            Path::new(path)
                .strip_prefix(files.root())
                .unwrap_or(Path::new(path))
        });
        if let Some(path) = path.filter(|path| {
            !path
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        }) {
            return Err(Error::Refused(format!(
                "the path `{}` is not a folder within the project",
                path.display()
            )));
        }
        let usual = || {
            USUAL_FILES
                .iter()
                .map(Path::new)
                .find(|file| files.root().join(file).is_file())
        };
        let Some(file) = request.project_context.or_else(usual) else {
            return Ok(detection::detect(files, path, tell));
        };
        let opened = files.open(file, None).and_then(|source| {
            let context = yaml::parse(&source)?;
            context.map().map(drop).map(|()| (source, context))
        });
        match opened {
            Ok((source, context)) => {
                let sources = vec![ContextSource::of(
                    "project context",
                    source.path(),
                    source.text(),
                )];
                Ok(Self {
                    sources,
                    ..Self::described(&context, path, templates)
                })
            }
            Err(mistake) if request.project_context.is_some() => Err(mistake.into()),
            Err(mistake) => {
                tell(Notice::Warning(format!(
                    "{}; the project's manifests are read instead",
                    Error::from(mistake)
                )));
                Ok(detection::detect(files, path, tell))
            }
        }
    }

    fn described(context: &Node, path: Option<&Path>, templates: &[Template]) -> Self {
        let components = context
            .get("components")
            .and_then(|list| list.list().ok())
            .unwrap_or_default();
        let has_a_template = |component: &&Node| {
            let names = ["language", "framework"]
                .into_iter()
                .filter_map(|key| text(component, key));
            names
                .into_iter()
                .any(|name| templates.iter().any(|template| template.is_about(name)))
        };
        let depth_within = |component: &Node, path: &Path| {
            let own = steps(Path::new(&text(component, "path")?.replace('\\', "/")));
            steps(path).starts_with(&own).then_some(own.len())
        };
        let chosen = match path {
            Some(path) => components
                .iter()
                .rev()
                .filter_map(|it| Some((it, depth_within(it, path)?)))
                .max_by_key(|(_, depth)| *depth)
                .map(|(it, _)| it),
            None => components.iter().find(has_a_template),
        };
        let mut stack = Self::default();
        stack.take_in(context, "primary_language", "primary_language_version");
        chosen
            .into_iter()
            .for_each(|component| stack.take_in(component, "language", "language_version"));
        let tested = chosen
            .map_or(components, std::slice::from_ref)
            .iter()
            .chain([context])
            .filter_map(|part| part.get("testing"));
        let testing = tested.map(|tools| tools.to_json().to_string()).collect();
        Self {
            testing: Some(testing),
            kind: chosen.and_then(|it| text(it, "type")).map(str::to_owned),
            ..stack
        }
    }

    /// What a component says overrides what the top level has.
    fn take_in(&mut self, part: &Node, language: &str, language_version: &str) {
        for (names, name, version) in [
            (&mut self.languages, language, language_version),
            (&mut self.frameworks, "framework", "framework_version"),
        ] {
            text(part, name)
                .into_iter()
                .for_each(|name| *names = vec![name.to_owned()]);
            names
                .first()
                .zip(text(part, version))
                .into_iter()
                .for_each(|(name, version)| self.versions.set(name, version));
        }
        for (key, entry) in part
            .map()
            .into_iter()
            .flatten()
            .filter(|(key, _)| ![language_version, "framework_version"].contains(&key.as_str()))
        {
            let tool = key
                .strip_suffix("_version")
                .filter(|tool| subject(tool) != "schema");
            let tool = tool.map(|tool| text(part, tool).unwrap_or(tool));
            tool.zip(entry.value.text().ok())
                .into_iter()
                .for_each(|(tool, version)| self.versions.set(tool, version));
        }
    }
}

fn text<'n>(node: &'n Node, key: &str) -> Option<&'n str> {
    node.get(key)?
        .text()
        .ok()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn steps(path: &Path) -> Vec<std::ffi::OsString> {
    path.components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .map(|part| part.as_os_str().to_owned())
        .collect()
}
