//! The playground's three tools as an MCP server, at `http://localhost:5300/mcp`.
//!
//! With `--stdio` it serves stdin and stdout instead, for an editor or another agent to start.

use axum::Router;
use axum::routing::get;
use copilot_kit_core::Result;
use copilot_kit_mcp::McpServer;

#[tokio::main]
async fn main() -> Result<()> {
    let server = McpServer::new("playground").tools(examples_mcp::tools::mcp()).always_stream();
    if std::env::args().any(|argument| argument == "--stdio") {
        return server.stdio().await;
    }
    let app = Router::new().route_service("/mcp", server.http());
    examples_support::serve(app.route("/alive", get(async || "Healthy")), 5300, None).await
}
