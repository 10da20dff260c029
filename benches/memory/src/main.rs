//! `bench-memory [speed] [turns]` prints rows of ratios, by default for both.
//! `bench-memory locomo FOLDER...` prints the recall@10 on conversations in BEIR layout.

mod locomo;
mod speed;

use bench_support::{instant_model, millis, row};
use copilot_kit_core::prelude::*;
use copilot_kit_memory::Database;

const TURNS: usize = 200;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if arguments.first().is_some_and(|first| first == "locomo") {
        return locomo::run(&arguments[1..]).await;
    }
    let wants = |section: &str| arguments.is_empty() || arguments.iter().any(|it| it == section);
    if wants("speed") {
        speed::run(1_000).await?;
        speed::run(20_000).await?;
    }
    if wants("turns") {
        turns().await?;
    }
    Ok(())
}

fn service(variable: &str) -> Result<String> {
    std::env::var(variable).map_err(|_| Error::invalid("run this through benches/memory/run"))
}

/// Takes turns of a conversation on each store, in turn.
async fn turns() -> Result<()> {
    let (model, folder) = (instant_model().await?, tempfile::tempdir()?);
    let local = folder.path().join("store.db").display().to_string();
    let mut sides = Vec::new();
    for location in [local, service("TEST_REDIS_URL")?, service("TEST_DATABASE_URL")?] {
        let copilot = model.builder().store(Database::open(location).await?).start().await?;
        sides.push((copilot.agent("Answer."), Vec::new()));
    }
    for turn in 0..TURNS {
        for side in 0..sides.len() {
            let (agent, samples) = &mut sides[(turn + side) % 3];
            let chat = agent.conversation((turn / 20).to_string()).user("bench");
            let time = millis(chat.run("How are things?")).await?;
            // A conversation's first turn also makes its session.
            samples.extend((turn % 20 > 0).then_some(time));
        }
    }
    row("A turn stored in Redis", "ms", &sides[1].1, "ours, in SQLite", &sides[0].1, "0.8x");
    row("A turn stored in PostgreSQL", "ms", &sides[2].1, "ours, in SQLite", &sides[0].1, "none");
    Ok(())
}
