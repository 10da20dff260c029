//! A `ToolSource` of your own, whose tools depend on who is asking.

use copilot_kit_core::prelude::*;

#[derive(Clone)]
struct IsAdmin;

struct Operations;

#[async_trait]
impl ToolSource for Operations {
    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        let mut tools =
            vec![tool("process_id", "Tell our process id", |()| async { std::process::id() })];
        if cx.value::<IsAdmin>().is_some() {
            let cores = |()| async { std::thread::available_parallelism() };
            tools.push(tool("count_cores", "Count the cores of this machine", cores));
        }
        Ok(tools)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("You help operators.").tools(Operations);
    println!("Guest: {}", agent.run("Count the cores.").await?);
    println!("Admin: {}", agent.run("Count the cores.").value(IsAdmin).await?);
    Ok(())
}
