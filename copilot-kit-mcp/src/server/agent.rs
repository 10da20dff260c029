//! An agent or a pattern, as a served tool.

use std::fmt::Write;
use std::sync::Arc;

use copilot_kit_core::{
    AgentPattern, Context, Error, ErrorKind, EventKind, Result, Tool, ToolOutput,
};
use futures::{TryFutureExt, TryStreamExt};
use serde_json::{Value, json};

use super::content;

pub(super) fn as_tool(pattern: Arc<dyn AgentPattern>) -> Tool {
    let name = pattern.name().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let description = match pattern.description() {
        "" => format!("Ask the agent {}", pattern.name()),
        description => description.into(),
    };
    let message = json!({ "type": "string", "description": "The whole question or task." });
    let schema = json!({ "properties": { "message": message }, "required": ["message"] });
    let failed = |error| async move { Ok(ToolOutput::error(content::explain(&error))) };
    let handler = move |arguments, cx| ask(pattern.clone(), arguments, cx).or_else(failed);
    // The agent's own limits hold, and not a tool's.
    Tool::new(name, description, schema, handler).timeout(std::time::Duration::MAX)
}

/// Runs it, and reports each of its steps as progress.
async fn ask(pattern: Arc<dyn AgentPattern>, arguments: Value, cx: Context) -> Result<ToolOutput> {
    let missing = || Error::invalid("the arguments are wrong: `message` must be text");
    let run = pattern.run(arguments["message"].as_str().ok_or_else(missing)?);
    let run = run.owner(cx.owner().clone()).values(cx.values().clone());
    let (mut events, mut steps) = (run.cancellation(cx.cancellation()).stream(), 0.0);
    while let Some(event) = events.try_next().await? {
        let note = match event.kind {
            EventKind::Started => format!("{} begins", event.agent),
            EventKind::ToolCall { call } => format!("{} calls {}", event.agent, call.name),
            EventKind::Paused { requests, .. } => return Err(ErrorKind::Paused { requests }.into()),
            EventKind::Done { reply } => {
                let mut text = reply.text;
                for (index, cited) in reply.citations.iter().enumerate() {
                    _ = write!(text, "{}\n{cited}", if index == 0 { "\n\nSources:" } else { "" });
                }
                return Ok(ToolOutput::text(text));
            }
            _ => continue,
        };
        steps += 1.0;
        cx.emit(EventKind::Progress { done: steps, total: None, note: Some(note) });
    }
    Err(ErrorKind::Cancelled.into())
}
