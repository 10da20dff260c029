//! `chat_api`: chat, streaming, tools, prompt templates and memory, over one table of sessions.

mod graph;
mod memories;
mod prompts;
mod stream;
mod summaries;
mod tools;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use copilot_kit_core::Role;
use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Episodic, Graph, Summary};
use jiff::Timestamp;
use serde_json::Value;

use crate::Host;
use crate::http::{self, Body, created, time};
use crate::search::{Absent, Retriever};
use crate::sessions::{Service, Session, Sessions};

/// Its port.
pub const PORT: u16 = 5100;

#[derive(Clone)]
struct Chat {
    host: Host,
    plain: Agent,
    remembering: Agent,
    learning: Agent,
    tools: Vec<Tool>,
    summary: Summary,
    episodic: Episodic,
    graph: Graph,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Setup {
    Plain,
    Tools { approval: bool },
    Template { instructions: String },
    Memory { learn: bool },
}

impl Service for Chat {
    type Setup = Setup;
    const KIND: &str = "chat-session";

    fn host(&self) -> &Host {
        &self.host
    }

    fn agent(&self, session: &Session<Setup>) -> Agent {
        let (plain, tools) = (self.plain.clone(), self.tools.iter().cloned());
        match &session.setup {
            Setup::Plain => plain,
            Setup::Tools { approval: false } => tools.fold(plain, Agent::tool),
            Setup::Tools { approval: true } => tools.map(Tool::approval).fold(plain, Agent::tool),
            Setup::Template { instructions } => plain.instructions(instructions),
            Setup::Memory { learn: false } => self.remembering.clone(),
            Setup::Memory { learn: true } => self.learning.clone(),
        }
    }
}

/// Its routes.
pub async fn api(host: &Host) -> Result<Router> {
    let (episodic, graph) =
        (Episodic::new(host.database.clone()), Graph::new(host.database.clone()));
    let (episodic, graph) = match host.search.retriever {
        Retriever::Hybrid if host.search.notice().is_some() => {
            (episodic.embedder(Absent), graph.embedder(Absent))
        }
        // They load the model when they first need it, so that plain chat never does.
        Retriever::Hybrid => (episodic, graph),
        _ => (episodic.keywords_only(), graph.keywords_only()),
    };
    let (summary, graph) =
        (Summary::new(host.database.clone()), graph.single_valued(graph::SINGLE_VALUED));
    let plain = host.copilot.agent("You are a helpful assistant.").named("assistant");
    let summarising = plain.clone().memory(summary.clone());
    let chat = Chat {
        host: host.clone(),
        remembering: summarising
            .clone()
            .memory(episodic.clone().recall_only())
            .memory(graph.clone().recall_only()),
        learning: summarising.memory(episodic.clone()).memory(graph.clone()),
        tools: examples_mcp::tools::local(),
        plain,
        summary,
        episodic,
        graph,
    };
    let routes = Router::new()
        .route("/api/chat/sessions", post(create))
        .route("/api/chat/{id}/messages", post(message))
        .route("/api/chat/{id}/events", post(events))
        .route("/api/chat/{id}/history", get(history))
        .route("/api/chat/{id}/transcript", get(transcript))
        .route("/api/chat/{id}", delete(remove))
        .nest("/api/stream", stream::routes())
        .nest("/api/streaming", stream::routes())
        .nest("/api/tools", tools::routes())
        .nest("/api/prompts", prompts::routes())
        .nest("/api/memory", summaries::routes())
        .nest("/memory", memories::routes())
        .nest("/graph", graph::routes());
    http::service(
        routes.with_state(chat.clone()),
        include_str!("../../openapi/chat_api.yaml"),
        move || {
            let chat = chat.clone();
            // The memories may be in another database than the conversations.
            async move { chat.host.check().await.and(chat.episodic.shared().count().await.map(drop)) }
        },
    )
}

async fn create(State(chat): State<Chat>, Body(body): Body) -> Result<Response> {
    let session = Session::asked(&body, Setup::Plain)?;
    Sessions(&chat).create(&session).await?;
    let (id, model) = (session.id, session.model.unwrap_or(chat.host.model));
    let body = json!({ "sessionId": id, "model": model, "createdAt": time(session.created) });
    Ok(created(format!("/api/chat/{id}"), body))
}

async fn message(
    State(chat): State<Chat>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let prompt = body.required("prompt")?;
    reply(&chat, &Sessions(&chat).get(&id).await?, prompt).await
}

async fn reply(chat: &Chat, session: &Session<Setup>, prompt: String) -> Result<Json<Value>> {
    let reply = Sessions(chat).turn(session, prompt).await?;
    if reply.is_paused() {
        return Err(ErrorKind::Paused { requests: reply.pending }.into());
    }
    Ok(Json(
        json!({ "content": reply.text, "role": "assistant", "timestamp": time(Timestamp::now()) }),
    ))
}

async fn events(
    State(chat): State<Chat>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Response> {
    Sessions(&chat).turn_or_resume(&id, &body).await.map(http::events)
}

/// The transcript, under the names that the .NET SDK gives its events.
async fn history(State(chat): State<Chat>, Path(id): Path<String>) -> Result<Json<Value>> {
    let session = Sessions(&chat).get(&id).await?;
    let entry = |kind: &str, text: Option<&str>, at| json!({ "type": kind, "content": text.unwrap_or(kind), "timestamp": time(at) });
    let mut entries = vec![entry("SessionStartEvent", None, session.created)];
    for Message { role, text, at, calls, .. } in
        Sessions(&chat).conversation(&session).history().await?
    {
        entries.push(match role {
            Role::User => entry("UserMessageEvent", Some(&text), at),
            Role::Assistant => entry("AssistantMessageEvent", Some(&text), at),
            Role::Tool => entry("ToolExecutionCompleteEvent", None, at),
            Role::Summary => entry("SessionCompactionCompleteEvent", None, at),
            _ => entry("SessionInfoEvent", None, at),
        });
        entries.extend(calls.iter().map(|_| entry("ToolExecutionStartEvent", None, at)));
    }
    Ok(Json(json!({ "sessionId": id, "messages": entries })))
}

/// The transcript in the kit's own form, and the requests that a paused turn waits for.
async fn transcript(State(chat): State<Chat>, Path(id): Path<String>) -> Result<Json<Value>> {
    let conversation = Sessions(&chat).conversation(&Sessions(&chat).get(&id).await?);
    let (messages, pending) = tokio::try_join!(conversation.history(), conversation.pending())?;
    Ok(Json(json!({ "messages": messages, "pending": pending })))
}

async fn remove(State(chat): State<Chat>, Path(id): Path<String>) -> Result<StatusCode> {
    let session = Sessions(&chat).delete(&id).await?;
    if let Setup::Memory { .. } = session.setup {
        // Reading a summary folds in the pending turns. They are stored, so a failure loses none.
        tokio::spawn(async move {
            if let Err(error) = chat.summary.get(&session.owner).await {
                tracing::warn!(%error, "a deleted session is not summarised yet");
            }
        });
    }
    Ok(StatusCode::NO_CONTENT)
}
