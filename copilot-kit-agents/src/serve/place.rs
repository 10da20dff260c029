//! Where a client stands in a conversation, and how a run starts from there.
//!
//! A run goes on in the stored conversation when it can, which finds a live session. Otherwise it
//! gets a branch: a copy of the history up to the client's place, and what the client adds to it.

use std::collections::HashSet;

use copilot_kit_core::{
    AgentPattern, Answer, Attachment, Conversation, Error, ErrorKind, Input, Message, Need,
    Request, Result, Role, Run, ToolCall, Turn,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::random_id;
use super::script::{Ending, Outcome};
use super::visit::Visit;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) conversation: String,
    /// The last finished turn.
    pub(super) turn: Option<String>,
    /// What was said since, in a turn that did not finish.
    pub(super) tail: Vec<Message>,
    /// What that turn waits for.
    pub(super) pending: Vec<Request>,
    /// The client's system messages.
    pub(super) instructions: Vec<String>,
}

/// What a request adds to a conversation.
pub(super) struct Said {
    /// What comes before the input, such as a resent history or the results of the client's tools.
    pub(super) earlier: Vec<Message>,
    pub(super) input: Input,
    /// By request id.
    pub(super) answers: Vec<(String, Answer)>,
}

impl Said {
    /// Takes the user's messages at the end as the input.
    pub(super) fn new(mut messages: Vec<Message>, answers: Vec<(String, Answer)>) -> Self {
        let start = messages.iter().rposition(|it| it.role != Role::User).map_or(0, |at| at + 1);
        let last = messages.split_off(start);
        let mut input = Input::none();
        if !last.is_empty() {
            input = Input::new(Vec::from_iter(last.iter().map(|it| it.text.as_str())).join("\n\n"));
            input.attachments.extend(last.into_iter().flat_map(|it| it.attachments));
        }
        Self { earlier: messages, input, answers }
    }

    /// Whether it ends in a tool's result with an image, which no [`Answer`] can carry.
    fn has_image_result(&self) -> bool {
        let mut results = self.earlier.iter().rev().take_while(|it| it.role == Role::Tool);
        results.any(|it| !it.attachments.is_empty())
    }

    /// The answer to `request` that is implied: a tool message, or coming back after consent.
    fn implied(&self, request: &Request) -> Option<Answer> {
        let since_user = self.earlier.iter().rev().take_while(|it| it.role != Role::User);
        let result = |id: &str| since_user.clone().find(|it| it.call_id.as_deref() == Some(id));
        match &request.need {
            Need::Consent { .. } => Some(Answer::Approve),
            Need::Input { schema, .. } => result(&request.id).map(|it| typed(&it.text, schema)),
            Need::ToolResult { call } => result(&call.id).map(|result| match result.text.clone() {
                text if result.failed => Answer::Refuse(text),
                text => Answer::Value(text.into()),
            }),
            _ => None,
        }
    }
}

/// A person's words as the answer to a request for input: JSON if the schema wants other than text.
pub(super) fn typed(text: &str, schema: &Option<Value>) -> Answer {
    let wants_json = schema.as_ref().is_some_and(|schema| schema["type"] != "string");
    let parsed = serde_json::from_str(text).ok().filter(|_| wants_json);
    Answer::Value(parsed.unwrap_or_else(|| text.into()))
}

/// Adds a call to a history that is being put together, under a name that providers accept.
pub(super) fn push_call(messages: &mut Vec<Message>, mut call: ToolCall) {
    call.name = call.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    match messages.last_mut().filter(|last| last.role == Role::Assistant) {
        Some(last) => last.calls.push(call),
        None => messages.push(Message::assistant("").call(call)),
    }
}

/// A call as a client sends it back, with its arguments as JSON in a string.
pub(super) fn resent_call(id: String, name: String, arguments: &str) -> ToolCall {
    ToolCall::new(id, name, serde_json::from_str(arguments).unwrap_or(Value::Object(Map::new())))
}

/// The file in a `data:` URL. A server that fetched other URLs would do so for any stranger.
pub(super) fn inline_file(name: &str, url: &str) -> Result<Attachment, &'static str> {
    let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, data) = parts.ok_or(ONLY_INLINE)?;
    Ok(Attachment::base64(name, media_type.split(';').next().unwrap_or(media_type), data))
}

pub(super) const ONLY_INLINE: &str = "files are taken inline only, in base64, and not by URL or id";

impl Place {
    pub(super) fn new(conversation: String) -> Self {
        Self { conversation, ..Self::default() }
    }

    /// The place after a run from here. A failed turn leaves nothing, and can be tried again.
    pub(super) fn after(&self, outcome: &Outcome) -> Self {
        match &outcome.ending {
            Ending::Done { reply, .. } => Self {
                turn: reply.turn.clone(),
                instructions: self.instructions.clone(),
                ..Self::new(self.conversation.clone())
            },
            Ending::Paused(requests) => {
                Self { pending: requests.clone(), ..self.followed_by(&outcome.messages) }
            }
            Ending::CutOff => self.followed_by(&outcome.messages),
            Ending::Cancelled | Ending::Failed(_) if self.pending.is_empty() => self.clone(),
            // A resumed turn can be too, but what its approved tools did is not to be forgotten.
            Ending::Cancelled | Ending::Failed(_) => {
                Self { pending: self.pending.clone(), ..self.followed_by(&outcome.messages) }
            }
        }
    }

    /// The place after some messages of a turn that will not go on.
    pub(super) fn followed_by(&self, messages: &[Message]) -> Self {
        Self { tail: [&self.tail, messages].concat(), pending: Vec::new(), ..self.clone() }
    }

    pub(super) fn awaiting_approval(&self) -> Vec<ToolCall> {
        let calls = self.pending.iter().filter_map(|request| match &request.need {
            Need::Approval { call } => Some(call.clone()),
            _ => None,
        });
        calls.collect()
    }

    pub(super) fn is_between_turns(&self) -> bool {
        self.tail.is_empty() && self.pending.is_empty()
    }

    /// The tail and then `earlier`, without the calls and results that the client has only sent back.
    fn added(&self, earlier: &[Message]) -> Vec<Message> {
        let calls = self.tail.iter().flat_map(|message| &message.calls);
        let known = HashSet::<_>::from_iter(calls.map(|call| &call.id));
        let since_call = self.tail.iter().rev().take_while(|message| message.calls.is_empty());
        let answered = HashSet::<_>::from_iter(since_call.flat_map(|message| &message.call_id));
        let is_new = |it: &&Message| match &it.call_id {
            Some(id) => !answered.contains(id),
            None => !it.calls.iter().any(|call| known.contains(&call.id)),
        };
        self.tail.iter().chain(earlier.iter().filter(is_new)).cloned().collect()
    }
}

impl Visit {
    /// The run for a request in a conversation that the client has named. Moves `place` to where
    /// that run starts.
    pub(super) async fn go_on(&self, place: &mut Place, said: &Said) -> Result<Run> {
        if let Some(run) = self.resume(place, said).await? {
            return Ok(run);
        }
        self.give_up(place).await?;
        self.start(place, said, true).await
    }

    /// Withdraws the requests that wait at `place`.
    pub(super) async fn give_up(&self, place: &Place) -> Result<()> {
        if place.pending.is_empty() {
            return Ok(());
        }
        self.conversation(&place.conversation).abandon().await
    }

    /// The run that goes on with the paused turn at `place`, unless `said` calls for a new turn.
    pub(super) async fn resume(&self, place: &Place, said: &Said) -> Result<Option<Run>> {
        let is_refusal = |(_, answer): &(String, Answer)| matches!(answer, Answer::Refuse(_));
        if !said.input.is_none() {
            if said.answers.iter().all(is_refusal) {
                return Ok(None);
            }
            return Err(Error::invalid("send the answers first, and the new message after them"));
        }
        let is_in = |requests: &[Request], id: &str| requests.iter().any(|it| it.id == id);
        if let Some((id, _)) = said.answers.iter().find(|(id, _)| !is_in(&place.pending, id)) {
            return Err(ErrorKind::NotPending { id: id.clone() }.into());
        }
        if place.pending.is_empty() || (said.answers.is_empty() && said.has_image_result()) {
            return Ok(None);
        }
        let open =
            place.pending.iter().filter(|it| said.answers.iter().all(|(id, _)| *id != it.id));
        let mut answers =
            Vec::from_iter(open.filter_map(|it| Some((it.id.clone(), said.implied(it)?))));
        answers.extend(said.answers.iter().cloned());
        if answers.is_empty() {
            return Err(Error::invalid("the run waits for answers: send them, or a new message"));
        }

        let conversation = self.conversation(&place.conversation);
        let waiting = conversation.pending().await?;
        match answers.iter().find(|(id, _)| !is_in(&waiting, id)) {
            None => Ok(Some(conversation.resume(answers))),
            // A tool's result can be given again, on a branch. An approval is taken once.
            Some(_) if said.answers.is_empty() => Ok(None),
            // The run that took the answers failed or was stopped, or they have expired.
            Some(_) if waiting.is_empty() && conversation.is_unfinished().await? => {
                Ok(Some(conversation.resume([])))
            }
            Some((id, _)) => Err(ErrorKind::NotPending { id: id.clone() }.into()),
        }
    }

    /// The run of a new turn, to whose start it moves `place`. `is_newest` says that nothing else
    /// follows `place` in its conversation.
    pub(super) async fn start(
        &self,
        place: &mut Place,
        said: &Said,
        is_newest: bool,
    ) -> Result<Run> {
        let (stem, added) = (self.conversation(&place.conversation), place.added(&said.earlier));
        if is_newest && added.is_empty() && place.is_between_turns() {
            return Ok(stem.run(said.input.clone()));
        }
        let is_unused = is_newest && !stem.exists().await?;
        let protocol = place.conversation.split(':').next().unwrap_or_default();
        let id = if is_unused { stem.id().into() } else { format!("{protocol}:{}", random_id()) };
        let (branch, turn) = match &place.turn {
            Some(turn) if added.is_empty() => (stem.fork(turn, &id).await?, Some(turn.clone())),
            _ => {
                let branch = self.conversation(&id);
                let turn = fill(&branch, self.turns(place).await?, added).await?;
                (branch, turn)
            }
        };
        *place =
            Place { turn, instructions: std::mem::take(&mut place.instructions), ..Place::new(id) };
        Ok(branch.run(said.input.clone()))
    }

    /// A run from `place` that stores nothing.
    pub(super) async fn once(&self, place: &Place, said: &Said) -> Result<Run> {
        let (history, state) = unpack(self.turns(place).await?, place.added(&said.earlier));
        let run = self.agent.run(said.input.clone()).owner(self.owner.clone()).history(history);
        Ok(state.into_iter().fold(run, |run, (key, value)| run.state(key, value)))
    }

    /// The finished turns up to `place`.
    async fn turns(&self, place: &Place) -> Result<Vec<Turn>> {
        let Some(last) = &place.turn else { return Ok(Vec::new()) };
        let mut turns = self.conversation(&place.conversation).turns().await?;
        let end = turns.iter().position(|turn| turn.id == *last);
        turns.truncate(1 + end.ok_or(ErrorKind::NotFound("the earlier conversation".into()))?);
        Ok(turns)
    }
}

/// The history and the state after `turns` and `added`.
fn unpack(turns: Vec<Turn>, added: Vec<Message>) -> (Vec<Message>, Map<String, Value>) {
    let (mut history, mut state) = (Vec::new(), Map::new());
    for turn in turns {
        history.extend(turn.messages);
        state.extend(turn.state);
    }
    history.extend(added);
    (history, state)
}

/// Creates `branch`, and returns its last turn.
async fn fill(
    branch: &Conversation,
    turns: Vec<Turn>,
    added: Vec<Message>,
) -> Result<Option<String>> {
    let (history, state) = unpack(turns, added);
    branch.create(history).await?;
    for (key, value) in state {
        branch.set_state(&key, value).await?;
    }
    Ok(branch.turns().await?.pop().map(|turn| turn.id))
}
