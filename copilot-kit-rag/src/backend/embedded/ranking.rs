//! Keeps the best passages of a scan.

use tantivy::DocId;

use super::snapshot::Segment;

/// A passage in a snapshot. Passages sort in the order that they were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    order: u64,
    pub(super) segment: usize,
    pub(super) doc: DocId,
}

impl Address {
    pub(super) fn new(segment: &Segment, doc: DocId) -> Self {
        Self { order: segment.order.first(doc).unwrap_or(0), segment: segment.number, doc }
    }
}

pub(super) struct Best {
    kept: Vec<(Address, f32)>,
    limit: usize,
    /// A lower score has no chance. It is never as low as 0.
    pub(super) threshold: f32,
}

impl Best {
    pub(super) fn new(limit: usize) -> Self {
        Self { kept: Vec::with_capacity(limit * 2), limit, threshold: f32::MIN_POSITIVE }
    }

    pub(super) fn push(&mut self, address: Address, score: f32) {
        self.kept.push((address, score));
        if self.kept.len() >= self.limit * 2 {
            self.prune();
        }
    }

    pub(super) fn finish(mut self) -> Vec<(Address, f32)> {
        self.prune();
        self.kept
    }

    fn prune(&mut self) {
        self.kept.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        self.kept.truncate(self.limit);
        if let Some((_, last)) = self.kept.last().filter(|_| self.kept.len() == self.limit) {
            self.threshold = *last;
        }
    }
}
