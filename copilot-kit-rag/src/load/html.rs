//! HTML, as the text that a reader sees. It is read token by token, so nesting costs nothing.

use html5gum::{DefaultEmitter, State, Token, Tokenizer};

use super::outline::Outline;
use crate::section::{Layout, Section, line_starts};

/// Elements whose content is not part of the page's own text.
const HIDDEN: &[&str] = &["script", "style", "template", "noscript", "iframe", "svg", "nav"];
#[rustfmt::skip]
const PARAGRAPHS: &[&str] = &[
    "p", "div", "section", "article", "main", "header", "footer", "aside", "blockquote", "pre",
    "ul", "ol", "dl", "table", "figure", "form", "details", "hr", "title", "address",
];
const LINES: &[&str] =
    &["br", "li", "tr", "dt", "dd", "caption", "figcaption", "summary", "option", "button"];

pub(super) fn sections(html: &str) -> Vec<Section> {
    let starts: Vec<_> = line_starts(html).collect();
    let line_at = |offset| starts.partition_point(|start| *start <= offset) as u32;
    let mut emitter = DefaultEmitter::<usize>::new_with_span();
    emitter.naively_switch_states(true);

    let mut page =
        Page { outline: Outline::new(Layout::Prose), heading: None, hidden: 0, pre: 0, boxes: 0 };
    let mut tokens = Tokenizer::new_with_emitter(html, emitter);
    while let Some(Ok(token)) = tokens.next() {
        match token {
            Token::StartTag(tag) => {
                let name = String::from_utf8_lossy(&tag.name);
                if tag.self_closing {
                    // In XHTML and SVG, `<title/>` and `<script/>` have no end tag to wait for.
                    tokens.set_state(State::Data);
                }
                if !(tag.self_closing && HIDDEN.contains(&&*name)) {
                    page.tag(&name, true, line_at(tag.span.start));
                }
            }
            Token::EndTag(tag) => {
                page.tag(&String::from_utf8_lossy(&tag.name), false, line_at(tag.span.start));
            }
            Token::String(text) if page.hidden == 0 => {
                page.text(&String::from_utf8_lossy(&text.value), line_at(text.span.start));
            }
            _ => {}
        }
    }
    page.end_heading();
    page.outline.finish()
}

struct Page {
    outline: Outline,
    /// The level, text and line of the heading being read.
    heading: Option<(usize, String, u32)>,
    /// How many hidden, and how many preformatted, elements are open.
    hidden: usize,
    pre: usize,
    /// How many boxes are open within the hidden ones.
    boxes: usize,
}

impl Page {
    fn tag(&mut self, name: &str, opens: bool, line: u32) {
        let step = |depth: usize| if opens { depth + 1 } else { depth.saturating_sub(1) };
        match name.as_bytes() {
            _ if HIDDEN.contains(&name) => self.hidden = step(self.hidden),
            b"div" | b"header" | b"aside" if self.hidden > 0 => match (opens, self.boxes) {
                // The end of the box around it also ends a `<nav>` that was left open.
                (false, 0) => self.hidden = 0,
                _ => self.boxes = step(self.boxes),
            },
            _ if self.hidden > 0 => {}
            [b'h', level @ b'1'..=b'6'] => {
                self.end_heading();
                self.heading = opens.then(|| (usize::from(level - b'0'), String::new(), line));
            }
            b"td" | b"th" if opens && !self.outline.current.text.ends_with('\n') => self.gap(" | "),
            _ if PARAGRAPHS.contains(&name) => self.gap("\n\n"),
            _ if LINES.contains(&name) => self.gap("\n"),
            _ => {}
        }
        if self.hidden == 0 {
            self.boxes = 0;
        }
        if name == "pre" {
            self.pre = step(self.pre);
        }
    }

    fn end_heading(&mut self) {
        if let Some((level, text, line)) = self.heading.take() {
            self.outline.heading(level, &text, line);
        }
    }

    /// Makes the text so far end with `gap`.
    fn gap(&mut self, gap: &str) {
        let text = self.heading.as_mut().map_or(&mut self.outline.current.text, |open| &mut open.1);
        if !text.is_empty() && !text.ends_with(gap) {
            text.push_str(if text.ends_with('\n') { "\n" } else { gap });
        }
    }

    fn text(&mut self, text: &str, first_line: u32) {
        if let Some((_, heading, _)) = &mut self.heading {
            return heading.push_str(text);
        }
        let section = &mut self.outline.current;
        for (line, number) in text.split_inclusive('\n').zip(first_line..) {
            if self.pre > 0 {
                section.push(line, number);
                continue;
            }
            for piece in line.split_inclusive(char::is_whitespace) {
                let word = piece.trim_end();
                if !word.is_empty() {
                    section.push(word, number);
                }
                if word.len() < piece.len() && !section.text.ends_with([' ', '\n']) {
                    section.text.push(' ');
                }
            }
        }
    }
}
