//! The parameters of a new response: which are honoured, which are harmless, and which are refused.

use std::collections::{BTreeMap, HashSet};

use copilot_kit_core::{Output, Run, Tool};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::id;
use crate::serve::fault::Fault;
use crate::serve::visit::{MAX_TOOLS, check_count, check_id, read_as};

/// Hints on cost, caching and reporting. The answer is the same without them.
const HARMLESS: [&str; 8] = [
    "client_metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "truncation",
    "user",
];

/// The runtime has no such settings, so only their defaults are taken.
const SAMPLING: [(&str, f64); 5] = [
    ("temperature", 1.0),
    ("top_p", 1.0),
    ("presence_penalty", 0.0),
    ("frequency_penalty", 0.0),
    ("top_logprobs", 0.0),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Create {
    pub(super) input: Value,
    pub(super) model: Option<String>,
    instructions: Option<String>,
    pub(super) previous_response_id: Option<String>,
    conversation: Option<Conversation>,
    store: Option<bool>,
    pub(super) stream: bool,
    stream_options: Option<Value>,
    pub(super) background: bool,
    tools: Vec<Function>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    text: Text,
    reasoning: Reasoning,
    include: Vec<String>,
    metadata: BTreeMap<String, String>,
    pub(super) response_id: Option<String>,
    pub(super) agent_session_id: Option<String>,
    agent_reference: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an id, or an object with an `id`")]
enum Conversation {
    Id(String),
    Object { id: String },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Function {
    Function { name: String, description: Option<String>, parameters: Option<Map<String, Value>> },
}

#[derive(Default, Deserialize)]
struct Text {
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    Text,
    JsonObject,
    JsonSchema { name: Option<String>, description: Option<String>, schema: Value },
}

#[derive(Default, Deserialize)]
struct Reasoning {
    effort: Option<String>,
}

impl Create {
    /// `on_platform` lets unknown fields pass, since Foundry adds its own.
    pub(super) fn read(body: Value, on_platform: bool) -> Result<Self, Fault> {
        let Value::Object(mut fields) = body else {
            return Err(Fault::invalid("the body must be a JSON object"));
        };
        fields.retain(|_, value| !value.is_null());
        let input = fields.remove("input").unwrap_or_default();
        let request = Self { input, ..read_as("", &Value::Object(fields))? };
        request.refuse_unsupported(on_platform)?;
        request.check().map(|()| request)
    }

    fn refuse_unsupported(&self, on_platform: bool) -> Result<(), Fault> {
        let refuse = |name: &str, why: &str| {
            Err(Fault { code: "unsupported_parameter", ..Fault::at(name, why) })
        };
        for (name, value) in
            self.others.iter().filter(|(name, _)| !HARMLESS.contains(&name.as_str()))
        {
            let is_known =
                ["max_output_tokens", "max_tool_calls", "prompt"].contains(&name.as_str());
            match SAMPLING.iter().find(|(known, _)| known == name) {
                Some((_, default)) if value.as_f64() == Some(*default) => {}
                Some((_, default)) => return refuse(name, &format!("only {default} is supported")),
                None if on_platform && !is_known => {}
                None => return refuse(name, "this parameter is not supported"),
            }
        }
        if self.tool_choice.as_ref().is_some_and(|choice| choice != "auto" && choice != "none") {
            return refuse("tool_choice", "only `auto` and `none` are supported");
        }
        if self.parallel_tool_calls == Some(false) && !self.tools.is_empty() {
            return refuse("parallel_tool_calls", "the model cannot be kept to one call at a time");
        }
        if self.include.iter().any(|what| what.ends_with("logprobs")) {
            return refuse("include", "log probabilities are not available");
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Fault> {
        if self.background && !self.is_stored() {
            return Err(Fault::at("store", "a background response must be stored"));
        }
        if self.stream_options.is_some() && !self.stream {
            return Err(Fault::at("stream_options", "it needs `stream`"));
        }
        if self.conversation.is_some() && self.previous_response_id.is_some() {
            return Err(Fault::at("conversation", "give this or `previous_response_id`, not both"));
        }
        let is_long = |(key, value): (&String, &String)| {
            key.chars().count() > 64 || value.chars().count() > 512
        };
        if self.metadata.len() > 16 || self.metadata.iter().any(is_long) {
            let limits = "at most 16 pairs, with keys of 64 characters and values of 512";
            return Err(Fault::at("metadata", limits));
        }
        check_count("tools", self.tools.len(), MAX_TOOLS)?;
        let mut names = HashSet::new();
        if !self.tools.iter().all(|Function::Function { name, .. }| names.insert(name)) {
            return Err(Fault::at("tools", "two tools have the same name"));
        }
        self.previous_response_id
            .iter()
            .try_for_each(|it| id::check("previous_response_id", it))?;
        self.agent_session_id.iter().try_for_each(|it| check_id("agent_session_id", it))?;
        self.conversation().map_or(Ok(()), |id| check_id("conversation", id))
    }

    pub(super) fn is_stored(&self) -> bool {
        self.store != Some(false)
    }

    pub(super) fn conversation(&self) -> Option<&str> {
        self.conversation
            .as_ref()
            .map(|(Conversation::Id(id) | Conversation::Object { id })| id.as_str())
    }

    /// The shape of the answer.
    pub(super) fn output(&self) -> Result<Option<Output>, Fault> {
        let schema = match &self.text.format {
            None | Some(Format::Text) => return Ok(None),
            Some(Format::JsonObject) => json!({ "type": "object", "additionalProperties": true }),
            Some(Format::JsonSchema { schema, .. }) => schema.clone(),
        };
        Output::schema(schema).map(Some).map_err(|error| Fault::at("text.format.schema", error))
    }

    /// Gives `run` the instructions, the caller's tools and the reasoning effort.
    pub(super) fn configure(&self, run: Run) -> Run {
        let run = self.instructions.iter().filter(|it| !it.is_empty()).fold(run, Run::instructions);
        let run = self.reasoning.effort.iter().fold(run, Run::reasoning_effort);
        let offered = self.tools.iter().filter(|_| self.tool_choice != Some("none".into()));
        offered.fold(run, |run, Function::Function { name, description, parameters }| {
            let schema = parameters.clone().map_or(json!({ "type": "object" }), Value::Object);
            run.tool(Tool::external(name, description.clone().unwrap_or_default(), schema))
        })
    }

    /// The response as it begins.
    pub(super) fn response(&self, id: &str, model: &str) -> Value {
        let tools =
            self.tools.iter().map(|Function::Function { name, description, parameters }| {
                json!({
                    "type": "function",
                    "name": name,
                    "description": description,
                    "parameters": parameters,
                    "strict": false,
                })
            });
        let format = match &self.text.format {
            None | Some(Format::Text) => json!({ "type": "text" }),
            Some(Format::JsonObject) => json!({ "type": "json_object" }),
            // Open Responses does not repeat the schema.
            Some(Format::JsonSchema { name, description, .. }) => {
                let name = name.as_deref().unwrap_or("response");
                json!({
                    "type": "json_schema",
                    "name": name,
                    "description": description,
                    "schema": null,
                    "strict": true,
                })
            }
        };
        let text = |name: &str| self.others.get(name).and_then(Value::as_str);
        let effort = self.reasoning.effort.as_ref();
        let mut response = json!({
            "id": id,
            "object": "response",
            "created_at": jiff::Timestamp::now().as_second(),
            "completed_at": null,
            "status": "in_progress",
            "incomplete_details": null,
            "error": null,
            "model": model,
            "output": [],
            "usage": null,
            "previous_response_id": self.previous_response_id,
            "instructions": self.instructions,
            "tools": Vec::from_iter(tools),
            "tool_choice": self.tool_choice.clone().unwrap_or("auto".into()),
            "parallel_tool_calls": true,
            "text": { "format": format },
            "reasoning": effort.map(|it| json!({ "effort": it, "summary": null })),
            "truncation": "auto",
            "max_output_tokens": null,
            "max_tool_calls": null,
            "store": self.is_stored(),
            "background": self.background,
            "service_tier": "default",
            "metadata": self.metadata,
            "safety_identifier": text("safety_identifier"),
            "prompt_cache_key": text("prompt_cache_key"),
        });
        for (name, default) in SAMPLING {
            response[name] = (default as u8).into();
        }
        if let Some(id) = self.conversation() {
            response["conversation"] = json!({ "id": id });
        }
        if let Some(reference) = &self.agent_reference {
            response["agent_reference"] = reference.clone();
        }
        response
    }
}
