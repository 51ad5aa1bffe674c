//! What the server does unasked: reloading the project, and recovering runs that nobody drives.

use std::sync::Arc;

use stipule_engine::RunId;
use stipule_service::{Fingerprint, Snapshot};
use stipule_workspace::{Error, Result};

use crate::state::ServerState;
use crate::tasks::Slot;

/// Recovery may use this many slots beyond `max_runs`, so that a full server still fires timeouts.
const SPARE_SLOTS: usize = 64;

/// Checks the project again whenever its files or its published skills change, until a shutdown.
pub(crate) async fn reload_on_change(state: Arc<ServerState>, mut fingerprint: Fingerprint) {
    let closing = state.tasks.closing();
    while closing
        .run_until_cancelled(fingerprint.changed())
        .await
        .is_some()
    {
        let Ok(loaded) = Snapshot::load(&state.live, state.versions).await else {
            return;
        };
        fingerprint = loaded.fingerprint;

        match loaded.snapshot {
            Ok(snapshot) => {
                state.replace_snapshot(Arc::new(snapshot), None);
                state
                    .live
                    .notifier()
                    .note("the project has changed, and was reloaded");
            }
            Err(error) => keep_last_good_snapshot(&state, &error).await,
        }
    }
}

async fn keep_last_good_snapshot(state: &ServerState, error: &Error) {
    let mut snapshot = Arc::clone(&state.served().snapshot);
    if let Ok(updated) = snapshot.with_current_access_rules(&state.live).await {
        snapshot = Arc::new(updated);
    }

    state.replace_snapshot(snapshot, Some(error.to_string()));
    state.live.notifier().warn(&format!(
        "the project has errors, so its last valid version is still served:\n{error}"
    ));
}

/// Takes on each run that is due, until a shutdown.
pub(crate) async fn recover_due_runs(state: Arc<ServerState>) {
    let mut due_runs = state.live.due_runs().await;
    loop {
        // Taking only half of the room leaves the rest to new requests.
        let room = (state.options.max_runs + SPARE_SLOTS).saturating_sub(state.tasks.active());
        let due = due_runs.take(room.div_ceil(2)).await;
        due_runs.report(due.as_ref().err());

        for run in due.unwrap_or_default() {
            let Ok(slot) = state.tasks.slot_for_stored_run() else {
                return;
            };
            state.tasks.spawn(recover(Arc::clone(&state), run, slot));
        }

        if state
            .tasks
            .closing()
            .run_until_cancelled(due_runs.changed())
            .await
            .is_none()
        {
            return;
        }
    }
}

async fn recover(state: Arc<ServerState>, run: RunId, _slot: Slot) {
    if let Err(error) = pick_up_and_drive(&state, &run).await {
        state
            .live
            .notifier()
            .warn(&format!("run {run} cannot be resumed: {error}"));
    }
}

/// Takes on a run that is due, and drives it if this process becomes its driver.
pub(crate) async fn pick_up_and_drive(state: &ServerState, run: &RunId) -> Result<()> {
    let runs = state.served().snapshot.services.runs().await?;
    if let Some(accepted) = runs.pick_up(run).await? {
        state.tasks.drive_if_here(accepted).await;
    }
    Ok(())
}
