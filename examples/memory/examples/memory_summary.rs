//! Summary: `memory_summary [MESSAGE]` takes one turn, and prints what is now known of the user.

use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Database, Summary};

#[tokio::main]
async fn main() -> Result<()> {
    let summary = Summary::new(Database::from_env().await?);
    let agent =
        examples_support::copilot().await?.agent("You are a tutor.").memory(summary.clone());
    let message = examples_support::argument_or("I am new to Rust. I prefer short answers.");
    println!("{}", agent.run(message).user("u-17").await?);
    if let Some(known) = summary.get(&Owner::user("u-17")).await? {
        println!("\nSummary:\n{}", known.text);
    }
    Ok(())
}
