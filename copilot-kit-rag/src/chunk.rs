//! Cuts text into passages.

use std::fmt;
use std::ops::Range;

use copilot_kit_core::{Error, Result};
use text_splitter::{ChunkConfig, ChunkSizer, MarkdownSplitter, TextSplitter};

use crate::Embedder;
use crate::embed::estimate_tokens;
use crate::section::Layout;

/// No word or token counts for less than one in this many bytes. That bounds a passage of
/// encoded data, and the cost of measuring a text that is far too long.
const MAX_BYTES_PER_UNIT: usize = 32;
const STRETCH_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Tokens,
    Words,
    Chars,
}

/// How large passages are. The default is 400 tokens with no overlap.
///
/// Text is cut at the largest boundary that fits: a heading, a paragraph, a sentence, a word.
/// Whatever the size, a passage that is embedded also fits the embedding model's window.
///
/// ```
/// use copilot_kit_rag::Chunking;
///
/// let chunks = Chunking::words(4).split("We open at nine. We close at five.")?;
/// assert_eq!(chunks, [(0, "We open at nine."), (17, "We close at five.")]);
/// # Ok::<(), copilot_kit_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chunking {
    unit: Unit,
    size: usize,
    overlap: usize,
}

impl Default for Chunking {
    fn default() -> Self {
        Self::tokens(400)
    }
}

impl Chunking {
    /// At most `size` of the embedder's tokens. With no embedder, a token is four bytes.
    pub fn tokens(size: usize) -> Self {
        Self { unit: Unit::Tokens, size, overlap: 0 }
    }

    /// At most `size` words, as white space separates them.
    pub fn words(size: usize) -> Self {
        Self { unit: Unit::Words, size, overlap: 0 }
    }

    /// At most `size` Unicode scalar values.
    pub fn chars(size: usize) -> Self {
        Self { unit: Unit::Chars, size, overlap: 0 }
    }

    /// Starts each passage with up to this much of the end of the one before, in whole sentences
    /// where it was cut between sentences. It must be less than the size.
    pub fn overlap(self, overlap: usize) -> Self {
        Self { overlap, ..self }
    }

    /// Cuts plain text into trimmed chunks, each with its byte offset.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<(usize, &'a str)>> {
        let ranges = self.ranges(text, Layout::Prose, &estimate_tokens)?;
        Ok(ranges.into_iter().map(|range| (range.start, &text[range])).collect())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { size, overlap, .. } = *self;
        match overlap < size {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "the chunk size ({size}) must be greater than the overlap ({overlap})"
            ))),
        }
    }

    /// Cuts `text` so that each chunk that `embedder` reads fits its window, after `context`.
    pub(crate) fn fitted(
        &self,
        text: &str,
        layout: Layout,
        context: &str,
        embedder: Option<&dyn Embedder>,
    ) -> Result<Vec<Range<usize>>> {
        let Some(embedder) = embedder else { return self.ranges(text, layout, &estimate_tokens) };
        let count = |text: &str| embedder.count_tokens(text);
        let window = embedder.window();
        let room = window.saturating_sub(count(context)).max(window / 2).max(1);
        if self.unit == Unit::Tokens && embedder.reads(&text[..text.floor_char_boundary(4096)]) {
            let size = self.size.min(room);
            let overlap = if size < self.size { self.overlap.min(size / 2) } else { self.overlap };
            return Self::tokens(size).overlap(overlap).ranges(text, layout, &count);
        }
        let mut fitted = Vec::new();
        for range in self.ranges(text, layout, &estimate_tokens)? {
            let (start, chunk) = (range.start, &text[range.clone()]);
            if embedder.reads(chunk) {
                let parts = Self::tokens(room).ranges(chunk, layout, &count)?;
                fitted.extend(parts.into_iter().map(|part| start + part.start..start + part.end));
            } else {
                fitted.push(range);
            }
        }
        Ok(fitted)
    }

    fn ranges(
        &self,
        text: &str,
        layout: Layout,
        count_tokens: &dyn Fn(&str) -> usize,
    ) -> Result<Vec<Range<usize>>> {
        self.validate()?;
        let sizer = Sizer { chunking: self, count_tokens };
        if sizer.size(text) <= self.size {
            return Ok(trimmed(text, 0..text.len()).into_iter().collect());
        }
        // The splitter looks through all the text that is left for each chunk, so it gets a
        // stretch at a time. The last chunk of a stretch is cut again with what follows it.
        let (mut ranges, mut start, mut stretch) = (Vec::<Range<usize>>::new(), 0, STRETCH_BYTES);
        loop {
            let end = text.floor_char_boundary(start + stretch);
            let mut found = self.cut(text, start..end, layout, sizer)?;
            if end < text.len() && found.len() < 3 {
                stretch *= 2;
                continue;
            }
            let next = found.pop_if(|_| end < text.len());
            let covered = ranges.last().map_or(0, |last| last.end);
            ranges.extend(found.into_iter().filter(|range| range.end > covered));
            let Some(next) = next else { return Ok(ranges) };
            (start, stretch) = (next.start, STRETCH_BYTES);
        }
    }

    fn cut(
        &self,
        text: &str,
        within: Range<usize>,
        layout: Layout,
        sizer: Sizer,
    ) -> Result<Vec<Range<usize>>> {
        let config = ChunkConfig::new(self.size).with_sizer(sizer);
        let config = config.with_overlap(self.overlap).map_err(Error::other)?;
        let (base, part) = (within.start, &text[within]);
        let range = |(at, chunk): (usize, &str)| trimmed(text, base + at..base + at + chunk.len());
        let mut ranges: Vec<_> = match layout {
            Layout::Lines => {
                TextSplitter::new(config).chunk_indices(part).filter_map(range).collect()
            }
            Layout::Prose => TextSplitter::new(config)
                .chunk_indices(&unwrapped(part))
                .filter_map(range)
                .collect(),
            Layout::Markdown => {
                let splitter = MarkdownSplitter::new(config);
                splitter.chunk_indices(&unwrapped(part)).filter_map(range).collect()
            }
        };
        // With overlap, one chunk can lie within its neighbour. The larger is kept.
        ranges.dedup_by(|next, kept| {
            if next.start == kept.start {
                kept.end = kept.end.max(next.end);
            }
            next.end <= kept.end
        });
        Ok(ranges)
    }
}

fn trimmed(text: &str, range: Range<usize>) -> Option<Range<usize>> {
    let chunk = text[range.clone()].trim_start();
    let start = range.end - chunk.len();
    (!chunk.is_empty()).then(|| start..start + chunk.trim_end().len())
}

/// The text, at the same offsets, with spaces for the line breaks that only wrap a paragraph.
/// The splitter would otherwise prefer them to the ends of sentences.
fn unwrapped(text: &str) -> String {
    let mut joined = String::with_capacity(text.len());
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let body = line.trim_end_matches(['\r', '\n']);
        let wraps = !body.trim().is_empty()
            && !body.starts_with(['`', '~'])
            && lines.peek().is_some_and(|next| next.starts_with(char::is_alphabetic));
        joined.push_str(body);
        joined.extend(line[body.len()..].chars().map(|end| if wraps { ' ' } else { end }));
    }
    joined
}

#[derive(Clone, Copy)]
struct Sizer<'a> {
    chunking: &'a Chunking,
    count_tokens: &'a dyn Fn(&str) -> usize,
}

impl ChunkSizer for Sizer<'_> {
    fn size(&self, text: &str) -> usize {
        let least = text.len().div_ceil(MAX_BYTES_PER_UNIT);
        if least > self.chunking.size {
            return least;
        }
        least.max(match self.chunking.unit {
            Unit::Tokens => (self.count_tokens)(text),
            Unit::Words => text.split_whitespace().count(),
            Unit::Chars => text.chars().count(),
        })
    }
}

impl fmt::Display for Chunking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::Tokens => "tokens",
            Unit::Words => "words",
            Unit::Chars => "characters",
        };
        write!(f, "{} {unit}, overlap {}", self.size, self.overlap)
    }
}
