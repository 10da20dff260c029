//! A tool's outcome, as MCP's content.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use copilot_kit_core::{Attachment, Error, ErrorKind, Need, Passage, Result, ToolOutput};
use rmcp::model::{CallToolResult, ContentBlock, MetaObject, ResourceContents, TextContent};
use serde_json::json;

use crate::PASSAGE_KEY;

pub(super) fn to_result(outcome: Result<ToolOutput>) -> CallToolResult {
    let output = outcome.unwrap_or_else(|error| {
        ToolOutput::error(if is_for_model(&error) { error.to_string() } else { explain(&error) })
    });
    let ToolOutput { text, images, passages, failed, .. } = output;
    let has_text = !text.is_empty() || (images.is_empty() && passages.is_empty());
    let blocks = has_text.then(|| ContentBlock::text(text)).into_iter();
    let blocks =
        blocks.chain(passages.into_iter().map(passage)).chain(images.into_iter().map(file));
    (if failed { CallToolResult::error } else { CallToolResult::success })(blocks.collect())
}

/// A tool's own error, or what a gateway's server made of the call. The model needs both.
fn is_for_model(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Other(_) => true,
        #[cfg(feature = "client")]
        ErrorKind::Component { source, .. } if matches!(source.kind(), ErrorKind::Other(_)) => {
            source.downcast_ref::<crate::McpError>().is_some()
        }
        _ => false,
    }
}

/// What a client is told of an error. A request cannot pause, so it says what it lacked.
pub(super) fn explain(error: &Error) -> String {
    match error.kind() {
        ErrorKind::Paused { requests } => {
            Vec::from_iter(requests.iter().map(|request| unmet(&request.need))).join("\n")
        }
        _ => {
            let message = error.public_message();
            if message != error.to_string() {
                tracing::warn!(code = error.code(), %error, "an MCP request failed");
            }
            message
        }
    }
}

fn unmet(need: &Need) -> String {
    match need {
        Need::Approval { call } => {
            format!("`{}` was not run: it needs approval, which this server cannot get.", call.name)
        }
        Need::Consent { service, url } => {
            format!("The user must first give consent to {service}, at {url}")
        }
        _ => "The call stopped: it needs an answer from outside, which this server cannot get."
            .into(),
    }
}

/// Text under its place, for any client. Ours also reads the fields, and can cite it.
fn passage(mut passage: Passage) -> ContentBlock {
    passage.metadata.clear();
    let heading = passage.heading.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let block = TextContent::new(format!("From {passage}{heading}:\n{}", passage.text));
    let meta = MetaObject([(PASSAGE_KEY.into(), json!(passage))].into_iter().collect());
    ContentBlock::Text(block.with_meta(meta))
}

fn file(Attachment { name, media_type, data, .. }: Attachment) -> ContentBlock {
    let uri = if name.contains("://") {
        name
    } else {
        format!("attachment:///{}", name.replace(' ', "%20"))
    };
    let text = || String::from_utf8(BASE64_STANDARD.decode(&data).ok()?).ok();
    let resource = match media_type.split('/').next() {
        Some("image") => return ContentBlock::image(data, media_type),
        Some("audio") => return ContentBlock::audio(data, media_type),
        kind => match (kind == Some("text")).then(text).flatten() {
            Some(text) => ResourceContents::text(text, uri),
            None => ResourceContents::blob(data, uri),
        },
    };
    ContentBlock::resource(resource.with_mime_type(media_type))
}
