//! History: `memory_history [MESSAGE]` takes one turn. With `REDIS_URL` or `DATABASE_URL` set, any
//! machine can take the next.

use copilot_kit_core::prelude::*;
use copilot_kit_memory::Database;

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Copilot::builder().store(Database::from_env().await?);
    let agent = examples_support::start(settings).await?.agent("You help with support tickets.");
    let chat = agent.conversation("ticket-42").user("u-17");
    chat.run(examples_support::argument_or("My parcel has not arrived.")).await?;
    for message in chat.history().await? {
        println!("{:?}: {}", message.role, message.text);
    }
    Ok(())
}
