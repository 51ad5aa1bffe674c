//! The tests of every store, and those of this one's file.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::store::{Entry, NewRun, StoreError};
use stipule_engine::{RunId, Status, Store, Timestamp};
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
    rusqlite::Connection::open(&file)
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert!(matches!(
        SqliteStore::open(folder.path()),
        Err(StoreError::TooNew { found: 99, .. })
    ));
    std::fs::write(&file, [7; 4096]).unwrap();
    assert!(matches!(
        SqliteStore::open(folder.path()),
        Err(StoreError::Damaged(_))
    ));
    assert_eq!(std::fs::read(&file).unwrap(), [7; 4096]);
}

#[tokio::test]
async fn a_store_of_the_first_format_opens_whole() {
    let folder = tempdir().unwrap();
    let rows = "INSERT INTO runs VALUES (1, 'a', 'flow', 1, 'succeeded', 1, NULL, NULL);
        INSERT INTO entries VALUES (1, 1, 'first'); PRAGMA user_version = 1;";
    let old = rusqlite::Connection::open(folder.path().join("store.db")).unwrap();
    old.execute_batch(&format!("{}{rows}", include_str!("../src/format-1.sql")))
        .unwrap();
    let (store, key) = (
        SqliteStore::open(folder.path()).unwrap(),
        Digest::of(&json!("key")),
    );
    assert_eq!(
        store.entries(&RunId("a".to_owned()), 0).await.unwrap(),
        ["first"]
    );
    store
        .cache_answer(key.clone(), "kept".to_owned(), Timestamp(5), Timestamp(9))
        .await
        .unwrap();
    assert_eq!(
        store
            .cached_answer(&key, Timestamp(5))
            .await
            .unwrap()
            .as_deref(),
        Some("kept")
    );
    assert_eq!(store.cached_answer(&key, Timestamp(6)).await.unwrap(), None);
}

fn files_hold(folder: &Path, text: &str) -> bool {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    // Closing a file would drop the locks that SQLite holds on it in this process, so another
    // process reads them.
    Command::new("grep")
        .args(["-qaF", text])
        .args(files)
        .status()
        .unwrap()
        .success()
}

/// Old and unfinished runs of many sizes share pages, which split and merge as they are written and
/// deleted.
#[tokio::test]
async fn no_byte_of_a_pruned_run_stays_in_the_files() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempdir().unwrap();
        let server = SqliteStore::open(folder.path()).unwrap();
        let mut kept = Vec::new();
        for number in 0..60 {
            let (word, status) = if random.bool() {
                ("SECRET", Status::Failed)
            } else {
                ("staying", Status::Waiting)
            };
            let most_words = 1 << random.usize(1..12);
            let events = word.repeat(random.usize(1..most_words));
            let run = NewRun {
                id: RunId(format!("{word}{number}")),
                workflow: word.to_owned(),
                started_at: Timestamp(1),
                key: None,
                shadow_of: None,
                contents: [].into(),
            };
            if status == Status::Waiting {
                kept.push((run.id.clone(), events.clone()));
            }
            server
                .admit(
                    run,
                    Entry {
                        events: Some(events),
                        ..Entry::of(status)
                    },
                )
                .await
                .unwrap();
        }
        server.due(Timestamp::now()).await.unwrap();
        assert!(files_hold(folder.path(), "SECRET"));

        SqliteStore::open(folder.path())
            .unwrap()
            .prune(Timestamp::now())
            .await
            .unwrap();
        assert!(!files_hold(folder.path(), "SECRET"), "seed {seed}");
        for (run, events) in kept {
            assert_eq!(server.entries(&run, 0).await.unwrap(), [events]);
        }
    }
}

#[tokio::test]
async fn pruning_waits_for_a_reader_that_still_sees_the_old_rows() {
    let folder = tempdir().unwrap();
    let store = SqliteStore::open(folder.path()).unwrap();
    store
        .cache_answer(
            Digest::of(&json!("key")),
            "SECRET".to_owned(),
            Timestamp(1),
            Timestamp(2),
        )
        .await
        .unwrap();
    let reader = rusqlite::Connection::open(folder.path().join("store.db")).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    reader
        .query_row("SELECT answer FROM answers", [], |row| {
            row.get::<_, String>(0)
        })
        .unwrap();

    let finish_reading = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        reader.execute_batch("COMMIT").unwrap();
    };
    let (pruned, ()) = tokio::join!(store.prune(Timestamp::now()), finish_reading);
    pruned.unwrap();
    assert!(!files_hold(folder.path(), "SECRET"));
}
