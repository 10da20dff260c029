//! A Microsoft Foundry toolbox: one MCP endpoint in front of many tools.

mod credential;
mod dialect;

use std::sync::Arc;

use azure_core::credentials::TokenCredential;
use copilot_kit_core::{Context, Error, Result, Tool, ToolSource, async_trait};
use http::HeaderMap;
use url::Url;

use self::credential::{Identity, Tokens};
use crate::McpTools;
use crate::client::is_loopback;

const DEFAULT_NAME: &str = "agent-tools";
const FEATURE: &str = "Toolboxes=V1Preview";

/// A variable that is set and not blank.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The platform's id for one inbound request, which selects whose rights a toolbox applies. Give
/// it to that request's run as a [value](copilot_kit_core::Run::value).
#[derive(Clone, PartialEq, Eq)]
pub struct CallId(pub String);

impl CallId {
    /// The header in which it arrives, and in which it is sent on.
    pub const HEADER: &str = "x-agent-foundry-call-id";

    /// The id in an inbound request's headers.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        Some(Self(headers.get(Self::HEADER)?.to_str().ok()?.into()))
    }
}

impl std::fmt::Debug for CallId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CallId")
    }
}

/// The tools of a Foundry toolbox.
///
/// They are listed in each turn, with its [`CallId`]. A tool that the toolbox marks waits for
/// approval, missing consent pauses the run, and search results can be cited.
///
/// ```no_run
/// # fn example(mut agent: copilot_kit_core::Agent) -> copilot_kit_core::Result<()> {
/// if let Some(toolbox) = copilot_kit_mcp::Toolbox::from_env()? {
///     agent = agent.tools(toolbox);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Toolbox {
    mcp: McpTools,
    url: String,
    credential: &'static str,
}

impl Toolbox {
    /// The toolbox that the environment names, if any. Nothing is contacted yet.
    ///
    /// The first of these gives the URL. `TOOLBOX_NAME` is `agent-tools` by default.
    ///
    /// | Variable | URL |
    /// |---|---|
    /// | `TOOLBOX_ENDPOINT` | as it is |
    /// | `FOUNDRY_AGENT_TOOLBOX_ENDPOINT` | with `/{TOOLBOX_NAME}/mcp`, unless it ends in `/mcp` |
    /// | `FOUNDRY_PROJECT_ENDPOINT` | with `/toolboxes/{TOOLBOX_NAME}/mcp` |
    ///
    /// The credential is `TOOLBOX_TOKEN` if that is set, the container's identity if
    /// `FOUNDRY_HOSTING_ENVIRONMENT` is, and otherwise the Azure CLI's login.
    pub fn from_env() -> Result<Option<Self>> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Like [`from_env`](Self::from_env), with `variables` in place of the environment.
    pub fn from_variables(variables: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let get = &not_blank(variables);
        let name = get("TOOLBOX_NAME").unwrap_or(DEFAULT_NAME.into());
        let forms: [(_, &[&str]); 3] = [
            ("TOOLBOX_ENDPOINT", &[]),
            ("FOUNDRY_AGENT_TOOLBOX_ENDPOINT", &[&name, "mcp"]),
            ("FOUNDRY_PROJECT_ENDPOINT", &["toolboxes", &name, "mcp"]),
        ];
        let Some((variable, base, rest)) =
            forms.into_iter().find_map(|(variable, rest)| Some((variable, get(variable)?, rest)))
        else {
            return Ok(None);
        };
        let mut url = secure_url(&base, variable)?;
        let is_whole = variable != "FOUNDRY_PROJECT_ENDPOINT"
            && url.path().trim_end_matches('/').ends_with("/mcp");
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(if is_whole { &[] } else { rest });
        }
        Ok(Some(Self::at(url, get)))
    }

    /// The toolbox at this URL. The credential is chosen as in [`from_env`](Self::from_env).
    pub fn new(url: impl AsRef<str>) -> Result<Self> {
        let url = secure_url(url.as_ref(), "the toolbox's URL")?;
        Ok(Self::at(url, &not_blank(|name| std::env::var(name).ok())))
    }

    fn at(mut url: Url, get: Variables) -> Self {
        if url.query_pairs().all(|(key, _)| key != "api-version") {
            url.query_pairs_mut().append_pair("api-version", "v1");
        }
        let flags = ["FOUNDRY_AGENT_TOOLBOX_FEATURES", "FOUNDRY_AGENT_TOOLSET_FEATURES"].map(get);
        let mut features = vec![FEATURE];
        for flag in flags.iter().flatten().flat_map(|flags| flags.split(',')).map(str::trim) {
            if !flag.is_empty() && !features.contains(&flag) {
                features.push(flag);
            }
        }
        let mcp = McpTools::http(&url)
            .named("toolbox")
            .dialect(&dialect::Foundry)
            .header("foundry-features", features.join(","))
            .turn_headers(|cx| cx.value::<CallId>().map(|id| (CallId::HEADER, id.0.clone())));
        Self { mcp, url: url.into(), credential: "" }.identity(Identity::choose(get))
    }

    /// Uses this credential, in place of the one that the environment chose.
    pub fn credential(self, credential: Arc<dyn TokenCredential>) -> Self {
        self.identity(Identity::Given(credential))
    }

    fn identity(self, identity: Identity) -> Self {
        let (credential, tokens) = (identity.name(), Arc::new(Tokens::new(identity)));
        Self { credential, ..self }.configure(|mcp| mcp.token(move || tokens.clone().get()))
    }

    /// Changes the client, as in `toolbox.configure(|mcp| mcp.deny(["code_*"]))`.
    pub fn configure(self, change: impl FnOnce(McpTools) -> McpTools) -> Self {
        Self { mcp: change(self.mcp), ..self }
    }

    /// The client, for resources such as `skill://index.json`.
    pub fn mcp(&self) -> &McpTools {
        &self.mcp
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where its tokens come from, in words for a log.
    pub fn credential_name(&self) -> &str {
        self.credential
    }
}

#[async_trait]
impl ToolSource for Toolbox {
    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        self.mcp.tools(cx).await
    }

    fn name(&self) -> &str {
        self.mcp.name()
    }
}

fn not_blank(variables: impl Fn(&str) -> Option<String>) -> impl Fn(&str) -> Option<String> {
    move |name| variables(name).map(|value| value.trim().to_owned()).filter(|it| !it.is_empty())
}

/// A URL to which a token, or a user, may be sent.
fn secure_url(text: &str, what: &str) -> Result<Url> {
    let is_secure =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    let why = "a token goes only over HTTPS, or to this machine";
    let url = Url::parse(text.trim()).ok().filter(is_secure);
    url.ok_or_else(|| Error::invalid(format!("{what} must be an https:// URL: {why}")))
}
