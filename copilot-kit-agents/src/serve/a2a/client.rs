//! The HTTP side of a remote agent: its card, and its JSON-RPC calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use copilot_kit_core::{BoxError, Error, ErrorKind, Result};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::remote::RemoteAgent;
use super::rpc::Failure;
use super::wire::{CARD, Update, VERSION, VERSION_HEADER, drop_nulls};
use crate::serve::random_id;

/// For one reply or event, and for all artifacts of a task.
pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;

/// The settings of a [`RemoteAgent`].
#[must_use]
pub struct RemoteAgentBuilder {
    url: String,
    headers: Vec<(String, String)>,
    silence: Duration,
}

impl std::fmt::Debug for RemoteAgentBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteAgentBuilder").finish_non_exhaustive()
    }
}

impl RemoteAgentBuilder {
    pub(super) fn new(url: String) -> Self {
        Self { url, headers: Vec::new(), silence: Duration::from_secs(120) }
    }

    /// Sends `Authorization: Bearer <key>`.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.header(AUTHORIZATION.as_str(), format!("Bearer {}", key.into().trim()))
    }

    /// Sends a header with every request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// How long the remote agent may send nothing. The default is two minutes.
    pub fn silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Reads the agent's card.
    pub async fn connect(self) -> Result<RemoteAgent> {
        let not_url =
            |cause| Error::invalid(format!("the A2A agent's address is not a URL: {cause}"));
        let mut card_url = Url::parse(self.url.trim()).map_err(not_url)?;
        if !card_url.path().ends_with(".json") {
            card_url.set_path(&format!("{}{CARD}", card_url.path().trim_end_matches('/')));
        }
        let mut client = Client { http: self.http()?, url: card_url.clone(), streams: false };
        let card = client.send(client.http.get(card_url.clone())).await?;
        let card: Value = client.decode(&client.body(card).await?)?;

        let is_ours = |it: &&Value| {
            it["protocolBinding"] == "JSONRPC"
                && it["protocolVersion"].as_str().is_some_and(|it| it.starts_with('1'))
        };
        let interface = card["supportedInterfaces"].as_array().into_iter().flatten().find(is_ours);
        let url = interface.and_then(|it| it["url"].as_str());
        let url =
            url.ok_or_else(|| Error::invalid("the agent's card offers no JSON-RPC for A2A 1.0"))?;
        client.url = card_url.join(url).map_err(not_url)?;
        if !self.headers.is_empty() && client.url.origin() != card_url.origin() {
            return Err(Error::invalid(format!(
                "the card points to {}, and credentials go only to the address that you gave",
                client.url.origin().ascii_serialization()
            )));
        }
        client.streams = card["capabilities"]["streaming"] == true;
        Ok(RemoteAgent::new(client, &card))
    }

    fn http(&self) -> Result<reqwest::Client> {
        let mut headers = HeaderMap::new();
        headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        for (name, value) in &self.headers {
            let (Ok(header), Ok(mut value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            else {
                return Err(Error::invalid(format!(
                    "the header `{name}` holds a forbidden character"
                )));
            };
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        let http = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none());
        http.connect_timeout(self.silence).read_timeout(self.silence).build().map_err(Error::other)
    }
}

#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    streams: bool,
}

impl Client {
    pub(super) async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        let response = self.post(method, params).await?;
        self.result(&self.body(response).await?)
    }

    /// Sends a message. The updates may end before the task does.
    pub(super) async fn send_message(
        &self,
        message: Value,
    ) -> Result<BoxStream<'_, Result<Update>>> {
        let response = if self.streams {
            self.post("SendStreamingMessage", json!({ "message": message })).await?
        } else {
            let configuration = json!({ "returnImmediately": true });
            self.post("SendMessage", json!({ "message": message, "configuration": configuration }))
                .await?
        };
        let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if !kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            return Ok(stream::iter([self.result(&self.body(response).await?)]).boxed());
        }
        // The limit is for one event, so each that arrives starts the count again.
        let has_arrived = Arc::new(AtomicBool::new(false));
        let events = SseStream::from_bytes_stream(limited(response, has_arrived.clone()));
        let results = events.map_err(|cause| self.down(cause)).try_filter_map(move |event| {
            has_arrived.store(true, Ordering::Relaxed);
            std::future::ready(event.data.map(|data| self.result(data.as_bytes())).transpose())
        });
        Ok(results.boxed())
    }

    async fn post(&self, method: &str, params: Value) -> Result<Response> {
        let request =
            json!({ "jsonrpc": "2.0", "id": random_id(), "method": method, "params": params });
        self.send(self.http.post(self.url.clone()).json(&request)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|cause| self.down(cause.without_url()))?;
        let reason = format!("{} answered {}", self.name(), response.status());
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(ErrorKind::CredentialRefused { reason }.into())
            }
            StatusCode::TOO_MANY_REQUESTS => Err(ErrorKind::RateLimited { reason }.into()),
            status if status.is_server_error() => Err(self.down(status.to_string())),
            _ => Err(Error::other(reason)),
        }
    }

    async fn body(&self, response: Response) -> Result<Vec<u8>> {
        limited(response, Arc::default())
            .map_ok(Vec::from)
            .try_concat()
            .await
            .map_err(|cause| self.down(cause))
    }

    fn result<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        #[derive(serde::Deserialize)]
        struct Envelope<T> {
            result: Option<T>,
            error: Option<Failure>,
        }
        match self.decode(json)? {
            Envelope { result: Some(result), .. } => Ok(result),
            Envelope { error, .. } => {
                let why =
                    error.map_or("no result".into(), |it| format!("{} ({})", it.message, it.code));
                Err(Error::other(format!("{} refused: {why}", self.name())))
            }
        }
    }

    fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        let read = serde_json::from_slice(json).and_then(|mut value| {
            drop_nulls(&mut value);
            serde_json::from_value(value)
        });
        read.map_err(|cause| {
            Error::other(format!("{} does not speak A2A 1.0: {cause}", self.name()))
        })
    }

    fn down(&self, cause: impl Into<BoxError>) -> Error {
        Error::unavailable(self.name(), cause)
    }

    /// Without the path and the query, which can hold a secret.
    fn name(&self) -> String {
        format!("the A2A agent at {}", self.url.origin().ascii_serialization())
    }
}

/// The body, up to [`MAX_REPLY_BYTES`] since `restart` was last set.
fn limited(
    response: Response,
    restart: Arc<AtomicBool>,
) -> impl Stream<Item = std::io::Result<axum::body::Bytes>> {
    let mut size = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|cause| std::io::Error::other(cause.without_url()))?;
        size = chunk.len() + if restart.swap(false, Ordering::Relaxed) { 0 } else { size };
        if size > MAX_REPLY_BYTES {
            return Err(std::io::Error::other(Error::too_large(
                "its reply",
                size,
                MAX_REPLY_BYTES,
                "bytes",
            )));
        }
        Ok(chunk)
    })
}
