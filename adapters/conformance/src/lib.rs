//! What the engine relies on a store for. It names no database.
//!
//! Each case gets two handles on one empty store, which stand for two processes.
#![expect(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

pub mod failing;
pub mod releasing;
pub mod runs;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::store::{Admitted, Entry, Lease, NewRun};
use stipule_engine::{RunId, Status, Store, Timestamp};

/// Makes a test of each case. `$open` gives whatever must live as long as the store, and the two
/// handles.
#[macro_export]
macro_rules! store_tests {
    ($open:expr) => {
        $crate::store_tests!($open; runs:
            a_run_has_one_driver_until_that_dies_and_is_fenced_off
            a_driver_cannot_let_go_of_a_run_with_unread_letters
            a_key_admits_one_run
            writes_at_once_keep_each_run_in_order
            runs_come_in_pages_newest_first
            runs_are_due_when_interrupted_answered_or_out_of_time
            pruning_keeps_what_is_unfinished_or_in_use
        );
        $crate::store_tests!($open; releasing:
            of_two_that_publish_at_once_one_wins
            a_key_is_sampled_once_and_scored_once
            a_refused_change_or_a_fenced_sample_leaves_a_rollout_as_it_was
            cached_answers_grow_old
            pruning_takes_cached_answers_and_stray_shadows_along
            a_pruned_sample_still_counts_once_and_takes_no_score
        );
        $crate::store_tests!($open; failing:
            a_write_that_fails_takes_no_other_with_it
            a_run_that_has_just_been_pruned_is_said_to_be
        );
    };
    ($open:expr; $module:ident: $($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (_place, first, second) = $open;
            $crate::$module::$case(first, second).await;
        }
    )*};
}

fn entry(events: &str, status: Status) -> Entry {
    Entry {
        events: Some(events.to_owned()),
        ..Entry::of(status)
    }
}

fn digest(text: &str) -> Digest {
    Digest::of(&json!(text))
}

/// It is pinned to one content, which is its id.
fn new_run(id: &str) -> NewRun {
    let (workflow, contents) = ("flow".to_owned(), [(digest(id), id.to_owned())].into());
    NewRun {
        id: RunId(id.to_owned()),
        workflow,
        started_at: Timestamp(1),
        key: None,
        shadow_of: None,
        contents,
    }
}

async fn admit<S: Store>(store: &S, run: NewRun, entry: Entry) -> Lease {
    match store.admit(run, entry).await.unwrap() {
        Admitted::New(lease) => lease,
        known => panic!("{known:?}"),
    }
}
