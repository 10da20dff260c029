//! What the tests share.

use std::path::PathBuf;
pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
pub(crate) use std::time::Duration;

pub(crate) use copilot_kit_core::prelude::*;
pub(crate) use copilot_kit_core::testing::{ScriptedModel, Step};
pub(crate) use copilot_kit_core::{Attachment, Need, ToolOutput};
pub(crate) use copilot_kit_mcp::{McpError, McpServer, McpServers, McpTools};
pub(crate) use http::StatusCode;
pub(crate) use parking_lot::Mutex;
pub(crate) use serde_json::Value;
pub(crate) use tempfile::tempdir;
use tokio::net::TcpListener;

pub(crate) use crate::mock::{Mock, Seen, error, result, text};

/// One red pixel.
pub(crate) const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

/// A path in the folder of outside programs, which `scripts/clients` fills.
pub(crate) fn clients(path: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/clients", path])
}

pub(crate) fn fickle(arguments: &[&str]) -> McpTools {
    let script = [clients("fickle.mjs").into_os_string()].into_iter();
    McpTools::stdio("node", script.chain(arguments.iter().map(Into::into)))
}

/// Serves `app` on a free port until the test ends, and returns the URL of its `/mcp`.
pub(crate) async fn host(app: axum::Router) -> String {
    host_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), app)
}

pub(crate) fn host_on(listener: TcpListener, app: axum::Router) -> String {
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

pub(crate) fn routes(server: McpServer) -> axum::Router {
    axum::Router::new().route_service("/mcp", server.http())
}

pub(crate) async fn served(server: McpServer) -> McpTools {
    McpTools::http(host(routes(server)).await)
}

pub(crate) async fn scripted(steps: impl IntoIterator<Item = Step>) -> (ScriptedModel, Agent) {
    let model = ScriptedModel::new(steps).await.unwrap();
    let agent = model.copilot().await.unwrap().agent("");
    (model, agent)
}

/// An agent that calls the tools which its prompt lists, or all for `*`, and repeats the results.
pub(crate) async fn caller() -> (ScriptedModel, Agent) {
    let model =
        ScriptedModel::from_fn(|request| match (request.tool_results(), request.prompt()) {
            (results, _) if !results.is_empty() => Step::text(results.join("|")),
            (_, prompt) => {
                let names =
                    if prompt == "*" { request.tools() } else { prompt.split(' ').collect() };
                names.into_iter().fold(Step::default(), |step, name| step.and_call(name, "{}"))
            }
        });
    let model = model.await.unwrap();
    let agent = model.copilot().await.unwrap().agent("");
    (model, agent)
}

pub(crate) fn says(name: &str, answer: &'static str) -> Tool {
    tool(name, "", move |()| async move { answer })
}

pub(crate) async fn names(source: &impl ToolSource) -> Vec<String> {
    let tools = source.tools(&Context::default()).await.unwrap();
    tools.iter().map(|tool| tool.name().into()).collect()
}

pub(crate) async fn call(mcp: &McpTools, name: &str) -> Result<ToolOutput> {
    mcp.call(name, json!({}), &Context::default()).await
}

pub(crate) async fn call_json(mcp: &McpTools, name: &str) -> Value {
    serde_json::from_str(&call(mcp, name).await.unwrap().text).unwrap()
}

pub(crate) async fn failure(source: &impl ToolSource) -> String {
    source.tools(&Context::default()).await.unwrap_err().to_string()
}

/// A context, and the progress that is emitted on it.
pub(crate) fn watching() -> (Context, Arc<Mutex<Vec<f64>>>) {
    let seen = Arc::<Mutex<Vec<f64>>>::default();
    let noted = seen.clone();
    let cx = Context::default().with_events(move |event| {
        if let EventKind::Progress { done, .. } = event.kind {
            noted.lock().push(done);
        }
        true
    });
    (cx, seen)
}

pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), polling).await.expect("it did not happen");
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "`{part}` is not in: {}", text.to_string());
}
