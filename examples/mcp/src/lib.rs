//! What the MCP examples share with the playground.

pub mod tools;

use axum::extract::Request;
use axum::middleware::{from_fn, map_request};
use axum::routing::get;
use axum::{Extension, Router};
use copilot_kit_mcp::McpServer;
use examples_telemetry::Route;

/// The server's port.
pub const PORT: u16 = 5300;

/// The three tools as an MCP server.
pub fn server() -> McpServer {
    McpServer::new("playground").tools(tools::mcp()).always_stream()
}

/// That server at `/mcp`, where a call continues its caller's trace, and the health routes.
pub fn app() -> Router {
    let routes = Router::new()
        .route_service("/mcp", server().http())
        .route_layer(from_fn(examples_telemetry::trace))
        .route_layer(Extension(Route("/mcp".into())))
        .route("/health", get(async || "Healthy"))
        .route("/alive", get(async || "Healthy"));
    Router::new().fallback_service(routes).layer(map_request(respell))
}

/// The playground's clients may write a path in any case, and with a trailing slash.
async fn respell(mut request: Request) -> Request {
    if let Ok(uri) = request.uri().path().trim_end_matches('/').to_lowercase().parse() {
        *request.uri_mut() = uri;
    }
    request
}
