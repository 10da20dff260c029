//! The offline stand-in for a model. It understands nothing: each reply is computed from the
//! request, by the words that they share.

mod fill;
mod notes;
mod teamwork;
mod words;

use copilot_kit_core::testing::{ModelRequest, Step};
use words::Words;

const MAX_QUOTES: usize = 3;
const MAX_QUOTE_CHARS: usize = 700;

/// Calls a tool that the prompt plainly asks for, fills a requested schema, reports what tools
/// gave, or quotes the best passages.
pub fn answer(request: &ModelRequest) -> Step {
    let (prompt, results) = (request.prompt(), request.tool_results());
    let words = Words::of(&prompt);
    if results.is_empty()
        && let Some((name, tool)) = best_tool(request, &words)
    {
        return Step::call(name, fill::fill(&tool["parameters"], &prompt));
    }
    if let Some(notes) = request.schema().and_then(|schema| notes::take(schema, &prompt)) {
        return Step::json(notes);
    }
    if let Some(schema) = request.schema() {
        let decision = teamwork::decide(schema, &request.system(), &prompt);
        return Step::json(decision.unwrap_or_else(|| fill::fill(schema, &prompt)));
    }
    let merged = teamwork::merge(&prompt);
    let text = match quotes(request, &words) {
        quotes if !quotes.is_empty() && results.iter().all(|it| it.starts_with("<context>")) => {
            quotes.join("\n\n")
        }
        _ if !results.is_empty() => format!(
            "The tool gave: {}",
            Vec::from_iter(results.iter().map(|it| spelled(it))).join("\n")
        ),
        _ => merged.unwrap_or_else(|| {
            format!("The stand-in found no passage or tool for “{}”", clip(prompt.trim()))
        }),
    };
    Step::deltas(text.split_inclusive(' '))
}

/// The tool whose name the prompt uses, or else two words of whose description.
fn best_tool<'a>(
    request: &'a ModelRequest,
    prompt: &Words,
) -> Option<(&'a str, &'a serde_json::Value)> {
    let tools = request.tools().into_iter().filter_map(|name| Some((name, request.tool(name)?)));
    let scored = tools.map(|(name, tool)| {
        let described = prompt.shared_with(tool["description"].as_str().unwrap_or(""));
        (2 * prompt.shared_with(name) + described, name, tool)
    });
    scored
        .rev()
        .filter(|(score, ..)| *score >= 2)
        .max_by_key(|(score, ..)| *score)
        .map(|(_, name, tool)| (name, tool))
}

/// The paragraph that best matches the prompt from each of the best passages, with its citation.
fn quotes(request: &ModelRequest, prompt: &Words) -> Vec<String> {
    let mut passages = request.passages();
    let last = request.messages().pop().unwrap_or_default().1;
    let earlier = last.lines().find(|line| line.starts_with("Also relevant")).unwrap_or("");
    passages.retain(|(number, _)| {
        last.contains(&format!("<passage number=\"{number}\""))
            || earlier.contains(&format!("[{number}]"))
    });
    let best = |(number, text): &(u32, String)| {
        let paragraphs =
            text.split("\n\n").filter(|part| !part.starts_with('#') && !part.contains("```"));
        let paragraph = paragraphs
            .min_by_key(|part| std::cmp::Reverse(prompt.shared_with(part)))
            .unwrap_or(text);
        (
            prompt.shared_with(text),
            format!("> {} [{number}]", clip(paragraph.trim()).replace('\n', "\n> ")),
        )
    };
    // The retriever's first choice always counts, and the others if they share a word.
    let quotes = passages
        .iter()
        .map(best)
        .enumerate()
        .filter(|(rank, (shared, _))| *rank == 0 || *shared > 0);
    quotes.map(|(_, (_, quote))| quote).take(MAX_QUOTES).collect()
}

/// A JSON object as `name: value` pairs, and any other text as it is.
fn spelled(result: &str) -> String {
    let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(result) else {
        return result.into();
    };
    let pairs = fields.iter().map(|(name, value)| {
        format!("{name}: {}", value.as_str().map_or(value.to_string(), String::from))
    });
    Vec::from_iter(pairs).join(", ")
}

fn clip(text: &str) -> String {
    text.char_indices()
        .nth(MAX_QUOTE_CHARS)
        .map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::fill::fill;

    #[test]
    fn values_come_from_the_prompt() {
        let schema = json!({ "type": "object", "required": ["city", "days", "kind", "expression"], "properties": {
            "city": { "type": "string" }, "days": { "type": "integer" }, "expression": { "type": "string" },
            "kind": { "enum": ["wind", "rain"] }, "unit": { "type": "string" },
        } });
        let filled =
            fill(&schema, "Will it rain in New York within 3 days? And what is (2 + 4) * 7?");
        assert_eq!(
            filled,
            json!({ "city": "New York", "days": 3, "expression": "(2 + 4) * 7", "kind": "rain" })
        );
    }
}
