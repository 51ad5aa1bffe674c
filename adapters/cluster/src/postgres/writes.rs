//! The statements of a commit. All admissions share one, and so do all appends, so that the server
//! plans no more statements for many runs than for one.

use std::collections::BTreeMap;

use futures::future::{try_join_all, try_join4};
use stipule_engine::store::{Entry, Lease, NewRun};
use stipule_engine::{RunId, Status, Timestamp};
use tokio_postgres::Row;

use super::fault::Fault;
use super::leases::Leases;
use super::transaction::Transaction;
use super::values::Values;
use super::{contents, millis};

const ADMIT: &str = "SELECT admitted.* FROM unnest($1, $2, $3, $4, $5, $6, $7, $8)
        WITH ORDINALITY AS run (id, workflow, started_at, key, original, events, status, wake_at, place),
    admit(id, workflow, started_at, key, original, $9, events, status, wake_at, $10) AS admitted ORDER BY place";

/// A claim that has waited for a rival's sees the run as the rival left it, but `drivers` as it was
/// before. A new rival would look dead there, so the epoch must also be the one from before the
/// wait.
const CLAIM: &str = "WITH claimed AS (
        UPDATE runs SET epoch = greatest(epoch, $3) + 1, driver = $2, status = 'running'
        WHERE id = $1 AND epoch = (SELECT epoch FROM runs WHERE id = $1) AND NOT is_alive(driver) RETURNING epoch
    ) SELECT count(*) > 0, max(epoch), EXISTS (SELECT FROM runs WHERE id = $1) FROM claimed";

const APPEND: &str = "SELECT appended.* FROM unnest($1, $2, $3, $4, $5, $6)
        WITH ORDINALITY AS entry (run, epoch, events, status, read_up_to, wake_at, place),
    append(run, epoch, events, status, read_up_to, wake_at, $7) AS appended ORDER BY place";

/// The server plans this faster, which counts when one run has the process to itself.
const APPEND_ONE: &str = "SELECT * FROM append($1, $2, $3, $4, $5, $6, $7)";

pub(super) enum Write {
    Admit(NewRun, Entry),
    Claim(RunId),
    Append(Lease, Entry),
}

impl Write {
    pub(super) fn bytes(&self) -> usize {
        let mut bytes = self
            .entry()
            .and_then(|entry| entry.events.as_ref())
            .map_or(0, String::len);
        if let Self::Admit(run, _) = self {
            bytes += run
                .contents
                .iter()
                .map(|(_, body)| body.len())
                .sum::<usize>();
        }
        bytes
    }

    pub(super) fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Admit(_, entry) | Self::Append(_, entry) => Some(entry),
            Self::Claim(_) => None,
        }
    }

    /// Notes whether this process holds the run, now that the write has been committed with this
    /// result.
    pub(super) fn note(&self, row: &Row, leases: &mut Leases) {
        let is_applied: bool = row.get(0);
        match self {
            Self::Admit(run, entry) if is_applied && entry.status == Status::Running => {
                leases.hold(&run.id, 1)
            }
            Self::Claim(run) if is_applied => leases.hold(run, row.get::<_, i64>(1) as u32),
            Self::Admit(..) | Self::Claim(_) => {}
            Self::Append(lease, entry) => {
                let has_letters = row.get::<_, Option<Vec<i64>>>(1).is_some();
                if is_applied && (entry.status == Status::Running || has_letters) {
                    leases.hold(&lease.run, lease.epoch);
                } else {
                    leases.release(lease);
                }
            }
        }
    }
}

/// Returns a row for each write, which starts with whether it was applied.
pub(super) async fn apply(
    transaction: &Transaction,
    writes: &[Write],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    let mut pinned = BTreeMap::new();
    let mut admissions = Vec::new();
    let mut appends = Vec::new();
    let mut claims = Vec::new();
    for write in writes {
        match write {
            Write::Admit(run, entry) => {
                pinned.extend(
                    run.contents
                        .iter()
                        .map(|(digest, body)| (digest.as_str(), body.as_str())),
                );
                admissions.push((run, entry));
            }
            Write::Append(lease, entry) => appends.push((lease, entry)),
            Write::Claim(run) => claims.push(run),
        }
    }

    // They are all sent before the first is answered. Claims come last, so that they find what
    // appends have released.
    let ((), admitted, appended, claimed) = try_join4(
        contents::keep(transaction, pinned),
        admit(transaction, &admissions, leases),
        append(transaction, &appends, leases),
        try_join_all(claims.iter().map(|run| claim(transaction, run, leases))),
    )
    .await?;

    let mut admitted = admitted.into_iter();
    let mut appended = appended.into_iter();
    let mut claimed = claimed.into_iter();
    let mut rows = Vec::new();
    for write in writes {
        let row = match write {
            Write::Admit(..) => admitted.next(),
            Write::Append(..) => appended.next(),
            Write::Claim(_) => claimed.next(),
        };
        rows.push(row.ok_or_else(|| Fault::Refused("a write has given no row".to_owned()))?);
    }
    Ok(rows)
}

async fn admit(
    transaction: &Transaction,
    all: &[(&NewRun, &Entry)],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let ids = column(all, |(run, _)| &run.id.0);
    let workflows = column(all, |(run, _)| &run.workflow);
    let starts = column(all, |(run, _)| millis(run.started_at));
    let keys = column(all, |(run, _)| run.key.as_ref().map(|key| key.as_str()));
    let originals = column(all, |(run, _)| {
        run.shadow_of.as_ref().map(|original| &original.0)
    });
    let events = column(all, |(_, entry)| &entry.events);
    let statuses = column(all, |(_, entry)| entry.status.name());
    let wakes = column(all, |(_, entry)| entry.wake_at.map(millis));

    let now = millis(Timestamp::now());
    transaction
        .query(
            ADMIT,
            &[
                &ids,
                &workflows,
                &starts,
                &keys,
                &originals,
                &events,
                &statuses,
                &wakes,
                &leases.name,
                &now,
            ],
        )
        .await
}

async fn append(
    transaction: &Transaction,
    all: &[(&Lease, &Entry)],
    leases: &Leases,
) -> Result<Vec<Row>, Fault> {
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let runs = column(all, |(lease, _)| &lease.run.0);
    let epochs = column(all, |(lease, _)| leases.valid_epoch(lease));
    let events = column(all, |(_, entry)| &entry.events);
    let statuses = column(all, |(_, entry)| entry.status.name());
    let letters = column(all, |(_, entry)| entry.read_up_to);
    let wakes = column(all, |(_, entry)| entry.wake_at.map(millis));

    let now = millis(Timestamp::now());
    if all.len() == 1 {
        let values: &Values<'_> = &[
            &runs[0],
            &epochs[0],
            &events[0],
            &statuses[0],
            &letters[0],
            &wakes[0],
            &now,
        ];
        return transaction.query(APPEND_ONE, values).await;
    }
    transaction
        .query(
            APPEND,
            &[&runs, &epochs, &events, &statuses, &letters, &wakes, &now],
        )
        .await
}

async fn claim(transaction: &Transaction, run: &RunId, leases: &Leases) -> Result<Row, Fault> {
    transaction
        .query_one(
            CLAIM,
            &[&run.0, &leases.name, &i64::from(leases.lost_epoch(run))],
        )
        .await
}

fn column<R: Copy, T>(rows: &[R], field: impl Fn(R) -> T) -> Vec<T> {
    rows.iter().copied().map(field).collect()
}
