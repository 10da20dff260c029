//! A graph of agents and functions, with a typed message and a switch.

use copilot_kit_agents::Workflow;
use copilot_kit_core::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Ticket {
    summary: String,
    urgent: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let flow = Workflow::builder("tickets")
        .extract::<Ticket>(copilot.agent("Sum up the ticket.").named("triage"))
        .function("page", |it: Ticket| async move { Ok(format!("Paged on-call: {}", it.summary)) })
        .agent(copilot.agent("Draft a polite reply.").named("reply"))
        .switch("triage", ["page", "reply"], |it: &Ticket| if it.urgent { "page" } else { "reply" })
        .build()?;

    println!("{}", flow.mermaid());
    println!("{}", flow.run("Urgent: checkout is down for everyone!").await?);
    Ok(())
}
