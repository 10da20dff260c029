//! The [`Index`]: one type for every place that documents are kept.

mod builder;
mod follow_up;
mod search;
mod sync;
mod walk;
mod write;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use copilot_kit_core::{Owner, Result};

pub use self::builder::IndexBuilder;
pub use self::search::{MAX_TOP_K, Mode};
pub use self::sync::SyncReport;
pub use self::write::Progress;
use crate::backend::Backend;
use crate::{Chunking, DocumentInfo, Embedder, Filter, Reranker};

const DEFAULT_TOP_K: usize = 5;

/// Documents, searchable by keywords and by meaning. It is a
/// [`Retriever`](copilot_kit_core::Retriever).
///
/// Clones share the documents. So do the views that [`owned_by`](Self::owned_by),
/// [`top_k`](Self::top_k), [`filter`](Self::filter) and [`mode`](Self::mode) return, which are
/// cheap enough to make for one query.
///
/// ```
/// # #[tokio::main] async fn main() -> copilot_kit_core::Result<()> {
/// use copilot_kit_rag::{Document, Filter, Index};
///
/// let index = Index::builder().keywords_only().in_memory().await?;
/// index.add(Document::new("hours", "We open at nine.").meta("shop", "Leeds")).await?;
/// let found = index.filter(Filter::eq("shop", "Leeds")).top_k(3).search("opening times").await?;
/// assert_eq!(found[0].to_string(), "hours:1");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Index {
    shared: Arc<Shared>,
    owner: Owner,
    top_k: usize,
    filter: Option<Filter>,
    mode: Mode,
}

struct Shared {
    backend: Box<dyn Backend>,
    embedder: Option<Arc<dyn Embedder>>,
    reranker: Option<Arc<dyn Reranker>>,
    chunking: Chunking,
    on_progress: Option<write::OnProgress>,
}

impl Index {
    /// Starts an index with settings of your own.
    pub fn builder() -> IndexBuilder {
        IndexBuilder::default()
    }

    /// Indexes a folder or a file. See [`IndexBuilder::from_path`].
    pub async fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().from_path(path).await
    }

    /// Opens the index that is stored in `folder`, or creates it. See [`IndexBuilder::open`].
    pub async fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(folder).await
    }

    /// Opens or creates the index `name` in PostgreSQL. See [`IndexBuilder::postgres`].
    #[cfg(feature = "postgres")]
    pub async fn postgres(url: &str, name: &str) -> Result<Self> {
        Self::builder().postgres(url, name).await
    }

    /// An index in memory that ranks by TF-IDF, with no model and no files. Its passages have up
    /// to 512 words, and overlap by 52.
    pub fn tfidf() -> Self {
        Self::builder().into_tfidf()
    }

    /// A view that writes, lists and searches as `owner`.
    ///
    /// A user finds their own documents, their tenant's and the application's: those added with
    /// no owner. As an agent's retriever, any view searches as the owner of the turn instead.
    pub fn owned_by(&self, owner: Owner) -> Self {
        Self { owner, ..self.clone() }
    }

    /// A view that returns up to `top_k` passages, from 1 to [`MAX_TOP_K`]. The default is 5.
    pub fn top_k(&self, top_k: usize) -> Self {
        Self { top_k, ..self.clone() }
    }

    /// A view that searches only documents that pass `filter`, and any filter that this one has.
    pub fn filter(&self, filter: Filter) -> Self {
        let mut view = self.clone();
        view.filter = Some(match view.filter {
            Some(earlier) => earlier.and(filter),
            None => filter,
        });
        view
    }

    /// A view that searches in another way than the default, [`Mode::Hybrid`].
    pub fn mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    /// The owner that this view acts as.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// The owner's own documents, newest first.
    pub async fn documents(&self) -> Result<Vec<DocumentInfo>> {
        let records = self.backend()?.records(&self.owner, None).await?;
        Ok(records.into_iter().rev().map(|record| record.info).collect())
    }

    /// The owner's document with this id.
    pub async fn document(&self, id: &str) -> Result<Option<DocumentInfo>> {
        let mut records = self.backend()?.records(&self.owner, Some(id)).await?;
        Ok(records.pop().map(|record| record.info))
    }

    /// The backend, once the owner is known to be one that it can tell from others.
    fn backend(&self) -> Result<&dyn Backend> {
        self.owner.validate()?;
        Ok(&*self.shared.backend)
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("embedder", &self.shared.embedder.as_deref().map(Embedder::name))
            .field("owner", &self.owner)
            .field("top_k", &self.top_k)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
