//! JSON Lines: each record becomes one line of `path: value` pairs.

use serde_json::Value;

use super::Loaded;
use crate::section::{Layout, Section};
use crate::{MAX_FILE_BYTES, SkipCause};

pub(super) fn sections(text: &str) -> Loaded {
    let mut section = Section::empty(Layout::Lines);
    for (line, number) in text.lines().zip(1..) {
        // A line that is not JSON, such as the cut-off end of a log, is still text.
        let record = serde_json::from_str(line).unwrap_or_else(|_| Value::from(line));
        section.push("", number);
        flatten(&record, &mut String::new(), &mut section.text)?;
        if section.text.ends_with("; ") {
            section.text.truncate(section.text.len() - 2);
            section.text.push('\n');
        }
    }
    Ok(vec![section])
}

fn flatten(value: &Value, path: &mut String, out: &mut String) -> Loaded<()> {
    let text = match value {
        Value::Null => return Ok(()),
        Value::Array(items) => return items.iter().try_for_each(|item| flatten(item, path, out)),
        Value::Object(fields) => {
            let (outer, dot) = (path.len(), if path.is_empty() { "" } else { "." });
            for (key, value) in fields {
                path.extend([dot, key]);
                flatten(value, path, out)?;
                path.truncate(outer);
            }
            return Ok(());
        }
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    };
    if !text.is_empty() {
        out.extend([&path[..], if path.is_empty() { "" } else { ": " }, &text, "; "]);
    }
    if out.len() > MAX_FILE_BYTES { Err(SkipCause::TooLarge) } else { Ok(()) }
}
