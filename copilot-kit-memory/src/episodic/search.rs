//! Listing and ranking memories.

use std::fmt;
use std::sync::Arc;

use copilot_kit_core::Result;
use copilot_kit_rag::parts::DEPTH;
use foldhash::{HashMap, HashMapExt};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use super::Memory;
use crate::scope::MemoryScope;
use crate::shelf::{Probe, Ranking, Replica, Shelf, Slot};

/// What a memory from the time that the query names gains: a share of its score among those from
/// then, and a little for only being from then.
const THEN_SHARE: f32 = 0.6;
const THEN: f32 = 0.1;
/// The share of a hit's score that goes to the lines one and two away from it.
const NEIGHBOUR_SHARES: [f32; 2] = [0.3, 0.21];
/// The same, for the lines after a question.
const ANSWER_SHARES: [f32; 2] = [0.6, 0.21];
const SPEAKER_FACTOR: f32 = 1.4;
/// Texts that were stored as they are, at most this far apart, are read as one passage of talk.
const SITTING: SignedDuration = SignedDuration::from_mins(30);
/// People speak of a day for some days after it.
const AFTERMATH: SignedDuration = SignedDuration::from_hours(3 * 24);
const MAX_SPEAKER_BYTES: usize = 40;

/// A list of [`Memory`]s, or a search of them, that has not run yet. Await it.
#[derive(Clone)]
#[must_use = "a search does nothing until it is awaited"]
pub struct Search {
    shelf: Arc<Shelf<Memory>>,
    scope: MemoryScope,
    query: Option<String>,
    limit: usize,
    offset: usize,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    metadata: Map<String, Value>,
}

impl Search {
    pub(super) fn new(
        shelf: Arc<Shelf<Memory>>,
        scope: MemoryScope,
        query: Option<String>,
    ) -> Self {
        let limit = if query.is_some() { 10 } else { usize::MAX };
        let (offset, since, until, metadata) = Default::default();
        Self { shelf, scope, query, limit, offset, since, until, metadata }
    }

    /// Sets the most results. The default is all of a list, and 10 of a search. A search ranks
    /// the best hundred by words, the best hundred by meaning, and their neighbours.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Skips this many results, for the pages after the first.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Keeps the memories from this time on.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Keeps the memories from before this time.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Keeps the memories whose metadata has this value.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    fn allows(&self, memory: &Memory) -> bool {
        memory.retired.is_none()
            && self.since.is_none_or(|since| since <= memory.at)
            && self.until.is_none_or(|until| memory.at < until)
            && self.metadata.iter().all(|(key, value)| memory.metadata.get(key) == Some(value))
    }

    async fn run(self) -> Result<Vec<Memory>> {
        if let Some(query) = &self.query {
            return self.ranked(&Probe::new(query)).await;
        }
        let replica = self.shelf.read(&self.scope).await?;
        let allowed = replica.items().rev().filter(|memory| self.allows(memory));
        Ok(allowed.skip(self.offset).take(self.limit).cloned().collect())
    }

    pub(super) async fn ranked(&self, probe: &Probe<'_>) -> Result<Vec<Memory>> {
        let Self { shelf, scope, .. } = self;
        let replica = shelf.read_for(scope, probe).await?;
        let matches = shelf.rank(scope, &replica, probe, &|it| self.allows(it)).await?;
        let mut scores = HashMap::from_iter(matches);

        if let Some(period) = crate::time::period(probe.text, Timestamp::now()) {
            let period = period.start..period.end.saturating_add(AFTERMATH).unwrap_or(period.end);
            let is_then = |memory: &Memory| self.allows(memory) && period.contains(&memory.at);
            for (slot, score) in shelf.rank(scope, &replica, probe, &is_then).await? {
                *scores.entry(slot).or_default() += THEN_SHARE * score;
            }
            // "What did I do yesterday?" may share nothing else with its answers.
            let then = replica.items().rev().filter(|memory| is_then(memory)).take(DEPTH);
            for slot in then.filter_map(|memory| replica.slot(&memory.id)) {
                *scores.entry(slot).or_default() += THEN;
            }
        }

        let mut ranking = self.with_neighbours(&replica, &scores);
        keep_contenders(&mut ranking, self.offset.saturating_add(self.limit));
        let query = probe.text.to_lowercase();
        for (slot, score) in &mut ranking {
            if replica.item(*slot).is_some_and(|memory| is_said_by_one_in(&query, &memory.text)) {
                *score *= SPEAKER_FACTOR;
            }
        }
        let ranking = replica.sorted(ranking);
        let best = ranking.first().map_or(1.0, |(_, score)| score.max(1.0));
        let scored =
            ranking.into_iter().skip(self.offset).take(self.limit).filter_map(|(slot, score)| {
                Some(Memory { score: Some(score / best), ..replica.item(slot)?.clone() })
            });
        Ok(scored.collect())
    }

    /// In a transcript, the words that match are often in the line before or after the one that
    /// holds the answer. So each line gets a share of the best score around it.
    fn with_neighbours(&self, replica: &Replica<Memory>, scores: &HashMap<Slot, f32>) -> Ranking {
        let is_line = |memory: &&Memory| memory.source.is_none() && self.allows(memory);
        // For each line, its own score and its share from each side.
        let mut parts = HashMap::<Slot, (f32, [f32; 2])>::with_capacity(5 * scores.len());
        for (&slot, &score) in scores {
            parts.entry(slot).or_default().0 = score;
            let Some(hit) = replica.item(slot).filter(is_line) else { continue };
            let is_near = |slot: &Slot| {
                let other = replica.item(*slot).filter(is_line);
                other.is_some_and(|other| other.at.duration_since(hit.at).abs() <= SITTING)
            };
            let is_question = hit.text.contains('?') || hit.text.contains('？');
            let weights =
                [NEIGHBOUR_SHARES, if is_question { ANSWER_SHARES } else { NEIGHBOUR_SHARES }];
            for (side, (slots, weights)) in
                replica.around(slot).into_iter().zip(weights).enumerate()
            {
                for (weight, neighbour) in weights.into_iter().zip(slots.take_while(is_near)) {
                    let share = &mut parts.entry(neighbour).or_default().1[side];
                    *share = share.max(weight * score);
                }
            }
        }
        let summed = parts.into_iter().map(|(slot, (own, [a, b]))| (slot, own + a + b));
        summed.filter(|(_, score)| *score > 0.0).collect()
    }
}

/// Drops the lines that would not be among the best `count` even if they were the speaker's.
fn keep_contenders(ranking: &mut Ranking, count: usize) {
    if count < ranking.len() {
        let floor = ranking.select_nth_unstable_by(count, |a, b| b.1.total_cmp(&a.1)).1.1;
        ranking.retain(|(_, score)| score * SPEAKER_FACTOR >= floor);
    }
}

/// Whether `line` starts with a speaker's name, as in `Mara: …`, that the query has too. As a
/// keyword that name counts for little, being on every other line.
fn is_said_by_one_in(query: &str, line: &str) -> bool {
    let speaker = crate::clip(line, MAX_SPEAKER_BYTES).split_once(": ");
    speaker.is_some_and(|(speaker, _)| {
        let speaker = speaker.to_lowercase();
        query
            .split(|c: char| !c.is_alphanumeric())
            .any(|word| speaker.split(' ').next() == Some(word))
    })
}

impl IntoFuture for Search {
    type Output = Result<Vec<Memory>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").field("scope", &self.scope).finish_non_exhaustive()
    }
}
