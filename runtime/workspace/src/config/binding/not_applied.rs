//! Reads a capability's `not_applied`: the failures that are known to have had no effect.

use indexmap::IndexMap;
use stipule_capabilities::{HarmlessFailures, McpTransport};
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Report, suggest};

use super::{Binding, ServerConfig};

const KEYS: [&str; 3] = ["exit_codes", "statuses", "tool_errors"];

/// Reads the value of `not_applied`. `binding` is `None` if it could not be read.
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
        let exit_codes = fields.optional("exit_codes", |list| list.each(read_exit_code));
        let statuses = fields.optional("statuses", |list| list.each(read_status));
        let tool_errors = fields.optional("tool_errors", Node::boolean);

        Some(HarmlessFailures {
            exit_codes: exit_codes.unwrap_or_default(),
            statuses: statuses.unwrap_or_default(),
            tool_errors: tool_errors.unwrap_or(false),
        })
    })
}

/// Reports the keys that belong to another kind of binding. They would do nothing, while their
/// author relied on them.
fn check_keys(
    node: &Node,
    binding: &Binding,
    servers: &IndexMap<String, ServerConfig>,
    report: &Report,
) {
    let (kind, allowed_keys): (&str, &[&str]) = match binding {
        Binding::Http(_) => ("an `http` binding", &["statuses"]),
        Binding::Command(_) => ("a `command` binding", &["exit_codes"]),
        Binding::Mcp { server, .. } if servers.get(server).is_some_and(uses_stdio) => {
            ("a tool of an MCP server with a `command`", &["tool_errors"])
        }
        Binding::Mcp { .. } => ("an `mcp` binding", &["tool_errors", "statuses"]),
        Binding::Files(_) => ("a `files` binding", &[]),
        Binding::Scripts(_) => ("a `scripts` binding", &["exit_codes"]),
        Binding::Registered => ("a `registered` binding", &[]),
    };

    for key in KEYS {
        let Some(value) = node.get(key) else { continue };
        if allowed_keys.contains(&key) {
            continue;
        }

        let error = value.invalid(format!("`not_applied.{key}` does not apply to {kind}"));
        let help = if allowed_keys.is_empty() {
            "remove `not_applied`: this adapter already detects whether a call was applied"
                .to_owned()
        } else {
            format!("this binding accepts {}", suggest::listed(allowed_keys))
        };
        report.add(error.help(help));
    }
}

fn uses_stdio(server: &ServerConfig) -> bool {
    matches!(server.transport, Some(McpTransport::Stdio(_)))
}

fn read_exit_code(node: &Node) -> Read<i32> {
    match node.count() {
        Ok(code @ 1..=255) => Ok(code as i32),
        _ => Err(node.expected("the exit code of a failure, from 1 to 255")),
    }
}

fn read_status(node: &Node) -> Read<u16> {
    match node.count() {
        Ok(status @ 300..=599) => Ok(status as u16),
        _ => Err(node.expected("the HTTP status of a failure, from 300 to 599")),
    }
}
