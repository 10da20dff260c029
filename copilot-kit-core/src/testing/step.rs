//! What the scripted model does with one request.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::ModelRequest;

/// One reply of a [`ScriptedModel`](super::ScriptedModel). It reports a token for every four
/// bytes that it is sent or writes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Step {
    reasoning: Option<String>,
    deltas: Vec<String>,
    calls: Vec<(String, String)>,
    finish: Option<String>,
    delay: Duration,
    pace: Duration,
    ending: Ending,
    error: Option<(u16, Value)>,
    retry_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Ending {
    #[default]
    Whole,
    Stall,
    Cut,
}

impl Step {
    /// Says `text`, in one delta.
    pub fn text(text: impl Into<String>) -> Self {
        Self::deltas([text])
    }

    /// Says a value, as JSON.
    pub fn json(value: Value) -> Self {
        Self::text(value.to_string())
    }

    /// Says something, delta by delta.
    pub fn deltas(deltas: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { deltas: deltas.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Calls a tool. The arguments are JSON, or any text for a malformed call.
    pub fn call(tool: impl Into<String>, arguments: impl ToString) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Fails with an HTTP status, and OpenAI's error body.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self {
            error: Some((status, json!({ "error": { "code": code, "message": message } }))),
            ..Self::default()
        }
    }

    /// Also calls this tool, in the same reply.
    pub fn and_call(mut self, tool: impl Into<String>, arguments: impl ToString) -> Self {
        self.calls.push((tool.into(), arguments.to_string()));
        self
    }

    /// Reasons first.
    pub fn reasoning(self, text: impl Into<String>) -> Self {
        Self { reasoning: Some(text.into()), ..self }
    }

    /// Gives this finish reason, such as `length` or `content_filter`.
    pub fn finish(self, reason: impl Into<String>) -> Self {
        Self { finish: Some(reason.into()), ..self }
    }

    /// Sends `Retry-After` with an error. The runtime waits out a short one, and gives up on a long one.
    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// Waits before it answers.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits before each delta.
    pub fn pace(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    /// Falls silent after its deltas, and never ends.
    pub fn stall(self) -> Self {
        Self { ending: Ending::Stall, ..self }
    }

    /// Ends the stream after its deltas, with the reply unfinished.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// `open` is held until the reply has ended or the runtime has hung up.
    pub(super) async fn respond(
        self,
        request: &ModelRequest,
        number: usize,
        open: Arc<()>,
    ) -> Response {
        pause(self.delay).await;
        if let Some((status, body)) = self.error {
            let retry_after =
                self.retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
            return (StatusCode::from_u16(status).unwrap_or_default(), retry_after, Json(body))
                .into_response();
        }
        let calls = Vec::from_iter(self.calls.iter().enumerate().map(|(index, (name, arguments))| {
            let function = json!({ "name": name, "arguments": arguments });
            json!({ "index": index, "id": format!("call_{number}_{index}"), "type": "function", "function": function })
        }));
        let finish =
            self.finish.as_deref().unwrap_or(if calls.is_empty() { "stop" } else { "tool_calls" });
        let written = self
            .deltas
            .iter()
            .map(String::len)
            .chain(self.calls.iter().map(|(_, arguments)| arguments.len()));
        let (input, output) = (request.bytes.div_ceil(4), written.sum::<usize>().div_ceil(4));
        let usage = json!({ "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output });
        let envelope = |object: &str, choice: Value, usage: &Value| {
            let id = format!("reply_{number}");
            json!({ "id": id, "object": object, "created": 0, "model": request.model(), "choices": [choice], "usage": usage })
        };
        let calls = (!calls.is_empty()).then_some(calls);
        if request.body["stream"] != true {
            let message = json!({ "role": "assistant", "content": self.deltas.concat(), "tool_calls": calls });
            let choice = json!({ "index": 0, "message": message, "finish_reason": finish });
            return Json(envelope("chat.completion", choice, &usage)).into_response();
        }

        let frame = |delta: Value, finish: Option<&str>, usage: &Value| {
            let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish });
            format!("data: {}\n\n", envelope("chat.completion.chunk", choice, usage))
        };
        let reasoning = self
            .reasoning
            .iter()
            .map(|text| json!({ "role": "assistant", "reasoning_content": text }));
        let text = self.deltas.iter().map(|text| json!({ "role": "assistant", "content": text }));
        let calls = calls.iter().map(|calls| json!({ "role": "assistant", "tool_calls": calls }));
        let frames = Vec::from_iter(
            reasoning.chain(text).chain(calls).map(|delta| frame(delta, None, &Value::Null)),
        );
        let end = match self.ending {
            Ending::Whole => {
                stream::iter([frame(json!({}), Some(finish), &usage) + "data: [DONE]\n\n"]).boxed()
            }
            Ending::Stall => stream::pending().boxed(),
            Ending::Cut => stream::empty().boxed(),
        };
        let paced = stream::iter(frames).then(move |frame| async move {
            pause(self.pace).await;
            frame
        });
        let body = paced.chain(end).map(move |frame| {
            let _open = &open;
            Ok::<_, std::convert::Infallible>(frame)
        });
        ([("content-type", "text/event-stream")], Body::from_stream(body)).into_response()
    }
}

/// Even a sleep of zero waits for the timer's next tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
