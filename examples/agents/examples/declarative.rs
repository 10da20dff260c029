//! A support desk from a YAML file, with a tool bound by name: `declarative [FILE]`.

use copilot_kit_agents::Declarative;
use copilot_kit_core::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Order {
    id: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let status = tool("order_status", "Look up an order", |Order { id }| async move {
        format!("Order {id} has shipped.")
    });
    let file = examples_support::argument_or(concat!(env!("CARGO_MANIFEST_DIR"), "/desk.yaml"));
    let desk =
        Declarative::new(&examples_support::copilot().await?).tool(status).load(file).await?;

    let reply = desk.run("What is the status of order 7?").await?;
    println!("{}: {reply}", reply.agent);
    Ok(())
}
