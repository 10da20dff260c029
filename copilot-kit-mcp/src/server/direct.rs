//! The commonest HTTP request, a plain tool call, answered in the connection's own task.
//!
//! `rmcp` starts a service of several tasks for each request, which takes most of a quick call's
//! time. Only a call that is valid beyond doubt is taken here. All else, and every error, is `rmcp`'s.

use axum::Json;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::{CancellationToken, ToolCall};
use http::Method;
use http::request::Parts;
use rmcp::model::{
    JsonObject, ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage, ServerResult,
};
use serde::Deserialize;

use super::handler::Handler;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call<'a> {
    jsonrpc: &'a str,
    id: RequestId,
    method: &'a str,
    params: Params,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    name: String,
    #[serde(default)]
    arguments: JsonObject,
    #[serde(default, rename = "_meta")]
    meta: RequestMetaObject,
}

/// `None` if the request is not such a call. No tool has run then.
pub(super) async fn answer(handler: &Handler, head: &Parts, body: &[u8]) -> Option<Response> {
    let call: Call = serde_json::from_slice(body).ok()?;
    let version = version_if_plain(head, &call)?;
    // A client that hangs up drops this future.
    let cancellation = CancellationToken::new();
    let _cancelled_at_the_end = cancellation.clone().drop_guard();
    let cx = handler.context(Some(head.clone()), cancellation);
    let Call { id, params: Params { name, arguments, .. }, .. } = call;
    let result = handler.call(ToolCall::new(id.to_string(), name, arguments.into()), cx, None);
    let mut result = ServerResult::CallToolResult(result.await.ok()?);
    if version.has_initialize() {
        result.strip_result_type_for_legacy_peer();
    }
    Some(Json(ServerJsonRpcMessage::response(result, id)).into_response())
}

/// The version of a call that asks for no progress, and whose headers are all as they should be.
fn version_if_plain(head: &Parts, call: &Call) -> Option<&'static ProtocolVersion> {
    let is = |name: &str, value: &str| head.headers.get_all(name).iter().eq([value]);
    let mut known = ProtocolVersion::KNOWN_VERSIONS.iter();
    let version = known.find(|version| is("mcp-protocol-version", version.as_str()))?;
    let Params { name, meta, .. } = &call.params;
    let fits_version = if version.has_initialize() {
        meta.protocol_version().is_none()
    } else {
        meta.protocol_version().as_ref() == Some(version)
            && meta.missing_required_keys(version).is_empty()
            && is("mcp-method", call.method)
            && is("mcp-name", name)
    };
    let is_plain = (&head.method, call.jsonrpc, call.method)
        == (&Method::POST, "2.0", "tools/call")
        && is("content-type", "application/json")
        && is("accept", "application/json, text/event-stream")
        && meta.get_progress_token().is_none();
    (is_plain && fits_version).then_some(version)
}
