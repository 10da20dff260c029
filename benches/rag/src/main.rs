//! Our side of the retrieval benchmarks. `benches/rag/run` runs it in turn with the peers.
//! Each command prints one JSON object.

mod hybrid;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use copilot_kit_core::BoxError;
use copilot_kit_rag::eval::JudgedSet;
use copilot_kit_rag::{Document, Embedder, Index, LocalEmbedder, Mode};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, BoxError>;

/// A line of a BEIR corpus or query file.
#[derive(Deserialize)]
struct Row {
    #[serde(rename = "_id")]
    id: String,
    #[serde(default)]
    title: String,
    text: String,
}

fn rows(folder: &Path, file: &str) -> Result<impl Iterator<Item = Row> + use<>> {
    let lines = BufReader::new(File::open(folder.join(file))?).lines();
    Ok(lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()))
}

fn documents(folder: &Path) -> Result<impl Iterator<Item = Document> + use<>> {
    Ok(rows(folder, "corpus.jsonl")?.map(|row| match row.title.is_empty() {
        true => Document::new(row.id, row.text),
        false => Document::new(row.id, row.text).title(row.title),
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [command, folder, rest @ ..] = &arguments[..] else {
        return Err("usage: bench-rag quality|keywords|embed|hybrid|sync FOLDER [COUNT]".into());
    };
    let (folder, count) = (Path::new(folder), rest.first().map_or(Ok(0), |count| count.parse())?);
    let figures = match &command[..] {
        "quality" => quality(folder).await?,
        "keywords" => keywords(folder, count).await?,
        "embed" => embed(folder, count).await?,
        "hybrid" => {
            hybrid::measure(folder, count, Path::new(rest.get(1).ok_or("no vectors")?)).await?
        }
        "sync" => sync(folder, count).await?,
        other => return Err(format!("unknown command {other}").into()),
    };
    println!("{figures}");
    Ok(())
}

async fn quality(set: &Path) -> Result<Value> {
    let store = tempfile::tempdir()?;
    let index = Index::open(&store).await?;
    index.add_all(documents(set)?).await?;
    let judged = JudgedSet::from_beir(set).await?;
    let mut figures = json!({});
    for (name, mode) in
        [("hybrid", Mode::Hybrid), ("keywords", Mode::Keywords), ("vectors", Mode::Vectors)]
    {
        let scores = index.mode(mode).evaluate(&judged, 10).await?;
        figures[name] = json!({ "ndcg": scores.ndcg, "recall": scores.recall });
    }
    Ok(figures)
}

async fn keywords(corpus: &Path, count: usize) -> Result<Value> {
    let store = tempfile::tempdir()?;
    let start = Instant::now();
    let index = Index::builder().keywords_only().open(&store).await?.limit(10);
    let added = index.add_all(documents(corpus)?.take(count)).await?;
    let (seconds, mib) = (start.elapsed().as_secs_f64(), peak_mib()?);

    let queries: Vec<_> = rows(corpus, "queries.jsonl")?.collect();
    let mut fastest = f64::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        for query in &queries {
            index.search(&query.text).await?;
        }
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    Ok(
        json!({ "added": added, "seconds": seconds, "mib": mib, "qps": queries.len() as f64 / fastest }),
    )
}

fn peak_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

async fn embed(corpus: &Path, count: usize) -> Result<Value> {
    let embedder = LocalEmbedder::new().await?;
    let texts: Vec<_> = rows(corpus, "corpus.jsonl")?.take(count).map(|row| row.text).collect();
    embedder.embed(&texts[..8]).await?;
    // The executor has one thread, so a timer on it shows whether embedding ever blocks it.
    let (start, mut stall) = (Instant::now(), Duration::ZERO);
    let mut embedding = embedder.embed(&texts);
    let mut tick = Instant::now();
    let mut timer = tokio::time::interval(Duration::from_millis(5));
    let vectors = loop {
        tokio::select! {
            vectors = &mut embedding => break vectors?,
            _ = timer.tick() => stall = stall.max(std::mem::replace(&mut tick, Instant::now()).elapsed()),
        }
    };
    let per_second = vectors.len() as f64 / start.elapsed().as_secs_f64();
    Ok(json!({ "per_second": per_second, "stall_ms": stall.as_secs_f64() * 1e3 }))
}

async fn sync(corpus: &Path, count: usize) -> Result<Value> {
    let (folder, store) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for (n, row) in rows(corpus, "corpus.jsonl")?.take(count).enumerate() {
        let subfolder = folder.path().join((n / 100).to_string());
        std::fs::create_dir_all(&subfolder)?;
        // Short files make the first sync quick, and so are the hard case for the ratio.
        let opening: Vec<_> = row.text.split_whitespace().take(8).collect();
        std::fs::write(subfolder.join(format!("{n}.txt")), opening.join(" "))?;
    }
    let mut figures = json!({});
    for pass in ["first", "again"] {
        let (start, embedded) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let seen = embedded.clone();
        let builder =
            Index::builder().on_progress(move |now| seen.store(now.embedded, Ordering::Relaxed));
        let report = builder.open(&store).await?.sync(&folder).await?;
        let (seconds, embedded) = (start.elapsed().as_secs_f64(), embedded.load(Ordering::Relaxed));
        figures[pass] =
            json!({ "seconds": seconds, "embedded": embedded, "unchanged": report.unchanged });
    }
    Ok(figures)
}
