//! The tests of every store, and those of this one's file.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rusqlite::Connection;
use serde_json::json;
use stipule_contracts::{Digest, SkillId};
use stipule_engine::store::{
    AnswerCache, ChangeFeed, Entry, Feedback, Maintenance, NewAnswer, NewRun, Query, Registry,
    RunLog, StoreError, Topic,
};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_sqlite::SqliteStore;
use tempfile::{TempDir, tempdir};

stipule_conformance::store_tests!({
    let folder = tempdir().unwrap();
    let first = open(&folder);
    let second = open(&folder);
    (folder, first, second)
});

fn open(folder: &TempDir) -> SqliteStore {
    SqliteStore::open(folder.path()).unwrap()
}

/// Opens the database without the store, as another program or an older version would.
fn connect(folder: &TempDir) -> Connection {
    Connection::open(folder.path().join("store.db")).unwrap()
}

fn digest(text: &str) -> Digest {
    Digest::of(&json!(text))
}

fn answer(text: &str, stored_at: u64, expires_at: u64) -> NewAnswer {
    NewAnswer {
        key: digest("key"),
        answer: text.to_owned(),
        stored_at: Timestamp(stored_at),
        expires_at: Timestamp(expires_at),
    }
}

async fn ids(store: &SqliteStore, query: Query) -> Vec<String> {
    let runs = store.runs(Query { limit: 99, ..query }).await.unwrap();
    runs.into_iter().map(|run| run.id.0).collect()
}

fn with_echo() -> Query {
    Query {
        skill: Some(SkillId::plain("echo")),
        ..Query::default()
    }
}

/// Creates a store of format 3, and returns a connection that stands for a released process.
fn released_store(folder: &TempDir) -> Connection {
    let released = connect(folder);
    for script in [
        include_str!("../src/format-1.sql"),
        include_str!("../src/format-2.sql"),
        include_str!("../src/format-3.sql"),
        "PRAGMA user_version = 3; PRAGMA journal_mode = WAL",
    ] {
        released.execute_batch(script).unwrap();
    }
    released
}

/// Admits a run as format 3 did. It waits for a person, is a fork of `parent`, uses the skill
/// `echo`, and is pinned to one content, which is its id.
fn admit_as_released(db: &Connection, id: &str) {
    let pinned = digest(id);
    let header = json!({
        "parent": "parent",
        "workflow_digest": pinned,
        "skills": [{"id": "echo", "digest": pinned, "briefing": pinned}],
    });
    let events = json!([[1, "", {"admitted": header}]]);
    db.execute_batch(&format!(
        "INSERT INTO contents VALUES ('{pinned}', '{id}');
         INSERT INTO runs (id, workflow, started_at, status, epoch, wake_at)
         VALUES ('{id}', 'flow', 1, 'waiting', 1, 5);
         INSERT INTO entries (run, events) VALUES (last_insert_rowid(), '{events}');"
    ))
    .unwrap();
}

#[test]
fn a_newer_or_damaged_store_is_refused_and_left_alone() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("store.db");

    let newer = "PRAGMA user_version = 99";
    connect(&folder).execute_batch(newer).unwrap();
    let opened = SqliteStore::open(folder.path());
    assert!(matches!(opened, Err(StoreError::TooNew { found: 99, .. })));

    std::fs::write(&file, [7; 4096]).unwrap();
    let opened = SqliteStore::open(folder.path());
    assert!(matches!(opened, Err(StoreError::Damaged(_))));
    assert_eq!(std::fs::read(&file).unwrap(), [7; 4096]);
}

#[tokio::test]
async fn a_store_of_the_first_format_opens_whole() {
    let folder = tempdir().unwrap();
    let old = connect(&folder);
    old.execute_batch(include_str!("../src/format-1.sql"))
        .unwrap();
    let rows = "INSERT INTO runs VALUES (1, 'a', 'flow', 1, 'succeeded', 1, NULL, NULL);
        INSERT INTO entries VALUES (1, 1, 'first');
        PRAGMA user_version = 1;";
    old.execute_batch(rows).unwrap();

    let store = open(&folder);

    let entries = store.entries(&RunId("a".to_owned()), 0).await.unwrap();
    assert_eq!(entries, ["first"]);
    store.put_answer(answer("kept", 5, 9)).await.unwrap();
    let key = digest("key");
    let fresh = store.cached_answer(&key, Timestamp(5)).await.unwrap();
    assert_eq!(fresh.as_deref(), Some("kept"));
    assert_eq!(store.cached_answer(&key, Timestamp(6)).await.unwrap(), None);
}

#[tokio::test]
async fn many_processes_migrate_one_store_at_once() {
    let folder = tempdir().unwrap();
    admit_as_released(&released_store(&folder), "old");

    let stores: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| open(&folder))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });

    for store in &stores {
        assert_eq!(ids(store, with_echo()).await, ["old"]);
    }
}

#[tokio::test]
async fn a_migration_that_fails_leaves_the_old_format_whole() {
    let folder = tempdir().unwrap();
    let released = released_store(&folder);
    admit_as_released(&released, "a");
    admit_as_released(&released, "b");
    let obstacle = "CREATE TRIGGER obstacle BEFORE UPDATE ON runs WHEN old.id = 'b'
        BEGIN SELECT RAISE(ABORT, 'halfway'); END";
    released.execute_batch(obstacle).unwrap();

    assert!(SqliteStore::open(folder.path()).is_err());

    let format = released.pragma_query_value(None, "user_version", |row| row.get(0));
    assert_eq!(format.ok(), Some(3));
    assert!(!released.table_exists(None, "pin_sets").unwrap());
    released.execute_batch("DROP TRIGGER obstacle").unwrap();
    assert_eq!(ids(&open(&folder), with_echo()).await, ["b", "a"]);
}

#[tokio::test]
async fn a_released_process_can_go_on_writing_after_the_migration() {
    let folder = tempdir().unwrap();
    let released = released_store(&folder);
    admit_as_released(&released, "before");
    let store = open(&folder);

    admit_as_released(&released, "pruned beside");
    store.prune(Timestamp::now()).await.unwrap();
    for id in ["before", "pruned beside"] {
        assert!(store.content(&digest(id)).await.unwrap().is_some(), "{id}");
    }

    admit_as_released(&released, "listed");
    let asking = Query {
        is_asking: true,
        ..Query::default()
    };
    let forks = Query {
        parent: Some(RunId("parent".to_owned())),
        ..Query::default()
    };
    for query in [asking, forks, with_echo()] {
        assert_eq!(
            ids(&store, query).await,
            ["listed", "pruned beside", "before"]
        );
    }

    // Its `doctor` writes the number of its own format.
    released.execute_batch("PRAGMA user_version = 3").unwrap();
    assert_eq!(ids(&open(&folder), with_echo()).await.len(), 3);
}

#[tokio::test]
async fn released_feedback_is_read_as_plain_scores_in_its_order() {
    let folder = tempdir().unwrap();
    let released = released_store(&folder);
    admit_as_released(&released, "old");
    let give = "INSERT INTO feedback (run, step, metric, value, given_at, given_by)
        VALUES ('old', 'a', 'good', ?, 7, 'ann')";
    released.execute(give, [0.25]).unwrap();
    released.execute(give, [0.0]).unwrap();

    let store = open(&folder);
    released.execute(give, [1.0]).unwrap();

    let run = RunId("old".to_owned());
    let step = stipule_engine::Path::root().step("a");
    let score = |value| {
        Feedback::score(
            run.clone(),
            step.clone(),
            "good",
            value,
            "ann",
            Timestamp(7),
        )
    };
    assert_eq!(
        store.feedback(&run).await.unwrap(),
        [0.25, 0.0, 1.0].map(score)
    );
}

#[tokio::test]
async fn a_store_that_cannot_be_read_wakes_its_subscribers_slowly() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    let mut subscription = store.subscribe(Topic::Inbox(RunId("a".to_owned())));
    connect(&folder).execute_batch("DROP TABLE inbox").unwrap();

    let started = std::time::Instant::now();
    for _ in 0..3 {
        let woken = tokio::time::timeout(Duration::from_secs(30), subscription.changed());
        woken.await.unwrap();
    }

    assert!(started.elapsed() >= Duration::from_secs(2));
}

/// Closing a file would drop the locks that SQLite holds on it in this process, so another process
/// reads the files.
fn files_hold(folder: &Path, text: &str) -> bool {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    let mut grep = Command::new("grep");
    grep.args(["-qaF", text]).args(files);
    grep.status().unwrap().success()
}

/// Admits failed runs that say `SECRET` among waiting ones that do not. Returns the waiting runs,
/// each with its one entry.
async fn admit_mixed_runs(store: &SqliteStore, seed: u64) -> Vec<(RunId, String)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut waiting = Vec::new();
    for number in 0..60 {
        let (word, status) = if random.bool() {
            ("SECRET", Status::Failed)
        } else {
            ("staying", Status::Waiting)
        };
        let max_words = 1 << random.usize(1..12);
        let events = word.repeat(random.usize(1..max_words));
        let id = RunId(format!("{word}{number}"));
        if status == Status::Waiting {
            waiting.push((id.clone(), events.clone()));
        }

        let run = NewRun::new(id, word.to_owned(), Timestamp(1));
        let entry = Entry {
            events: Some(events),
            ..Entry::of(status)
        };
        store.admit(run, entry).await.unwrap();
    }
    waiting
}

/// Old and unfinished runs of many sizes share pages, which split and merge as they are written and
/// deleted.
#[tokio::test]
async fn no_byte_of_a_pruned_run_stays_in_the_files() {
    for seed in 0..5 {
        let folder = tempdir().unwrap();
        let server = open(&folder);
        let waiting = admit_mixed_runs(&server, seed).await;
        server.due(Timestamp::now()).await.unwrap();
        assert!(files_hold(folder.path(), "SECRET"));

        open(&folder).prune(Timestamp::now()).await.unwrap();

        assert!(!files_hold(folder.path(), "SECRET"), "seed {seed}");
        for (run, events) in waiting {
            assert_eq!(server.entries(&run, 0).await.unwrap(), [events]);
        }
    }
}

#[tokio::test]
async fn pruning_waits_for_a_reader_that_still_sees_the_old_rows() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    store.put_answer(answer("SECRET", 1, 2)).await.unwrap();
    let reader = connect(&folder);
    reader.execute_batch("BEGIN").unwrap();
    let read = "SELECT answer FROM answers";
    reader.query_row(read, [], |_| Ok(())).unwrap();

    let finish_reading = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        reader.execute_batch("COMMIT").unwrap();
    };
    let (pruned, ()) = tokio::join!(store.prune(Timestamp::now()), finish_reading);

    pruned.unwrap();
    assert!(!files_hold(folder.path(), "SECRET"));
}
