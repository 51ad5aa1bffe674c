//! The tests that every store must pass. They name no database.
//!
//! Each case gets two handles on one empty store, which stand for two processes.
#![warn(missing_docs)]
#![expect(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

pub mod blobs;
pub mod changes;
pub mod decisions;
pub mod deletion;
pub mod events;
pub mod failures;
pub mod feedback;
pub mod firings;
mod fixtures;
pub mod follow_ups;
pub mod notices;
pub mod queries;
pub mod queues;
pub mod races;
pub mod registry;
pub mod runs;

/// Makes a test of each case. `$open` gives whatever must live as long as the store, and the two
/// handles.
#[macro_export]
macro_rules! store_tests {
    ($open:expr) => {
        $crate::store_tests!($open; runs:
            a_run_has_one_driver_until_that_dies_and_is_fenced_off
            a_driver_cannot_release_a_run_with_unread_messages
            a_key_admits_one_run
            concurrent_writes_keep_each_run_in_order
            runs_are_due_when_interrupted_answered_or_out_of_time
            a_timer_wakes_a_run_without_asking_a_person
        );
        $crate::store_tests!($open; events:
            an_event_wakes_every_run_that_listens_and_is_stored_once
            a_run_gets_the_events_that_came_before_it_listened
            a_run_gets_the_events_since_it_was_asked_for
            data_that_no_wait_accepts_is_refused
            a_fenced_driver_does_not_listen
            a_fork_gets_the_events_that_its_parent_has_left
            a_queued_run_does_not_get_what_an_earlier_run_has_taken
            events_come_in_pages_newest_first
            an_old_event_is_kept_only_for_an_unfinished_run
            an_events_data_goes_with_the_run_that_took_it
            pruning_erases_the_old_events_that_no_run_can_get
            pruning_keeps_the_events_of_a_pending_firing
        );
        $crate::store_tests!($open; queues:
            turns_are_given_in_order_of_arrival
            a_queued_run_is_stored_with_only_its_admission
            a_busy_queue_rejects_a_run_that_may_not_wait
            a_run_stays_queued_until_it_takes_its_turn
            a_run_that_ends_leaves_its_queue_and_a_failed_one_joins_again
        );
        $crate::store_tests!($open; firings:
            a_firing_is_stored_once_and_keeps_its_payload_until_it_is_done
            firings_come_in_pages_in_either_order
            a_firing_keeps_its_files_while_it_needs_them
            a_firings_id_outlasts_its_run_until_it_may_be_forgotten
            a_schedule_is_served_since_it_was_first_seen
        );
        $crate::store_tests!($open; notices:
            a_notice_is_stored_with_its_entry_for_each_destination
            a_notice_is_leased_until_it_is_delivered_or_given_up
            a_rollback_by_hand_stores_one_notice
            a_rollback_by_a_guard_stores_one_notice
            an_undelivered_notice_goes_with_its_run_or_when_it_is_old
        );
        $crate::store_tests!($open; races:
            an_event_that_races_a_listener_arrives_once
            a_run_that_arrives_as_another_ends_gets_the_turn
            of_two_rivals_one_wins
            two_senders_never_lease_one_notice
            crossing_writes_all_go_through
        );
        $crate::store_tests!($open; queries:
            runs_come_in_pages_newest_first
            runs_are_found_by_skill_and_by_parent
        );
        $crate::store_tests!($open; registry:
            of_two_that_publish_at_once_one_wins
            a_key_is_sampled_once_and_has_one_score
            all_of_a_skills_rollouts_stay_readable
            a_pair_is_scored_once_both_decisions_are
            a_sample_of_a_missing_rollout_does_not_fail_its_commit
            a_refused_change_or_a_fenced_sample_leaves_a_rollout_as_it_was
            cached_answers_expire
        );
        $crate::store_tests!($open; feedback:
            feedback_is_read_back_as_it_was_given
            the_guards_get_the_mean_of_each_scorers_latest_score
            feedback_in_an_entry_shares_the_fate_of_its_commit
            a_monitors_error_is_counted_and_is_no_score
            a_correction_leaves_the_scores_of_deleted_runs_in_the_guards
            scores_that_race_their_samples_and_each_other_all_count
        );
        $crate::store_tests!($open; follow_ups:
            a_follow_up_is_leased_once_at_a_time_by_the_process_that_stored_it
            a_dead_processs_follow_ups_are_adopted_by_one_other
            a_shadow_is_stored_with_its_sample_exactly_once
            only_a_shadow_that_can_become_a_sample_is_stored
            a_shadow_is_dropped_once_its_rollout_has_moved_on
            a_postponed_follow_up_is_finished_by_whoever_is_first
            a_result_that_cannot_be_stored_leaves_its_follow_up
            follow_ups_go_with_their_runs
            rivals_shadow_each_key_once
        );
        $crate::store_tests!($open; decisions:
            rows_are_added_up_within_a_period
            a_fenced_driver_adds_no_rows
            scores_go_to_the_latest_attempt_and_outlast_the_run
            concurrent_scores_all_count
            runs_are_found_by_their_decisions
            rows_are_read_by_run_and_by_series
        );
        $crate::store_tests!($open; deletion:
            pruning_keeps_what_is_unfinished_or_in_use
            pruning_takes_cached_answers_and_stray_shadows_along
            a_pruned_sample_still_counts_once_and_takes_no_score
            deleting_a_run_takes_only_what_is_its_own
            only_an_ended_run_can_be_deleted
        );
        $crate::store_tests!($open; blobs:
            a_blob_is_deleted_with_the_last_run_that_uses_it
            a_release_keeps_its_blobs
            an_unused_blob_is_kept_only_while_it_is_held
            a_write_that_names_a_missing_blob_stores_nothing
        );
        $crate::store_tests!($open; changes:
            changes_of_this_process_wake_subscribers_at_once
            a_runs_subscriber_sees_each_change_of_another_process
            a_driver_is_woken_by_messages_and_not_by_its_commits
            the_subscriber_to_due_runs_is_woken_when_time_is_up
            the_registrys_subscriber_sees_releases_and_routings_but_not_samples
            a_turn_and_an_event_wake_subscribers
            pending_firings_and_due_notices_wake_subscribers
            follow_ups_wake_their_owner_and_then_whoever_can_adopt_them
        );
        $crate::store_tests!($open; failures:
            a_write_that_fails_takes_no_other_with_it
            a_run_that_has_just_been_pruned_is_reported_as_pruned
        );
    };
    ($open:expr; $module:ident: $($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (_guard, first, second) = $open;
            $crate::$module::$case(first, second).await;
        }
    )*};
}
