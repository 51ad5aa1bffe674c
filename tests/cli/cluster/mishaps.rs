//! Events that do not go as their senders meant them to, on PostgreSQL.

use super::servers::Postgres;
use super::stored_at;
use crate::mishaps;
use crate::support::Project;
use crate::waking::AWAIT_REPLY;

#[test]
fn mishaps_with_events_end_well_on_postgres() {
    let postgres = Postgres::start();
    let project = stored_at(Project::with_workflow(AWAIT_REPLY), &postgres.url());
    mishaps::replace_unfit_event(&project);
    mishaps::miss_narrowly(&project);
    mishaps::resume_behind_a_taker(&project);
}
