//! CSV and its kin: each row becomes one line of `column: value` pairs, so that a passage from
//! the middle of a table still says what its values are.

use csv::{ReaderBuilder, StringRecord};

use super::Loaded;
use crate::section::{Layout, Section, line_starts};
use crate::{MAX_FILE_BYTES, SkipCause};

/// How many rows are looked at to find the delimiter and the header.
const SAMPLE_ROWS: usize = 50;

pub(super) fn sections(text: &str) -> Loaded {
    // The delimiter is the one that gives the most rows of one width. The comma comes first, and
    // so loses a tie, because it is also the decimal sign.
    let shapes = b",|;\t".map(|delimiter| (shape(text, delimiter), delimiter));
    let (shape, delimiter) = shapes.into_iter().max_by_key(|(shape, _)| *shape).unwrap_or_default();
    let Some((_, width)) = shape else {
        return Ok(vec![Section::whole(text.into(), Layout::Lines)]);
    };

    let starts: Vec<_> = line_starts(text).collect();
    let mut section = Section::empty(Layout::Lines);
    let mut header: Option<(Vec<String>, u32)> = None;
    let mut has_rows = false;
    for row in rows(text, delimiter) {
        let row = row.map_err(|error| SkipCause::Malformed(error.to_string()))?;
        // A row's position is that of any empty lines before it.
        let offset = row.position().map_or(0, |position| position.byte() as usize);
        let offset = text.len() - text[offset..].trim_start_matches('\n').len();
        let line = starts.partition_point(|start| *start <= offset) as u32;
        let cells: Vec<_> =
            row.iter().map(|cell| cell.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let filled = filled(&row);
        if filled == 0 || line == 1 && cells[0].starts_with("sep=") {
            continue;
        }
        // Narrower rows above the header are titles and notes.
        if header.is_none() && filled > 1 && filled * 2 > width {
            header = Some((cells, line));
            continue;
        }
        has_rows |= header.is_some();
        let names = header.as_ref().map_or(&[][..], |(names, _)| names);
        section.push(&labelled(names, &cells), line);
        if section.text.len() > MAX_FILE_BYTES {
            return Err(SkipCause::TooLarge);
        }
    }
    if let Some((names, line)) = header.filter(|_| !has_rows) {
        section.push(&labelled(&[], &names), line);
    }
    Ok(vec![section])
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true);
    reader.from_reader(text.as_bytes()).into_records()
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// How many of the first rows share the most common width over 1, and the most cells they fill.
fn shape(text: &str, delimiter: u8) -> Option<(usize, usize)> {
    let sample: Vec<_> = rows(text, delimiter).take(SAMPLE_ROWS).flatten().collect();
    let shapes = sample
        .iter()
        .filter(|row| filled(row) > 1)
        .map(|row| (sample.iter().filter(|other| other.len() == row.len()).count(), filled(row)));
    shapes.max()
}

fn labelled(names: &[String], cells: &[String]) -> String {
    let filled = cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
    let pairs = filled.map(|(column, cell)| match names.get(column) {
        Some(name) if !name.is_empty() => format!("{name}: {cell}"),
        _ => cell.clone(),
    });
    pairs.collect::<Vec<_>>().join("; ") + "\n"
}
