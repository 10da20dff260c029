//! One connection: its handshake, and requests with progress, a timeout and cancellation.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use copilot_kit_core::{Context, EventKind, Owner};
use rmcp::model::{
    CancelledNotification, CancelledNotificationParam, ClientConfig, ClientJsonRpcMessage,
    ClientRequest, GetExtensions, GetMeta, Implementation, ProgressToken, ProtocolVersion,
    ServerJsonRpcMessage, ServerNotification, ServerPeerInfo, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle, RunningService};
use rmcp::transport::Transport;
use rmcp::{ClientLifecycleMode, RoleClient, serve_client_with_lifecycle};
use tokio::sync::mpsc;

use super::McpError;
use super::child::Child;
use super::http::Headers;

/// How many reports of progress may wait for a call's task. Further ones are left out.
const PROGRESS_QUEUE: usize = 64;

/// Where a request's progress goes. It travels in the request's extensions, as its headers do.
type Progress = mpsc::Sender<EventKind>;

/// Dropping it closes it.
pub(super) struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    signals: Arc<Signals>,
    pub(super) info: Arc<ServerPeerInfo>,
    pub(super) child: Option<Child>,
    /// Whether an HTTP server keeps a session for it.
    pub(super) has_session: bool,
    /// The only owner who may use it.
    pub(super) owner: Option<Owner>,
}

#[derive(Default)]
struct Signals {
    is_closed: AtomicBool,
    /// Replaced when the tool list changes, so that a `Weak` of it lives as long as a list holds.
    list: parking_lot::Mutex<Arc<()>>,
}

impl Connection {
    pub(super) async fn open(
        transport: impl Transport<RoleClient> + 'static,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Self, McpError> {
        let us = Implementation::new("copilot-kit", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(Default::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let signals = Arc::<Signals>::default();
        let tap = Tap { transport, signals: signals.clone(), calls: HashMap::new() };
        let service = serve_client_with_lifecycle(config, tap, lifecycle).await?;
        let unknown = || McpError::BadAnswer("it does not say what it offers".into());
        let info = service.peer_info().ok_or_else(unknown)?;
        Ok(Self { service, signals, info, child: None, has_session: false, owner: None })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.signals.is_closed.load(Ordering::Relaxed) || self.service.is_transport_closed()
    }

    /// Can be upgraded until the server announces another tool list, or the connection ends.
    pub(super) fn list_mark(&self) -> std::sync::Weak<()> {
        Arc::downgrade(&self.signals.list.lock())
    }

    pub(super) fn outdate_list(&self) {
        *self.signals.list.lock() = Arc::default();
    }

    /// Emits the request's progress on `cx`. Dropping the future cancels it at the server.
    pub(super) async fn send(
        &self,
        mut request: ClientRequest,
        headers: Arc<Headers>,
        silence: Duration,
        cx: &Context,
    ) -> Result<ServerResult, McpError> {
        let (progress, mut reports) = mpsc::channel(PROGRESS_QUEUE);
        request.extensions_mut().insert::<Progress>(progress);
        request.extensions_mut().insert(headers.clone());
        let sent = self.service.send_cancellable_request(request, PeerRequestOptions::default());
        let closed = |_| McpError::Unreachable("the connection is closed".into());
        let mut pending = Pending(None, headers);
        let answer = &mut pending.0.insert(sent.await.map_err(closed)?).rx;
        let answer = loop {
            tokio::select! {
                biased;
                Some(report) = reports.recv() => cx.emit(report),
                answer = &mut *answer => break answer,
                () = tokio::time::sleep(silence) => return Err(McpError::Silent(silence)),
            }
        };
        pending.0 = None;
        std::iter::from_fn(|| reports.try_recv().ok()).for_each(|report| cx.emit(report));
        Ok(answer.map_err(|_| McpError::Lost("it closed".into()))??)
    }
}

/// Cancels its request when dropped, with the request's own headers.
struct Pending(Option<RequestHandle<RoleClient>>, Arc<Headers>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            let params = CancelledNotificationParam::new(Some(request.id.clone()), None);
            let mut notice = CancelledNotification::new(params);
            notice.extensions.insert(self.1.clone());
            runtime.spawn(async move { request.peer.send_notification(notice.into()).await });
        }
    }
}

/// Reads notifications off the transport. A handler would get them in tasks of their own, and so
/// out of order with each other and with the answer.
struct Tap<T> {
    transport: T,
    signals: Arc<Signals>,
    calls: HashMap<ProgressToken, Progress>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let ClientJsonRpcMessage::Request(sent) = &message
            && let Some(progress) = sent.request.extensions().get::<Progress>()
            && let Some(token) = sent.request.get_meta().get_progress_token()
        {
            self.calls.retain(|_, progress| !progress.is_closed());
            self.calls.insert(token, progress.clone());
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.transport.receive().await;
        match &message {
            Some(ServerJsonRpcMessage::Notification(got)) => self.note(&got.notification),
            Some(_) => {}
            None => self.signals.is_closed.store(true, Ordering::Relaxed),
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        *self.signals.list.lock() = Arc::default();
        self.transport.close()
    }
}

impl<T> Tap<T> {
    fn note(&self, notification: &ServerNotification) {
        match notification {
            ServerNotification::ToolListChangedNotification(_) => {
                *self.signals.list.lock() = Arc::default();
            }
            ServerNotification::ProgressNotification(got) => {
                let (report, note) = (&got.params, got.params.message.clone());
                if let Some(call) = self.calls.get(&report.progress_token) {
                    let (done, total) = (report.progress, report.total);
                    _ = call.try_send(EventKind::Progress { done, total, note });
                }
            }
            _ => {}
        }
    }
}
