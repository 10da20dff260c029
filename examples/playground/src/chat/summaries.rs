//! `/api/memory`: sessions that belong to a user, and the running summary of that user.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use serde_json::Value;

use super::{Chat, Setup};
use crate::http::{Body, Query, created, preview, time};
use crate::sessions::{Session, Sessions};

pub(super) fn routes() -> Router<Chat> {
    Router::new()
        .route("/sessions", post(create))
        .route("/{id}/messages", post(message))
        .route("/{id}", get(read).delete(forget))
}

async fn create(State(chat): State<Chat>, Body(body): Body) -> Result<Response> {
    let user = body.required("userId")?;
    if user == "sessions" {
        return Err(Error::invalid("`userId` cannot be `sessions`, which is a word of the routes"));
    }
    let mut session =
        Session::new(body.text("model")?, Setup::Memory { learn: body.flag("learn")? });
    session.owner = Owner::user(&user);
    let summary = chat.summary.get(&session.owner).await?;
    Sessions(&chat).create(&session).await?;
    let body = json!({
        "sessionId": session.id,
        "userId": user,
        "contextLoaded": summary.is_some(),
        "contextSummary": summary.map(|summary| preview(&summary.text, 200)),
        "createdAt": time(session.created),
    });
    Ok(created(format!("/api/chat/{}", session.id), body))
}

async fn message(
    State(chat): State<Chat>,
    Path(id): Path<String>,
    Query(query): Query,
    Body(body): Body,
) -> Result<Json<Value>> {
    let (prompt, user) = (body.required("prompt")?, query.text("userId")?);
    let session = Sessions(&chat).get(&id).await?;
    if user.is_some() && user != session.owner.user {
        return Err(Error::invalid("`userId` is not the user that the session was created for"));
    }
    super::reply(&chat, &session, prompt).await
}

async fn read(State(chat): State<Chat>, Path(user): Path<String>) -> Result<Json<Value>> {
    let summary = chat.summary.get(&Owner::user(&user)).await?;
    let (text, updated) = summary.map(|summary| (summary.text, time(summary.updated))).unzip();
    Ok(Json(
        json!({ "userId": user, "hasMemory": text.is_some(), "summary": text, "lastUpdatedAt": updated }),
    ))
}

async fn forget(State(chat): State<Chat>, Path(user): Path<String>) -> Result<StatusCode> {
    chat.summary.forget(&Owner::user(user)).await.map(|()| StatusCode::NO_CONTENT)
}
