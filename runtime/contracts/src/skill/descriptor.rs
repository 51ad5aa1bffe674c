//! Reads `skill.yaml`, which is enough to list and choose skills.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_source::frontmatter::Document;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Files, Report};

use super::{Risk, SkillId, SkillMetadata, dotted_name, parse_version, text_schema};
use crate::Version;

pub(super) const SKILL_MD_FILE: &str = "SKILL.md";

const MODES: &[(&str, Mode)] = &[("json", Mode::Json), ("text", Mode::Text)];
const COST_HINTS: &[(&str, &str)] = &[("low", "low"), ("medium", "medium"), ("high", "high")];

/// How a skill is asked, and how it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    /// Its input and its answer are JSON that fits its own schemas.
    #[default]
    Json,
    /// It is sent `task` as plain text, and its answer is `text`, as with a plain SKILL.md.
    Text,
}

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
    pub(super) mode: Mode,
    /// The path of the descriptor itself.
    pub(super) path: PathBuf,
    /// Whether the description is that of the SKILL.md, since the descriptor has none.
    pub(super) inherits_description: bool,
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
    mode: Mode,
}

impl Descriptor {
    /// Reads the descriptor at `path`. Fails only if its id or its version cannot be read. Other
    /// mistakes are kept in [`Self::problems`].
    pub fn read(files: &Files, path: &Path) -> Result<Self, Vec<Diagnostic>> {
        let folder = path.parent().unwrap_or(path);
        let files = files.including(folder);
        let node = files.document(path, None).map_err(|error| vec![error])?;

        let report = Report::default();
        let header = Fields::read(&node, "a skill descriptor", &report, read_header);
        let problems = report.finish();
        let Some(mut header) = header else {
            return Err(problems);
        };

        let inherits_description = header.metadata.description.is_none();
        if inherits_description {
            header.metadata.description = description_in_skill_md(&files, folder);
        }

        Ok(Self {
            id: header.id,
            version: header.version,
            folder: folder.to_owned(),
            owner: header.owner,
            metadata: header.metadata,
            mode: header.mode,
            path: path.to_owned(),
            inherits_description,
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
        let mut listing = Listing {
            id: self.id.clone(),
            version: self.version.clone(),
            owner: self.owner.clone(),
            path: Files::show(&self.folder),
            metadata: self.metadata.clone(),
            input_schema: as_written("input_schema"),
            output_schema: as_written("output_schema"),
            context: as_written("context"),
        };
        if self.mode == Mode::Text {
            listing.input_schema = text_schema("task");
            listing.output_schema = text_schema("text");
        }
        listing
    }
}

fn description_in_skill_md(files: &Files, folder: &Path) -> Option<String> {
    let path = files.find(folder, &[SKILL_MD_FILE])?;
    let source = files.read(&path).ok()?;
    Document::parse(&source).text("description")
}

fn read_header(fields: &mut Fields<'_>) -> Option<Header> {
    let id = fields.required("id", read_id);
    let version = fields.required("version", read_version);

    let mode = fields.optional("mode", |node| node.word("mode", MODES));
    let mode = mode.unwrap_or_default();

    // These lead to other files, and are read with the package. Asking for them makes them known.
    fields.get("instructions");
    if mode == Mode::Text {
        refuse_keys_of_json_mode(fields);
    } else {
        for key in ["input_schema", "output_schema"] {
            fields.require(key);
        }
        for key in ["prompt", "examples", "context"] {
            fields.get(key);
        }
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
        mode,
    })
}

fn refuse_keys_of_json_mode(fields: &mut Fields<'_>) {
    for key in [
        "input_schema",
        "output_schema",
        "prompt",
        "examples",
        "context",
    ] {
        if let Some(node) = fields.get(key) {
            let error = node.invalid(format!("a skill with `mode: text` cannot have `{key}`"));
            let help = "such a skill takes `{task}` and returns `{text}`; for schemas of your own, \
                        remove `mode`";
            fields.report().add(error.help(help));
        }
    }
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
