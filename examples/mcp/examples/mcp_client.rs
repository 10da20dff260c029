//! An agent with the tools of an MCP server: `mcp_client [PROMPT] [MCP.JSON]`.
//!
//! With no file it uses `MCP_SERVER_URL`, or else the `mcp_server` example, which must be running.

use copilot_kit_core::prelude::*;
use copilot_kit_mcp::{McpServers, McpTools};

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("MCP_SERVER_URL").unwrap_or("http://localhost:5300/mcp".into());
    let agent = examples_support::copilot().await?.agent("Answer with the help of your tools.");
    let agent = match std::env::args().nth(2) {
        Some(file) => agent.tools(McpServers::read(file)?),
        None => agent.tools(McpTools::http(url)),
    };
    let prompt = examples_support::argument_or("What is the weather in Tokyo?");
    println!("{}", agent.run(prompt).await?);
    Ok(())
}
