//! A capability's `not_applied`: the failures that are known to have had no effect.

use indexmap::IndexMap;
use stipule_capabilities::{HarmlessFailures, McpTransport};
use stipule_contracts::Report;
use stipule_contracts::yaml::{Fields, Node, Read};

use super::{Binding, ServerConfig};

const KEYS: [&str; 3] = ["exit_codes", "statuses", "tool_errors"];

/// `binding` is absent if it could not be read.
pub(super) fn read(
    node: &Node,
    binding: Option<&Binding>,
    servers: &IndexMap<String, ServerConfig>,
    report: &Report,
) -> Option<HarmlessFailures> {
    if let Some(binding) = binding {
        check_keys(node, binding, servers, report);
    }

    Fields::read(node, "`not_applied`", report, |fields| {
        Some(HarmlessFailures {
            exit_codes: fields
                .optional("exit_codes", |list| list.each(exit_code))
                .unwrap_or_default(),
            statuses: fields
                .optional("statuses", |list| list.each(status))
                .unwrap_or_default(),
            tool_errors: fields
                .optional("tool_errors", Node::boolean)
                .unwrap_or(false),
        })
    })
}

/// A key of another kind of binding would do nothing, while its author relied on it.
fn check_keys(
    node: &Node,
    binding: &Binding,
    servers: &IndexMap<String, ServerConfig>,
    report: &Report,
) {
    let (kind, fitting): (&str, &[&str]) = match binding {
        Binding::Http(_) => ("an `http` binding", &["statuses"]),
        Binding::Command(_) => ("a `command` binding", &["exit_codes"]),
        Binding::Mcp { server, .. } => match servers
            .get(server)
            .and_then(|server| server.transport.as_ref())
        {
            Some(McpTransport::Stdio(_)) => {
                ("a tool of an MCP server with a `command`", &["tool_errors"])
            }
            _ => ("an `mcp` binding", &["tool_errors", "statuses"]),
        },
        Binding::Files(_) => ("a `files` binding", &[]),
        Binding::Registered => ("a `registered` binding", &[]),
    };

    for key in KEYS {
        if let Some(value) = node.get(key)
            && !fitting.contains(&key)
        {
            let help = if fitting.is_empty() {
                "remove `not_applied`: this adapter knows by itself whether a call was applied"
                    .to_owned()
            } else {
                format!("it takes {}", stipule_contracts::suggest::listed(fitting))
            };
            report.add(
                value
                    .invalid(format!("`not_applied.{key}` does not apply to {kind}"))
                    .help(help),
            );
        }
    }
}

fn exit_code(node: &Node) -> Read<i32> {
    match node.count().map(u8::try_from) {
        Ok(Ok(code @ 1..)) => Ok(code.into()),
        _ => Err(node.expected("the exit code of a failure, from 1 to 255")),
    }
}

fn status(node: &Node) -> Read<u16> {
    match node.count().map(u16::try_from) {
        Ok(Ok(status @ 300..=599)) => Ok(status),
        _ => Err(node.expected("the HTTP status of a failure, from 300 to 599")),
    }
}
