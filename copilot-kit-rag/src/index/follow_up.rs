//! Finds the subject of a follow-up, such as "and on Sundays?", with no call to a model.

use copilot_kit_core::{Passage, Result};

use super::{Index, MAX_LIMIT};
use crate::analysis::content_words;
use crate::score::blend;

/// A question with fewer content words than this leans on the ones before it.
const NAMES_ITS_SUBJECT: usize = 3;
/// A question with this many is searched alone.
const STANDS_ALONE: usize = 8;
/// How many earlier questions are read, and how much of each.
pub(super) const LOOK_BACK: usize = 4;
const MAX_EARLIER_BYTES: usize = 400;

impl Index {
    /// Like [`search`](Self::search), for a question that comes after `earlier` ones, oldest
    /// first. An agent does this by itself.
    ///
    /// A short question is searched both alone and with those before it. A passage that both
    /// searches find comes first, so a follow-up keeps its subject, and a new subject wins.
    pub async fn search_after(
        &self,
        earlier: &[impl AsRef<str>],
        query: &str,
    ) -> Result<Vec<Passage>> {
        let own_words = content_words(&query[..query.floor_char_boundary(MAX_EARLIER_BYTES)]);
        if earlier.is_empty() || own_words >= STANDS_ALONE || !(1..=MAX_LIMIT).contains(&self.limit)
        {
            return self.search(query).await;
        }
        let mut thread = query.to_owned();
        for question in earlier.iter().rev().take(LOOK_BACK).map(AsRef::as_ref) {
            let question = &question[..question.floor_char_boundary(MAX_EARLIER_BYTES)];
            thread = format!("{question}\n{thread}");
            if content_words(question) >= NAMES_ITS_SUBJECT {
                break;
            }
        }
        let deep = self.limit(self.limit.max(20));
        let (alone, together) = tokio::try_join!(deep.candidates(query), deep.candidates(&thread))?;

        let mut passages: Vec<Passage> = Vec::new();
        let [alone, together] = [alone, together].map(|found| {
            let numbered = found.into_iter().map(|passage| {
                let same = |other: &Passage| other.id == passage.id && other.text == passage.text;
                let (known, score) = (passages.iter().position(same), passage.score);
                passages.extend(known.is_none().then_some(passage));
                (known.unwrap_or(passages.len() - 1), score)
            });
            numbered.collect::<Vec<_>>()
        });
        let own_weight = match own_words {
            0 => 0.0,
            words if words < NAMES_ITS_SUBJECT => 0.48,
            _ => 0.6,
        };
        let blended = blend([(&alone[..], own_weight), (&together[..], 1.0 - own_weight)]);
        let best = blended.into_iter().filter(|(_, score)| *score > 0.0);
        self.finish(&thread, best.map(|(n, score)| passages[n].clone().score(score)).collect())
            .await
    }
}
