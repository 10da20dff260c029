//! Any service with OpenAI's `/embeddings` route.

use async_trait::async_trait;
use copilot_kit_core::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::Embedder;
use crate::http::{Endpoint, in_order};

const CONCURRENT_REQUESTS: usize = 4;

/// A model behind an OpenAI-compatible endpoint, such as OpenAI, Azure OpenAI, Ollama or vLLM.
///
/// ```no_run
/// # async fn example(key: String) -> copilot_kit_core::Result<()> {
/// use copilot_kit_rag::{Index, OpenAiEmbedder};
///
/// let model = OpenAiEmbedder::builder("https://api.openai.com/v1", "text-embedding-3-small");
/// let index = Index::builder().embedder(model.key(key).connect().await?).from_path("docs").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct OpenAiEmbedder {
    settings: OpenAiEmbedderBuilder,
    dimensions: usize,
}

/// The settings of an [`OpenAiEmbedder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenAiEmbedderBuilder {
    endpoint: Endpoint,
    model: String,
    dimensions: Option<usize>,
    batch: usize,
    window: usize,
}

impl OpenAiEmbedder {
    /// Starts with the service's base URL and the name of its model.
    pub fn builder(url: &str, model: impl Into<String>) -> OpenAiEmbedderBuilder {
        let (endpoint, model) = (Endpoint::new(url, "embeddings"), model.into());
        OpenAiEmbedderBuilder { endpoint, model, dimensions: None, batch: 32, window: 512 }
    }
}

impl OpenAiEmbedderBuilder {
    /// Sets the bearer token.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { endpoint: self.endpoint.key(&key.into()), ..self }
    }

    /// Asks for shorter vectors, from a model that can give them.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// Sets how many texts go in one request. The default is 32.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Sets the model's window, in tokens of four bytes. The default is 512.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// Embeds one word, to check the settings and learn the length of the vectors.
    pub async fn connect(self) -> Result<OpenAiEmbedder> {
        if self.batch == 0 || self.window == 0 {
            return Err(Error::invalid("an embedder's batch and window must be at least 1"));
        }
        let dimensions = self.request(&["hello".into()]).await?.concat().len();
        Ok(OpenAiEmbedder { settings: self, dimensions })
    }

    async fn request(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        #[derive(Deserialize)]
        struct Reply {
            data: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            index: Option<usize>,
            embedding: Vec<f32>,
        }

        let mut body = json!({ "model": self.model, "input": texts });
        if let Some(dimensions) = self.dimensions {
            body["dimensions"] = dimensions.into();
        }
        let items = self.endpoint.post::<Reply>(&body).await?.data.into_iter().enumerate();
        let items = items.map(|(place, item)| (item.index.unwrap_or(place), item.embedding));
        in_order(&self.model, texts.len(), items.collect())
    }
}

#[async_trait]
impl Embedder for OpenAiEmbedder {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn dimensions(&self) -> usize {
        self.dimensions
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let batches = texts.chunks(self.settings.batch);
        let requests: Vec<_> = batches.map(|batch| self.settings.request(batch)).collect();
        stream::iter(requests).buffered(CONCURRENT_REQUESTS).try_concat().await
    }

    fn window(&self) -> usize {
        self.settings.window
    }
}
