//! MCP's content, as what a model can take.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use copilot_kit_core::{Attachment, Input, Passage, ToolOutput};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, TextContent};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::PASSAGE_KEY;

/// The pictures that providers take.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const UNKNOWN: &str = "[Left out: content of an unknown kind.]";

pub(crate) fn to_output(result: CallToolResult) -> ToolOutput {
    let is_repeated = |value: &Value| {
        let mut texts = result.content.iter().filter_map(ContentBlock::as_text);
        texts.any(|block| says(&block.text, value))
    };
    let structured = result.structured_content.as_ref().filter(|value| !is_repeated(value));
    let structured = structured.map(Value::to_string);
    let (mut content, mut passages) = (Input::default(), Vec::new());
    for block in result.content {
        match block.as_text().and_then(passage) {
            Some(passage) => passages.push(passage),
            None => add_block(&mut content, block),
        }
    }
    structured.into_iter().for_each(|json| add_text(&mut content, json));
    let mut output = for_model(content).passages(passages);
    if output == ToolOutput::default() {
        output.text = "The tool gave no content.".into();
    }
    output.failed = result.is_error == Some(true);
    output
}

/// A result with a note in place of each block that cannot be read. The call has run, so the rest
/// is worth having.
pub(super) fn salvage(mut result: Value) -> serde_json::Result<CallToolResult> {
    for block in result["content"].as_array_mut().into_iter().flatten() {
        if ContentBlock::deserialize(&*block).is_err() {
            *block = json!({ "type": "text", "text": UNKNOWN });
        }
    }
    serde_json::from_value(result)
}

/// Whether `text` has all that `value` has. Servers wrap what is not an object under `result`.
fn says(text: &str, value: &Value) -> bool {
    let wrapped = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.get("result"));
    let parsed = serde_json::from_str::<Value>(text).ok();
    [Some(value), wrapped].into_iter().flatten().any(|it| it == text || Some(it) == parsed.as_ref())
}

fn passage(block: &TextContent) -> Option<Passage> {
    serde_json::from_value(block.meta.as_ref()?.get(PASSAGE_KEY)?.clone()).ok()
}

/// Keeps the pictures, and says which other files were left out.
pub(super) fn for_model(mut content: Input) -> ToolOutput {
    let files = std::mem::take(&mut content.attachments).into_iter();
    let (images, others): (Vec<_>, Vec<_>) =
        files.partition(|file| IMAGE_TYPES.contains(&&*file.media_type));
    for Attachment { name, media_type, .. } in others {
        add_text(&mut content, format!("[Left out: {name}, of type {media_type}.]"));
    }
    images.into_iter().fold(ToolOutput::text(content.text), ToolOutput::image)
}

pub(super) fn add_block(content: &mut Input, block: ContentBlock) {
    match block {
        ContentBlock::Text(block) => add_text(content, block.text),
        ContentBlock::Image(block) => add_file(content, "image", &block.mime_type, block.data),
        ContentBlock::Audio(block) => add_file(content, "audio", &block.mime_type, block.data),
        ContentBlock::Resource(block) => {
            if let ResourceContents::TextResourceContents { uri, .. }
            | ResourceContents::BlobResourceContents { uri, .. } = &block.resource
            {
                add_text(content, format!("Resource {uri}:"));
            }
            add_resource(content, block.resource);
        }
        ContentBlock::ResourceLink(link) => {
            let about = link.description.map(|text| format!(": {text}")).unwrap_or_default();
            add_text(
                content,
                format!("[{}]({}){about}", link.title.unwrap_or(link.name), link.uri),
            );
        }
        _ => add_text(content, UNKNOWN.into()),
    }
}

pub(super) fn add_resource(content: &mut Input, resource: ResourceContents) {
    match resource {
        ResourceContents::TextResourceContents { text, .. } => add_text(content, text),
        ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => add_file(
            content,
            &uri,
            mime_type.as_deref().unwrap_or("application/octet-stream"),
            blob,
        ),
        _ => add_text(content, UNKNOWN.into()),
    }
}

fn add_file(content: &mut Input, name: &str, media_type: &str, mut data: String) {
    // Some encoders break base64 into lines.
    data.retain(|c| !c.is_ascii_whitespace());
    let Ok(bytes) = BASE64_STANDARD.decode(&data) else {
        return add_text(content, format!("[Left out: {name}, which is not valid base64.]"));
    };
    let media_type = media_type.split(';').next().unwrap_or("").trim().to_ascii_lowercase();
    let is_text = media_type.starts_with("text/")
        || ["json", "xml", "yaml"].iter().any(|end| media_type.ends_with(end));
    match is_text.then(|| String::from_utf8(bytes).ok()).flatten() {
        Some(text) => add_text(content, text),
        None => content.attachments.push(Attachment::base64(name, media_type, data)),
    }
}

fn add_text(content: &mut Input, text: String) {
    if content.text.is_empty() {
        content.text = text;
    } else {
        content.text.extend(["\n", &text]);
    }
}
