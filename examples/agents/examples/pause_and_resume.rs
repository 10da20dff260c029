//! A workflow waits for a person. Run it once to start, and again with a verdict to go on:
//! `cargo run --example pause_and_resume`, then `cargo run --example pause_and_resume "Ship it"`.

use copilot_kit_agents::{Human, Workflow};
use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let flow = Workflow::builder("release")
        .agent(copilot.agent("Write two lines of release notes.").named("draft"))
        .agent(Human::new("editor"))
        .function("publish", |(notes, verdict): (String, String)| async move {
            Ok(format!("{notes}\nThe editor said: {verdict}"))
        })
        .edge("draft", "editor")
        .fan_in_all(["draft", "editor"], "publish")
        .build()?;

    let chat = flow.conversation("release-example");
    match (chat.pending().await?.first(), std::env::args().nth(1)) {
        (Some(request), Some(verdict)) => {
            println!("{}", chat.answer(&request.id, Answer::Value(verdict.into())).await?)
        }
        (Some(request), None) => println!("Still waiting for {}.", request.scope.agent),
        (None, _) => {
            println!("Paused: {:?}", chat.run("Dark mode is here.").await?.pending[0].need)
        }
    }
    Ok(())
}
