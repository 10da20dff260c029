//! Resources and prompts.

use std::sync::Arc;

use copilot_kit_core::{Context, Error, Input, Message, Result, Role, Tool, ToolOutput};
use rmcp::model::{
    self, GetPromptRequest, GetPromptRequestParams, ListPromptsRequest,
    ListResourceTemplatesRequest, ListResourcesRequest, Prompt, ReadResourceRequest,
    ReadResourceRequestParams, Resource, ResourceTemplate, ServerResult,
};
use serde_json::{Value, json};

use super::server::Server;
use super::{McpTools, content};

pub(super) const TOOL_NAMES: [&str; 2] = ["list_resources", "read_resource"];

/// Every item of a list, and none if the server does not declare the capability.
macro_rules! list {
    ($server:expr, $cx:expr, $capability:ident, $request:ident, $result:ident . $items:ident) => {{
        if $server.info($cx).await?.capabilities.$capability.is_none() {
            return Ok(Vec::new());
        }
        let listing = $server.list(
            |page| $request::with_param(page).into(),
            |result| match result {
                ServerResult::$result(page) => Some((&mut page.$items, page.next_cursor.take())),
                _ => None,
            },
            $cx,
        );
        listing.await
    }};
}

impl McpTools {
    /// The server's resources.
    pub async fn resources(&self, cx: &Context) -> Result<Vec<Resource>> {
        resources(&self.server, cx).await
    }

    /// The patterns of the URIs that can be read besides.
    pub async fn resource_templates(&self, cx: &Context) -> Result<Vec<ResourceTemplate>> {
        let server = &self.server;
        list!(
            server,
            cx,
            resources,
            ListResourceTemplatesRequest,
            ListResourceTemplatesResult.resource_templates
        )
    }

    /// Reads a resource: its text, and as attachments what is not text.
    pub async fn read_resource(&self, uri: &str, cx: &Context) -> Result<Input> {
        read(&self.server, uri, cx).await
    }

    /// The server's prompts.
    pub async fn prompts(&self, cx: &Context) -> Result<Vec<Prompt>> {
        list!(self.server, cx, prompts, ListPromptsRequest, ListPromptsResult.prompts)
    }

    /// A prompt with its arguments filled in, as a history for a run or a conversation.
    pub async fn prompt(
        &self,
        name: &str,
        arguments: &[(&str, &str)],
        cx: &Context,
    ) -> Result<Vec<Message>> {
        let arguments = arguments.iter().map(|&(name, value)| (name.into(), value.into()));
        let params = GetPromptRequestParams::new(name).with_arguments(arguments.collect());
        match self.server.request(GetPromptRequest::new(params).into(), cx).await? {
            ServerResult::GetPromptResult(prompt) => {
                Ok(prompt.messages.into_iter().map(to_message).collect())
            }
            other => Err(self.server.unexpected(&other)),
        }
    }
}

fn to_message(said: model::PromptMessage) -> Message {
    let mut content = Input::default();
    content::add_block(&mut content, said.content);
    let role = if said.role == model::Role::User { Role::User } else { Role::Assistant };
    let mut message = Message::new(role, content.text);
    message.attachments = content.attachments;
    message
}

async fn resources(server: &Server, cx: &Context) -> Result<Vec<Resource>> {
    list!(server, cx, resources, ListResourcesRequest, ListResourcesResult.resources)
}

async fn read(server: &Server, uri: &str, cx: &Context) -> Result<Input> {
    let request = ReadResourceRequest::new(ReadResourceRequestParams::new(uri));
    match server.request(request.into(), cx).await? {
        ServerResult::ReadResourceResult(read) => {
            let mut all = Input::default();
            read.contents.into_iter().for_each(|part| content::add_resource(&mut all, part));
            Ok(all)
        }
        other => Err(server.unexpected(&other)),
    }
}

/// The tools with which the model itself lists and reads resources.
pub(super) fn tools(server: &Arc<Server>) -> [Tool; 2] {
    let (name, lister, reader) = (&server.settings.name, server.clone(), server.clone());
    let list = move |_, cx| {
        let server = lister.clone();
        async move {
            let line = |it: Resource| {
                format!("{} ({}) {}\n", it.uri, it.name, it.description.unwrap_or_default())
            };
            let lines = String::from_iter(resources(&server, &cx).await?.into_iter().map(line));
            Ok(ToolOutput::text(if lines.is_empty() { "There are none." } else { &lines }))
        }
    };
    let read = move |arguments: Value, cx| {
        let server = reader.clone();
        async move {
            let uri =
                arguments["uri"].as_str().ok_or_else(|| Error::invalid("`uri` is missing"))?;
            read(&server, uri, &cx).await.map(content::for_model)
        }
    };
    let schema = json!({ "properties": { "uri": { "type": "string" } }, "required": ["uri"] });
    [
        Tool::new(TOOL_NAMES[0], format!("List the resources of {name}"), json!({}), list),
        Tool::new(TOOL_NAMES[1], format!("Read a resource of {name} by its URI"), schema, read),
    ]
}
