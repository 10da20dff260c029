//! The part of a conversation's state that the client shares.

use std::collections::BTreeSet;

use copilot_kit_core::{Conversation, Result, Run, ToolCall};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// What a server shares.
#[derive(Clone, Default)]
pub(in crate::serve) struct Sharing {
    pub(super) keys: BTreeSet<String>,
    pub(super) predictions: Vec<Prediction>,
}

/// An entry of the `PredictState` event that CopilotKit's frontends know.
#[derive(Clone, Serialize)]
pub(super) struct Prediction {
    pub(super) state_key: String,
    pub(super) tool: String,
    pub(super) tool_argument: String,
}

/// One run's shared state.
pub(super) struct Shared {
    sharing: Sharing,
    /// The shared keys as the conversation has them.
    pub(super) real: Map<String, Value>,
    /// The client's whole state, predictions included.
    shown: Map<String, Value>,
}

impl Shared {
    /// Takes the client's values, and for keys that it does not send those of a `paused` turn or the
    /// stored ones. What it has under a key that a call in `unapproved` predicted is only that
    /// prediction, and is not taken.
    pub(super) async fn open(
        sharing: &Sharing,
        sent: &Value,
        unapproved: &[ToolCall],
        paused: &Map<String, Value>,
        conversation: &Conversation,
    ) -> Result<Self> {
        let shown = sent.as_object().cloned().unwrap_or_default();
        let mut shared = Self { sharing: sharing.clone(), real: Map::new(), shown };
        let predicted = Vec::from_iter(unapproved.iter().flat_map(|call| shared.predicted(call)));
        for key in &sharing.keys {
            let given = sent.get(key).filter(|_| predicted.iter().all(|(it, _)| it != key));
            let value = match given.or(paused.get(key)) {
                Some(value) => value.clone(),
                None => conversation.state(key).await?.unwrap_or_default(),
            };
            shared.set(key, value);
        }
        Ok(shared)
    }

    pub(super) fn apply(&self, run: Run) -> Run {
        self.real.iter().fold(run, |run, (key, value)| run.state(key, value.clone()))
    }

    /// The events that a run begins with.
    pub(super) fn opening(&self) -> impl Iterator<Item = Value> {
        let Sharing { keys, predictions } = &self.sharing;
        let snapshot = json!({ "type": "STATE_SNAPSHOT", "snapshot": self.shown });
        let predict = json!({ "type": "CUSTOM", "name": "PredictState", "value": predictions });
        let events =
            [(!keys.is_empty()).then_some(snapshot), (!predictions.is_empty()).then_some(predict)];
        events.into_iter().flatten()
    }

    /// Notes a real change, and returns the event for it.
    pub(super) fn set(&mut self, key: &str, value: Value) -> Option<Value> {
        self.sharing.keys.get(key)?;
        self.real.insert(key.into(), value.clone());
        self.show(key, value)
    }

    pub(super) fn predict(&mut self, call: &ToolCall) -> Vec<Value> {
        self.predicted(call).into_iter().filter_map(|(key, value)| self.show(&key, value)).collect()
    }

    /// Replaces what `call` predicted with what is real.
    pub(super) fn settle(&mut self, call: &ToolCall) -> Vec<Value> {
        let keys = self.predicted(call).into_iter().map(|(key, _)| key);
        keys.filter_map(|key| self.show(&key, self.real.get(&key).cloned().into())).collect()
    }

    fn predicted(&self, call: &ToolCall) -> Vec<(String, Value)> {
        let own = self.sharing.predictions.iter().filter(|it| it.tool == call.name);
        own.filter_map(|it| {
            Some((it.state_key.clone(), call.arguments.get(&it.tool_argument)?.clone()))
        })
        .collect()
    }

    fn show(&mut self, key: &str, value: Value) -> Option<Value> {
        let alone = |value: Option<Value>| Value::from_iter(value.map(|value| (key, value)));
        let new = Some(value).filter(|value| !value.is_null());
        let old = match new.clone() {
            Some(new) => self.shown.insert(key.into(), new),
            None => self.shown.remove(key),
        };
        let patch = json_patch::diff(&alone(old), &alone(new));
        (!patch.is_empty()).then(|| json!({ "type": "STATE_DELTA", "delta": patch }))
    }
}
