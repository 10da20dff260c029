//! Writes passages into new segments, on the one thread that an index has for writing.
//!
//! Tantivy's own writer queues 10,000 passages, and starts a thread for each commit. The allocator
//! keeps freed memory by thread, so together those would double a bulk load's peak.

use std::collections::HashSet;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use copilot_kit_core::{Error, Result};
use tantivy::indexer::{AddOperation, SegmentWriter};
use tantivy::query::{BooleanQuery, RangeQuery, TermSetQuery};
use tantivy::{IndexWriter, Term};
use tokio::sync::oneshot;

use super::schema::{self, KEY, ORDER};
use super::snapshot::Snapshot;
use crate::backend::Entry;

/// A segment is finished when it takes this much memory.
const SEGMENT_BYTES: usize = 64 << 20;
/// Sizes the table of terms that a segment starts with. It is small, since most hold one document.
const FIRST_BYTES: usize = 256 << 10;

/// A thread that runs writes in turn. It ends when this is dropped.
pub(super) struct Writes(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Writes {
    pub(super) fn start() -> Result<Self> {
        let (sender, writes) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new().name("index-writer".into()).spawn(move || {
            // A panic fails its own write, whose reply is dropped, and no other.
            writes.into_iter().for_each(|write| _ = catch_unwind(AssertUnwindSafe(write)));
        })?;
        Ok(Self(sender))
    }

    /// Runs `write`, unless the caller is gone by its turn.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        _ = self.0.send(Box::new(move || {
            if !reply.is_closed() {
                _ = reply.send(write());
            }
        }));
        outcome.await.map_err(|_| Error::other("a write to the index panicked"))?
    }
}

/// Adds `entries`, and deletes the earlier passages under their keys.
pub(super) fn put(
    before: &Snapshot,
    writer: &IndexWriter,
    owner: &str,
    entries: impl Iterator<Item = Entry>,
) -> tantivy::Result<()> {
    let first = before.next_order();
    let (mut entries, mut order) = (entries.peekable(), first);
    let (mut written, mut stored, mut repeated) = (HashSet::new(), Vec::new(), Vec::new());
    while entries.peek().is_some() {
        let segment = writer.new_segment();
        let mut passages = SegmentWriter::for_segment(FIRST_BYTES, segment.clone())?;
        while passages.mem_usage() < SEGMENT_BYTES
            && let Some(entry) = entries.next()
        {
            let key = schema::key(owner, &entry.record.info.id);
            if !written.insert(key.clone()) {
                repeated.push((vec![key], order));
            } else if before.has(&key)? {
                stored.push(key);
            }
            for document in schema::documents(owner, &entry, order) {
                passages.add_document(AddOperation { opstamp: 0, document: document? })?;
            }
            order += entry.chunks.len() as u64;
        }
        let segment = segment.with_max_doc(passages.max_doc());
        passages.finalize()?;
        segment.meta().untrack_temp_docstore();
        writer.add_segment(segment.meta().clone())?;
    }
    // A delete reaches every segment, the new ones too, so each says how far it goes.
    repeated.extend((!stored.is_empty()).then_some((stored, first)));
    for (keys, until) in repeated {
        let keys = TermSetQuery::new(keys.iter().map(|key| Term::from_field_bytes(KEY, key)));
        let until = Bound::Excluded(Term::from_field_u64(ORDER, until));
        let earlier = RangeQuery::new(Bound::Unbounded, until);
        let both = BooleanQuery::intersection(vec![Box::new(keys), Box::new(earlier)]);
        writer.delete_query(Box::new(both))?;
    }
    Ok(())
}
