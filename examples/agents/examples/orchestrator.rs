//! A planner splits a goal into sub-tasks, which run side by side and are merged.

use copilot_kit_agents::{Orchestrator, PatternEvent};
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let researcher = copilot.agent("Find the facts.").named("researcher").described("Facts");
    let analyst = copilot.agent("Weigh the risks.").named("analyst").described("Risks, trade-offs");

    let team = Orchestrator::new(copilot.agent("").named("planner"), [researcher, analyst]);
    let mut events = team.stream("Should our team of 4 move from Python to Rust?");
    while let Some(event) = events.try_next().await? {
        if let Some(PatternEvent::TaskFinished(task)) = PatternEvent::of(&event) {
            println!("{} finished: {}", task.agent, task.description);
        } else if let EventKind::Done { reply } = event.kind {
            println!("\n{reply}");
        }
    }
    Ok(())
}
