//! Renders which events have ended a wait, and which have missed one.

use stipule_engine::record::WaitOutcome;
use stipule_engine::{Status, Timestamp};
use stipule_service::NearMiss;

use super::style::{BOLD, status_mark, styled};
use super::text::brief_text;
use super::units::timestamp;

/// Says who has sent an event and when, in words that follow "the event".
pub(super) fn origin(id: Option<&str>, sender: &str, sent_at: Timestamp) -> String {
    let mut text = format!("from {} at {}", brief_text(sender), timestamp(sent_at));
    if let Some(id) = id {
        text += &format!(" (ID `{}`)", brief_text(id));
    }
    text
}

/// Says which event has ended a wait, or that it has timed out.
pub(super) fn wait_outcome(wait: &WaitOutcome) -> String {
    let step = styled(BOLD, &wait.step);
    let event = format!("`{}` with the key `{}`", wait.event, brief_text(&wait.key));

    let Some(taken) = &wait.taken else {
        let mark = status_mark(Status::Failed);
        let time = timestamp(wait.expires_at);
        return format!("{mark} {step} timed out at {time}, waiting for the event {event}");
    };
    let mark = status_mark(Status::Succeeded);
    let origin = origin(taken.id.as_deref(), &taken.sender, taken.sent_at);
    format!("{mark} {step} took the event {event} {origin}")
}

/// Says that a run waits for an event's key in another spelling.
pub(crate) fn near_miss(near_miss: &NearMiss) -> String {
    format!(
        "Run {} waits for the key `{}`. Keys are compared as text, so send the event with that \
         key to wake it.",
        near_miss.run,
        brief_text(&near_miss.key)
    )
}
