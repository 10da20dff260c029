//! How a passage is laid out as a tantivy document.

use tantivy::TantivyDocument;
use tantivy::schema::{
    FAST, Field, INDEXED, IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions,
};

use super::vectors;
use crate::backend::Entry;

/// The passage's terms, separated by spaces.
pub(super) const TERMS: Field = Field::from_field_id(0);
/// Its document's [`key`].
pub(super) const KEY: Field = Field::from_field_id(1);
/// Its owner's key.
pub(super) const OWNER: Field = Field::from_field_id(2);
/// Its owner's key again, on only the first passage of a document.
pub(super) const FIRST: Field = Field::from_field_id(3);
pub(super) const FACETS: Field = Field::from_field_id(4);
/// The passage, as JSON.
pub(super) const PASSAGE: Field = Field::from_field_id(5);
/// The document's record as JSON, on only its first passage.
pub(super) const RECORD: Field = Field::from_field_id(6);
pub(super) const VECTOR: Field = Field::from_field_id(7);
/// A number that rises with each passage written.
pub(super) const ORDER: Field = Field::from_field_id(8);
pub(super) const ORDER_NAME: &str = "order";

/// The fields, in the order of their ids.
pub(super) fn schema() -> Schema {
    let terms = TextFieldIndexing::default()
        .set_tokenizer("whitespace")
        .set_index_option(IndexRecordOption::WithFreqs);
    let mut schema = Schema::builder();
    schema.add_text_field("terms", TextOptions::default().set_indexing_options(terms));
    for name in ["key", "owner", "first", "facets"] {
        schema.add_bytes_field(name, INDEXED);
    }
    schema.add_text_field("passage", STORED);
    schema.add_text_field("record", STORED);
    schema.add_custom_field("vector", "vector", serde_json::json!({}));
    schema.add_u64_field(ORDER_NAME, FAST);
    schema.build()
}

pub(super) fn key(owner: &str, id: &str) -> Vec<u8> {
    [owner, "\0", id].concat().into_bytes()
}

pub(super) fn documents(
    owner: &str,
    entry: &Entry,
    first: u64,
) -> impl Iterator<Item = serde_json::Result<TantivyDocument>> {
    let key = key(owner, &entry.record.info.id);
    entry.chunks.iter().zip(first..).map(move |(chunk, order)| {
        let passage = serde_json::to_string(&chunk.passage)?;
        let mut document = TantivyDocument::with_capacity(chunk.terms.len() + passage.len() + 256);
        document.add_text(TERMS, &chunk.terms);
        document.add_bytes(KEY, &key);
        document.add_bytes(OWNER, owner.as_bytes());
        document.add_text(PASSAGE, &passage);
        document.add_u64(ORDER, order);
        for facet in &entry.facets {
            document.add_bytes(FACETS, facet);
        }
        if order == first {
            document.add_bytes(FIRST, owner.as_bytes());
            document.add_text(RECORD, serde_json::to_string(&entry.record)?);
        }
        if let Some(vector) = &chunk.vector {
            document.add_custom(VECTOR, &vectors::encode(vector));
        }
        Ok(document)
    })
}
