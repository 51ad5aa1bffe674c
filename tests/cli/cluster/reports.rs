//! Reports on PostgreSQL, of decisions that a worker has made through Temporal.

use super::servers::Postgres;
use super::{Cluster, stored_at};
use crate::reports::{FLOW, check_cost_and_quality, check_released_store, set_price};
use crate::support::Project;

#[test]
fn a_report_has_what_a_worker_has_decided() {
    let cluster = Cluster::new(Project::with_workflow(FLOW), "");
    set_price(&cluster.client);
    set_price(&cluster.workers);
    let _worker = cluster.start_worker("");

    check_cost_and_quality(&cluster.client);
}

#[test]
fn a_released_database_is_covered_whole() {
    let server = Postgres::start();
    server.load(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stores/postgres-format-1.sql"
    ));

    check_released_store(&stored_at(Project::empty(), &server.url()));
}
