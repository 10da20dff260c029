//! A value that fits a JSON schema, made from the words and numbers of a prompt.

use serde_json::{Value, json};

use super::words::Words;

/// Past this depth, arrays stay empty and choices take null, so that a recursive schema ends.
const MAX_DEPTH: usize = 5;

pub(super) fn fill(schema: &Value, prompt: &str) -> Value {
    let numbers = prompt.split(|c: char| !c.is_ascii_digit() && c != '.');
    let numbers =
        numbers.filter_map(|number| number.trim_matches('.').parse().ok()).rev().collect();
    Filler { root: schema, prompt, words: Words::of(prompt), numbers }.value(schema, "", 0)
}

struct Filler<'a> {
    root: &'a Value,
    prompt: &'a str,
    words: Words,
    /// Those of the prompt's numbers that no field has taken, last first.
    numbers: Vec<f64>,
}

impl Filler<'_> {
    fn value(&mut self, schema: &Value, field: &str, depth: usize) -> Value {
        if let Some(target) = schema["$ref"].as_str().filter(|_| depth < 4 * MAX_DEPTH) {
            return self.value(
                self.root.pointer(target.trim_start_matches('#')).unwrap_or(&Value::Null),
                field,
                depth + 1,
            );
        }
        if let Some(fixed) = schema.get("const") {
            return fixed.clone();
        }
        if let Some(choices) = schema["enum"].as_array() {
            return self.closest(choices).clone();
        }
        if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            let choice = if depth < MAX_DEPTH {
                self.closest(choices)
            } else {
                choices.last().unwrap_or(&Value::Null)
            };
            return self.value(choice, field, depth + 1);
        }
        let minimum = |keyword: &str| schema[keyword].as_f64().unwrap_or(0.0);
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => self.object(schema, depth),
            Some("array") => {
                let count = (minimum("minItems") as usize).max(usize::from(depth < MAX_DEPTH));
                (0..count).map(|_| self.value(&schema["items"], field, depth + 1)).collect()
            }
            Some(kind @ ("integer" | "number")) => {
                let number = self.numbers.pop().unwrap_or(0.0).max(minimum("minimum"));
                let number = number.min(schema["maximum"].as_f64().unwrap_or(f64::MAX));
                if kind == "integer" { json!(number as i64) } else { json!(number) }
            }
            Some("boolean") => json!(self.words.shared_with(field) > 0),
            Some("null") => Value::Null,
            _ => json!(self.text(field)),
        }
    }

    /// The required fields, and those that the prompt names or has a value for.
    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let mut object = json!({});
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required =
                schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let mut choices = property["enum"].as_array().into_iter().flatten();
            let has_value = choices.any(|choice| self.words.shared_with(&choice.to_string()) > 0)
                || (name.ends_with("timezone") && self.prompt.contains('/'));
            if is_required || has_value || self.words.shared_with(name) > 0 {
                object[name] = self.value(property, name, depth + 1);
            }
        }
        object
    }

    /// The first of the choices that share most words with the prompt.
    fn closest<'v>(&self, choices: &'v [Value]) -> &'v Value {
        choices
            .iter()
            .rev()
            .max_by_key(|choice| self.words.shared_with(&choice.to_string()))
            .unwrap_or(&Value::Null)
    }

    /// The part of the prompt that a field of this name is likely to want.
    fn text(&mut self, field: &str) -> String {
        let (field, prompt) = (field.to_lowercase(), self.prompt.trim());
        let is_about = |names: &[&str]| names.iter().any(|name| field.ends_with(name));
        let words = || {
            prompt.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()))
        };
        let part = if is_about(&["expression"]) {
            let sums = prompt.split(|c: char| !c.is_ascii_digit() && !" +-*/().".contains(c));
            sums.map(|sum| sum.trim_matches([' ', '.']))
                .max_by_key(|sum| sum.len())
                .map(str::to_owned)
        } else if is_about(&["path", "file", "timezone"]) {
            words()
                .rfind(|word| word.contains(['/', '.']))
                .map(|path| path.trim_start_matches("b/").to_owned())
        } else if field == "skill" {
            // As in "the greeting skill".
            let before = words().zip(words().skip(1)).find(|(_, next)| *next == field);
            before.map(|(word, _)| word.to_lowercase())
        } else if is_about(&["city", "name", "customer", "subject"]) {
            let is_name = |word: &&str| word.starts_with(char::is_uppercase) && word.len() > 1;
            Some(
                Vec::from_iter(
                    words().skip(1).skip_while(|word| !is_name(word)).take_while(is_name),
                )
                .join(" "),
            )
        } else if is_about(&["id", "order"]) {
            words().find(|word| word.contains(|c: char| c.is_ascii_digit())).map(str::to_owned)
        } else {
            None
        };
        part.filter(|part| !part.is_empty()).unwrap_or_else(|| super::clip(prompt))
    }
}
