use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use copilot_kit_core::{Passage, Result, async_trait};
use copilot_kit_rag::{Document, Embedder, Index, IndexBuilder, PassageExt, RagError};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub(crate) const MAX_FILE_BYTES: usize = 128 << 20;

/// A quick embedder: texts are as close as they share words. It counts the texts that it embeds.
#[derive(Clone, Default)]
pub(crate) struct Words(Arc<AtomicUsize>);

impl Words {
    pub(crate) fn embedded(&self) -> usize {
        self.0.swap(0, Ordering::SeqCst)
    }

    fn vector(text: &str) -> Vec<f32> {
        let mut vector = vec![0.0; 512];
        for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            let mut hasher = DefaultHasher::new();
            word.to_lowercase().replace("automobile", "car").hash(&mut hasher);
            vector[hasher.finish() as usize % 512] += 1.0;
        }
        vector
    }
}

#[async_trait]
impl Embedder for Words {
    fn name(&self) -> &str {
        "words"
    }

    fn dimensions(&self) -> usize {
        512
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        self.0.fetch_add(texts.len(), Ordering::SeqCst);
        Ok(texts.iter().map(|text| Self::vector(text)).collect())
    }

    async fn embed_query(&self, query: &str) -> Result<Vec<f32>> {
        Ok(Self::vector(query))
    }

    fn reads(&self, text: &str) -> bool {
        text.is_ascii()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Folder,
    Memory,
    Postgres,
    TfIdf,
}

/// A new place for an index of one kind.
pub(crate) struct Place {
    pub(crate) kind: Kind,
    pub(crate) folder: TempDir,
}

impl Place {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            folder: tempfile::Builder::new().prefix("t").rand_bytes(16).tempdir().unwrap(),
        }
    }

    pub(crate) fn name(&self) -> String {
        self.folder.path().file_name().unwrap().to_string_lossy().to_lowercase()
    }

    pub(crate) async fn open(&self) -> Index {
        self.open_with(Index::builder()).await
    }

    /// Opens it with the [`Words`] embedder, if its kind has vectors.
    pub(crate) async fn open_with(&self, builder: IndexBuilder) -> Index {
        let builder = if self.has_vectors() { builder.embedder(Words::default()) } else { builder };
        self.try_open(builder).await.unwrap()
    }

    pub(crate) async fn try_open(&self, builder: IndexBuilder) -> Result<Index> {
        match self.kind {
            Kind::Folder => builder.open(&self.folder).await,
            Kind::Memory => builder.in_memory().await,
            Kind::Postgres => builder.postgres(&database_url(), &self.name()).await,
            Kind::TfIdf => builder.tfidf(),
        }
    }

    /// The index as a restarted program finds it. One in memory stays as it is.
    pub(crate) async fn reopen(&self, index: Index, builder: IndexBuilder) -> Index {
        if matches!(self.kind, Kind::Memory | Kind::TfIdf) {
            return index;
        }
        drop(index);
        self.open_with(builder).await
    }

    pub(crate) fn has_vectors(&self) -> bool {
        self.kind != Kind::TfIdf
    }
}

pub(crate) fn database_url() -> String {
    std::env::var("TEST_DATABASE_URL").expect("source scripts/services, which starts PostgreSQL")
}

pub(crate) async fn keyword_index() -> Index {
    Index::builder().keywords_only().in_memory().await.unwrap()
}

pub(crate) async fn add(index: &Index, texts: &[(&str, &str)]) {
    let documents: Vec<_> = texts.iter().map(|(id, text)| Document::new(*id, *text)).collect();
    index.add_all(documents).await.unwrap();
}

pub(crate) fn ids(passages: &[Passage]) -> Vec<String> {
    passages.iter().map(|passage| passage.document().into()).collect()
}

/// The documents of the passages that `query` finds, best first.
pub(crate) async fn found(index: &Index, query: &str) -> Vec<String> {
    ids(&index.search(query).await.unwrap())
}

pub(crate) fn cause<T: std::fmt::Debug>(result: Result<T>) -> RagError {
    let error = result.unwrap_err();
    error.downcast_ref::<RagError>().unwrap_or_else(|| panic!("{error}")).clone()
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
