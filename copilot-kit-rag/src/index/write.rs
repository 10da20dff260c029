//! Adding and deleting: cut, analyse, embed, store.

use std::collections::HashSet;
use std::sync::Arc;

use copilot_kit_core::{Error, Passage, Result};
use jiff::Timestamp;
use rayon::prelude::*;
use tokio::sync::mpsc;

use super::{Index, Shared};
use crate::analysis::joined_terms;
use crate::backend::{Chunk, Entry, Fingerprint, Record};
use crate::document::title;
use crate::embed::embed_passages;
use crate::error::blocking;
use crate::filter::facets;
use crate::{Document, DocumentInfo, Skipped};

/// How much text is prepared at once.
const BATCH_BYTES: usize = 512 << 10;
/// How many batches are stored in one step, if they need no embedding. Embedded ones are stored
/// at once, so that a crash loses little of that slow work.
const BATCHES_PER_STEP: usize = 56;
/// What a document counts for in a batch, besides its text.
const DOCUMENT_BYTES: usize = 256;
/// A document below this size needs little or no cutting.
const SHORT_BYTES: usize = 2 << 10;
/// How many passages are embedded between two reports of progress.
const EMBEDDED_AT_ONCE: usize = 128;
/// How much of a title, and of the end of a heading path, is searched with each passage.
const MAX_CONTEXT_BYTES: usize = 300;

pub(super) type OnProgress = Arc<dyn Fn(IndexProgress) + Send + Sync>;

/// How far a call that adds or syncs has come.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct IndexProgress {
    /// How many documents or files it is through with.
    pub done: usize,
    /// How many there are, if that is known.
    pub total: Option<usize>,
    /// How many passages it has embedded. This moves within a long document too.
    pub embedded: usize,
    /// A file that it has just skipped.
    pub skipped: Option<Skipped>,
}

/// A document that lacks only its vectors.
pub(super) struct Prepared {
    entry: Entry,
    /// The numbers of the chunks to embed, each with the text to embed.
    to_embed: Vec<(usize, String)>,
}

impl Index {
    /// Adds a document, or replaces the owner's one with the same id, in one atomic step. On
    /// return it is searchable, and in a stored index it is on disk.
    pub async fn add(&self, document: Document) -> Result<DocumentInfo> {
        self.author()?;
        let mut progress = IndexProgress { total: Some(1), ..IndexProgress::default() };
        let entries = self.entries(vec![document], &mut progress).await?;
        let info = entries.first().map(|entry| entry.record.info.clone());
        self.store(entries).await?;
        info.ok_or_else(|| Error::other("a document was lost on its way to the index"))
    }

    /// Adds many documents, far faster than one by one, and returns how many.
    ///
    /// They are taken and stored in batches, so memory does not grow with their number. Each is
    /// atomic. After an error the earlier batches stay, and the call can be repeated.
    pub async fn add_all(
        &self,
        documents: impl IntoIterator<Item = Document, IntoIter: Send>,
    ) -> Result<usize> {
        let (owner, mut documents) = (self.author()?, documents.into_iter().fuse());
        let (least, most) = documents.size_hint();
        let mut progress =
            IndexProgress { total: most.filter(|most| *most == least), ..IndexProgress::default() };
        let mut take = move || next_batch(&mut documents, BATCH_BYTES, Document::bytes);
        let batches_per_step = if self.shared.embedder.is_some() { 1 } else { BATCHES_PER_STEP };
        let mut first = self.entries(take(), &mut progress).await?;
        while !first.is_empty() {
            let (sender, batches) = mpsc::channel(1);
            let feed = async {
                let mut open = sender.send(latest(first)).await.is_ok();
                for _ in 1..batches_per_step {
                    let batch = take();
                    if !open || batch.is_empty() {
                        break;
                    }
                    open = sender
                        .send(latest(self.entries(batch, &mut progress).await?))
                        .await
                        .is_ok();
                }
                drop(sender);
                self.entries(take(), &mut progress).await
            };
            let (stored, next) = tokio::join!(self.backend().put(&owner, batches), feed);
            first = stored.and(next)?;
        }
        Ok(progress.done)
    }

    /// Deletes the owner's document with this id, and tells whether there was one.
    pub async fn delete(&self, id: &str) -> Result<bool> {
        Ok(self.backend().delete(&self.keeper()?, vec![id.into()]).await? > 0)
    }

    async fn entries(
        &self,
        documents: Vec<Document>,
        progress: &mut IndexProgress,
    ) -> Result<Vec<Entry>> {
        let shared = self.shared.clone();
        // Storing short documents takes as long as preparing them, so the writer is left a core.
        let is_light = shared.embedder.is_none() && documents.len() > BATCH_BYTES / SHORT_BYTES;
        let threads = rayon::current_num_threads().max(2) - 1;
        let share = if is_light { documents.len() / threads } else { 1 };
        let documents = documents.into_par_iter().with_min_len(share);
        let prepare = move || documents.map(|new| shared.prepare(new, None)).collect();
        self.embed(blocking(prepare).await?, progress).await
    }

    async fn embed(
        &self,
        documents: Vec<Prepared>,
        progress: &mut IndexProgress,
    ) -> Result<Vec<Entry>> {
        let (mut entries, mut places, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        for Prepared { entry, to_embed } in documents {
            for (chunk, text) in to_embed {
                places.push((entries.len(), chunk));
                texts.push(text);
            }
            entries.push(entry);
        }
        let before = progress.done;
        if let Some(embedder) = &self.shared.embedder {
            for (places, texts) in
                places.chunks(EMBEDDED_AT_ONCE).zip(texts.chunks(EMBEDDED_AT_ONCE))
            {
                for (&(entry, chunk), vector) in
                    places.iter().zip(embed_passages(&**embedder, texts).await?)
                {
                    entries[entry].chunks[chunk].vector = Some(vector);
                    progress.done = before + entry;
                }
                progress.embedded += texts.len();
                self.report(progress);
            }
        }
        progress.done = before + entries.len();
        self.report(progress);
        Ok(entries)
    }

    /// Embeds and stores documents, in steps that a crash does not undo.
    pub(super) async fn ingest(
        &self,
        documents: Vec<Prepared>,
        progress: &mut IndexProgress,
    ) -> Result<()> {
        let mut documents = documents.into_iter();
        while documents.len() > 0 {
            let slow =
                |document: &Prepared| document.to_embed.iter().map(|(_, text)| text.len()).sum();
            let step = next_batch(&mut documents, BATCH_BYTES, slow);
            self.store(self.embed(step, progress).await?).await?;
        }
        Ok(())
    }

    async fn store(&self, entries: Vec<Entry>) -> Result<()> {
        let (sender, batches) = mpsc::channel(1);
        sender.try_send(latest(entries)).map_err(|error| Error::other(error.to_string()))?;
        drop(sender);
        self.backend().put(&self.keeper()?, batches).await
    }

    pub(super) fn report(&self, progress: &IndexProgress) {
        if let Some(report) = &self.shared.on_progress {
            report(progress.clone());
        }
    }
}

impl Shared {
    pub(super) fn prepare(
        &self,
        document: Document,
        file: Option<Fingerprint>,
    ) -> Result<Prepared> {
        document.validate()?;
        let Document { id, source, metadata, sections } = document;
        let (title, embedder) = (title(&metadata), self.embedder.as_deref());
        let cited = source.as_deref().unwrap_or(&id);
        let (mut chunks, mut to_embed) = (Vec::with_capacity(1), Vec::new());
        for section in &sections {
            let context = context(title, section.heading.as_deref());
            // The model sees a passage's source and heading, so a title must be in one of them.
            let titles = [title.filter(|title| !cited.contains(title)), section.heading.as_deref()];
            let heading = titles.into_iter().flatten().collect::<Vec<_>>().join(" > ");
            for range in self.chunking.fitted(&section.text, section.layout, &context, embedder)? {
                let mut passage = Passage::new(cited, &section.text[range.clone()]);
                passage.id = format!("{id}#{}", chunks.len());
                passage.heading = (!heading.is_empty()).then(|| heading.clone());
                passage.position = section.position(&range);
                passage.metadata = metadata.clone();
                let searched = [&context[..], &passage.text].concat();
                chunks.push(Chunk { passage, terms: joined_terms(&searched), vector: None });
                if embedder.is_some_and(|embedder| embedder.reads(&searched)) {
                    to_embed.push((chunks.len() - 1, searched));
                }
            }
        }
        let facets = facets(&metadata);
        let info =
            DocumentInfo { id, source, metadata, chunks: chunks.len(), added: Timestamp::now() };
        Ok(Prepared { entry: Entry { record: Record { info, file }, facets, chunks }, to_embed })
    }
}

/// Takes items until they fill `room` bytes.
pub(super) fn next_batch<T>(
    items: &mut impl Iterator<Item = T>,
    mut room: usize,
    bytes: impl Fn(&T) -> usize,
) -> Vec<T> {
    let mut batch = Vec::new();
    while room > 0
        && let Some(item) = items.next()
    {
        room = room.saturating_sub(bytes(&item) + DOCUMENT_BYTES);
        batch.push(item);
    }
    batch
}

/// Of documents with one id, keeps the last.
fn latest(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut ids = HashSet::new();
    entries.reverse();
    entries.retain(|entry| ids.insert(entry.record.info.id.clone()));
    entries.reverse();
    entries
}

/// What goes before each passage of a section when it is analysed and embedded.
fn context(title: Option<&str>, heading: Option<&str>) -> String {
    let title = title.map(|title| &title[..title.floor_char_boundary(MAX_CONTEXT_BYTES)]);
    let heading = heading
        .map(|path| &path[path.ceil_char_boundary(path.len().saturating_sub(MAX_CONTEXT_BYTES))..]);
    [title, heading].into_iter().flatten().flat_map(|part| [part, "\n"]).collect()
}
