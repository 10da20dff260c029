//! What a run in a conversation has done so far, so that it can go on in any process.
//!
//! Entries gather in memory, and reach the store at the first checkpoint or pause. A plain turn has
//! neither, and costs one write.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::ledger::{Held, Unfinished};
use crate::{Answer, Error, ErrorKind, Input, Message, Request, Result, Role};

const INPUT: &str = "input";
const STATE: &str = "state";
/// The entry with the speaking agent's messages, and what the run had added before them.
const SPEAKER: &str = "speaker";

pub(crate) struct Journal {
    /// Taken when the run ends, since contexts can outlive it.
    held: tokio::sync::Mutex<Option<Held>>,
    notes: Mutex<Notes>,
}

struct Notes {
    run: Unfinished,
    entries: HashMap<String, Value>,
    unsaved: Vec<String>,
    is_stored: bool,
}

impl Journal {
    /// Starts a run. An earlier one that waits for answers prevents it, and any other is closed.
    pub(crate) async fn begin(held: &mut Held, pattern: &str, input: &Input) -> Result<Self> {
        if let Some(earlier) = &held.head.unfinished {
            let requests = earlier.pending();
            if !requests.is_empty() {
                return Err(ErrorKind::Paused { requests }.into());
            }
            Self::close(held).await?;
            held.write().await?;
        }
        let run =
            Unfinished { id: crate::random_id(), pattern: pattern.into(), requests: Vec::new() };
        let journal = Self::new(run, HashMap::new(), false);
        journal.set(INPUT.into(), input)?;
        Ok(journal)
    }

    /// Takes up the unfinished run with some answers. Either all of them are taken, or none.
    pub(crate) async fn resume(
        held: &Held,
        pattern: &str,
        answers: Vec<(String, Answer)>,
    ) -> Result<Self> {
        let Some(mut run) = held.head.unfinished.clone() else {
            return Err(match answers.into_iter().next() {
                Some((id, _)) => ErrorKind::NotPending { id }.into(),
                None => {
                    ErrorKind::NotFound(format!("an unfinished run of `{}`", held.ledger.key.id))
                        .into()
                }
            });
        };
        if run.pattern != pattern {
            return Err(Error::invalid(format!(
                "the unfinished run is that of `{}`, not of `{pattern}`",
                run.pattern
            )));
        }
        let expired = run.requests.extract_if(.., |request| request.is_expired());
        let mut taken = Vec::from_iter(
            expired.map(|request| (request.id, Answer::Refuse("the request expired".into()))),
        );
        for (id, answer) in answers {
            let request = run.requests.extract_if(.., |request| request.id == id).next();
            taken.push((
                id.clone(),
                request.ok_or(ErrorKind::NotPending { id })?.need.accept(answer)?,
            ));
        }
        let journal = Self::new(run, held.ledger.checkpoints().await?.into_iter().collect(), true);
        taken.iter().try_for_each(|(id, answer)| journal.set_answer(id, answer))?;
        Ok(journal)
    }

    /// Stages the end of the unfinished run, and keeps in the transcript what its tools did.
    pub(crate) async fn close(held: &mut Held) -> Result<()> {
        let Some(run) = held.head.unfinished.clone() else { return Ok(()) };
        let journal = Self::new(run, held.ledger.checkpoints().await?.into_iter().collect(), true);
        let messages = journal.messages_so_far()?;
        if !messages.is_empty() {
            held.add_turn(messages, journal.state()?)?;
        }
        held.set_unfinished(None)
    }

    fn new(run: Unfinished, entries: HashMap<String, Value>, is_stored: bool) -> Self {
        Self {
            held: Default::default(),
            notes: Mutex::new(Notes { run, entries, unsaved: Vec::new(), is_stored }),
        }
    }

    /// Lends it the conversation, until [`end`](Self::end).
    pub(crate) fn writing_to(self, held: Held) -> Self {
        Self { held: Some(held).into(), ..self }
    }

    pub(crate) async fn end(&self) -> Result<Held> {
        Ok(self.held.lock().await.take().ok_or(ErrorKind::LeaseLost)?)
    }

    pub(crate) fn run_id(&self) -> String {
        self.notes.lock().run.id.clone()
    }

    /// Whether the store knows of this run, so that it can be resumed.
    pub(crate) fn is_stored(&self) -> bool {
        self.notes.lock().is_stored
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.notes.lock().entries.get(name).map(T::deserialize).transpose();
        value.map_err(|cause| {
            let cause = format!("the checkpoint `{name}` does not fit this program: {cause}");
            ErrorKind::Incompatible(cause.into()).into()
        })
    }

    pub(crate) fn set(&self, name: String, value: &impl Serialize) -> Result<()> {
        let (value, mut notes) = (serde_json::to_value(value)?, self.notes.lock());
        if notes.entries.get(&name) != Some(&value) {
            notes.unsaved.push(name.clone());
            notes.entries.insert(name, value);
        }
        Ok(())
    }

    pub(crate) fn input(&self) -> Result<Input> {
        Ok(self.get(INPUT)?.ok_or(ErrorKind::NotFound("the input of the unfinished run".into()))?)
    }

    pub(crate) fn state(&self) -> Result<Map<String, Value>> {
        Ok(self.get(STATE)?.unwrap_or_default())
    }

    pub(crate) fn set_state(&self, changes: &Map<String, Value>) -> Result<()> {
        self.set(STATE.into(), changes)
    }

    pub(crate) fn answer(&self, request: &str) -> Result<Option<Answer>> {
        self.get(&format!("answer:{request}"))
    }

    pub(crate) fn set_answer(&self, request: &str, answer: &Answer) -> Result<()> {
        self.set(format!("answer:{request}"), answer)
    }

    /// A request as it was first made, with its times.
    pub(crate) fn pending(&self, id: &str) -> Option<Request> {
        self.notes.lock().run.requests.iter().find(|request| request.id == id).cloned()
    }

    pub(crate) fn set_pending(&self, requests: Vec<Request>) {
        self.notes.lock().run.requests = requests;
    }

    /// An entry for each message, so that a checkpoint writes only the new ones.
    pub(crate) fn set_messages(&self, name: String, messages: &[Message]) -> Result<()> {
        messages
            .iter()
            .enumerate()
            .try_for_each(|(n, message)| self.set(format!("{n}:{name}"), message))?;
        self.set(name, &messages.len())
    }

    pub(crate) fn messages(&self, name: &str) -> Result<Option<Vec<Message>>> {
        let Some(count) = self.get::<usize>(name)? else { return Ok(None) };
        (0..count).map(|n| self.get(&format!("{n}:{name}"))).collect()
    }

    pub(crate) fn set_speaker(&self, entry: String, before: &[Message]) -> Result<()> {
        self.set(SPEAKER.into(), &(entry, before))
    }

    /// What the turn would add to the transcript if it ended here. Nothing, unless a tool has run:
    /// a turn that had no effect is better tried again from a clean history.
    pub(crate) fn messages_so_far(&self) -> Result<Vec<Message>> {
        let Some((entry, mut messages)) = self.get::<(String, Vec<Message>)>(SPEAKER)? else {
            return Ok(Vec::new());
        };
        messages.extend(self.messages(&entry)?.unwrap_or_default());
        let has_had_effect =
            messages.iter().any(|message| message.role == Role::Tool) || self.is_stored();
        Ok(if has_had_effect { messages } else { Vec::new() })
    }

    /// Stores the unsaved entries. Steps that finish together share one write.
    pub(crate) async fn flush(&self) -> Result<()> {
        let mut held = self.held.lock().await;
        let held = held.as_mut().ok_or(ErrorKind::Cancelled)?;
        if self.stage(held)? { held.write().await } else { Ok(()) }
    }

    /// Stages the run and its unsaved entries. Returns whether there were any.
    pub(crate) fn stage(&self, held: &mut Held) -> Result<bool> {
        let notes = &mut *self.notes.lock();
        held.set_unfinished(Some(notes.run.clone()))?;
        notes.is_stored = true;
        notes.unsaved.sort();
        notes.unsaved.dedup();
        let unsaved = std::mem::take(&mut notes.unsaved);
        unsaved.iter().try_for_each(|name| held.add_checkpoint(name, &notes.entries[name]))?;
        Ok(!unsaved.is_empty())
    }
}
