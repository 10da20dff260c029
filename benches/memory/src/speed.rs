//! Adding and searching beside mem0, one call each in turn, on the same texts and vectors.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use bench_support::{median, millis, row};
use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Embedder, Episodic};

const DIMENSIONS: usize = 384;
const ROUNDS: usize = 40;
const WARM_UP: usize = 4;
const TOPICS: usize = 20;

/// A fixed stream of numbers from 0 up to 1.
struct Random(u64);

impl Random {
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }

    /// One of 10,000 made-up words, the first ones far more often.
    fn word(&mut self) -> String {
        let rank = 10_000_f32.powf(self.next()) as usize;
        let syllables = ["ka", "lo", "mi", "nu", "pe", "ro", "sa", "ti", "vo", "za"];
        rank.to_string().bytes().map(|digit| syllables[usize::from(digit - b'0')]).collect()
    }
}

/// Sentences of 12 words, and unit vectors that cluster by topic.
fn corpus(count: usize) -> Vec<(String, Vec<f32>)> {
    let mut random = Random(7);
    let topics = Vec::from_iter((0..TOPICS * DIMENSIONS).map(|_| random.next() - 0.5));
    let memory = |topic: &[f32]| {
        let words = Vec::from_iter((0..10).map(|_| random.word()));
        let vector = Vec::from_iter(topic.iter().map(|x| x + random.next() - 0.5));
        let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
        (format!("She has {}", words.join(" ")), vector.iter().map(|x| x / length).collect())
    };
    topics.chunks(DIMENSIONS).cycle().take(count).map(memory).collect()
}

struct Precomputed(HashMap<String, Vec<f32>>);

#[async_trait]
impl Embedder for Precomputed {
    fn name(&self) -> &str {
        "precomputed"
    }

    fn dimensions(&self) -> usize {
        DIMENSIONS
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        Ok(texts.iter().map(|text| self.0[text].clone()).collect())
    }
}

/// `peer.py`, on one of mem0's vector stores.
struct Peer {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Peer {
    fn start(store: &str, folder: &Path, size: usize) -> Result<Self> {
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peer.py")).arg(store).arg(folder);
        let mut child =
            python.arg(size.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(child.stdout.take().ok_or(Error::other("no stdout"))?);
        let mut peer = Self { child, replies };
        peer.reply().map(|_| peer)
    }

    fn time(&mut self, verb: &str, text: usize) -> Result<f64> {
        self.child.stdin.iter_mut().try_for_each(|stdin| writeln!(stdin, "{verb} {text}"))?;
        self.reply()
    }

    fn reply(&mut self) -> Result<f64> {
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        line.trim().parse().map_err(|_| Error::other("mem0 failed"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        _ = self.child.wait();
    }
}

pub(crate) async fn run(size: usize) -> Result<()> {
    let (folder, corpus) = (tempfile::tempdir()?, corpus(size + 2 * ROUNDS));
    let texts = Vec::from_iter(corpus.iter().map(|(text, _)| text.clone()));
    let numbers = corpus.iter().flat_map(|(_, vector)| vector).flat_map(|x| x.to_le_bytes());
    std::fs::write(folder.path().join("texts.txt"), texts.join("\n"))?;
    std::fs::write(folder.path().join("vectors.f32"), Vec::from_iter(numbers))?;
    let embedder = Arc::new(Precomputed(corpus.into_iter().collect()));

    let file = folder.path().join("memory.db").display().to_string();
    let open = async |location: &str| {
        Ok::<_, Error>(
            Episodic::open(location).await?.embedder(embedder.clone()).user(size.to_string()),
        )
    };
    let ours = [open(&file).await?, open(&crate::service("TEST_DATABASE_URL")?).await?];
    for memories in &ours {
        memories.add_all(texts[..size].to_vec()).await?;
    }
    let mut peers =
        [Peer::start("qdrant", folder.path(), size)?, Peer::start("faiss", folder.path(), size)?];

    for (verb, first) in [("search", size), ("add", size + ROUNDS)] {
        let mut samples: [Vec<f64>; 4] = Default::default();
        for (number, text) in texts.iter().enumerate().skip(first).take(ROUNDS) {
            for (memories, samples) in ours.iter().zip(&mut samples) {
                samples.push(match verb {
                    "add" => millis(memories.add(&**text)).await?,
                    _ => millis(async { check(memories.search(text).await?.len()) }).await?,
                });
            }
            for (peer, samples) in peers.iter_mut().zip(&mut samples[2..]) {
                samples.push(peer.time(verb, number)?);
            }
        }
        let [sqlite, postgres, qdrant, faiss] = samples.each_ref().map(|it| &it[WARM_UP..]);
        let what = format!("Memory {verb}, {size} stored");
        row(&what, "ms", sqlite, "mem0 on Qdrant, its default", qdrant, "2x");
        row(&what, "ms", sqlite, "mem0 on FAISS", faiss, "2x");
        row(
            &format!("{what}, in PostgreSQL"),
            "ms",
            postgres,
            "mem0 on Qdrant, its default",
            qdrant,
            "none",
        );
    }
    let mut cold = Vec::new();
    for _ in 0..5 {
        cold.push(millis(open(&file).await?.search(&texts[size])).await?);
    }
    eprintln!(
        "The first search of a process, which loads {size} memories: {:.0} ms",
        median(&cold)
    );
    Ok(())
}

fn check(found: usize) -> Result<()> {
    if found == 10 { Ok(()) } else { Err(Error::other(format!("a search gave {found} results"))) }
}
