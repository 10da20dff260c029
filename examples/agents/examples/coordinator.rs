//! A router picks one specialist, and says why.

use copilot_kit_agents::{Coordinator, Route};
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let writing = copilot.agent("Write clear prose.").named("writing").described("Letters, posts");
    let code = copilot.agent("Write small programs.").named("code").described("Programs, bugs");

    let team = Coordinator::new(copilot.agent("").named("router"), [writing, code]);
    let reply =
        team.run(examples_support::argument_or("Show me code that reverses a list.")).await?;
    if let Some(Route { agent, reason, .. }) = Route::of(&reply) {
        println!("Routed to {agent}: {reason}");
    }
    println!("{reply}");
    Ok(())
}
