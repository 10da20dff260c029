//! Matching the history that a client resends with the conversation that is stored.
//!
//! Message ids are the client's own, so histories are compared by what the user said. While the two
//! agree, the stored one is used: it has the passages and tool results that the client has not.

use std::collections::HashSet;

use copilot_kit_core::{Input, Message, Result, Role, Run};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::pause;
use crate::serve::place::{Place, Said};
use crate::serve::script::{Ending, Outcome};
use crate::serve::visit::Visit;

#[derive(Serialize, Deserialize)]
pub(super) struct History {
    pub(super) place: Place,
    /// The places between turns, oldest first.
    marks: Vec<Mark>,
    /// The shared state as a paused turn has left it. The conversation has it only once that ends.
    #[serde(default)]
    pub(super) paused_state: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    /// Of all that the user had said by then.
    digest: u64,
    conversation: String,
    turn: Option<String>,
}

impl History {
    pub(super) fn new(place: Place) -> Self {
        Self { place, marks: Vec::new(), paused_state: Map::new() }
    }

    /// The conversations that it can still go on in, or branch from.
    pub(super) fn conversations(&self) -> HashSet<String> {
        let marked = self.marks.iter().map(|mark| &mark.conversation);
        marked.chain([&self.place.conversation]).cloned().collect()
    }

    /// The run for `said`, which holds the client's whole history, and that history's digest.
    pub(super) async fn go_on(&mut self, visit: &Visit, mut said: Said) -> Result<(Run, u64)> {
        let answers = std::mem::take(&mut said.answers).into_iter();
        said.answers =
            answers.map(|it| pause::read_answer(&self.place.pending, it)).collect::<Result<_>>()?;
        // A client that answers resends the question, which is last if nothing was said after it.
        let asked = self.place.tail.iter().find(|it| it.role == Role::User).map(|it| &it.text);
        if !said.answers.is_empty() && asked == Some(&said.input.text) {
            let input = std::mem::replace(&mut said.input, Input::none());
            said.earlier.extend(input.into_message());
        }

        let exchanges = exchanges(&said.earlier);
        let before = exchanges.last().map_or(0, |(digest, _)| *digest);
        let sent = said.input.clone().into_message().map_or(before, |it| extend(before, &[it]));
        if let Some(run) = visit.resume(&self.place, &said).await? {
            return Ok((run, sent));
        }
        visit.give_up(&self.place).await?;

        // With no new input the last exchange is still going on, so no mark stands for it.
        let over = &exchanges[..exchanges.len().saturating_sub(usize::from(said.input.is_none()))];
        let shared = over.iter().rev().find_map(|(digest, end)| {
            Some((self.marks.iter().rposition(|mark| mark.digest == *digest)? + 1, *end))
        });
        let (kept, known) = shared.unwrap_or_default();
        let is_newest = kept == self.marks.len() && self.place.is_between_turns();
        self.marks.truncate(kept);
        self.place = match self.marks.last() {
            Some(mark) => {
                Place { turn: mark.turn.clone(), ..Place::new(mark.conversation.clone()) }
            }
            None => Place::new(self.place.conversation.clone()),
        };
        said.earlier.drain(..known);
        let stem = self.place.clone();
        let run = visit.start(&mut self.place, &said, is_newest).await?;
        // A fork has its stem's turns under the same ids, so the stem is not needed for them.
        if self.place.turn == stem.turn {
            let moved = self.marks.iter_mut().filter(|mark| mark.conversation == stem.conversation);
            moved.for_each(|mark| mark.conversation.clone_from(&self.place.conversation));
        }
        // The run may fail, and its retry then finds the branch.
        if before != 0 && !said.input.is_none() {
            self.mark(before);
        }
        Ok((run, sent))
    }

    /// Moves on to the end of a run for the history with the digest `sent`.
    pub(super) fn advance(&mut self, sent: u64, outcome: &Outcome, state: &Map<String, Value>) {
        self.place = self.place.after(outcome);
        let has_acted = outcome.messages.iter().any(|it| it.role != Role::User);
        if matches!(outcome.ending, Ending::Done { .. }) {
            self.mark(sent);
        } else if has_acted && self.place.is_between_turns() {
            // The conversation keeps what a stopped turn did, and the client may take that back.
            self.place = self.place.followed_by(&outcome.messages);
        }
        self.paused_state = if self.place.pending.is_empty() { Map::new() } else { state.clone() };
    }

    fn mark(&mut self, digest: u64) {
        self.marks.pop_if(|last| last.digest == digest);
        let Place { conversation, turn, .. } = self.place.clone();
        self.marks.push(Mark { digest, conversation, turn });
    }
}

/// For each time that the user spoke: the digest of their words so far, and where the replies end.
fn exchanges(messages: &[Message]) -> Vec<(u64, usize)> {
    let (mut exchanges, mut digest, mut end) = (Vec::new(), 0, 0);
    for exchange in
        messages.chunk_by(|last, next| last.role == Role::User || next.role != Role::User)
    {
        end += exchange.len();
        let words = &exchange[..exchange.iter().take_while(|it| it.role == Role::User).count()];
        if !words.is_empty() {
            digest = extend(digest, words);
            exchanges.push((digest, end));
        }
    }
    exchanges
}

/// Messages in a row count as the one input that they make.
fn extend(digest: u64, words: &[Message]) -> u64 {
    let input = Said::new(words.to_vec(), Vec::new()).input;
    let hash = Sha256::new().chain_update(digest.to_le_bytes()).chain_update(&input.text);
    let hash = input
        .attachments
        .iter()
        .fold(hash, |hash, it| hash.chain_update([0]).chain_update(&it.data));
    hash.finalize().iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}
