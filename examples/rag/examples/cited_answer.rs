//! The shortest program that answers from a folder, with citations.

use copilot_kit_core::prelude::*;
use copilot_kit_rag::Index;

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("Answer from the passages.");
    let reply = agent.retriever(Index::from_path("docs").await?).run("What can I index?").await?;
    println!("{reply}");
    reply.citations.iter().for_each(|citation| println!("{citation}"));
    Ok(())
}
