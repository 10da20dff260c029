//! A history that is read only when someone needs it.

use std::sync::Arc;

use super::ledger::Ledger;
use crate::digest::Digest;
use crate::{Message, Result, Role};

/// The messages before a turn. Stored ones are read on demand, and clones are cheap.
#[derive(Clone, Default)]
pub struct Transcript {
    /// The conversation that it begins with, and how many of its turns.
    stored: Option<(Ledger, u64)>,
    added: Arc<Vec<Message>>,
    digest: Digest,
}

crate::debug_fields!(Transcript {});

impl Transcript {
    pub(super) fn stored(ledger: Ledger, turns: u64, digest: Digest) -> Self {
        Self { stored: Some((ledger, turns)), added: Arc::default(), digest }
    }

    /// This transcript, followed by `messages`.
    pub fn extended(&self, messages: impl IntoIterator<Item = Message>) -> Self {
        let mut longer = self.clone();
        for message in messages {
            longer.digest = longer.digest.then(&message);
            Arc::make_mut(&mut longer.added).push(message);
        }
        longer
    }

    /// Whether it has no message.
    pub fn is_empty(&self) -> bool {
        self.digest == Digest::default()
    }

    /// All messages, oldest first.
    pub async fn messages(&self) -> Result<Vec<Message>> {
        self.of_last_turns(u64::MAX).await
    }

    /// The last `count` things that the user and the assistant said, oldest first.
    pub async fn recent(&self, count: usize) -> Result<Vec<Message>> {
        let (mut turns, stored) =
            (count as u64, self.stored.as_ref().map_or(0, |(_, turns)| *turns));
        loop {
            let mut said = self.of_last_turns(turns).await?;
            said.retain(|message| {
                matches!(message.role, Role::User | Role::Assistant) && !message.text.is_empty()
            });
            if said.len() >= count || turns >= stored {
                return Ok(said.split_off(said.len().saturating_sub(count)));
            }
            // A turn that only set the state says nothing.
            turns *= 4;
        }
    }

    async fn of_last_turns(&self, count: u64) -> Result<Vec<Message>> {
        let turns = match &self.stored {
            Some((ledger, turns)) => ledger.turns(turns.saturating_sub(count)..*turns).await?,
            None => Vec::new(),
        };
        Ok(turns
            .into_iter()
            .flat_map(|turn| turn.messages)
            .chain(self.added.iter().cloned())
            .collect())
    }

    pub(crate) fn digest(&self) -> &Digest {
        &self.digest
    }

    /// What the running turn has added, if this is a stored conversation's own transcript.
    pub(crate) fn unstored(&self) -> Option<&[Message]> {
        self.stored.is_some().then_some(&self.added)
    }
}

impl From<Vec<Message>> for Transcript {
    fn from(messages: Vec<Message>) -> Self {
        Self::default().extended(messages)
    }
}
