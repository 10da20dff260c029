//! Conversations: stored transcripts that take one turn at a time.

mod journal;
mod ledger;
mod transcript;

use std::sync::Arc;

pub(crate) use journal::Journal;
pub use ledger::Turn;
pub(crate) use ledger::{CONVERSATION, Held, Ledger, REQUEST, apply_changes, read_state};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Map;
pub use transcript::Transcript;

use crate::run::Start;
use crate::{
    AgentPattern, Answer, Copilot, Error, ErrorKind, Events, Extract, Input, Message, Owner,
    Request, Result, Role, Run, Scope,
};

/// A stored conversation, as one agent or pattern takes part in it.
///
/// It is only an address, made of an owner and an id, so make one wherever you need it. Turns
/// take their turn, across tasks and processes. Any agent may continue any conversation.
#[derive(Clone)]
pub struct Conversation {
    pub(crate) pattern: Arc<dyn AgentPattern>,
    pub(crate) copilot: Option<Copilot>,
    pub(crate) scope: Scope,
}

crate::debug_fields!(Conversation { scope: scope });

impl Conversation {
    pub(crate) fn new(
        pattern: Arc<dyn AgentPattern>,
        copilot: Option<Copilot>,
        id: String,
    ) -> Self {
        let scope =
            Scope { owner: Owner::default(), agent: pattern.name().into(), conversation: Some(id) };
        Self { pattern, copilot, scope }
    }

    /// The conversation of this id that belongs to a user.
    pub fn user(mut self, id: impl Into<String>) -> Self {
        self.scope.owner.user = Some(id.into());
        self
    }

    /// The conversation of this id that belongs to a tenant, or to a user of it.
    pub fn tenant(mut self, id: impl Into<String>) -> Self {
        self.scope.owner.tenant = Some(id.into());
        self
    }

    /// Sets the tenant and the user together.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.scope.owner = owner;
        self
    }

    /// Its id.
    pub fn id(&self) -> &str {
        self.scope.conversation.as_deref().unwrap_or_default()
    }

    /// Takes a turn. It is stored before its end is reported.
    pub fn run(&self, input: impl Into<Input>) -> Run {
        Run::in_conversation(self, Start::Input(input.into()))
    }

    /// Like [`run`](Self::run), as a stream of events.
    pub fn stream(&self, input: impl Into<Input>) -> Events {
        self.run(input).stream()
    }

    /// Like [`run`](Self::run), with a `T` for an answer.
    pub fn extract<T: JsonSchema + DeserializeOwned + 'static>(
        &self,
        input: impl Into<Input>,
    ) -> Extract<T> {
        self.run(input).extract()
    }

    /// What its paused turn waits for.
    pub async fn pending(&self) -> Result<Vec<Request>> {
        Ok(self
            .ledger()?
            .head()
            .await?
            .and_then(|head| head.unfinished)
            .map_or(vec![], |run| run.pending()))
    }

    /// Answers one request, and goes on with the paused turn as far as that allows. A request is
    /// answered once: a second answer fails with [`ErrorKind::NotPending`].
    pub fn answer(&self, request: impl Into<String>, answer: impl Into<Answer>) -> Run {
        self.resume([(request.into(), answer.into())])
    }

    /// Goes on with an unfinished turn, given answers by request id. With none, it takes up a
    /// turn that crashed or failed after a checkpoint. Expired requests count as refused.
    ///
    /// Overrides and values are not stored, so set them on this run again.
    pub fn resume(&self, answers: impl IntoIterator<Item = (String, Answer)>) -> Run {
        Run::in_conversation(self, Start::Answers(answers.into_iter().collect()))
    }

    /// Whether it has a turn that paused, or that stopped after a checkpoint or is still past one.
    pub async fn is_unfinished(&self) -> Result<bool> {
        Ok(self.ledger()?.head().await?.is_some_and(|head| head.unfinished.is_some()))
    }

    /// Gives up an unfinished turn and its requests. The tool calls that it made stay in the history.
    pub async fn abandon(&self) -> Result<()> {
        let mut held = self.ledger()?.hold().await?;
        Journal::close(&mut held).await?;
        if held.exists { held.commit().await } else { held.release().await }
    }

    /// Whether it is stored.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.ledger()?.head().await?.is_some())
    }

    /// Its finished turns, oldest first.
    pub async fn turns(&self) -> Result<Vec<Turn>> {
        let ledger = self.ledger()?;
        ledger.turns(0..ledger.head().await?.map_or(0, |head| head.turns)).await
    }

    /// The messages of its finished turns, oldest first. Compaction removes none.
    pub async fn history(&self) -> Result<Vec<Message>> {
        Ok(self.turns().await?.into_iter().flat_map(|turn| turn.messages).collect())
    }

    /// The value under `key` in its state.
    pub async fn state<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.ledger()?.head().await?.map_or(Ok(None), |head| read_state(&head.state, key))
    }

    /// Sets a key of its state between turns, or removes it if `value` is `None` or null.
    pub async fn set_state(&self, key: &str, value: impl Serialize) -> Result<()> {
        let changes = Map::from_iter([(key.to_owned(), serde_json::to_value(value)?)]);
        let mut held = self.ledger()?.hold().await?;
        // As a turn without messages, so that a fork gets the state of its time.
        held.add_turn(Vec::new(), changes)?;
        held.commit().await
    }

    /// Stores it, starting from a transcript that came from elsewhere, or from none. Fails with
    /// [`ErrorKind::AlreadyExists`] if it is stored already.
    pub async fn create(&self, transcript: impl IntoIterator<Item = Message>) -> Result<()> {
        let messages = Vec::from_iter(transcript);
        messages
            .iter()
            .flat_map(|message| &message.attachments)
            .try_for_each(|file| file.validate())?;
        let mut held = self.hold_new().await?;
        for turn in messages.chunk_by(|_, next| next.role != Role::User) {
            held.add_turn(turn.to_vec(), Map::new())?;
        }
        held.commit().await
    }

    /// Makes a new conversation of the same owner, with a copy of the history and the state up to
    /// and including `turn`. From then on the two are independent.
    pub async fn fork(&self, turn: &str, id: impl Into<String>) -> Result<Self> {
        let turns = self.turns().await?;
        let last = turns.iter().position(|each| each.id == turn);
        let last = last
            .ok_or_else(|| ErrorKind::NotFound(format!("the turn `{turn}` of `{}`", self.id())))?;
        let mut fork = self.clone();
        fork.scope.conversation = Some(id.into());
        let mut held = fork.hold_new().await?;
        turns[..=last].iter().try_for_each(|turn| held.push(turn))?;
        held.commit().await.map(|()| fork)
    }

    /// Removes it, with its requests, its session and its runtime files, once a running turn has
    /// ended. Returns whether it existed.
    pub async fn delete(&self) -> Result<bool> {
        let held = self.ledger()?.hold().await?;
        let existed = held.exists;
        held.delete().await?;
        self.host()?.pool().forget(&self.scope.owner, Some(self.id())).await;
        Ok(existed)
    }

    async fn hold_new(&self) -> Result<Held> {
        let held = self.ledger()?.hold().await?;
        if held.exists {
            held.release().await?;
            return Err(
                ErrorKind::AlreadyExists(format!("the conversation `{}`", self.id())).into()
            );
        }
        Ok(held)
    }

    pub(crate) fn ledger(&self) -> Result<Ledger> {
        self.host()?.ledger(&self.scope)
    }

    fn host(&self) -> Result<&Copilot> {
        self.copilot.as_ref().ok_or_else(|| no_store(self.pattern.name()))
    }
}

pub(crate) fn no_store(pattern: &str) -> Error {
    Error::invalid(format!(
        "`{pattern}` has nowhere to store a conversation: implement `AgentPattern::copilot`, or \
         use `Copilot::conversation`"
    ))
}
