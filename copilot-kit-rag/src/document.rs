//! What goes into an index, and what it tells about it.

use copilot_kit_core::{Error, Passage, Position, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::load;

const MAX_ID_BYTES: usize = 4096;
/// Every passage carries its document's metadata, so there must not be much.
const MAX_METADATA_BYTES: usize = 16 << 10;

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
        let metadata = serde_json::to_vec(&self.metadata).map_err(Error::other)?;
        limit("a document's metadata", metadata.len(), MAX_METADATA_BYTES)?;
        limit("a document's text", self.bytes(), crate::MAX_FILE_BYTES)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.sections.iter().map(|section| section.text.len()).sum()
    }
}

/// Where a text is best cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// Between paragraphs, then sentences. A line break within a sentence is only wrapping.
    Prose,
    /// As prose, keeping lists, tables and code blocks whole.
    Markdown,
    /// Between lines: code and records.
    Lines,
}

/// The text under one heading, or on one page. No passage spans two sections.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub(crate) text: String,
    pub(crate) layout: Layout,
    /// The headings above it, outermost first, joined by ` > `.
    pub(crate) heading: Option<String>,
    pub(crate) page: Option<u32>,
    /// Offsets in `text`, each with the line of the source that the text from there on is from.
    pub(crate) lines: Vec<(usize, u32)>,
}

impl Section {
    pub(crate) fn empty(layout: Layout) -> Self {
        Self { text: String::new(), layout, heading: None, page: None, lines: Vec::new() }
    }

    /// A section that is a whole file.
    pub(crate) fn whole(text: String, layout: Layout) -> Self {
        Self { lines: line_starts(&text).zip(1..).collect(), text, ..Self::empty(layout) }
    }

    /// Appends text that is from one line of the source.
    pub(crate) fn push(&mut self, text: &str, line: Option<u32>) {
        if let Some(line) = line
            && self.lines.last().is_none_or(|last| last.1 != line)
        {
            self.lines.push((self.text.len(), line));
        }
        self.text.push_str(text);
    }

    /// Where a non-empty range of the text is in the source.
    pub(crate) fn position(&self, range: &std::ops::Range<usize>) -> Option<Position> {
        let line = |offset| {
            let after = self.lines.partition_point(|(start, _)| *start <= offset);
            Some(self.lines.get(after.saturating_sub(1))?.1)
        };
        match self.page {
            Some(page) => Some(Position::Page(page)),
            None => Some(Position::Lines(line(range.start)?, line(range.end - 1)?)),
        }
    }
}

/// The offset at which each line starts.
pub(crate) fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1))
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
