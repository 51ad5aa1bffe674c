//! Reads `server.tokens`, which says who may call `stipule serve`.

use std::borrow::Cow;

use serde::Serialize;
use stipule_source::Report;
use stipule_source::yaml::{Fields, Node};

use super::secrets::read_variable_name;
use super::variables::from_environment;

/// Something that the holder of a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// The holder may start runs.
    Run,
    /// The holder may read runs and their decisions.
    Read,
    /// The holder may answer a run that waits for a person.
    Approve,
    /// The holder may give feedback on decisions.
    Feedback,
    /// The holder may control rollouts.
    Rollout,
    /// The holder may send events.
    Event,
}

impl Right {
    /// Lists every right with its name in `stipule.yaml`, in the order of the variants.
    pub const NAMES: &[(&str, Self)] = &[
        ("run", Self::Run),
        ("read", Self::Read),
        ("approve", Self::Approve),
        ("feedback", Self::Feedback),
        ("rollout", Self::Rollout),
        ("event", Self::Event),
    ];

    /// Returns the name of the right in `stipule.yaml`.
    pub fn name(self) -> &'static str {
        let (name, _) = Self::NAMES[self as usize];
        name
    }
}

// A derived schema would copy the doc comments above into the OpenAPI document.
impl schemars::JsonSchema for Right {
    fn schema_name() -> Cow<'static, str> {
        "Right".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let names: Vec<_> = Self::NAMES.iter().map(|(name, _)| name).collect();
        schemars::json_schema!({"type": "string", "enum": names})
    }
}

/// One entry of `server.tokens`.
#[derive(Clone, Debug)]
pub struct TokenConfig {
    /// The name that the holder's actions are recorded under.
    pub principal: String,
    /// The environment variable that holds the token.
    pub variable: String,
    /// What the holder may do.
    pub rights: Vec<Right>,
}

impl TokenConfig {
    /// Returns the token of the person who started the server, who has every right.
    pub fn operator(principal: String) -> Self {
        Self {
            principal,
            variable: "STIPULE_TOKEN".to_owned(),
            rights: Right::NAMES.iter().map(|(_, right)| *right).collect(),
        }
    }

    /// Reads the token itself from the environment.
    pub fn secret(&self) -> Option<String> {
        from_environment(&self.variable)
    }
}

/// Reads the tokens under the `server` key. A token with errors is left out.
pub(super) fn read(server: &Node, report: &Report) -> Vec<TokenConfig> {
    Fields::read(server, "`server`", report, read_tokens).unwrap_or_default()
}

fn read_tokens(server: &mut Fields<'_>) -> Option<Vec<TokenConfig>> {
    // The settings of notices read this key.
    server.get("public_url");

    let nodes = server.optional("tokens", Node::list)?;
    let tokens = nodes
        .iter()
        .filter_map(|node| Fields::read(node, "a token", server.report(), read_token));
    Some(tokens.collect())
}

fn read_token(fields: &mut Fields<'_>) -> Option<TokenConfig> {
    let principal = fields.required("principal", Node::string);
    let variable = fields.required("token_env", |node| {
        read_variable_name(node, "token_env", "ALICE_TOKEN")
    });
    let rights = fields.required("may", |list| {
        list.each(|node| node.word("right", Right::NAMES))
    });

    Some(TokenConfig {
        principal: principal?,
        variable: variable?,
        rights: rights?,
    })
}
