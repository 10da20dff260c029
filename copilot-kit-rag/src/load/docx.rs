//! Word documents: paragraphs, tables and notes, under their headings.
//!
//! A file has no pages of its own, but Word marks where it last broke them. Other programs do not.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::Loaded;
use super::outline::Outline;
use crate::section::{Layout, Section};
use crate::{MAX_FILE_BYTES, SkipCause};

/// The heading level of each style, by its id. Ids differ with Word's language; names do not.
type Levels = HashMap<String, usize>;

pub(super) fn sections(bytes: &[u8]) -> Loaded {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(malformed)?;
    let mut part = |name: &str| {
        let mut xml = Vec::new();
        // Word on the web saves `document2.xml`.
        let paths = ["", "2"].map(|number| format!("word/{name}{number}.xml"));
        if let Some(index) = paths.iter().find_map(|path| archive.index_for_name(path)) {
            let file = archive.by_index(index).map_err(malformed)?;
            file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut xml).map_err(malformed)?;
        } else if name == "document" {
            return Err(malformed("it has no word/document.xml"));
        }
        if xml.len() > MAX_FILE_BYTES { Err(SkipCause::TooLarge) } else { super::decode(&xml) }
    };
    let levels = heading_levels(&part("styles")?).map_err(malformed)?;
    let mut sections = Vec::new();
    for name in ["document", "footnotes", "endnotes"] {
        sections.extend(read(&part(name)?, &levels).map_err(malformed)?);
    }
    Ok(sections)
}

fn malformed(error: impl std::fmt::Display) -> SkipCause {
    SkipCause::Malformed(format!("it is damaged, encrypted or not a Word document ({error})"))
}

fn attribute(tag: &BytesStart, name: &str) -> String {
    let found =
        tag.attributes().flatten().find(|found| found.key.local_name().into_inner() == name);
    found.map(|found| found.value.into_owned()).unwrap_or_default()
}

/// The heading level that an `outlineLvl` element sets. It counts from 0, and 9 is body text.
fn outline_level(tag: &BytesStart) -> Option<usize> {
    attribute(tag, "val").parse::<usize>().ok().filter(|level| *level < 9).map(|level| level + 1)
}

fn heading_levels(styles: &str) -> quick_xml::Result<Levels> {
    let (mut reader, mut levels, mut id) = (Reader::from_str(styles), Levels::new(), String::new());
    loop {
        let tag = match reader.read_event()? {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => return Ok(levels),
            _ => continue,
        };
        let level = match tag.local_name().into_inner() {
            "style" => {
                id = attribute(&tag, "styleId");
                None
            }
            "name" => (attribute(&tag, "val").to_lowercase().strip_prefix("heading "))
                .and_then(|level| level.parse().ok().filter(|level| *level <= 9)),
            "outlineLvl" => outline_level(&tag),
            _ => None,
        };
        levels.extend(level.map(|level| (id.clone(), level)));
    }
}

/// Counts page breaks. One that runs through a table's row may be marked in each of its cells.
#[derive(Default)]
struct Breaks {
    total: u32,
    in_row: u32,
    in_cell: u32,
}

impl Breaks {
    fn count(&mut self, in_table: bool) {
        self.in_cell += 1;
        self.total += u32::from(!in_table || self.in_cell > self.in_row);
        self.in_row = self.in_row.max(self.in_cell);
    }

    fn paginate(&self, mut sections: Vec<Section>) -> Vec<Section> {
        for section in &mut sections {
            section.paged = true;
            if self.total == 0 {
                section.places.clear();
            }
        }
        sections
    }
}

fn read(xml: &str, levels: &Levels) -> quick_xml::Result<Vec<Section>> {
    let mut reader = Reader::from_str(xml);
    let mut outline = Outline::new(Layout::Prose);
    let (mut paragraph, mut level, mut in_text, mut cells) = (String::new(), None, false, 0_usize);
    // The page is the one on which the paragraph's text starts.
    let (mut breaks, mut page) = (Breaks::default(), 1);
    loop {
        if paragraph.is_empty() {
            page = breaks.total + 1;
        }
        match reader.read_event()? {
            Event::Start(tag) => match tag.local_name().into_inner() {
                "t" => in_text = true,
                "tr" => breaks.in_row = 0,
                "tc" => (cells, breaks.in_cell) = (cells + 1, 0),
                "p" if !paragraph.is_empty() => paragraph.push(' '),
                // A second copy of a text box, the old place of moved text, and tab stops.
                "Fallback" | "moveFrom" | "pPrChange" | "tabs" => {
                    reader.read_to_end(tag.name())?;
                }
                _ => {}
            },
            Event::Empty(tag) => match tag.local_name().into_inner() {
                "pStyle" => level = levels.get(&attribute(&tag, "val")).copied(),
                "outlineLvl" => level = outline_level(&tag),
                "lastRenderedPageBreak" => breaks.count(cells > 0),
                "tab" if !paragraph.is_empty() => paragraph.push('\t'),
                "br" | "cr" if !paragraph.is_empty() => paragraph.push('\n'),
                "noBreakHyphen" => paragraph.push('-'),
                _ => {}
            },
            Event::Text(text) if in_text => paragraph.push_str(&text.xml10_content()),
            Event::GeneralRef(entity) if in_text => match entity.resolve_char_ref()? {
                Some(c) => paragraph.push(c),
                None => paragraph.extend(resolve_predefined_entity(&entity.xml10_content())),
            },
            Event::End(tag) => match tag.local_name().into_inner() {
                "t" => in_text = false,
                "p" => {
                    let text = paragraph.trim();
                    match level.take() {
                        _ if text.is_empty() => {}
                        _ if cells > 0 => outline.current.push(&[text, " "].concat(), page),
                        Some(level) => outline.heading(level, text, page),
                        None => outline.current.push(&[text, "\n\n"].concat(), page),
                    }
                    paragraph.clear();
                }
                "tc" => {
                    cells = cells.saturating_sub(1);
                    outline.current.text.push_str("| ");
                }
                "tr" | "tbl" => outline.current.text.push('\n'),
                _ => {}
            },
            Event::Eof => return Ok(breaks.paginate(outline.finish())),
            _ => {}
        }
    }
}
