//! A response as it is kept, and the routes that read, cancel and delete it.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use copilot_kit_core::Result;
use copilot_kit_core::store::{Change, Key, Owners};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::output::frame;
use super::{id, sse};
use crate::serve::fault::Fault;
use crate::serve::place::Place;
use crate::serve::visit::Visit;
use crate::serve::work::{LOST, Work};

/// Marks a response whose conversation another one has gone on in.
pub(super) const CONTINUED: &str = "response-continued";
/// Marks what needs a conversation. The last response to be deleted takes the conversation along.
const MEMBER: &str = "response-member";

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) response: Value,
    pub(super) input: Vec<Value>,
    /// Where a response that follows it starts from.
    pub(super) place: Place,
    pub(super) is_replayable: bool,
}

impl Stored {
    pub(super) fn fail(&mut self, code: &str, message: &str) {
        self.response["status"] = "failed".into();
        self.response["completed_at"] = Value::Null;
        self.response["error"] = json!({ "code": code, "message": message });
    }
}

impl Work for Stored {
    const KIND: &str = "response";

    fn is_running(&self) -> bool {
        self.response["status"] == "in_progress"
    }

    fn is_open(&self) -> bool {
        self.is_running()
    }

    fn cancel(&mut self) {
        self.response["status"] = "cancelled".into();
        self.response["output"] = json!([]);
    }

    fn lose(&mut self) {
        self.fail("server_error", LOST);
    }

    fn last_frames(&self, logged: u64) -> Vec<String> {
        let status = self.response["status"].as_str();
        let kind = status.filter(|it| ["completed", "incomplete"].contains(it)).unwrap_or("failed");
        vec![frame(kind, logged, &json!({ "response": self.response }))]
    }
}

pub(super) fn member(visit: &Visit, place: &Place, name: &str) -> Key {
    visit.key(MEMBER, &format!("{}/{name}", place.conversation))
}

/// Applies `change`, and takes the response `id` out of the conversation at `place`, which is deleted
/// if nothing else needs it.
pub(super) async fn leave(visit: &Visit, place: &Place, id: &str, change: Change) -> Result<()> {
    visit.store.apply(change.delete(member(visit, place, id))).await?;
    let (owners, first) = (Owners::Exactly(visit.owner.clone()), member(visit, place, ""));
    let next = visit.store.list(&owners, &first.kind, Some(&first), 1).await?;
    if !next.iter().any(|record| record.key.id.starts_with(&first.id)) {
        visit.conversation(&place.conversation).delete().await?;
    }
    Ok(())
}

/// By name, since the router may be nested under a path with parameters of its own.
#[derive(Deserialize)]
pub(super) struct Address {
    response_id: String,
}

impl Address {
    async fn load(&self, visit: &Visit) -> Result<Stored, Fault> {
        id::check("response_id", &self.response_id)?;
        Ok(visit.load(&self.response_id).await?.0)
    }
}

fn read_query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T, Fault> {
    query.map(|query| query.0).map_err(|rejection| Fault::invalid(rejection.body_text()))
}

#[derive(Deserialize)]
pub(super) struct Replay {
    #[serde(default)]
    stream: bool,
    starting_after: Option<u32>,
}

pub(super) async fn retrieve(
    visit: Visit,
    Path(address): Path<Address>,
    query: Result<Query<Replay>, QueryRejection>,
) -> Result<Response, Fault> {
    let (replay, stored) = (read_query(query)?, address.load(&visit).await?);
    if !replay.stream {
        return Ok(Json(stored.response).into_response());
    }
    if !stored.is_replayable {
        return Err(Fault::at(
            "stream",
            "only a response made with `background` and `stream` replays",
        ));
    }
    let (server, after) = (visit.server.clone(), replay.starting_after.map(u64::from));
    if let Some(after) = after.filter(|_| !stored.is_running())
        && visit
            .store
            .read(&visit.key(Stored::KIND, &address.response_id), after, 1)
            .await?
            .is_empty()
    {
        return Ok(sse(&server, stream::empty()));
    }
    let from = after.map_or(0, |after| after + 1);
    Ok(sse(&server, visit.follow::<Stored>(address.response_id, from).boxed()))
}

pub(super) async fn cancel(
    visit: Visit,
    Path(address): Path<Address>,
) -> Result<Json<Value>, Fault> {
    if address.load(&visit).await?.response["background"] != true {
        return Err(Fault::invalid("only a background response can be cancelled"));
    }
    match visit.cancel::<Stored>(&address.response_id).await?.response {
        response if response["status"] == "cancelled" => Ok(Json(response)),
        response => {
            Err(Fault::invalid(format!("the response has ended as {}", response["status"])))
        }
    }
}

pub(super) async fn delete(
    visit: Visit,
    Path(address): Path<Address>,
) -> Result<Json<Value>, Fault> {
    let (stored, id) = (address.load(&visit).await?, address.response_id.as_str());
    if stored.is_running() {
        return Err(Fault::invalid("the response is still running: cancel it first"));
    }
    let records = Change::new().delete(visit.key(Stored::KIND, id));
    leave(&visit, &stored.place, id, records.delete(visit.key(CONTINUED, id))).await?;
    Ok(Json(json!({ "id": id, "object": "response", "deleted": true })))
}

#[derive(Deserialize)]
pub(super) struct Page {
    limit: Option<usize>,
    order: Option<Order>,
    after: Option<String>,
    before: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    Desc,
}

pub(super) async fn input_items(
    visit: Visit,
    Path(address): Path<Address>,
    query: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Value>, Fault> {
    let Page { limit, order, after, before } = read_query(query)?;
    let limit = limit.unwrap_or(20);
    if !(1..=100).contains(&limit) {
        return Err(Fault::at("limit", "it must be from 1 to 100"));
    }
    let mut items = address.load(&visit).await?.input;
    if order != Some(Order::Asc) {
        items.reverse();
    }
    let find = |param: &str, id: Option<String>| {
        let position = |id: String| items.iter().position(|item| item["id"] == id);
        id.map(|id| position(id).ok_or_else(|| Fault::at(param, "no item has this id"))).transpose()
    };
    let start = find("after", after)?.map_or(0, |at| at + 1);
    let rest = items.get(start..find("before", before)?.unwrap_or(items.len())).unwrap_or_default();
    let page = &rest[..rest.len().min(limit)];
    Ok(Json(json!({
        "object": "list",
        "data": page,
        "first_id": page.first().map(|item| &item["id"]),
        "last_id": page.last().map(|item| &item["id"]),
        "has_more": rest.len() > limit,
    })))
}
