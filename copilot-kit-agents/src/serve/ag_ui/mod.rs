//! AG-UI 1.0.

mod history;
mod input;
mod mapping;
mod messages;
mod pause;
mod state;

use axum::Router;
use axum::body::Bytes;
use axum::response::Response;
use axum::response::sse::Event;
use axum::routing::post;
use copilot_kit_core::Run;
use futures::StreamExt;
use serde_json::Value;
pub(super) use state::Sharing;

use self::history::History;
use self::input::RunInput;
use self::mapping::Telling;
use self::state::Shared;
use super::Server;
use super::fault::Fault;
use super::job::Job;
use super::record::Thread;
use super::visit::{Visit, read_json};

const THREAD: &str = "ag-ui-thread";

/// The `forwardedProps` of an AG-UI run, as a [value](copilot_kit_core::Context::value). They are
/// the client's words, and prove nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct ForwardedProps(pub Value);

impl Server {
    /// AG-UI 1.0: `POST /ag-ui`.
    pub fn ag_ui(&self) -> Router {
        self.router(Router::new().route("/ag-ui", post(run)))
    }

    /// The keys of the conversation's state that an AG-UI client sees and sets. All others stay on
    /// the server.
    pub fn share_state(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.sharing.keys.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Shares `key`, and shows a call's `argument` as its value from the moment that `tool` is
    /// called, before any approval. When the call ends, the client gets the real value.
    pub fn predict_state(
        mut self,
        key: impl Into<String>,
        tool: impl Into<String>,
        argument: impl Into<String>,
    ) -> Self {
        let (state_key, tool, tool_argument) = (key.into(), tool.into(), argument.into());
        self.sharing.keys.insert(state_key.clone());
        self.sharing.predictions.push(state::Prediction { state_key, tool, tool_argument });
        self
    }
}

async fn run(visit: Visit, body: Bytes) -> Result<Response, Fault> {
    let ticket = visit.server.admit(&visit.owner)?;
    let input = RunInput::read(&read_json(&body)?)?;
    let (said, instructions) = input.said()?;

    let new = || History::new(visit.place("ag-ui", &input.thread_id));
    let mut thread = Thread::hold(&visit, visit.key(THREAD, &input.thread_id), new).await?;
    let (asked, waiting) = (said.input.clone(), thread.value.place.awaiting_approval());
    let before = thread.value.conversations();
    let (run, sent) = thread.value.go_on(&visit, said).await?;
    thread.leave(&visit, &before - &thread.value.conversations());

    let conversation = visit.conversation(&thread.value.place.conversation);
    let (sharing, paused) = (&visit.server.sharing, &thread.value.paused_state);
    let state = Shared::open(sharing, &input.state, &waiting, paused, &conversation).await?;
    let run = instructions.into_iter().chain(input.context()).fold(run, Run::instructions);
    let run = state.apply(input.tools().fold(run, Run::tool));
    let run = run.value(ForwardedProps(input.forwarded_props.clone()));

    let (server, telling) =
        (visit.server.clone(), Telling::new(input, thread, sent, state, waiting));
    let frames = Job::new(visit, ticket, telling, asked, false).stream(run);
    Ok(server.sse(frames.map(|frame| Ok(Event::default().data(frame)))))
}
