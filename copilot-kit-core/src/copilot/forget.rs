//! Forgetting an owner, wherever their data is.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Copilot;
use crate::{Error, MemoryProvider, Owner, Result, Retriever, Tool};

/// The parts of agents that may hold an owner's data.
#[derive(Default)]
pub(crate) struct Holders {
    pub(crate) memories: Watched<dyn MemoryProvider>,
    pub(crate) retrievers: Watched<dyn Retriever>,
}

impl Holders {
    pub(crate) fn watch_tool(&self, tool: &Tool) {
        if let Some(retriever) = tool.retriever() {
            self.retrievers.watch(retriever);
        }
    }
}

/// Values that are reached for as long as someone else holds them.
pub(crate) struct Watched<T: ?Sized>(Mutex<Vec<Weak<T>>>);

impl<T: ?Sized> Default for Watched<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: ?Sized> Watched<T> {
    pub(crate) fn watch(&self, value: Arc<T>) -> Arc<T> {
        let (mut values, new) = (self.0.lock(), Arc::downgrade(&value));
        values.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&new));
        values.push(new);
        value
    }

    fn live(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Copilot {
    /// Removes all that is kept of a user, or of a tenant and its users: running turns, records,
    /// sessions, runtime files, and what the memory providers, retrievers and
    /// [search tools](Tool::search) that this `Copilot`'s agents were built with hold.
    pub async fn forget(&self, owner: &Owner) -> Result<()> {
        owner.validate_named()?;
        // In a task of its own, since the caller may be a tool of a run that this cancels.
        let (copilot, owner) = (self.clone(), owner.clone());
        tokio::spawn(async move { copilot.erase(&owner).await }).await.map_err(Error::other)?
    }

    async fn erase(&self, owner: &Owner) -> Result<()> {
        self.0.runs.cancel(|of| owner.covers(of)).await;
        self.0.pool.forget(owner, None).await;
        // One that fails does not keep the others from forgetting.
        let mut outcome = Ok(());
        for memory in self.holders().memories.live() {
            let named = |error: Error| error.of_component("memory provider", memory.name());
            outcome = outcome.and(memory.forget(owner).await.map_err(named));
        }
        for retriever in self.holders().retrievers.live() {
            let named = |error: Error| error.of_component("retriever", retriever.name());
            outcome = outcome.and(retriever.forget(owner).await.map_err(named));
        }
        match &self.0.settings.store {
            Some(store) => store.forget(owner).await.and(outcome),
            None => outcome,
        }
    }

    pub(crate) fn holders(&self) -> &Holders {
        &self.0.holders
    }
}
