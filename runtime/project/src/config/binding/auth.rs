//! Reading `auth`, of an `http` binding or of an MCP server.

use stipule_capabilities::{Auth, OAuthClient};
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report};
use stipule_plan::expression::{Expression, Formula};

use super::placeholders;
use crate::config::variables::expressions;

/// Reads the `auth` of a map that may also have `headers`.
pub(super) fn read(owner: &mut Fields<'_>) -> Option<Auth> {
    let report = owner.report();
    let node = owner.get("auth")?;

    if let Some(header) = super::http::header(owner.node(), "authorization") {
        let message = "`auth` sets the `Authorization` header, so `headers` cannot set it too";
        report.add(Diagnostic::error(Code::Duplicate, message, &header.key));
    }
    placeholders::check(node, report);

    Fields::read(node, "`auth`", report, |fields| {
        match fields.one_of(&["oauth2", "basic"])? {
            ("oauth2", node) => Fields::read(node, "`oauth2`", report, oauth),
            (_, node) => Fields::read(node, "`basic`", report, basic),
        }
    })
}

/// One token serves many calls, so no argument may have a say in it.
pub(super) fn check_names(node: &Node, report: &Report) {
    for expression in expressions(node) {
        for unknown in expression.unknown_names(&["secrets", "vars"]) {
            report.add(unknown);
        }
    }
}

fn basic(fields: &mut Fields<'_>) -> Option<Auth> {
    let report = fields.report();
    let user = fields.require("user").and_then(|node| text(node, report));
    let password = fields.get("password").and_then(|node| text(node, report));
    Some(Auth::Basic {
        user: user?,
        password,
    })
}

fn oauth(fields: &mut Fields<'_>) -> Option<Auth> {
    let report = fields.report();
    let token_url = fields
        .require("token_url")
        .and_then(|node| address(node, report));
    let client_id = fields
        .require("client_id")
        .and_then(|node| text(node, report));
    let client_secret = fields
        .require("client_secret")
        .and_then(|node| text(node, report));

    let mut parameters = Vec::new();
    if let Some(scope) = fields.get("scope")
        && report.keep(scope.each(Node::string)).is_some()
    {
        parameters.push(("scope", Formula::read(scope, report)));
    }
    for key in ["audience", "resource"] {
        if let Some(value) = fields.get(key).and_then(|node| text(node, report)) {
            parameters.push((key, value));
        }
    }

    Some(Auth::OAuth(OAuthClient {
        token_url: token_url?,
        client_id: client_id?,
        client_secret: client_secret?,
        parameters,
    }))
}

fn address(node: &Node, report: &Report) -> Option<Formula> {
    let written = report.keep(node.text())?;
    if !["http://", "https://", "$"]
        .iter()
        .any(|start| written.starts_with(start))
    {
        report.add(node.invalid("`token_url` must be an http or https address"));
    }
    text(node, report)
}

/// Reads a value as it is spelled, so that the id `007` does not become a number.
fn text(node: &Node, report: &Report) -> Option<Formula> {
    let expression = node.excerpt().and_then(Expression::embedded);
    Some(super::http::formula_of(report.keep(expression)?))
}
