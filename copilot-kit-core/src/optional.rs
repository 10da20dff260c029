//! A wrapper for parts that a turn can do without.

use async_trait::async_trait;

use crate::{
    Context, MemoryProvider, Message, Owner, Passage, Result, Retriever, Tool, ToolSource,
};

/// Wraps a [`Retriever`], [`MemoryProvider`] or [`ToolSource`] so that its failure is logged as a
/// warning, and the turn goes on without it. A failure to forget is still an error.
#[derive(Clone, Debug)]
pub struct Optional<T>(pub T);

fn or_nothing<T: Default>(name: &str, result: Result<T>) -> Result<T> {
    match result {
        Err(error) if !error.is_paused() => {
            tracing::warn!(%error, "`{name}` failed, and the turn goes on without it");
            Ok(T::default())
        }
        result => result,
    }
}

#[async_trait]
impl<R: Retriever> Retriever for Optional<R> {
    async fn retrieve(&self, query: &str, cx: &Context) -> Result<Vec<Passage>> {
        or_nothing(self.0.name(), self.0.retrieve(query, cx).await)
    }

    async fn forget(&self, owner: &Owner) -> Result<()> {
        self.0.forget(owner).await
    }

    fn name(&self) -> &str {
        self.0.name()
    }
}

#[async_trait]
impl<M: MemoryProvider> MemoryProvider for Optional<M> {
    async fn recall(&self, query: &str, cx: &Context) -> Result<Vec<Passage>> {
        or_nothing(self.0.name(), self.0.recall(query, cx).await)
    }

    async fn record(&self, turn: &[Message], cx: &Context) -> Result<()> {
        or_nothing(self.0.name(), self.0.record(turn, cx).await)
    }

    /// What cannot be vouched for is withheld.
    async fn still_holds(&self, recalled: &[&Passage], cx: &Context) -> Result<Vec<bool>> {
        Ok(self.0.still_holds(recalled, cx).await.unwrap_or_else(|_| vec![false; recalled.len()]))
    }

    async fn forget(&self, owner: &Owner) -> Result<()> {
        self.0.forget(owner).await
    }

    fn attach(&self, copilot: &crate::Copilot) {
        self.0.attach(copilot)
    }

    fn name(&self) -> &str {
        self.0.name()
    }
}

#[async_trait]
impl<S: ToolSource> ToolSource for Optional<S> {
    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        or_nothing(self.0.name(), self.0.tools(cx).await)
    }

    fn name(&self) -> &str {
        self.0.name()
    }
}
