//! Reads `skill.yaml` and no other file, which is enough to list and choose skills.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Files, Report};

use super::{Risk, SkillId, SkillMetadata, dotted_name, parse_version};
use crate::Version;

const COST_HINTS: &[(&str, &str)] = &[("low", "low"), ("medium", "medium"), ("high", "high")];

/// A skill's descriptor that at least says which skill and version it is.
#[derive(Clone, Debug)]
pub struct Descriptor {
    /// The skill's id.
    pub id: SkillId,
    /// The skill's version.
    pub version: Version,
    /// The skill's folder.
    pub folder: PathBuf,
    /// Who looks after the skill.
    pub owner: Option<String>,
    /// What the descriptor states without another file.
    pub metadata: SkillMetadata,
    node: Node,
    problems: Vec<Diagnostic>,
}

/// A skill as `skills list` gives it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Listing")]
pub struct Listing {
    /// The skill's id.
    pub id: SkillId,
    /// The skill's version.
    pub version: Version,
    /// Who looks after the skill.
    pub owner: Option<String>,
    /// The skill's folder.
    pub path: String,
    /// What the descriptor states without another file.
    #[serde(flatten)]
    pub metadata: SkillMetadata,
    /// The input schema as the descriptor gives it, which may be a path or a name.
    pub input_schema: Value,
    /// The output schema as the descriptor gives it, which may be a path or a name.
    pub output_schema: Value,
    /// The context as the descriptor gives it.
    pub context: Value,
}

/// The values that are read from a descriptor's keys.
struct Header {
    id: SkillId,
    version: Version,
    owner: Option<String>,
    metadata: SkillMetadata,
}

impl Descriptor {
    /// Reads the descriptor at `path`. Fails only if its id or its version cannot be read. Other
    /// mistakes are kept in [`Self::problems`].
    pub fn read(files: &Files, path: &Path) -> Result<Self, Vec<Diagnostic>> {
        let folder = path.parent().unwrap_or(path);
        let node = files
            .including(folder)
            .document(path, None)
            .map_err(|error| vec![error])?;

        let report = Report::default();
        let header = Fields::read(&node, "a skill descriptor", &report, read_header);
        let problems = report.finish();
        let Some(header) = header else {
            return Err(problems);
        };

        Ok(Self {
            id: header.id,
            version: header.version,
            folder: folder.to_owned(),
            owner: header.owner,
            metadata: header.metadata,
            node,
            problems,
        })
    }

    /// Returns the descriptor as it was written.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Returns the descriptor's mistakes. They matter only to those who use the skill.
    pub fn problems(&self) -> &[Diagnostic] {
        &self.problems
    }

    /// Returns the skill's entry in a list of skills.
    pub fn listing(&self) -> Listing {
        let as_written = |key| self.node.get(key).map(Node::to_json).unwrap_or_default();
        Listing {
            id: self.id.clone(),
            version: self.version.clone(),
            owner: self.owner.clone(),
            path: Files::show(&self.folder),
            metadata: self.metadata.clone(),
            input_schema: as_written("input_schema"),
            output_schema: as_written("output_schema"),
            context: as_written("context"),
        }
    }
}

fn read_header(fields: &mut Fields<'_>) -> Option<Header> {
    let id = fields.required("id", read_id);
    let version = fields.required("version", read_version);

    // These lead to other files, and are read with the package. Asking for them makes them known.
    for key in ["input_schema", "output_schema"] {
        fields.require(key);
    }
    for key in ["instructions", "prompt", "examples", "context"] {
        fields.get(key);
    }

    let owner = fields.optional("owner", Node::string);
    let metadata = read_metadata(fields);
    fields.optional("evals", Node::text);
    fields.format();

    Some(Header {
        id: id?,
        version: version?,
        owner,
        metadata,
    })
}

fn read_id(node: &Node) -> Read<SkillId> {
    node.text()?.parse().map_err(|error| node.invalid(error))
}

fn read_version(node: &Node) -> Read<Version> {
    parse_version(node.text()?).map_err(|error| node.invalid(error))
}

fn read_metadata(fields: &mut Fields<'_>) -> SkillMetadata {
    let required = fields
        .optional("required_capabilities", |list| list.each(read_capability))
        .unwrap_or_default();
    let among_required = |list: &Node| list.each(|node| read_required_capability(node, &required));

    let description = fields.optional("description", Node::text);
    let risk = fields.optional("risk", Risk::read);
    let requires_approval = fields.optional("requires_approval", among_required);
    let tools = fields.optional("tools", among_required);
    let model_features = fields.optional("model_features", |list| list.each(Node::string));
    let cost_hint = fields.optional("cost_hint", |node| node.word("cost", COST_HINTS));

    SkillMetadata {
        description: description.map(|text| text.trim().to_owned()),
        risk: risk.unwrap_or_default(),
        required_capabilities: required,
        requires_approval: requires_approval.unwrap_or_default(),
        tools,
        model_features: model_features.unwrap_or_default(),
        cost_hint: cost_hint.map(str::to_owned),
    }
}

fn read_capability(node: &Node) -> Read<String> {
    let name = dotted_name(node.text()?).map_err(|error| node.invalid(error))?;
    Ok(name.to_owned())
}

/// Reads the name of a capability, which must be among those that the skill requires.
pub(super) fn read_required_capability(node: &Node, required: &[String]) -> Read<String> {
    let name = node.string()?;
    if required.contains(&name) {
        return Ok(name);
    }

    let message = format!("`{name}` is not listed in the skill's `required_capabilities`");
    let error = Diagnostic::error(Code::UnknownCapability, message, &node.span);
    Err(error.suggest(&name, required))
}
