//! An ONNX embedding model, run in this process.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use copilot_kit_core::{BoxError, Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rten::{ModelOptions, RunOptions, ThreadPool, ValueView};
use serde_json::Value;
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};
use tokio::sync::{OnceCell, Semaphore};

use super::{Embedder, download, estimate_tokens};
use crate::analysis::is_english;
use crate::error::{at, blocking};

/// The tokens that mark the start and the end of a text.
const SPECIAL_TOKENS: usize = 2;
const DEFAULT_WINDOW: usize = 256;
/// The sizes of BERT's English vocabulary and of its near copies.
const ENGLISH_VOCABULARY: std::ops::Range<u32> = 30_500..30_600;

/// An embedding model that runs in this process, on all cores, with no system library.
///
/// Clones share the model.
#[derive(Clone)]
pub struct LocalEmbedder {
    model: Arc<Model>,
    name: String,
    query_prefix: String,
    passage_prefix: String,
}

struct Model {
    graph: rten::Model,
    tokenizer: Tokenizer,
    dimensions: usize,
    window: usize,
    /// A text's vector is its first token's, not the mean of all.
    first_token: bool,
    english_only: bool,
    min_similarity: f32,
    /// One text on each core is faster than each text on all of them. Waiting is first come,
    /// first served, so a query does not wait for a whole batch.
    cores: usize,
    free_cores: Arc<Semaphore>,
    idle_threads: Mutex<Vec<Arc<ThreadPool>>>,
}

impl LocalEmbedder {
    /// The default model: all-MiniLM-L6-v2 in 8 bits, for English.
    ///
    /// The first call fetches its 23 MB from huggingface.co, or the mirror in `HF_ENDPOINT`, into
    /// the user's cache folder. A process loads it once.
    pub async fn new() -> Result<Self> {
        static DEFAULT: OnceCell<LocalEmbedder> = OnceCell::const_new();
        let load = || async {
            let (model, tokenizer) = download::default_model().await?;
            blocking(move || Self::load(&model, &tokenizer, download::MODEL_SHA256)).await
        };
        DEFAULT.get_or_try_init(load).await.cloned()
    }

    /// A sentence-transformers model in a folder: `tokenizer.json`, and `model_quantized.onnx` or
    /// `model.onnx`, there or in `onnx/`.
    ///
    /// The window and the pooling come from `sentence_bert_config.json` and
    /// `1_Pooling/config.json`. Without them they are 256 tokens and the mean.
    pub async fn from_folder(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().to_owned();
        blocking(move || {
            let names = ["model_quantized.onnx", "model.onnx"];
            let paths = names.map(|name| [folder.join(name), folder.join("onnx").join(name)]);
            let model = paths.as_flattened().iter().find(|path| path.is_file());
            let model = model.ok_or("it has no model.onnx").map_err(at(&folder))?;
            let hash = crate::sha256(&std::fs::read(model).map_err(at(model))?);
            Self::load(model, &folder.join("tokenizer.json"), &hash)
        })
        .await
    }

    /// Sets what is put before queries and passages, for models such as E5 that expect it.
    pub fn prefixes(self, query: &str, passage: &str) -> Self {
        let name = format!("{} with the prefixes {query:?} and {passage:?}", self.name);
        Self { name, query_prefix: query.into(), passage_prefix: passage.into(), ..self }
    }

    fn load(path: &Path, tokenizer: &Path, hash: &str) -> Result<Self> {
        let setting = |file: &str, key: &str| {
            let json = std::fs::read(tokenizer.with_file_name(file)).unwrap_or_default();
            serde_json::from_slice::<Value>(&json).ok()?.get(key).cloned()
        };
        let window =
            setting("sentence_bert_config.json", "max_seq_length").and_then(|n| n.as_u64());
        let first_token = setting("1_Pooling/config.json", "pooling_mode_cls_token");
        let tokenizer = tokenizers::from_file(tokenizer).map_err(at(tokenizer))?;
        let has = |id| tokenizer.id_to_token(id).is_some();
        let is_default = hash == download::MODEL_SHA256;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let graph = ModelOptions::with_all_ops().prepack_weights(true).load_file(path);
        let mut model = Model {
            graph: graph.map_err(at(path))?,
            english_only: has(ENGLISH_VOCABULARY.start) && !has(ENGLISH_VOCABULARY.end),
            tokenizer,
            dimensions: 0,
            window: window.map_or(DEFAULT_WINDOW, |window| window as usize),
            first_token: first_token == Some(Value::Bool(true)),
            min_similarity: if is_default { 0.1 } else { 0.0 },
            cores,
            free_cores: Arc::new(Semaphore::new(cores)),
            idle_threads: Mutex::default(),
        };
        model.dimensions = model.run("").map_err(at(path))?.len();
        let name = match is_default {
            true => "all-MiniLM-L6-v2 (int8)".into(),
            false => format!("the ONNX model {}", &hash[..16]),
        };
        let (query_prefix, passage_prefix) = Default::default();
        Ok(Self { model: Arc::new(model), name, query_prefix, passage_prefix })
    }

    async fn run(&self, text: String) -> Result<Vec<f32>> {
        let model = self.model.clone();
        let core = model.free_cores.clone().acquire_owned().await.map_err(Error::other)?;
        blocking(move || {
            let _core = core;
            model.run(&text).map_err(Error::other)
        })
        .await
    }
}

impl Model {
    fn tokens(
        &self,
        text: &str,
        truncation: Override<TruncationParams>,
    ) -> Result<Vec<i32>, BoxError> {
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, truncation);
        let encodings = self.tokenizer.encode(text, &options).wait()?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).map(|id| *id as i32).collect())
    }

    fn count(&self, text: &str) -> usize {
        match self.tokens(text, Override::Off) {
            Ok(tokens) => tokens.len().saturating_sub(SPECIAL_TOKENS),
            Err(_) => estimate_tokens(text),
        }
    }

    fn run(&self, text: &str) -> Result<Vec<f32>, BoxError> {
        let ids = self.tokens(text, TruncationParams::new(self.window).into())?;
        let (ones, zeros) = (vec![1; ids.len()], vec![0; ids.len()]);
        let mut inputs = Vec::new();
        for (name, values) in
            [("input_ids", &ids), ("attention_mask", &ones), ("token_type_ids", &zeros)]
        {
            if let Some(node) = self.graph.find_node(name) {
                inputs.push((node, ValueView::from_shape([1, ids.len()], &values[..])?.into()));
            }
        }
        let output = *self.graph.output_ids().first().ok_or("the model has no output")?;
        let idle = self.idle_threads.lock().pop();
        let thread = idle.unwrap_or_else(|| Arc::new(ThreadPool::with_num_threads(1)));
        let options = RunOptions::default().with_thread_pool(Some(thread.clone()));
        let states = self.graph.run_n(inputs, [output], Some(options));
        self.idle_threads.lock().push(thread);

        let [states] = states?;
        let ([_, _, width], states) = states.into_shape_vec::<f32, 3>()?;
        let pooled = if self.first_token { 1 } else { ids.len() };
        let mut vector = vec![0.0; width];
        for state in states.chunks(width.max(1)).take(pooled) {
            vector.iter_mut().zip(state).for_each(|(mean, x)| *mean += x / pooled as f32);
        }
        Ok(vector)
    }
}

#[async_trait]
impl Embedder for LocalEmbedder {
    fn name(&self) -> &str {
        &self.name
    }

    fn dimensions(&self) -> usize {
        self.model.dimensions
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let runs =
            (0..texts.len()).map(|n| self.run(format!("{}{}", self.passage_prefix, texts[n])));
        stream::iter(runs).buffered(self.model.cores * 4).try_collect().await
    }

    async fn embed_query(&self, query: &str) -> Result<Vec<f32>> {
        self.run(format!("{}{query}", self.query_prefix)).await
    }

    fn window(&self) -> usize {
        self.model.window.saturating_sub(SPECIAL_TOKENS + self.model.count(&self.passage_prefix))
    }

    fn count_tokens(&self, text: &str) -> usize {
        self.model.count(text)
    }

    fn reads(&self, text: &str) -> bool {
        !self.model.english_only || is_english(text, |word| self.model.count(word) == 1)
    }

    fn min_similarity(&self) -> f32 {
        self.model.min_similarity
    }
}

impl fmt::Debug for LocalEmbedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalEmbedder").field(&self.name).finish()
    }
}
