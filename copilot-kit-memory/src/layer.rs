//! What episodic memory and the graph have in common.

use std::sync::Arc;

use copilot_kit_core::store::Owners;
use copilot_kit_core::{Context, Copilot, Error, Message, Owner, Passage, Result};
use futures::future::try_join_all;
use unicode_normalization::UnicodeNormalization;

use crate::queue::{Learner, Settings};
use crate::scope::MemoryScope;
use crate::shelf::{Embedding, Item, Shelf};
use crate::{Database, Queue};

#[derive(Clone)]
pub(crate) struct Layer<T> {
    pub(crate) shelf: Arc<Shelf<T>>,
    pub(crate) queue: Queue,
    pub(crate) settings: Settings,
    pub(crate) learns: bool,
    /// The most that one turn recalls.
    pub(crate) limit: usize,
}

impl<T: Item> Layer<T> {
    pub(crate) fn new(database: Database) -> Self {
        let shelf = Shelf::new(database, Embedding::Default);
        let queue = Queue::new(Arc::new(shelf.database.clone()), T::LAYER);
        Self { shelf, queue, settings: Settings::default(), learns: true, limit: 10 }
    }

    pub(crate) fn embedding(self, embedding: Embedding) -> Self {
        Self { shelf: Shelf::new(self.shelf.database.clone(), embedding), ..self }
    }

    pub(crate) fn attach(&self, copilot: &Copilot, learner: impl Learner) {
        if self.learns {
            self.queue.attach(copilot, learner);
        }
    }

    pub(crate) async fn record(&self, turn: &[Message], cx: &Context) -> Result<()> {
        if self.learns { self.queue.push(turn, cx, &self.settings).await } else { Ok(()) }
    }

    /// The scope that a turn writes to.
    pub(crate) fn written_by(&self, cx: &Context) -> MemoryScope {
        MemoryScope::written_by(cx.owner(), &cx.scope().agent, self.settings.audience)
    }

    /// The scope that has this item, of those that a turn may change.
    pub(crate) async fn holder(&self, id: &str, cx: &Context) -> Result<MemoryScope> {
        for scope in [MemoryScope::own(cx.owner()), self.written_by(cx)] {
            if self.shelf.read(&scope).await?.get(id).is_some() {
                return Ok(scope);
            }
        }
        Err(Error::invalid(format!("nothing that this user may change has the id `{id}`")))
    }

    /// For each passage, whether its item is in a scope that the turn reads, and `matches` it.
    pub(crate) async fn still_holds(
        &self,
        recalled: &[&Passage],
        cx: &Context,
        matches: fn(&T, &Passage) -> bool,
    ) -> Result<Vec<bool>> {
        let holds_in = |scope: MemoryScope| async move {
            let replica = self.shelf.read(&scope).await?;
            let holds = |passage: &&Passage| {
                replica.get(&passage.id).is_some_and(|it| matches(it, passage))
            };
            Ok::<_, Error>(Vec::from_iter(recalled.iter().map(holds)))
        };
        let scopes = try_join_all(MemoryScope::read_by(cx).into_iter().map(holds_in)).await?;
        Ok((0..recalled.len()).map(|index| scopes.iter().any(|holds| holds[index])).collect())
    }

    pub(crate) async fn clear(&self, scope: &MemoryScope) -> Result<()> {
        scope.validate()?;
        if scope.is_private() {
            self.queue.discard(&Owners::Exactly(scope.owner.clone())).await?;
        }
        self.shelf.clear(scope).await
    }

    pub(crate) async fn forget(&self, owner: &Owner) -> Result<()> {
        owner.validate_named()?;
        self.queue.discard(&Owners::Under(owner.clone())).await?;
        self.shelf.forget(owner).await
    }
}

/// A text without the differences that do not change what it says: case, spacing, the form of
/// its characters, and a full stop at its end.
pub(crate) fn fold(text: &str) -> String {
    let text = text.nfkc().collect::<String>().to_lowercase();
    Vec::from_iter(text.trim_end().trim_end_matches(['.', '。']).split_whitespace()).join(" ")
}

/// Refuses a text that is blank or over `limit` bytes long.
pub(crate) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    match text.len() {
        size if size > limit => Err(Error::too_large(what, size, limit, "bytes")),
        _ if text.trim().is_empty() => Err(Error::invalid(format!("{what} is empty"))),
        _ => Ok(()),
    }
}

/// The methods that `Episodic` and `Graph` both have, on their field `layer`.
macro_rules! layer_methods {
    ($scoped:ident) => {
        /// Opens it in the SQLite file at a path, or in the database at a
        /// [URL](crate::Database::open).
        pub async fn open(location: impl AsRef<std::path::Path>) -> Result<Self> {
            crate::Database::open(location).await.map(Self::new)
        }

        /// Sets the embedding model. The default is rag's `LocalEmbedder`, which is loaded, and
        /// the first time downloaded, when it is first needed.
        pub fn embedder(mut self, embedder: impl copilot_kit_rag::Embedder) -> Self {
            let embedder = std::sync::Arc::new(embedder);
            self.layer = self.layer.embedding(crate::shelf::Embedding::By(embedder));
            self
        }

        /// Uses no embedding model.
        pub fn keywords_only(mut self) -> Self {
            self.layer = self.layer.embedding(crate::shelf::Embedding::None);
            self
        }

        /// Sets the model that extracts from turns. The default is the `Copilot`'s.
        pub fn model(mut self, model: impl Into<String>) -> Self {
            self.layer.settings.model = Some(model.into());
            self
        }

        /// Tells that model more about what to keep.
        pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
            self.layer.settings.instructions = Some(instructions.into());
            self
        }

        /// Lets turns and tools write to a scope that other users read. By default, what a
        /// user's turn teaches is theirs alone.
        pub fn write_to(mut self, audience: crate::Audience) -> Self {
            self.layer.settings.audience = audience;
            self
        }

        /// Learns nothing from turns, and so makes no model call.
        pub fn recall_only(mut self) -> Self {
            self.layer.learns = false;
            self
        }

        /// Sets the most that one turn recalls. The default is 10.
        pub fn recall_limit(mut self, limit: usize) -> Self {
            self.layer.limit = limit;
            self
        }

        /// What only this owner's turns read. For a tenant with no user, those are the turns that
        /// name none: its users read `of(tenant).shared()`.
        pub fn of(&self, owner: impl std::borrow::Borrow<Owner>) -> $scoped {
            self.scoped(MemoryScope::own(owner.borrow()))
        }

        /// Short for `of(Owner::user(id))`.
        pub fn user(&self, id: impl Into<String>) -> $scoped {
            self.of(Owner::user(id))
        }

        /// What every turn with the agent of this name reads, outside any tenant.
        pub fn agent(&self, name: &str) -> $scoped {
            self.of(Owner::default()).agent(name)
        }

        /// What every turn reads, outside any tenant.
        pub fn shared(&self) -> $scoped {
            self.of(Owner::default()).shared()
        }

        fn scoped(&self, scope: MemoryScope) -> $scoped {
            $scoped { of: self.clone(), scope }
        }

        /// Erases a user, or a tenant and its users: their scopes, their pending turns, and what
        /// they have taught in shared scopes.
        pub async fn forget(&self, owner: &Owner) -> Result<()> {
            self.layer.forget(owner).await
        }

        /// Short for [`Queue::flush`](crate::Queue::flush).
        pub async fn flush(&self) -> Result<()> {
            self.layer.queue.flush().await
        }

        /// The turns that it has yet to learn from.
        pub fn queue(&self) -> &crate::Queue {
            &self.layer.queue
        }
    };
}
pub(crate) use layer_methods;

/// The methods that `Memories` and `Subgraph` both have, on their fields `of` and `scope`.
macro_rules! scope_methods {
    () => {
        /// What every turn with the agent of this name reads, in the same tenant.
        pub fn agent(&self, name: &str) -> Self {
            self.of.scoped(MemoryScope::written_by(&self.scope.owner, name, crate::Audience::Agent))
        }

        /// What every turn reads, in the same tenant.
        pub fn shared(&self) -> Self {
            self.of.scoped(MemoryScope::written_by(&self.scope.owner, "", crate::Audience::Shared))
        }

        /// Erases all that it holds, and in a user's scope their pending turns.
        pub async fn clear(&self) -> Result<()> {
            self.of.layer.clear(&self.scope).await
        }

        /// Embeds all that it holds again, after a change of embedder.
        pub async fn reindex(&self) -> Result<()> {
            self.of.layer.shelf.reindex(&self.scope).await
        }
    };
}
pub(crate) use scope_methods;
