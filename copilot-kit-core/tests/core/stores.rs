//! Core's stores, held to the public suite and to each other.

use copilot_kit_core::store::{Change, Key, Lease, Owners};
use copilot_kit_core::testing::check_store;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_memory_store_keeps_the_contract() {
    let store = MemoryStore::new();
    check_store(async || Ok(store.clone())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sqlite_store_keeps_the_contract() {
    let dir = tempdir().unwrap();
    check_store(async || Ok(SqliteStore::new(dir.path().join("db")))).await.unwrap();
}

#[tokio::test]
async fn a_living_holder_keeps_its_lease_past_its_time() {
    let (store, key) =
        (std::sync::Arc::new(MemoryStore::new()), Key::new(&Owner::default(), "lease", "a"));
    let lease = Lease::acquire(store, key, Duration::from_secs(2)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    lease.release(Change::new()).await.unwrap();
}

#[tokio::test]
async fn a_file_of_another_kind_or_format_is_refused_and_left_alone() {
    let (dir, key) = (tempdir().unwrap(), Key::new(&Owner::default(), "k", "a"));
    write(dir.path(), "notes", "my notes, which are not a database");
    rusqlite::Connection::open(dir.path().join("newer"))
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    for (file, cause) in [("notes", "not a database"), ("newer", "format 2")] {
        let error = SqliteStore::new(dir.path().join(file))
            .apply(Change::new().delete(key.clone()))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause) && error.to_string().contains(file), "{error}");
    }
    assert!(on_disk(&dir.path().join("notes"), "my notes"));
}

fn keys() -> impl Strategy<Value = Key> {
    let id = || prop::option::of("[aé]");
    (id(), id(), "[xy]")
        .prop_map(|(tenant, user, id)| Key::new(&Owner { tenant, user }, "kind", id))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn both_stores_agree_after_any_writes(writes in prop::collection::vec((0..8, keys(), ".{0,4}"), 1..40)) {
        let dir = tempdir().unwrap();
        let outcome = async |store: &dyn Store| {
            let mut seen = Vec::new();
            for (action, key, text) in writes.clone() {
                let change = match action {
                    0..3 => Change::new().put(key.clone(), text, None),
                    3..5 => Change::new().append(key.clone(), text),
                    5 => Change::new().expect(key.clone(), None).put(key.clone(), text, None),
                    _ => Change::new().delete(key.clone()),
                };
                let done = if action == 7 { store.forget(&key.owner).await.is_ok() } else { store.apply(change).await.unwrap() };
                let records = store.list(&Owners::Under(key.owner.clone()), "kind", None, 99).await.unwrap();
                let records = Vec::from_iter(records.into_iter().map(|record| (record.key, record.value)));
                seen.push((done, records, store.read(&key, 0, 99).await.unwrap()));
            }
            seen
        };
        let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let on_file = executor.block_on(outcome(&SqliteStore::new(dir.path().join("db"))));
        prop_assert_eq!(executor.block_on(outcome(&MemoryStore::new())), on_file);
    }
}
