//! CSV and its kin: each row becomes one line of `column: value` pairs, so that a passage from
//! the middle of a table still says what its values are.

use csv::ReaderBuilder;

use super::Loaded;
use crate::section::{Layout, Section};
use crate::{MAX_FILE_BYTES, SkipCause};

/// How many rows are looked at to find the delimiter and the header.
const SAMPLE_ROWS: usize = 50;

struct Row {
    line: u32,
    cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub(super) fn sections(text: &str) -> Loaded {
    // The delimiter is the one that gives the most rows of one width. The comma comes first, and
    // so loses a tie, because it is also the decimal sign.
    let shapes = b",|;\t".iter().filter_map(|&delimiter| {
        let sample = Vec::from_iter(rows(text, delimiter).take(SAMPLE_ROWS).flatten());
        Some((shape(&sample)?, delimiter, sample))
    });
    let Some(((_, width), delimiter, sample)) = shapes.max_by_key(|(shape, ..)| *shape) else {
        return Ok(vec![Section::whole(text.into(), Layout::Lines)]);
    };

    let (header, mut section) = (header(&sample, width), Section::empty(Layout::Lines));
    for row in rows(text, delimiter) {
        let row = row.map_err(|error| SkipCause::Malformed(error.to_string()))?;
        let names = match header {
            Some(header) if row.line == header.line => continue,
            Some(header) if row.line > header.line => &header.cells[..],
            _ => &[],
        };
        section.push(&labelled(names, &row.cells), row.line);
        if section.text.len() > MAX_FILE_BYTES {
            return Err(SkipCause::TooLarge);
        }
    }
    Ok(vec![section])
}

/// The rows that hold something.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<Row>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true);
    let rows = reader.from_reader(text.as_bytes()).into_records().map(move |record| {
        let record = record?;
        // A row's position is that of any empty lines before it.
        let (line, offset) = record.position().map_or((1, 0), |at| (at.line(), at.byte() as usize));
        let empty = text.as_bytes()[offset..].iter().take_while(|byte| **byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.split_whitespace().collect::<Vec<_>>().join(" "));
        Ok(Row { line: line as u32 + empty as u32, cells: cells.collect() })
    });
    let is_setting = |row: &Row| row.line == 1 && row.cells[0].starts_with("sep=");
    rows.filter(move |row| !row.as_ref().is_ok_and(|row| row.filled() == 0 || is_setting(row)))
}

/// How many rows share the most common width over 1, and the most cells that they fill. In one
/// column of text, a few rows hold the delimiter by chance.
fn shape(sample: &[Row]) -> Option<(usize, usize)> {
    let divided = sample.iter().filter(|row| row.cells.len() > 1).count();
    let alike = |row: &Row| sample.iter().filter(|it| it.cells.len() == row.cells.len()).count();
    let shapes = sample.iter().map(|row| (alike(row), row.filled()));
    shapes.filter(|(_, filled)| *filled > 1 && divided * 2 >= sample.len()).max()
}

/// The row that names the columns, if there are rows under it. Those above are titles and notes.
fn header(sample: &[Row], width: usize) -> Option<&Row> {
    let first_full = sample.iter().position(|row| row.filled() >= width)?;
    let is_apart = first_full > 0 && sample[first_full - 1].line + 1 < sample[first_full].line;
    let is_wide = |row: &Row| match &row.cells[..] {
        // Pivot tables and data frames leave the corner empty.
        [corner, name] if corner.is_empty() => !name.is_empty(),
        _ => row.filled() > 1 && row.filled() * 2 > width,
    };
    let first_wide = sample.iter().position(is_wide)?;
    // Notes of two cells are told from a header by the gap after them.
    let is_note = is_apart && sample[first_wide].filled() == 2;
    sample[..sample.len() - 1].get(if is_note { first_full } else { first_wide })
}

fn labelled(names: &[String], cells: &[String]) -> String {
    let filled = cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
    let pairs = filled.map(|(column, cell)| match names.get(column) {
        Some(name) if !name.is_empty() => format!("{name}: {cell}"),
        _ => cell.clone(),
    });
    pairs.collect::<Vec<_>>().join("; ") + "\n"
}
