//! Ranking a scope's items by keywords and by meaning.

use std::sync::Arc;

use copilot_kit_core::{Error, Result};
use copilot_kit_rag::Embedder;
use copilot_kit_rag::parts::{DEPTH, embed_passages, embed_query, fuse};
use tokio::sync::OnceCell;

use super::vector::Vector;
use super::write::Vectors;
use super::{Item, Ranking, Reader, Replica, Shelf, Slot};
use crate::scope::MemoryScope;

/// How much of a query is read.
const MAX_QUERY_BYTES: usize = 16 << 10;

/// Which model makes a shelf's vectors.
pub(crate) enum Embedding {
    /// The local one, which is loaded when it is first needed.
    Default,
    By(Arc<dyn Embedder>),
    None,
}

/// A query, embedded once for all the scopes that it searches.
pub(crate) struct Probe<'a> {
    pub(crate) text: &'a str,
    /// With the cosine that a match must exceed.
    vector: OnceCell<(Vec<f32>, f32)>,
}

impl<'a> Probe<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let text = crate::clip(text.trim(), MAX_QUERY_BYTES);
        Self { text, vector: OnceCell::new() }
    }
}

impl<T: Item> Shelf<T> {
    pub(super) async fn embedder(&self) -> Result<Option<Arc<dyn Embedder>>> {
        match &self.embedding {
            Embedding::By(embedder) => Ok(Some(embedder.clone())),
            Embedding::None => Ok(None),
            #[cfg(feature = "local")]
            Embedding::Default => Ok(Some(Arc::new(copilot_kit_rag::LocalEmbedder::new().await?))),
            #[cfg(not(feature = "local"))]
            Embedding::Default => Err(Error::invalid(
                "turn on the `local` feature, or choose `embedder` or `keywords_only`",
            )),
        }
    }

    pub(super) async fn embed(&self, texts: Vec<String>) -> Result<Vectors> {
        let embedder = self.embedder().await?;
        let is_read = |text: &String| embedder.as_ref().is_some_and(|it| it.reads(text));
        let (read, unread): (Vec<_>, Vec<_>) = texts.into_iter().partition(is_read);
        let vectors = match embedder.filter(|_| !read.is_empty()) {
            Some(embedder) => {
                // A service refuses a text that is far past its window.
                let fit =
                    |text: &String| crate::clip(text, embedder.window().saturating_mul(8)).into();
                embed_passages(&*embedder, &Vec::from_iter(read.iter().map(fit))).await?
            }
            None => Vec::new(),
        };
        let read = read.into_iter().zip(vectors.into_iter().map(Some));
        Ok(read.chain(unread.into_iter().map(|text| (text, None))).collect())
    }

    /// Names the vectors that this shelf makes.
    pub(super) fn stamp(&self, embedder: Option<&dyn Embedder>) -> String {
        let place = if self.database.has_pgvector() { " in pgvector" } else { "" };
        embedder.map_or("keywords only".into(), |it| format!("`{}`{place}", it.name()))
    }

    pub(super) fn check_vectors(
        &self,
        replica: &Replica<T>,
        embedder: Option<&dyn Embedder>,
    ) -> Result<()> {
        let ours = self.stamp(embedder);
        match replica.head.as_ref().map(|head| &head.vectors) {
            Some(stored) if !stored.is_empty() && *stored != ours => Err(Error::invalid(format!(
                "this memory is indexed by {stored}, not by {ours}: use that, or call `reindex`"
            ))),
            _ => Ok(()),
        }
    }

    /// The scope as it is now, to [rank](Self::rank) by `probe`.
    pub(crate) async fn read_for(
        &self,
        scope: &MemoryScope,
        probe: &Probe<'_>,
    ) -> Result<Reader<T>> {
        let replica = self.current(scope).await?;
        if replica.read().await.len() == 0 || !probe.text.contains(char::is_alphanumeric) {
            return Ok(replica.read_owned().await);
        }
        let Some(embedder) = self.embedder().await? else { return Ok(replica.read_owned().await) };
        let embed = || async {
            let vector = embed_query(&*embedder, probe.text).await?;
            Ok::<_, Error>((vector, embedder.min_similarity().max(0.0)))
        };
        probe.vector.get_or_try_init(embed).await?;
        let replica = replica.read_owned().await;
        self.check_vectors(&replica, Some(&*embedder)).map(|()| replica)
    }

    /// The best of the items that it `allows`, with scores from 0 to 1.
    pub(crate) async fn rank(
        &self,
        scope: &MemoryScope,
        replica: &Replica<T>,
        probe: &Probe<'_>,
        allows: &(dyn Fn(&T) -> bool + Sync),
    ) -> Result<Ranking> {
        let mut by_vector = Ranking::new();
        if let Some((vector, floor)) = probe.vector.get().filter(|_| replica.len() > 0) {
            by_vector = if self.database.has_pgvector() {
                let except = replica.items().filter(|it| !allows(it) && it.text().is_some());
                let except = Vec::from_iter(except.map(T::id));
                let key = Self::item_key(scope, "");
                let nearest = self.database.nearest(&key, vector, &except, DEPTH).await?;
                let known = nearest.iter().filter_map(|(id, it)| Some((replica.slot(id)?, *it)));
                replica.sorted(known.collect())
            } else {
                replica.by_vector(vector, allows)
            };
            by_vector.retain(|(_, cosine)| cosine > floor);
        }
        let has_vector =
            |slot: &Slot| replica.entry(*slot).is_some_and(|it| !matches!(it.vector, Vector::None));
        Ok(fuse(&replica.by_keyword(probe.text, allows), &by_vector, has_vector))
    }
}
