//! The runtime's events, reduced to what a turn acts on.

use regex::{Captures, Regex};
use serde_json::Value;
use tokio::sync::oneshot;

use super::relay::Event;
use crate::{Error, Message, ToolCall, Usage};

/// The fields of a model's message that only its provider understands, and wants back.
const REASONING_FIELDS: [&str; 9] = [
    "reasoningOpaque",
    "reasoningText",
    "reasoningWireField",
    "reasoningBlocks",
    "encryptedContent",
    "serverTools",
    "phase",
    "providerId",
    "model",
];

const TIME_END: &str = "</current_datetime>\n\n";

pub(crate) enum Signal {
    /// The runtime took our message, and sends it to the model between these texts.
    Received {
        event: String,
        prefix: String,
        suffix: String,
    },
    /// A model call is about to be made with this many tokens.
    Sending {
        tokens: u64,
        limit: u64,
    },
    Text {
        id: String,
        delta: String,
    },
    Reasoning(String),
    /// The model call failed, and is made again.
    Retry {
        is_rate_limit: bool,
    },
    Used {
        model: String,
        usage: Usage,
        finish: String,
    },
    Message(Box<Message>),
    /// One of our tools is to be run, and its result delivered under `request`.
    Call {
        request: String,
        call_id: String,
    },
    /// A call has its result, be it ours or the runtime's own.
    Called(Box<Message>),
    /// A skill's text was added to the context.
    Skill(String),
    Permission {
        call_id: String,
        answer: oneshot::Sender<bool>,
    },
    Truncated,
    /// The data of a `session.error`.
    Failed(Value),
    Idle,
    /// Something that only shows that the turn is not silent.
    Alive,
    Lost(Error),
}

pub(super) fn parse(event: Event) -> Option<Signal> {
    if event.agent_id.as_ref().is_some_and(|subagent| !subagent.is_empty()) {
        return Some(Signal::Alive);
    }
    read(event).unwrap_or_else(|cause| Some(Signal::Lost(cause.into())))
}

/// Most events mean nothing to a turn, and their data is never parsed.
fn read(event: Event) -> serde_json::Result<Option<Signal>> {
    let count = |data: &Value, field: &str| data[field].as_f64().unwrap_or(0.0) as u64;
    let json = event.data.get();
    let data =
        || serde_json::from_str::<Value>(json).or_else(|_| serde_json::from_str(&mend(json)));
    Ok(Some(match &*event.r#type {
        "assistant.message_delta" => {
            let data = &mut data()?;
            Signal::Text { id: take(data, "messageId"), delta: take(data, "deltaContent") }
        }
        "assistant.reasoning_delta" => Signal::Reasoning(take(&mut data()?, "deltaContent")),
        "assistant.streaming_delta"
        | "tool.execution_progress"
        | "tool.execution_partial_result" => Signal::Alive,
        "user.message" => {
            let data = &mut data()?;
            let (content, sent) = (take(data, "content"), take(data, "transformedContent"));
            // A short message, such as a number, can also occur within the time that precedes it.
            let start = sent.find(TIME_END).map_or(0, |at| at + TIME_END.len());
            let (before, suffix) = sent[start..].split_once(&content).unwrap_or_default();
            Signal::Received {
                event: event.id.into(),
                prefix: format!("{}{before}", &sent[..start]),
                suffix: suffix.into(),
            }
        }
        "session.usage_info" => {
            let data = &data()?;
            Signal::Sending {
                tokens: count(data, "currentTokens"),
                limit: count(data, "tokenLimit"),
            }
        }
        "assistant.turn_retry" => {
            Signal::Retry { is_rate_limit: data()?["reason"] == "rate_limit" }
        }
        "assistant.usage" => {
            let data = &mut data()?;
            let usage = Usage {
                cached_tokens: count(data, "cacheReadTokens"),
                reasoning_tokens: count(data, "reasoningTokens"),
                ..Usage::of_call(count(data, "inputTokens"), count(data, "outputTokens"))
            };
            let is_filtered = data["contentFilterTriggered"] == true;
            let finish =
                if is_filtered { "content_filter".into() } else { take(data, "finishReason") };
            Signal::Used { model: take(data, "model"), usage, finish }
        }
        "assistant.message" => Signal::Message(Box::new(assistant_message(&mut data()?))),
        "external_tool.requested" => {
            let data = &mut data()?;
            Signal::Call { request: take(data, "requestId"), call_id: take(data, "toolCallId") }
        }
        "tool.execution_complete" => {
            let data = &mut data()?;
            let text = data["result"]["content"].as_str().or(data["error"]["message"].as_str());
            let text = text.unwrap_or("").to_owned();
            let failed = data["success"] != true;
            Signal::Called(Box::new(Message {
                failed,
                ..Message::tool(take(data, "toolCallId"), text)
            }))
        }
        "skill.invoked" => Signal::Skill(take(&mut data()?, "content")),
        "session.truncation" | "session.compaction_start" => Signal::Truncated,
        "session.error" => Signal::Failed(data()?),
        "session.idle" => Signal::Idle,
        _ => return Ok(None),
    }))
}

/// Replaces the halves of surrogate pairs that the runtime leaves where it cuts a text.
fn mend(json: &str) -> String {
    let escapes = Regex::new(r"(?i-u)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)");
    let whole = |escape: &Captures| escape.get(1).map_or(&escape[0], |_| "\u{fffd}").to_owned();
    escapes.map_or(json.into(), |escapes| escapes.replace_all(json, whole).into_owned())
}

fn assistant_message(data: &mut Value) -> Message {
    let mut message = Message::assistant(take(data, "content"));
    for request in data.get_mut("toolRequests").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let arguments = request.get_mut("arguments").map_or(serde_json::json!({}), Value::take);
        let call = ToolCall::new(take(request, "toolCallId"), take(request, "name"), arguments);
        if message.calls.iter().all(|earlier| earlier.id != call.id) {
            message.calls.push(call);
        }
    }
    // The last two only say which model may be given the others.
    if REASONING_FIELDS[..7].iter().any(|field| data.get(field).is_some()) {
        let field = |name: &&str| Some((name.to_string(), data.get_mut(name)?.take()));
        message.wire.reasoning = REASONING_FIELDS.iter().filter_map(field).collect();
    }
    message
}

fn take(data: &mut Value, field: &str) -> String {
    match data.get_mut(field).map(Value::take) {
        Some(Value::String(text)) => text,
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_loses_only_itself() {
        let event = r#"{"id": "1", "timestamp": "", "type": "assistant.reasoning_delta",
            "data": {"deltaContent": "a\ud83d \ud83d\ude00 \\ud83d \uDE00"}}"#;
        let signal = parse(serde_json::from_str(event).unwrap());
        let expected = "a\u{fffd} \u{1f600} \\ud83d \u{fffd}";
        assert!(matches!(signal, Some(Signal::Reasoning(text)) if text == expected));
    }
}
