//! Work that outlives its request: any replica can read it, follow it and cancel it.
//!
//! While it runs, its process holds a lease on its record and logs its frames. Cancelling takes
//! the lease away, and a running record with no lease is that of a process that died.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use copilot_kit_core::store::{Change, Key, Lease, Version, Write};
use copilot_kit_core::{ErrorKind, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::record::{lease_key, put};
use super::visit::Visit;

/// How often work on another replica is looked at.
const POLL: Duration = Duration::from_millis(100);
const PAGE: usize = 512;
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// What the client is told of work whose process died.
pub(super) const LOST: &str = "the server stopped before the run had ended";

/// A stored response or task.
pub(super) trait Work: Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &str;

    fn is_running(&self) -> bool;

    /// Whether it can still be cancelled.
    fn is_open(&self) -> bool;

    /// Makes it cancelled.
    fn cancel(&mut self);

    /// Makes it failed, with [`LOST`].
    fn lose(&mut self);

    /// The frames that tell how it ended, after `logged` others.
    fn last_frames(&self, logged: u64) -> Vec<String>;
}

/// The handle on work that runs in this process.
pub(super) struct Live {
    cancellation: CancellationToken,
    /// Changes with each write to the log, and closes at the end.
    progress: watch::Receiver<()>,
}

/// The right to run a piece of work.
pub(super) struct Claim {
    lease: Lease,
    is_logged: bool,
    entry: Entry,
}

struct Entry {
    key: Key,
    live: Arc<Live>,
    progress: watch::Sender<()>,
    all: Arc<Mutex<HashMap<Key, Arc<Live>>>>,
    _stop_if_lost: AbortOnDropHandle<()>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut all = self.all.lock();
        if all.get(&self.key).is_some_and(|live| Arc::ptr_eq(live, &self.live)) {
            all.remove(&self.key);
        }
    }
}

impl Claim {
    pub(super) fn cancellation(&self) -> CancellationToken {
        self.entry.live.cancellation.clone()
    }

    /// The change that adds `frames` to the log, if there is anything to add.
    pub(super) fn to_log(&self, frames: &[String]) -> Option<Change> {
        let append = |change: Change, frame| change.append(self.entry.key.clone(), frame);
        (self.is_logged && !frames.is_empty()).then(|| frames.iter().fold(Change::new(), append))
    }

    pub(super) async fn log(&self, change: Change) -> Result<()> {
        self.lease.apply(change).await.map(|()| self.entry.progress.send_replace(()))
    }

    /// Logs `frames` and applies `change`. After a cancellation this is [`ErrorKind::LeaseLost`].
    pub(super) async fn release(self, frames: &[String], change: Change) -> Result<()> {
        let writes = self.to_log(frames).unwrap_or_default().writes;
        let writes = Vec::<Write>::from_iter(writes.into_iter().chain(change.writes));
        self.lease.release(Change { writes, ..Change::new() }).await
    }
}

impl Visit {
    /// Stores `work` as running, in place of the record with the version `replaces`.
    pub(super) async fn claim<W: Work>(
        &self,
        id: &str,
        work: &W,
        replaces: Option<Version>,
        is_logged: bool,
    ) -> Result<Claim> {
        let key = self.key(W::KIND, id);
        let lease = self.lease(&key).await?;
        lease.apply(put(Change::new().expect(key.clone(), replaces), key.clone(), work)?).await?;

        let (cancellation, (progress, watched)) = (CancellationToken::new(), watch::channel(()));
        let (lost, stop) = (lease.lost(), cancellation.clone());
        let _stop_if_lost = AbortOnDropHandle::new(tokio::spawn(async move {
            lost.cancelled().await;
            stop.cancel();
        }));
        let (live, all) =
            (Arc::new(Live { cancellation, progress: watched }), self.server.live.clone());
        all.lock().insert(key.clone(), live.clone());
        Ok(Claim { lease, is_logged, entry: Entry { key, live, progress, all, _stop_if_lost } })
    }

    /// The caller's work of this id. If its process has died, it is failed from now on.
    pub(super) async fn load<W: Work>(&self, id: &str) -> Result<(W, Version)> {
        let key = self.key(W::KIND, id);
        loop {
            let missing = || ErrorKind::NotFound(format!("the {} `{id}`", W::KIND));
            let (mut work, version) = self.read::<W>(&key).await?.ok_or_else(missing)?;
            if !work.is_running() || self.store.get(&lease_key(&key)).await?.is_some() {
                return Ok((work, version));
            }
            work.lose();
            let unchanged =
                Change::new().expect(key.clone(), Some(version)).expect(lease_key(&key), None);
            self.store.apply(put(unchanged, key.clone(), &work)?).await?;
        }
    }

    /// Cancels the work if it is open, and returns it as it then is.
    pub(super) async fn cancel<W: Work>(&self, id: &str) -> Result<W> {
        let key = self.key(W::KIND, id);
        loop {
            let (mut work, version) = self.load::<W>(id).await?;
            if !work.is_open() {
                return Ok(work);
            }
            work.cancel();
            let taking = Change::new().expect(key.clone(), Some(version)).delete(lease_key(&key));
            if self.store.apply(put(taking, key.clone(), &work)?).await? {
                if let Some(live) = self.live(&key) {
                    live.cancellation.cancel();
                    let mut progress = live.progress.clone();
                    _ = tokio::time::timeout(CANCEL_WAIT, progress.wait_for(|()| false)).await;
                }
                return Ok(work);
            }
        }
    }

    /// The work's frames from position `from` to its end, as they come.
    pub(super) fn follow<W: Work>(
        self,
        id: String,
        from: u64,
    ) -> impl Stream<Item = Result<String>> {
        let pages = stream::try_unfold((self, id, Some(from)), async |(visit, id, from)| {
            let Some(from) = from else { return Result::<_>::Ok(None) };
            let (frames, is_last) = visit.next_frames::<W>(&id, from).await?;
            let next = (!is_last).then_some(from + frames.len() as u64);
            Ok(Some((stream::iter(frames).map(Ok), (visit, id, next))))
        });
        pages.try_flatten()
    }

    async fn next_frames<W: Work>(&self, id: &str, from: u64) -> Result<(Vec<String>, bool)> {
        let (key, mut ended) = (self.key(W::KIND, id), None::<W>);
        loop {
            let mut progress = self.live(&key).map(|live| live.progress.clone());
            progress.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let frames = self.store.read(&key, from, PAGE).await?;
            match (ended, progress) {
                _ if !frames.is_empty() => return Ok((frames, false)),
                (Some(work), _) => return Ok((work.last_frames(from), true)),
                (None, Some(mut progress)) => _ = progress.changed().await,
                (None, None) if self.store.get(&lease_key(&key)).await?.is_some() => {
                    tokio::time::sleep(POLL).await
                }
                // The log is read once more, since its end and the record were written together.
                (None, None) => {
                    ended = Some(self.load::<W>(id).await?.0).filter(|work| !work.is_running());
                    continue;
                }
            }
            ended = None;
        }
    }

    fn live(&self, key: &Key) -> Option<Arc<Live>> {
        self.server.live.lock().get(key).cloned()
    }
}
