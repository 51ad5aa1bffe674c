//! What the engine relies on a store for. Two handles on one folder stand for two processes.
#![cfg(test)]

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::store::{Admitted, Entry, Lease, NewRun, Query, Request, StoreError};
use stipule_engine::{RunId, Status, Store, Timestamp};
use stipule_sqlite::SqliteStore;
use tempfile::{TempDir, tempdir};

fn entry(events: &str, status: Status) -> Entry {
    Entry { events: Some(events.to_owned()), ..Entry::of(status) }
}

fn new_run(id: &str, key: Option<&str>) -> NewRun {
    let (key, contents) =
        (key.map(|key| Digest::of(&json!(key))), [(Digest::of(&json!("source")), "source".to_owned())]);
    NewRun {
        id: RunId(id.to_owned()),
        workflow: "flow".to_owned(),
        started_at: Timestamp(1),
        key,
        shadow_of: None,
        contents: contents.into(),
    }
}

async fn admit(store: &SqliteStore, id: &str) -> Lease {
    match store.admit(new_run(id, None), entry("first", Status::Running)).await.unwrap() {
        Admitted::New(lease) => lease,
        known => panic!("{known:?}"),
    }
}

async fn status(store: &SqliteStore) -> Status {
    store.runs(Query { limit: 1, ..Query::default() }).await.unwrap()[0].status
}

fn two_handles() -> (TempDir, SqliteStore, SqliteStore) {
    let folder = tempdir().unwrap();
    let (first, second) = (SqliteStore::open(folder.path()).unwrap(), SqliteStore::open(folder.path()).unwrap());
    (folder, first, second)
}

#[tokio::test]
async fn a_run_has_one_driver_until_that_dies_and_is_fenced_off() {
    let (_folder, first, second) = two_handles();
    let old = admit(&first, "a").await;
    assert!(second.claim(&old.run).await.unwrap().is_none());
    assert_eq!(status(&second).await, Status::Running);
    drop(first);
    assert_eq!(status(&second).await, Status::Interrupted);
    let new = second.claim(&old.run).await.unwrap().unwrap();
    assert!(matches!(second.append(&old, entry("stale", Status::Running)).await, Err(StoreError::Fenced(_))));
    second.append(&new, entry("second", Status::Succeeded)).await.unwrap();
    assert_eq!(second.entries(&new.run, 0).await.unwrap(), ["first", "second"]);
    assert_eq!(status(&second).await, Status::Succeeded);
}

#[tokio::test]
async fn a_driver_cannot_let_go_of_a_run_with_unread_letters() {
    let (_folder, first, second) = two_handles();
    let lease = admit(&first, "a").await;
    second.post(&lease.run, &Request::Cancel { by: "someone".to_owned() }).await.unwrap();
    let unread = first.append(&lease, entry("pause", Status::Waiting)).await.unwrap();
    assert_eq!((unread.len(), status(&second).await), (1, Status::Running));
    let answer = Entry { read_up_to: Some(unread[0].number), ..entry("cancel", Status::Cancelled) };
    assert_eq!(first.append(&lease, answer).await.unwrap(), []);
    assert_eq!(status(&second).await, Status::Cancelled);
}

#[tokio::test]
async fn a_key_admits_one_run() {
    let (_folder, first, second) = two_handles();
    let running = || entry("first", Status::Running);
    let (a, b) = tokio::join!(
        first.admit(new_run("a", Some("key")), running()),
        second.admit(new_run("b", Some("key")), running())
    );
    match (a.unwrap(), b.unwrap()) {
        (Admitted::New(lease), Admitted::Known(run)) | (Admitted::Known(run), Admitted::New(lease)) => {
            assert_eq!(lease.run, run)
        }
        both => panic!("{both:?}"),
    }
    assert_eq!(second.content(&Digest::of(&json!("source"))).await.unwrap().as_deref(), Some("source"));
}

#[tokio::test]
async fn runs_come_in_pages_newest_first() {
    let (_folder, store, _) = two_handles();
    for id in ["ab", "ac", "b"] {
        admit(&store, id).await;
    }
    let ids = async |query| store.runs(query).await.unwrap().into_iter().map(|run| run.id.0).collect::<Vec<_>>();
    assert_eq!(ids(Query { limit: 2, ..Query::default() }).await, ["b", "ac"]);
    assert_eq!(ids(Query { limit: 2, before: Some(2), ..Query::default() }).await, ["ab"]);
    assert_eq!(ids(Query { limit: 9, id_prefix: Some("a".to_owned()), ..Query::default() }).await, ["ac", "ab"]);
}

#[test]
fn a_newer_or_damaged_store_is_refused_and_left_alone() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("store.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(SqliteStore::open(folder.path()), Err(StoreError::TooNew { found: 99, .. })));
    std::fs::write(&file, [7; 4096]).unwrap();
    assert!(matches!(SqliteStore::open(folder.path()), Err(StoreError::Damaged(_))));
    assert_eq!(std::fs::read(&file).unwrap(), [7; 4096]);
}

#[tokio::test]
async fn a_store_of_the_first_format_opens_whole() {
    let folder = tempdir().unwrap();
    let rows = "INSERT INTO runs VALUES (1, 'a', 'flow', 1, 'succeeded', 1, NULL, NULL);
        INSERT INTO entries VALUES (1, 1, 'first'); PRAGMA user_version = 1;";
    let old = rusqlite::Connection::open(folder.path().join("store.db")).unwrap();
    old.execute_batch(&format!("{}{rows}", include_str!("../src/format-1.sql"))).unwrap();
    let (store, key) = (SqliteStore::open(folder.path()).unwrap(), Digest::of(&json!("key")));
    assert_eq!(store.entries(&RunId("a".to_owned()), 0).await.unwrap(), ["first"]);
    store.cache_answer(key.clone(), "kept".to_owned(), Timestamp(5), Timestamp(9)).await.unwrap();
    assert_eq!(store.cached_answer(&key, Timestamp(5)).await.unwrap().as_deref(), Some("kept"));
    assert_eq!(store.cached_answer(&key, Timestamp(6)).await.unwrap(), None);
}
