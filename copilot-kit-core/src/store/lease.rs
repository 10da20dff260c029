//! A fenced lease on any store.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Change, Key, Record, Store, Version, Write};
use crate::{ErrorKind, Result};

/// The sole right to something, across processes, for as long as its holder lives.
///
/// It is a record that expires unless it is renewed, which happens in the background. Writes that
/// go through it are fenced: once it is lost, the store refuses them. Dropping it frees it.
pub struct Lease {
    store: Arc<dyn Store>,
    key: Key,
    version: Version,
    lost: CancellationToken,
    renewal: Option<AbortOnDropHandle<()>>,
    /// Taken when the record is gone.
    place: Option<Place>,
}

crate::debug_fields!(Lease { key: key });

impl Lease {
    /// Waits until the lease under `key` is free, and takes it. Waiters in one process are served
    /// in order. A holder that dies blocks others for at most `ttl`.
    pub async fn acquire(store: Arc<dyn Store>, key: Key, ttl: Duration) -> Result<Self> {
        let place = Place::first_in_line(&store, &key).await;
        let record = Record { key: key.clone(), value: String::new(), version: Version::random() };
        let (version, lost) = (record.version, CancellationToken::new());
        let write = Change::new().write(Write::Put { record, ttl: Some(ttl) });
        let renewal = write.clone().expect(key.clone(), Some(version));
        // Built first, so that a wait that is cancelled while the write is under way still frees it.
        let mut lease = Self { store, key, version, lost, renewal: None, place: Some(place) };
        let mut wait = Duration::from_millis(5);
        while !lease.store.apply(write.clone().expect(lease.key.clone(), None)).await? {
            tokio::time::sleep(wait).await;
            wait = (wait * 2).min(Duration::from_millis(100));
        }
        let renewing = renew(lease.store.clone(), renewal, ttl / 4, lease.lost.clone());
        lease.renewal = Some(AbortOnDropHandle::new(tokio::spawn(renewing)));
        Ok(lease)
    }

    /// Applies `change` if the lease still holds. Otherwise, or if another of its expectations
    /// fails, the error is [`ErrorKind::LeaseLost`].
    pub async fn apply(&self, change: Change) -> Result<()> {
        let applied = self.store.apply(change.expect(self.key.clone(), Some(self.version))).await?;
        if applied { Ok(()) } else { Err(ErrorKind::LeaseLost.into()) }
    }

    /// Like [`apply`](Self::apply), and frees the lease in the same step.
    pub async fn release(mut self, change: Change) -> Result<()> {
        self.apply(change.delete(self.key.clone())).await?;
        self.place = None;
        Ok(())
    }

    /// A token that is cancelled when a renewal finds the lease gone.
    pub fn lost(&self) -> CancellationToken {
        self.lost.clone()
    }
}

async fn renew(store: Arc<dyn Store>, renewal: Change, every: Duration, lost: CancellationToken) {
    loop {
        tokio::time::sleep(every).await;
        match store.apply(renewal.clone()).await {
            Ok(true) => {}
            Ok(false) => return lost.cancel(),
            Err(error) => tracing::warn!(%error, "a lease could not be renewed"),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(place), Ok(executor)) =
            (self.place.take(), tokio::runtime::Handle::try_current())
        {
            let free =
                Change::new().expect(self.key.clone(), Some(self.version)).delete(self.key.clone());
            let store = self.store.clone();
            executor.spawn(async move {
                // If this fails, the lease expires.
                _ = store.apply(free).await;
                drop(place);
            });
        }
    }
}

/// This process's queue for each lease that is wanted, by store and key.
static LINES: Mutex<BTreeMap<(usize, Key), Weak<Line>>> = Mutex::new(BTreeMap::new());

struct Line {
    name: (usize, Key),
    queue: Arc<Queue<()>>,
}

/// The front of a line. Only the task that has it polls the store.
struct Place {
    _front: OwnedMutexGuard<()>,
    _line: Arc<Line>,
}

impl Place {
    async fn first_in_line(store: &Arc<dyn Store>, key: &Key) -> Self {
        let name = (Arc::as_ptr(store).addr(), key.clone());
        let line = {
            let mut lines = LINES.lock();
            lines.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
                let line = Arc::new(Line { name: name.clone(), queue: Arc::default() });
                lines.insert(name, Arc::downgrade(&line));
                line
            })
        };
        Self { _front: line.queue.clone().lock_owned().await, _line: line }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = LINES.lock();
        if lines.get(&self.name).is_some_and(|line| line.strong_count() == 0) {
            lines.remove(&self.name);
        }
    }
}
