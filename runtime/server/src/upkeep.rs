//! What the server does unasked: reloading the project, taking up work, and deleting old records.

use std::sync::Arc;

use stipule_engine::{RunId, Status};
use stipule_service::{Fingerprint, Snapshot, expire_old_records};
use stipule_workspace::{Error, Result};
use tokio::sync::mpsc;

use crate::state::ServerState;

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

/// Deletes old events, firings and notices now and then, until a shutdown.
pub(crate) async fn expire_records(state: Arc<ServerState>) {
    let closing = state.tasks.closing();
    closing
        .run_until_cancelled(expire_old_records(&state.live))
        .await;
}

/// Takes up the shadows and judges that dead processes have left, until a shutdown.
pub(crate) async fn adopt_follow_ups(state: Arc<ServerState>) {
    // On a cluster the workers do that, since a server need not have any model's key.
    if state.live.has_workers().await {
        return;
    }
    let current = || state.served().snapshot.services.clone();
    let closing = state.tasks.closing();
    closing
        .run_until_cancelled(state.live.adopt_follow_ups(current))
        .await;
}

/// Takes on each run that is due, until a shutdown.
pub(crate) async fn recover_due_runs(state: Arc<ServerState>) {
    let mut due_runs = state.live.due_runs().await;
    let (settle, mut settled) = mpsc::unbounded_channel();
    loop {
        while let Ok(run) = settled.try_recv() {
            due_runs.settle(&run);
        }
        let due = due_runs.take(room_for_due_runs(&state)).await;
        due_runs.report(due.as_ref().err());

        for run in due.unwrap_or_default() {
            let settle = settle.clone();
            spawn_recovery(&state, run, move |run| _ = settle.send(run));
        }

        tokio::select! {
            () = due_runs.changed() => {}
            () = state.tasks.run_due() => {}
            () = state.tasks.closing().cancelled() => return,
        }
    }
}

/// Takes on the runs that an event has woken, at once. Those for which there is no room stay due.
pub(crate) fn wake_runs(state: &Arc<ServerState>, runs: &[RunId]) {
    for run in runs.iter().take(room_for_due_runs(state)) {
        spawn_recovery(state, run.clone(), drop);
    }
}

/// Taking only half of the room leaves the rest to new requests.
fn room_for_due_runs(state: &ServerState) -> usize {
    let room = (state.options.max_runs + SPARE_SLOTS).saturating_sub(state.tasks.active());
    room.div_ceil(2)
}

/// Takes on a run in the background, and calls `on_rest` if it has then ended or begun to wait.
fn spawn_recovery(
    state: &Arc<ServerState>,
    run: RunId,
    on_rest: impl FnOnce(RunId) + Send + 'static,
) {
    // After a shutdown has begun, the run stays due for the next server.
    let Ok(slot) = state.tasks.slot_for_stored_run() else {
        return;
    };

    let shared = Arc::clone(state);
    state.tasks.spawn(async move {
        let _slot = slot;
        match pick_up_and_drive(&shared, &run).await {
            Ok(None | Some(Status::Interrupted)) => {}
            Ok(Some(_)) => on_rest(run),
            Err(error) => shared
                .live
                .notifier()
                .warn(&format!("run {run} cannot be resumed: {error}")),
        }
    });
}

/// Takes on a run that is due. If this process becomes its driver, it drives the run, and returns
/// the status that it has left the run in.
pub(crate) async fn pick_up_and_drive(state: &ServerState, run: &RunId) -> Result<Option<Status>> {
    let runs = state.served().snapshot.services.runs().await?;
    match runs.pick_up(run).await? {
        Some(accepted) if accepted.is_driven_here() => match state.tasks.drive(accepted).await {
            Ok(run) => Ok(Some(run.status)),
            // The failure has been reported.
            Err(_) => Ok(Some(Status::Interrupted)),
        },
        _ => Ok(None),
    }
}
