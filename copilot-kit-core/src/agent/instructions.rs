//! An agent's system prompt.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::sdk::{SectionOverride, SystemMessageConfig};

/// What an agent is told before every conversation. A string converts into [`replace`](Self::replace).
///
/// The other modes keep the runtime's own prompt, which is that of a coding assistant and takes
/// thousands of tokens in every request. Its section on the host's environment is left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Instructions {
    text: String,
    /// The changes to the runtime's prompt, by section. `None` if it is not used.
    sections: Option<BTreeMap<String, (&'static str, Option<String>)>>,
}

impl Instructions {
    /// `text` is the whole system prompt.
    pub fn replace(text: impl Into<String>) -> Self {
        Self { text: text.into(), sections: None }
    }

    /// `text` follows the runtime's own prompt.
    pub fn append(text: impl Into<String>) -> Self {
        Self::replace(text).remove_section("environment_context")
    }

    /// Customizes the runtime's prompt: replaces a section, such as `identity` or `tone`.
    pub fn replace_section(self, section: impl Into<String>, text: impl Into<String>) -> Self {
        self.section(section.into(), "replace", Some(text.into()))
    }

    /// Customizes the runtime's prompt: adds to a section.
    pub fn append_to_section(self, section: impl Into<String>, text: impl Into<String>) -> Self {
        self.section(section.into(), "append", Some(text.into()))
    }

    /// Customizes the runtime's prompt: leaves a section out.
    pub fn remove_section(self, section: impl Into<String>) -> Self {
        self.section(section.into(), "remove", None)
    }

    fn section(mut self, name: String, action: &'static str, text: Option<String>) -> Self {
        let without_host = || BTreeMap::from([("environment_context".into(), ("remove", None))]);
        self.sections.get_or_insert_with(without_host).insert(name, (action, text));
        self
    }

    pub(crate) fn system_message(&self, added: &[String]) -> SystemMessageConfig {
        let parts = [&self.text]
            .into_iter()
            .chain(added)
            .map(String::as_str)
            .filter(|part| !part.is_empty());
        let mode = if self.sections.is_some() { "customize" } else { "replace" };
        let mut message = SystemMessageConfig::new()
            .with_mode(mode)
            .with_content(Vec::from_iter(parts).join("\n\n"));
        let change = |(name, (action, content)): (String, (&str, _))| {
            (name, SectionOverride { action: Some(action.into()), content })
        };
        message.sections =
            self.sections.clone().map(|sections| sections.into_iter().map(change).collect());
        message
    }
}

impl From<String> for Instructions {
    fn from(text: String) -> Self {
        Self::replace(text)
    }
}

impl From<&String> for Instructions {
    fn from(text: &String) -> Self {
        Self::replace(text)
    }
}

impl From<&str> for Instructions {
    fn from(text: &str) -> Self {
        Self::replace(text)
    }
}
