//! Triggers on PostgreSQL, and with Temporal.

use super::servers::Postgres;
use super::{Cluster, stored_at};
use crate::triggers::crashes::each_firing_starts_one_run;
use crate::triggers::deliveries::{
    ONE_AT_A_TIME, events_pass_pending_starts, keeps_deliveries_in_order,
};
use crate::triggers::{TAKE_TEXT, project};

#[test]
fn each_firing_starts_one_run_on_postgres() {
    let postgres = Postgres::start();
    each_firing_starts_one_run(&stored_at(project(TAKE_TEXT), &postgres.url()));
}

#[test]
fn each_firing_starts_one_run_with_temporal() {
    let cluster = Cluster::new(project(TAKE_TEXT), "");
    let _worker = cluster.start_worker("");
    each_firing_starts_one_run(&cluster.client);
}

#[test]
fn a_full_server_keeps_deliveries_in_order_on_postgres() {
    let postgres = Postgres::start();
    keeps_deliveries_in_order(&stored_at(project(ONE_AT_A_TIME), &postgres.url()));
}

#[test]
fn events_pass_pending_starts_on_postgres() {
    let postgres = Postgres::start();
    events_pass_pending_starts(stored_at(project(TAKE_TEXT), &postgres.url()));
}
