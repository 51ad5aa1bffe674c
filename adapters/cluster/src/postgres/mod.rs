//! The store for many machines. Its tables are in the schema `stipule`.

mod connecting;
mod contents;
mod database;
mod erasing;
mod examining;
mod fault;
mod importing;
mod leases;
mod listing;
mod migrating;
mod pruning;
mod rollouts;
mod transaction;
mod values;
mod writer;
mod writes;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use stipule_contracts::{Digest, SkillId, json};
use stipule_engine::rollout::{Rollout, RolloutRouting};
use stipule_engine::store::{
    Admitted, Entry, Feedback, InboxMessage, Lease, NewRun, Pruned, Query, Release, Request,
    RolloutChange, StoreError, Summary,
};
use stipule_engine::{Path, RunId, Store, Timestamp};
use tokio_postgres::Row;

use self::database::Database;
use self::values::Values;
use self::writer::Writer;
use self::writes::Write;

pub struct PostgresStore {
    database: Arc<Database>,
    /// Only a process that drives runs has one.
    writer: OnceLock<Writer>,
}

impl PostgresStore {
    /// It connects, and makes or migrates its tables, when it is first used. Messages name the
    /// `variable`, never the `url`, which may be any connection string of libpq's. The `PG…`
    /// variables fill in what it leaves out.
    pub fn new(url: &str, variable: &str) -> Result<Self, StoreError> {
        Ok(Self {
            database: Arc::new(Database::new(url, variable)?),
            writer: OnceLock::new(),
        })
    }

    /// Fills an empty store with the rows of another, and counts them by table.
    pub async fn import(
        &self,
        rows: importing::Source,
    ) -> Result<BTreeMap<&'static str, u64>, StoreError> {
        let rows = tokio::sync::Mutex::new(Some(rows));
        self.database
            .with(|transaction| importing::import(transaction, &rows))
            .await
    }

    async fn write(&self, write: Write) -> Result<Row, StoreError> {
        self.writer
            .get_or_init(|| Writer::start(Arc::clone(&self.database)))
            .write(write)
            .await
    }

    async fn text(
        &self,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Option<String>, StoreError> {
        Ok(self
            .database
            .read(statement, values)
            .await?
            .first()
            .map(|row| row.get(0)))
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        let lease = Lease {
            run: run.id.clone(),
            epoch: 1,
        };
        let known: Option<String> = self.write(Write::Admit(run, entry)).await?.get(1);
        Ok(known.map_or(Admitted::New(lease), |known| Admitted::Known(RunId(known))))
    }

    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError> {
        let row = self.write(Write::Claim(run.clone())).await?;
        let epoch: Option<i64> = row.get(1);
        let is_stored: bool = row.get(2);
        if !is_stored {
            return Err(pruned(run));
        }
        Ok(epoch.map(|epoch| Lease {
            run: run.clone(),
            epoch: epoch as u32,
        }))
    }

    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let row = self.write(Write::Append(lease.clone(), entry)).await?;
        let (numbers, requests): (Option<Vec<i64>>, Option<Vec<&str>>) = (row.get(1), row.get(2));
        match row.get(0) {
            true => numbers
                .into_iter()
                .flatten()
                .zip(requests.into_iter().flatten())
                .map(letter)
                .collect(),
            false => Err(StoreError::Fenced),
        }
    }

    async fn post(&self, run: &RunId, request: &Request) -> Result<(), StoreError> {
        let post = "INSERT INTO inbox (run, request)
            SELECT id, $2 FROM (SELECT id FROM runs WHERE id = $1 FOR NO KEY UPDATE) AS locked RETURNING number";
        let posted = self
            .database
            .write(post, &[&run.0, &serde_json::to_string(request)?])
            .await?;
        if posted.is_empty() {
            return Err(pruned(run));
        }
        Ok(())
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError> {
        let rows = self
            .database
            .read(
                "SELECT number, request FROM inbox WHERE run = $1 ORDER BY number",
                &[&run.0],
            )
            .await?;
        rows.iter()
            .map(|row| letter((row.get(0), row.get(1))))
            .collect()
    }

    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError> {
        // A run with no further entries gives one row of null, and a missing run gives no row.
        let entries = "SELECT events FROM runs LEFT JOIN LATERAL (
                SELECT number, events FROM entries WHERE run = runs.number ORDER BY number OFFSET $2
            ) AS later ON true WHERE id = $1 ORDER BY later.number";
        let rows = self
            .database
            .read(entries, &[&run.0, &i64::from(skipped)])
            .await?;
        if rows.is_empty() {
            return Err(pruned(run));
        }
        Ok(rows.iter().filter_map(|row| row.get(0)).collect())
    }

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError> {
        self.text(
            "SELECT body FROM contents WHERE digest = $1",
            &[&digest.as_str()],
        )
        .await
    }

    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError> {
        listing::page(&self.database, &query).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
        listing::due(&self.database, now).await
    }

    async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        contents::releases(&self.database).await
    }

    async fn publish(
        &self,
        release: Release,
        definition: String,
        earlier: usize,
    ) -> Result<bool, StoreError> {
        self.database
            .with(|transaction| contents::publish(transaction, &release, &definition, earlier))
            .await
    }

    async fn courses(&self) -> Result<Vec<RolloutRouting>, StoreError> {
        let course = |row: &Row| {
            Ok(RolloutRouting {
                number: row.get::<_, i64>(0) as u32,
                ..serde_json::from_str(row.get(1))?
            })
        };
        self.database
            .read("SELECT number, course FROM rollouts ORDER BY number", &[])
            .await?
            .iter()
            .map(course)
            .collect()
    }

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError> {
        let rows = self
            .database
            .read(
                "SELECT number, body FROM rollouts WHERE number = $1",
                &[&i64::from(number)],
            )
            .await?;
        Ok(rollouts::rollout(rows.first().ok_or_else(|| {
            StoreError::Damaged(format!("rollout {number} is missing"))
        })?)?)
    }

    async fn change_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<Result<(), String>, StoreError> {
        let change = Mutex::new(Some(change));
        self.database
            .with(|transaction| rollouts::change(transaction, skill, &change))
            .await
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        self.database
            .with(|transaction| rollouts::add_feedback(transaction, &feedback))
            .await
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        let given = |row: &Row| {
            let (step, at) = (Path::root().step(row.get(0)), moment(row.get(3)));
            Feedback {
                run: run.clone(),
                step,
                metric: row.get(1),
                value: row.get(2),
                at,
                by: row.get(4),
            }
        };
        let all = "SELECT step, metric, value, given_at, given_by FROM feedback WHERE run = $1 ORDER BY number";
        Ok(self
            .database
            .read(all, &[&run.0])
            .await?
            .iter()
            .map(given)
            .collect())
    }

    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError> {
        self.text(
            "SELECT answer FROM answers WHERE key = $1 AND stored_at >= $2",
            &[&key.as_str(), &millis(since)],
        )
        .await
    }

    async fn cache_answer(
        &self,
        key: Digest,
        answer: String,
        now: Timestamp,
        expiry: Timestamp,
    ) -> Result<(), StoreError> {
        let keep = "WITH expired AS (
                DELETE FROM answers WHERE key IN (SELECT key FROM answers WHERE expires_at < $3 AND key <> $1 FOR UPDATE SKIP LOCKED)
            ) INSERT INTO answers VALUES ($1, $2, $3, $4) ON CONFLICT (key) DO UPDATE SET answer = $2, stored_at = $3, expires_at = $4";
        self.database
            .write(
                keep,
                &[&key.as_str(), &answer, &millis(now), &millis(expiry)],
            )
            .await
            .map(drop)
    }

    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError> {
        pruning::prune(&self.database, before).await
    }

    async fn examine(&self) -> Result<String, StoreError> {
        examining::examine(&self.database).await
    }
}

/// A caller finds a run before it asks for more, so one that is missing has been pruned in between.
fn pruned(run: &RunId) -> StoreError {
    StoreError::Unavailable(format!(
        "run {run} is no longer in the store; it has been pruned"
    ))
}

fn letter((number, request): (i64, &str)) -> Result<InboxMessage, StoreError> {
    Ok(InboxMessage {
        number,
        request: json::parse_trusted(request)?,
    })
}

fn millis(at: Timestamp) -> i64 {
    at.0.try_into().unwrap_or(i64::MAX)
}

fn moment(millis: i64) -> Timestamp {
    Timestamp(millis.cast_unsigned())
}
