//! Hybrid queries on vectors that were made beforehand, the same ones that the peer gets.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use copilot_kit_core::async_trait;
use copilot_kit_rag::parts::{DEPTH, fuse};
use copilot_kit_rag::{Chunking, Embedder, Index, Mode, PassageExt};
use serde_json::{Value, json};

use crate::{Result, documents, rows};

const DIMENSIONS: usize = 384;
const QUERIES: usize = 200;

struct Precomputed(HashMap<String, Vec<f32>>);

#[async_trait]
impl Embedder for Precomputed {
    fn name(&self) -> &str {
        "precomputed"
    }

    fn dimensions(&self) -> usize {
        DIMENSIONS
    }

    async fn embed(&self, texts: &[String]) -> copilot_kit_core::Result<Vec<Vec<f32>>> {
        Ok(texts.iter().filter_map(|text| self.0.get(text).cloned()).collect())
    }

    fn window(&self) -> usize {
        1 << 20
    }
}

/// `vectors` holds little-endian floats: the passages' vectors, then the queries'. The index is
/// kept beside it, for the next round.
pub(crate) async fn measure(corpus: &Path, count: usize, vectors: &Path) -> Result<Value> {
    let (bytes, store) = (std::fs::read(vectors)?, vectors.with_extension("index"));
    let floats: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let vectors: Vec<_> = floats.chunks(DIMENSIONS).collect();
    let passages: Vec<_> = rows(corpus, "corpus.jsonl")?.take(count).collect();
    let queries: Vec<_> = rows(corpus, "queries.jsonl")?.take(QUERIES).collect();
    let texts = passages.iter().chain(&queries).map(|row| row.text.trim().to_owned());
    let embedder = Precomputed(texts.zip(vectors.iter().map(|vector| vector.to_vec())).collect());

    let built = store.exists();
    let builder = Index::builder().embedder(embedder).chunking(Chunking::tokens(1 << 20));
    let index = builder.open(&store).await?.limit(10);
    if !built {
        index.add_all(documents(corpus)?.take(count)).await?;
    }

    let (mut fastest, mut found) = (f64::MAX, Vec::new());
    for _ in 0..3 {
        found.clear();
        let start = Instant::now();
        for query in &queries {
            found.push(index.search(&query.text).await?);
        }
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }

    // The same fusion over cosines in full precision is the exact answer.
    let (mut shared, mut wanted) = (0, 0);
    for ((query, near), found) in queries.iter().zip(&vectors[passages.len()..]).zip(found) {
        let cosine = |vector: &[f32]| vector.iter().zip(*near).map(|(x, y)| x * y).sum::<f32>();
        let ids = passages.iter().map(|row| &row.id[..]);
        let mut by_vector: Vec<_> = ids.zip(vectors.iter().map(|vector| cosine(vector))).collect();
        by_vector.retain(|(_, cosine)| *cosine > 0.0);
        by_vector.sort_by(|a, b| b.1.total_cmp(&a.1));
        by_vector.truncate(DEPTH);
        let keywords = index.mode(Mode::Keywords).limit(DEPTH).search(&query.text).await?;
        let by_keyword: Vec<_> = keywords.iter().map(|hit| (hit.document(), hit.score)).collect();
        for (id, _) in fuse(&by_keyword, &by_vector, |_| true).into_iter().take(10) {
            wanted += 1;
            shared += usize::from(found.iter().any(|hit| hit.document() == id));
        }
    }
    Ok(
        json!({ "ms": fastest * 1e3 / queries.len() as f64, "recall": shared as f64 / f64::from(wanted) }),
    )
}
