//! Renders the results of `stipule notices`.

use serde_json::json;
use stipule_service::{SentNotices, UndeliveredNotice};
use stipule_source::json::to_text;

use super::layout::{Row, table};
use super::style::{DIM, styled};
use super::text::escape_controls;
use super::units::{counted, timestamp};

const HEADINGS: [&str; 6] = ["TYPE", "ABOUT", "TO", "ATTEMPTS", "NEXT", "WHY"];

/// Renders a row for each undelivered notice.
pub(crate) fn list(notices: &[UndeliveredNotice]) -> String {
    if notices.is_empty() {
        return "There are no undelivered notices.".to_owned();
    }

    let mut rows = vec![HEADINGS.map(|heading| styled(DIM, heading)).to_vec()];
    rows.extend(notices.iter().map(row));
    table(&rows)
}

/// Renders how many notices were delivered, and what kept the others back.
pub(crate) fn sent(sent: &SentNotices) -> String {
    let mut lines = vec![format!("Delivered {}.", counted(sent.delivered, "notice"))];
    for failure in &sent.failures {
        let line = format!(
            "Not delivered to `{}`: {}.",
            failure.destination, failure.error
        );
        lines.push(escape_controls(&line));
    }
    lines.join("\n")
}

fn row(notice: &UndeliveredNotice) -> Row {
    let about = notice.data.get("run").unwrap_or(&notice.data["skill"]);
    let next = match notice.next_at {
        Some(time) => timestamp(time),
        None => "given up".to_owned(),
    };

    vec![
        to_text(&json!(notice.kind)).into_owned(),
        escape_controls(&to_text(about)),
        escape_controls(&notice.destination),
        notice.attempts.to_string(),
        next,
        escape_controls(notice.error.as_deref().unwrap_or_default()),
    ]
}
