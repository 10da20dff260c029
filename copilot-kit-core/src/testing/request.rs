//! What the scripted model was asked.

use http::HeaderMap;
use serde_json::Value;

/// One request from the runtime to the model.
#[derive(Clone)]
#[non_exhaustive]
pub struct ModelRequest {
    /// Its JSON.
    pub body: Value,
    /// Its size.
    pub bytes: usize,
    /// Its headers.
    pub headers: HeaderMap,
}

crate::debug_fields!(ModelRequest { body: body });

impl ModelRequest {
    /// The model that it names.
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or("")
    }

    /// The role and the text of each message, without the time that the runtime puts before a user's.
    pub fn messages(&self) -> Vec<(&str, String)> {
        let text = |content: &Value| {
            let parts =
                content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
            let text = Vec::from_iter(content.as_str().into_iter().chain(parts)).join("\n");
            let after_time = text
                .strip_prefix("<current_datetime>")
                .and_then(|rest| rest.split_once("</current_datetime>\n\n"));
            after_time.map_or(text.clone(), |(_, rest)| rest.to_owned())
        };
        items(&self.body["messages"])
            .map(|message| (message["role"].as_str().unwrap_or(""), text(&message["content"])))
            .collect()
    }

    /// The system prompt.
    pub fn system(&self) -> String {
        self.messages()
            .into_iter()
            .filter(|(role, _)| matches!(*role, "system" | "developer"))
            .map(|(_, text)| text)
            .collect()
    }

    /// The user's last words, without the passages that went with them.
    pub fn prompt(&self) -> String {
        let last =
            self.messages().into_iter().rfind(|(role, _)| *role == "user").unwrap_or_default().1;
        let after_context =
            last.strip_prefix("<context>\n").and_then(|rest| rest.split_once("</context>\n\n"));
        after_context.map_or(last.clone(), |(_, words)| words.to_owned())
    }

    /// The number and the text of every passage that it holds, oldest first.
    pub fn passages(&self) -> Vec<(u32, String)> {
        let passage = |tagged: &str| {
            let (number, rest) = tagged.split_once('"')?;
            let (text, _) = rest.split_once(">\n")?.1.split_once("\n</passage>")?;
            Some((number.parse().ok()?, text.to_owned()))
        };
        let messages = self.messages();
        messages
            .iter()
            .flat_map(|(_, text)| text.split("<passage number=\"").skip(1))
            .filter_map(passage)
            .collect()
    }

    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        items(&self.body["tools"]).filter_map(|tool| tool["function"]["name"].as_str()).collect()
    }

    /// The definition of a tool on offer, with its `description` and `parameters`.
    pub fn tool(&self, name: &str) -> Option<&Value> {
        items(&self.body["tools"]).map(|tool| &tool["function"]).find(|tool| tool["name"] == name)
    }

    /// The results of the tools that the model has just called. Empty if the user spoke last.
    pub fn tool_results(&self) -> Vec<String> {
        let messages = self.messages();
        let since =
            messages.iter().rposition(|(role, _)| *role == "assistant").map_or(0, |last| last + 1);
        // After a tool's result, a user's message with an image is the runtime's way to pass that on.
        let last = items(&self.body["messages"]).next_back().unwrap_or(&Value::Null);
        let has_user_spoken = last["role"] == "user" && last["content"][1]["type"] != "image_url";
        let results = messages
            .into_iter()
            .skip(since)
            .filter(|(role, _)| *role == "tool" && !has_user_spoken);
        results.map(|(_, text)| text).collect()
    }

    /// The JSON schema that the answer must fit.
    pub fn schema(&self) -> Option<&Value> {
        self.body["response_format"]["json_schema"].get("schema")
    }
}

fn items(array: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
