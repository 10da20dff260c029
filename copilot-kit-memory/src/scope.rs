//! Whose memory something is, and where it came from.

use copilot_kit_core::{Context, Error, Owner, Result};
use serde::{Deserialize, Serialize};

const OWN: &str = "own";
const SHARED: &str = "shared";
const AGENT: &str = "agent:";

/// One body of memory: a user's, an agent's, or the one that everyone shares.
///
/// A turn reads three: its user's, its agent's and the shared one, all within its own tenant. An
/// [`Owner`] converts into the scope that its turns write to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MemoryScope {
    pub(crate) owner: Owner,
    pub(crate) name: String,
}

impl MemoryScope {
    /// What is remembered of one user.
    pub fn user(id: impl Into<String>) -> Self {
        Owner::user(id).into()
    }

    /// What the agent of this name knows, whoever it talks to.
    pub fn agent(name: &str) -> Self {
        Self { owner: Owner::default(), name: format!("{AGENT}{name}") }
    }

    /// What every agent knows, whoever it talks to.
    pub fn shared() -> Self {
        Self { owner: Owner::default(), name: SHARED.into() }
    }

    /// The same scope, within a tenant.
    pub fn tenant(mut self, id: impl Into<String>) -> Self {
        self.owner.tenant = Some(id.into());
        self
    }

    /// The scope that a turn of `owner` with `agent` writes to.
    pub(crate) fn written_by(owner: &Owner, agent: &str, audience: Audience) -> Self {
        let tenant = Owner { user: None, ..owner.clone() };
        match audience {
            Audience::User => owner.clone().into(),
            Audience::Agent => Self { owner: tenant, ..Self::agent(agent) },
            Audience::Shared => Self { owner: tenant, ..Self::shared() },
        }
    }

    /// The scopes that a turn reads, its own first.
    pub(crate) fn read_by(cx: &Context) -> Vec<Self> {
        let agent = &cx.scope().agent;
        let audiences = [Audience::User, Audience::Agent, Audience::Shared].into_iter();
        let audiences = audiences.filter(|each| *each != Audience::Agent || is_name(agent));
        audiences.map(|audience| Self::written_by(cx.owner(), agent, audience)).collect()
    }

    /// Whether only its owner's turns read it.
    pub(crate) fn is_private(&self) -> bool {
        self.name == OWN
    }

    pub(crate) fn validate(&self) -> Result<()> {
        match self.name.strip_prefix(AGENT) {
            Some(agent) if !is_name(agent) => Err(Error::invalid(
                "an agent's memory needs its name: 1 to 512 bytes, with no control character",
            )),
            _ => self.owner.validate(),
        }
    }
}

fn is_name(agent: &str) -> bool {
    Owner::user(agent).validate().is_ok()
}

impl From<Owner> for MemoryScope {
    fn from(owner: Owner) -> Self {
        Self { owner, name: OWN.into() }
    }
}

impl From<&Owner> for MemoryScope {
    fn from(owner: &Owner) -> Self {
        owner.clone().into()
    }
}

/// Who gets to know what a turn teaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Audience {
    /// Only later turns of the same user.
    #[default]
    User,
    /// Everyone in the tenant who talks to the same agent.
    Agent,
    /// Everyone in the tenant.
    Shared,
}
