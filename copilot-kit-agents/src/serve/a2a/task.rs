//! A task as it is kept, and a run's events as its updates.
//!
//! A task has one artifact, the answer. A later message replaces an earlier one in it.

use copilot_kit_core::store::Change;
use copilot_kit_core::{ErrorKind, EventKind, Need, Request, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::wire::{Artifact, Asked, Part, REQUESTS, State, Task, Update};
use crate::serve::fault::Fault;
use crate::serve::job::Mapping;
use crate::serve::place::Place;
use crate::serve::record::{Thread, put};
use crate::serve::script::{Ending, Line, Outcome, sources};
use crate::serve::visit::Visit;
use crate::serve::work::{LOST, Work};

const ANSWER: &str = "answer";

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) task: Task,
    /// What it waits for, if it is paused.
    pub(super) pending: Vec<Request>,
}

impl Work for Stored {
    const KIND: &str = "task";

    fn is_running(&self) -> bool {
        self.task.status.state.is_active()
    }

    fn is_open(&self) -> bool {
        self.is_running() || self.task.status.state.is_paused()
    }

    fn cancel(&mut self) {
        self.task.set(State::Canceled, Vec::new());
    }

    fn lose(&mut self) {
        self.task.set(State::Failed, vec![Part::text(LOST)]);
    }

    fn last_frames(&self, _: u64) -> Vec<String> {
        let whole =
            self.task.artifacts.iter().map(|it| self.task.artifact_update(it.clone(), false, true));
        whole.chain([self.task.status_update()]).map(|update| update.to_frame()).collect()
    }
}

/// A context as it is kept.
#[derive(Serialize, Deserialize)]
pub(super) struct Context {
    #[serde(flatten)]
    pub(super) place: Place,
    /// The task that waits there.
    pub(super) paused: Option<String>,
}

impl Context {
    pub(super) const KIND: &str = "task-context";
}

pub(super) struct Working {
    visit: Visit,
    pub(super) stored: Stored,
    context: Option<Thread<Context>>,
    /// The message that the artifact shows, and its text so far.
    shown: Option<(String, String)>,
    /// Whether that message has ended, so that another may take its place.
    is_shown_over: bool,
    /// The last chunk, which is sent once the task is stored.
    last_chunk: Option<Update>,
    frames: Vec<String>,
}

impl Working {
    pub(super) fn new(visit: Visit, stored: Stored, context: Thread<Context>) -> Self {
        let (context, (shown, last_chunk, frames)) = (Some(context), Default::default());
        Self { visit, stored, context, shown, is_shown_over: true, last_chunk, frames }
    }

    fn chunk(&mut self, text: String, append: bool) {
        let update = self.stored.task.artifact_update(answer(text, Value::Null), append, false);
        self.frames.push(update.to_frame());
    }

    fn is_shown(&self, message: &str) -> bool {
        self.shown.as_ref().is_some_and(|(id, _)| id == message)
    }

    /// Makes `text` the artifact. A client that has all of it already gets an empty last chunk.
    fn conclude(&mut self, text: &str, metadata: Value) {
        let append = self.shown.as_ref().is_some_and(|(_, shown)| shown == text);
        let rest = answer(if append { "" } else { text }.into(), metadata.clone());
        self.last_chunk = Some(self.stored.task.artifact_update(rest, append, true));
        self.stored.task.artifacts = vec![answer(text.into(), metadata)];
    }
}

impl Mapping for Working {
    fn map(&mut self, line: Line) {
        let is_to_user = !line.is_inside_tool();
        match line.kind {
            EventKind::Text { message, delta } if self.is_shown(&message) => {
                self.shown.iter_mut().for_each(|(_, text)| text.push_str(&delta));
                self.chunk(delta, true);
            }
            EventKind::Text { message, delta } if is_to_user && self.is_shown_over => {
                (self.shown, self.is_shown_over) = (Some((message, delta.clone())), false);
                self.chunk(delta, false);
            }
            EventKind::MessageEnd { message } => self.is_shown_over |= self.is_shown(&message),
            EventKind::Discarded { message } if self.is_shown(&message) => {
                (self.shown, self.is_shown_over) = (None, true);
                self.chunk(String::new(), false);
            }
            EventKind::Progress { note: Some(note), .. } => {
                self.stored.task.set(State::Working, vec![Part::text(note)]);
                self.frames.push(self.stored.task.status_update().to_frame());
            }
            _ => {}
        }
    }

    async fn close(&mut self, outcome: Outcome) -> Result<Change> {
        let (state, parts) = match &outcome.ending {
            Ending::Done { reply, .. } => {
                let cited = Some(&reply.citations).filter(|it| !it.is_empty());
                let metadata = cited.map(|it| json!({ "citations": sources(it) }));
                self.conclude(&reply.text, metadata.into());
                (State::Completed, Vec::new())
            }
            Ending::Paused(requests) => {
                if let Some((_, text)) = self.shown.clone() {
                    self.conclude(&text, Value::Null);
                }
                self.stored.pending = requests.clone();
                ask(requests)
            }
            Ending::Cancelled => (State::Canceled, Vec::new()),
            Ending::CutOff => (
                State::Failed,
                vec![Part::text("the reply was cut off at the model's output limit")],
            ),
            Ending::Failed(fault) => (State::Failed, vec![Part::text(&fault.message)]),
        };
        self.stored.task.set(state, parts);
        if let Some(mut context) = self.context.take() {
            let paused = state.is_paused().then(|| self.stored.task.id.clone());
            context.value = Context { place: context.value.place.after(&outcome), paused };
            context.release(Change::new()).await?;
        }
        // The log served only those who subscribed while it ran.
        let key = self.visit.key(Stored::KIND, &self.stored.task.id);
        put(Change::new().delete(key.clone()), key, &self.stored)
    }

    fn finish(&mut self, stored: Result<()>) {
        match stored {
            Ok(()) => self.frames.extend(self.last_chunk.iter().map(Update::to_frame)),
            Err(error) => {
                self.stored.task.artifacts.clear();
                match error.kind() {
                    ErrorKind::LeaseLost => self.stored.cancel(),
                    _ => {
                        let why = Part::text(Fault::from(error).message);
                        self.stored.task.set(State::Failed, vec![why]);
                    }
                }
            }
        }
        self.frames.push(self.stored.task.status_update().to_frame());
    }

    fn frames(&mut self) -> Vec<String> {
        std::mem::take(&mut self.frames)
    }
}

fn answer(text: String, metadata: Value) -> Artifact {
    Artifact { artifact_id: ANSWER.into(), parts: vec![Part::text(text)], metadata }
}

/// The first request in words, and all of them as data.
fn ask(requests: &[Request]) -> (State, Vec<Part>) {
    let (state, words) = match requests.first().map(|request| &request.need) {
        Some(Need::Consent { service, url }) => {
            (State::AuthRequired, format!("Give {service} your consent at {url}, then reply."))
        }
        Some(Need::Approval { call }) => (
            State::InputRequired,
            format!("Run {} with {}? Reply yes or no.", call.name, call.arguments),
        ),
        Some(Need::ToolResult { call }) => (
            State::InputRequired,
            format!("Reply with the result of {} for {}.", call.name, call.arguments),
        ),
        Some(Need::Input { prompt, .. }) => (State::InputRequired, prompt.clone()),
        _ => (State::InputRequired, "The task waits for an answer.".into()),
    };
    let asked = requests.iter().map(|it| Asked { id: it.id.clone(), need: it.need.clone() });
    (state, vec![Part::text(words), Part::data(json!({ REQUESTS: Vec::from_iter(asked) }))])
}
