//! `support_desk FOLDER` serves the desk of `src/lib.rs`. `MCP_SERVER_URL` is the billing server.

use copilot_kit_core::prelude::*;
use copilot_kit_rag::Index;

#[tokio::main]
async fn main() -> Result<()> {
    let copilot = examples_support::copilot().await?;
    let manuals = Index::from_path(examples_support::argument_or("docs")).await?;
    let billing = std::env::var("MCP_SERVER_URL").unwrap_or("http://localhost:5300/mcp".into());
    let app = examples_desk::desk(&copilot, manuals, &billing)?;
    examples_support::serve(app, 8090, Some(&copilot)).await
}
