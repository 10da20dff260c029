//! An agent calls a whole pattern as one of its tools.

use copilot_kit_agents::{IntoTool, Sequential};
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let steps = [copilot.agent("Write a short poem."), copilot.agent("Improve the poem's rhythm.")];
    let poet = Sequential::new(steps).named("poet").described("Writes a polished poem");

    let assistant = copilot.agent("Help the user.").tool(poet.into_tool());
    let reply = assistant.run("Ask the poet for four lines about rain.").await?;
    println!("{reply}\n({} model calls)", reply.usage.requests);
    Ok(())
}
