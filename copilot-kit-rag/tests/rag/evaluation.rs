use std::fs;

use copilot_kit_core::{Context, Passage, Result, Retriever, async_trait};
use copilot_kit_rag::Index;
use copilot_kit_rag::eval::JudgedSet;

use crate::support::add;

/// Finds one passage for each letter of the query, from the source of that name.
struct Letters;

#[async_trait]
impl Retriever for Letters {
    async fn retrieve(&self, query: &str, _: &Context) -> Result<Vec<Passage>> {
        Ok(query.chars().map(|letter| Passage::new(letter, "text")).collect())
    }
}

#[tokio::test]
async fn scores_follow_their_definitions() {
    // The documents rank x, a, b; c is past k. The second query finds nothing.
    let set =
        JudgedSet::new().graded("xxaabc", [("a", 1.0), ("b", 2.0), ("c", 1.0)]).query("y", ["a"]);
    let scores = set.evaluate(&Letters, &Context::default(), 3).await.unwrap();
    let second = 1.0 / 3_f64.log2();
    assert!((scores.ndcg - (second + 1.0) / (2.0 + second + 0.5) / 2.0).abs() < 1e-9);
    assert_eq!((scores.recall, scores.mrr), (1.0 / 3.0, 0.25));
    assert!(JudgedSet::new().evaluate(&Letters, &Context::default(), 3).await.is_err());
}

#[tokio::test]
async fn a_beir_folder_is_read() {
    let (folder, index) = (tempfile::tempdir().unwrap(), Index::tfidf());
    add(&index, &[("d1", "green tea"), ("d2", "black coffee")]).await;
    let qrels = folder.path().join("qrels/test.tsv");
    fs::create_dir(qrels.parent().unwrap()).unwrap();
    fs::write(&qrels, "query-id\tcorpus-id\tscore\r\nq1\td1\t1\r\nq2\td1\t1\r\nq3\td2\t0\r\n")
        .unwrap();
    let queries = [("q1", "tea"), ("q2", "coffee"), ("q3", "coffee")];
    let queries = queries.map(|(id, text)| format!(r#"{{"_id":"{id}","text":"{text}"}}"#));
    fs::write(folder.path().join("queries.jsonl"), queries.join("\n")).unwrap();
    let scores = index.evaluate(&JudgedSet::from_beir(&folder).await.unwrap(), 10).await.unwrap();
    assert_eq!(scores.to_string(), "nDCG@10 0.500, recall@10 0.500, MRR@10 0.500");

    fs::write(&qrels, "q1\td1\t1\nq2 d1").unwrap();
    assert!(JudgedSet::from_beir(&folder).await.unwrap_err().to_string().contains("line 2"));
}
