//! A client's message: a new task, or the answer that a paused one waits for.

use std::collections::BTreeMap;

use copilot_kit_core::store::Version;
use copilot_kit_core::{Answer, Input, Need, Request, Run};
use serde::Deserialize;
use serde_json::Value;

use super::rpc::{self, Failure};
use super::task::{Context, Stored, Working};
use super::wire::{ANSWERS, Message, State, Task};
use crate::serve::fault::Fault;
use crate::serve::job::Job;
use crate::serve::place::{ONLY_INLINE, Said, typed};
use crate::serve::random_id;
use crate::serve::record::Thread;
use crate::serve::visit::{Visit, check_id, read_as};
use crate::serve::work::Work;

#[derive(Deserialize)]
pub(super) struct Sending {
    message: Message,
    #[serde(default)]
    pub(super) configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Configuration {
    pub(super) return_immediately: bool,
    pub(super) history_length: Option<usize>,
    task_push_notification_config: Option<Value>,
}

impl Sending {
    /// Stores the task as working, and returns it with what runs it.
    pub(super) async fn accept(&self, visit: &Visit) -> Result<(Task, Job<Working>, Run), Failure> {
        let (ticket, mut message) = (visit.server.admit(&visit.owner)?, self.message.clone());
        self.check()?;
        let is_new = message.task_id.is_empty();
        let context_id = match (is_new, message.context_id.as_str()) {
            (true, "") => random_id(),
            (true, id) => check_id("message.contextId", id).map(|()| id.to_owned())?,
            (false, _) => self.paused_task(visit).await?.0.task.context_id,
        };
        let new = || Context { place: visit.place("a2a", &context_id), paused: None };
        let mut context = Thread::hold(visit, visit.key(Context::KIND, &context_id), new).await?;
        let (mut task, version, said) = if is_new {
            let said = Said { earlier: Vec::new(), input: message.to_input(), answers: Vec::new() };
            if said.input.text.trim().is_empty() && said.input.attachments.is_empty() {
                return Err(Fault::at("message.parts", "the message is empty").into());
            }
            (Task { id: random_id(), context_id, ..Task::default() }, None, said)
        } else {
            // Read again, since another answer may have been ahead in the line.
            let (Stored { task, pending }, version) = self.paused_task(visit).await?;
            let answers = answers(&message, &pending)?;
            (task, Some(version), Said { earlier: Vec::new(), input: Input::none(), answers })
        };
        let stem = context.value.place.conversation.clone();
        let run = visit.go_on(&mut context.value.place, &said).await?;
        if context.value.place.conversation != stem {
            context.leave(visit, [stem]);
        }
        // A new task has withdrawn the requests of the paused one, which can now never go on.
        if let Some(paused) = context.value.paused.take().filter(|_| is_new) {
            visit.cancel::<Stored>(&paused).await?;
        }

        (message.task_id, message.context_id) = (task.id.clone(), task.context_id.clone());
        task.history.extend(task.status.message.take().into_iter().chain([message]));
        task.set(State::Working, Vec::new());
        let stored = Stored { task: task.clone(), pending: Vec::new() };
        let claim = visit.claim(&task.id, &stored, version, true).await?;
        let working = Working::new(visit.clone(), stored, context);
        let job = Job::new(visit.clone(), ticket, working, said.input, false).claimed(claim);
        Ok((task.shortened(self.configuration.history_length), job, run))
    }

    fn check(&self) -> Result<(), Failure> {
        if self.configuration.task_push_notification_config.is_some() {
            return Err(Failure::no_push());
        }
        if self.message.parts.iter().any(|part| part.url.is_some()) {
            return Err(Failure::new(rpc::CONTENT_TYPE, ONLY_INLINE));
        }
        if self.message.role != "ROLE_USER" {
            return Err(Fault::at("message.role", "it must be ROLE_USER").into());
        }
        Ok(check_id("message.messageId", &self.message.message_id)?)
    }

    async fn paused_task(&self, visit: &Visit) -> Result<(Stored, Version), Failure> {
        let Message { task_id, context_id, .. } = &self.message;
        check_id("message.taskId", task_id)?;
        let (stored, version) = visit.load::<Stored>(task_id).await?;
        if !context_id.is_empty() && *context_id != stored.task.context_id {
            return Err(Fault::at("message.contextId", "the task is in another context").into());
        }
        if stored.is_running() || !stored.is_open() {
            return Err(Failure::new(rpc::UNSUPPORTED, "the task does not wait for a message"));
        }
        Ok((stored, version))
    }
}

/// The answers in a data part, or else the message's words as the answer to the first request. They
/// are checked here, since an answer that failed the run would end the task for good.
fn answers(message: &Message, pending: &[Request]) -> Result<Vec<(String, Answer)>, Fault> {
    let answers = match (message.data(ANSWERS), pending.first()) {
        (Some(answers), _) => Vec::from_iter(read_as::<BTreeMap<_, _>>(ANSWERS, answers)?),
        (None, first) => {
            let words = message.to_input().text;
            Vec::from_iter(
                first.map(|request| (request.id.clone(), from_words(&request.need, words))),
            )
        }
    };
    for (id, answer) in &answers {
        let request = pending.iter().find(|request| request.id == *id);
        request.map(|request| request.need.accept(answer.clone())).transpose()?;
    }
    Ok(answers)
}

fn from_words(need: &Need, words: String) -> Answer {
    let word = words.trim().trim_end_matches(['.', '!']).to_lowercase();
    match need {
        Need::Approval { .. } if ["yes", "y", "approve", "approved"].contains(&word.as_str()) => {
            Answer::Approve
        }
        Need::Consent { .. } => Answer::Approve,
        Need::Input { schema, .. } => typed(&words, schema),
        Need::ToolResult { .. } => Answer::Value(words.into()),
        _ => Answer::Refuse(words),
    }
}
