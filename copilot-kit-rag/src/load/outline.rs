//! Gathers text into sections under their headings.

use std::mem;

use crate::section::{Layout, Section};

/// Every passage repeats its headings, so each is cut to this many bytes.
const MAX_HEADING_BYTES: usize = 200;

pub(super) struct Outline {
    /// The section that text is being added to.
    pub(super) current: Section,
    finished: Vec<Section>,
    /// The open headings, outermost first, each with its level and its line or page.
    open: Vec<(usize, String, u32)>,
}

impl Outline {
    pub(super) fn new(layout: Layout) -> Self {
        Self { current: Section::empty(layout), finished: Vec::new(), open: Vec::new() }
    }

    /// Starts a section. The outermost level is 1.
    pub(super) fn heading(&mut self, level: usize, text: &str, place: u32) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() {
            return;
        }
        self.close(level);
        self.open.retain(|(outer, ..)| *outer < level);
        let kept = &text[..text.floor_char_boundary(MAX_HEADING_BYTES)];
        self.open.push((level, kept.into(), place));
        if kept.len() < text.len() {
            self.current.push(&format!("{text}\n\n"), place);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Section> {
        self.close(0);
        self.finished
    }

    fn close(&mut self, next_level: usize) {
        let next = Section::empty(self.current.layout);
        let mut section = mem::replace(&mut self.current, next);
        if section.text.trim().is_empty() {
            // A heading with nothing at all under it is its own text, so that it is not lost.
            let Some((_, text, place)) = self.open.last().filter(|open| open.0 >= next_level)
            else {
                return;
            };
            section = Section::empty(section.layout);
            section.push(text, *place);
        }
        let path: Vec<_> = self.open.iter().map(|(_, text, _)| text.as_str()).collect();
        section.heading = (!path.is_empty()).then(|| path.join(" > "));
        self.finished.push(section);
    }
}
