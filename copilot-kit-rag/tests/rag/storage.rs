//! What stored indexes promise: durability, sharing, and refusing what they cannot read.

use std::process::Stdio;
use std::time::Duration;

use copilot_kit_core::ErrorKind;
use copilot_kit_rag::{Chunking, Document, Index, Mode, RagError};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{Kind, Place, Words, add, cause, database_url, found};

/// The test runs itself as the writers that it kills.
#[tokio::test]
async fn accepted_writes_survive_kill_9() {
    let builder = Index::builder().embedder(Words::default()).chunking(Chunking::words(2));
    if let (Ok(folder), Ok(writer)) = (std::env::var("WRITE_TO"), std::env::var("WRITE_AS")) {
        let index = builder.clone().open(folder).await.unwrap();
        for n in 0..1000 {
            let text = format!("Part {writer}x{n}. ").repeat(3);
            index.add(Document::new("replaced", &text)).await.unwrap();
            index.add(Document::new(format!("{writer}x{n}"), text)).await.unwrap();
            println!("\naccepted {writer}x{n}");
        }
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let write_until_killed = async |writer: u64| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "storage::accepted_writes_survive_kill_9", "--nocapture"]);
        command.env("WRITE_TO", folder.path()).env("WRITE_AS", writer.to_string());
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut lines, mut accepted) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), Vec::new());
        while let Some(line) = lines.next_line().await.unwrap() {
            let Some(id) = line.strip_prefix("accepted ") else { continue };
            accepted.push(id.to_owned());
            if accepted.len() == 2 {
                tokio::time::sleep(Duration::from_millis(writer * 13)).await;
                child.kill().await.unwrap();
            }
        }
        assert!(accepted.len() >= 2, "writer {writer} failed");
        accepted
    };
    let mut accepted = Vec::new();
    for round in 0..4 {
        let (one, other) = tokio::join!(write_until_killed(round), write_until_killed(round + 4));
        accepted.extend(one.into_iter().chain(other));
    }

    let index = builder.open(&folder).await.unwrap().limit(1000);
    let documents = index.documents().await.unwrap();
    assert!(accepted.iter().all(|id| documents.iter().any(|document| document.id == *id)));
    for mode in [Mode::Keywords, Mode::Vectors] {
        assert_eq!(found(&index.mode(mode), "part").await.len(), documents.len() * 3);
    }
}

#[tokio::test]
async fn handles_that_share_a_store_see_each_others_writes_at_once() {
    for kind in [Kind::Folder, Kind::Postgres] {
        let place = Place::new(kind);
        let (one, other) = tokio::join!(place.open(), place.open());
        for n in 0..10 {
            let (writer, reader) = if n % 2 == 0 { (&one, &other) } else { (&other, &one) };
            add(writer, &[(&n.to_string(), "shared")]).await;
            assert_eq!(found(&reader.limit(20), "shared").await.len(), n + 1);
        }
    }
}

#[tokio::test]
async fn a_folder_keeps_only_the_files_that_it_needs() {
    let place = Place::new(Kind::Folder);
    let index = place.open().await;
    let file = |name| place.folder.path().join(name);
    let (mine, left_by_a_crash) = (file("notes.txt".into()), file("a".repeat(32) + ".store"));
    std::fs::write(&mine, "").and(std::fs::write(&left_by_a_crash, "")).unwrap();
    let count = || place.folder.path().read_dir().unwrap().count();
    add(&index, &[("a", "first")]).await;
    let after_one = count();
    for _ in 0..3 {
        add(&index, &[("a", "again")]).await;
    }
    assert!(mine.exists() && !left_by_a_crash.exists());
    assert_eq!(count(), after_one);
}

#[tokio::test]
async fn a_folder_opens_while_another_process_writes() {
    let place = Place::new(Kind::Folder);
    add(&place.open().await, &[("a", "kept")]).await;
    let lock = std::fs::File::open(place.folder.path().join("copilot-kit-rag.lock")).unwrap();
    lock.lock().unwrap();
    let index = tokio::time::timeout(Duration::from_secs(60), place.open()).await.unwrap();
    assert_eq!(found(&index, "kept").await, ["a"]);
}

#[tokio::test]
async fn an_index_refuses_another_embedder() {
    for kind in [Kind::Folder, Kind::Postgres] {
        let place = Place::new(kind);
        add(&place.open().await, &[("a", "kept")]).await;
        let refusal = cause(place.try_open(Index::builder().keywords_only()).await);
        let (stored, given) = ("words (512 dimensions)".into(), "keywords only".into());
        assert_eq!(refusal, RagError::WrongEmbedder { stored, given });
        assert_eq!(found(&place.open().await, "kept").await, ["a"]);
    }
}

#[tokio::test]
async fn a_folder_of_another_format_or_of_other_files_is_refused() {
    let place = Place::new(Kind::Folder);
    place.open().await;
    std::fs::write(place.folder.path().join("copilot-kit-rag.json"), r#"{"format":99}"#).unwrap();
    let refusal = cause(place.try_open(Index::builder().keywords_only()).await);
    assert_eq!(refusal, RagError::WrongFormat { stored: 99, supported: 1 });

    let place = Place::new(Kind::Folder);
    std::fs::write(place.folder.path().join("meta.json"), "mine").unwrap();
    let error = place.try_open(Index::builder().keywords_only()).await.unwrap_err();
    assert!(error.to_string().contains("from_path"), "{error}");
    assert_eq!(place.folder.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn postgres_and_the_folder_score_alike() {
    let mut rankings = Vec::new();
    for kind in [Kind::Folder, Kind::Postgres] {
        let place = Place::new(kind);
        let index = place.open().await;
        add(
            &index,
            &[("a", "a red car"), ("b", "the red red bus"), ("c", "an automobile"), ("d", "tea")],
        )
        .await;
        for mode in [Mode::Keywords, Mode::Vectors, Mode::Hybrid] {
            rankings.extend(index.mode(mode).search("the red car").await.unwrap());
        }
    }
    let (folder, postgres) = rankings.split_at(8);
    assert_eq!(postgres.len(), 8);
    for (one, other) in folder.iter().zip(postgres) {
        assert!(one.id == other.id && (one.score - other.score).abs() < 0.01, "{one:?} {other:?}");
    }
}

#[tokio::test]
async fn a_bulk_load_spans_batches_and_keeps_the_last_of_an_id() {
    let place = Place::new(Kind::Folder);
    let index = place.try_open(Index::builder().keywords_only()).await.unwrap();
    let documents = (0..9000).map(|n| Document::new((n % 8500).to_string(), format!("item n{n}")));
    assert_eq!(index.add_all(documents).await.unwrap(), 9000);
    assert_eq!(index.documents().await.unwrap().len(), 8500);
    assert_eq!(found(&index, "n7 n8507 n600").await, ["600", "7"]);

    let again = (0..5000).map(|n| Document::new((n % 4900).to_string(), format!("item m{n}")));
    index.add_all(again).await.unwrap();
    assert_eq!(index.documents().await.unwrap().len(), 8500);
    assert_eq!(found(&index, "n8507 n600 n5000 m7 m600 m4907").await, ["5000", "600", "7"]);
}

#[tokio::test]
async fn a_scan_that_is_shared_among_threads_misses_no_part() {
    let place = Place::new(Kind::Memory);
    let index = place.open().await.mode(Mode::Vectors);
    let text = |n| if n % 4000 == 1 { "needle" } else { "é" };
    index.add_all((0..8300).map(|n| Document::new(n.to_string(), text(n)))).await.unwrap();
    assert_eq!(found(&index, "needle").await, ["1", "4001", "8001"]);
}

#[tokio::test]
async fn postgres_reconnects_and_keeps_its_password_out_of_errors() {
    let place = Place::new(Kind::Postgres);
    let url = format!("{}?application_name={}", database_url(), place.name());
    let builder = Index::builder().keywords_only();
    let index = builder.clone().postgres(&url, &place.name()).await.unwrap();
    add(&index, &[("a", "kept")]).await;

    let (admin, connection) =
        tokio_postgres::connect(&database_url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let end =
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = $1";
    assert!(admin.execute(end, &[&place.name()]).await.unwrap() > 0);
    assert_eq!(found(&index, "kept").await, ["a"]);

    let closed = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://me:hunter2@{}/db", closed.local_addr().unwrap());
    tokio::spawn(async move { while closed.accept().await.is_ok() {} });
    let error = builder.clone().postgres(&url, "docs").await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Unavailable { .. }), "{error}");
    assert!(!format!("{error:#?}").contains("hunter2"));
    let error = builder.postgres(&database_url(), "a; DROP TABLE b").await.unwrap_err();
    assert!(error.to_string().contains("name"), "{error}");
}
