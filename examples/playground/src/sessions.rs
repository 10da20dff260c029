//! A service's table of sessions. Each is a stored record that names a conversation and says how
//! its agent is set up, so any replica can take its next turn.

use std::collections::BTreeMap;

use copilot_kit_core::Run;
use copilot_kit_core::prelude::*;
use copilot_kit_core::store::{Change, Key, Owners, Store};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::Host;
use crate::http::{Fields, not_found};

const FORMAT: u32 = 1;
const MAX_ID_BYTES: usize = 128;
const ROUTE_WORDS: [&str; 4] = ["sessions", "documents", "tools", "available"];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session<S> {
    format: u32,
    pub(crate) id: String,
    /// Drawn at random, so that a session never inherits from an earlier one of its id.
    conversation: String,
    pub(crate) owner: Owner,
    pub(crate) model: Option<String>,
    pub(crate) created: Timestamp,
    /// Its deletion has begun. It takes no turn, and can be deleted again.
    is_closing: bool,
    pub(crate) setup: S,
}

impl<S> Session<S> {
    /// A session with the `sessionId` and the `model` of a request.
    pub(crate) fn asked(fields: &Fields, setup: S) -> Result<Self> {
        let session = Self::new(fields.text("model")?, setup);
        let id = fields.optional("sessionId")?.unwrap_or(session.id);
        Ok(Self { id, ..session })
    }

    pub(crate) fn new(model: Option<String>, setup: S) -> Self {
        let (id, owner, created) = (Uuid::new_v4().to_string(), Owner::default(), Timestamp::now());
        Self {
            format: FORMAT,
            conversation: id.clone(),
            id,
            owner,
            model,
            created,
            is_closing: false,
            setup,
        }
    }
}

/// How a service makes the agent for a session.
pub(crate) trait Service: Clone + Send + Sync + 'static {
    /// What a session chooses about its agent.
    type Setup: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;
    /// The kind of its records.
    const KIND: &str;
    /// More words that its routes have where others have an id.
    const ROUTE_WORDS: &[&str] = &[];

    fn host(&self) -> &Host;

    fn agent(&self, session: &Session<Self::Setup>) -> Agent;
}

/// The sessions of a service.
pub(crate) struct Sessions<'a, T>(pub(crate) &'a T);

impl<T: Service> Sessions<'_, T> {
    pub(crate) async fn create(&self, session: &Session<T::Setup>) -> Result<()> {
        let (id, owner) = (&session.id, &session.owner);
        let words = [&ROUTE_WORDS, T::ROUTE_WORDS].concat();
        if !is_id(id) || words.iter().any(|word| word.eq_ignore_ascii_case(id)) {
            return Err(Error::invalid(format!(
                "`sessionId` must be 1 to {MAX_ID_BYTES} of A-Z, a-z, 0-9, _ and -, and none of: {}",
                words.join(", ")
            )));
        }
        // Also under its owner, so that forgetting a user finds it.
        let change =
            Change::new().expect(Self::key(id), None).put(Key::new(owner, T::KIND, id), "", None);
        match self.apply(change.put(Self::key(id), serde_json::to_string(session)?, None)).await? {
            true => Ok(()),
            false => Err(ErrorKind::AlreadyExists(format!("the session `{id}`")).into()),
        }
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Session<T::Setup>> {
        let found = self.find(id).await?.map(|(session, _)| session);
        found.filter(|session| !session.is_closing).ok_or_else(|| not_found("session", id))
    }

    pub(crate) fn conversation(&self, session: &Session<T::Setup>) -> Conversation {
        let (service, id, conversation) =
            (self.0.clone(), session.id.clone(), session.conversation.clone());
        let agent = self.0.agent(session).around_run(move |input, cx, next| {
            let (service, id, conversation) = (service.clone(), id.clone(), conversation.clone());
            async move {
                // A turn that waited behind the deletion must not store the conversation anew.
                if cx.history().is_empty()
                    && Sessions(&service).get(&id).await?.conversation != conversation
                {
                    return Err(not_found("session", &id));
                }
                next.run(input, cx).await
            }
        });
        agent.conversation(&session.conversation).owner(session.owner.clone())
    }

    pub(crate) fn turn(&self, session: &Session<T::Setup>, prompt: String) -> Run {
        self.0.host().prepare(self.conversation(session).run(prompt), session.model.clone())
    }

    /// The turn that a request asks for: a new one from its `prompt`, or a paused one from its `answers`.
    pub(crate) async fn turn_or_resume(&self, id: &str, fields: &Fields) -> Result<Run> {
        let Some(answers) = fields.optional::<BTreeMap<String, Answer>>("answers")? else {
            let prompt = fields.required("prompt")?;
            return Ok(self.turn(&self.get(id).await?, prompt));
        };
        let session = self.get(id).await?;
        Ok(self.0.host().prepare(self.conversation(&session).resume(answers), session.model))
    }

    /// The record goes last, so a deletion that fails can be tried again.
    pub(crate) async fn delete(&self, id: &str) -> Result<Session<T::Setup>> {
        let (session, unchanged) = self.find(id).await?.ok_or_else(|| not_found("session", id))?;
        let closing = serde_json::to_string(&Session { is_closing: true, ..session.clone() })?;
        self.apply(unchanged.put(Self::key(id), closing, None)).await?;
        self.conversation(&session).delete().await?;
        // Another deletion may have finished first, and the id may be in use again.
        if let Some((_, unchanged)) =
            self.find(id).await?.filter(|(now, _)| now.conversation == session.conversation)
        {
            self.apply(unchanged.delete(Self::key(id)).delete(Key::new(
                &session.owner,
                T::KIND,
                id,
            )))
            .await?;
        }
        Ok(session)
    }

    /// Removes a user's sessions, and all else that the `Copilot` and its memory layers have of them.
    pub(crate) async fn forget(&self, user: &Owner) -> Result<()> {
        user.validate_named()?;
        let (host, owners) = (self.0.host(), Owners::Exactly(user.clone()));
        loop {
            let theirs = host.database.list(&owners, T::KIND, None, 256).await?;
            if theirs.is_empty() {
                return host.copilot.forget(user).await;
            }
            let keys =
                theirs.into_iter().flat_map(|record| [Self::key(&record.key.id), record.key]);
            self.apply(keys.fold(Change::new(), Change::delete)).await?;
        }
    }

    /// The session, and a change that is made only if it has stayed as it is.
    async fn find(&self, id: &str) -> Result<Option<(Session<T::Setup>, Change)>> {
        let record =
            if is_id(id) { self.0.host().database.get(&Self::key(id)).await? } else { None };
        let Some(record) = record else { return Ok(None) };
        match serde_json::from_str::<Session<T::Setup>>(&record.value) {
            Ok(session) if session.format == FORMAT => {
                Ok(Some((session, Change::new().expect(record.key, Some(record.version)))))
            }
            _ => Err(Error::other(format!("the session `{id}` is not stored in format {FORMAT}"))),
        }
    }

    async fn apply(&self, change: Change) -> Result<bool> {
        self.0.host().database.apply(change).await
    }

    fn key(id: &str) -> Key {
        Key::new(&Owner::default(), T::KIND, id)
    }
}

fn is_id(id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_allowed)
}
