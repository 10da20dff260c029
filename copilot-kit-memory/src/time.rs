//! Times as people write them.

use std::ops::Range;

use copilot_kit_core::{Error, Result};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Reads `2021`, `2021-03`, `2021-03-09` or an RFC 3339 time. A period stands for its first
/// instant, and with no offset it is in UTC.
///
/// ```
/// assert_eq!(copilot_kit_memory::time("2021-03")?.to_string(), "2021-03-01T00:00:00Z");
/// # copilot_kit_core::Result::<()>::Ok(())
/// ```
pub fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let rest = match text.len() {
        4 => "-01-01",
        7 => "-01",
        _ => "",
    };
    let in_utc =
        || TimeZone::UTC.to_timestamp(format!("{text}{rest}").parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(in_utc).ok_or_else(|| {
        let text = crate::clip(text, 64);
        Error::invalid(format!(
            "`{text}` is not a time such as 2021, 2021-03-09 or 2021-03-09T12:00:00Z"
        ))
    })
}

/// The whole period that [`time`] gives the first instant of.
pub(crate) fn extent(text: &str) -> Result<Range<Timestamp>> {
    let start = time(text)?;
    let length = match text.trim().len() {
        4 => 1.year(),
        7 => 1.month(),
        10 => 1.day(),
        _ => Span::new(),
    };
    let end = TimeZone::UTC.to_datetime(start).saturating_add(length);
    Ok(start..TimeZone::UTC.to_timestamp(end).unwrap_or(Timestamp::MAX))
}

/// The days that a query names: by an ISO date, or in English, as `in May 2023`, `on 7 May` or
/// `last week`. A month with no year is the last one up to `today`.
pub(crate) fn period(query: &str, today: Timestamp) -> Option<Range<Timestamp>> {
    let today = TimeZone::UTC.to_datetime(today).date();
    let query = query.to_lowercase();
    let words = query.split(|c: char| !c.is_alphanumeric() && c != '-');
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let (first, length) = dated(&words, today).or_else(|| relative(&words, today))?;
    let start = |day: Date| TimeZone::UTC.to_timestamp(day.into()).ok();
    Some(start(first)?..start(first.checked_add(length).ok()?)?)
}

fn dated(words: &[&str], today: Date) -> Option<(Date, Span)> {
    let mut dashed = words.iter().filter(|word| word.contains('-'));
    if let Some(day) = dashed.find_map(|word| Date::strptime("%Y-%m-%d", word).ok()) {
        return Some((day, 1.day()));
    }
    let word = |at: Option<usize>| at.and_then(|at| words.get(at)).copied().unwrap_or_default();
    let year_in = |word: &str| word.parse::<i16>().ok().filter(|year| (1900..2200).contains(year));
    let day_in = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<i8>().ok();
    let follows_cue = |at: usize| ["in", "of", "during", "last"].contains(&word(at.checked_sub(1)));

    let by_month = words.iter().enumerate().find_map(|(at, name)| {
        let month = MONTHS.iter().position(|month| month == name)? as i8 + 1;
        let before = at.checked_sub(if word(at.checked_sub(1)) == "of" { 2 } else { 1 });
        let day = day_in(word(Some(at + 1))).or_else(|| day_in(word(before)));
        let year = words[at + 1..].iter().take(2).find_map(|word| year_in(word));
        // "May I" and "march on" name no month.
        (day.is_some() || year.is_some() || follows_cue(at)).then_some(())?;
        let is_ahead = (month, day.unwrap_or(1)) > (today.month(), today.day());
        let year = year.unwrap_or(today.year() - i16::from(is_ahead));
        let length = if day.is_some() { 1.day() } else { 1.month() };
        Some((Date::new(year, month, day.unwrap_or(1)).ok()?, length))
    });
    by_month.or_else(|| {
        let year =
            (0..words.len()).find_map(|at| year_in(words[at]).filter(|_| follows_cue(at)))?;
        Some((Date::new(year, 1, 1).ok()?, 1.year()))
    })
}

fn relative(words: &[&str], today: Date) -> Option<(Date, Span)> {
    let monday = today.checked_sub(today.weekday().to_monday_zero_offset().days()).ok()?;
    (0..words.len()).find_map(|at| {
        let (this, length, back) = match words[at..] {
            ["today", ..] => (today, 1.day(), 0),
            ["yesterday", ..] => (today, 1.day(), 1),
            [which @ ("this" | "last"), unit, ..] => {
                let (this, length) = match unit {
                    "week" => (monday, 1.week()),
                    "month" => (today.first_of_month(), 1.month()),
                    "year" => (today.first_of_year(), 1.year()),
                    _ => return None,
                };
                (this, length, i64::from(which == "last"))
            }
            _ => return None,
        };
        Some((this.checked_sub(length * back).ok()?, length))
    })
}

#[cfg(test)]
mod tests {
    use super::{period, time};

    #[test]
    fn periods_are_read_from_queries() {
        let days = |query| {
            let found = period(query, time("2024-03-13").unwrap())?;
            Some(format!("{} {}", crate::day(found.start), crate::day(found.end)))
        };
        for (query, expected) in [
            ("What did I cook on 7 May, 2023?", "2023-05-07 2023-05-08"),
            ("the call of October 3rd", "2023-10-03 2023-10-04"),
            ("the 2nd of March", "2024-03-02 2024-03-03"),
            ("trips in June 2022", "2022-06-01 2022-07-01"),
            ("in February", "2024-02-01 2024-03-01"),
            ("what happened in 2021", "2021-01-01 2022-01-01"),
            ("Notizen vom 2023-12-24", "2023-12-24 2023-12-25"),
            ("what did we decide yesterday?", "2024-03-12 2024-03-13"),
            ("last week", "2024-03-04 2024-03-11"),
        ] {
            assert_eq!(days(query).as_deref(), Some(expected), "{query}");
        }
        for query in ["May I have order 2023?", "31 February", "the last one", ""] {
            assert_eq!(days(query), None, "{query}");
        }
    }
}
