//! Recall@10 with default settings, each turn stored as it is with its date.

use std::collections::HashMap;
use std::path::Path;

use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Episodic, NewMemory, time};

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "_id")]
    id: String,
    text: String,
    #[serde(default)]
    date: String,
}

fn lines(path: &Path) -> Result<Vec<Line>> {
    std::fs::read_to_string(path)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

pub(crate) async fn run(folders: &[String]) -> Result<()> {
    let data = tempfile::tempdir()?;
    let episodic = Episodic::open(data.path().join("memory.db")).await?;
    let mut all = Vec::new();
    for name in folders {
        let (folder, memories) = (Path::new(name), episodic.user(name));
        for Line { id, text, date } in lines(&folder.join("corpus.jsonl"))? {
            memories.add(NewMemory::new(text).at(time(&date)?).meta("turn", id)).await?;
        }
        let judgments = std::fs::read_to_string(folder.join("qrels/test.tsv"))?;
        let mut evidence = HashMap::<&str, Vec<&str>>::new();
        for mut fields in judgments.lines().skip(1).map(|line| line.split('\t')) {
            evidence.entry(fields.next().unwrap_or_default()).or_default().extend(fields.next());
        }
        let mut recalls = Vec::new();
        for query in lines(&folder.join("queries.jsonl"))? {
            let (wanted, found) = (&evidence[&*query.id], memories.search(query.text).await?);
            let hits =
                wanted.iter().filter(|id| found.iter().any(|it| it.metadata["turn"] == **id));
            recalls.push(hits.count() as f64 / wanted.len() as f64);
        }
        report(name, &recalls);
        all.extend(recalls);
    }
    report("all", &all);
    Ok(())
}

fn report(name: &str, recalls: &[f64]) {
    let mean = recalls.iter().sum::<f64>() / recalls.len() as f64;
    println!("| {name} | {} questions | recall@10 {mean:.3} |", recalls.len());
}
