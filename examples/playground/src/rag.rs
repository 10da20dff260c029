//! `rag_api`: documents, and sessions that answer from them.

use axum::extract::multipart::{Multipart, MultipartError};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{ErrorResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use copilot_kit_rag::{Document, DocumentInfo, Index, PassageExt};
use jiff::Timestamp;
use serde_json::Value;

use crate::Host;
use crate::host::variable;
use crate::http::{self, Body, Fields, created, deleted, score, time};
use crate::search::{Retriever, Search};
use crate::sessions::{Service, Session, Sessions};

/// Its port.
pub const PORT: u16 = 5200;

const MAX_TOP_K: usize = 50;
const INSTRUCTIONS: &str = "Answer only from the passages that come with the question. Cite them, \
    and name the document that each is from. If they do not hold the answer, say so.";
/// The ids are fixed, so that replicas that start together add each once.
const SAMPLES: [(&str, &str, &str); 3] = [
    ("00000001", ".NET 10 Key Features", include_str!("../documents/dotnet.txt")),
    ("00000002", ".NET Aspire Overview", include_str!("../documents/aspire.txt")),
    ("00000003", "GitHub Copilot SDK for .NET", include_str!("../documents/copilot-sdk.txt")),
];

#[derive(Clone)]
struct Rag {
    host: Host,
    index: Index,
}

#[derive(Clone, Serialize, Deserialize)]
struct Setup {
    top_k: usize,
}

impl Service for Rag {
    type Setup = Setup;
    const KIND: &str = "rag-session";
    const ROUTE_WORDS: &[&str] = &["search", "files"];

    fn host(&self) -> &Host {
        &self.host
    }

    fn agent(&self, session: &Session<Setup>) -> Agent {
        let (agent, top_k) =
            (self.host.copilot.agent(INSTRUCTIONS).named("librarian"), session.setup.top_k);
        // Room for all of `top_k`, however long the passages are.
        agent
            .retriever(self.index.limit(top_k))
            .limits(|limits| limits.context_tokens = top_k * 4096)
    }
}

/// Its routes.
pub async fn api(host: &Host) -> Result<Router> {
    let rag = Rag { host: host.clone(), index: open(&host.search).await? };
    add_samples(&rag.index).await?;
    let routes = Router::new()
        .route("/api/rag/documents", get(list).post(add_text))
        .route("/api/rag/documents/{id}", delete(remove_document))
        .route("/api/rag/files", post(add_file))
        .route("/api/rag/search", post(search))
        .route("/api/rag/sessions", post(create))
        .route("/api/rag/{id}/query", post(query))
        .route("/api/rag/{id}/events", post(events))
        .route("/api/rag/{id}", delete(remove));
    http::service(
        routes.with_state(rag.clone()),
        include_str!("../openapi/rag_api.yaml"),
        move || {
            let rag = rag.clone();
            async move { rag.host.check().await.and(rag.index.document("probe").await.map(drop)) }
        },
    )
}

async fn open(search: &Search) -> Result<Index> {
    let builder = match search.embedder().await? {
        Some(embedder) => Index::builder().embedder(embedder),
        None if search.retriever == Retriever::TfIdf => return Ok(Index::tfidf()),
        None => Index::builder().keywords_only(),
    };
    match variable("DATABASE_URL").filter(|url| url.starts_with("postgres")) {
        Some(url) => builder.postgres(&url, "playground").await,
        None => builder.open(copilot_kit_core::data_dir()?.join("documents")).await,
    }
}

/// Once for each index, so that a sample that was deleted stays so. The mark has an owner that no
/// request acts as.
async fn add_samples(index: &Index) -> Result<()> {
    let marks = index.of(Owner::tenant("playground"));
    if marks.document("samples").await?.is_none() {
        for (id, title, text) in SAMPLES {
            index.add(Document::new(id, text).title(title)).await?;
        }
        marks.add(Document::new("samples", "added")).await?;
    }
    Ok(())
}

fn show(document: &DocumentInfo) -> Value {
    json!({
        "documentId": document.id, "title": document.title().unwrap_or_default(),
        "chunkCount": document.chunks, "ingestedAt": time(document.added),
    })
}

fn chunk(passage: &Passage) -> Value {
    json!({
        "documentId": passage.document(), "documentTitle": passage.title().unwrap_or_default(),
        "content": passage.text, "similarityScore": score(passage.score), "chunkIndex": passage.chunk(),
    })
}

fn top_k(body: &Fields) -> Result<usize> {
    body.number("topK", 1..=MAX_TOP_K, 3)
}

async fn list(State(rag): State<Rag>) -> Result<Json<Value>> {
    let documents = rag.index.documents().await?.into_iter().map(|document| {
        let mut shown = show(&document);
        shown["source"] = document.source.into();
        shown
    });
    Ok(Json(documents.collect()))
}

async fn add_text(State(rag): State<Rag>, Body(body): Body) -> Result<Json<Value>> {
    let title = body.required("title")?;
    let document = Document::new("", body.required("content")?).title(title);
    add(&rag.index, body.text("source")?.into_iter().fold(document, Document::source)).await
}

async fn add_file(
    State(rag): State<Rag>,
    mut form: Multipart,
) -> Result<Json<Value>, ErrorResponse> {
    let (name, bytes) =
        file(&mut form).await?.ok_or(Error::invalid("the form has no field `file`"))?;
    let loaded = tokio::task::spawn_blocking(move || Document::from_bytes(&name, bytes)).await;
    let document =
        loaded.map_err(Error::other)?.map_err(|error| Error::invalid(error.to_string()))?;
    Ok(add(&rag.index, document).await?)
}

async fn file(form: &mut Multipart) -> Result<Option<(String, axum::body::Bytes)>, MultipartError> {
    while let Some(field) = form.next_field().await? {
        if field.name().is_some_and(|name| name.eq_ignore_ascii_case("file")) {
            let name = field.file_name().filter(|name| !name.trim().is_empty()).unwrap_or("upload");
            return Ok(Some((name.into(), field.bytes().await?)));
        }
    }
    Ok(None)
}

async fn add(index: &Index, document: Document) -> Result<Json<Value>> {
    let id = unused_id(index, || uuid::Uuid::new_v4().as_fields().0).await?;
    Ok(Json(show(&index.add(document.id(id)).await?)))
}

async fn unused_id(index: &Index, mut draw: impl FnMut() -> u32) -> Result<String> {
    loop {
        let id = format!("{:08x}", draw());
        if index.document(&id).await?.is_none() {
            return Ok(id);
        }
    }
}

async fn remove_document(State(rag): State<Rag>, Path(id): Path<String>) -> Result<StatusCode> {
    deleted(!id.contains('\0') && rag.index.delete(&id).await?, "document", &id)
}

async fn search(State(rag): State<Rag>, Body(body): Body) -> Result<Json<Value>> {
    let found = rag.index.limit(top_k(&body)?).search(&body.required("query")?).await?;
    Ok(Json(json!({ "retrievedChunks": Value::from_iter(found.iter().map(chunk)) })))
}

async fn create(State(rag): State<Rag>, Body(body): Body) -> Result<Response> {
    let session = Session::asked(&body, Setup { top_k: top_k(&body)? })?;
    Sessions(&rag).create(&session).await?;
    let body = json!({ "sessionId": session.id, "topK": session.setup.top_k, "createdAt": time(session.created) });
    Ok(created(format!("/api/rag/{}", session.id), body))
}

async fn query(
    State(rag): State<Rag>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Json<Value>> {
    let question = body.required("query")?;
    let mut events = Sessions(&rag).turn(&Sessions(&rag).get(&id).await?, question).stream();
    let (mut answer, mut chunks) = (String::new(), Vec::new());
    while let Some(event) = events.try_next().await? {
        match event.kind {
            EventKind::Passages { passages } => {
                chunks = passages.iter().map(|it| chunk(&it.passage)).collect()
            }
            EventKind::Done { reply } => answer = reply.text,
            _ => {}
        }
    }
    Ok(Json(
        json!({ "answer": answer, "retrievedChunks": chunks, "timestamp": time(Timestamp::now()) }),
    ))
}

async fn events(
    State(rag): State<Rag>,
    Path(id): Path<String>,
    Body(body): Body,
) -> Result<Response> {
    Sessions(&rag).turn_or_resume(&id, &body).await.map(http::events)
}

async fn remove(State(rag): State<Rag>, Path(id): Path<String>) -> Result<StatusCode> {
    Sessions(&rag).delete(&id).await.map(|_| StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_id_that_is_taken_is_drawn_again() {
        let (index, mut draws) = (Index::tfidf(), 1..);
        add_samples(&index).await.unwrap();
        assert_eq!(unused_id(&index, || draws.next().unwrap()).await.unwrap(), "00000004");
    }
}
