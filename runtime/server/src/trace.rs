//! The trace that a request is a part of.

use axum::http::HeaderMap;
use stipule_engine::trace::TraceParent;

/// Returns the span that the `traceparent` header names. Two such headers name none.
pub(crate) fn calling_span(headers: &HeaderMap) -> Option<TraceParent> {
    let mut values = headers.get_all("traceparent").iter();
    let only = values.next()?;
    if values.next().is_some() {
        return None;
    }
    TraceParent::parse(only.to_str().ok()?)
}
