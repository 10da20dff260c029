//! Several servers as one source of tools.

use std::path::Path;

use copilot_kit_core::{Context, Result, Tool, ToolSource, async_trait};
use futures::future::{BoxFuture, FutureExt, try_join_all};

use super::{McpTools, config};

/// Several servers, usually those of an `mcp.json`. They are asked for their tools side by side.
/// Await it to connect to all at once.
///
/// ```no_run
/// # fn example(agent: copilot_kit_core::Agent) -> copilot_kit_core::Result<()> {
/// use copilot_kit_mcp::McpServers;
///
/// let agent = agent.tools(McpServers::read(".vscode/mcp.json")?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct McpServers(Vec<McpTools>);

impl McpServers {
    /// Reads a file as VS Code, Claude or the Copilot CLI write it. It names programs to run, so
    /// read only one that you trust.
    ///
    /// A fault in one server's entry, such as a variable that is not set, is an error only once
    /// that server is used.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_with(path, |name| std::env::var(name).ok())
    }

    /// Like [`read`](Self::read), with `variables` in place of the environment.
    pub fn read_with(
        path: impl AsRef<Path>,
        variables: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        config::read(path.as_ref(), &variables).map(Self)
    }

    /// The server of this name.
    pub fn get(&self, name: &str) -> Option<&McpTools> {
        self.0.iter().find(|server| server.name() == name)
    }

    /// Changes each server, as in `servers.map(|server| server.approval(["*"]))`.
    pub fn map(self, change: impl FnMut(McpTools) -> McpTools) -> Self {
        self.into_iter().map(change).collect()
    }
}

#[async_trait]
impl ToolSource for McpServers {
    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        let listing = self.0.iter().enumerate();
        let listing =
            listing.map(|(index, server)| async move { server.tools(&cx.step(index)).await });
        Ok(try_join_all(listing).await?.concat())
    }

    fn name(&self) -> &str {
        "mcp"
    }
}

impl IntoFuture for McpServers {
    type Output = Result<Self>;
    type IntoFuture = BoxFuture<'static, Result<Self>>;

    fn into_future(self) -> Self::IntoFuture {
        try_join_all(self.0.into_iter().map(McpTools::into_future)).map(|all| all.map(Self)).boxed()
    }
}

impl FromIterator<McpTools> for McpServers {
    fn from_iter<I: IntoIterator<Item = McpTools>>(servers: I) -> Self {
        Self(Vec::from_iter(servers))
    }
}

impl IntoIterator for McpServers {
    type Item = McpTools;
    type IntoIter = std::vec::IntoIter<McpTools>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
