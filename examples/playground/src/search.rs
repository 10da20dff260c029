//! How documents and memories are searched, with the embedding model or without it.

use std::sync::Arc;

use copilot_kit_core::prelude::*;
use copilot_kit_rag::{Embedder, LocalEmbedder};
use tokio::sync::OnceCell;

use crate::host::{setting, variable};

const NOTICE: &str = "The embedding model could not be loaded, so search goes by keywords. A later \
    start tries again, but what is added until then is only ever found by its words.";

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub(crate) enum Retriever {
    Hybrid,
    Keywords,
    TfIdf,
}

#[derive(Clone, Debug)]
pub(crate) struct Search {
    pub(crate) retriever: Retriever,
    /// `None` once it has failed to load.
    model: Arc<OnceCell<Option<LocalEmbedder>>>,
}

impl Search {
    pub(crate) fn from_env() -> Result<Self> {
        let retriever = setting("RETRIEVER", "hybrid, keywords or tfidf", Retriever::Hybrid)?;
        Ok(Self { retriever, model: Arc::default() })
    }

    /// `None` if the retriever takes none. A missing model is an error only if it was asked for.
    pub(crate) async fn embedder(&self) -> Result<Option<Arc<dyn Embedder>>> {
        if self.retriever != Retriever::Hybrid {
            return Ok(None);
        }
        let load = async || match LocalEmbedder::new().await {
            Err(error) if variable("RETRIEVER").is_none() => {
                eprintln!("{NOTICE} The cause: {error}");
                Ok(None)
            }
            loaded => loaded.map(Some),
        };
        Ok(Some(match self.model.get_or_try_init(load).await? {
            Some(model) => Arc::new(model.clone()),
            None => Arc::new(Absent),
        }))
    }

    pub(crate) fn notice(&self) -> Option<&'static str> {
        matches!(self.model.get(), Some(None)).then_some(NOTICE)
    }
}

/// Holds the default model's place, so that the same stored data opens with and without it. It
/// reads no text, so it stores no vector, and no vector is near enough to its queries.
pub(crate) struct Absent;

#[async_trait]
impl Embedder for Absent {
    fn name(&self) -> &str {
        "all-MiniLM-L6-v2 (int8)"
    }

    fn dimensions(&self) -> usize {
        384
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        Ok(vec![vec![1.0; self.dimensions()]; texts.len()])
    }

    fn reads(&self, _: &str) -> bool {
        false
    }

    fn min_similarity(&self) -> f32 {
        1.0
    }
}
