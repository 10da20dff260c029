//! Conversation state: `memory_state [MESSAGE]` keeps a basket on the conversation's scratchpad.

use copilot_kit_core::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Item {
    name: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let add = tool_with_context("add_to_basket", "Add an item", |Item { name }, cx| async move {
        cx.update_state("basket", |basket: &mut Vec<String>| basket.push(name))
    });
    let agent = examples_support::copilot().await?.agent("You take orders.").tool(add);
    let chat = agent.conversation("order").user("u-17");
    chat.run(examples_support::argument_or("Add Oolong to my basket.")).await?;
    println!("Basket: {:?}", chat.state::<Vec<String>>("basket").await?.unwrap_or_default());
    Ok(())
}
