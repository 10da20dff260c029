//! What patterns report as they go, beyond core's own events.

use copilot_kit_core::{Context, Event, EventKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Contribution, Route, SubTask};

/// A pattern's decision or progress. It travels as [`EventKind::Custom`], under the variant's name
/// in snake case, and its event names the pattern.
///
/// Each member also has core's `Started` and `Finished`, and a handoff has `Handoff`. A resumed run
/// may repeat the events of sub-tasks, contributions and edges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", content = "value", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum PatternEvent {
    /// A coordinator has chosen.
    Route(Route),
    /// An orchestrator has a plan. `fallback` says why, if it is not the planner's as it was given.
    Plan { round: usize, tasks: Vec<SubTask>, fallback: Option<String> },
    /// A sub-task begins. The events of its agent have this `path`, or one below it.
    TaskStarted { task: SubTask, path: String },
    /// A sub-task has its result or its error.
    TaskFinished(SubTask),
    /// An orchestrator has checked its progress.
    Review { round: usize, finished: bool, stalled: bool, reason: String },
    /// A member of a concurrent run has its answer or its error.
    Contribution(Contribution),
    /// A group chat has its next speaker. Only a manager gives a reason.
    Speaker { round: usize, agent: String, reason: Option<String> },
    /// A workflow's message takes an edge.
    Edge { from: String, to: String },
}

impl PatternEvent {
    /// Reads it from an event, if that is one of these.
    pub fn of(event: &Event) -> Option<Self> {
        let EventKind::Custom { name, value } = &event.kind else { return None };
        serde_json::from_value(json!({ "name": name, "value": value })).ok()
    }

    pub(crate) fn emit(self, cx: &Context) -> Result<()> {
        let mut tagged = serde_json::to_value(self)?;
        let name = serde_json::from_value(tagged["name"].take())?;
        cx.emit(EventKind::Custom { name, value: tagged["value"].take() });
        Ok(())
    }
}
