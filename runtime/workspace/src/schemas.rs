//! Loading one of the project's JSON Schemas by itself, and the schemas of stipule's own files.

use std::path::Path;
use std::str::FromStr;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_source::yaml::{self, Node};
use stipule_source::{Source, suggest};

use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;

const SHARED_DEFINITIONS: &str = include_str!("../formats/definitions.yaml");

/// A kind of file that people write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// `stipule.yaml`.
    Config,
    /// A `skill.yaml`.
    Skill,
    /// A file under `workflows/`.
    Workflow,
    /// A `.test.yaml` file under `tests/`.
    Test,
}

impl FileKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Config, Self::Skill, Self::Workflow, Self::Test];

    /// Returns the name that the command line knows this kind by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Skill => "skill",
            Self::Workflow => "workflow",
            Self::Test => "test",
        }
    }

    /// Returns a JSON Schema for editors. It knows keys and their types, and `check` knows the
    /// rest.
    pub fn schema(self) -> Result<Value> {
        let text = match self {
            Self::Config => include_str!("../formats/config.yaml"),
            Self::Skill => include_str!("../formats/skill.yaml"),
            Self::Workflow => include_str!("../formats/workflow.yaml"),
            Self::Test => include_str!("../formats/test.yaml"),
        };

        let mut definitions = self.parse(SHARED_DEFINITIONS)?;
        if let Some(definitions) = definitions.as_object_mut() {
            definitions.retain(|name, _| text.contains(&format!("#/definitions/{name}\"")));
        }

        let mut schema = self.parse(text)?;
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["definitions"] = definitions;
        Ok(schema)
    }

    fn parse(self, text: &str) -> Result<Value> {
        Ok(yaml::parse(&Source::new(self.name(), text))?.to_json())
    }
}

impl FromStr for FileKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().trim_end_matches(".yaml") {
            "config" | "stipule" | "project" => Ok(Self::Config),
            "skill" => Ok(Self::Skill),
            "workflow" => Ok(Self::Workflow),
            "test" | "tests" => Ok(Self::Test),
            other => Err(suggest::advice(other, Self::ALL.map(Self::name)).unwrap_or_default()),
        }
    }
}

/// Loads a schema by its name in the project, or from a file whose path starts at `base`.
pub fn load_schema(dir: &ProjectDir, name_or_path: &str, base: &Path) -> Result<Schema> {
    match base.join(name_or_path).canonicalize() {
        Ok(path) => {
            let files = dir.files().including(path.parent().unwrap_or(&path));
            let path = path.strip_prefix(dir.root()).unwrap_or(&path);
            Ok(Schema::from_file(
                files.document(path, None)?,
                path,
                &files,
            )?)
        }
        Err(error) if name_or_path.contains(['.', '/', '\\']) => Err(Error::not_found(format!(
            "cannot read `{name_or_path}`: {error}"
        ))),
        Err(_) => {
            let span = Source::new("the command line", name_or_path).whole();
            let name = Node::from_json(&name_or_path.into(), &span);
            Ok(dir.schemas().read(&name)?)
        }
    }
}
