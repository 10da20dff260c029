//! What the tests share.

use std::sync::Arc;
use std::time::Duration;

use copilot_kit_agents::{PatternError, PatternEvent};
use copilot_kit_core::Events;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};

/// A model and a `Copilot` on it. Each agent's instructions are its name.
pub(crate) struct Stage {
    pub(crate) model: ScriptedModel,
    pub(crate) copilot: Copilot,
}

impl Stage {
    /// A model that answers by who is asking.
    pub(crate) async fn new(
        answer: impl Fn(&str, &ModelRequest) -> Step + Send + Sync + 'static,
    ) -> Self {
        Self::on(ScriptedModel::from_fn(move |request| answer(&who(request), request)).await).await
    }

    pub(crate) async fn script(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::on(ScriptedModel::new(steps).await).await
    }

    async fn on(model: Result<ScriptedModel>) -> Self {
        let model = model.unwrap();
        Self { copilot: model.copilot().await.unwrap(), model }
    }

    pub(crate) fn agent(&self, name: &str) -> Agent {
        self.copilot.agent(name).named(name).described(format!("Good at {name}"))
    }

    pub(crate) fn agents<const N: usize>(&self, names: [&str; N]) -> [Agent; N] {
        names.map(|name| self.agent(name))
    }

    /// Who made each request so far.
    pub(crate) fn callers(&self) -> Vec<String> {
        self.model.requests().iter().map(who).collect()
    }

    pub(crate) fn requests_of(&self, name: &str) -> Vec<ModelRequest> {
        self.model.requests().into_iter().filter(|request| who(request) == name).collect()
    }

    /// Waits until no session is taken, or kept for a conversation.
    pub(crate) async fn leaves_no_session(&self) {
        eventually(|| {
            let sessions = self.copilot.sessions();
            sessions.busy + sessions.hot + sessions.warm + self.model.open_replies() == 0
        })
        .await;
    }
}

pub(crate) fn who(request: &ModelRequest) -> String {
    request.system().lines().next().unwrap_or_default().into()
}

/// The answer of an agent that has nothing special to do.
pub(crate) fn says(name: &str) -> Step {
    Step::text(format!("{name} says so"))
}

/// A failure that the runtime does not try again.
pub(crate) fn broken() -> Step {
    Step::error(400, "broken", "out of order")
}

pub(crate) async fn eventually(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.expect("it never held");
}

/// All events of a run that succeeds, and its reply.
pub(crate) async fn watch(events: Events) -> (Vec<Event>, Reply) {
    let mut events: Vec<Event> = events.try_collect().await.unwrap();
    let Some(EventKind::Done { reply }) = events.pop().map(|last| last.kind) else {
        panic!("no end")
    };
    (events, *reply)
}

pub(crate) fn decisions(events: &[Event]) -> Vec<PatternEvent> {
    events.iter().filter_map(PatternEvent::of).collect()
}

pub(crate) fn fault<T: std::fmt::Debug>(result: Result<T>) -> PatternError {
    let error = result.unwrap_err();
    error.downcast_ref::<PatternError>().unwrap_or_else(|| panic!("no fault: {error}")).clone()
}

pub(crate) fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

/// What has happened, in order.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<parking_lot::Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn add(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) fn count(&self, entry: &str) -> usize {
        self.0.lock().iter().filter(|each| *each == entry).count()
    }

    /// A tool that notes its calls.
    pub(crate) fn tool(&self, name: &'static str) -> Tool {
        let log = self.clone();
        tool(name, "Does it", move |()| {
            log.add(name);
            async move { format!("{name} done") }
        })
    }
}

/// Calls `tool`, and then repeats its result.
pub(crate) fn uses(tool: &str, request: &ModelRequest) -> Step {
    match request
        .tool_results()
        .pop()
        .filter(|result| !result.starts_with("The conversation is now"))
    {
        Some(result) => Step::text(result),
        None => Step::call(tool, json!({})),
    }
}
