//! Streamable HTTP, with a fresh token and the turn's own headers on each request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use copilot_kit_core::{Error, Result};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, StatusCode};
use reqwest::redirect::Policy;
use rmcp::model::{ClientJsonRpcMessage, GetExtensions, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;
const MAX_REQUESTS_AT_ONCE: usize = 1024;
/// How often a broken event stream is resumed.
const MAX_RESUMES: usize = 3;

pub(super) type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type Token = Arc<dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// The message leaves the text out, since a URL can hold a key.
pub(super) fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "its URL is not of the form http://host/path or https://host/path".into())
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(super) fn headers(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Headers> {
    pairs.into_iter().map(|(name, value)| header(&name, &value)).collect()
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name.trim())
        .map_err(|_| Error::invalid("a header's name holds a character that HTTP forbids"))?;
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
        Error::invalid(format!("the header `{name}` holds a character that HTTP forbids"))
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// A client that follows only redirects which keep the body, and the headers on their own host.
pub(super) fn client(url: &Url) -> Result<reqwest::Client> {
    let origin = url.origin();
    let redirects = Policy::custom(move |attempt| {
        let keeps_body = matches!(
            attempt.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        let is_near = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if keeps_body && is_near { attempt.follow() } else { attempt.stop() }
    });
    let builder = reqwest::Client::builder().redirect(redirects).connect_timeout(CONNECT_TIMEOUT);
    let builder = builder.user_agent(concat!("copilot-kit/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) { builder.no_proxy() } else { builder }.build().map_err(Error::other)
}

/// What sends the HTTP requests of one connection.
#[derive(Clone)]
pub(super) struct Sender {
    pub(super) client: reqwest::Client,
    pub(super) token: Option<Token>,
    /// The headers of the turn that connects. They are gone once it has.
    pub(super) handshake: Weak<Headers>,
    pub(super) has_session: Arc<AtomicBool>,
}

impl Sender {
    pub(super) fn transport(
        self,
        url: &Url,
        fixed: Headers,
    ) -> StreamableHttpClientTransport<Self> {
        // A new session needs the headers of a turn, so the caller makes it, and not the transport.
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .custom_headers(fixed)
            .max_concurrent_requests(MAX_REQUESTS_AT_ONCE)
            .reinit_on_expired_session(false);
        let mut backoff = ExponentialBackoff::default();
        backoff.max_times = Some(MAX_RESUMES);
        config.retry_config = Arc::new(backoff);
        StreamableHttpClientTransport::with_client(self, config)
    }

    async fn authorize(&self, mut headers: Headers) -> HttpResult<Headers> {
        if let Some(token) = &self.token {
            let bearer = |token: String| format!("Bearer {}", token.trim());
            let header = token().await.and_then(|it| header(AUTHORIZATION.as_str(), &bearer(it)));
            let no_token = |error| std::io::Error::other(format!("there is no token: {error}"));
            headers.extend([header.map_err(no_token)?]);
        }
        Ok(headers)
    }
}

impl StreamableHttpClient for Sender {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let mut headers = self.authorize(headers).await?;
        let (id, own): (_, Option<&Arc<Headers>>) = match &message {
            ClientJsonRpcMessage::Request(sent) => {
                (Some(sent.id.clone()), sent.request.extensions().get())
            }
            ClientJsonRpcMessage::Notification(sent) => {
                (None, sent.notification.extensions().get())
            }
            _ => (None, None),
        };
        let own = own.cloned().or_else(|| self.handshake.upgrade());
        headers.extend(own.into_iter().flat_map(Arc::unwrap_or_clone));
        self.has_session.fetch_or(session.is_some(), Ordering::Relaxed);
        let mut answer = self.client.post_message(uri, message, session, None, headers).await;
        // Some servers give a refusal an id of their own, and the request would wait on for its answer.
        if let Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(refusal), _)) =
            &mut answer
        {
            refusal.id = id;
        }
        answer.map_err(without_url)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        let headers = self.authorize(headers).await?;
        self.client.delete_session(uri, session, None, headers).await.map_err(without_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<BoxStream<'static, Result<Sse, sse_stream::Error>>> {
        let headers = self.authorize(headers).await?;
        self.client.get_stream(uri, session, last_event, None, headers).await.map_err(without_url)
    }
}

fn without_url(error: StreamableHttpError<reqwest::Error>) -> StreamableHttpError<reqwest::Error> {
    match error {
        StreamableHttpError::Client(error) => StreamableHttpError::Client(error.without_url()),
        other => other,
    }
}
