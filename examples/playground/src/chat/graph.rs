//! `/graph`: a user's entities and facts, on two axes of time. Nothing here calls a chat model.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Entity, Fact, NewFact, Timestamp};
use serde_json::Value;

use super::Chat;
use super::memories::page;
use crate::http::{Body, Fields, Query, deleted, not_found, time};

/// A new fact of one of these ends the one that held before it.
pub(super) const SINGLE_VALUED: [&str; 4] = ["lives in", "live in", "works at", "work at"];

pub(super) fn routes() -> Router<Chat> {
    Router::new()
        .route("/{user}/entities", get(entities))
        .route("/{user}/entities/{id}", delete(remove))
        .route("/{user}/entities/{id}/timeline", get(timeline))
        .route("/{user}/facts", get(facts).post(add))
        .route("/{user}/facts/{id}", delete(remove))
}

fn show(fact: Fact) -> Value {
    json!({
        "id": fact.id, "subject": fact.subject, "relation": fact.relation, "object": fact.object,
        "validFrom": time(fact.valid_from), "validTo": fact.valid_to.map(time),
        "recordedAt": time(fact.recorded_at), "supersededAt": fact.superseded_at.map(time),
    })
}

/// A year, a month, a day or an instant.
fn when(fields: &Fields, name: &str) -> Result<Option<Timestamp>> {
    let time = fields.text(name)?.map(|text| copilot_kit_memory::time(&text)).transpose();
    time.map_err(|cause| Error::invalid(format!("`{name}` is invalid: {cause}")))
}

async fn entities(
    State(chat): State<Chat>,
    Path(user): Path<String>,
    Query(query): Query,
) -> Result<Json<Value>> {
    let (limit, offset) = page(&query, false)?;
    let entities = chat.graph.user(user).entities().await?.into_iter().skip(offset).take(limit);
    let show = |Entity { id, name, kind, aliases, .. }| json!({ "id": id, "name": name, "kind": kind, "aliases": aliases });
    Ok(Json(entities.map(show).collect()))
}

async fn timeline(
    State(chat): State<Chat>,
    Path((user, entity)): Path<(String, String)>,
    Query(query): Query,
) -> Result<Json<Value>> {
    let graph = chat.graph.user(user);
    let entity = graph.entity(&entity).await?.ok_or_else(|| not_found("entity", &entity))?;
    answer(graph.timeline(entity.id), &query).await
}

async fn facts(
    State(chat): State<Chat>,
    Path(user): Path<String>,
    Query(query): Query,
) -> Result<Json<Value>> {
    let facts = query
        .text("about")?
        .into_iter()
        .fold(chat.graph.user(user).facts(), |it, entity| it.about(entity));
    answer(when(&query, "asOf")?.into_iter().fold(facts, |it, time| it.as_of(time)), &query).await
}

async fn answer(facts: copilot_kit_memory::Query, query: &Fields) -> Result<Json<Value>> {
    let text = query.text("query")?;
    let (limit, offset) = page(query, text.is_some())?;
    let facts = text.into_iter().fold(facts, |it, text| it.text(text));
    let facts = when(query, "knownAt")?.into_iter().fold(facts, |it, time| it.known_at(time));
    Ok(Json(facts.limit(limit).offset(offset).await?.into_iter().map(show).collect()))
}

async fn add(
    State(chat): State<Chat>,
    Path(user): Path<String>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let fact = NewFact::new(
        body.required("subject")?,
        &body.required("relation")?,
        body.required("object")?,
    );
    let fact = when(&body, "since")?.into_iter().fold(fact, NewFact::since);
    let fact = when(&body, "until")?.into_iter().fold(fact, NewFact::until);
    let fact = if body.flag("exclusive")? { fact.exclusive() } else { fact };
    Ok(Json(show(chat.graph.user(user).add(fact).await?)))
}

async fn remove(
    State(chat): State<Chat>,
    Path((user, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    deleted(chat.graph.user(user).delete(&id).await?, "fact or entity", &id)
}
