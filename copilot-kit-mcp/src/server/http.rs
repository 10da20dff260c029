//! The server as a tower service.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::response::{IntoResponse, Response};
use copilot_kit_core::{BoxError, Guarded, Owner};
use futures::future::{BoxFuture, FutureExt};
use http::{Method, Request, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tower::{Layer, Service};
use tracing::Span;

use super::handler::{Caller, Handler};
use super::{McpServer, direct};

/// An [`McpServer`] as a tower service. It keeps no sessions, so any replica can take any request.
#[derive(Clone)]
pub struct McpService(Guarded<Stateless>);

impl std::fmt::Debug for McpService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("McpService")
    }
}

impl McpService {
    pub(super) fn new(server: McpServer) -> Self {
        Self(server.guard.clone().layer(Stateless::new(server)))
    }
}

impl<B> Service<Request<B>> for McpService
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.0.call(request)
    }
}

/// The service without its guard.
#[derive(Clone)]
pub(super) struct Stateless {
    handler: Handler,
    service: Arc<StreamableHttpService<Handler, NeverSessionManager>>,
}

impl Stateless {
    pub(super) fn new(server: McpServer) -> Self {
        // The guard checks the host, the origin and the body's size.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX)
            .with_legacy_session_mode(false)
            .with_json_response(!server.always_streams);
        let handler = Handler(Arc::new(server));
        let shared = handler.clone();
        let service =
            StreamableHttpService::new(move || Ok(shared.clone()), Arc::default(), config);
        Self { handler, service: Arc::new(service) }
    }
}

impl Service<Request<Body>> for Stateless {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { handler, service } = self.clone();
        let answering = async move {
            // No session is ever made, so any id is unknown, and its client must start anew.
            if request.method() == Method::POST && request.headers().contains_key("mcp-session-id")
            {
                return (StatusCode::NOT_FOUND, "The session is unknown.").into_response();
            }
            let (mut head, body) = request.into_parts();
            let owner = match &handler.0.identify {
                Some(identify) => identify(head.clone()).await,
                None => Ok(Owner::default()),
            };
            match owner {
                Ok(owner) => head.extensions.insert(Caller { owner, span: Span::current() }),
                Err(refusal) => return refusal,
            };
            // Reading fails at the guard's limit, or when nobody is left to read the answer.
            let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
                return (StatusCode::PAYLOAD_TOO_LARGE, "The body is too large.").into_response();
            };
            if !handler.0.always_streams
                && let Some(response) = direct::answer(&handler, &head, &body).await
            {
                return response;
            }
            // Boxed, so that a direct answer's future need not have room for it.
            let request = Request::from_parts(head, Body::from(body));
            Box::pin(service.handle(request)).await.into_response()
        };
        answering.map(Ok).boxed()
    }
}
