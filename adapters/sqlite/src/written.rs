//! The result of a write, with whom to wake once it is committed.

use stipule_engine::RunId;
use stipule_engine::store::Notifier;

/// The result of a write that may have changed more than its caller has asked for.
pub(crate) struct Written<T> {
    pub(crate) value: T,
    pub(crate) changed_routing: bool,
    pub(crate) stored_notices: bool,
    pub(crate) stored_follow_ups: bool,
    /// The runs that have been offered their turns.
    pub(crate) offered: Vec<RunId>,
}

impl<T> Written<T> {
    /// Makes the result of a write that has changed nothing else.
    pub(crate) fn of(value: T) -> Self {
        Self {
            value,
            changed_routing: false,
            stored_notices: false,
            stored_follow_ups: false,
            offered: Vec::new(),
        }
    }

    pub(crate) fn with_value<U>(self, value: U) -> Written<U> {
        Written {
            value,
            changed_routing: self.changed_routing,
            stored_notices: self.stored_notices,
            stored_follow_ups: self.stored_follow_ups,
            offered: self.offered,
        }
    }

    /// Wakes the subscribers, now that the write is committed, and returns its result.
    pub(crate) fn report(self, notifier: &Notifier) -> T {
        if self.changed_routing {
            notifier.registry_changed();
        }
        if self.stored_notices {
            notifier.notices_due();
        }
        if self.stored_follow_ups {
            notifier.follow_ups_stored();
        }
        notifier.turns_offered(&self.offered);
        self.value
    }
}
