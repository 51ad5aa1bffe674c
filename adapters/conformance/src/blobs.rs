//! Bytes outside the log, and what keeps them.

use std::sync::Arc;

use stipule_engine::store::{
    Deletion, Entry, NewBlob, NewRelease, NewRun, Pins, Publishing, StoreError,
};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{admit, digest, entry, first_release, new_run, run_id, start};

/// These are not valid text.
const BYTES: [u8; 4] = [0, 255, b'\\', 128];

async fn put(store: &impl Store, name: &str, held_until: Timestamp) {
    let blob = NewBlob {
        digest: digest(name),
        bytes: BYTES.to_vec(),
        held_until,
    };
    store.put_blob(blob).await.unwrap();
}

async fn has_blob(store: &impl Store, name: &str) -> bool {
    store.blob(&digest(name)).await.unwrap().is_some()
}

fn entry_using(name: &str, status: Status) -> Entry {
    Entry {
        blobs: vec![digest(name)],
        ..entry("uses", status)
    }
}

fn run_pinned_to(id: &str, name: &str) -> NewRun {
    NewRun {
        pins: Arc::new(Pins::new([].into(), &[], vec![digest(name)])),
        ..new_run(id)
    }
}

fn release_with(name: &str) -> NewRelease {
    NewRelease {
        blobs: vec![digest(name)],
        ..first_release(1, "definition")
    }
}

/// A first entry, a later entry and a run's pins each keep a blob.
pub async fn a_blob_is_deleted_with_the_last_run_that_uses_it<S: Store>(first: S, second: S) {
    for last_user in ["admitted", "appended", "pinned"] {
        put(&first, "file", Timestamp::NEVER).await;
        put(&second, "file", Timestamp::NEVER).await;
        let uses_file = entry_using("file", Status::Succeeded);
        admit(&first, new_run("admitted"), uses_file.clone()).await;
        let lease = start(&first, "appended", Status::Running).await;
        first.append(&lease, uses_file).await.unwrap();
        let pinned = run_pinned_to("pinned", "file");
        admit(&first, pinned, entry("first", Status::Succeeded)).await;

        for id in ["admitted", "appended", "pinned"] {
            if id != last_user {
                let deletion = second.delete_run(&run_id(id)).await.unwrap();
                assert_eq!(deletion, Deletion::Deleted);
            }
        }
        let bytes = second.blob(&digest("file")).await.unwrap();
        assert_eq!(bytes, Some(BYTES.to_vec()), "{last_user}");

        second.prune(Timestamp::now()).await.unwrap();
        assert!(!has_blob(&first, "file").await, "{last_user}");
    }
}

/// The files of a published skill outlast every run that used them.
pub async fn a_release_keeps_its_blobs<S: Store>(first: S, second: S) {
    put(&first, "file", Timestamp::NEVER).await;
    let outcome = first.add_release(release_with("file")).await.unwrap();
    assert_eq!(outcome, Publishing::Stored);
    let run = run_pinned_to("a", "file");
    admit(&first, run, entry("first", Status::Succeeded)).await;

    assert_eq!(second.prune(Timestamp::now()).await.unwrap().runs, 1);

    assert!(has_blob(&second, "file").await);
}

/// A prune does not take a blob from a caller who has yet to tie it to a run.
pub async fn an_unused_blob_is_kept_only_while_it_is_held<S: Store>(first: S, second: S) {
    put(&first, "held", Timestamp::NEVER).await;
    put(&first, "held", Timestamp(1)).await;
    put(&first, "abandoned", Timestamp(1)).await;

    second.prune(Timestamp::now()).await.unwrap();

    assert!(has_blob(&second, "held").await);
    assert!(!has_blob(&second, "abandoned").await);
}

/// No run and no release ever refers to a blob that the store lacks.
pub async fn a_write_that_names_a_missing_blob_stores_nothing<S: Store>(first: S, second: S) {
    let lease = start(&first, "a", Status::Running).await;
    let uses_missing = entry_using("missing", Status::Running);
    let pinned = run_pinned_to("c", "missing");

    let results = [
        first.append(&lease, uses_missing.clone()).await.map(drop),
        first.admit(new_run("b"), uses_missing).await.map(drop),
        first
            .admit(pinned, entry("first", Status::Running))
            .await
            .map(drop),
        first.add_release(release_with("missing")).await.map(drop),
    ];

    for result in results {
        match result {
            Err(StoreError::MissingBlob(named)) => assert_eq!(named, digest("missing")),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(second.entries(&lease.run, 0).await.unwrap(), ["first"]);
    second.entries(&run_id("b"), 0).await.unwrap_err();
    second.entries(&run_id("c"), 0).await.unwrap_err();
    assert!(second.releases().await.unwrap().is_empty());
}
