//! Reads the `auth` of an `http` binding or of an MCP server.

use stipule_capabilities::{Auth, OAuthClient};
use stipule_plan::expression::{Expression, Formula};
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report};

use super::headers::find_header;
use super::placeholders;

/// Reads the `auth` of a map that may also have `headers`.
pub(super) fn read(owner: &mut Fields<'_>) -> Option<Auth> {
    let report = owner.report();
    let node = owner.get("auth")?;

    if let Some(header) = find_header(owner.node(), "authorization") {
        let message = "`auth` sets the `Authorization` header, so `headers` cannot set it too";
        report.add(Diagnostic::error(Code::Duplicate, message, &header.key));
    }
    placeholders::check_field(node, report);

    Fields::read(node, "`auth`", report, |fields| {
        match fields.one_of(&["oauth2", "basic"])? {
            ("oauth2", node) => Fields::read(node, "`oauth2`", report, read_oauth),
            (_, node) => Fields::read(node, "`basic`", report, read_basic),
        }
    })
}

fn read_basic(fields: &mut Fields<'_>) -> Option<Auth> {
    let user = fields.required("user", read_text);
    let password = fields.optional("password", read_text);

    Some(Auth::Basic {
        user: user?,
        password,
    })
}

fn read_oauth(fields: &mut Fields<'_>) -> Option<Auth> {
    let report = fields.report();

    let token_url = fields.required("token_url", |node| read_token_url(node, report));
    let client_id = fields.required("client_id", read_text);
    let client_secret = fields.required("client_secret", read_text);

    let mut parameters = Vec::new();
    if let Some(scope) = fields.get("scope")
        && report.keep(scope.each(Node::string)).is_some()
    {
        parameters.push(("scope", Formula::read(scope, report)));
    }
    for key in ["audience", "resource"] {
        if let Some(value) = fields.optional(key, read_text) {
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

fn read_token_url(node: &Node, report: &Report) -> Read<Formula> {
    let text = node.text()?;

    let is_http = text.starts_with("http://") || text.starts_with("https://");
    let starts_with_variable = text.starts_with('$');
    if !is_http && !starts_with_variable {
        report.add(node.invalid("`token_url` must be an http or https address"));
    }
    read_text(node)
}

/// Reads a value as it is spelled, so that the id `007` does not become a number.
fn read_text(node: &Node) -> Read<Formula> {
    let expression = Expression::embedded(node.excerpt()?)?;
    Ok(Formula::from(expression))
}
