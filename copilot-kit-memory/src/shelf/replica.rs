//! This process's copy of one scope, and its indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use copilot_kit_rag::analysis::{Keyword, terms};
use copilot_kit_rag::score::{DEPTH, bm25, rarity};
use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::vector::{Rows, Vector};
use super::{Head, Item};

/// Where an item is in a [`Replica`], while that is locked.
pub(crate) type Slot = usize;
/// Best first.
pub(crate) type Ranking = Vec<(Slot, f32)>;

/// An item as it is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<T> {
    /// Counts up in the order in which items were added.
    pub(super) serial: u64,
    pub(super) item: T,
    pub(super) vector: Vector,
}

pub(crate) struct Replica<T> {
    /// The stored head that it is a copy as of.
    pub(super) head: Option<Head>,
    /// A slot is never used again, so a posting that points at an empty one is just skipped.
    slots: Vec<Option<Entry<T>>>,
    /// How many terms each slot has.
    lengths: Vec<u32>,
    total_length: u64,
    vectors: Rows,
    by_id: HashMap<String, Slot>,
    by_label: HashMap<String, BTreeSet<Slot>>,
    by_time: BTreeMap<(Timestamp, u64), Slot>,
    /// For each term, the slots that have it, and how often.
    postings: HashMap<String, Vec<(u32, u32)>>,
}

impl<T> Default for Replica<T> {
    fn default() -> Self {
        let (head, slots, lengths, total_length, vectors) = Default::default();
        let (by_id, by_label, by_time, postings) = Default::default();
        Self { head, slots, lengths, total_length, vectors, by_id, by_label, by_time, postings }
    }
}

impl<T: Item> Replica<T> {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// The time, which is never before the last change, whatever the clocks say.
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::now().max(self.head.as_ref().map_or(Timestamp::MIN, |head| head.clock))
    }

    /// Whether most of its slots are empty, so that it is worth loading again.
    pub(super) fn is_worn(&self) -> bool {
        self.slots.len() > 2 * self.len() + 1024
    }

    pub(super) fn entry(&self, slot: Slot) -> Option<&Entry<T>> {
        self.slots[slot].as_ref()
    }

    pub(crate) fn item(&self, slot: Slot) -> Option<&T> {
        self.entry(slot).map(|entry| &entry.item)
    }

    pub(crate) fn slot(&self, id: &str) -> Option<Slot> {
        self.by_id.get(id).copied()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&T> {
        self.item(self.slot(id)?)
    }

    pub(crate) fn labelled(&self, label: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.by_label.get(label).into_iter().flatten().filter_map(|slot| self.item(*slot))
    }

    /// Oldest first, and then in the order of adding.
    pub(crate) fn items(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.by_time.values().filter_map(|slot| self.item(*slot))
    }

    /// The slots before and after one in time, each nearest first.
    pub(crate) fn around(&self, slot: Slot) -> [Box<dyn Iterator<Item = Slot> + '_>; 2] {
        let place = self.entry(slot).map(place).unwrap_or_default();
        let before = self.by_time.range(..place).rev();
        let after = self.by_time.range((Excluded(place), Unbounded));
        [Box::new(before.map(|(_, slot)| *slot)), Box::new(after.map(|(_, slot)| *slot))]
    }

    pub(super) fn insert(&mut self, mut entry: Entry<T>) {
        self.remove(entry.item.id());
        let slot = self.slots.len();
        let mut terms = entry.item.text().map(|text| terms(&text)).unwrap_or_default();
        self.lengths.push(terms.len() as u32);
        self.total_length += terms.len() as u64;
        terms.sort_unstable();
        for same in terms.chunk_by_mut(|a, b| a == b) {
            let posting = (slot as u32, same.len() as u32);
            self.postings.entry(std::mem::take(&mut same[0])).or_default().push(posting);
        }
        for label in entry.item.labels() {
            self.by_label.entry(label).or_default().insert(slot);
        }
        self.by_id.insert(entry.item.id().into(), slot);
        self.by_time.insert(place(&entry), slot);
        self.vectors.push(&mut entry.vector);
        self.slots.push(Some(entry));
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(slot) = self.by_id.remove(id) else { return };
        let Some(entry) = self.slots[slot].take() else { return };
        self.total_length -= u64::from(std::mem::take(&mut self.lengths[slot]));
        self.by_time.remove(&place(&entry));
        for label in entry.item.labels() {
            if self
                .by_label
                .get_mut(&label)
                .is_some_and(|slots| slots.remove(&slot) && slots.is_empty())
            {
                self.by_label.remove(&label);
            }
        }
    }

    /// By BM25.
    pub(super) fn by_keyword(&self, keywords: &[Keyword], allows: impl Fn(&T) -> bool) -> Ranking {
        let mean_length = self.total_length as f32 / self.len() as f32;
        let postings = |term: &str| {
            let all = self.postings.get(term).into_iter().flatten();
            all.filter(|(slot, _)| self.lengths[*slot as usize] > 0)
        };
        let mut scores = vec![0.0; self.slots.len()];
        for keyword in keywords {
            let matching = keyword.forms.iter().map(|form| postings(&form.term).count()).sum();
            let rarity = rarity(matching, self.len());
            for form in keyword.forms.iter().filter(|form| form.weight > 0.0) {
                for &(slot, count) in postings(&form.term) {
                    let length = self.lengths[slot as usize] as f32;
                    scores[slot as usize] +=
                        form.weight * rarity * bm25(count as f32, length, mean_length);
                }
            }
        }
        self.best(scores.into_iter(), allows)
    }

    /// By cosine, of the items whose vectors are here.
    pub(super) fn by_vector(&self, query: &[f32], allows: impl Fn(&T) -> bool) -> Ranking {
        self.best(self.vectors.cosines(query), allows)
    }

    /// The best that it `allows`, given each slot's score. Most items are never looked at.
    fn best(&self, scores: impl Iterator<Item = f32>, allows: impl Fn(&T) -> bool) -> Ranking {
        let (mut best, mut floor) = (Ranking::with_capacity(4 * DEPTH), f32::MIN_POSITIVE);
        let cut = |best: &mut Ranking| {
            let last = best.select_nth_unstable_by(DEPTH - 1, |a, b| self.order(a, b)).1.1;
            best.truncate(DEPTH);
            last
        };
        for (slot, score) in scores.enumerate() {
            if score >= floor && self.item(slot).is_some_and(&allows) {
                best.push((slot, score));
                if best.len() == 4 * DEPTH {
                    floor = cut(&mut best);
                }
            }
        }
        if best.len() > DEPTH {
            cut(&mut best);
        }
        self.sorted(best)
    }

    /// Best first. Ties go to the newer item, so every process ranks alike.
    pub(crate) fn sorted(&self, mut scored: Ranking) -> Ranking {
        scored.sort_unstable_by(|a, b| self.order(a, b));
        scored
    }

    fn order(&self, a: &(Slot, f32), b: &(Slot, f32)) -> std::cmp::Ordering {
        let place = |slot| self.entry(slot).map(place);
        b.1.total_cmp(&a.1).then_with(|| place(b.0).cmp(&place(a.0)))
    }
}

fn place<T: Item>(entry: &Entry<T>) -> (Timestamp, u64) {
    (entry.item.time(), entry.serial)
}
