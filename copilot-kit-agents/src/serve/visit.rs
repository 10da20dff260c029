//! One request: who makes it, and the reading of its body.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::Extensions;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::store::{Key, Store};
use copilot_kit_core::{AgentPattern, Conversation, Copilot, Owner, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fault::Fault;
use super::{Caller, Server};

/// Leaves room for the records around it, within what serde_json reads again.
const MAX_DEPTH: usize = 96;
const MAX_ID_BYTES: usize = 256;

/// Everything stored is reached through this, and so only under the caller's own name.
#[derive(Clone)]
pub(super) struct Visit {
    pub(super) server: Arc<Server>,
    pub(super) agent: Arc<dyn AgentPattern>,
    pub(super) owner: Owner,
    pub(super) values: Extensions,
    pub(super) store: Arc<dyn Store>,
    copilot: Copilot,
}

impl Visit {
    fn new(server: Arc<Server>, caller: Caller, mut values: Extensions) -> Result<Self> {
        caller.owner.validate()?;
        values.extend(caller.values);
        let (agent, copilot) =
            (caller.agent.unwrap_or(server.agent.clone()), server.host()?.clone());
        Ok(Self { store: copilot.store()?, server, agent, owner: caller.owner, values, copilot })
    }

    pub(super) fn key(&self, kind: &str, id: &str) -> Key {
        Key::new(&self.owner, kind, id)
    }

    pub(super) fn conversation(&self, id: &str) -> Conversation {
        self.copilot.conversation(self.agent.clone(), id).owner(self.owner.clone())
    }
}

impl FromRequestParts<Arc<Server>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Response> {
        let caller = match &server.identify {
            Some(identify) => identify(parts.clone()).await?,
            None => Caller::default(),
        };
        let visit = Self::new(server.clone(), caller, parts.extensions.clone());
        visit.map_err(|error| Fault::from(error).into_response())
    }
}

pub(super) fn read_json(body: &[u8]) -> Result<Value, Fault> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value = serde_json::from_slice(body)
        .map_err(|cause| Fault::invalid(format!("the body is not JSON: {cause}")))?;
    if depth(&value) > MAX_DEPTH {
        return Err(Fault::invalid(format!("the body nests more than {MAX_DEPTH} levels deep")));
    }
    Ok(value)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads a `T` from the part of the request at `path`, and names the field that does not fit.
pub(super) fn read_as<T: DeserializeOwned>(path: &str, value: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        match format!("{path}.{}", error.path()).trim_matches('.') {
            "" => Fault::invalid(error.inner().to_string()),
            field => Fault::at(field, error.inner()),
        }
    })
}

/// Checks an id that the client chose.
pub(super) fn check_id(param: &str, id: &str) -> Result<(), Fault> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Fault::at(param, format!("an id is 1 to {MAX_ID_BYTES} bytes of text")));
    }
    Ok(())
}
