//! A server as its client sees it: its connections, and what may be tried again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use copilot_kit_core::{Answer, Context, Error, ErrorKind, Need, Result};
use parking_lot::Mutex;
use rmcp::ClientLifecycleMode;
use rmcp::model::{
    ClientRequest, PaginatedRequestParams, ProtocolVersion, ServerPeerInfo, ServerResult,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::McpError;
use super::child::Child;
use super::connection::Connection;
use super::http::{self, Headers, Sender};
use super::settings::{Settings, Target};

/// How many owners keep a session. Past it, the one that was used longest ago is closed.
const MAX_SESSIONS: usize = 256;
const MAX_ITEMS: usize = 20_000;
const MAX_PAGES: usize = 2_000;
/// How often one request asks for consent that is approved, but that the server has not seen.
const MAX_CONSENT_ROUNDS: usize = 5;

pub(super) struct Server {
    pub(super) settings: Settings,
    client: OnceLock<reqwest::Client>,
    /// The one that was used last comes last.
    open: Mutex<Vec<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Server {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        let (client, open, connecting) = Default::default();
        Arc::new(Self { settings, client, open, connecting })
    }

    pub(super) async fn info(&self, cx: &Context) -> Result<Arc<ServerPeerInfo>> {
        Ok(self.connection(cx).await?.info.clone())
    }

    pub(super) async fn connection(&self, cx: &Context) -> Result<Arc<Connection>> {
        self.consented(cx, || self.connect(cx)).await
    }

    pub(super) async fn request(
        &self,
        request: ClientRequest,
        cx: &Context,
    ) -> Result<ServerResult> {
        self.consented(cx, || self.send(&request, cx)).await
    }

    /// Every page of a list. `read` gives a result's items and next cursor.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        request: impl Fn(PaginatedRequestParams) -> ClientRequest,
        read: impl Fn(&mut ServerResult) -> Option<(&mut Vec<T>, Option<String>)>,
        cx: &Context,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let params = PaginatedRequestParams::default().with_cursor(cursor.clone());
            let mut result = self.request(request(params), cx).await?;
            let Some((page, next)) = read(&mut result) else {
                let fault = bad_item::<T>(&result).unwrap_or(McpError::unexpected(&result));
                return Err(self.failure(fault));
            };
            items.append(page);
            match next.filter(|next| !next.is_empty()) {
                None => return Ok(items),
                next if next == cursor || items.len() > MAX_ITEMS => break,
                next => cursor = next,
            }
        }
        let endless =
            format!("its list does not end within {MAX_ITEMS} items or {MAX_PAGES} pages");
        Err(self.failure(McpError::BadAnswer(endless)))
    }

    pub(super) fn unexpected(&self, result: &ServerResult) -> Error {
        self.failure(McpError::unexpected(result))
    }

    fn failure(&self, cause: McpError) -> Error {
        cause.of(&self.settings.name, false)
    }

    /// Does `work`, and again once the user has given each consent that it lacked.
    async fn consented<T, F>(&self, cx: &Context, work: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut rounds = 0..MAX_CONSENT_ROUNDS;
        loop {
            let ended = cx.cancellation().run_until_cancelled(work()).await;
            let error = match ended.ok_or(ErrorKind::Cancelled)? {
                Err(error) => error,
                done => return done,
            };
            let needs = error.downcast_ref().map(|cause| self.settings.dialect.consents(cause));
            match needs.filter(|needs| !needs.is_empty() && rounds.next().is_some()) {
                Some(needs) => ask_for_consent(needs, cx).await?,
                None => return Err(error),
            }
        }
    }

    /// Sends a request, and once more on a new connection if that repeats nothing.
    async fn send(&self, request: &ClientRequest, cx: &Context) -> Result<ServerResult> {
        let only_reads = !matches!(request, ClientRequest::CallToolRequest(_));
        let is_listing = matches!(request, ClientRequest::ListToolsRequest(_));
        let mut is_first = true;
        loop {
            let (connection, headers) = (self.connect(cx).await?, self.turn_headers(cx)?);
            let sent = connection.send(request.clone(), headers, self.settings.timeout, cx);
            let cause = match sent.await {
                Ok(result) => return Ok(result),
                Err(cause) => cause,
            };
            let (is_broken, may_repeat) = match &cause {
                McpError::SessionExpired => (true, true),
                // A session outlives a fault of the network, and holds state that is worth keeping.
                McpError::Unreachable(_) | McpError::Lost(_) => {
                    (connection.child.is_some(), only_reads || cause.is_unsent())
                }
                _ if connection.has_session && cause.may_mean_no_session() => {
                    // Only a listing can tell, so a cached list must not keep one from being sent.
                    connection.outdate_list();
                    (is_listing, is_listing)
                }
                McpError::Silent(_) => (is_listing, false),
                _ => (false, false),
            };
            if is_broken {
                self.open.lock().retain(|open| !Arc::ptr_eq(open, &connection));
            }
            if !(may_repeat && std::mem::take(&mut is_first)) {
                return Err(cause.of(&self.settings.name, !only_reads));
            }
        }
    }

    fn turn_headers(&self, cx: &Context) -> Result<Arc<Headers>> {
        http::headers(self.settings.turn_headers.iter().flat_map(|hook| hook(cx))).map(Arc::new)
    }

    fn find(&self, cx: &Context) -> Option<Arc<Connection>> {
        let mut open = self.open.lock();
        open.retain(|connection| !connection.is_closed());
        let serves = |it: &Arc<Connection>| it.owner.as_ref().is_none_or(|own| own == cx.owner());
        let position = open.iter().rposition(serves)?;
        open[position..].rotate_left(1);
        open.last().cloned()
    }

    async fn connect(&self, cx: &Context) -> Result<Arc<Connection>> {
        if let Some(connection) = self.find(cx) {
            return Ok(connection);
        }
        let connecting = async {
            let turn = self.connecting.lock().await;
            if let Some(connection) = self.find(cx) {
                return Ok(connection);
            }
            // Where each owner has a session, none need wait for another's handshake.
            let _turn = self.open.lock().is_empty().then_some(turn);
            let connection = match self.open(ClientLifecycleMode::Initialize, cx).await {
                Err(error) if error.downcast_ref().is_some_and(McpError::refuses_handshake) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    let modern =
                        self.open(ClientLifecycleMode::Discover { preferred_versions }, cx);
                    modern.await.or(Err(error))?
                }
                opened => opened?,
            };
            let (connection, mut open) = (Arc::new(connection), self.open.lock());
            if let Some(first) = open.iter().find(|it| it.owner == connection.owner) {
                return Ok(first.clone());
            }
            if open.len() >= MAX_SESSIONS {
                open.remove(0);
            }
            open.push(connection.clone());
            Ok(connection)
        };
        let timeout = self.settings.timeout;
        let late = |_| self.failure(McpError::Unreachable(format!("no answer in {timeout:?}")));
        // Boxed, so that every request's future need not have room for a handshake.
        tokio::time::timeout(timeout, Box::pin(connecting)).await.map_err(late)?
    }

    async fn open(&self, lifecycle: ClientLifecycleMode, cx: &Context) -> Result<Connection> {
        let settings = &self.settings;
        match &settings.target {
            Target::Http(url) => {
                let client = self.client.get().cloned().map_or_else(|| http::client(url), Ok)?;
                let (handshake, has_session) =
                    (self.turn_headers(cx)?, Arc::<AtomicBool>::default());
                let sender = Sender {
                    client: self.client.get_or_init(|| client).clone(),
                    token: settings.token.clone(),
                    handshake: Arc::downgrade(&handshake),
                    has_session: has_session.clone(),
                };
                let transport = sender.transport(url, http::headers(settings.headers.clone())?);
                let opened = Connection::open(transport, lifecycle).await;
                let mut connection = opened.map_err(|cause| self.failure(cause))?;
                connection.has_session = has_session.load(Ordering::Relaxed);
                // A server may tie a session to whoever opened it.
                let is_personal = connection.has_session && !settings.turn_headers.is_empty();
                connection.owner = is_personal.then(|| cx.owner().clone());
                Ok(connection)
            }
            Target::Child(program, arguments) => {
                let (child, output, input) = Child::spawn(program, arguments, settings)?;
                match Connection::open(AsyncRwTransport::new(output, input), lifecycle).await {
                    Ok(mut connection) => {
                        connection.child = Some(child);
                        Ok(connection)
                    }
                    Err(McpError::Unreachable(_)) => {
                        let ended = format!("it ended at its start. {}", child.last_words().await);
                        Err(self.failure(McpError::Unreachable(ended.trim_end().into())))
                    }
                    Err(cause) => Err(self.failure(cause)),
                }
            }
            Target::Unusable(why) => Err(Error::invalid(format!(
                "the MCP server `{}` cannot be used: {why}",
                settings.name
            ))),
        }
    }
}

/// Names the item that kept a page from being read as one.
fn bad_item<T: DeserializeOwned>(page: &ServerResult) -> Option<McpError> {
    let ServerResult::CustomResult(page) = page else { return None };
    page.0.as_object()?.values().filter_map(Value::as_array).flatten().find_map(|item| {
        let (name, fault) = (item["name"].as_str().unwrap_or(""), T::deserialize(item).err()?);
        Some(McpError::BadAnswer(format!("`{name:.128}` in its list is malformed: {fault:.200}")))
    })
}

/// Asks for all at once, so that one pause shows every link.
async fn ask_for_consent(needs: Vec<Need>, cx: &Context) -> Result<()> {
    let mut requests = Vec::new();
    for need in needs {
        let Need::Consent { service, .. } = &need else { continue };
        let refused = format!("consent to `{service}` was refused");
        match cx.step(format!("consent {service}")).request(need).await {
            Ok(Answer::Refuse(reason)) => return Err(Error::other(format!("{refused}: {reason}"))),
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::Paused { requests: asked } => requests.extend(asked.iter().cloned()),
                _ => return Err(error),
            },
        }
    }
    if requests.is_empty() { Ok(()) } else { Err(ErrorKind::Paused { requests }.into()) }
}
