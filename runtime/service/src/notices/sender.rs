//! Keeps sending notices for as long as a server or a worker runs.

use std::collections::HashMap;
use std::sync::Arc;

use stipule_engine::Timestamp;
use stipule_engine::store::Topic;
use stipule_workspace::{NotifyConfig, Result, Workspace};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::Notices;
use super::courier::{Courier, Pass};
use crate::changes::Changes;

/// Sends each notice when it is due.
pub struct NoticeSender {
    notices: Notices,
    own_url: Option<String>,
    settings: watch::Sender<NotifyConfig>,
}

/// The couriers of one sender. Dropping this stops them.
#[derive(Default)]
struct Couriers {
    /// Each keeps its connections between notices.
    by_destination: HashMap<String, Arc<Courier>>,
    latest_task: HashMap<String, AbortHandle>,
    tasks: JoinSet<()>,
}

impl NoticeSender {
    pub(super) fn new(notices: Notices, workspace: &Workspace, own_url: Option<&str>) -> Self {
        let sender = Self {
            notices,
            own_url: own_url.map(str::to_owned),
            settings: watch::Sender::default(),
        };
        sender.configure(workspace);
        sender
    }

    /// Makes this process store and send notices as `workspace` says, from now on.
    pub fn configure(&self, workspace: &Workspace) {
        let settings = workspace.notify();
        for destination in &settings.destinations {
            if let Err(error) = destination.endpoint() {
                let name = destination.name();
                let cause = error.message();
                let warning = format!("this process cannot send notices to `{name}`: {cause}");
                self.notices.notifier.warn(&warning);
            }
        }

        self.notices.backend.set_notice_routes(settings.routes());
        self.settings.send_replace(settings.clone());
    }

    /// Sends notices until it is dropped. It never returns.
    pub async fn run(&self) {
        // A project without `notify` does not pay for watching the outbox.
        let mut settings = self.settings.subscribe();
        _ = settings.wait_for(|now| !now.destinations.is_empty()).await;

        let mut changes = Changes::subscribe(&self.notices.backend, Topic::Notices).await;
        let mut couriers = Couriers::default();
        loop {
            if let Err(error) = self.start_couriers(&mut couriers).await {
                tracing::debug!(%error, "the outbox cannot be read");
                changes.retry_soon();
            }

            // The topic keeps waking while a notice is due, so a busy courier misses none.
            tokio::select! {
                () = changes.changed() => {}
                _ = settings.changed() => couriers.retire_all(),
            }
        }
    }

    /// Starts the courier of each destination that has a notice due, unless it is at work.
    async fn start_couriers(&self, couriers: &mut Couriers) -> Result<()> {
        let Some(store) = self.notices.backend.existing_store().await? else {
            return Ok(());
        };
        while couriers.tasks.try_join_next().is_some() {}

        for label in store.due_destinations(Timestamp::now()).await? {
            let latest_task = couriers.latest_task.get(&label);
            if latest_task.is_some_and(|task| !task.is_finished()) {
                continue;
            }

            let entry = couriers.by_destination.entry(label.clone());
            let courier = Arc::clone(entry.or_insert_with(|| self.courier(&label)));
            let task = couriers.tasks.spawn(async move {
                // Its leases run out, and the topic then wakes the sender again.
                if let Err(error) = courier.deliver(Pass::Continuous).await {
                    tracing::debug!(%error, "the outbox cannot be updated");
                }
            });
            couriers.latest_task.insert(label, task);
        }
        Ok(())
    }

    fn courier(&self, destination: &str) -> Arc<Courier> {
        let settings = self.settings.borrow();
        let own_url = self.own_url.as_deref();
        Arc::new(Courier::new(&self.notices, &settings, destination, own_url))
    }
}

impl Couriers {
    /// Lets each courier finish the attempts that it has begun, and start no more. Its successor
    /// has the new settings.
    fn retire_all(&mut self) {
        for (_, courier) in self.by_destination.drain() {
            courier.retire();
        }
    }
}
