//! Agents side by side: three judges score an idea, and a function takes the mean.

use copilot_kit_agents::Concurrent;
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let judge = |side| copilot.agent(format!("Score the idea's {side}, from 0 to 10.")).named(side);

    let panel = Concurrent::new(["novelty", "cost", "appeal"].map(judge)).each::<f64>();
    let panel = panel.aggregate(|contributions| async move {
        let scores = Vec::from_iter(contributions.iter().filter_map(|it| it.value::<f64>()));
        Ok(format!(
            "{} judges: {:.1}",
            scores.len(),
            scores.iter().sum::<f64>() / scores.len() as f64
        ))
    });
    println!("{}", panel.run("A bakery that opens at 4 in the morning").await?);
    Ok(())
}
