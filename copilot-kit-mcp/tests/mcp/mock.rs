//! An HTTP server that speaks MCP by hand, so that a test can bend any answer.

use axum::Json;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, Uri};

use crate::support::*;

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
}

impl Seen {
    pub(crate) fn method(&self) -> &str {
        self.body["method"].as_str().unwrap_or("")
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The tool that it calls.
    pub(crate) fn tool(&self) -> Option<&str> {
        self.body["params"]["name"].as_str()
    }
}

pub(crate) fn result(seen: &Seen, result: Value) -> Response {
    Json(json!({ "jsonrpc": "2.0", "id": seen.body["id"], "result": result })).into_response()
}

pub(crate) fn error(seen: &Seen, code: i32, message: &str) -> Response {
    let error = json!({ "code": code, "message": message });
    Json(json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": error })).into_response()
}

pub(crate) fn text(seen: &Seen, text: &str) -> Response {
    result(seen, json!({ "content": [{ "type": "text", "text": text }] }))
}

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// Offers `tools`, given by name or in full. Each answers with its name.
    pub(crate) async fn new(tools: Value) -> Self {
        Self::bent(tools, |_| None).await
    }

    /// Like [`new`](Self::new), unless `bend` gives another answer.
    pub(crate) async fn bent(
        tools: Value,
        bend: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let (seen, bend) = (Arc::<Mutex<Vec<Seen>>>::default(), Arc::new(bend));
        let log = seen.clone();
        let answer = async move |method: Method, uri, headers, body: Bytes| {
            if method != Method::POST {
                return StatusCode::METHOD_NOT_ALLOWED.into_response();
            }
            let seen = Seen { uri, headers, body: serde_json::from_slice(&body).unwrap() };
            log.lock().push(seen.clone());
            bend(&seen).unwrap_or_else(|| Self::plain(&seen, &tools))
        };
        Self { url: host(axum::Router::new().fallback(answer)).await, seen }
    }

    pub(crate) fn plain(seen: &Seen, tools: &Value) -> Response {
        let declare = |tool: &Value| match tool {
            Value::String(name) => json!({ "name": name, "inputSchema": { "type": "object" } }),
            whole => whole.clone(),
        };
        match seen.method() {
            "initialize" => {
                let info = json!({ "name": "mock", "version": "1" });
                let offers = json!({ "tools": {} });
                result(
                    seen,
                    json!({ "protocolVersion": "2025-03-26", "capabilities": offers, "serverInfo": info }),
                )
            }
            "tools/list" => {
                let tools = Vec::from_iter(tools.as_array().unwrap().iter().map(declare));
                result(seen, json!({ "tools": tools }))
            }
            "tools/call" => text(seen, seen.tool().unwrap()),
            method if method.starts_with("notifications/") => StatusCode::ACCEPTED.into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }

    pub(crate) fn client(&self) -> McpTools {
        McpTools::http(&self.url)
    }

    /// The requests whose method starts with `method`.
    pub(crate) fn seen(&self, method: &str) -> Vec<Seen> {
        self.seen.lock().iter().filter(|seen| seen.method().starts_with(method)).cloned().collect()
    }
}
