//! A typed tool from an async closure.

use copilot_kit_core::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Factors {
    a: f64,
    b: f64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let multiply =
        tool("multiply", "Multiply two numbers", |Factors { a, b }| async move { a * b });
    let agent = examples_support::copilot().await?.agent("Use tools for sums.").tool(multiply);
    println!("{}", agent.run("Multiply 1234 by 5678.").await?);
    Ok(())
}
