//! Episodic memory: `memory_episodic [MESSAGE]` answers from what it remembers, and learns from
//! the message. Try "I play the cello.", and then "Which instrument is mine?"

use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Database, Episodic};

#[tokio::main]
async fn main() -> Result<()> {
    let memory = Episodic::new(Database::from_env().await?);
    let agent = examples_support::copilot().await?.agent("Be brief.").memory(memory.clone());
    let message = examples_support::argument_or("I play the cello.");
    println!("{}\n", agent.run(message).user("u-17").await?);

    // Learning goes on in the background, and this program is about to end.
    memory.flush().await?;
    for known in memory.user("u-17").list().await? {
        println!("Remembered: {}", known.text);
    }
    Ok(())
}
