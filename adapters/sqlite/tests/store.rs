//! The tests of every store, and those of this one's file.
#![cfg(test)]

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::store::StoreError;
use stipule_engine::{RunId, Store, Timestamp};
use stipule_sqlite::SqliteStore;
use tempfile::tempdir;

stipule_conformance::store_tests!({
    let folder = tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| SqliteStore::open(folder.path()).unwrap());
    (folder, first, second)
});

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
