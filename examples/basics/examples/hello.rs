//! `hello [PROMPT]` prints the answer.

use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let prompt = examples_support::argument_or("Why does a form input need a name?");
    let agent = examples_support::copilot().await?.agent("Answer in one sentence.");
    println!("{}", agent.run(prompt).await?);
    Ok(())
}
