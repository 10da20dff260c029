//! `conversation [MESSAGE]` takes one turn. Run it again, and the conversation goes on.

use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("You are a patient tutor.");
    let chat = agent.conversation("lessons").user("u-17");
    chat.run(examples_support::argument_or("What did I ask you last?")).await?;
    for message in chat.history().await? {
        println!("{:?}: {}", message.role, message.text);
    }
    Ok(())
}
