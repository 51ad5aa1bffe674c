//! The notices that a run's events cause.

use crate::event::{Event, Fact};
use crate::store::{Notice, NoticeKind, NoticeTopic};
use crate::{RunState, WaitKind};

/// Returns the notices for the events of one commit, which have led to `state`.
pub(super) fn notices_of(events: &[Event], state: &RunState) -> Vec<Notice> {
    let mut notices = Vec::new();
    for event in events {
        let Some(kind) = kind_of(event, state) else {
            continue;
        };
        let step = if event.path.is_root() {
            None
        } else {
            Some(event.path.clone())
        };

        let topic = NoticeTopic::Run {
            run: state.header.id.clone(),
            workflow: state.header.workflow.clone(),
            step,
        };
        notices.push(Notice { kind, topic });
    }
    notices
}

fn kind_of(event: &Event, state: &RunState) -> Option<NoticeKind> {
    match &event.fact {
        Fact::Succeeded(_) if event.path.is_root() => Some(NoticeKind::RunSucceeded),
        Fact::Failed { .. } if event.path.is_root() => Some(NoticeKind::RunFailed),
        // Nobody is told of a wait that the same commit gives up.
        Fact::WaitOpened(_) => match state.wait_at(&event.path)?.kind {
            WaitKind::Approval => Some(NoticeKind::Approval),
            WaitKind::InDoubt => Some(NoticeKind::InDoubt),
            WaitKind::Event | WaitKind::Timer => None,
        },
        _ => None,
    }
}
