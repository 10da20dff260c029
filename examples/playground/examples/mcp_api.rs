//! An agent with the tools of `mcp_server`, at `http://localhost:5400`.
//!
//! `requests/mcp_api.http` has requests to try, and `src/mcp.rs` the routes.

use examples_playground::{mcp, serve};

#[tokio::main]
async fn main() -> copilot_kit_core::Result<()> {
    serve("mcp_api", mcp::PORT, async |host| mcp::api(host, "http://localhost:5300/mcp").await)
        .await
}
