//! Launching the stored firings, in the order of their arrival.
//!
//! No server launches a firing before it has seen the earlier ones launched, so the order holds
//! across servers without a lock in the store. Only events pass the starts that wait for room,
//! since a wait's deadline may be near. The runs of those starts still get them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stipule_engine::store::{Firing, FiringState};
use stipule_service::{Delivered, Launch, Launched, Launcher, Room};
use stipule_workspace::{Notifier, Result};
use tokio::time::{sleep, timeout};

use crate::error::ApiError;
use crate::state::ServerState;
use crate::tasks::Slot;
use crate::upkeep::wake_runs;

const PAGE_SIZE: u32 = 32;
/// A delivery is answered after this long even if it is still pending. Slack waits three seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How often a full server looks at its own count of runs.
const ROOM_INTERVAL: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Why launching has stopped.
#[derive(PartialEq, Eq)]
enum Halt {
    NothingLeft,
    NoRoom,
}

/// Stores a webhook's delivery, and launches it if there is room. It fails only if the delivery
/// could not be stored.
pub(crate) async fn deliver(
    state: &Arc<ServerState>,
    name: &str,
    id: String,
    request: Value,
) -> Result<Delivered, ApiError> {
    let triggers = state.live.triggers();
    let add = {
        let triggers = triggers.clone();
        let trigger = state.served().snapshot.trigger(name)?.clone();
        async move { triggers.add_delivery(&trigger, &id, request).await }
    };
    let added = state.tasks.run_detached(add).await?;

    let mut firing = added.firing;
    if firing.state == FiringState::Pending {
        // Whatever goes wrong from here on, `launch_as_they_come` tries again and reports it.
        let launch = {
            let state = Arc::clone(state);
            let number = firing.number;
            async move { launch_pending(&state, number).await }
        };
        let launch_and_read = async {
            _ = state.tasks.run_detached(launch).await;
            triggers.find(name, &firing.id).await
        };
        if let Ok(Ok(Some(stored))) = timeout(LONGEST_WAIT, launch_and_read).await {
            firing = stored;
        }
    }

    Ok(Delivered {
        firing: firing.into(),
        is_repeat: !added.is_new,
    })
}

/// Launches the firings that any process stores, until a shutdown.
pub(super) async fn launch_as_they_come(state: Arc<ServerState>) {
    let mut changes = state.live.triggers().subscribe().await;
    let mut is_failing = false;
    loop {
        let result = launch_pending(&state, i64::MAX).await;
        if let Err(error) = &result
            && !is_failing
        {
            let warning = format!("the firings of triggers stay pending for now: {error}");
            state.live.notifier().warn(&warning);
        }
        is_failing = result.is_err();

        let pause = async {
            match result {
                Ok(Halt::NothingLeft) => changes.changed().await,
                Ok(Halt::NoRoom) => wait_for_room(&state).await,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        };
        let closing = state.tasks.closing();
        if closing.run_until_cancelled(pause).await.is_none() || closing.is_cancelled() {
            return;
        }
    }
}

async fn wait_for_room(state: &ServerState) {
    // Another server may launch the firing that is in the way, so the wait has an end.
    let room = async {
        while state.tasks.active() >= state.options.max_runs {
            sleep(ROOM_INTERVAL).await;
        }
    };
    _ = timeout(RETRY_INTERVAL, room).await;
}

/// Launches the pending firings up to the one numbered `last`.
async fn launch_pending(state: &Arc<ServerState>, last: i64) -> Result<Halt> {
    let mut passed_over = None;
    loop {
        let snapshot = Arc::clone(&state.served().snapshot);
        let _turn = snapshot.launching.lock().await;
        let launcher = Launcher::new(&snapshot);

        let triggers = snapshot.services.triggers();
        let page = triggers.pending(passed_over, PAGE_SIZE).await?;
        let is_last_page = page.len() < PAGE_SIZE as usize;

        for firing in page {
            if firing.number > last || state.tasks.closing().is_cancelled() {
                return Ok(Halt::NothingLeft);
            }
            let number = firing.number;
            let slot = state.tasks.slot_for_new_run().ok();
            let room = if slot.is_some() {
                Room::Free
            } else {
                Room::Full
            };

            match launcher.launch(firing, room).await? {
                Launch::Done(launched) => take_on(state, *launched, slot),
                Launch::NoRoom => {
                    send_pending_events(state, &launcher).await?;
                    return Ok(Halt::NoRoom);
                }
                Launch::UnknownTrigger => passed_over = Some(number),
            }
        }
        if is_last_page {
            return Ok(Halt::NothingLeft);
        }
    }
}

/// Launches the pending firings that send events.
async fn send_pending_events(state: &Arc<ServerState>, launcher: &Launcher<'_>) -> Result<()> {
    loop {
        let page = launcher.pending_events(PAGE_SIZE).await?;
        let is_last_page = page.len() < PAGE_SIZE as usize;
        for firing in page {
            if let Launch::Done(launched) = launcher.launch(firing, Room::Full).await? {
                take_on(state, *launched, None);
            }
        }
        if is_last_page || state.tasks.closing().is_cancelled() {
            return Ok(());
        }
    }
}

/// Drives the run that a firing has started, or those that its event has woken.
fn take_on(state: &Arc<ServerState>, launched: Launched, slot: Option<Slot>) {
    report(&launched.firing, state.live.notifier());
    wake_runs(state, &launched.woken);

    if let Some(run) = launched.run
        && run.is_driven_here()
    {
        let tasks = state.tasks.clone();
        state.tasks.spawn(async move {
            tasks.drive_if_here(run).await;
            drop(slot);
        });
    }
}

fn report(firing: &Firing, notifier: &Notifier) {
    let name = &firing.trigger;
    let reason = firing.reason.as_deref().unwrap_or_default();
    match (firing.state, &firing.run) {
        (FiringState::Started, Some(run)) => {
            notifier.note(&format!("the trigger `{name}` has started run {run}"));
        }
        (FiringState::Sent, _) => {
            notifier.note(&format!("the trigger `{name}` has sent its event"))
        }
        (FiringState::Skipped, _) => {
            let id = &firing.id;
            notifier.note(&format!(
                "the trigger `{name}` has skipped {id}, because {reason}"
            ));
        }
        // The reason may quote a request's body, which does not belong in a log.
        (FiringState::Failed, _) => notifier.warn(&format!(
            "a firing of the trigger `{name}` has failed, and `stipule triggers list` says why; \
             `triggers retry` fires it again, and `triggers dismiss` gives it up"
        )),
        _ => {}
    }
}
