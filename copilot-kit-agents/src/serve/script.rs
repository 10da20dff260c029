//! What every protocol needs to know of a run: which message is its answer, and how it ended.

use copilot_kit_core::{
    Citation, Error, ErrorKind, Event, EventKind, Message, Reply, Request, Result, Usage,
};
use serde_json::{Value, json};

use super::fault::Fault;
use super::place::push_call;
use super::random_id;

pub(super) struct Outcome {
    pub(super) ending: Ending,
    pub(super) usage: Usage,
    /// The model that was called last.
    pub(super) model: Option<String>,
    /// The user's message, and what was said and called after it.
    pub(super) messages: Vec<Message>,
}

pub(super) enum Ending {
    /// `message` is the one whose text is the reply's, unless that is empty.
    Done {
        reply: Box<Reply>,
        message: Option<String>,
    },
    Paused(Vec<Request>),
    /// The model hit its output limit.
    CutOff,
    /// The client hung up, or asked for it.
    Cancelled,
    Failed(Fault),
}

/// One event for a protocol to map. Unlike an [`Event`], this crate can make one.
pub(super) struct Line {
    pub(super) agent: String,
    pub(super) path: String,
    pub(super) within_call: Option<String>,
    pub(super) kind: EventKind,
}

impl Line {
    /// One that the outermost agent says.
    fn outermost(agent: &str, kind: EventKind) -> Self {
        Self { agent: agent.into(), path: String::new(), within_call: None, kind }
    }

    /// Whether it comes from an agent that works for a tool call, and does not speak to the user.
    pub(super) fn is_inside_tool(&self) -> bool {
        self.within_call.is_some()
    }
}

/// Follows a run's events, and sees to it that the last message is the reply.
pub(super) struct Script {
    /// Keeps all text back, and says only the answer, whole.
    is_quiet: bool,
    /// The messages to the user that were not discarded.
    spoken: Vec<Spoken>,
    messages: Vec<Message>,
    model: Option<String>,
}

struct Spoken {
    id: String,
    text: String,
    is_outermost: bool,
}

impl Script {
    pub(super) fn new(asked: Option<Message>, is_quiet: bool) -> Self {
        Self { is_quiet, spoken: Vec::new(), messages: asked.into_iter().collect(), model: None }
    }

    /// Takes the next item of the run, and shows `map` what the client is to see of it. Returns the
    /// outcome after the last. `is_called_off` says that the client has asked for a cancellation.
    pub(super) fn take(
        &mut self,
        item: Result<Event>,
        is_called_off: bool,
        map: &mut impl FnMut(Line),
    ) -> Option<Outcome> {
        let (ending, usage) = match item {
            Ok(Event { kind: EventKind::Done { reply }, agent, .. }) => {
                let (message, usage) = (self.answer(&agent, &reply.text, map), reply.usage);
                (Ending::Done { reply, message }, usage)
            }
            Ok(Event { kind: EventKind::Paused { requests, usage }, agent, .. }) => {
                if let Some(last) = self.spoken.last().filter(|_| self.is_quiet) {
                    say(&agent, &last.text, true, map);
                }
                (Ending::Paused(requests), usage)
            }
            Ok(Event { agent, path, within_call, kind, .. }) => {
                let line = Line { agent, path, within_call, kind };
                self.note(&line);
                if !(self.is_quiet && matches!(line.kind, EventKind::Text { .. })) {
                    map(line);
                }
                return None;
            }
            Err(error) => (self.failure(&error, is_called_off, map), error.usage()),
        };
        let (model, messages) = (self.model.take(), std::mem::take(&mut self.messages));
        Some(Outcome { ending, usage, model, messages })
    }

    fn note(&mut self, line: &Line) {
        if line.is_inside_tool() {
            return;
        }
        let find = |id: &String| self.spoken.iter().rposition(|it| it.id == *id);
        match &line.kind {
            EventKind::Text { message, delta } => match find(message) {
                Some(at) => self.spoken[at].text += delta,
                None => self.spoken.push(Spoken {
                    id: message.clone(),
                    text: delta.clone(),
                    is_outermost: line.path.is_empty(),
                }),
            },
            EventKind::MessageEnd { message } => {
                let text = find(message).map(|at| &self.spoken[at].text);
                self.messages.extend(text.map(|text| Message::assistant(text).by(&line.agent)));
            }
            EventKind::Discarded { message } => self.spoken.retain(|it| it.id != *message),
            EventKind::ToolCall { call } => push_call(&mut self.messages, call.clone()),
            EventKind::ToolResult { call_id, text, .. } => {
                self.messages.push(Message::tool(call_id, text))
            }
            EventKind::Usage { model, .. } => self.model = Some(model.clone()),
            _ => {}
        }
    }

    /// The message that holds the answer. A pattern or a middleware can reply with text that no
    /// model has streamed.
    fn answer(&self, agent: &str, text: &str, map: &mut impl FnMut(Line)) -> Option<String> {
        if text.is_empty() {
            return None;
        }
        match self.spoken.last().filter(|_| !self.is_quiet) {
            Some(last) if last.text.trim() == text.trim() => return Some(last.id.clone()),
            Some(last) if last.is_outermost => {
                let kind = EventKind::Discarded { message: last.id.clone() };
                map(Line::outermost(agent, kind));
            }
            _ => {}
        }
        Some(say(agent, text, true, map))
    }

    fn failure(
        &mut self,
        error: &Error,
        is_called_off: bool,
        map: &mut impl FnMut(Line),
    ) -> Ending {
        match error.kind() {
            ErrorKind::Cancelled if is_called_off => Ending::Cancelled,
            ErrorKind::CutOff { text } => {
                if self.is_quiet {
                    say(error.agent().unwrap_or_default(), text, false, map);
                }
                self.messages.push(Message::assistant(text));
                Ending::CutOff
            }
            _ => Ending::Failed(error.into()),
        }
    }
}

/// What a client is told of cited passages. Their text and metadata stay on the server.
pub(super) fn sources(citations: &[Citation]) -> Value {
    let source = |Citation { number, passage, .. }: &Citation| {
        let title = passage.to_string();
        json!({ "number": number, "source": passage.source, "title": title })
    };
    citations.iter().map(source).collect()
}

/// Makes a message of `text`, and returns its id.
fn say(agent: &str, text: &str, is_whole: bool, map: &mut impl FnMut(Line)) -> String {
    let id = random_id();
    let text = EventKind::Text { message: id.clone(), delta: text.into() };
    let end = is_whole.then(|| EventKind::MessageEnd { message: id.clone() });
    for kind in [text].into_iter().chain(end) {
        map(Line::outermost(agent, kind));
    }
    id
}
