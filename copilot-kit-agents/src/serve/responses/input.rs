//! A request's input items, as messages, instructions and answers.

use std::collections::HashSet;

use copilot_kit_core::{Answer, Attachment, Message, Need};
use serde::Deserialize;
use serde_json::{Value, json};

use super::id;
use crate::serve::fault::Fault;
use crate::serve::place::{ONLY_INLINE, Place, Said, inline_file, push_call, resent_call};
use crate::serve::visit::{MAX_MESSAGES, check_count, read_as};

/// Before the id of a request for approval, in its item's id.
pub(super) const APPROVAL: &str = "mcpr_";

pub(super) struct Items {
    pub(super) said: Said,
    /// The system and developer messages.
    pub(super) instructions: Vec<String>,
    /// The items as `input_items` lists them.
    pub(super) listed: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message { role: Role, content: Vec<Part> },
    FunctionCall { call_id: String, name: String, arguments: String },
    FunctionCallOutput { call_id: String, output: Value },
    McpApprovalResponse { approval_request_id: String, approve: bool, reason: Option<String> },
    // Output that a client sends back, and that tells the model nothing.
    Reasoning {},
    McpApprovalRequest {},
    OauthConsentRequest {},
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Assistant,
    System,
    Developer,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    InputText { text: String },
    OutputText { text: String },
    Refusal { refusal: String },
    InputImage { image_url: Option<String> },
    InputFile { filename: Option<String>, file_data: Option<String> },
}

impl Items {
    pub(super) fn read(input: Value, response: &str) -> Result<Self, Fault> {
        let mut listed = match input {
            Value::Null => Vec::new(),
            Value::String(text) => vec![json!({ "role": "user", "content": text })],
            Value::Array(items) if items.iter().all(Value::is_object) => items,
            _ => return Err(Fault::at("input", "it must be a string or a list of items")),
        };
        check_count("input", listed.len(), MAX_MESSAGES)?;
        let (mut messages, mut instructions, mut answers) = (Vec::new(), Vec::new(), Vec::new());
        for (index, item) in listed.iter_mut().enumerate() {
            let at = format!("input[{index}]");
            complete(item, response);
            match read_as(&at, item)? {
                Item::Message { role, content } => {
                    let (text, attachments) =
                        flatten(content).map_err(|why| Fault::at(&at, why))?;
                    match role {
                        Role::User => {
                            let mut message = Message::user(text);
                            message.attachments = attachments;
                            messages.push(message);
                        }
                        _ if !attachments.is_empty() => {
                            return Err(Fault::at(at, "only a user's message can hold files"));
                        }
                        _ if text.is_empty() => {}
                        Role::Assistant => messages.push(Message::assistant(text)),
                        Role::System | Role::Developer => instructions.push(text),
                    }
                }
                Item::FunctionCall { call_id, name, arguments } => {
                    push_call(&mut messages, resent_call(call_id, name, &arguments))
                }
                Item::FunctionCallOutput { call_id, output } => messages
                    .push(Message::tool(call_id, output_text(&format!("{at}.output"), output)?)),
                Item::McpApprovalResponse { approval_request_id: id, approve, reason } => {
                    let answer = reason.filter(|_| !approve).map_or(approve.into(), Answer::Refuse);
                    answers.push((id.trim_start_matches(APPROVAL).to_owned(), answer));
                }
                Item::Reasoning {} | Item::McpApprovalRequest {} | Item::OauthConsentRequest {} => {
                }
            }
        }
        Ok(Self { said: Said::new(messages, answers), instructions, listed })
    }

    /// Refuses input that has nothing to go on from at `place`, and keeps its instructions there.
    pub(super) fn arrive_at(&self, place: &mut Place) -> Result<(), Fault> {
        let Said { earlier, input, .. } = &self.said;
        if input.is_none()
            && earlier.is_empty()
            && self.said.answers.is_empty()
            && place.is_between_turns()
        {
            return Err(Fault::at("input", "there is no message to answer"));
        }
        let made = place.tail.iter().chain(earlier).flat_map(|it| &it.calls).map(|call| &call.id);
        let awaited = place.pending.iter().map(|request| match &request.need {
            Need::ToolResult { call } => &call.id,
            _ => &request.id,
        });
        let calls = HashSet::<_>::from_iter(made.chain(awaited));
        if let Some(id) = earlier.iter().flat_map(|it| &it.call_id).find(|id| !calls.contains(id)) {
            return Err(Fault::at("input", format!("no function call has the `call_id` {id}")));
        }
        let mut known = HashSet::<_>::from_iter(place.instructions.clone());
        place
            .instructions
            .extend(self.instructions.iter().filter(|it| known.insert(it.to_string())).cloned());
        Ok(())
    }
}

/// Fills in what a client may leave out of an item.
fn complete(item: &mut Value, response: &str) {
    if item["type"].is_null() {
        item["type"] = "message".into();
    }
    if let Value::String(text) = &item["content"] {
        item["content"] = match item["role"].as_str() {
            Some("assistant") => {
                json!([{ "type": "output_text", "text": text, "annotations": [] }])
            }
            _ => json!([{ "type": "input_text", "text": text }]),
        };
    }
    if !item["id"].is_string() {
        let prefix = match item["type"].as_str() {
            Some("function_call") => "fc",
            Some("function_call_output") => "fco",
            _ => "msg",
        };
        item["id"] = id::item(prefix, response).into();
    }
    if item["status"].is_null() {
        item["status"] = "completed".into();
    }
}

fn output_text(at: &str, output: Value) -> Result<String, Fault> {
    if let Value::String(text) = output {
        return Ok(text);
    }
    match flatten(read_as(at, &output)?) {
        Ok((text, files)) if files.is_empty() => Ok(text),
        _ => Err(Fault::at(at, "a function's output can hold only text")),
    }
}

fn flatten(parts: Vec<Part>) -> Result<(String, Vec<Attachment>), &'static str> {
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::InputText { text }
            | Part::OutputText { text }
            | Part::Refusal { refusal: text } => texts.push(text),
            Part::InputImage { image_url } => {
                files.push(inline_file("image", &image_url.ok_or(ONLY_INLINE)?)?)
            }
            Part::InputFile { filename, file_data } => {
                let (name, data) =
                    (filename.unwrap_or("file".into()), file_data.ok_or(ONLY_INLINE)?);
                let is_pdf = name.to_lowercase().ends_with(".pdf");
                files.push(match data.starts_with("data:") {
                    true => inline_file(&name, &data)?,
                    false if is_pdf => Attachment::base64(name, "application/pdf", data),
                    false => Attachment::base64(name, "text/plain", data),
                });
            }
        }
    }
    Ok((texts.join("\n"), files))
}
