//! The client: a server's tools as a [`ToolSource`].

mod child;
mod config;
mod connection;
mod content;
mod error;
mod http;
mod listing;
mod resources;
mod server;
mod servers;
mod settings;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use copilot_kit_core::{
    Context, ErrorKind, Result, Tool, ToolCall, ToolOutput, ToolSource, async_trait,
};
use futures::future::{BoxFuture, FutureExt};
use serde_json::Value;

#[cfg(feature = "toolbox")]
pub(crate) use self::content::to_output;
pub use self::error::McpError;
#[cfg(feature = "toolbox")]
pub(crate) use self::http::is_loopback;
use self::listing::{Listing, Names, Policy};
use self::server::Server;
pub use self::servers::McpServers;
#[cfg(feature = "toolbox")]
pub(crate) use self::settings::Dialect;
use self::settings::{Settings, Target};

/// The tools of one MCP server, and its resources and prompts.
///
/// It connects when it is first needed, and again whenever the connection is lost. Await it to
/// connect at once. Clones share the connection, which serves any number of conversations and
/// closes when the last clone and its tools are dropped.
///
/// ```no_run
/// # async fn example(agent: copilot_kit_core::Agent) -> copilot_kit_core::Result<()> {
/// use copilot_kit_mcp::McpTools;
///
/// let files = McpTools::stdio("npx", ["-y", "@modelcontextprotocol/server-filesystem", "notes"]);
/// let agent = agent.tools(files.deny(["move_file"]).approval(["write_*", "edit_*"]).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct McpTools {
    server: Arc<Server>,
    listing: Arc<Listing>,
}

impl std::fmt::Debug for McpTools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "McpTools({})", self.name())
    }
}

impl McpTools {
    /// A server that speaks Streamable HTTP at `url`, such as `http://localhost:5300/mcp`.
    pub fn http(url: impl AsRef<str>) -> Self {
        Self::new(http::parse_url(url.as_ref()).map_or_else(Target::Unusable, Target::Http))
    }

    /// A server that runs as a child process. It gets only the [variables](Self::env) that any
    /// program needs, and it ends, with all that it started, when its owner does.
    pub fn stdio(
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        Self::new(Target::Child(program.into(), arguments.into_iter().map(Into::into).collect()))
    }

    fn new(target: Target) -> Self {
        Self { server: Server::new(Settings::new(target)), listing: Arc::default() }
    }

    /// Changes how the server is reached, which takes a connection of its own.
    fn settings(self, edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.server.settings.clone();
        edit(&mut settings);
        Self { server: Server::new(settings), ..self }.policy(|_| ())
    }

    /// Changes what is offered, over the same connection.
    fn policy(self, edit: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = self.listing.policy.clone();
        edit(&mut policy);
        Self { listing: Arc::new(Listing::new(policy)), ..self }
    }

    /// The name in errors, and the prefix of a tool whose name another has. The default is the
    /// host or the program.
    pub fn named(self, name: impl Into<String>) -> Self {
        self.settings(|settings| (settings.name, settings.is_named) = (name.into(), true))
    }

    /// How long a request may go without an answer or progress. The default is two minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.settings(|settings| settings.timeout = timeout)
    }

    /// Sends a header with every HTTP request.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings(|settings| settings.headers.push((name.into(), value.into())))
    }

    /// Sends a fixed bearer key with every HTTP request.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.header("authorization", format!("Bearer {}", key.into().trim()))
    }

    /// Asks `token` for a bearer token before every HTTP request.
    pub fn token<F>(self, token: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.settings(|settings| settings.token = Some(Arc::new(move || token().boxed())))
    }

    /// Adds headers that belong to one turn, such as its user's token or its trace. `headers` is
    /// called for each request, inside the tool's span, and overrides the fixed ones.
    ///
    /// A server that keeps sessions then gets one for each [owner](Context::owner).
    ///
    /// ```
    /// # use copilot_kit_mcp::McpTools;
    /// let crm = McpTools::http("https://crm.example.com/mcp")
    ///     .turn_headers(|cx| cx.owner().user.clone().map(|user| ("x-user", user)));
    /// ```
    pub fn turn_headers<H, N, V>(
        self,
        headers: impl Fn(&Context) -> H + Send + Sync + 'static,
    ) -> Self
    where
        H: IntoIterator<Item = (N, V)>,
        N: Into<String>,
        V: Into<String>,
    {
        let pair = |(name, value): (N, V)| (name.into(), value.into());
        let hook = Arc::new(move |cx: &Context| headers(cx).into_iter().map(pair).collect());
        self.settings(|settings| settings.turn_headers.push(hook))
    }

    /// Sets a variable of the child process.
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.settings(|settings| settings.env.push((name.into(), value.into())))
    }

    /// Sets the working folder of the child process.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        self.settings(|settings| settings.folder = Some(folder.into()))
    }

    /// Offers only these tools. Here and below, names are the server's own, and `*` stands for any
    /// text. A second list narrows the first.
    pub fn allow(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy(|policy| policy.allowed.push(Names::from_iter(names)))
    }

    /// Never offers these tools.
    pub fn deny(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy(|policy| policy.denied.extend(names))
    }

    /// Makes each call of these tools wait for [approval](Tool::approval).
    pub fn approval(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy(|policy| policy.approved_first.extend(names))
    }

    /// Also offers the model `list_resources` and `read_resource`, if the server has resources.
    pub fn resource_tools(self) -> Self {
        self.policy(|policy| policy.has_resource_tools = true)
    }

    /// Keeps the tool list for this long, or until the server announces a change. By default each
    /// turn asks for it. With [`turn_headers`](Self::turn_headers), no owner gets another's list.
    pub fn cache(self, lifetime: Duration) -> Self {
        self.policy(|policy| policy.cache = lifetime)
    }

    /// Calls a tool directly, under the same lists and approvals as an agent.
    pub async fn call(&self, name: &str, arguments: Value, cx: &Context) -> Result<ToolOutput> {
        let tools = self.tools(cx).await?;
        let missing = || ErrorKind::NotFound(format!("the tool `{name}` of `{}`", self.name()));
        let tool = tools.iter().find(|tool| tool.name() == name).ok_or_else(missing)?;
        tool.call(ToolCall::new("", name, arguments), cx).await
    }

    /// What the server says about its own use. Agents are not given it unless you do.
    pub async fn instructions(&self, cx: &Context) -> Result<Option<String>> {
        Ok(self.server.info(cx).await?.instructions.clone())
    }

    #[cfg(feature = "toolbox")]
    pub(crate) fn dialect(self, dialect: &'static dyn Dialect) -> Self {
        self.settings(|settings| settings.dialect = dialect)
    }
}

#[async_trait]
impl ToolSource for McpTools {
    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        self.listing.tools(&self.server, cx).await
    }

    fn name(&self) -> &str {
        &self.server.settings.name
    }
}

/// Connects now, so that a wrong address, key or command is found at the start.
impl IntoFuture for McpTools {
    type Output = Result<Self>;
    type IntoFuture = BoxFuture<'static, Result<Self>>;

    fn into_future(self) -> Self::IntoFuture {
        async { self.server.info(&Context::default()).await.map(|_| self) }.boxed()
    }
}
