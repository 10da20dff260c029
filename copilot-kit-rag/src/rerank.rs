//! The [`Reranker`] trait, and a client for rerank services.

use async_trait::async_trait;
use copilot_kit_core::Result;

/// Reads the query together with each of a search's best passages, and scores them again.
#[async_trait]
pub trait Reranker: Send + Sync + 'static {
    /// One score for each of `texts`, in their order. Higher is better.
    async fn rerank(&self, query: &str, texts: &[String]) -> Result<Vec<f32>>;
}

#[cfg(feature = "http")]
pub use self::client::HttpReranker;

#[cfg(feature = "http")]
mod client {
    use serde::Deserialize;
    use serde_json::json;

    use super::{Reranker, Result, async_trait};
    use crate::http::{Endpoint, in_order};

    /// A model behind the `/rerank` route of Cohere, Jina, Voyage, vLLM or llama.cpp.
    #[derive(Clone, Debug)]
    pub struct HttpReranker {
        endpoint: Endpoint,
        model: String,
    }

    impl HttpReranker {
        /// Takes the service's base URL, such as `https://api.cohere.com/v2`, and its model.
        /// A bad URL fails the first search.
        pub fn new(url: &str, model: impl Into<String>) -> Self {
            Self { endpoint: Endpoint::new(url, "rerank"), model: model.into() }
        }

        /// Sets the bearer token.
        pub fn key(self, key: impl Into<String>) -> Self {
            Self { endpoint: self.endpoint.key(&key.into()), ..self }
        }
    }

    #[derive(Deserialize)]
    struct Reply {
        #[serde(alias = "data")]
        results: Vec<Item>,
    }

    #[derive(Deserialize)]
    struct Item {
        index: usize,
        relevance_score: f32,
    }

    #[async_trait]
    impl Reranker for HttpReranker {
        async fn rerank(&self, query: &str, texts: &[String]) -> Result<Vec<f32>> {
            let body = json!({ "model": self.model, "query": query, "documents": texts });
            let items = self.endpoint.post::<Reply>(&body).await?.results.into_iter();
            let scores = items.map(|item| (item.index, item.relevance_score));
            in_order(&self.model, texts.len(), scores.collect())
        }
    }
}
