//! `/api/tools`: sessions with the three tools.

use axum::extract::State;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use serde_json::Value;

use super::{Chat, Setup};
use crate::http::{Body, created, time};
use crate::sessions::{Session, Sessions};

pub(super) fn routes() -> Router<Chat> {
    Router::new()
        .route("/available", get(available))
        .route("/sessions", post(create))
        .route("/{id}/messages", post(super::message))
        .route("/{id}", delete(super::remove))
}

async fn available(State(chat): State<Chat>) -> Json<Value> {
    Json(json!({ "tools": Value::from_iter(chat.tools.iter().map(describe)) }))
}

fn describe(tool: &Tool) -> Value {
    let required = tool.schema()["required"].as_array();
    let parameters = tool.schema()["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = required.is_some_and(|names| names.contains(&json!(name)));
        json!({ "name": name, "type": schema["type"], "description": schema["description"], "required": is_required })
    });
    json!({ "name": tool.name(), "description": tool.description(), "parameters": Value::from_iter(parameters) })
}

async fn create(State(chat): State<Chat>, Body(body): Body) -> Result<Response> {
    let session = Session::asked(&body, Setup::Tools { approval: body.flag("approval")? })?;
    Sessions(&chat).create(&session).await?;
    let (id, names) = (session.id, Value::from_iter(chat.tools.iter().map(Tool::name)));
    let body =
        json!({ "sessionId": id, "registeredTools": names, "createdAt": time(session.created) });
    Ok(created(format!("/api/tools/{id}"), body))
}
