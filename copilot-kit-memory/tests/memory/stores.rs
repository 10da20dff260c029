//! The stores themselves: their contract, their formats, and their choice by URL.

use std::sync::Arc;
use std::time::Duration;

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::{Change, Key, MemoryStore, Store};
use copilot_kit_core::testing::ScriptedModel;
use copilot_kit_memory::{Database, Episodic, PostgresStore, Summary, check_memory};
use futures::future::try_join_all;

use crate::support::{Place, child, eventually, on_every_store};

on_every_store!(the_suite_passes, processes_can_start_at_once);

async fn the_suite_passes(place: Place) -> Result<()> {
    check_memory(|| Database::open(&place.url)).await
}

#[tokio::test]
async fn the_suite_passes_on_a_store_of_ones_own() -> Result<()> {
    let store = MemoryStore::new();
    check_memory(|| async { Ok(store.clone()) }).await
}

async fn processes_can_start_at_once(place: Place) -> Result<()> {
    let start = async |number: usize| {
        let memory = Episodic::open(&place.url).await?.embedder(crate::episodic::Lengths("a"));
        memory.user("u").add(format!("Started {number}")).await.map(|_| memory)
    };
    let started = try_join_all((0..6).map(start)).await?;
    assert_eq!(started[0].user("u").count().await?, 6);
    Ok(())
}

#[tokio::test]
async fn newer_formats_are_refused() -> Result<()> {
    let (redis, postgres) = (Place::redis().await, Place::postgres().await);
    redis.command::<()>(&["SET", "copilot-kit:format", "2"]).await;
    postgres.open().await;
    postgres.sql().await.batch_execute("UPDATE copilot_kit_format SET format = 2").await.unwrap();
    let (store, owner) = (MemoryStore::new(), Owner::user("u"));
    let newer = r#"{"format":2,"data":[]}"#;
    store.apply(Change::new().put(Key::new(&owner, "episodic-head", "own"), newer, None)).await?;
    let memories = Episodic::new(store).keywords_only().user("u");
    for error in [
        Database::open(&redis.url).await.unwrap_err(),
        Database::open(&postgres.url).await.unwrap_err(),
        memories.add("A fact").await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("has format 2, and this version reads 1"), "{error}");
    }
    memories.clear().await?;
    assert_eq!(memories.count().await?, 0, "what cannot be read can still be erased");
    Ok(())
}

#[tokio::test]
async fn bad_locations_are_named_without_their_passwords() {
    let (redis, postgres, file) =
        (Place::redis().await, Place::postgres().await, Place::sqlite().await);
    std::fs::write(&file.url, "Notes, and no database. ".repeat(20)).unwrap();
    for (location, cause) in [
        ("mysql://u:hunter2@127.0.0.1/db".into(), "no store is known"),
        ("redis://:hunter2@127.0.0.1:port".into(), "Redis URL is not valid"),
        ("postgres://u:hunter2@127.0.0.1:port/db".into(), "PostgreSQL URL is not valid"),
        (redis.url.replacen('@', "hunter2@", 1), "Redis refused"),
        (postgres.url.replacen('@', "hunter2@", 1), "password authentication failed"),
        (file.url.clone(), "not a database"),
        (format!("sqlite://{}?mode=rwc", file.url), "takes no options"),
        (" ".into(), "is empty"),
    ] {
        let error = Database::open(location as String).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!format!("{error:#?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn with_both_variables_each_layer_has_its_own_database() -> Result<()> {
    let owner = Owner::user("u");
    if std::env::var("AS_CHILD").is_ok() {
        let database = Database::from_env().await?;
        let copilot = ScriptedModel::new([]).await?.builder().store(database.clone()).build()?;
        let memory = Episodic::new(copilot.store()?).embedder(crate::episodic::Lengths("a"));
        memory.user("gone").add("Owns a kayak").await?;
        database.forget(&Owner::user("gone")).await?;
        memory.of(&owner).add("Plays cello").await?;
        return Summary::new(database).set(&owner, "A cellist").await;
    }
    let (redis, postgres) = (Place::redis().await, Place::postgres().await);
    let mut command = child("AS_CHILD", "1");
    assert!(
        command
            .env("REDIS_URL", &redis.url)
            .env("DATABASE_URL", &postgres.url)
            .output()
            .await?
            .status
            .success()
    );
    assert_eq!(redis.command::<String>(&["GET", "copilot:memory:u"]).await, "A cellist");
    let sql = "SELECT person, vector_dims(embedding) FROM copilot_kit_vectors";
    let row = postgres.sql().await.query_one(sql, &[]).await.unwrap();
    assert_eq!((row.get::<_, &str>(0), row.get::<_, i32>(1)), ("u", 2));
    Ok(())
}

#[tokio::test]
async fn pgvector_is_found_behind_any_handle() -> Result<()> {
    let place = Place::postgres().await;
    let handles: [Arc<dyn Store>; 2] = [
        Arc::new(place.open().await),
        Arc::new(Arc::new(PostgresStore::connect(&place.url).await?)),
    ];
    for (handle, text) in handles.into_iter().zip(["Plays cello", "Owns a kayak"]) {
        Episodic::new(handle).embedder(crate::episodic::Lengths("a")).user("u").add(text).await?;
    }
    let vectors = place.sql().await.query("SELECT id FROM copilot_kit_vectors", &[]).await;
    assert_eq!(vectors.unwrap().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_store_at_memory_is_no_file() -> Result<()> {
    for location in [":memory:", "sqlite::memory:"] {
        Summary::open(location).await?.set(&Owner::user("u"), "A cellist").await?;
        assert_eq!(Summary::open(location).await?.get(&Owner::user("u")).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn postgres_forgets_a_tenant_with_more_users_than_it_has_locks() -> Result<()> {
    let place = Place::postgres().await;
    let (summary, sql) = (Summary::open(&place.url).await?, place.sql().await);
    let fill = "INSERT INTO copilot_kit_records
        SELECT 'summary', 't', n::text, 'summary', 1, NULL, '' FROM generate_series(1, 50000) n;
        ANALYZE copilot_kit_records";
    sql.batch_execute(fill).await.unwrap();
    summary.forget(&Owner::tenant("t")).await?;
    assert!(sql.query("SELECT id FROM copilot_kit_records", &[]).await.unwrap().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_large_change_in_postgres_reads_no_more_than_it_writes() {
    for statistics in ["", "ANALYZE;"] {
        let place = Place::postgres().await;
        let (_tables, sql) = (place.open().await, place.sql().await);
        let put = |count: usize| {
            format!(
                "SELECT copilot_kit_apply(array_agg('put'::text), array_agg('k'::text),
                     array_agg('t'::text), array_agg('u'::text), array_agg(n::text),
                     array_agg(1::int8), array_agg(''::bytea), NULL, NULL)
                 FROM generate_series(1, {count}) n;"
            )
        };
        sql.batch_execute(&format!("{} {statistics}", put(9))).await.unwrap();
        sql.batch_execute(&format!("{} BEGIN; {}", put(9), put(2000))).await.unwrap();
        let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
            WHERE relname = 'copilot_kit_records'";
        let read: i64 = sql.query_one(read, &[]).await.unwrap().get(0);
        assert!(read < 2000, "{read} rows were read");
    }
}

#[tokio::test]
async fn redis_keeps_nothing_of_what_expired_or_was_forgotten() -> Result<()> {
    let place = Place::redis().await;
    let (store, owner) = (place.open().await, Owner::user("u"));
    let brief = Key::new(&Owner::user("other"), "lease", "a");
    store.apply(Change::new().put(brief, "", Some(Duration::from_millis(5)))).await?;
    Episodic::new(store.clone()).keywords_only().of(&owner).add("Plays cello").await?;
    Summary::new(store.clone()).set(&owner, "A cellist").await?;
    store.forget(&owner).await?;
    eventually("only the format is left", async || {
        store.apply(Change::new()).await.unwrap();
        place.command::<Vec<String>>(&["KEYS", "*"]).await == ["copilot-kit:format"]
    })
    .await;
    Ok(())
}
