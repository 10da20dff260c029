//! Cuts text into lowercase words.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Longer words, such as encoded data, are cut to this many bytes.
const MAX_WORD_BYTES: usize = 128;

/// The scripts that have stemmers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Script {
    Latin,
    Cyrillic,
    Greek,
    Arabic,
    Armenian,
    Devanagari,
    Tamil,
    /// Numbers, and words of any other script. They are indexed as they are.
    Other,
}

impl Script {
    pub(super) const COUNT: usize = Self::Other as usize + 1;

    fn of(letter: char) -> Self {
        match letter {
            'a'..='z' | 'A'..='Z' | '\u{c0}'..='\u{24f}' | '\u{1e00}'..='\u{1eff}' => Self::Latin,
            '\u{370}'..='\u{3ff}' | '\u{1f00}'..='\u{1fff}' => Self::Greek,
            '\u{400}'..='\u{52f}' => Self::Cyrillic,
            '\u{530}'..='\u{58f}' => Self::Armenian,
            '\u{600}'..='\u{6ff}' => Self::Arabic,
            '\u{900}'..='\u{97f}' => Self::Devanagari,
            '\u{b80}'..='\u{bff}' => Self::Tamil,
            _ => Self::Other,
        }
    }
}

/// For a letter of a script that does not set words apart, the lengths of the runs to index.
fn gram_lengths(letter: char) -> Option<RangeInclusive<usize>> {
    match letter {
        // Thai, Lao, Myanmar and Khmer, where one letter means nothing.
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' => Some(2..=3),
        // Chinese, Japanese and Korean.
        '\u{3005}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7af}'
        | '\u{f900}'..='\u{faff}'
        | '\u{20000}'..='\u{323af}' => Some(1..=2),
        _ => None,
    }
}

/// Soft hyphens, joiners, direction marks, variation selectors, and the optional vowel signs of
/// Hebrew and Arabic: a reader who searches for the word types none of them.
fn is_ignorable(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200c}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{fe00}'..='\u{fe0f}'
        | '\u{591}'..='\u{5bd}' | '\u{5c1}' | '\u{5c2}' | '\u{640}' | '\u{64b}'..='\u{652}')
}

fn is_mark(c: char) -> bool {
    !c.is_ascii() && is_combining_mark(c)
}

pub(super) struct Word<'a> {
    pub(super) text: &'a str,
    pub(super) script: Script,
    /// It was written in capitals, and has several letters.
    pub(super) capitals: bool,
    /// It is a run of characters of a script without spaces.
    pub(super) gram: bool,
}

struct Span {
    range: Range<usize>,
    script: Script,
    capitals: bool,
    gram: bool,
}

/// The words of a text, in one buffer.
pub(super) struct Words {
    buffer: String,
    spans: Vec<Span>,
}

impl Words {
    pub(super) fn of(text: &str) -> Self {
        let text: Cow<str> = match text.is_ascii() {
            true => text.into(),
            false => text.nfkc().filter(|c| !is_ignorable(*c)).collect(),
        };
        let mut words = Self {
            buffer: String::with_capacity(text.len()),
            spans: Vec::with_capacity(text.len() / 5),
        };
        let mut rest = &*text;
        while let Some((start, first)) = rest.char_indices().find(|(_, c)| c.is_alphanumeric()) {
            rest = &rest[start..];
            let grams = gram_lengths(first);
            let continues = |c: char| match c.is_ascii() {
                true => c.is_ascii_alphanumeric() && grams.is_none(),
                false => is_mark(c) || c.is_alphanumeric() && gram_lengths(c) == grams,
            };
            // Most words are ASCII, which needs no decoding.
            let ascii = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
            let end = rest[ascii..].find(|c| !continues(c)).map_or(rest.len(), |end| ascii + end);
            let (run, after) = rest.split_at(end);
            match grams {
                Some(lengths) => words.push_grams(run, lengths),
                None => words.push_identifier(run, Script::of(first)),
            }
            rest = after;
        }
        words
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Word<'_>> {
        self.spans.iter().map(|&Span { ref range, script, capitals, gram }| Word {
            text: &self.buffer[range.clone()],
            script,
            capitals,
            gram,
        })
    }

    /// Adds a word and, if it is in camel case, its parts.
    fn push_identifier(&mut self, word: &str, script: Script) {
        let word = &word[..word.floor_char_boundary(MAX_WORD_BYTES)];
        self.push(word, script);
        let mut start = 0;
        for (at, bytes) in word.as_bytes().windows(3).enumerate() {
            if bytes[2].is_ascii_uppercase() && bytes[..2].iter().all(u8::is_ascii_lowercase) {
                self.push(&word[start..at + 2], script);
                start = at + 2;
            }
        }
        if start > 0 {
            self.push(&word[start..], script);
        }
    }

    fn push(&mut self, word: &str, script: Script) {
        let start = self.buffer.len();
        if word.is_ascii() {
            self.buffer.push_str(word);
            self.buffer[start..].make_ascii_lowercase();
        } else {
            // The Turkish İ lowercases to an i with a second dot.
            self.buffer.extend(word.to_lowercase().chars().filter(|c| *c != '\u{307}'));
        }
        let capitals = word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
        self.spans.push(Span { range: start..self.buffer.len(), script, capitals, gram: false });
    }

    fn push_grams(&mut self, run: &str, lengths: RangeInclusive<usize>) {
        let offset = self.buffer.len();
        self.buffer.push_str(run);
        let letters = run.char_indices().filter(|&(at, c)| at == 0 || !is_mark(c));
        let edges: Vec<_> = letters.map(|(at, _)| offset + at).chain([self.buffer.len()]).collect();
        for length in (*lengths.start()).min(edges.len() - 1)..=*lengths.end() {
            self.spans.extend(edges.windows(length + 1).map(|gram| Span {
                range: gram[0]
                    ..gram[length].min(self.buffer.floor_char_boundary(gram[0] + MAX_WORD_BYTES)),
                script: Script::Other,
                capitals: false,
                gram: true,
            }));
        }
    }
}
