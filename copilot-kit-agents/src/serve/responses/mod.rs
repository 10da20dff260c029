//! OpenAI's Responses API.

mod foundry;
mod id;
mod input;
mod mapping;
mod output;
mod request;
mod stored;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use copilot_kit_core::store::Change;
use copilot_kit_core::{ErrorKind, Result, Run};
pub use foundry::Foundry;
use futures::{Stream, StreamExt, TryStreamExt};
use serde_json::json;

use self::input::Items;
use self::mapping::Answering;
use self::output::{Writer, event_name};
use self::request::Create;
use self::stored::{CONTINUED, Stored, member};
use super::fault::Fault;
use super::job::Job;
use super::place::Place;
use super::record::Thread;
use super::visit::{Visit, read_json};
use super::work::Work;
use super::{Server, random_id};

const PROTOCOL: &str = "responses";
const CONVERSATION: &str = "response-conversation";

impl Server {
    /// OpenAI's Responses API: `POST /responses`, and the routes below it.
    pub fn responses(&self) -> Router {
        let routes = Router::new()
            .route("/responses", post(create))
            .route("/responses/{response_id}", get(stored::retrieve).delete(stored::delete))
            .route("/responses/{response_id}/cancel", post(stored::cancel))
            .route("/responses/{response_id}/input_items", get(stored::input_items));
        self.router(routes)
    }

    /// The models that a Responses request may choose by its `model`. Any other name stands for
    /// the agent, with its own model.
    pub fn models(mut self, models: impl IntoIterator<Item: Into<String>>) -> Self {
        self.models.extend(models.into_iter().map(Into::into));
        self
    }
}

async fn create(visit: Visit, headers: HeaderMap, body: Bytes) -> Result<Response, Fault> {
    let (ticket, platform) = (visit.server.admit(&visit.owner)?, visit.values.get::<Foundry>());
    let mut request = Create::read(read_json(&body)?, platform.is_some())?;
    let chosen = chosen_id(&visit, &headers, &request).await?;
    let is_id_known = chosen.is_some() || request.stream || request.background;
    let relative = request.previous_response_id.as_deref().or(request.conversation());
    let id = chosen.unwrap_or_else(|| id::mint(relative));
    let (items, output) = (Items::read(request.input.take(), &id)?, request.output()?);
    // A background response is fenced by its claim.
    let needs_fence = request.is_stored() && !request.background;
    let fence = if needs_fence { visit.fence().await? } else { Change::new() };
    let Start { run, place, thread, session } = start(&visit, &request, &items, &id).await?;

    let model = request.model.as_deref().unwrap_or(visit.agent.name());
    let mut response = request.response(&id, model);
    let session = platform.map(|platform| {
        let given = request.agent_session_id.clone().or(platform.session.clone());
        given.or(session).unwrap_or_else(random_id)
    });
    if let Some(session) = &session {
        response["agent_session_id"] = session.as_str().into();
    }
    // What is not streamed, or must be one JSON value, holds the answer and no other message.
    let is_quiet = !request.stream || output.is_some();
    let run = request.configure(place.instructions.iter().fold(run, Run::instructions));
    let run = visit.server.models.iter().filter(|it| *it == model).fold(run, Run::model);
    let run = output.into_iter().fold(run, Run::output);

    let mut writer = Writer::new(&id, place.awaiting_approval());
    for kind in ["created", "in_progress"].into_iter().filter(|_| request.stream) {
        writer.emit(kind, json!({ "response": response }));
    }
    let stored = Stored {
        response,
        input: items.listed,
        place: place.followed_by(items.said.input.clone().into_message().as_slice()),
        is_replayable: request.background && request.stream,
    };
    let mut accepted = None;
    if request.background {
        visit.store.apply(Change::new().put(member(&visit, &place, &id), "", None)).await?;
        let claim = visit.claim(&id, &stored, None, request.stream).await?;
        accepted = Some((claim, Json(&stored.response).into_response()));
    }
    let answering = Answering {
        visit: visit.clone(),
        id: id.clone(),
        is_id_known,
        stored,
        fence,
        start: place,
        thread,
        writer,
        fault: None,
    };
    let job = Job::new(visit.clone(), ticket, answering, items.said.input, is_quiet);
    let mut reply = match accepted {
        Some((claim, as_it_begins)) => {
            job.claimed(claim).detach(run);
            let replay = || sse(&visit.server, visit.clone().follow::<Stored>(id, 0));
            if request.stream { replay() } else { as_it_begins }
        }
        None if request.stream => sse(&visit.server, job.stream(run).map(Ok)),
        None => job.wait(run).await?.into_reply(),
    };
    if let Some(session) = session.and_then(|it| HeaderValue::try_from(it).ok()) {
        reply.headers_mut().insert(foundry::SESSION, session);
    }
    Ok(reply)
}

/// The id that the client wants for the response.
async fn chosen_id(
    visit: &Visit,
    headers: &HeaderMap,
    request: &Create,
) -> Result<Option<String>, Fault> {
    let header = headers.get("x-agent-response-id").map(|it| it.to_str().unwrap_or_default());
    let Some(id) = header.or(request.response_id.as_deref()) else {
        return Ok(None);
    };
    id::check("response_id", id)?;
    match visit.store.get(&visit.key(Stored::KIND, id)).await? {
        Some(_) => Err(ErrorKind::AlreadyExists(format!("the response `{id}`")).into()),
        None => Ok(Some(id.into())),
    }
}

struct Start {
    run: Run,
    place: Place,
    thread: Option<Thread<Place>>,
    /// The Foundry session of the chain.
    session: Option<String>,
}

/// Finds what the request follows: a named conversation, an earlier response, or nothing.
async fn start(visit: &Visit, request: &Create, items: &Items, id: &str) -> Result<Start, Fault> {
    if let Some(name) = request.conversation() {
        let new = || visit.place(PROTOCOL, name);
        let thread = Thread::hold(visit, visit.key(CONVERSATION, name), new).await?;
        let mut place = thread.value.clone();
        items.arrive_at(&mut place)?;
        let run = visit.go_on(&mut place, &items.said).await?;
        return Ok(Start { run, place, thread: Some(thread), session: Some(name.into()) });
    }

    let (mut place, previous) = match &request.previous_response_id {
        None => (visit.place(PROTOCOL, &random_id()), None),
        Some(previous) => {
            let at_param =
                |error| Fault { param: Some("previous_response_id".into()), ..Fault::from(error) };
            let (stored, _) = visit.load::<Stored>(previous).await.map_err(at_param)?;
            if stored.is_running() {
                return Err(Fault::at("previous_response_id", "that response is still running"));
            }
            (stored.place, Some((previous, stored.response)))
        }
    };
    items.arrive_at(&mut place)?;
    let run = if !request.is_stored() {
        if !items.said.answers.is_empty() {
            return Err(Fault::at("store", "the answer to a request for approval must be stored"));
        }
        visit.once(&place, &items.said).await?
    } else if let Some(run) = visit.resume(&place, &items.said).await? {
        visit.store.apply(Change::new().put(member(visit, &place, id), "", None)).await?;
        run
    } else {
        let is_newest = match &previous {
            None => true,
            // The first to follow a response goes on in its conversation, and any other branches.
            Some((previous, it)) if it["status"] == "completed" && it["conversation"].is_null() => {
                let mark = visit.key(CONTINUED, previous);
                let first = Change::new().expect(mark.clone(), None).put(mark, "", None);
                let stays = place.is_between_turns() && items.said.earlier.is_empty();
                stays && visit.store.apply(first.put(member(visit, &place, id), "", None)).await?
            }
            Some(_) => false,
        };
        visit.start(&mut place, &items.said, is_newest).await?
    };
    let session = previous.and_then(|(_, it)| Some(it["agent_session_id"].as_str()?.to_owned()));
    Ok(Start { run, place, thread: None, session })
}

fn sse(server: &Server, frames: impl Stream<Item = Result<String>> + Send + 'static) -> Response {
    server.sse(frames.map_ok(|frame| Event::default().event(event_name(&frame)).data(&frame)))
}
