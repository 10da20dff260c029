//! One agent after another: a writer drafts, and an editor gets the request and the draft.

use copilot_kit_agents::Sequential;
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let writer = copilot.agent("Write one paragraph.").named("writer");
    let editor = copilot.agent("Tighten the writer's paragraph.").named("editor");

    let reply = Sequential::new([writer, editor]).run("Why are there two tides a day?").await?;
    println!("{}: {reply}", reply.agent);
    Ok(())
}
