//! Reading `skill.yaml`, and no other file: enough to list and choose skills.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Risk, SkillId, Terms, dotted_name, parse_version};
use crate::yaml::{Fields, Node, Read};
use crate::{Code, Diagnostic, Files, Report, Version};

/// A descriptor that at least says which skill and version it is.
#[derive(Clone, Debug)]
pub struct Descriptor {
    pub id: SkillId,
    pub version: Version,
    pub folder: PathBuf,
    pub owner: Option<String>,
    pub terms: Terms,
    pub(super) written: Node,
    /// Its mistakes. They matter only to those who use the skill.
    pub(super) problems: Vec<Diagnostic>,
}

/// A skill as `skills list` gives it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Listing {
    pub id: SkillId,
    pub version: Version,
    pub owner: Option<String>,
    pub path: String,
    #[serde(flatten)]
    pub terms: Terms,
    pub input_schema: Value,
    pub output_schema: Value,
    pub context: Value,
}

impl Descriptor {
    pub fn read(files: &Files, path: &Path) -> Result<Self, Vec<Diagnostic>> {
        let folder = path.parent().unwrap_or(path);
        let written = files
            .including(folder)
            .document(path, None)
            .map_err(|error| vec![error])?;
        let report = Report::default();
        let read = Fields::read(&written, "a skill descriptor", &report, |fields| {
            let id = fields.required("id", |node| {
                node.text()?.parse().map_err(|why| node.invalid(why))
            });
            let version = fields.required("version", |node| {
                parse_version(node.text()?).map_err(|why| node.invalid(why))
            });
            // These lead to other files, and are read with the package.
            _ = ["input_schema", "output_schema"].map(|key| fields.require(key));
            _ = ["instructions", "prompt", "examples", "context"].map(|key| fields.get(key));
            let (owner, terms) = (fields.optional("owner", Node::string), terms(fields));
            fields.optional("evals", Node::text);
            fields.format();
            Some((id?, version?, owner, terms))
        });
        let problems = report.finish();
        let Some((id, version, owner, terms)) = read else {
            return Err(problems);
        };
        Ok(Self {
            id,
            version,
            folder: folder.to_owned(),
            owner,
            terms,
            written,
            problems,
        })
    }

    pub fn written(&self) -> &Node {
        &self.written
    }

    pub fn problems(&self) -> &[Diagnostic] {
        &self.problems
    }

    pub fn listing(&self) -> Listing {
        let as_written = |key| self.written.get(key).map_or(Value::Null, Node::to_json);
        Listing {
            id: self.id.clone(),
            version: self.version.clone(),
            owner: self.owner.clone(),
            path: Files::show(&self.folder),
            terms: self.terms.clone(),
            input_schema: as_written("input_schema"),
            output_schema: as_written("output_schema"),
            context: as_written("context"),
        }
    }
}

fn terms(fields: &mut Fields<'_>) -> Terms {
    let capability = |node: &Node| {
        dotted_name(node.text()?)
            .map(str::to_owned)
            .map_err(|why| node.invalid(why))
    };
    let required = fields
        .optional("required_capabilities", |list| list.each(capability))
        .unwrap_or_default();
    let among_required = |list: &Node| list.each(|node| required_capability(node, &required));
    let costs = ["low", "medium", "high"].map(|word| (word, word));
    Terms {
        description: fields.optional("description", |node| Ok(node.text()?.trim().to_owned())),
        risk: fields.optional("risk", Risk::read).unwrap_or_default(),
        requires_approval: fields
            .optional("requires_approval", among_required)
            .unwrap_or_default(),
        tools: fields.optional("tools", among_required),
        model_features: fields
            .optional("model_features", |list| list.each(Node::string))
            .unwrap_or_default(),
        cost_hint: fields
            .optional("cost_hint", |node| node.word("cost", &costs))
            .map(str::to_owned),
        required_capabilities: required,
    }
}

pub(super) fn required_capability(node: &Node, required: &[String]) -> Read<String> {
    let name = node.string()?;
    if required.contains(&name) {
        return Ok(name);
    }
    let message = format!("`{name}` is not among the skill's `required_capabilities`");
    Err(Diagnostic::error(Code::UnknownCapability, message, &node.span).suggest(&name, required))
}
