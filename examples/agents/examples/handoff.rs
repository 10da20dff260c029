//! The front desk passes a customer to billing, which has its own tool and keeps the next turn.

use copilot_kit_agents::Handoff;
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let front = copilot.agent("Greet the customer, and find who can help.").named("front");
    let billing = copilot.agent("Settle invoices.").named("billing").described("Invoices, refunds");
    let billing = billing.tool(tool("refund", "Pay a charge back", |()| async { "Refunded." }));

    let chat = Handoff::new(front).to(billing).conversation("handoff-example");
    chat.delete().await?;
    for said in ["I have a billing problem.", "Please refund the second charge."] {
        let reply = chat.run(said).await?;
        println!("user: {said}\n{}: {reply}", reply.agent);
    }
    Ok(())
}
