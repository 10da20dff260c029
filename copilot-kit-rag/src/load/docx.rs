//! Word documents: paragraphs, tables and notes, under their headings.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;
use zip::result::ZipError;

use super::Loaded;
use super::outline::Outline;
use crate::document::Layout;
use crate::{MAX_FILE_BYTES, SkipCause};

/// The heading level of each style, by its id. Ids differ with Word's language; names do not.
type Levels = HashMap<String, usize>;

pub(super) fn sections(bytes: &[u8]) -> Loaded {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(malformed)?;
    let mut part = |name: &str| {
        let mut xml = Vec::new();
        match archive.by_name(&format!("word/{name}.xml")) {
            Ok(file) => {
                file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut xml).map_err(malformed)?
            }
            Err(ZipError::FileNotFound) if name != "document" => 0,
            Err(error) => return Err(malformed(error)),
        };
        if xml.len() > MAX_FILE_BYTES { Err(SkipCause::TooLarge) } else { super::decode(&xml) }
    };
    let levels = heading_levels(&part("styles")?).map_err(malformed)?;
    let mut sections = Vec::new();
    for name in ["document", "footnotes", "endnotes"] {
        sections.extend(outline(&part(name)?, &levels).map_err(malformed)?.finish());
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

fn outline(xml: &str, levels: &Levels) -> quick_xml::Result<Outline> {
    let mut reader = Reader::from_str(xml);
    let mut outline = Outline::new(Layout::Prose);
    let (mut paragraph, mut level, mut in_text, mut cells) = (String::new(), None, false, 0_usize);
    loop {
        match reader.read_event()? {
            Event::Start(tag) => match tag.local_name().into_inner() {
                "t" => in_text = true,
                "tc" => cells += 1,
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
                "tab" => paragraph.push('\t'),
                "br" | "cr" => paragraph.push('\n'),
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
                    match level.take() {
                        _ if paragraph.trim().is_empty() => {}
                        _ if cells > 0 => outline.current.text.extend([paragraph.trim(), " "]),
                        Some(level) => outline.heading(level, &paragraph, None),
                        None => outline.current.text.extend([paragraph.trim(), "\n\n"]),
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
            Event::Eof => return Ok(outline),
            _ => {}
        }
    }
}
