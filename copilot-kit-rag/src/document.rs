//! What goes into an index, and what it tells about it.

use copilot_kit_core::{Error, Passage, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::load;
use crate::section::{Layout, Section};

const MAX_ID_BYTES: usize = 4096;
/// Every passage carries its document's metadata, so there must not be much.
const MAX_METADATA_BYTES: usize = 16 << 10;
/// Well under the depth at which stored JSON could no longer be read back.
const MAX_METADATA_DEPTH: usize = 32;

/// A text to index, with an id that is unique for its owner.
///
/// ```
/// use copilot_kit_rag::Document;
///
/// let note = Document::new("hours", "We open at 9.").title("Opening hours").meta("year", 2026);
/// let upload = Document::from_bytes("faq.html", b"<h1>Returns</h1><p>Within 30 days.")?;
/// # Ok::<(), copilot_kit_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Document {
    pub(crate) id: String,
    pub(crate) source: Option<String>,
    pub(crate) metadata: Map<String, Value>,
    pub(crate) sections: Vec<Section>,
}

impl Document {
    /// A document of plain text.
    pub fn new(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self::of(id, vec![Section::whole(text.into(), Layout::Prose)])
    }

    /// A document of Markdown, whose passages will know their headings.
    pub fn markdown(id: impl Into<String>, text: &str) -> Self {
        Self::of(id, load::markdown(text))
    }

    pub(crate) fn of(id: impl Into<String>, sections: Vec<Section>) -> Self {
        Self { id: id.into(), source: None, metadata: Map::new(), sections }
    }

    /// Sets the id.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Sets the title, which is searched with every passage. It is the metadata field `title`.
    pub fn title(self, title: impl Into<String>) -> Self {
        self.meta("title", title.into())
    }

    /// Sets what citations show, such as a URL. The default is the id.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Sets a metadata field, to [filter](crate::Filter) by. All of them may take 16 KiB.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The text, without its headings.
    pub fn text(&self) -> String {
        self.sections.iter().map(|section| section.text.trim()).collect::<Vec<_>>().join("\n\n")
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.sections.iter().all(|section| section.text.trim().is_empty())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let id = &self.id;
        let limit = |what: &str, size, limit| match size > limit {
            true => Err(Error::too_large(what, size, limit, "bytes")),
            false => Ok(()),
        };
        limit("a document's id", id.len(), MAX_ID_BYTES)?;
        if id.trim().is_empty() || id.contains('\0') {
            return Err(Error::invalid("a document's id is blank, or holds a NUL character"));
        }
        if self.is_blank() {
            return Err(Error::invalid(format!("the document {id:?} has no text")));
        }
        limit("a document's source", self.source.as_ref().map_or(0, String::len), MAX_ID_BYTES)?;
        let depth = depth(&self.metadata);
        if depth > MAX_METADATA_DEPTH {
            return Err(Error::too_large(
                "a document's metadata",
                depth,
                MAX_METADATA_DEPTH,
                "levels",
            ));
        }
        let metadata = serde_json::to_vec(&self.metadata).map_err(Error::other)?;
        limit("a document's metadata", metadata.len(), MAX_METADATA_BYTES)?;
        limit("a document's text", self.bytes(), crate::MAX_FILE_BYTES)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.sections.iter().map(|section| section.text.len()).sum()
    }
}

fn depth(metadata: &Map<String, Value>) -> usize {
    let (mut level, mut depth) = (Vec::from_iter(metadata.values()), 0);
    while !level.is_empty() {
        let items = level.iter().filter_map(|value| value.as_array()).flatten();
        let fields = level.iter().filter_map(|value| value.as_object()).flat_map(Map::values);
        (level, depth) = (items.chain(fields).collect(), depth + 1);
    }
    depth
}

/// What an index knows about one of its documents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DocumentInfo {
    /// Its id.
    pub id: String,
    /// Its source, if one was set.
    pub source: Option<String>,
    /// Its metadata.
    pub metadata: Map<String, Value>,
    /// How many passages it was cut into.
    pub chunks: usize,
    /// When it was added, or last replaced.
    pub added: Timestamp,
}

impl DocumentInfo {
    /// Its title, if one was set.
    pub fn title(&self) -> Option<&str> {
        title(&self.metadata)
    }
}

pub(crate) fn title(metadata: &Map<String, Value>) -> Option<&str> {
    metadata.get("title")?.as_str().filter(|title| !title.trim().is_empty())
}

/// Reads what an [`Index`](crate::Index) puts in its passages, whose ids are `DOCUMENT#CHUNK`.
pub trait PassageExt {
    /// The id of the passage's document.
    fn document(&self) -> &str;
    /// The passage's number within its document, from 0.
    fn chunk(&self) -> usize;
    /// The title of the passage's document.
    fn title(&self) -> Option<&str>;
}

impl PassageExt for Passage {
    fn document(&self) -> &str {
        self.id.rsplit_once('#').map_or(&self.id, |(document, _)| document)
    }

    fn chunk(&self) -> usize {
        self.id.rsplit_once('#').and_then(|(_, chunk)| chunk.parse().ok()).unwrap_or(0)
    }

    fn title(&self) -> Option<&str> {
        title(&self.metadata)
    }
}
