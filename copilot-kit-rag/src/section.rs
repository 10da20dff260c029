//! A document's text, in the parts that a loader gives and the chunker cuts.

use std::ops::Range;

use copilot_kit_core::Position;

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
    /// Offsets in `text`, each with the line of the source that the text from there on is from.
    pub(crate) places: Vec<(usize, u32)>,
    /// The places are pages, not lines.
    pub(crate) paged: bool,
}

impl Section {
    pub(crate) fn empty(layout: Layout) -> Self {
        Self { text: String::new(), layout, heading: None, places: Vec::new(), paged: false }
    }

    /// A section that is a whole file.
    pub(crate) fn whole(text: String, layout: Layout) -> Self {
        Self { places: line_starts(&text).zip(1..).collect(), text, ..Self::empty(layout) }
    }

    /// Appends text that is from one line or page of the source.
    pub(crate) fn push(&mut self, text: &str, place: u32) {
        if self.places.last().is_none_or(|last| last.1 != place) {
            self.places.push((self.text.len(), place));
        }
        self.text.push_str(text);
    }

    /// Where a non-empty range of the text is in the source.
    pub(crate) fn position(&self, range: &Range<usize>) -> Option<Position> {
        let place = |offset| {
            let after = self.places.partition_point(|(start, _)| *start <= offset);
            Some(self.places.get(after.saturating_sub(1))?.1)
        };
        let (first, last) = (place(range.start)?, place(range.end - 1)?);
        Some(if self.paged { Position::Page(first) } else { Position::Lines(first, last) })
    }
}

/// The offset at which each line starts.
pub(crate) fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1))
}
