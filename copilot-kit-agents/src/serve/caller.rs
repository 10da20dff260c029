//! Who makes a request.

use std::sync::Arc;

use axum::http::Extensions;
use copilot_kit_core::{AgentPattern, Owner};

/// Who makes a request, as [`Server::identify`](super::Server::identify) tells it. An [`Owner`] converts into it.
#[derive(Clone, Default)]
#[must_use]
pub struct Caller {
    pub(super) owner: Owner,
    pub(super) agent: Option<Arc<dyn AgentPattern>>,
    pub(super) values: Extensions,
}

impl std::fmt::Debug for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Caller({:?})", self.owner)
    }
}

impl Caller {
    /// A caller who acts as `owner`.
    pub fn new(owner: Owner) -> Self {
        Self { owner, ..Self::default() }
    }

    /// The agent that answers this request, in place of the server's.
    pub fn agent(self, agent: impl AgentPattern) -> Self {
        Self { agent: Some(Arc::new(agent)), ..self }
    }

    /// A [value](copilot_kit_core::Context::value) for the run, beside the request's extensions.
    pub fn value<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.values.insert(value);
        self
    }
}

impl From<Owner> for Caller {
    fn from(owner: Owner) -> Self {
        Self::new(owner)
    }
}
