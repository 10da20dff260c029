//! One agent over Responses, AG-UI and A2A.
//!
//!     curl localhost:8088/responses --json '{"input": "What is the weather in Tokyo?"}'
//!     curl localhost:8088/.well-known/agent-card.json

use copilot_kit_agents::serve::Server;
use copilot_kit_core::prelude::*;
use examples_telemetry::Telemetry;

#[tokio::main]
async fn main() -> Result<()> {
    let telemetry = Telemetry::start("protocols", [])?;
    let copilot = examples_support::copilot().await?;
    let agent = copilot.agent("Help, and use your tools.").tools(examples_mcp::tools::local());

    let server =
        Server::new(agent.named("assistant").described("Weather, arithmetic and the time"));
    let app = server.responses().merge(server.ag_ui()).merge(server.a2a());
    examples_support::serve(app, 8088, Some(&copilot)).await?;
    telemetry.shutdown().await;
    Ok(())
}
