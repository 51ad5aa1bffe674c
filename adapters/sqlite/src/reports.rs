//! Reading the index of decisions.

use async_trait::async_trait;
use rusqlite::{Connection, Row, named_params, params};
use stipule_engine::store::StoreError;
use stipule_engine::store::decisions::{
    DecisionIndex, DecisionQuery, DecisionRow, NumberedRun, Period, RowGroup, RowGrouper, RowKind,
    RowToGroup, Series, SeriesId, StoredRow,
};
use stipule_engine::{RunId, Timestamp};

use crate::columns::millis;
use crate::fault::Fault;
use crate::{SqliteStore, decisions};

const RUNS_WITH_DECISIONS: &str = "
    SELECT number, id FROM runs
    WHERE number < :before
        AND (:skill IS NULL OR pin_set IS NULL OR pin_set IN (
            SELECT pin_set FROM pins WHERE kind = 'skill' AND name IN (:skill, '*')
        ))
        AND (status NOT IN ('succeeded', 'failed', 'cancelled') OR EXISTS (
            SELECT 1 FROM decisions INDEXED BY decisions_by_step
            WHERE run = runs.id AND at >= :since AND at < :until
                AND series IN (SELECT value FROM json_each(:series))
                AND (:score IS NULL OR scores ->> :score BETWEEN :min AND :max)
        ))
    ORDER BY number DESC LIMIT :limit";

#[async_trait]
impl DecisionIndex for SqliteStore {
    async fn decision_series(&self) -> Result<Vec<(SeriesId, Series)>, StoreError> {
        self.reader.read(|db, _| series(db)).await
    }

    async fn decision_totals(&self, period: Period) -> Result<Vec<RowGroup>, StoreError> {
        // A report reads for long, and runs must not wait for it.
        let reader = self.reader.another();
        reader.read(move |db, _| totals(db, period)).await
    }

    async fn whole_runs(&self, workflow: &str, limit: u32) -> Result<Vec<RunId>, StoreError> {
        let workflow = workflow.to_owned();
        self.reader
            .read(move |db, _| whole_runs(db, &workflow, limit))
            .await
    }

    async fn decision_rows(&self, runs: Vec<RunId>) -> Result<Vec<StoredRow>, StoreError> {
        self.reader.read(move |db, _| rows_of(db, &runs)).await
    }

    async fn latest_decision_rows(
        &self,
        series: Vec<SeriesId>,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRow>, StoreError> {
        self.reader
            .read(move |db, _| latest_rows(db, &series, since, limit))
            .await
    }

    async fn runs_with_decisions(
        &self,
        query: DecisionQuery,
    ) -> Result<Vec<NumberedRun>, StoreError> {
        let reader = self.reader.another();
        reader.read(move |db, _| find_runs(db, &query)).await
    }

    async fn unindexed_runs(
        &self,
        before: i64,
        limit: u32,
    ) -> Result<Vec<NumberedRun>, StoreError> {
        self.reader
            .read(move |db, _| unindexed_runs(db, before, limit))
            .await
    }

    async fn index_runs(
        &self,
        rows: Vec<DecisionRow>,
        complete: Vec<RunId>,
    ) -> Result<(), StoreError> {
        let index = move |db: &Connection| {
            decisions::add(db, &rows)?;
            decisions::mark_indexed(db, &complete)
        };
        self.writer.write(index).await
    }
}

fn series(db: &Connection) -> Result<Vec<(SeriesId, Series)>, Fault> {
    db.prepare_cached("SELECT id, labels FROM decision_series")?
        .query_and_then([], |row| {
            let labels: String = row.get("labels")?;
            Ok((row.get("id")?, Series::decode(&labels)?))
        })?
        .collect()
}

/// The table is ordered by time, so this reads one range of it. SQLite would sort the rows to group
/// them, which takes several times as long as grouping them here.
fn totals(db: &Connection, period: Period) -> Result<Vec<RowGroup>, Fault> {
    let mut statement = db.prepare(
        "SELECT at, series, kind, millis, cost_usd, scores, run FROM decisions
         WHERE at >= ? AND at < ?",
    )?;
    let mut rows = statement.query([millis(period.since), millis(period.until)])?;

    // Columns are taken by index, since finding them by name would double the time.
    let mut grouper = RowGrouper::new(period);
    while let Some(row) = rows.next()? {
        let scores = row.get_ref(5)?.as_bytes_or_null();
        let group = grouper.add(&RowToGroup {
            at: Timestamp(row.get::<_, i64>(0)?.cast_unsigned()),
            series: row.get(1)?,
            kind: RowKind::from_code(row.get(2)?)?,
            millis: row.get(3)?,
            cost_usd: row.get(4)?,
            scores: scores.unwrap_or_default(),
        });
        if !group.scores.errors.is_empty() {
            group.note_failed_run(&row.get::<_, String>(6)?);
        }
    }
    Ok(grouper.finish())
}

fn whole_runs(db: &Connection, workflow: &str, limit: u32) -> Result<Vec<RunId>, Fault> {
    db.prepare(
        "SELECT id FROM runs
         WHERE workflow = ? AND status = 'succeeded' AND is_indexed
             AND parent IS NULL AND shadow_of IS NULL
         ORDER BY number DESC LIMIT ?",
    )?
    .query_and_then(params![workflow, limit], |row| Ok(RunId(row.get("id")?)))?
    .collect()
}

fn rows_of(db: &Connection, runs: &[RunId]) -> Result<Vec<StoredRow>, Fault> {
    db.prepare(
        "SELECT run, step, series, kind, cost_usd FROM decisions
         WHERE run IN (SELECT value FROM json_each(?))",
    )?
    .query_and_then([serde_json::to_string(runs)?], read_row)?
    .collect()
}

fn latest_rows(
    db: &Connection,
    series: &[SeriesId],
    since: Timestamp,
    limit: u32,
) -> Result<Vec<StoredRow>, Fault> {
    let series = serde_json::to_string(series)?;
    db.prepare(
        "SELECT run, step, series, kind, cost_usd FROM decisions
         WHERE at >= ? AND series IN (SELECT value FROM json_each(?))
         ORDER BY at DESC LIMIT ?",
    )?
    .query_and_then(params![millis(since), series, limit], read_row)?
    .collect()
}

fn find_runs(db: &Connection, query: &DecisionQuery) -> Result<Vec<NumberedRun>, Fault> {
    let score = query.score.as_ref();
    let values = named_params! {
        ":before": query.before,
        ":skill": query.skill.as_ref().map(|skill| skill.as_str()),
        ":since": millis(query.since),
        ":until": millis(query.until),
        ":series": serde_json::to_string(&query.series)?,
        ":score": score.map(|range| format!("$.scores.\"{}\"", range.metric)),
        ":min": score.map(|range| range.min),
        ":max": score.map(|range| range.max),
        ":limit": query.limit,
    };
    db.prepare(RUNS_WITH_DECISIONS)?
        .query_and_then(values, read_run)?
        .collect()
}

fn unindexed_runs(db: &Connection, before: i64, limit: u32) -> Result<Vec<NumberedRun>, Fault> {
    db.prepare_cached(
        "SELECT number, id FROM runs INDEXED BY runs_without_decisions
         WHERE NOT is_indexed AND number < ? ORDER BY number DESC LIMIT ?",
    )?
    .query_and_then(params![before, limit], read_run)?
    .collect()
}

fn read_row(row: &Row<'_>) -> Result<StoredRow, Fault> {
    Ok(StoredRow {
        run: RunId(row.get("run")?),
        step: row.get("step")?,
        series: row.get("series")?,
        kind: RowKind::from_code(row.get("kind")?)?,
        cost_usd: row.get("cost_usd")?,
    })
}

fn read_run(row: &Row<'_>) -> Result<NumberedRun, Fault> {
    Ok(NumberedRun {
        number: row.get("number")?,
        id: RunId(row.get("id")?),
    })
}
