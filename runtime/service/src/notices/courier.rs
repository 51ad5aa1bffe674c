//! Delivers the notices of one destination, so that no other destination waits for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stipule_engine::Timestamp;
use stipule_engine::store::{NOTICE_RETENTION, NoticeLease, NoticeOutcome, OutboxRow};
use stipule_webhooks::{Endpoint, SendError};
use stipule_workspace::{DestinationConfig, Notifier, NotifyConfig, Result};

use super::{Notices, message, retries};
use crate::backend::Backend;
use crate::memos::Memos;

/// This is where `stipule serve` listens unless it is told otherwise.
const DEFAULT_SERVER_URL: &str = "http://127.0.0.1:7878";
/// If a sender dies during an attempt, another may repeat the attempt after this time.
const LEASE: Duration = Endpoint::TIMEOUT.saturating_add(Duration::from_secs(10));
/// A process that lacks a destination's settings leaves its notices to the others for this long.
const HEAD_START_OF_OTHERS: Duration = Duration::from_secs(30);
const UNKNOWN_DESTINATION: &str = "`notify` in `stipule.yaml` does not have its `url`";
const DISABLED: &str = "the receiver has answered 410 Gone, so it gets no more notices until \
                        `stipule notices send` is run";

/// How far a courier goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    /// It goes on for as long as notices are due.
    Continuous,
    /// It tries each notice that is due now, and stops at a receiver that does not answer.
    Once,
    /// It does the same for a person, and so leaves nothing to other processes.
    Forced,
}

/// What a receiver has asked of all senders.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hold {
    #[default]
    None,
    /// It wants nothing before this time, in milliseconds since 1970.
    Until(u64),
    /// It wants nothing more.
    Gone,
}

/// How one attempt has ended.
enum Attempt {
    Delivered,
    /// The next notice may fare better.
    Failed(String),
    /// The next notice would fail in the same way, and perhaps as slowly.
    ReceiverDown(String),
}

/// What a courier has done.
#[derive(Default)]
pub(super) struct Tally {
    pub delivered: usize,
    pub first_error: Option<String>,
}

/// Delivers the notices of one destination.
pub(super) struct Courier {
    /// The destination's name, for people.
    pub name: String,
    destination: String,
    /// The error says why this process cannot send to the destination.
    endpoint: Result<Endpoint, String>,
    server_url: String,
    backend: Backend,
    notifier: Notifier,
    is_retired: AtomicBool,
}

impl Courier {
    /// Makes the courier of the route with this label, whose destination `settings` may not have.
    pub(super) fn new(
        notices: &Notices,
        settings: &NotifyConfig,
        destination: &str,
        own_url: Option<&str>,
    ) -> Self {
        let server_url = match &settings.public_url {
            Some(url) => url.as_str(),
            None => own_url.unwrap_or(DEFAULT_SERVER_URL),
        };
        let mut courier = Self {
            name: "unknown".to_owned(),
            destination: destination.to_owned(),
            endpoint: Err(UNKNOWN_DESTINATION.to_owned()),
            server_url: server_url.trim_end_matches('/').to_owned(),
            backend: notices.backend.clone(),
            notifier: notices.notifier.clone(),
            is_retired: AtomicBool::new(false),
        };

        if let Some(config) = settings.destination(destination) {
            courier.aim_at(config);
        }
        courier
    }

    /// Sends the notices of a destination whose `url` has been rewritten to the new URL.
    ///
    /// Only a person's command does this. To a server whose settings are out of date, the old URL
    /// would look like the successor of the new one.
    pub(super) fn follow_rewrite(&mut self, settings: &NotifyConfig) {
        if settings.destination(&self.destination).is_none()
            && let Some(successor) = settings.successor(&self.destination)
        {
            self.aim_at(successor);
        }
    }

    fn aim_at(&mut self, config: &DestinationConfig) {
        self.name = config.name();
        self.endpoint = config
            .endpoint()
            .map_err(|error| error.message().to_owned());
    }

    /// Returns why this process cannot send to the destination, if it cannot.
    pub(super) fn problem(&self) -> Option<&str> {
        self.endpoint.as_ref().err().map(String::as_str)
    }

    /// Forgets that the receiver has asked for a pause, or for no more notices.
    pub(super) async fn lift_hold(&self) -> Result<()> {
        if self.hold().await? == Hold::None {
            return Ok(());
        }
        self.set_hold(Hold::None).await
    }

    /// Makes the courier take no more notices.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    /// Sends the notices that are due, oldest first. Only a failure of the store is an error.
    pub(super) async fn deliver(&self, pass: Pass) -> Result<Tally> {
        let started = Timestamp::now();
        let mut tally = Tally::default();
        let mut batch_size = 1;
        while !self.is_retired.load(Ordering::Relaxed) {
            let hold = self.hold().await?;
            if matches!(hold, Hold::Until(time) if Timestamp(time) > Timestamp::now()) {
                let error = "the receiver has asked for a pause";
                tally.first_error.get_or_insert_with(|| error.to_owned());
                break;
            }

            let rows = self.lease(pass, started, batch_size).await?;
            if rows.is_empty() {
                break;
            }

            // A receiver gets several requests at once only while it takes them all.
            batch_size = self.endpoint.as_ref().map_or(1, Endpoint::max_concurrency);
            let mut is_receiver_down = false;
            for attempt in join_all(rows.iter().map(|row| self.attempt(row, hold))).await {
                let attempt = attempt?;
                is_receiver_down |= matches!(attempt, Attempt::ReceiverDown(_));
                match attempt {
                    Attempt::Delivered => tally.delivered += 1,
                    Attempt::Failed(error) | Attempt::ReceiverDown(error) => {
                        batch_size = 1;
                        self.note_failure(&mut tally, error);
                    }
                }
            }
            if is_receiver_down && pass != Pass::Continuous {
                break;
            }
        }
        Ok(tally)
    }

    async fn lease(&self, pass: Pass, started: Timestamp, limit: u32) -> Result<Vec<OutboxRow>> {
        let now = Timestamp::now();
        let mut due_by = if pass == Pass::Continuous {
            now
        } else {
            started
        };
        if self.endpoint.is_err() && pass != Pass::Forced {
            due_by = due_by.before(HEAD_START_OF_OTHERS);
        }

        let lease = NoticeLease {
            destination: self.destination.clone(),
            now: due_by,
            until: now.after(LEASE),
            limit,
        };
        Ok(self.backend.store().await?.lease_notices(lease).await?)
    }

    /// Sends one leased notice, and records the outcome.
    async fn attempt(&self, row: &OutboxRow, hold: Hold) -> Result<Attempt> {
        let delay = retries::delay_after(row.attempts);
        let endpoint = match &self.endpoint {
            Ok(_) if hold == Hold::Gone => return self.fail(row, DISABLED, None).await,
            Ok(endpoint) => endpoint,
            Err(problem) => return self.fail(row, problem, delay).await,
        };

        let message = message::compose(row, &self.server_url);
        let Err(error) = endpoint.send(&message).await else {
            let store = self.backend.store().await?;
            store.settle_notice(row, NoticeOutcome::Delivered).await?;
            return Ok(Attempt::Delivered);
        };

        if matches!(error, SendError::Gone) {
            self.set_hold(Hold::Gone).await?;
            return self.fail(row, DISABLED, None).await;
        }
        let pause = retries::pause_after(&error);
        if let Some(pause) = pause {
            let until = Timestamp::now().after(pause);
            self.set_hold(Hold::Until(until.0)).await?;
        }

        let delay = delay.map(|delay| delay.max(pause.unwrap_or_default()));
        let failed = self.fail(row, &error.to_string(), delay).await?;
        match error {
            SendError::Redirected(_) | SendError::Rejected(_) => Ok(failed),
            _ => Ok(Attempt::ReceiverDown(error.to_string())),
        }
    }

    /// Records a failure. Without a delay, the notice is given up.
    async fn fail(&self, row: &OutboxRow, error: &str, delay: Option<Duration>) -> Result<Attempt> {
        let outcome = NoticeOutcome::Failed {
            error: error.to_owned(),
            retry_at: delay.map(|delay| Timestamp::now().after(delay)),
        };
        let store = self.backend.store().await?;
        store.settle_notice(row, outcome).await?;
        Ok(Attempt::Failed(error.to_owned()))
    }

    /// Only the first failure is reported, since an outage may fail thousands of notices.
    fn note_failure(&self, tally: &mut Tally, error: String) {
        if tally.first_error.is_none() {
            let name = &self.name;
            let warning = format!("a notice to `{name}` was not delivered: {error}");
            self.notifier.warn(&warning);
            tally.first_error = Some(error);
        }
    }

    async fn hold(&self) -> Result<Hold> {
        let Some(name) = self.memo_name() else {
            return Ok(Hold::None);
        };
        let hold = self.memos().read(&name, Timestamp::default()).await?;
        Ok(hold.unwrap_or_default())
    }

    async fn set_hold(&self, hold: Hold) -> Result<()> {
        match self.memo_name() {
            Some(name) => self.memos().write(&name, &hold, NOTICE_RETENTION).await,
            None => Ok(()),
        }
    }

    /// A hold belongs to the URL, so it ends when a secret is changed to another URL.
    fn memo_name(&self) -> Option<String> {
        let endpoint = self.endpoint.as_ref().ok()?;
        Some(format!("notice receiver {}", endpoint.url_digest()))
    }

    fn memos(&self) -> Memos {
        Memos {
            backend: self.backend.clone(),
        }
    }
}
