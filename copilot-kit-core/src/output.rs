//! Structured output: the schema that the model is sent, and the reading of its reply.

use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{Error, ErrorKind, Reply, Result};

const MAX_SCHEMA_DEPTH: usize = 64;
/// Providers want an object at the root. Any other value is asked for under this key.
const WRAPPER: &str = "value";

type Check = Arc<dyn Fn(&Value) -> Result<(), String> + Send + Sync>;
type Repair = Arc<dyn Fn(&mut Value) + Send + Sync>;

/// The shape that an answer must have: a JSON schema, and any checks of your own.
///
/// A reply that fails goes back to the model with the reason, up to
/// [`Limits::output_retries`](crate::Limits) times.
#[derive(Clone)]
pub struct Output {
    schema: Arc<Value>,
    checks: Vec<Check>,
    repairs: Vec<Repair>,
}

crate::debug_fields!(Output { schema: schema });

impl Output {
    /// Answers that deserialise to a `T`.
    pub fn of<T: JsonSchema + DeserializeOwned>() -> Result<Self> {
        Ok(Self::schema(schema_of::<T>())?.check(|value| deserialize::<T>(value).map(drop)))
    }

    /// Answers that fit a JSON schema. It may nest 64 deep, and refer only to its own parts.
    pub fn schema(schema: Value) -> Result<Self> {
        check_depth("the response schema", &schema)?;
        let invalid = |error| Error::invalid(format!("the response schema is invalid: {error}"));
        let validator = jsonschema::validator_for(&schema).map_err(invalid)?;
        let output = Self { schema: Arc::new(schema), checks: Vec::new(), repairs: Vec::new() };
        Ok(output.check(move |value| {
            let faults = validator.iter_errors(value).take(5).map(|fault| {
                match fault.instance_path().as_str() {
                    "" => fault.to_string(),
                    path => format!("at {path}: {fault}"),
                }
            });
            let faults = Vec::from_iter(faults);
            if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
        }))
    }

    /// Adds a check. The model is told its error.
    pub fn check(
        mut self,
        check: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.checks.push(Arc::new(check));
        self
    }

    /// Mends a value before it is checked, so that a harmless slip costs no further model call.
    ///
    /// ```
    /// use copilot_kit_core::{Output, prelude::json};
    ///
    /// let colour = Output::schema(json!({ "enum": ["red"] }))?
    ///     .repair(|value| *value = json!(value.as_str().map(str::to_lowercase)));
    /// assert_eq!(colour.parse(r#""Red""#), Ok(json!("red")));
    /// # Ok::<_, copilot_kit_core::Error>(())
    /// ```
    pub fn repair(mut self, repair: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        self.repairs.push(Arc::new(repair));
        self
    }

    /// The schema, as it was given.
    pub fn json_schema(&self) -> &Value {
        &self.schema
    }

    /// Reads a reply: bare JSON, or JSON in a code fence or among prose. The error says what is
    /// wrong with it.
    pub fn parse(&self, reply: &str) -> Result<Value, String> {
        let mut first_fault = None;
        for value in json_values(reply) {
            let wrapped = value.get(WRAPPER).filter(|_| self.is_wrapped()).cloned();
            for mut value in wrapped.into_iter().chain([value]) {
                self.repairs.iter().for_each(|repair| repair(&mut value));
                match self.validate(&value) {
                    Ok(()) => return Ok(value),
                    Err(fault) => _ = first_fault.get_or_insert(fault),
                }
            }
        }
        Err(first_fault.unwrap_or_else(|| "it holds no complete JSON value".into()))
    }

    /// The value in a finished reply. An agent has checked it already, but a pattern may not have.
    pub(crate) fn read<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        let kind = match self.parse(&reply.text).and_then(|value| deserialize(&value)) {
            _ if reply.is_paused() => ErrorKind::Paused { requests: reply.pending.clone() },
            Ok(value) => return Ok(value),
            Err(reason) => ErrorKind::BadOutput { reason, reply: reply.text.clone() },
        };
        Err(Error::from(kind).of_run(&reply.agent, reply.usage))
    }

    pub(crate) fn validate(&self, value: &Value) -> Result<(), String> {
        self.checks.iter().try_for_each(|check| check(value))
    }

    fn is_wrapped(&self) -> bool {
        self.schema["type"] != "object"
    }

    /// The runtime's `responseFormat`: strict where that does not change the schema's meaning.
    pub(crate) fn response_format(&self) -> Value {
        let mut schema = (*self.schema).clone();
        if let Some(root) = schema.as_object_mut() {
            root.remove("$schema");
        }
        if self.is_wrapped() {
            schema = wrap(schema);
        }
        let mut strict = schema.clone();
        let is_strict = make_strict(&mut strict);
        let schema = if is_strict { strict } else { schema };
        json!({ "type": "json_schema", "jsonSchema": { "name": "response", "strict": is_strict, "schema": schema } })
    }
}

/// The schema of `T`, with references only where `T` is recursive.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Deserialises, with the failing field in the error.
pub(crate) fn deserialize<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

pub(crate) fn check_depth(what: &str, value: &Value) -> Result<()> {
    let (mut level, mut depth) = (vec![value], 0);
    while !level.is_empty() {
        let items = level.iter().filter_map(|value| value.as_array()).flatten();
        let fields = level.iter().filter_map(|value| value.as_object()).flat_map(Map::values);
        (level, depth) = (items.chain(fields).collect(), depth + 1);
    }
    if depth > MAX_SCHEMA_DEPTH {
        return Err(Error::too_large(what, depth, MAX_SCHEMA_DEPTH, "levels deep"));
    }
    Ok(())
}

/// The reply as one value, or else the outermost objects and arrays in it, those in a fence first.
fn json_values(reply: &str) -> Vec<Value> {
    let fenced = reply.split("```").nth(1).map(|block| block.trim_start_matches("json"));
    if let Ok(value) = serde_json::from_str(reply) {
        return vec![value];
    }
    let mut values = Vec::from_iter(fenced.and_then(|block| serde_json::from_str(block).ok()));
    let mut rest = reply;
    for _ in 0..32 {
        let Some(start) = rest.find(['{', '[']) else { break };
        let mut stream = serde_json::Deserializer::from_str(&rest[start..]).into_iter();
        let read = match stream.next() {
            Some(Ok(value)) => {
                values.push(value);
                stream.byte_offset()
            }
            // A part of a broken value is not the answer, so skip to the bracket that closes it.
            _ => bracketed_len(&rest[start..]),
        };
        rest = &rest[start + read..];
    }
    values
}

fn bracketed_len(text: &str) -> usize {
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(matches!(byte, b'{' | b'[')) - i32::from(matches!(byte, b'}' | b']'));
        depth == 0
    };
    text.bytes().position(closes).map_or(text.len(), |end| end + 1)
}

/// Moves a schema under [`WRAPPER`], and its references with it.
fn wrap(mut schema: Value) -> Value {
    fn repoint(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(repoint),
            Value::Object(fields) => {
                if let Some(Value::String(target)) = fields.get_mut("$ref")
                    && target.starts_with('#')
                    && !target.starts_with("#/$defs/")
                {
                    target.insert_str(1, &format!("/properties/{WRAPPER}"));
                }
                fields.values_mut().for_each(repoint);
            }
            _ => {}
        }
    }
    repoint(&mut schema);
    let definitions = schema.as_object_mut().and_then(|root| root.remove("$defs"));
    let mut root =
        json!({ "type": "object", "properties": { WRAPPER: schema }, "required": [WRAPPER] });
    if let Some(definitions) = definitions {
        root["$defs"] = definitions;
    }
    root
}

/// Rewrites a schema into the subset that providers enforce: closed objects, every property
/// required, few keywords. Returns false if it cannot be expressed there.
fn make_strict(schema: &mut Value) -> bool {
    const KEYWORDS: [&str; 18] = [
        "type",
        "description",
        "title",
        "enum",
        "const",
        "properties",
        "required",
        "items",
        "anyOf",
        "additionalProperties",
        "$ref",
        "$defs",
        "minimum",
        "maximum",
        "minItems",
        "maxItems",
        "pattern",
        "multipleOf",
    ];
    let Some(node) = schema.as_object_mut() else { return false };
    node.remove("default");
    // Formats such as `uint32` are refused, and none is checked. As a description it still helps.
    if let (Some(format), Some("string")) =
        (node.remove("format"), node.get("type").and_then(Value::as_str))
    {
        node.entry("description").or_insert(format);
    }
    if let Some(choices) = node.remove("oneOf")
        && node.insert("anyOf".into(), choices).is_some()
    {
        return false;
    }
    if let Some(target) = node.get("$ref").and_then(Value::as_str) {
        let is_supported = target == "#" || target.starts_with("#/$defs/");
        node.retain(|keyword, _| keyword == "$ref");
        return is_supported;
    }
    if node.get("type").is_some_and(|types| allows(types, "object")) && !close_object(node) {
        return false;
    }
    let is_typed = ["type", "anyOf"].iter().any(|keyword| node.contains_key(*keyword));
    is_typed
        && node.iter_mut().all(|(keyword, value)| match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(parts)) => parts.values_mut().all(make_strict),
            ("anyOf", Value::Array(parts)) => parts.iter_mut().all(make_strict),
            ("items", items) => make_strict(items),
            (keyword, _) => KEYWORDS.contains(&keyword),
        })
}

/// Requires every property. That is fair only if the optional ones can be null or have a default.
fn close_object(node: &mut Map<String, Value>) -> bool {
    let Some(Value::Object(properties)) = node.get("properties") else { return false };
    let is_required =
        |name: &str| node.get("required").is_some_and(|required| allows(required, name));
    let is_nullable = |schema: &Value| {
        let choices = schema["anyOf"].as_array().into_iter().flatten();
        choices.chain([schema]).any(|choice| allows(&choice["type"], "null"))
    };
    let is_fair = properties.iter().all(|(name, schema)| {
        is_required(name) || is_nullable(schema) || schema.get("default").is_some()
    });
    let names = properties.keys().cloned().collect();
    node.insert("required".into(), names);
    let extra = node.insert("additionalProperties".into(), false.into());
    is_fair && extra.is_none_or(|extra| extra == false)
}

/// Whether `list` is `name`, or an array with it.
fn allows(list: &Value, name: &str) -> bool {
    list == name || list.as_array().is_some_and(|list| list.iter().any(|item| item == name))
}
