//! Prints an answer as it is written.

use std::io::Write;

use copilot_kit_core::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("You write short poems.");
    let mut events = agent.stream(examples_support::argument_or("A poem on the borrow checker."));
    while let Some(event) = events.try_next().await? {
        match event.kind {
            EventKind::Text { delta, .. } => print!("{delta}"),
            EventKind::Discarded { .. } => println!("\n(the model starts over)"),
            EventKind::Done { reply } => println!("\n({} tokens)", reply.usage.total_tokens()),
            _ => {}
        }
        std::io::stdout().flush()?;
    }
    Ok(())
}
