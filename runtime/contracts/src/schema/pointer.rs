//! Helpers for JSON pointers, such as `/properties/name`.

/// Escapes a key so that it is one token of a pointer.
pub(super) fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Returns what follows `ancestor` in a pointer that leads to it or into it.
pub(super) fn strip_ancestor<'a>(pointer: &'a str, ancestor: &str) -> Option<&'a str> {
    let rest = pointer.strip_prefix(ancestor)?;
    if rest.is_empty() || rest.starts_with('/') {
        Some(rest)
    } else {
        None
    }
}
