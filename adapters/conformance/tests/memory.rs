//! The tests of every store, on the one in memory.
#![cfg(test)]

use stipule_engine::store::MemoryStore;

stipule_conformance::store_tests!({
    let first = MemoryStore::new();
    let second = first.connect();
    ((), first, second)
});
