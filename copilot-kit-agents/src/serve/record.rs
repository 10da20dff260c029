//! How the routers' own records are stored.

use std::time::Duration;

use copilot_kit_core::store::{Change, Key, Lease, Record, Version};
use copilot_kit_core::{Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::visit::Visit;

const FORMAT: u32 = 1;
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
}

/// The record of a conversation that the client has named, held for one run at a time.
pub(super) struct Thread<T> {
    pub(super) value: T,
    key: Key,
    lease: Lease,
}

impl<T: Serialize + DeserializeOwned> Thread<T> {
    /// Waits for its turn.
    pub(super) async fn hold(visit: &Visit, key: Key, new: impl FnOnce() -> T) -> Result<Self> {
        let lease = visit.lease(&key).await?;
        let value = visit.read(&key).await?.map_or_else(new, |(value, _)| value);
        Ok(Self { value, key, lease })
    }

    /// Stores it together with `change`, and lets the next run have it.
    pub(super) async fn release(self, change: Change) -> Result<()> {
        self.lease.release(put(change, self.key, &self.value)?).await
    }
}
