//! This process's copy of one scope, and its indexes.

use std::collections::{BTreeMap, BTreeSet};

use copilot_kit_rag::parts::{DEPTH, KeywordIndex};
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
    /// A slot is never used again, so the indexes only grow at their ends.
    slots: Vec<Option<Entry<T>>>,
    /// For each slot, the one before it in time and the one after it.
    neighbours: Vec<[Option<Slot>; 2]>,
    keywords: KeywordIndex,
    vectors: Rows,
    by_id: HashMap<String, Slot>,
    by_label: HashMap<String, BTreeSet<Slot>>,
    by_time: BTreeMap<(Timestamp, u64), Slot>,
}

impl<T> Default for Replica<T> {
    fn default() -> Self {
        let (head, slots, neighbours, keywords, vectors) = Default::default();
        let (by_id, by_label, by_time) = Default::default();
        Self { head, slots, neighbours, keywords, vectors, by_id, by_label, by_time }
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
    pub(crate) fn around(&self, slot: Slot) -> [impl Iterator<Item = Slot>; 2] {
        [0, 1].map(|side| {
            let next = move |slot: &Slot| self.neighbours[*slot][side];
            std::iter::successors(next(&slot), next)
        })
    }

    fn link(&mut self, before: Option<Slot>, after: Option<Slot>) {
        if let Some(before) = before {
            self.neighbours[before][1] = after;
        }
        if let Some(after) = after {
            self.neighbours[after][0] = before;
        }
    }

    pub(super) fn insert(&mut self, mut entry: Entry<T>) {
        self.remove(entry.item.id());
        let slot = self.slots.len();
        self.keywords.push(&entry.item.text().unwrap_or_default());
        for label in entry.item.labels() {
            self.by_label.entry(label).or_default().insert(slot);
        }
        self.by_id.insert(entry.item.id().into(), slot);
        let before = self.by_time.range(..place(&entry)).next_back().map(|(_, slot)| *slot);
        let after = self.by_time.range(place(&entry)..).next().map(|(_, slot)| *slot);
        self.neighbours.push([None; 2]);
        self.link(before, Some(slot));
        self.link(Some(slot), after);
        self.by_time.insert(place(&entry), slot);
        self.vectors.push(&mut entry.vector);
        self.slots.push(Some(entry));
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(slot) = self.by_id.remove(id) else { return };
        let Some(entry) = self.slots[slot].take() else { return };
        self.keywords.remove(slot);
        let [before, after] = self.neighbours[slot];
        self.link(before, after);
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
    pub(super) fn by_keyword(&self, query: &str, allows: impl Fn(&T) -> bool) -> Ranking {
        self.best(self.keywords.scores(query).into_iter(), allows)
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
