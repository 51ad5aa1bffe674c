//! Schemas by themselves: the user's, and those of our own file formats.

use std::path::Path;

use serde_json::Value;
use stipule_contracts::schema::{Schemas, Verdict, compare};
use stipule_contracts::yaml::{self, Node};
use stipule_contracts::{Schema, Source};

use crate::{Error, Project, Result};

/// A kind of file that people write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Config,
    Skill,
    Workflow,
}

impl FileKind {
    pub const ALL: [Self; 3] = [Self::Config, Self::Skill, Self::Workflow];

    pub fn name(self) -> &'static str {
        ["config", "skill", "workflow"][self as usize]
    }

    /// A JSON Schema for editors. It knows keys and their types; `check` knows the rest.
    pub fn schema(self) -> Result<Value> {
        let read = |text| yaml::parse(&Source::new(self.name(), text)).map(|node| node.to_json());
        let own = [
            include_str!("../formats/config.yaml"),
            include_str!("../formats/skill.yaml"),
            include_str!("../formats/workflow.yaml"),
        ];
        let mut schema = read(own[self as usize])?;
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        let mut shared = read(include_str!("../formats/definitions.yaml"))?;
        if let Some(shared) = shared.as_object_mut() {
            shared
                .retain(|name, _| own[self as usize].contains(&format!("#/definitions/{name}\"")));
        }
        schema["definitions"] = shared;
        Ok(schema)
    }
}

impl std::str::FromStr for FileKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().trim_end_matches(".yaml") {
            "stipule" | "project" => Ok(Self::Config),
            name => Self::ALL
                .into_iter()
                .find(|kind| kind.name() == name)
                .ok_or_else(|| {
                    stipule_contracts::suggest::advice(name, Self::ALL.map(Self::name))
                        .unwrap_or_default()
                }),
        }
    }
}

impl Project {
    /// Whether every value of `writer` is valid under `reader`. Each is a file, taken from `base`,
    /// or a schema's name.
    pub fn compare_schemas(&self, writer: &str, reader: &str, base: &Path) -> Result<Verdict> {
        Ok(compare(
            &self.schema(writer, base)?,
            &self.schema(reader, base)?,
        ))
    }

    fn schema(&self, typed: &str, base: &Path) -> Result<Schema> {
        match base.join(typed).canonicalize() {
            Ok(path) => {
                let files = self.files.including(path.parent().unwrap_or(&path));
                let path = path.strip_prefix(self.root()).unwrap_or(&path);
                Ok(Schema::from_file(
                    files.document(path, None)?,
                    path,
                    &files,
                )?)
            }
            Err(error) if typed.contains(['.', '/', '\\']) => {
                Err(Error::usage(format!("cannot read `{typed}`: {error}")))
            }
            Err(_) => {
                let name = Node::from_json(
                    &typed.into(),
                    &Source::new("the command line", typed).whole(),
                );
                Ok(Schemas {
                    files: &self.files,
                    folder: Path::new(""),
                }
                .read(&name)?)
            }
        }
    }
}
