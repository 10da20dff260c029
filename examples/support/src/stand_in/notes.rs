//! Taking notes on turns, as the memory layers ask for it: by the shape of the user's sentences.

use serde_json::{Value, json};

const MAX_BULLETS: usize = 5;
const MAX_SENTENCE_BYTES: usize = 200;

/// The answer, if the prompt is JSON with turns in it and the schema asks for notes on them.
pub(super) fn take(schema: &Value, prompt: &str) -> Option<Value> {
    let input: Value = serde_json::from_str(prompt).ok()?;
    let asks_for = |field: &str| schema["properties"].get(field).is_some();
    if asks_for("facts") {
        Some(json!({ "facts": Vec::from_iter(about_oneself(input["user"].as_str()?)) }))
    } else if asks_for("decisions") {
        let memories = input["memories"].as_array()?;
        let decisions = input["facts"].as_array()?.iter().map(|fact| decide(fact, memories));
        Some(json!({ "decisions": Value::from_iter(decisions) }))
    } else if asks_for("statements") {
        let (said, speaker) = (input["turn"]["user"].as_str()?, input["speaker"].as_str()?);
        let statements = sentences(said).filter_map(|sentence| relation(sentence, speaker));
        Some(json!({ "statements": Value::from_iter(statements), "ended": [] }))
    } else if asks_for("summary") {
        Some(
            json!({ "summary": summarise(input["summary"].as_str()?, input["turns"].as_array()?) }),
        )
    } else {
        None
    }
}

/// The first short sentences that are not questions.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let all = text.split_inclusive(['.', '!', '?', '\n']).map(str::trim);
    all.filter(|it| !it.ends_with('?') && (2..MAX_SENTENCE_BYTES).contains(&it.len())).take(20)
}

fn about_oneself(text: &str) -> impl Iterator<Item = &str> {
    let is_own = |word: &str| ["i", "my", "we", "our"].contains(&&*word.to_lowercase());
    sentences(text).filter(move |it| it.split(|c: char| !c.is_alphanumeric()).any(is_own))
}

/// A fact updates the memory that opens with the same three words.
fn decide(fact: &Value, memories: &[Value]) -> Value {
    let opening = |it: &Value| {
        let words = it["text"].as_str().unwrap_or("").split_whitespace();
        Vec::from_iter(words.take(3).map(str::to_lowercase))
    };
    let old = memories.iter().find(|memory| opening(memory) == opening(fact));
    let action = if old.is_some() { "update" } else { "add" };
    json!({ "fact": fact["fact"], "action": action, "memory": old.map(|it| &it["memory"]), "text": null })
}

/// Reads "Name some verb Name", perhaps with a year after it.
fn relation(sentence: &str, speaker: &str) -> Option<Value> {
    let words = Vec::from_iter(sentence.trim_end_matches(['.', '!']).split_whitespace());
    let is_name = |word: &&str| word.starts_with(char::is_uppercase);
    let mut runs = words.chunk_by(|a, b| is_name(a) == is_name(b));
    let (subject, verb, object) =
        (runs.next().filter(|run| is_name(&run[0]))?, runs.next()?, runs.next()?);
    let year = words.last().filter(|word| word.len() == 4 && word.parse::<u16>().is_ok());
    let named = |words: &[&str]| {
        let name = if words == ["I"] { speaker.into() } else { words.join(" ") };
        json!({ "name": name, "kind": "entity", "aliases": [] })
    };
    (verb.len() <= 3).then(|| {
        json!({
            "subject": named(subject), "relation": verb.join(" "), "object": named(object),
            "since": year, "until": null, "one_at_a_time": false,
        })
    })
}

/// The last things that the user said of themselves, or else how they began.
fn summarise(earlier: &str, turns: &[Value]) -> String {
    let mut bullets = Vec::from_iter(earlier.lines().map(String::from));
    let mut said = turns.iter().filter_map(|turn| turn["user"].as_str());
    for bullet in said.clone().flat_map(about_oneself).map(|it| format!("- {it}")) {
        if !bullets.contains(&bullet) {
            bullets.push(bullet);
        }
    }
    if bullets.is_empty() {
        bullets.extend(said.next().map(|first| format!("- Said: {}", super::clip(first))));
    }
    bullets[bullets.len().saturating_sub(MAX_BULLETS)..].join("\n")
}
