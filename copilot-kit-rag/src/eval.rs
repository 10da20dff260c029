//! Measures retrieval against queries whose right answers are known.
//!
//! ```
//! # #[tokio::main] async fn main() -> copilot_kit_core::Result<()> {
//! use copilot_kit_rag::eval::JudgedSet;
//! use copilot_kit_rag::{Document, Index};
//!
//! let index = Index::tfidf();
//! index.add(Document::new("hours", "We open at nine.")).await?;
//! let set = JudgedSet::new().query("When do you open?", ["hours"]);
//! assert_eq!(index.evaluate(&set, 10).await?.ndcg, 1.0);
//! # Ok(()) }
//! ```

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use copilot_kit_core::{Context, Error, Passage, Result, Retriever};
use serde::Deserialize;

use crate::error::at;
use crate::index::MAX_LIMIT;
use crate::{Index, PassageExt};

/// Queries, each with the documents that answer it, named by id or by source.
#[derive(Clone, Debug, Default)]
pub struct JudgedSet {
    queries: Vec<(String, HashMap<String, f64>)>,
}

/// Means over the queries, each from 0 to 1. A document ranks where its best passage does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// Normalised discounted cumulative gain, with the grade as the gain, as in `trec_eval`.
    pub ndcg: f64,
    /// The share of the relevant documents that were found.
    pub recall: f64,
    /// The reciprocal rank of the first relevant document.
    pub mrr: f64,
    /// How many documents of each ranking were looked at.
    pub k: usize,
}

impl JudgedSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a query whose relevant documents are all as good.
    pub fn query(
        self,
        text: impl Into<String>,
        relevant: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.graded(text, relevant.into_iter().map(|document| (document, 1.0)))
    }

    /// Adds a query with a grade for each document. A query with no grade above 0 is left out.
    pub fn graded<D: Into<String>>(
        mut self,
        text: impl Into<String>,
        grades: impl IntoIterator<Item = (D, f64)>,
    ) -> Self {
        let relevant = grades.into_iter().filter(|(_, grade)| *grade > 0.0);
        let grades: HashMap<_, _> = relevant.map(|(id, grade)| (id.into(), grade)).collect();
        if !grades.is_empty() {
            self.queries.push((text.into(), grades));
        }
        self
    }

    /// Reads `queries.jsonl` and `qrels/test.tsv` from a folder in the BEIR layout.
    pub async fn from_beir(folder: impl AsRef<Path>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Query {
            #[serde(rename = "_id")]
            id: String,
            text: String,
        }

        let path = folder.as_ref().join("qrels/test.tsv");
        let mut grades: HashMap<String, Vec<(String, f64)>> = HashMap::new();
        for (number, line) in lines(&path).await? {
            let cells: Vec<_> = line.split('\t').map(str::trim).collect();
            match (&cells[..], cells.last().and_then(|grade| grade.parse().ok())) {
                ([query, document, _], Some(grade)) => {
                    grades.entry((*query).into()).or_default().push(((*document).into(), grade));
                }
                _ if number == 1 => {}
                _ => return Err(at(&path)(format!("line {number} is not two ids and a grade"))),
            }
        }
        let path = folder.as_ref().join("queries.jsonl");
        let mut set = Self::new();
        for (number, line) in lines(&path).await? {
            let query =
                serde_json::from_str(&line).map_err(|error| format!("line {number}: {error}"));
            let Query { id, text } = query.map_err(at(&path))?;
            set = set.graded(text, grades.remove(&id).unwrap_or_default());
        }
        Ok(set)
    }

    /// Scores the first `k` documents that any retriever finds. It should return enough passages
    /// for that many; [`Index::evaluate`] sees to it.
    pub async fn evaluate(
        &self,
        retriever: &dyn Retriever,
        cx: &Context,
        k: usize,
    ) -> Result<Scores> {
        if self.queries.is_empty() || k == 0 {
            return Err(Error::invalid(
                "an evaluation needs a judged query, and a k of at least 1",
            ));
        }
        let mut mean = Scores { k, ..Scores::default() };
        let count = self.queries.len() as f64;
        for (query, grades) in &self.queries {
            let gains = gains(&retriever.retrieve(query, cx).await?, grades, k);
            let mut ideal: Vec<_> = grades.values().copied().collect();
            ideal.sort_by(|a, b| b.total_cmp(a));
            let found = gains.iter().filter(|gain| **gain > 0.0).count();
            let first = gains.iter().position(|gain| *gain > 0.0);
            mean.ndcg += discounted(&gains) / discounted(&ideal[..k.min(ideal.len())]) / count;
            mean.recall += found as f64 / grades.len() as f64 / count;
            mean.mrr += first.map_or(0.0, |rank| 1.0 / (rank + 1) as f64) / count;
        }
        Ok(mean)
    }
}

impl Index {
    /// Scores the first `k` documents that this index finds for each query of `set`.
    pub async fn evaluate(&self, set: &JudgedSet, k: usize) -> Result<Scores> {
        let deep = self.limit(k.saturating_mul(10).clamp(1, MAX_LIMIT));
        set.evaluate(&deep, &Context::new(self.seeker()), k).await
    }
}

async fn lines(path: &Path) -> Result<Vec<(usize, String)>> {
    let bytes = tokio::fs::read(path).await.map_err(at(path))?;
    let text = crate::load::decode(&bytes).map_err(at(path))?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    Ok(lines.map(|(number, line)| (number, line.into())).collect())
}

/// The grades of the first `k` different documents.
fn gains(passages: &[Passage], grades: &HashMap<String, f64>, k: usize) -> Vec<f64> {
    let mut seen = HashSet::new();
    let names = passages.iter().map(|passage| match grades.contains_key(passage.document()) {
        true => passage.document(),
        false => &passage.source,
    });
    let ranked = names.filter(|name| seen.insert(*name)).take(k);
    ranked.map(|name| grades.get(name).copied().unwrap_or(0.0)).collect()
}

fn discounted(gains: &[f64]) -> f64 {
    gains.iter().zip(2..).map(|(gain, rank)| gain / f64::from(rank).log2()).sum()
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ndcg, recall, mrr, k } = self;
        write!(f, "nDCG@{k} {ndcg:.3}, recall@{k} {recall:.3}, MRR@{k} {mrr:.3}")
    }
}
