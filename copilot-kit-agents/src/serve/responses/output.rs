//! A run's events, as output items and the stream events that build them.

use std::collections::HashMap;

use copilot_kit_core::{Citation, EventKind, Need, Request, ToolCall};
use serde_json::{Value, json};

use super::id;
use super::input::APPROVAL;
use crate::serve::script::Line;

/// The function that a client is asked to run when the agent wants a person's input.
const REQUEST_INPUT: &str = "request_input";

/// The JSON of a stream event. Its type comes first, where [`event_name`] finds it.
pub(super) fn frame(kind: &str, sequence: u64, fields: &Value) -> String {
    let fields = fields.to_string();
    format!(r#"{{"type":"response.{kind}","sequence_number":{sequence},{}"#, &fields[1..])
}

pub(super) fn event_name(frame: &str) -> &str {
    frame.split('"').nth(3).unwrap_or_default()
}

#[derive(Default)]
pub(super) struct Writer {
    response: String,
    pub(super) items: Vec<Value>,
    pub(super) frames: Vec<String>,
    pub(super) sequence: u64,
    /// Whether a tool may have run.
    pub(super) has_acted: bool,
    open: Vec<Draft>,
    /// The agent's own calls. Each is shown with its result, or the client would run it.
    calls: HashMap<String, ToolCall>,
}

/// A message or a reasoning item that is being written.
struct Draft {
    message: String,
    is_reasoning: bool,
    index: usize,
    text: String,
    /// It stays open until more follows, since the answer gets its citations at the run's end.
    is_whole: bool,
}

impl Writer {
    /// `calls` are those that an earlier response left waiting for approval.
    pub(super) fn new(response: &str, calls: Vec<ToolCall>) -> Self {
        let calls = calls.into_iter().map(|call| (call.id.clone(), call)).collect();
        Self { response: response.into(), calls, ..Self::default() }
    }

    pub(super) fn emit(&mut self, kind: &str, fields: Value) {
        self.frames.push(frame(kind, self.sequence, &fields));
        self.sequence += 1;
    }

    pub(super) fn map(&mut self, line: Line) {
        self.has_acted |=
            matches!(line.kind, EventKind::ToolCall { .. } | EventKind::ToolResult { .. });
        if line.is_inside_tool() {
            return;
        }
        match line.kind {
            EventKind::Text { message, delta } => {
                self.close_where(|it| it.is_reasoning && it.message == message);
                self.append(message, false, delta);
            }
            EventKind::Reasoning { message, delta } => self.append(message, true, delta),
            EventKind::MessageEnd { message } => {
                self.close_where(|it| it.is_reasoning && it.message == message);
                self.open
                    .iter_mut()
                    .filter(|it| it.message == message)
                    .for_each(|it| it.is_whole = true);
            }
            EventKind::Discarded { message } => {
                for draft in self.take_where(|it| it.message == message) {
                    self.close(Draft { text: String::new(), is_whole: false, ..draft }, None);
                }
            }
            EventKind::ToolCall { call } => {
                self.close_where(|it| it.is_whole);
                self.calls.insert(call.id.clone(), call);
            }
            EventKind::ToolResult { call_id, text, .. } => {
                if let Some(call) = self.calls.remove(&call_id) {
                    self.add_call(&call);
                    let id = id::item("fco", &self.response);
                    self.add_whole(json!({
                        "type": "function_call_output",
                        "id": id,
                        "call_id": call_id,
                        "output": text,
                        "status": "completed",
                    }));
                }
            }
            _ => {}
        }
    }

    /// Closes the message that is the answer.
    pub(super) fn answer(&mut self, message: &str, citations: &[Citation]) {
        for draft in self.take_where(|it| it.message == message) {
            self.close(draft, Some(citations));
        }
    }

    pub(super) fn close_all(&mut self) {
        self.close_where(|_| true);
    }

    /// Adds the item that asks the client for what `request` needs.
    pub(super) fn ask(&mut self, request: &Request) {
        match &request.need {
            Need::ToolResult { call } => self.add_call(call),
            Need::Input { prompt, schema } => {
                let arguments = json!({ "prompt": prompt, "schema": schema });
                self.add_call(&ToolCall::new(&request.id, REQUEST_INPUT, arguments));
            }
            Need::Approval { call } => self.add_whole(json!({
                "type": "mcp_approval_request",
                "id": format!("{APPROVAL}{}", request.id),
                "server_label": request.scope.agent,
                "name": call.name,
                "arguments": call.arguments.to_string(),
            })),
            Need::Consent { service, url } => self.add_whole(json!({
                "type": "oauth_consent_request",
                "id": id::item("oacr", &self.response),
                "consent_link": url,
                "server_label": service,
            })),
            _ => {}
        }
    }

    fn append(&mut self, message: String, is_reasoning: bool, delta: String) {
        let known = self
            .open
            .iter()
            .position(|it| it.message == message && it.is_reasoning == is_reasoning);
        let at = known.unwrap_or_else(|| self.begin(message, is_reasoning));
        self.open[at].text += &delta;
        let index = self.open[at].index;
        if is_reasoning {
            self.emit_of(
                index,
                "reasoning_summary_text.delta",
                json!({ "summary_index": 0, "delta": delta }),
            );
        } else {
            self.emit_of(
                index,
                "output_text.delta",
                json!({ "content_index": 0, "delta": delta, "logprobs": [] }),
            );
        }
    }

    /// Returns the new draft's position.
    fn begin(&mut self, message: String, is_reasoning: bool) -> usize {
        self.close_where(|it| it.is_whole);
        let (index, id) =
            (self.items.len(), id::item(if is_reasoning { "rs" } else { "msg" }, &self.response));
        if is_reasoning {
            self.add(json!({ "type": "reasoning", "id": id, "summary": [] }));
            self.emit_of(
                index,
                "reasoning_summary_part.added",
                json!({ "summary_index": 0, "part": summary("") }),
            );
        } else {
            self.add(json!({
                "type": "message",
                "id": id,
                "role": "assistant",
                "status": "in_progress",
                "content": [],
            }));
            self.emit_of(
                index,
                "content_part.added",
                json!({ "content_index": 0, "part": part("", &[]) }),
            );
        }
        self.open.push(Draft {
            message,
            is_reasoning,
            index,
            text: String::new(),
            is_whole: false,
        });
        self.open.len() - 1
    }

    fn take_where(&mut self, test: impl Fn(&Draft) -> bool) -> Vec<Draft> {
        self.open.extract_if(.., |draft| test(draft)).collect()
    }

    fn close_where(&mut self, test: impl Fn(&Draft) -> bool) {
        self.take_where(test).into_iter().for_each(|draft| self.close(draft, None));
    }

    /// Only the answer has `citations`.
    fn close(&mut self, draft: Draft, citations: Option<&[Citation]>) {
        let Draft { index, text, is_whole, .. } = draft;
        if draft.is_reasoning {
            self.emit_of(
                index,
                "reasoning_summary_text.done",
                json!({ "summary_index": 0, "text": text }),
            );
            self.emit_of(
                index,
                "reasoning_summary_part.done",
                json!({ "summary_index": 0, "part": summary(&text) }),
            );
            self.items[index]["summary"] = json!([summary(&text)]);
            return self.done(index);
        }
        let annotations = annotate(&text, citations.unwrap_or_default());
        for (number, annotation) in annotations.iter().enumerate() {
            let fields =
                json!({ "content_index": 0, "annotation_index": number, "annotation": annotation });
            self.emit_of(index, "output_text.annotation.added", fields);
        }
        let part = part(&text, &annotations);
        self.emit_of(
            index,
            "output_text.done",
            json!({ "content_index": 0, "text": text, "logprobs": [] }),
        );
        self.emit_of(index, "content_part.done", json!({ "content_index": 0, "part": part }));
        let item = &mut self.items[index];
        item["content"] = Value::Array(if text.is_empty() { vec![] } else { vec![part] });
        item["status"] = if is_whole { "completed" } else { "incomplete" }.into();
        if is_whole {
            item["phase"] = if citations.is_some() { "final_answer" } else { "commentary" }.into();
        }
        self.done(index);
    }

    fn add_call(&mut self, call: &ToolCall) {
        let (index, arguments) = (self.items.len(), call.arguments.to_string());
        let id = id::item("fc", &self.response);
        self.add(json!({
            "type": "function_call",
            "id": id,
            "call_id": call.id,
            "name": call.name,
            "arguments": "",
            "status": "in_progress",
        }));
        self.emit_of(index, "function_call_arguments.delta", json!({ "delta": arguments }));
        self.emit_of(
            index,
            "function_call_arguments.done",
            json!({ "name": call.name, "arguments": arguments }),
        );
        self.items[index]["arguments"] = arguments.into();
        self.items[index]["status"] = "completed".into();
        self.done(index);
    }

    fn add_whole(&mut self, item: Value) {
        self.add(item);
        self.done(self.items.len() - 1);
    }

    fn add(&mut self, item: Value) {
        self.emit("output_item.added", json!({ "output_index": self.items.len(), "item": item }));
        self.items.push(item);
    }

    fn done(&mut self, index: usize) {
        self.emit("output_item.done", json!({ "output_index": index, "item": self.items[index] }));
    }

    fn emit_of(&mut self, index: usize, kind: &str, mut fields: Value) {
        fields["output_index"] = index.into();
        fields["item_id"] = self.items[index]["id"].clone();
        self.emit(kind, fields);
    }
}

fn part(text: &str, annotations: &[Value]) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": annotations, "logprobs": [] })
}

fn summary(text: &str) -> Value {
    json!({ "type": "summary_text", "text": text })
}

/// An annotation for each cited number in a mark such as `[1]` or `[2, 3]`, placed in characters.
fn annotate(text: &str, citations: &[Citation]) -> Vec<Value> {
    let (mut annotations, mut opened) = (Vec::new(), None);
    for (position, (byte, letter)) in
        text.char_indices().enumerate().filter(|_| !citations.is_empty())
    {
        match (letter, opened) {
            ('[' | '【', _) => opened = Some((position, byte + letter.len_utf8())),
            ('0'..='9' | ',' | ';' | ' ' | '^', _) => {}
            (']' | '】', Some((start, inside))) => {
                let numbers =
                    text[inside..byte].split([',', ';', ' ', '^']).flat_map(str::parse::<u32>);
                let cited =
                    numbers.filter_map(|number| citations.iter().find(|it| it.number == number));
                annotations.extend(cited.map(|Citation { passage, .. }| {
                    json!({
                        "type": "url_citation",
                        "url": passage.source,
                        "title": passage.to_string(),
                        "start_index": start,
                        "end_index": position + 1,
                    })
                }));
                opened = None;
            }
            _ => opened = None,
        }
    }
    annotations
}
