//! A coordinator and an orchestrator, at `http://localhost:5500`.
//!
//! `requests/agents_api.http` has requests to try, and `src/agents.rs` the routes.

use examples_playground::{agents, serve};

#[tokio::main]
async fn main() -> copilot_kit_core::Result<()> {
    serve("agents_api", agents::PORT, agents::api).await
}
