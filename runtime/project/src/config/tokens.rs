//! `server.tokens`: who may call `stipule serve`.

use serde::Serialize;
use stipule_contracts::Report;
use stipule_contracts::yaml::{Fields, Node};

use super::secrets::variable_name;
use super::variables::from_environment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Run,
    Read,
    Approve,
    Feedback,
    Rollout,
}

impl Right {
    pub const WORDS: &[(&str, Self)] = &[
        ("run", Self::Run),
        ("read", Self::Read),
        ("approve", Self::Approve),
        ("feedback", Self::Feedback),
        ("rollout", Self::Rollout),
    ];

    pub fn name(self) -> &'static str {
        Self::WORDS[self as usize].0
    }
}

#[derive(Clone, Debug)]
pub struct TokenConfig {
    pub principal: String,
    /// The environment variable that holds the token.
    pub variable: String,
    pub may: Vec<Right>,
}

impl TokenConfig {
    /// The token of whoever has started the server, who may do everything.
    pub fn of_operator(principal: String) -> Self {
        let may = Right::WORDS.iter().map(|(_, right)| *right).collect();
        Self {
            principal,
            variable: "STIPULE_TOKEN".to_owned(),
            may,
        }
    }

    pub fn secret(&self) -> Option<String> {
        from_environment(&self.variable)
    }
}

pub(super) fn read(server: &Node, report: &Report) -> Vec<TokenConfig> {
    let token = |fields: &mut Fields<'_>| {
        let principal = fields.required("principal", Node::string);
        let variable = fields.required("token_env", |node| {
            variable_name(node, "token_env", "ALICE_TOKEN")
        });
        let may = fields.required("may", |list| {
            list.each(|node| node.word("right", Right::WORDS))
        });
        Some(TokenConfig {
            principal: principal?,
            variable: variable?,
            may: may?,
        })
    };
    let tokens = Fields::read(server, "`server`", report, |fields| {
        let written = fields.optional("tokens", Node::list)?.iter();
        Some(
            written
                .filter_map(|node| Fields::read(node, "a token", report, token))
                .collect(),
        )
    });
    tokens.unwrap_or_default()
}
