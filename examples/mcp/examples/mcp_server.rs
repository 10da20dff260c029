//! The playground's three tools as an MCP server, at `http://localhost:5300/mcp`.
//!
//! With `--stdio` it serves stdin and stdout instead, for an editor or another agent to start.

use copilot_kit_core::{Guard, Result, stop_signal};
use examples_support::address;
use examples_telemetry::Telemetry;

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--stdio") {
        return examples_mcp::server().stdio().await;
    }
    let (telemetry, stop) = (Telemetry::start("mcp_server", [])?, stop_signal()?);
    let listener = Guard::new().bind(address(examples_mcp::PORT)?).await?;
    eprintln!("Listening on http://{}", listener.address());
    listener.serve_until(examples_mcp::app(), stop).await?;
    telemetry.shutdown().await;
    Ok(())
}
