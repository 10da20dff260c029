//! How a conversation is stored: a head record, and a log of turns under the same key.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Transcript;
use crate::digest::Digest;
use crate::store::{Change, Key, Lease, Store};
use crate::{Error, Message, Request, Result};

/// The version of the head, and of the turns, checkpoints and requests that belong to it.
const FORMAT: u32 = 1;

pub(crate) const CONVERSATION: &str = "conversation";
pub(crate) const REQUEST: &str = "request";
const CHECKPOINTS: &str = "checkpoints";
const LEASE: &str = "conversation-lease";

/// The most log entries read at once.
const PAGE: u64 = 256;

/// One stored exchange: the user's message and all that followed from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// Its id, which a fork's copy keeps.
    pub id: String,
    /// The id of the turn before it.
    pub parent: Option<String>,
    /// Its messages.
    pub messages: Vec<Message>,
    /// The keys of the state that it changed. Null stands for a removal.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub state: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    format: u32,
    created: Timestamp,
    newest: Option<String>,
    pub(crate) turns: u64,
    pub(crate) digest: Digest,
    pub(crate) state: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unfinished: Option<Unfinished>,
}

/// A run that paused, crashed or failed after a checkpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub(crate) id: String,
    pub(crate) pattern: String,
    pub(crate) requests: Vec<Request>,
}

impl Unfinished {
    pub(crate) fn pending(&self) -> Vec<Request> {
        self.requests.iter().filter(|request| !request.is_expired()).cloned().collect()
    }
}

/// One conversation's place in a store.
#[derive(Clone)]
pub(crate) struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) key: Key,
    pub(crate) lease_ttl: Duration,
}

impl Ledger {
    pub(crate) async fn head(&self) -> Result<Option<Head>> {
        #[derive(Deserialize)]
        struct Stamp {
            format: u32,
        }
        let Some(record) = self.store.get(&self.key).await? else { return Ok(None) };
        match self.decode(&record.value)? {
            Stamp { format: FORMAT } => self.decode(&record.value).map(Some),
            Stamp { format } => {
                Err(self
                    .unreadable(format!("it has format {format}, and this version reads {FORMAT}")))
            }
        }
    }

    pub(crate) async fn turns(&self, range: Range<u64>) -> Result<Vec<Turn>> {
        let turns = self.read(&self.key, range.clone()).await?;
        if turns.len() as u64 != range.end - range.start {
            return Err(self.unreadable("some of its turns are missing"));
        }
        Ok(turns)
    }

    /// The unfinished run's journal entries, oldest first.
    pub(super) async fn checkpoints(&self) -> Result<Vec<(String, Value)>> {
        self.read(&self.key_of(CHECKPOINTS), 0..u64::MAX).await
    }

    async fn read<T: DeserializeOwned>(&self, log: &Key, mut range: Range<u64>) -> Result<Vec<T>> {
        let mut entries = Vec::new();
        while !range.is_empty() {
            let wanted = PAGE.min(range.end - range.start);
            let page = self.store.read(log, range.start, wanted as usize).await?;
            range.start =
                if page.len() as u64 == wanted { range.start + wanted } else { range.end };
            for entry in page {
                entries.push(self.decode(&entry)?);
            }
        }
        Ok(entries)
    }

    /// Waits for the sole right to change the conversation.
    pub(crate) async fn hold(self) -> Result<Held> {
        let lease = Lease::acquire(self.store.clone(), self.key_of(LEASE), self.lease_ttl).await?;
        let stored = self.head().await?;
        let exists = stored.is_some();
        let head = stored.unwrap_or_else(|| {
            let (newest, turns, digest, state, unfinished) = Default::default();
            Head {
                format: FORMAT,
                created: Timestamp::now(),
                newest,
                turns,
                digest,
                state,
                unfinished,
            }
        });
        Ok(Held { ledger: self, lease, head, exists, staged: Change::new() })
    }

    fn key_of(&self, kind: &str) -> Key {
        Key { kind: kind.into(), ..self.key.clone() }
    }

    fn decode<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        Error::other(format!("the stored conversation `{}` cannot be read: {cause}", self.key.id))
    }
}

/// A conversation under its lease. Changes are staged, and then written together.
pub(crate) struct Held {
    pub(crate) ledger: Ledger,
    pub(crate) lease: Lease,
    pub(crate) head: Head,
    pub(crate) exists: bool,
    staged: Change,
}

impl Held {
    pub(crate) fn transcript(&self) -> Transcript {
        Transcript::stored(self.ledger.clone(), self.head.turns, self.head.digest.clone())
    }

    /// Stages a new turn, and returns its id.
    pub(crate) fn add_turn(
        &mut self,
        messages: Vec<Message>,
        state: Map<String, Value>,
    ) -> Result<String> {
        let id = crate::random_id();
        self.push(&Turn { id: id.clone(), parent: self.head.newest.clone(), messages, state })?;
        Ok(id)
    }

    pub(super) fn push(&mut self, turn: &Turn) -> Result<()> {
        let entry = encode(turn)?;
        self.stage(|change, ledger| change.append(ledger.key.clone(), entry));
        let head = &mut self.head;
        head.digest =
            turn.messages.iter().fold(head.digest.clone(), |digest, message| digest.then(message));
        (head.newest, head.turns) = (Some(turn.id.clone()), head.turns + 1);
        apply_changes(&mut head.state, &turn.state);
        Ok(())
    }

    /// Stages which run is unfinished, if any, and keeps the index of pending requests in step.
    pub(crate) fn set_unfinished(&mut self, run: Option<Unfinished>) -> Result<()> {
        let old = std::mem::replace(&mut self.head.unfinished, run.clone());
        if old.as_ref().map(|old| &old.id) != run.as_ref().map(|run| &run.id) {
            self.stage(|change, ledger| change.delete(ledger.key_of(CHECKPOINTS)));
        }
        let [old, new] = [old, run].map(|run| run.map(|run| run.requests).unwrap_or_default());
        let index =
            |ledger: &Ledger, request: &Request| Key::new(&ledger.key.owner, REQUEST, &request.id);
        for request in old.iter().filter(|request| !new.contains(request)) {
            self.stage(|change, ledger| change.delete(index(ledger, request)));
        }
        for request in new.iter().filter(|request| !old.contains(request)) {
            let ttl = Duration::try_from(Timestamp::now().duration_until(request.expires))
                .unwrap_or_default();
            let value = encode(request)?;
            self.stage(|change, ledger| change.put(index(ledger, request), value, Some(ttl)));
        }
        Ok(())
    }

    pub(super) fn add_checkpoint(&mut self, name: &str, value: &Value) -> Result<()> {
        let entry = encode(&(name, value))?;
        self.stage(|change, ledger| change.append(ledger.key_of(CHECKPOINTS), entry));
        Ok(())
    }

    fn stage(&mut self, add: impl FnOnce(Change, &Ledger) -> Change) {
        self.staged = add(std::mem::take(&mut self.staged), &self.ledger);
    }

    fn with_head(&self) -> Result<Change> {
        Ok(self.staged.clone().put(self.ledger.key.clone(), encode(&self.head)?, None))
    }

    /// Writes what is staged. If this fails or is cancelled, it stays staged.
    pub(crate) async fn write(&mut self) -> Result<()> {
        self.lease.apply(self.with_head()?).await?;
        (self.staged, self.exists) = (Change::new(), true);
        Ok(())
    }

    /// Writes what is staged, and frees the conversation in the same step.
    pub(crate) async fn commit(self) -> Result<()> {
        let change = self.with_head()?;
        self.lease.release(change).await
    }

    /// Frees the conversation, and writes nothing.
    pub(crate) async fn release(self) -> Result<()> {
        self.lease.release(Change::new()).await
    }

    pub(super) async fn delete(mut self) -> Result<()> {
        self.set_unfinished(None)?;
        self.lease.release(self.staged.delete(self.ledger.key)).await
    }
}

/// Serialises a value, and refuses one that nests too deep to be read again.
fn encode(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value)?;
    if json.bytes().filter(|byte| matches!(byte, b'{' | b'[')).count() > 100 {
        serde_json::from_str::<Value>(&json)
            .map_err(|cause| Error::invalid(format!("the turn cannot be stored: {cause}")))?;
    }
    Ok(json)
}

pub(crate) fn apply_changes(state: &mut Map<String, Value>, changes: &Map<String, Value>) {
    for (key, value) in changes {
        if value.is_null() {
            state.shift_remove(key)
        } else {
            state.insert(key.clone(), value.clone())
        };
    }
}

pub(crate) fn read_state<T: DeserializeOwned>(
    state: &Map<String, Value>,
    key: &str,
) -> Result<Option<T>> {
    let value = state.get(key).map(crate::output::deserialize).transpose();
    value.map_err(|fault| Error::invalid(format!("the state `{key}` has another type: {fault}")))
}
