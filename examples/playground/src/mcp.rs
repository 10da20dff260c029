//! `mcp_api`: sessions whose tools are those of an MCP server.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::McpTools;
use serde_json::{Map, Value};

use crate::Host;
use crate::host::variable;
use crate::http::{self, Body, created, not_found};
use crate::sessions::{Service, Session, Sessions};

/// Its port.
pub const PORT: u16 = 5400;

#[derive(Clone)]
struct Bridge {
    host: Host,
    server: McpTools,
    /// The server's URL, without the parts that can hold a secret.
    endpoint: String,
}

impl Service for Bridge {
    type Setup = ();
    const KIND: &str = "mcp-session";

    fn host(&self) -> &Host {
        &self.host
    }

    fn agent(&self, _: &Session<()>) -> Agent {
        let agent =
            self.host.copilot.agent("You are a helpful assistant. Use your tools where they help.");
        agent.named("bridge").tools(self.server.clone())
    }
}

impl Bridge {
    async fn tools(&self) -> Result<Vec<Tool>> {
        self.server.tools(&Context::default()).await
    }
}

/// Its routes, for the server at `MCP_SERVER_URL` or else at `default_url`. It connects on demand.
pub async fn api(host: &Host, default_url: &str) -> Result<Router> {
    let url = variable("MCP_SERVER_URL").unwrap_or(default_url.into());
    let parsed = url::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let parsed = parsed
        .ok_or(Error::invalid("MCP_SERVER_URL must be a URL, such as http://localhost:5300/mcp"))?;
    let bridge = Bridge {
        host: host.clone(),
        server: McpTools::http(url).turn_headers(|_| examples_telemetry::trace_headers()),
        endpoint: parsed.origin().ascii_serialization() + parsed.path().trim_end_matches('/'),
    };
    let routes = Router::new()
        .route("/api/mcp/tools", get(list))
        .route("/api/mcp/tools/{name}", get(describe).post(call))
        .route("/api/mcp/sessions", post(create))
        .route("/api/mcp/{id}/messages", post(message))
        .route("/api/mcp/{id}/events", post(events))
        .route("/api/mcp/{id}", delete(remove));
    http::service(
        routes.with_state(bridge.clone()),
        include_str!("../openapi/mcp_api.yaml"),
        move || {
            let bridge = bridge.clone();
            async move { tokio::try_join!(bridge.host.check(), bridge.tools()).map(drop) }
        },
    )
}

fn show(tool: &Tool) -> Value {
    json!({ "name": tool.name(), "description": Some(tool.description()).filter(|it| !it.is_empty()) })
}

async fn list(State(bridge): State<Bridge>) -> Result<Json<Value>> {
    let tools = Value::from_iter(bridge.tools().await?.iter().map(show));
    Ok(Json(json!({ "tools": tools, "mcpServerEndpoint": bridge.endpoint })))
}

async fn describe(State(bridge): State<Bridge>, Path(name): Path<String>) -> Result<Json<Value>> {
    let tool = bridge.tools().await?.into_iter().find(|tool| tool.name() == name);
    let tool = tool.ok_or_else(|| not_found("tool", &name))?;
    let mut shown = show(&tool);
    shown["inputSchema"] = tool.schema().clone();
    Ok(Json(shown))
}

async fn call(
    State(bridge): State<Bridge>,
    Path(name): Path<String>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let arguments: Map<_, _> = body.optional("arguments")?.unwrap_or_default();
    let output = bridge.server.call(&name, arguments.into(), &Context::default()).await?;
    Ok(Json(json!({ "text": output.text, "isError": output.failed })))
}

async fn create(State(bridge): State<Bridge>, Body(body): Body) -> Result<Response> {
    let session = Session::asked(&body, ())?;
    let names = Value::from_iter(bridge.tools().await?.iter().map(Tool::name));
    Sessions(&bridge).create(&session).await?;
    let (id, model) = (session.id, session.model.unwrap_or(bridge.host.model));
    Ok(created(
        format!("/api/mcp/{id}"),
        json!({ "sessionId": id, "model": model, "availableTools": names }),
    ))
}

async fn message(
    State(bridge): State<Bridge>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let message = body.required("message")?;
    let reply = Sessions(&bridge).turn(&Sessions(&bridge).get(&id).await?, message).await?;
    Ok(Json(json!({ "response": reply.text, "sessionId": id })))
}

async fn events(
    State(bridge): State<Bridge>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Response> {
    Sessions(&bridge).turn_or_resume(&id, &body).await.map(http::events)
}

async fn remove(State(bridge): State<Bridge>, Path(id): Path<String>) -> Result<StatusCode> {
    Sessions(&bridge).delete(&id).await.map(|_| StatusCode::NO_CONTENT)
}
