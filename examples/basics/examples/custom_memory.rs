//! A `MemoryProvider` of your own, which keeps what each user has said.

use std::collections::HashMap;

use copilot_kit_core::Role;
use copilot_kit_core::prelude::*;
use tokio::sync::Mutex;

#[derive(Default)]
struct Notebook(Mutex<HashMap<Owner, Vec<Passage>>>);

#[async_trait]
impl MemoryProvider for Notebook {
    async fn recall(&self, _query: &str, cx: &Context) -> Result<Vec<Passage>> {
        Ok(self.0.lock().await.get(cx.owner()).cloned().unwrap_or_default())
    }

    async fn record(&self, turn: &[Message], cx: &Context) -> Result<()> {
        let said = turn.iter().filter(|message| message.role == Role::User);
        let notes = said.map(|message| Passage::new("notebook", &message.text));
        self.0.lock().await.entry(cx.owner().clone()).or_default().extend(notes);
        Ok(())
    }

    async fn forget(&self, owner: &Owner) -> Result<()> {
        self.0.lock().await.retain(|of, _| !owner.covers(of));
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("Be brief.").memory(Notebook::default());
    agent.run("My boat is called Heron.").user("u-17").await?;
    println!("{}", agent.run("What is my boat called?").user("u-17").await?);
    Ok(())
}
