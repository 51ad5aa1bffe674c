//! Checking how a capability is reached.

use indexmap::IndexMap;
use stipule_contracts::Report;
use stipule_contracts::yaml::{Fields, Node};
use stipule_plan::expression::Formula;

pub(super) fn read(fields: &mut Fields<'_>, servers: &IndexMap<String, ()>) -> Option<()> {
    let report = fields.report();
    for key in ["idempotency_key", "env"] {
        fields.get(key).inspect(|node| formula(node, report));
    }
    match fields.one_of(&["http", "command", "files", "mcp"])? {
        ("http", node) => Fields::read(node, "an `http` binding", report, |fields| {
            fields.optional("method", Node::text);
            let parts = [fields.require("url"), fields.get("headers"), fields.get("query"), fields.get("body")];
            parts.into_iter().flatten().for_each(|node| formula(node, report));
            Some(())
        }),
        ("files", node) => Fields::read(node, "a `files` binding", report, |fields| {
            fields.required("root", Node::text);
            fields.required("action", |node| node.word("action", &[("read", ()), ("list", ()), ("write", ())]))
        }),
        ("mcp", node) => Fields::read(node, "an `mcp` binding", report, |fields| {
            fields.required("tool", Node::text);
            fields.required("server", |node| {
                node.word("MCP server", &servers.keys().map(|name| (name.as_str(), ())).collect::<Vec<_>>())
            })
        }),
        (_, command) => report.keep(command.list()).map(drop),
    }
}

pub(super) fn server(node: &Node, report: &Report) -> Option<()> {
    Fields::read(node, "an MCP server", report, |fields| {
        let parts =
            [fields.one_of(&["command", "url"]).map(|(_, node)| node), fields.get("env"), fields.get("headers")];
        parts.into_iter().flatten().for_each(|node| formula(node, report));
        Some(())
    })
}

fn formula(node: &Node, report: &Report) {
    for expression in Formula::read(node, report).expressions() {
        expression.unknown_names(&["args", "secrets", "vars"]).into_iter().for_each(|unknown| report.add(unknown));
    }
}
