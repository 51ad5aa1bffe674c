//! Reading the index of decisions.

use async_trait::async_trait;
use stipule_engine::store::StoreError;
use stipule_engine::store::decisions::{
    DecisionIndex, DecisionQuery, DecisionRow, NumberedRun, Period, RowGroup, RowKind, RowScores,
    Series, SeriesId, StoredRow,
};
use stipule_engine::{RunId, Timestamp};
use tokio_postgres::Row;

use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, millis, timestamp};
use super::{PostgresStore, decisions};

const TOTALS: &str = "SELECT * FROM decision_totals($1, $2, $3)";

const WHOLE_RUNS: &str = "
    SELECT id FROM runs
    WHERE workflow = $1 AND status = 'succeeded' AND is_indexed
        AND parent IS NULL AND shadow_of IS NULL
    ORDER BY number DESC LIMIT $2";

const ROWS_OF_RUNS: &str =
    "SELECT run, step, series, kind, cost_usd FROM decisions WHERE run = ANY($1)";

const LATEST_ROWS: &str = "
    SELECT run, step, series, kind, cost_usd FROM decisions
    WHERE at >= $1 AND series = ANY($2) ORDER BY at DESC LIMIT $3";

/// The `OFFSET` keeps the planner from reading all matching decisions to find one page of runs.
const RUNS_WITH_DECISIONS: &str = "
    SELECT number, id FROM runs
    WHERE number < $1
        AND ($2 IS NULL OR pin_set IS NULL OR pin_set IN (
            SELECT pin_set FROM pins WHERE kind = 'skill' AND name IN ($2, '*')
        ))
        AND (status NOT IN ('succeeded', 'failed', 'cancelled') OR EXISTS (
            SELECT FROM decisions
            WHERE run = runs.id AND at >= $3 AND at < $4 AND series = ANY($5)
                AND ($6 IS NULL OR (scores::json -> 'scores' ->> $6)::float8 BETWEEN $7 AND $8)
            OFFSET 0
        ))
    ORDER BY number DESC LIMIT $9";

const UNINDEXED_RUNS: &str = "
    SELECT number, id FROM runs WHERE NOT is_indexed AND number < $1
    ORDER BY number DESC LIMIT $2";

/// A run that a commit has locked is left for the next time, so that this waits for no run.
const MARK_INDEXED: &str = "
    UPDATE runs SET is_indexed = true
    WHERE number IN (SELECT number FROM runs WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)";

#[async_trait]
impl DecisionIndex for PostgresStore {
    async fn decision_series(&self) -> Result<Vec<(SeriesId, Series)>, StoreError> {
        let sql = "SELECT id, labels FROM decision_series";
        let mut series = Vec::new();
        for row in self.database.read(sql, &[]).await? {
            series.push((row.get("id"), Series::decode(row.get("labels"))?));
        }
        Ok(series)
    }

    async fn decision_totals(&self, period: Period) -> Result<Vec<RowGroup>, StoreError> {
        let values: &Values<'_> = &[
            &millis(period.since),
            &millis(period.until),
            &i64::from(period.slot_millis),
        ];
        let rows = self.database.read(TOTALS, values).await?;
        rows.iter().map(read_group).collect()
    }

    async fn whole_runs(&self, workflow: &str, limit: u32) -> Result<Vec<RunId>, StoreError> {
        let values: &Values<'_> = &[&workflow, &i64::from(limit)];
        let rows = self.database.read(WHOLE_RUNS, values).await?;
        Ok(rows.iter().map(|row| RunId(row.get("id"))).collect())
    }

    async fn decision_rows(&self, runs: Vec<RunId>) -> Result<Vec<StoredRow>, StoreError> {
        let ids = column(&runs, |run| &run.0);
        let rows = self.database.read(ROWS_OF_RUNS, &[&ids]).await?;
        rows.iter().map(read_row).collect()
    }

    async fn latest_decision_rows(
        &self,
        series: Vec<SeriesId>,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRow>, StoreError> {
        let values: &Values<'_> = &[&millis(since), &series, &i64::from(limit)];
        let rows = self.database.read(LATEST_ROWS, values).await?;
        rows.iter().map(read_row).collect()
    }

    async fn runs_with_decisions(
        &self,
        query: DecisionQuery,
    ) -> Result<Vec<NumberedRun>, StoreError> {
        let score = query.score.as_ref();
        let values: &Values<'_> = &[
            &query.before,
            &query.skill.as_ref().map(|skill| skill.as_str()),
            &millis(query.since),
            &millis(query.until),
            &query.series,
            &score.map(|range| &range.metric),
            &score.map(|range| range.min),
            &score.map(|range| range.max),
            &i64::from(query.limit),
        ];
        let rows = self.database.read(RUNS_WITH_DECISIONS, values).await?;
        Ok(rows.iter().map(read_run).collect())
    }

    async fn unindexed_runs(
        &self,
        before: i64,
        limit: u32,
    ) -> Result<Vec<NumberedRun>, StoreError> {
        let values: &Values<'_> = &[&before, &i64::from(limit)];
        let rows = self.database.read(UNINDEXED_RUNS, values).await?;
        Ok(rows.iter().map(read_run).collect())
    }

    async fn index_runs(
        &self,
        rows: Vec<DecisionRow>,
        complete: Vec<RunId>,
    ) -> Result<(), StoreError> {
        self.database
            .transact_until_known(|transaction| index_runs(transaction, &rows, &complete))
            .await
    }
}

async fn index_runs(
    transaction: Transaction,
    rows: &[DecisionRow],
    complete: &[RunId],
) -> Result<(), Fault> {
    // Two reports may index the same runs at once.
    transaction.lock("decisions").await?;

    let rows: Vec<&DecisionRow> = rows.iter().collect();
    decisions::add(&transaction, &rows).await?;

    let ids = column(complete, |run| &run.0);
    transaction.query(MARK_INDEXED, &[&ids]).await?;
    transaction.commit().await
}

fn read_group(row: &Row) -> Result<RowGroup, StoreError> {
    let mut scores = RowScores::default();
    if let Some(text) = row.get::<_, Option<&str>>("scores") {
        scores = RowScores::decode(text.as_bytes());
    }

    let mut millis = Vec::new();
    for value in numbers(row, "millis") {
        millis.push(value.try_into().unwrap_or(u32::MAX));
    }

    Ok(RowGroup {
        series: row.get("series"),
        slot: row.get::<_, i64>("slot").cast_unsigned(),
        kind: RowKind::from_code(row.get("kind"))?,
        scores,
        count: row.get::<_, i64>("total").cast_unsigned(),
        cost_usd: row.get("cost_usd"),
        unknown_costs: row.get::<_, i64>("unknown_costs").cast_unsigned(),
        millis,
        times: numbers(row, "times").into_iter().map(timestamp).collect(),
        failed_run: row.get::<_, Option<String>>("failed_run").map(RunId),
    })
}

/// Reads an array of integers. That of no rows is null.
fn numbers(row: &Row, name: &str) -> Vec<i64> {
    row.get::<_, Option<Vec<i64>>>(name).unwrap_or_default()
}

fn read_row(row: &Row) -> Result<StoredRow, StoreError> {
    Ok(StoredRow {
        run: RunId(row.get("run")),
        step: row.get("step"),
        series: row.get("series"),
        kind: RowKind::from_code(row.get("kind"))?,
        cost_usd: row.get("cost_usd"),
    })
}

fn read_run(row: &Row) -> NumberedRun {
    NumberedRun {
        number: row.get("number"),
        id: RunId(row.get("id")),
    }
}
