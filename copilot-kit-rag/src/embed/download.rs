//! Fetches the default embedding model into the user's cache, once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use copilot_kit_core::{BoxError, Error, Result, cache_dir};
use tokio::io::AsyncWriteExt;

use crate::error::at;

const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
pub(super) const MODEL_SHA256: &str =
    "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1";
const TOKENIZER_SHA256: &str = "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0";
const MAX_BYTES: usize = 32 << 20;

/// Returns the paths of the model and its tokenizer.
pub(super) async fn default_model() -> Result<(PathBuf, PathBuf)> {
    let folder = cache_dir()?.join("models").join("all-MiniLM-L6-v2");
    let (model, tokenizer) = (folder.join("model_quantized.onnx"), folder.join("tokenizer.json"));
    tokio::fs::create_dir_all(&folder).await.map_err(at(&folder))?;
    fetch("tokenizer.json", TOKENIZER_SHA256, &tokenizer).await?;
    fetch("onnx/model_quantized.onnx", MODEL_SHA256, &model).await?;
    Ok((model, tokenizer))
}

async fn fetch(file: &str, sha256: &str, path: &Path) -> Result<()> {
    if tokio::fs::try_exists(path).await.map_err(at(path))? {
        return Ok(());
    }
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{REPOSITORY}/resolve/main/{file}", hub.trim_end_matches('/'));
    tracing::info!(file, "fetching the embedding model {REPOSITORY}");
    let bytes = get(&url, sha256).await.map_err(|error| {
        let cause = crate::error::chain(&*error);
        let fixes = "Retry, name a mirror in HF_ENDPOINT, load a copy with \
                     `LocalEmbedder::from_folder`, or build the index with `keywords_only`";
        Error::unavailable(format!("the embedding model {REPOSITORY}"), format!("{cause}. {fixes}"))
    })?;

    // The file appears whole or not at all, so processes may race.
    let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path));
    let (file, partial) = partial.map_err(at(path))?.into_parts();
    let mut file = tokio::fs::File::from_std(file);
    file.write_all(&bytes).await.map_err(at(path))?;
    file.flush().await.map_err(at(path))?;
    file.sync_all().await.map_err(at(path))?;
    partial.persist(path).map_err(at(path))
}

async fn get(url: &str, sha256: &str) -> Result<Vec<u8>, BoxError> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(120))
        .build()?;
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(reqwest::Error::without_url)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() < MAX_BYTES) {
        bytes.extend_from_slice(&chunk);
    }
    let (hash, bytes) = tokio::task::spawn_blocking(|| (crate::sha256(&bytes), bytes)).await?;
    if hash == sha256 { Ok(bytes) } else { Err("the download has the wrong SHA-256".into()) }
}
