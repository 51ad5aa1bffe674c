//! Keeping a watcher going for each schedule and each folder of the project that is served.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use stipule_service::{FolderWatcher, ScheduleClock};
use stipule_workspace::{Result, TriggerConfig, TriggerSource, TriggerTarget};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pending::launch_as_they_come;
use crate::hooks::RESTART_ADVICE;
use crate::state::ServerState;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A trigger that is being served.
struct Served {
    trigger: TriggerConfig,
    /// Dropping this stops its watcher.
    watcher: DropGuard,
}

enum Watcher {
    Clock(ScheduleClock),
    Folder(FolderWatcher),
}

/// Fires the triggers of whatever project is being served, until a shutdown.
pub(crate) async fn fire_triggers(state: Arc<ServerState>) {
    let mut projects = state.watch_served();
    let mut served = HashMap::new();
    let mut is_launching = false;
    loop {
        let snapshot = Arc::clone(&projects.borrow_and_update().snapshot);
        served = update(&state, served, snapshot.triggers()).await;
        drop(snapshot);

        // A project without triggers is spared the polling.
        if !is_launching && !served.is_empty() {
            is_launching = true;
            state.tasks.spawn(launch_as_they_come(Arc::clone(&state)));
        }

        let closing = state.tasks.closing();
        let Some(Ok(())) = closing.run_until_cancelled(projects.changed()).await else {
            return;
        };
    }
}

/// Starts and stops watchers. One whose source is unchanged goes on, with all that it knows.
async fn update(
    state: &Arc<ServerState>,
    mut before: HashMap<String, Served>,
    triggers: &[TriggerConfig],
) -> HashMap<String, Served> {
    let mut now = HashMap::new();
    for trigger in triggers {
        let earlier = before.remove(&trigger.name);
        let description = describe(trigger);
        if earlier
            .as_ref()
            .is_none_or(|earlier| describe(&earlier.trigger) != description)
        {
            state.live.notifier().note(&description);
        }
        if let Some(webhook) = trigger.webhook()
            && let Err(error) = webhook.verifier()
        {
            let warning = format!(
                "the trigger `{}` refuses every request: {}; {RESTART_ADVICE}",
                trigger.name,
                error.message()
            );
            state.live.notifier().warn(&warning);
        }

        let watcher = match earlier {
            Some(earlier) if has_same_source(&earlier.trigger, trigger) => earlier.watcher,
            _ => start_watcher(state, trigger),
        };
        let trigger = trigger.clone();
        now.insert(trigger.name.clone(), Served { trigger, watcher });
    }

    for (name, removed) in before {
        drop(removed.watcher);
        state
            .live
            .notifier()
            .note(&format!("the trigger `{name}` has been removed"));
        if let TriggerSource::Schedule(_) = removed.trigger.source
            && let Err(error) = state.live.triggers().retire_schedule(&name).await
        {
            state.live.notifier().warn(error.message());
        }
    }
    now
}

fn has_same_source(earlier: &TriggerConfig, later: &TriggerConfig) -> bool {
    if let TriggerSource::Folder(before) = &earlier.source
        && let TriggerSource::Folder(after) = &later.source
        && before.settle != after.settle
    {
        return false;
    }
    earlier.describe_source() == later.describe_source()
}

fn describe(trigger: &TriggerConfig) -> String {
    let deed = match &trigger.target {
        TriggerTarget::Workflow { name, .. } => format!("starts `{name}`"),
        TriggerTarget::Event { name } => format!("sends `{name}`"),
    };
    let kind = trigger.source.kind();
    let source = trigger.describe_source();
    format!(
        "the trigger `{}` {deed} from the {kind} {source}",
        trigger.name
    )
}

fn start_watcher(state: &Arc<ServerState>, trigger: &TriggerConfig) -> DropGuard {
    let stop = state.tasks.closing().child_token();
    let triggers = state.live.triggers();
    let name = &trigger.name;
    let watcher = match &trigger.source {
        TriggerSource::Schedule(schedule) => {
            Watcher::Clock(ScheduleClock::new(triggers, name, schedule.clone()))
        }
        TriggerSource::Folder(folder) => {
            Watcher::Folder(FolderWatcher::new(triggers, name, folder.clone()))
        }
        TriggerSource::Webhook(_) => return stop.drop_guard(),
    };

    tokio::spawn(watch(
        Arc::clone(state),
        name.clone(),
        watcher,
        stop.clone(),
    ));
    stop.drop_guard()
}

async fn watch(
    state: Arc<ServerState>,
    name: String,
    mut watcher: Watcher,
    stop: CancellationToken,
) {
    let mut is_failing = false;
    while !stop.is_cancelled() {
        let result = watcher.tick().await;
        if let Err(error) = &result
            && !is_failing
        {
            let warning = format!("the trigger `{name}` cannot fire for now: {error}");
            state.live.notifier().warn(&warning);
        }
        is_failing = result.is_err();

        let pause = tokio::time::sleep(result.unwrap_or(RETRY_INTERVAL));
        stop.run_until_cancelled(pause).await;
    }
}

impl Watcher {
    async fn tick(&mut self) -> Result<Duration> {
        match self {
            Self::Clock(clock) => clock.tick().await,
            Self::Folder(folder) => folder.tick().await,
        }
    }
}
