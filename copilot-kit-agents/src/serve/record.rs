//! How the routers' own records are stored.

use std::time::Duration;

use copilot_kit_core::store::{Change, Key, Lease, Record, Version};
use copilot_kit_core::{Conversation, Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::visit::Visit;

const FORMAT: u32 = 1;
/// An empty record of each owner, which is never written again and goes when they are forgotten.
const FENCE: &str = "fence";
/// How long a process that died seems to be running.
const LEASE_TTL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    value: T,
}

/// Adds the writing of `value` to `change`.
pub(super) fn put(change: Change, key: Key, value: &impl Serialize) -> Result<Change> {
    Ok(change.put(key, serde_json::to_string(&Stamped { format: FORMAT, value })?, None))
}

pub(super) fn decode<T: DeserializeOwned>(record: &Record) -> Result<T> {
    let Record { key: Key { kind, id, .. }, value, .. } = record;
    let read = match serde_json::from_str::<Stamped<IgnoredAny>>(value)?.format {
        FORMAT => serde_json::from_str::<Stamped<T>>(value).map_err(|cause| cause.to_string()),
        format => Err(format!("it has format {format}, and this version reads {FORMAT}")),
    };
    let unreadable = |why| Error::other(format!("the stored {kind} `{id}` cannot be read: {why}"));
    read.map(|stamped| stamped.value).map_err(unreadable)
}

/// The key of the lease on the record under `key`.
pub(super) fn lease_key(key: &Key) -> Key {
    Key { kind: format!("{}-lease", key.kind), ..key.clone() }
}

impl Visit {
    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        key: &Key,
    ) -> Result<Option<(T, Version)>> {
        let record = self.store.get(key).await?;
        record.map(|record| Ok((decode(&record)?, record.version))).transpose()
    }

    pub(super) async fn lease(&self, key: &Key) -> Result<Lease> {
        Lease::acquire(self.store.clone(), lease_key(key), LEASE_TTL).await
    }

    /// A change that the store refuses once `Copilot::forget` has removed the caller. A lease does
    /// as much, but costs a write.
    pub(super) async fn fence(&self) -> Result<Change> {
        if self.owner.validate_named().is_err() {
            return Ok(Change::new());
        }
        let key = Key::new(&self.owner, FENCE, FENCE);
        loop {
            if let Some(record) = self.store.get(&key).await? {
                return Ok(Change::new().expect(key, Some(record.version)));
            }
            let first = Change::new().expect(key.clone(), None).put(key.clone(), "", None);
            self.store.apply(first).await?;
        }
    }
}

/// The record of a conversation that the client has named, held for one run at a time.
pub(super) struct Thread<T> {
    pub(super) value: T,
    key: Key,
    lease: Lease,
    /// The branches that only the stored value still leads to.
    left: Vec<Conversation>,
}

impl<T: Serialize + DeserializeOwned> Thread<T> {
    /// Waits for its turn.
    pub(super) async fn hold(visit: &Visit, key: Key, new: impl FnOnce() -> T) -> Result<Self> {
        let lease = visit.lease(&key).await?;
        let value = visit.read(&key).await?.map_or_else(new, |(value, _)| value);
        Ok(Self { value, key, lease, left: Vec::new() })
    }

    /// Has these conversations deleted at the release, but for the one under the client's own name.
    pub(super) fn leave(&mut self, visit: &Visit, conversations: impl IntoIterator<Item = String>) {
        let named = format!(":{}", self.key.id);
        let branches = conversations.into_iter().filter(|id| !id.ends_with(&named));
        self.left.extend(branches.map(|id| visit.conversation(&id)));
    }

    /// Stores it together with `change`, and lets the next run have it.
    pub(super) async fn release(self, change: Change) -> Result<()> {
        self.lease.release(put(change, self.key, &self.value)?).await?;
        for branch in self.left {
            if let Err(error) = branch.delete().await {
                tracing::warn!(%error, "a branch that was left could not be deleted");
            }
        }
        Ok(())
    }
}
