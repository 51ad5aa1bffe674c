//! Files in PostgreSQL, and on workers that have never seen them.

use super::Cluster;
use crate::files_support::{note, project};
use crate::support::string;

#[test]
fn a_worker_reads_a_file_from_the_store() {
    let cluster = Cluster::new(project(), "");
    let _worker = cluster.start_worker("");
    let client = &cluster.client;

    let run = client.json("run flow --set document=note.txt");

    assert_eq!(run["output"], note());
    assert_eq!(client.model.count("total 41"), 1);
    let save = format!("runs files {} --save out", string(&run["id"]));
    cluster.workers.cli(&save).exits(0);
    assert_eq!(cluster.workers.read("out/note.txt"), "total 41");

    let count_blobs = || cluster.postgres.sql("SELECT count(*) FROM stipule.blobs");
    assert_eq!(count_blobs().trim(), "1");
    client.cli("runs prune --older-than 0s").exits(0);
    assert_eq!(count_blobs().trim(), "0");
}
