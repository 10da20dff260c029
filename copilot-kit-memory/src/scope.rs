//! Whose memory something is.

use copilot_kit_core::{Context, Error, Owner, Result};
use serde::{Deserialize, Serialize};

const OWN: &str = "own";
const SHARED: &str = "shared";
const AGENT: &str = "agent:";

/// One body of memory: a user's, an agent's, or the one that a tenant's users share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MemoryScope {
    pub(crate) owner: Owner,
    pub(crate) name: String,
}

impl MemoryScope {
    /// The scope that only the turns of `owner` read.
    pub(crate) fn own(owner: &Owner) -> Self {
        Self { owner: owner.clone(), name: OWN.into() }
    }

    /// The scope that a turn of `owner` with `agent` writes to.
    pub(crate) fn written_by(owner: &Owner, agent: &str, audience: Audience) -> Self {
        let tenant = Owner { user: None, ..owner.clone() };
        match audience {
            Audience::User => Self::own(owner),
            Audience::Agent => Self { owner: tenant, name: format!("{AGENT}{agent}") },
            Audience::Shared => Self { owner: tenant, name: SHARED.into() },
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
