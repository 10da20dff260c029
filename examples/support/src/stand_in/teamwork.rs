//! Routing, planning and merging, by the clauses of a prompt and the roster in the instructions.

use serde_json::{Value, json};

use super::words::Words;

/// A route or a plan, if the schema asks for one.
pub(super) fn decide(schema: &Value, instructions: &str, prompt: &str) -> Option<Value> {
    let (fields, plan) = (schema["properties"].as_object()?, &schema["properties"]["value"]);
    if fields.len() == 2 && fields.contains_key("reason") {
        let (agent, shared) = pick(fields.get("agent")?, instructions, prompt, 0)?;
        let reason = format!(
            "Its description shares {shared} of the request's words, and none shares more."
        );
        return Some(json!({ "agent": agent, "reason": reason }));
    }
    let fields = plan["items"].get("properties").filter(|it| it.get("description").is_some())?;
    let most = plan["maxItems"].as_u64().map_or(usize::MAX, |most| most as usize);
    let mut clauses = clauses(prompt.split("\n\n<").next()?);
    let rest = clauses.split_off(clauses.len().min(most).saturating_sub(1));
    clauses.push(rest.join(", "));
    let tasks = clauses.iter().enumerate().map(|(index, clause)| {
        let (agent, _) = pick(&fields["agent"], instructions, clause, index)?;
        Some(json!({ "id": (index + 1).to_string(), "agent": agent, "description": clause, "after": [] }))
    });
    Some(json!({ "value": Option::<Value>::from_iter(tasks)? }))
}

/// The results that the prompt quotes, as a list.
pub(super) fn merge(prompt: &str) -> Option<String> {
    let items = prompt.split("<message from=\"").skip(1).filter_map(|quoted| {
        let (author, rest) = quoted.split_once("\">\n")?;
        let (_, result) = rest.split_once("\n</message>")?.0.split_once("\nResult: ")?;
        Some(format!("- **{author}:** {}", super::clip(result).replace('\n', "\n  ")))
    });
    Some(Vec::from_iter(items).join("\n")).filter(|list| !list.is_empty())
}

/// The member whose line of the roster shares most words with `text`, and how many. Among equals,
/// the first from position `turn` on.
fn pick<'a>(choice: &'a Value, roster: &str, text: &str, turn: usize) -> Option<(&'a str, usize)> {
    let (names, words) = (choice["enum"].as_array()?, Words::of(text));
    let rotated = names.iter().cycle().skip(turn).take(names.len()).filter_map(Value::as_str);
    let scored = rotated.map(|name| {
        let line = roster.lines().find(|line| line.starts_with(&format!("- {name}:")));
        (name, words.shared_with(line.unwrap_or(name)))
    });
    scored.min_by_key(|(_, shared)| std::cmp::Reverse(*shared))
}

fn clauses(text: &str) -> Vec<String> {
    let parts = [", ", "; ", ". ", "? "]
        .iter()
        .fold(text.to_owned(), |text, mark| text.replace(mark, "\n"));
    let parts =
        parts.lines().map(|part| part.trim().trim_start_matches("and ").trim_end_matches('.'));
    parts.filter(|part| !part.is_empty()).map(super::clip).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_has_a_task_for_each_clause_up_to_its_limit() {
        let task =
            json!({ "properties": { "description": {}, "agent": { "enum": ["cook", "driver"] } } });
        let schema = json!({ "properties": { "value": { "items": task, "maxItems": 2 } } });
        let plan = decide(
            &schema,
            "- cook: Bakes\n- driver: Delivers",
            "Deliver flour, bake a cake, and rest.",
        );
        let tasks = plan.as_ref().unwrap()["value"].as_array().unwrap().iter();
        let tasks = Value::from_iter(tasks.map(|task| json!([task["agent"], task["description"]])));
        assert_eq!(tasks, json!([["driver", "Deliver flour"], ["cook", "bake a cake, rest"]]));
    }
}
