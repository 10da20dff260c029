//! Prompt templates.

use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Instructions or a prompt with parameters, in Jinja syntax, followed by few-shot examples.
///
/// A parameter's value stays text: it is never read as a template. One with neither a value nor a
/// default is an error.
///
/// ```
/// use copilot_kit_core::{Template, prelude::json};
///
/// let tutor = Template::new("Teach {{ subject }} in {{ language }}.")
///     .default("language", "English")
///     .example("What is 2 + 2?", "What do you get if you count on from 2?");
/// let instructions = tutor.render(json!({ "subject": "sums" }))?;
/// assert!(instructions.starts_with("Teach sums in English.\n\nExamples:\n\nUser: What is"));
/// # Ok::<_, copilot_kit_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Template {
    source: String,
    defaults: Map<String, Value>,
    examples: Vec<(String, String)>,
}

impl Template {
    /// A template. Its syntax is checked when it is rendered.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), defaults: Map::new(), examples: Vec::new() }
    }

    /// Gives a parameter a default.
    pub fn default(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.defaults.insert(name.into(), value.into());
        self
    }

    /// Adds an example of what a user says and how the assistant answers.
    pub fn example(mut self, user: impl Into<String>, assistant: impl Into<String>) -> Self {
        self.examples.push((user.into(), assistant.into()));
        self
    }

    /// The examples, as pairs of the user's and the assistant's words.
    pub fn examples(&self) -> &[(String, String)] {
        &self.examples
    }

    /// Fills in `parameters`: a struct, a map, or `()` for none.
    pub fn render(&self, parameters: impl Serialize) -> Result<String> {
        let mut values = self.defaults.clone();
        match serde_json::to_value(parameters)? {
            Value::Object(given) => values.extend(given),
            Value::Null => {}
            _ => return Err(Error::invalid("a template's parameters must be a struct or a map")),
        }
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        let malformed = |error| Error::invalid(format!("the template is malformed: {error}"));
        let template = environment.template_from_str(&self.source).map_err(malformed)?;
        let mut text = template.render(minijinja::value::Serde(&values)).map_err(|error| {
            let mut missing = Vec::from_iter(template.undeclared_variables(false));
            missing.retain(|name| !values.contains_key(name));
            missing.sort();
            match error.kind() {
                minijinja::ErrorKind::UndefinedError if !missing.is_empty() => Error::invalid(
                    format!("the template needs a value for `{}`", missing.join("`, `")),
                ),
                _ => malformed(error),
            }
        })?;
        if !self.examples.is_empty() {
            text += "\n\nExamples:";
        }
        for (user, assistant) in &self.examples {
            text += &format!("\n\nUser: {user}\nAssistant: {assistant}");
        }
        Ok(text)
    }
}
