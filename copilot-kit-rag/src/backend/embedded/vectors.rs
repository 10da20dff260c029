//! Vectors, as one more file of each tantivy segment, and a full scan of them.
//!
//! The file has one row for each passage: a scale as a little-endian `f32`, then each number as
//! a signed byte. A passage without a vector has a scale of 0.

use std::any::Any;
use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tantivy::directory::{OwnedBytes, TerminatingWrite};
use tantivy::index::SegmentComponent;
use tantivy::indexer::DocIdMapping;
use tantivy::schema::document::ErasedDocument;
use tantivy::schema::{Schema, Value};
use tantivy::{
    DocId, PluginMergeContext, PluginWriter, PluginWriterContext, Result, SegmentPlugin,
    SegmentReader, TantivyDocument, TantivyError,
};

use super::ranking::{Address, Best};
use super::schema::VECTOR;
use super::snapshot::{Allowed, Segment, allows};
use crate::quantized::{QuantizedQuery, quantize};

const EXTENSION: &str = "vectors";
const SCALE_BYTES: usize = 4;
/// A scan is shared among the cores in parts of this many rows.
const PART_ROWS: usize = 8192;

/// Scans have threads of their own, so that a search never waits for files being loaded.
static SCANNERS: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().build().ok());

fn component() -> SegmentComponent {
    SegmentComponent::Custom(EXTENSION.into())
}

/// An index with no embedder has empty rows.
fn row_bytes(dimensions: usize) -> usize {
    if dimensions == 0 { 0 } else { SCALE_BYTES + dimensions }
}

pub(super) fn encode(vector: &[f32]) -> Vec<u8> {
    let (scale, numbers) = quantize(vector);
    [&scale.to_le_bytes()[..], &numbers].concat()
}

pub(super) struct Vectors {
    rows: OwnedBytes,
    row_bytes: usize,
}

impl Vectors {
    pub(super) fn open(segment: &SegmentReader, dimensions: usize) -> Result<Self> {
        let (rows, row_bytes) =
            (segment.open_read(component())?.read_bytes()?, row_bytes(dimensions));
        if rows.len() != row_bytes * segment.max_doc() as usize {
            return Err(TantivyError::InternalError("a file of vectors has the wrong size".into()));
        }
        Ok(Self { rows, row_bytes })
    }

    pub(super) fn has(&self, doc: DocId) -> bool {
        self.row(doc).iter().take(SCALE_BYTES).any(|byte| *byte != 0)
    }

    fn row(&self, doc: DocId) -> &[u8] {
        &self.rows[doc as usize * self.row_bytes..][..self.row_bytes]
    }

    fn cosine(&self, doc: DocId, query: &QuantizedQuery) -> f32 {
        let Some((scale, row)) = self.row(doc).split_first_chunk() else { return 0.0 };
        query.cosine(f32::from_le_bytes(*scale), row)
    }
}

pub(super) fn search(segments: &[Allowed], query: &[f32], limit: usize) -> Vec<(Address, f32)> {
    let query = QuantizedQuery::new(query);
    let parts = segments.iter().flat_map(|&(segment, mask)| {
        let starts = (0..segment.size()).step_by(PART_ROWS);
        starts.map(move |start| (segment, mask, start..segment.size().min(start + PART_ROWS)))
    });
    let scan = |mut best: Best, (segment, mask, rows): (&Segment, _, Range<usize>)| {
        for doc in rows.map(|row| row as DocId).filter(|doc| allows(mask, *doc)) {
            let cosine = segment.vectors.cosine(doc, &query);
            if cosine >= best.threshold {
                best.push(Address::new(segment, doc), cosine);
            }
        }
        best
    };
    let rows: usize = segments.iter().map(|(segment, _)| segment.size()).sum();
    let Some(pool) = (rows > PART_ROWS).then(|| SCANNERS.as_ref()).flatten() else {
        return parts.fold(Best::new(limit), scan).finish();
    };
    let shares = parts.par_bridge().fold(|| Best::new(limit), scan).flat_map_iter(Best::finish);
    let mut best = Best::new(limit);
    for (address, cosine) in pool.install(|| shares.collect::<Vec<_>>()) {
        best.push(address, cosine);
    }
    best.finish()
}

pub(super) struct VectorPlugin {
    pub(super) dimensions: usize,
}

impl SegmentPlugin for VectorPlugin {
    fn extensions(&self) -> &[&str] {
        &[EXTENSION]
    }

    fn create_writer(&self, _: &PluginWriterContext) -> Result<Box<dyn PluginWriter>> {
        Ok(Box::new(VectorWriter { rows: Vec::new(), row_bytes: row_bytes(self.dimensions) }))
    }

    /// The index is not sorted, so a merge puts the segments' live passages one after another.
    fn merge(&self, merge: PluginMergeContext) -> Result<()> {
        let mut file = merge.target_segment.open_write(component())?;
        for segment in merge.readers {
            let vectors = Vectors::open(segment, self.dimensions)?;
            segment.doc_ids_alive().try_for_each(|doc| file.write_all(vectors.row(doc)))?;
        }
        Ok(file.terminate()?)
    }
}

struct VectorWriter {
    rows: Vec<u8>,
    row_bytes: usize,
}

impl PluginWriter for VectorWriter {
    fn add_document(
        &mut self,
        doc: DocId,
        document: &dyn ErasedDocument,
        _: &Schema,
    ) -> Result<()> {
        let document = document.as_any().downcast_ref::<TantivyDocument>();
        let row = document.and_then(|document| document.get_first(VECTOR)?.as_custom());
        self.rows.extend_from_slice(row.unwrap_or_default());
        self.rows.resize((doc as usize + 1) * self.row_bytes, 0);
        Ok(())
    }

    fn serialize(
        self: Box<Self>,
        segment: &tantivy::Segment,
        _: Option<&DocIdMapping>,
    ) -> Result<()> {
        let mut file = segment.open_write(component())?;
        file.write_all(&self.rows)?;
        Ok(file.terminate()?)
    }

    fn mem_usage(&self) -> usize {
        self.rows.capacity()
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}
