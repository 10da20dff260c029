//! The runs under way in this process, and who may start another.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use copilot_kit_core::{ErrorKind, Owner};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::fault::Fault;

#[derive(Clone, Default)]
pub(super) struct Runs {
    /// Closed when the server stops.
    pub(super) all: TaskTracker,
    by_owner: Arc<Mutex<HashMap<Owner, usize>>>,
}

/// A run's place among them, until it is dropped.
pub(super) struct Ticket {
    runs: Runs,
    owner: Owner,
    _token: TaskTrackerToken,
}

impl Runs {
    /// A named owner may hold no more places than are free, so that no one can take them all.
    pub(super) fn admit(&self, owner: &Owner, max: usize) -> Result<Ticket, Fault> {
        let mut by_owner = self.by_owner.lock();
        let (free, _token) = (max.saturating_sub(self.all.len()), self.all.token());
        if self.all.is_closed() {
            return Err(ErrorKind::ShuttingDown.into());
        }
        let held = by_owner.get(owner).filter(|_| *owner != Owner::default());
        if held.unwrap_or(&0) >= &free {
            let message = "too many runs are under way: try again later";
            return Err(Fault::new(StatusCode::TOO_MANY_REQUESTS, "too_many_runs", message));
        }
        *by_owner.entry(owner.clone()).or_default() += 1;
        Ok(Ticket { runs: self.clone(), owner: owner.clone(), _token })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut by_owner = self.runs.by_owner.lock();
        if let Some((owner, held @ 2..)) = by_owner.remove_entry(&self.owner) {
            by_owner.insert(owner, held - 1);
        }
    }
}
