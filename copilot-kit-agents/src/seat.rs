//! The contexts in which members run. None of these adds to the transcript: the pattern does that.

use std::fmt::Display;

use copilot_kit_core::{Context, Message, Output, Overrides, Result};

use crate::handoff::TOOL_PREFIX;

/// How many earlier messages one who only decides gets to see.
const RECENT: usize = 12;

/// For the member that gives the final answer: it has the history, and all of the run's overrides.
pub(crate) fn answering(cx: &Context, step: impl Display) -> Context {
    let overrides = cx.overrides().clone();
    cx.aside(step).with_history(cx.history().clone()).with_overrides(|own| *own = overrides)
}

/// For a member whose answer is not the last word.
pub(crate) fn helping(cx: &Context, step: impl Display) -> Context {
    answering(cx, step).with_overrides(not_final)
}

/// Takes away what only the final answer may use: the response schema, and leave to hand off.
pub(crate) fn not_final(overrides: &mut Overrides) {
    overrides.output = None;
    overrides.tools.retain(|tool| !tool.name().starts_with(TOOL_PREFIX));
}

/// For a router, a planner or a manager, whose JSON stays out of the stream.
pub(crate) async fn deciding(cx: &Context, brief: String, output: Output) -> Result<Context> {
    // The words alone: a call without its result would look as if it had not finished.
    let recent = cx.history().recent(RECENT).await?;
    let recent = Vec::from_iter(recent.into_iter().map(|said| Message::new(said.role, said.text)));
    Ok(cx.aside("decision").muted().with_history(recent).with_overrides(|overrides| {
        (overrides.instructions, overrides.output) = (vec![brief], Some(output));
    }))
}
