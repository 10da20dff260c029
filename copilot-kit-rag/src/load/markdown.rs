//! Markdown, kept as it is written and divided at its headings.

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::outline::Outline;
use crate::section::{Layout, Section, line_starts};

pub(crate) fn sections(text: &str) -> Vec<Section> {
    let starts: Vec<_> = line_starts(text).collect();
    let line_at = |offset| starts.partition_point(|start| *start <= offset) as u32;
    let copy = |outline: &mut Outline, range: Range<usize>| {
        for (line, number) in text[range.clone()].split_inclusive('\n').zip(line_at(range.start)..)
        {
            outline.current.push(line, number);
        }
    };

    let mut outline = Outline::new(Layout::Markdown);
    let (mut copied, mut heading) = (0, String::new());
    let options = Options::ENABLE_YAML_STYLE_METADATA_BLOCKS | Options::ENABLE_TABLES;
    for (event, range) in Parser::new_ext(text, options).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(part) | Event::Code(part) => heading.push_str(&part),
            Event::SoftBreak | Event::HardBreak => heading.push(' '),
            Event::End(TagEnd::Heading(level)) => {
                copy(&mut outline, copied..range.start.max(copied));
                outline.heading(level as usize, &heading, line_at(range.start));
                copied = range.end;
            }
            _ => {}
        }
    }
    copy(&mut outline, copied..text.len());
    outline.finish()
}
