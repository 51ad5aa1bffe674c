//! A correction on PostgreSQL, which a worker takes up through Temporal.

use super::Cluster;
use crate::reviews::{RUN, project, proposed};

#[test]
fn a_worker_continues_with_the_corrected_value() {
    let cluster = Cluster::new(project(), "");
    let _worker = cluster.start_worker("");
    let client = &cluster.client;
    client.cli(RUN).exits(3).prints("total: 21");

    client.cli("approve last --set total=twelve").exits(2);
    let run = client.json("approve last --set total=12 --set lines[0].amount=11");

    assert_eq!(run["output"]["total"], 12);
    assert_eq!(run["output"]["lines"][0]["amount"], 11);
    assert_eq!(cluster.workers.last_decisions()[0]["proposed"], proposed());
}
