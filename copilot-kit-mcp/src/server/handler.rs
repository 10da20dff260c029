//! Answers MCP's requests, on any transport.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use copilot_kit_core::{
    CancellationToken, Context, ErrorKind, EventKind, Owner, Tool, ToolCall, ToolOutput,
};
use futures::future::try_join_all;
use http::request::Parts;
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProgressToken,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::sync::mpsc;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::{McpServer, content};

/// How many reports of progress may wait for a slow client. Further ones are left out.
const PROGRESS_QUEUE: usize = 64;

type Asked = RequestContext<RoleServer>;

/// Who makes an HTTP request, and its span. It is among the request's extensions.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) owner: Owner,
    pub(super) span: Span,
}

#[derive(Clone)]
pub(super) struct Handler(pub(super) Arc<McpServer>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(&self.0.name, &self.0.version));
        info.instructions = self.0.instructions.clone();
        info
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        mut asked: Asked,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some_and(|cursor| !cursor.is_empty())) {
            return Err(ErrorData::invalid_params("the cursor is unknown", None));
        }
        let cx = self.context(asked.extensions.remove(), asked.ct);
        let lists = self.lists(&cx).instrument(parent(&cx)).await?;
        let declare = |(name, tool): (String, &Tool)| {
            let Some(schema) = tool.schema().as_object().filter(|it| it["type"] == "object") else {
                let why = format!("the arguments of `{name}` must be an object, such as a struct");
                return Err(ErrorData::internal_error(why, None));
            };
            Ok(model::Tool::new(name, tool.description().to_owned(), schema.clone()))
        };
        self.named(&lists)
            .map(declare)
            .collect::<Result<_, _>>()
            .map(ListToolsResult::with_all_items)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut asked: Asked,
    ) -> Result<CallToolResponse, ErrorData> {
        let cx = self.context(asked.extensions.remove(), asked.ct);
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let call = ToolCall::new(asked.id.to_string(), request.name, arguments);
        let listener = asked.meta.get_progress_token().map(|token| (token, &asked.peer));
        self.call(call, cx, listener).await.map(Into::into)
    }
}

impl Handler {
    /// Runs a tool, with its progress sent to `listener`. After an error, no tool has run.
    pub(super) async fn call(
        &self,
        mut call: ToolCall,
        cx: Context,
        listener: Option<(ProgressToken, &Peer<RoleServer>)>,
    ) -> Result<CallToolResult, ErrorData> {
        let tool = self.find(&call.name, &cx).instrument(parent(&cx)).await?;
        tool.name().clone_into(&mut call.name);
        let cancellation = cx.cancellation().clone();
        let span = tracing::info_span!(
            parent: &parent(&cx),
            "execute_tool",
            otel.name = format!("execute_tool {}", call.name),
            otel.status_code = Empty,
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = call.name,
            "gen_ai.tool.type" = "function",
            gen_ai.tool.call.id = call.id,
            mcp.method.name = "tools/call",
            "error.type" = Empty,
        );
        let running = async {
            match listener {
                Some((token, client)) => reporting(&tool, call, cx, token, client).await,
                None => tool.call(call, &cx).await,
            }
        };
        let outcome = cancellation.run_until_cancelled(running.instrument(span.clone())).await;
        let outcome = outcome.unwrap_or_else(|| Ok(ToolOutput::error("The call was cancelled.")));
        let fault = match &outcome {
            Ok(output) => output.failed.then_some("tool_error"),
            Err(error) => Some(error.code()),
        };
        if let Some(fault) = fault {
            span.record("error.type", fault).record("otel.status_code", "ERROR");
        }
        Ok(content::to_result(outcome))
    }

    pub(super) fn context(
        &self,
        request: Option<Parts>,
        cancellation: CancellationToken,
    ) -> Context {
        let mut cx = Context::default();
        if let Some(request) = request {
            let caller = request.extensions.get::<Caller>();
            let owner = caller.map(|caller| caller.owner.clone()).unwrap_or_default();
            cx = Context::new(owner).with_values(request.extensions).with_value(request.headers);
        }
        if let Some(answer) = self.0.on_request.clone() {
            cx = cx.with_on_request(move |request| answer(request));
        }
        cx.with_cancellation(cancellation)
    }

    /// The tools of each source.
    async fn lists(&self, cx: &Context) -> Result<Vec<Vec<Tool>>, ErrorData> {
        let listing = self.0.sources.iter().map(|source| async move {
            source.tools(cx).await.map_err(|mut error| {
                if !error.is_paused() {
                    let name = format!("the tool source `{}`", source.name());
                    error = ErrorKind::Component { name, source: error }.into();
                }
                ErrorData::internal_error(content::explain(&error), None)
            })
        });
        try_join_all(listing).await
    }

    /// Each tool, under a name that no other has. A name that two sources have goes to neither, so
    /// that it cannot pass from one to the other between a client's listing and its call.
    fn named<'a>(&'a self, lists: &'a [Vec<Tool>]) -> impl Iterator<Item = (String, &'a Tool)> {
        let listed = self.0.sources.iter().map(|source| Some(source.name())).zip(lists);
        let all = [(None, &self.0.tools)].into_iter().chain(listed);
        let all = all.flat_map(|(source, tools)| tools.iter().map(move |tool| (source, tool)));
        let mut claims = HashMap::<String, usize>::new();
        all.clone().for_each(|(_, tool)| *claims.entry(tool.name().into()).or_default() += 1);
        let mut own = HashSet::new();
        all.map(move |(source, tool)| {
            if claims[tool.name()] == 1 || (source.is_none() && own.insert(tool.name())) {
                return (tool.name().into(), tool);
            }
            let source = source.unwrap_or(&self.0.name);
            let source = source.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let longer = format!("{source}_{}", tool.name());
            let numbered = (2..).map(|number| format!("{longer}_{number}"));
            let mut names = [longer.clone()].into_iter().chain(numbered);
            let name = names.find(|name| !claims.contains_key(name)).unwrap_or_default();
            claims.insert(name.clone(), 1);
            (name, tool)
        })
    }

    async fn find(&self, name: &str, cx: &Context) -> Result<Tool, ErrorData> {
        let has_name = |tool: &&Tool| tool.name() == name;
        if let Some(own) = self.0.tools.iter().find(has_name) {
            return Ok(own.clone());
        }
        let lists = self.lists(cx).await?;
        let found = match Vec::from_iter(lists.iter().flatten().filter(has_name))[..] {
            [only] => Some(only),
            _ => self.named(&lists).find(|(given, _)| given == name).map(|(_, tool)| tool),
        };
        let unknown = || ErrorData::invalid_params(format!("there is no tool `{name:.128}`"), None);
        found.cloned().ok_or_else(unknown)
    }
}

fn parent(cx: &Context) -> Span {
    cx.value::<Caller>().map_or_else(Span::current, |caller| caller.span.clone())
}

/// Calls a tool, and sends the client its progress, all before the result.
async fn reporting(
    tool: &Tool,
    call: ToolCall,
    cx: Context,
    token: ProgressToken,
    client: &Peer<RoleServer>,
) -> copilot_kit_core::Result<ToolOutput> {
    let (queue, mut reports) = mpsc::channel(PROGRESS_QUEUE);
    let end = queue.clone();
    let cx = cx.with_events(move |event| {
        if let EventKind::Progress { done, total, note } = &event.kind {
            let mut report = ProgressNotificationParam::new(token.clone(), *done);
            (report.total, report.message) = (*total, note.clone());
            _ = queue.try_send(Some(report));
        }
        false
    });
    let calling = async {
        let outcome = tool.call(call, &cx).await;
        _ = end.send(None).await;
        outcome
    };
    let sending = async {
        // MCP requires progress to rise.
        let mut reached = f64::NEG_INFINITY;
        while let Some(Some(report)) = reports.recv().await {
            if report.progress.is_finite() && report.progress > reached {
                reached = report.progress;
                _ = client.notify_progress(report).await;
            }
        }
    };
    tokio::join!(calling, sending).0
}
