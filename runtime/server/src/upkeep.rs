//! What the server does unasked: following edits, and carrying on the runs that nobody drives.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use stipule_project::{Fingerprint, Offered, Reminders, Snapshot};

use crate::service::Service;

/// Beyond `max_runs`, so that a full server still fires timeouts.
const SPARE_SLOTS: usize = 64;
const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn follow_files(service: Arc<Service>, mut edition: Fingerprint) {
    while service.pause().await {
        if !service.source.has_changed(&edition).await.unwrap_or(false) {
            continue;
        }
        let snapshot;
        (snapshot, edition) = service.source.snapshot(service.serving).await;
        match snapshot {
            Ok(snapshot) => {
                warn_of(&snapshot);
                service.serve(Arc::new(snapshot), None);
                service
                    .source
                    .note("the project has changed, and is served as it is now");
            }
            Err(error) => {
                let last_good = Arc::clone(&service.served().snapshot);
                let kept = last_good
                    .under_current_policy()
                    .await
                    .map_or(last_good, Arc::new);
                warn_of(&kept);
                service.serve(kept, Some(error.to_string()));
                service.source.warn(&format!(
                    "the project has mistakes, so the last good one is still served:\n{error}"
                ));
            }
        }
    }
}

pub(crate) fn warn_of(
    Snapshot {
        project,
        workflows,
        warnings,
        ..
    }: &Snapshot,
) {
    warnings
        .iter()
        .for_each(|warning| project.warn(&format!("{}: {}", warning.span, warning.summary())));
    let mut said = HashSet::new();
    for Offered { name, runner, .. } in workflows {
        match runner {
            Ok(runner) => runner
                .remarks
                .notes
                .iter()
                .filter(|note| said.insert(*note))
                .for_each(|note| project.note(note)),
            Err(error) => project.warn(&format!("`{name}` cannot run: {error}")),
        }
    }
}

pub(crate) async fn pick_up_runs(service: Arc<Service>) {
    let (mut reminders, mut was_well) = (Reminders::default(), true);
    loop {
        let room = (service.options.max_runs + SPARE_SLOTS).saturating_sub(service.active());
        let due = reminders.next(&service.source, room.div_ceil(2)).await;
        if let (Err(error), true) = (&due, std::mem::replace(&mut was_well, due.is_ok())) {
            service.source.warn(&error.to_string());
        }
        for (run, slot) in due
            .into_iter()
            .flatten()
            .map_while(|run| Some((run, service.slot().ok()?)))
        {
            let (project, driver) = (
                service.served().snapshot.project.clone(),
                Arc::clone(&service),
            );
            drop(service.detach(async move {
                match project.pick_up(&run).await {
                    Ok(Some(accepted)) => driver.see_through(accepted).await,
                    Ok(None) => {}
                    Err(error) => project.warn(&format!("run {run} cannot be carried on: {error}")),
                }
                drop(slot);
            }));
        }
        if !service.pause().await {
            return;
        }
    }
}

impl Service {
    /// Says whether to go on.
    async fn pause(&self) -> bool {
        tokio::time::timeout(INTERVAL, self.closing.cancelled())
            .await
            .is_err()
    }
}
