//! A writer and a critic take turns, until the critic is content or four rounds are over.

use copilot_kit_agents::{Discussion, GroupChat};
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let writer = copilot.agent("Propose one slogan, and improve it when asked.").named("writer");
    let critic = copilot.agent("Name one flaw, or say APPROVED.").named("critic");

    let chat = GroupChat::new([writer, critic])
        .until(|remarks| remarks.last().is_some_and(|last| last.text.contains("APPROVED")))
        .max_rounds(4);
    let reply = chat.run("A slogan for a night bakery").await?;
    for remark in Discussion::of(&reply).into_iter().flat_map(|it| it.remarks) {
        println!("{}: {}", remark.agent, remark.text);
    }
    Ok(())
}
