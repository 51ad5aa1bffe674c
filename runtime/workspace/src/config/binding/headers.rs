//! Looks into the `headers` of a binding or of an MCP server.

use stipule_source::yaml::{Entry, Node};

/// Finds a header in the `headers` of a binding or server, in any letter case.
pub(super) fn find_header<'a>(owner: &'a Node, name: &str) -> Option<&'a Entry> {
    let headers = owner.get("headers")?.map().ok()?;
    headers
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, entry)| entry)
}
