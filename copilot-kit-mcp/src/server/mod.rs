//! The server: tools, retrievers and agents for any MCP client.

mod agent;
mod content;
mod direct;
mod handler;
mod http;

use std::net::SocketAddr;
use std::sync::Arc;

use ::http::StatusCode;
use ::http::request::Parts;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::{
    AgentPattern, Answer, Error, Guard, Owner, Request, Result, Retriever, Tool, ToolSource,
};
use futures::future::{BoxFuture, FutureExt};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use self::handler::Handler;
pub use self::http::McpService;
use self::http::Stateless;

type Identify = Arc<dyn Fn(Parts) -> BoxFuture<'static, Result<Owner, Response>> + Send + Sync>;
type OnRequest = Arc<dyn Fn(Request) -> BoxFuture<'static, Answer> + Send + Sync>;

/// An MCP server. Its tools are the same [`Tool`]s that an agent takes.
///
/// ```no_run
/// use copilot_kit_core::prelude::*;
/// use copilot_kit_mcp::McpServer;
///
/// #[tokio::main]
/// async fn main() -> Result<()> {
///     let roll = tool("roll", "Roll a die", |()| async { 4 });
///     McpServer::new("dice").tool(roll).listen(([127, 0, 0, 1], 5300)).await
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct McpServer {
    name: String,
    version: String,
    instructions: Option<String>,
    tools: Vec<Tool>,
    sources: Vec<Arc<dyn ToolSource>>,
    on_request: Option<OnRequest>,
    identify: Option<Identify>,
    guard: Guard,
    always_streams: bool,
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "McpServer({})", self.name)
    }
}

impl McpServer {
    /// A server with no tools yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            instructions: None,
            tools: Vec::new(),
            sources: Vec::new(),
            on_request: None,
            identify: None,
            guard: Guard::new(),
            always_streams: false,
        }
    }

    /// The version that clients are told. The default is this crate's.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// What clients are told about its use.
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        Self { instructions: Some(instructions.into()), ..self }
    }

    /// Serves a tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Serves a source's tools. It is asked on every request, with the caller's context. A tool
    /// whose name another has gets its source's name in front.
    pub fn tools(mut self, source: impl ToolSource) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Serves a retriever, as a tool that takes a `query`.
    pub fn retriever(
        self,
        name: impl Into<String>,
        description: impl Into<String>,
        retriever: impl Retriever,
    ) -> Self {
        self.tool(Tool::search(name, description, retriever))
    }

    /// Serves an agent or a pattern, under its name and description, as a tool that takes a
    /// `message`. Each call is a run of its own, and stores nothing.
    pub fn agent(self, pattern: impl AgentPattern) -> Self {
        self.tool(agent::as_tool(Arc::new(pattern)))
    }

    /// Answers what a tool asks for, such as [approval](Tool::approval). Without it, such a call
    /// fails and the tool does not run. A served agent has its own `on_request`.
    pub fn on_request<F>(self, answer: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: Into<Answer>> + Send + 'static,
    {
        Self {
            on_request: Some(Arc::new(move |request| answer(request).map(Into::into).boxed())),
            ..self
        }
    }

    /// Tells who calls over HTTP. `hook` takes an axum extractor, or a tuple of them, and returns
    /// an [`Owner`], or the status to refuse the request with. Without it, every caller acts as the
    /// application itself.
    ///
    /// Either way, a tool's [values](copilot_kit_core::Context::value) are the request's
    /// extensions, such as the claims that your login layer put there, and its `HeaderMap`.
    ///
    /// ```
    /// use copilot_kit_core::{Owner, axum::Extension};
    ///
    /// #[derive(Clone)]
    /// struct Login(String);
    ///
    /// let server = copilot_kit_mcp::McpServer::new("desk")
    ///     .identify(async |Extension(Login(user))| Ok(Owner::user(user)));
    /// ```
    pub fn identify<E, F>(self, hook: impl Fn(E) -> F + Send + Sync + 'static) -> Self
    where
        E: FromRequestParts<()> + Send + 'static,
        F: Future<Output = Result<Owner, StatusCode>> + Send + 'static,
    {
        let hook = Arc::new(hook);
        let identify = move |mut head: Parts| {
            let hook = hook.clone();
            let identifying = async move {
                let given = E::from_request_parts(&mut head, &()).await;
                let given = given.map_err(IntoResponse::into_response)?;
                let owner = hook(given).await.map_err(IntoResponse::into_response)?;
                owner.validate().map(|()| owner).map_err(IntoResponse::into_response)
            };
            identifying.boxed()
        };
        Self { identify: Some(Arc::new(identify)), ..self }
    }

    /// Requires `Authorization: Bearer <key>` over HTTP.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.guard(|guard| guard.key(key))
    }

    /// Changes the checks on HTTP requests, as in `guard(|guard| guard.host("mcp.example.com"))`.
    pub fn guard(self, change: impl FnOnce(Guard) -> Guard) -> Self {
        Self { guard: change(self.guard), ..self }
    }

    /// Sends every HTTP result as an event stream, whose keep-alives hold a proxy's connection open
    /// during a long call. By default a result is JSON, unless its call reports progress.
    pub fn always_stream(self) -> Self {
        Self { always_streams: true, ..self }
    }

    /// The server as a tower service that speaks stateless Streamable HTTP, behind its guard.
    ///
    /// ```
    /// # let server = copilot_kit_mcp::McpServer::new("dice");
    /// let app: axum::Router = axum::Router::new().route_service("/mcp", server.http());
    /// ```
    pub fn http(self) -> McpService {
        McpService::new(self)
    }

    /// Serves HTTP at `/mcp` until the future is dropped. An address that is not loopback needs a
    /// [key](Self::key).
    pub async fn listen(self, address: impl Into<SocketAddr>) -> Result<()> {
        let listener = self.guard.bind(address).await?;
        listener.serve(axum::Router::new().route_service("/mcp", Stateless::new(self))).await
    }

    /// Serves one client on stdin and stdout, until stdin ends. Print nothing else to stdout.
    pub async fn stdio(self) -> Result<()> {
        match Handler(Arc::new(self)).serve(rmcp::transport::stdio()).await {
            Ok(running) => running.waiting().await.map(drop).map_err(Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::other(error)),
        }
    }
}
