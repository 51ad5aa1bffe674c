//! The statements of a commit. All admissions share one, and so do all appends, so that the server
//! plans no more statements for many runs than for one.

use futures::future::{try_join, try_join_all, try_join3};
use stipule_engine::store::{Entry, FollowUpResult, IfBusy, Lease, NewRun, Notifier};
use stipule_engine::{RunId, Status, Timestamp};
use tokio_postgres::Row;

use super::fault::Fault;
use super::leases::Leases;
use super::transaction::Transaction;
use super::values::{Values, column, millis};
use super::{events, follow_ups, locks, pins};

const ADMIT: &str = "
    SELECT admitted.*
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
        WITH ORDINALITY AS run (
            id, workflow, started_at, key, shadow_of, parent, pins,
            events, status, wake_at, asks_nobody, queue, max_runs, queued_events, events_after, place
        ),
        admit_run(
            id, workflow, started_at, key, shadow_of, parent, pins, $16,
            events, status, wake_at, asks_nobody, queue, max_runs, queued_events, events_after, $17
        ) AS admitted
    ORDER BY place";

/// A claim that has waited for a rival's sees the run as the rival left it, but `drivers` as it was
/// before. A new rival would look dead there, so the epoch must also be the one from before the
/// wait.
const CLAIM: &str = "
    WITH claimed AS (
        UPDATE runs SET epoch = greatest(epoch, $3) + 1, driver = $2, status = 'running'
        WHERE id = $1 AND epoch = (SELECT epoch FROM runs WHERE id = $1) AND NOT is_alive(driver)
        RETURNING epoch
    )
    SELECT count(*) > 0 AS is_applied, max(epoch) AS epoch,
        EXISTS (SELECT FROM runs WHERE id = $1) AS is_stored
    FROM claimed";

const APPEND: &str = "
    SELECT appended.*
    FROM unnest($1, $2, $3, $4, $5, $6, $7) WITH ORDINALITY
            AS entry (run, epoch, read_up_to, events, status, wake_at, asks_nobody, place),
        append_entry(run, epoch, read_up_to, events, status, wake_at, asks_nobody, $8) AS appended
    ORDER BY place";

/// The server plans this faster, which counts when one run has the process to itself.
const APPEND_ONE: &str = "SELECT * FROM append_entry($1, $2, $3, $4, $5, $6, $7, $8)";

/// A write that takes or needs a lease.
pub(super) enum Write {
    Admit(NewRun, Entry),
    Claim(RunId),
    Append(Lease, Entry),
    Finish(Finish),
}

/// The end of a follow-up.
pub(super) struct Finish {
    /// The follow-up's number.
    pub(super) number: i64,
    /// The run whose decision it has followed.
    pub(super) run: RunId,
    pub(super) result: FollowUpResult,
}

/// Returns whether a write has taken effect, given the row of its statement.
pub(super) fn is_applied(row: &Row) -> bool {
    row.get("is_applied")
}

impl Write {
    /// Returns about how many bytes are sent for the write.
    pub(super) fn bytes(&self) -> usize {
        let mut bytes = 0;
        if let Some(entry) = self.entry()
            && let Some(events) = &entry.events
        {
            bytes += events.len();
        }
        if let Some(entry) = self.entry() {
            for work in &entry.follow_ups {
                bytes += work.payload.len();
            }
        }
        if let Some((run, _)) = self.admission() {
            bytes += queued_events(run).map_or(0, str::len);
            for (_, body) in run.pins.contents() {
                bytes += body.len();
            }
        }
        bytes
    }

    /// Returns what the writes of a commit are sorted by. Admissions keep their order, and stored
    /// runs are locked in the order of their ids.
    pub(super) fn lock_order(&self) -> Option<&str> {
        match self {
            Self::Admit(..) | Self::Finish(_) => None,
            Self::Claim(_) | Self::Append(..) => Some(&self.run().0),
        }
    }

    /// Returns whether this is an admission that has found its queue busy, given its row.
    pub(super) fn is_queued(&self, row: &Row) -> bool {
        matches!(self, Self::Admit(..)) && row.get::<_, Option<&str>>("holder").is_some()
    }

    /// Returns the new run that the write stores, with its first entry.
    fn admission(&self) -> Option<(&NewRun, &Entry)> {
        match self {
            Self::Admit(run, entry) => Some((run, entry)),
            Self::Finish(finish) => {
                let (run, entry) = finish.result.shadow.as_ref()?;
                Some((run, entry))
            }
            Self::Claim(_) | Self::Append(..) => None,
        }
    }

    /// Returns the run that is written to.
    pub(super) fn run(&self) -> &RunId {
        match self {
            Self::Finish(finish) => match &finish.result.shadow {
                Some((shadow, _)) => &shadow.id,
                None => &finish.run,
            },
            Self::Admit(run, _) => &run.id,
            Self::Claim(run) => run,
            Self::Append(lease, _) => &lease.run,
        }
    }

    pub(super) fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Admit(_, entry) | Self::Append(_, entry) => Some(entry),
            Self::Finish(_) => self.admission().map(|(_, entry)| entry),
            Self::Claim(_) => None,
        }
    }

    /// Notes whether this process holds the run, now that the write has been committed with this
    /// result.
    pub(super) fn update_leases(&self, row: &Row, leases: &mut Leases) {
        match self {
            Self::Admit(run, entry) => {
                if is_applied(row) && !self.is_queued(row) && entry.status == Status::Running {
                    leases.hold(&run.id, 1);
                }
            }
            Self::Claim(run) => {
                if is_applied(row) {
                    leases.hold(run, row.get::<_, i64>("epoch") as u32);
                }
            }
            Self::Append(lease, entry) => {
                let unread: Option<Vec<i64>> = row.get("numbers");
                if is_applied(row) && (entry.status == Status::Running || unread.is_some()) {
                    leases.hold(&lease.run, lease.epoch);
                } else {
                    leases.release(lease);
                }
            }
            // A shadow's run has ended when it is stored.
            Self::Finish(_) => {}
        }
    }

    /// Wakes the subscribers, now that the write has been committed and has taken effect.
    pub(super) fn notify(&self, notifier: &Notifier) {
        if let Some(entry) = self.entry() {
            notifier.appended(self.run(), entry.status);
        } else if let Self::Claim(run) = self {
            notifier.claimed(run);
        }
    }
}

/// Sends the writes, and returns a row for each, in order. They must be sorted by
/// [`Write::lock_order`].
pub(super) async fn apply(
    transaction: &Transaction,
    writes: &[Write],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    let (finished, shadows) = finish(transaction, writes).await?;

    let mut admissions = Vec::new();
    let mut appends = Vec::new();
    let mut claims = Vec::new();
    for write in writes {
        match write {
            Write::Admit(run, entry) => admissions.push((run, entry)),
            Write::Append(lease, entry) => appends.push((lease, entry)),
            Write::Claim(run) => claims.push(claim(transaction, run, leases)),
            Write::Finish(_) => {}
        }
    }
    // Shadows come last, since nobody waits for the rows of their admissions.
    admissions.extend(shadows);
    let pin_sets = column(&admissions, |(run, _)| &*run.pins);

    let admitting = try_join3(
        locks::lock_names(transaction, names_to_lock(writes)),
        pins::store(transaction, &pin_sets),
        admit(transaction, &admissions, leases),
    );
    // Claims come last, so that they find what appends have released.
    let appending = async {
        prepare_runs(transaction, writes, leases).await?;
        try_join(append(transaction, &appends, leases), try_join_all(claims)).await
    };
    // Unless some runs have to be prepared, all statements are sent before the first is answered.
    let (((), (), admitted), (appended, claimed)) = try_join(admitting, appending).await?;

    let mut admitted = admitted.into_iter();
    let mut appended = appended.into_iter();
    let mut claimed = claimed.into_iter();
    let mut finished = finished.into_iter();
    let mut rows = Vec::new();
    for write in writes {
        let row = match write {
            Write::Admit(..) => admitted.next(),
            Write::Append(..) => appended.next(),
            Write::Claim(_) => claimed.next(),
            Write::Finish(_) => finished.next(),
        };
        rows.push(row.ok_or_else(|| Fault::Refused("a write returned no row".to_owned()))?);
    }
    Ok(rows)
}

/// Deletes the follow-ups that the writes finish. Returns a row for each, and the shadows of those
/// that were still there.
async fn finish<'w>(
    transaction: &Transaction,
    writes: &'w [Write],
) -> Result<(Vec<Row>, Vec<(&'w NewRun, &'w Entry)>), Fault> {
    let mut finishes = Vec::new();
    for write in writes {
        if let Write::Finish(finish) = write {
            finishes.push(finish);
        }
    }
    let finished = column(&finishes, |finish| (finish.number, &finish.run));
    let rows = follow_ups::delete_finished(transaction, &finished).await?;

    let mut shadows = Vec::new();
    for (&finish, row) in finishes.iter().zip(&rows) {
        if let Some((run, entry)) = &finish.result.shadow
            && is_applied(row)
        {
            shadows.push((run, entry));
        }
    }
    Ok((rows, shadows))
}

/// Returns the names that the writes must lock.
fn names_to_lock(writes: &[Write]) -> Vec<&str> {
    let mut names = Vec::new();
    let mut keys = Vec::new();
    for write in writes {
        let Some(entry) = write.entry() else { continue };
        names.extend(entry.listening.new_subjects());

        let mut queue = entry.queue_to_leave();
        if let Write::Admit(run, _) = write {
            queue = entry.queue.as_ref();
            keys.extend(run.key.as_ref().map(|key| key.as_str()));
        }
        names.extend(queue.map(|queue| queue.id.as_str()));
    }

    // An admission waits for a rival with the same key. Two servers that fire the same triggers
    // could otherwise each have stored a key that the other wants next.
    if keys.len() > 1 {
        names.append(&mut keys);
    }
    names
}

/// Locks the rows of the stored runs, unless the appends do that in the right order by themselves.
/// Then it stores what the appends change about listeners, so that they find the early events among
/// their unread messages.
async fn prepare_runs(
    transaction: &Transaction,
    writes: &[Write],
    leases: &Leases,
) -> Result<(), Fault> {
    let mut runs = Vec::new();
    let mut has_claim = false;
    let mut changes = Vec::new();
    for write in writes {
        match write {
            Write::Admit(..) | Write::Finish(_) => continue,
            Write::Claim(_) => has_claim = true,
            Write::Append(lease, entry) => {
                if !entry.listening.is_empty()
                    && let Some(epoch) = leases.valid_epoch(lease)
                {
                    let listening = &entry.listening;
                    changes.push(events::change_listeners(
                        transaction,
                        &lease.run,
                        Some(epoch),
                        listening,
                    ));
                }
            }
        }
        runs.push(write.run().0.as_str());
    }

    if !changes.is_empty() || (has_claim && runs.len() > 1) {
        locks::lock_runs(transaction, runs).await?;
    }
    try_join_all(changes).await?;
    Ok(())
}

async fn admit(
    transaction: &Transaction,
    admissions: &[(&NewRun, &Entry)],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    if admissions.is_empty() {
        return Ok(Vec::new());
    }
    let (runs, entries): (Vec<&NewRun>, Vec<&Entry>) = admissions.iter().copied().unzip();

    let values: &Values<'_> = &[
        &column(&runs, |run| &run.id.0),
        &column(&runs, |run| &run.workflow),
        &column(&runs, |run| millis(run.started_at)),
        &column(&runs, |run| run.key.as_ref().map(|key| key.as_str())),
        &column(&runs, |run| run.shadow_of.as_ref().map(|id| &id.0)),
        &column(&runs, |run| run.parent.as_ref().map(|id| &id.0)),
        &column(&runs, |run| run.pins.digest().as_str()),
        &column(&entries, |entry| &entry.events),
        &column(&entries, |entry| entry.status.name()),
        &column(&entries, |entry| entry.clock().wake_at.map(millis)),
        &column(&entries, |entry| entry.clock().asks_nobody),
        &column(&entries, |entry| {
            entry.queue.as_ref().map(|queue| queue.id.as_str())
        }),
        &column(&entries, |entry| {
            entry.queue.as_ref().map(|queue| i64::from(queue.limit))
        }),
        &column(&runs, |run| queued_events(run)),
        &column(&entries, |entry| entry.listening.events_after),
        &leases.name,
        &millis(Timestamp::now()),
    ];
    transaction.query(ADMIT, values).await
}

fn queued_events(run: &NewRun) -> Option<&str> {
    match &run.if_busy {
        IfBusy::Reject => None,
        IfBusy::Wait(events) => Some(events),
    }
}

async fn append(
    transaction: &Transaction,
    appends: &[(&Lease, &Entry)],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    let now = millis(Timestamp::now());
    match appends {
        [] => Ok(Vec::new()),
        [(lease, entry)] => {
            let clock = entry.clock();
            let values: &Values<'_> = &[
                &lease.run.0,
                &leases.valid_epoch(lease),
                &entry.read_up_to,
                &entry.events,
                &entry.status.name(),
                &clock.wake_at.map(millis),
                &clock.asks_nobody,
                &now,
            ];
            transaction.query(APPEND_ONE, values).await
        }
        _ => {
            let values: &Values<'_> = &[
                &column(appends, |(lease, _)| &lease.run.0),
                &column(appends, |(lease, _)| leases.valid_epoch(lease)),
                &column(appends, |(_, entry)| entry.read_up_to),
                &column(appends, |(_, entry)| &entry.events),
                &column(appends, |(_, entry)| entry.status.name()),
                &column(appends, |(_, entry)| entry.clock().wake_at.map(millis)),
                &column(appends, |(_, entry)| entry.clock().asks_nobody),
                &now,
            ];
            transaction.query(APPEND, values).await
        }
    }
}

async fn claim(transaction: &Transaction, run: &RunId, leases: &Leases) -> Result<Row, Fault> {
    let lost_epoch = i64::from(leases.lost_epoch(run));
    transaction
        .query_one(CLAIM, &[&run.0, &leases.name, &lost_epoch])
        .await
}
