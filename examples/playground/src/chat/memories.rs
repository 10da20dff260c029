//! `/memory`: a user's episodic memories. Nothing here calls a chat model.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Edit, Memory, NewMemory};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::Chat;
use crate::http::{Body, Fields, Query, created, deleted, not_found, score, time};
use crate::sessions::Sessions;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn routes() -> Router<Chat> {
    Router::new()
        .route("/{user}", get(list).post(add).delete(forget))
        .route("/{user}/{id}", get(one).patch(edit).delete(remove))
}

/// The `limit` and the `offset` of a request.
pub(super) fn page(query: &Fields, is_search: bool) -> Result<(usize, usize)> {
    let limit = query.number("limit", 1..=1000, if is_search { 10 } else { 100 })?;
    Ok((limit, query.number("offset", 0..=u32::MAX as usize, 0)?))
}

fn show(Memory { id, text, at, metadata, .. }: &Memory) -> Value {
    json!({ "id": id, "text": text, "at": time(*at), "metadata": metadata })
}

async fn add(
    State(chat): State<Chat>,
    Path(user): Path<String>,
    Body(body): Body,
) -> Result<Response> {
    let new = body
        .optional("at")?
        .into_iter()
        .fold(NewMemory::new(body.required("text")?), NewMemory::at);
    let metadata: Map<_, _> = body.optional("metadata")?.unwrap_or_default();
    let new = metadata.into_iter().fold(new, |new, (key, value)| new.meta(key, value));
    let memory = chat.episodic.user(&user).add(new).await?;
    Ok(created(
        format!("/memory/{}/{}", utf8_percent_encode(&user, SEGMENT), memory.id),
        show(&memory),
    ))
}

async fn list(
    State(chat): State<Chat>,
    Path(user): Path<String>,
    Query(query): Query,
) -> Result<Json<Value>> {
    let (memories, text) = (chat.episodic.user(user), query.text("query")?);
    let (limit, offset) = page(&query, text.is_some())?;
    let search = text.map_or_else(|| memories.list(), |text| memories.search(text));
    let scored = search.limit(limit).offset(offset).await?.into_iter().map(|memory| {
        let mut shown = show(&memory);
        shown["score"] = json!(memory.score.map(score));
        shown
    });
    Ok(Json(scored.collect()))
}

async fn one(
    State(chat): State<Chat>,
    Path((user, id)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let memory = chat.episodic.user(user).get(&id).await?;
    Ok(Json(show(&memory.ok_or_else(|| not_found("memory", &id))?)))
}

async fn edit(
    State(chat): State<Chat>,
    Path((user, id)): Path<(String, String)>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let edit = body.optional::<String>("text")?.into_iter().fold(Edit::new(), Edit::text);
    let edit = body.optional("at")?.into_iter().fold(edit, Edit::at);
    let edit = body.optional("metadata")?.into_iter().fold(edit, Edit::metadata);
    Ok(Json(show(&chat.episodic.user(user).edit(&id, edit).await?)))
}

async fn remove(
    State(chat): State<Chat>,
    Path((user, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    deleted(chat.episodic.user(user).delete(&id).await?, "memory", &id)
}

async fn forget(State(chat): State<Chat>, Path(user): Path<String>) -> Result<StatusCode> {
    Sessions(&chat).forget(&Owner::user(user)).await.map(|()| StatusCode::NO_CONTENT)
}
